"""The image classifier's training, checkpoints and store."""

import importlib
import shutil
import threading
from concurrent.futures import CancelledError

import flax.linen as nn
import jax
import numpy as np
import pytest
import scipy.special
import xarray as xr
from helpers import DATA, IMAGES, LABELS, OPTIONS, TRAIN, VAL

from featjax.base import devices
from featjax.datasets import Trifeature
from featjax.models import MLP, layers
from featjax.sweeps import worker
from featjax.training import Recipe, classifier, epochs, store, train_classifier

RNG = np.random.default_rng(0)


class Noisy(nn.Module):
    """Has both kinds of state that a resumed run must get right."""

    num_classes: int = 3

    @nn.compact
    def __call__(self, x, train=False):
        x = layers.BatchNorm()(x.reshape(len(x), -1), train)
        return layers.dense(nn.Dropout(0.3, deterministic=not train)(x), 3, "out"), {"x": x}


def assert_same(a, b):
    jax.tree.map(np.testing.assert_array_equal, a.network.variables, b.network.variables)
    assert a.history.equals(b.history) and a.epoch == b.epoch


@pytest.mark.parametrize(
    ("extra", "gain", "rates"),
    [
        ({}, 1, [0.1] * 6),
        ({"init_gain": 2, "cooldown": 1}, 2, [0.1 * left / 6 for left in range(6, 0, -1)]),
    ],
)
def test_training_follows_the_recipe(extra, gain, rates, capsys):
    model = MLP(3, ())
    found = train_classifier(model, TRAIN, VAL, seed=2, **OPTIONS, **extra)
    assert "6/6" in capsys.readouterr().err
    pixels = IMAGES / 255
    x = ((pixels - pixels[:30].mean((0, 1, 2))) / pixels[:30].std((0, 1, 2))).reshape(50, -1)
    x = np.column_stack([x, np.ones(50)])
    start = model.init(jax.random.key(2), pixels)["params"]["output"]
    w, m, v, t, kept = np.vstack([gain * start["kernel"], start["bias"]]), 0, 0, 0, []
    for epoch in range(6):
        order = epochs.batch_rows(30, Recipe(seed=2, **OPTIONS), epoch)
        assert order.shape == (4, 8) and set(order.flat) == set(range(30))
        for rows in order:
            error = scipy.special.softmax(x[rows] @ w, axis=1) - np.eye(3)[LABELS[rows]]
            g, t = x[rows].T @ error / 8 + 0.01 * w, t + 1
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
            w = w - rates[epoch] * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        kept.append(x[30:] @ w)
    accuracy = (np.argmax(kept, axis=2) == VAL[1]).mean(axis=1)
    np.testing.assert_allclose(found.history.val_accuracy, accuracy)
    assert found.epoch == accuracy.argmax() + 1 < 6
    np.testing.assert_allclose(found.network.logits(VAL[0]), kept[found.epoch - 1], atol=1e-3)


def test_steps_in_one_call_equal_single_steps(monkeypatch):
    single = train_classifier(Noisy(), TRAIN, VAL, **OPTIONS)
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    together = train_classifier(Noisy(), TRAIN, VAL, **OPTIONS)
    xr.testing.assert_allclose(single.history, together.history, rtol=1e-4)


def test_a_stopped_run_resumes_to_the_same_model_and_is_then_reused(tmp_path, monkeypatch):
    undisturbed, run_epoch, done = (
        train_classifier(Noisy(), TRAIN, VAL, **OPTIONS),
        classifier.run_epoch,
        [],
    )

    def stopping(*arguments):
        done.append(arguments[-1])
        if len(done) in (3, 7):
            raise KeyboardInterrupt
        return run_epoch(*arguments)

    def train():
        return train_classifier(Noisy(), TRAIN, VAL, cache_dir=tmp_path, **OPTIONS)

    monkeypatch.setattr(classifier, "run_epoch", stopping)
    monkeypatch.setattr(classifier, "_CHECKPOINT_SHARE", np.inf)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train()
    assert_same(train(), undisturbed)
    assert_same(train(), undisturbed)
    assert done == [0, 1, 2, 2, 3, 4, 5, 5]

    (path,) = tmp_path.glob("models/*/*.npz")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.warns(UserWarning, match="damaged"):
        assert_same(train(), undisturbed)


@pytest.mark.newest
def test_any_change_names_another_model(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = "from featjax.models import MLP\nclass Own(MLP):\n    pass\n"
    (tmp_path / "own_model.py").write_text(source)
    module = importlib.import_module("own_model")
    model, labels = module.Own(3), np.zeros(1000)
    images = Trifeature(16).images(1)

    def folder(model=model, recipe=OPTIONS, train=TRAIN, val=(images, labels)):
        return store.find(tmp_path, model, recipe, train, val).folder

    folders = [
        folder(),
        folder(model=model.clone(negative_slope=0.1)),
        folder(recipe=OPTIONS | {"epochs": 7}),
        folder(train=(IMAGES[1:31], TRAIN[1])),
        folder(train=(TRAIN[0], LABELS[1:31])),
        folder(val=(Trifeature(16, seed=1).images(1), labels)),
        folder(val=(Trifeature(16, period=4).images(1), labels)),
    ]
    (tmp_path / "own_model.py").write_text(f"# A comment changes nothing.\n{source}")
    assert folder(importlib.reload(module).Own(3)) == folders[0]
    edit = "    def __call__(self, x, train=False):\n        return super().__call__(2 * x)\n"
    (tmp_path / "own_model.py").write_text(source + edit)
    assert len({*folders, folder(importlib.reload(module).Own(3))}) == 8


def test_the_store_checks_shapes_and_keeps_transposed_arrays(tmp_path):
    entry, tree = store.Entry(tmp_path, {}), {"w": np.arange(6.0).reshape(2, 3).T}
    entry.write("model", tree)
    np.testing.assert_array_equal(entry.read("model", tree)["w"], [[0, 3], [1, 4], [2, 5]])
    with pytest.warns(UserWarning, match="damaged"):
        assert entry.read("model", {"w": tree["w"].T}) is None


def test_training_ends_when_its_sweep_is_stopped():
    stop = threading.Event()
    with worker.pool(1, stop, lambda _: stop.set()) as submit:
        future = submit(
            lambda: train_classifier(Noisy(), TRAIN, VAL, **OPTIONS | {"epochs": 10**4})
        )
        with pytest.raises(CancelledError):
            future.result()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train": (TRAIN[0] / 255, TRAIN[1])}, "uint8"),
        ({"val": (VAL[0][:, :1], VAL[1])}, "validation images"),
        ({"val": (VAL[0], VAL[1] + 1)}, "holds 3, which train lacks"),
        ({"model": MLP(4)}, "num_classes=3"),
        ({"cache_dir": __file__}, "Cannot store models"),
    ],
)
def test_mistakes_name_the_cause(change, message):
    with pytest.raises(ValueError, match=message):
        train_classifier(**{"model": Noisy(), "train": TRAIN, "val": VAL} | change)


def test_a_model_stored_in_format_1_is_found_and_read(tmp_path, monkeypatch):
    fresh = train_classifier(MLP(3, ()), TRAIN, VAL, **OPTIONS)
    monkeypatch.setattr(classifier, "run_epoch", None)
    cache = shutil.copytree(DATA / "models_1", tmp_path / "cache")
    stored = train_classifier(MLP(3, ()), TRAIN, VAL, cache_dir=cache, **OPTIONS)
    xr.testing.assert_allclose(stored.history, fresh.history, rtol=1e-4)
    np.testing.assert_allclose(*(x.network.logits(VAL[0]) for x in (stored, fresh)), atol=1e-4)
