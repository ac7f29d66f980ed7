import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import xarray as xr

from featjax import Phase, fit, models, rules
from featjax.datasets import Task

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(6, 4)) / 2, RNG.normal(size=(6, 3))
A, B = Task(X, Y, items=list("abcdef"), properties=list("pqr")), (X[:4] + 1, -Y[:4])
MODEL, SGD, ADAM = models.dense_stack((5, 3)), optax.sgd(0.1), optax.adam(0.02)
BACKPROP = rules.backprop()


def forward(snapshot, x):
    hidden = np.tanh(x @ snapshot.weights_1.values.T + snapshot.bias_1.values)
    return hidden @ snapshot.weights_2.values.T + snapshot.bias_2.values


def test_phases_follow_a_loop_in_optax():
    phases = [
        Phase(A, order=list("cabca")),
        Phase(B, 6),
        Phase(A, 4, order=[5, 0, 1], feedback="q"),
    ]
    curves = fit(
        MODEL,
        phases,
        BACKPROP,
        ADAM,
        batch_size=1,
        shuffle=False,
        val={"a": A, "b": B},
        record=["outputs"],
        record_every=4,
    ).sel(seed=0)
    shown = [2, 0, 1, 2, 0, 0, 1, 2, 3, 0, 1, 5, 0, 1, 5]
    sets = [(X, Y, 1)] * 5 + [(*B, 1)] * 6 + [(X, Y, np.array([0, 1, 0]))] * 4

    @jax.jit
    def loss(variables, x, y, mask):
        return jnp.sum(mask * (MODEL.apply(variables, x)[0] - y) ** 2) / 2

    variables = MODEL.init(jax.random.key(0), X)
    state, history, outputs = ADAM.init(variables), [variables], []
    for row, (x, y, mask) in zip(shown, sets, strict=True):
        outputs.append(MODEL.apply(variables, x[row, None])[0][0])
        updates, state = ADAM.update(jax.grad(loss)(variables, x[row, None], y[row], mask), state)
        history.append(variables := optax.apply_updates(variables, updates))
    assert curves.shown.values.tolist() == shown
    assert curves.step.values.tolist() == [0, 4, 5, 8, 11, 12, 15]
    assert curves.phase.values.tolist() == [1, 1, 1, 2, 2, 3, 3]
    assert curves.trial_phase.values.tolist() == [1] * 5 + [2] * 6 + [3] * 4
    assert (curves.outputs.dims, curves.val_error.dims) == (("trial", "output"), ("step", "val"))
    np.testing.assert_allclose(curves.outputs, outputs, atol=1e-5)
    for step in curves.step.values:
        found, own, then = curves.sel(step=step), sets[max(step - 1, 0)], history[step]
        np.testing.assert_allclose(found.error, 2 * loss(then, *own), 1e-4)
        np.testing.assert_allclose(found.loss, loss(then, *own) / len(own[0]), 1e-4)
        np.testing.assert_allclose(found.val_error.sel(val="b"), 2 * loss(then, *B, 1), 1e-4)


def test_a_shuffled_phase_starts_a_whole_new_pass():
    phases = [Phase(A, 2), Phase(A, 4), Phase(A, 4)]
    shown = fit(MODEL, phases, BACKPROP, SGD, batch_size=3, seeds=2, record="outputs").shown.values
    passes = shown.reshape(2, 5, 6)
    assert (np.sort(passes) == np.arange(6)).all()
    assert len(np.unique(passes.reshape(-1, 6), axis=0)) == 10


def test_a_full_batch_keeps_every_items_output():
    curves = fit(MODEL, A, BACKPROP, SGD, steps=2, record="outputs", snapshots=[0, 1]).sel(seed=0)
    expected = [forward(curves.sel(snapshot=i), X) for i in (0, 1)]
    np.testing.assert_allclose(curves.outputs, np.vstack(expected), atol=1e-6)
    assert curves.output.values.tolist() == list("pqr")


class Subtracts(rules.Rule):
    """A user's rule that knows nothing of masks."""

    def update(self, layers, state, batch):
        outputs, back = jax.vjp(lambda own: models.feedforward(own, batch.x)[-1], layers)
        return back((outputs - batch.y) / len(batch.x))[0], state


@pytest.mark.parametrize(
    "rule",
    [
        Subtracts(),
        rules.contrastive_hebbian(0.3),
        rules.contrastive_hebbian(0.1, dynamics="euler", dt=0.5, euler_updates=30),
        rules.predictive_coding(),
        rules.equilibrium_propagation(steps=100, dt=0.2),
        rules.kolen_pollack(0.0),
        rules.sign_symmetry(),
        rules.node_perturbation(),
        rules.weight_perturbation(),
    ],
    ids=lambda rule: type(rule).__name__,
)
def test_no_rule_learns_from_a_masked_target(rule):
    def task(seed):  # The second seed gets no feedback at all.
        mask = (np.arange(18).reshape(6, 3) % 4 == 0) | bool(seed)
        return X, np.ma.masked_array(np.where(mask, hidden_value, Y), mask)

    found = []
    for hidden_value in (np.nan, 100):  # noqa: B007
        curves = fit(MODEL, task, rule, optax.sgd(0.01), steps=3, seeds=2, snapshots=[0, 3])
        found.append(curves)
    xr.testing.assert_equal(*found)
    moved = abs(curves.weights_2.diff("snapshot")).max(["snapshot", "property", "hidden_1"])
    assert moved[0] > 1e-4
    assert moved[1] < 1e-7


@pytest.mark.parametrize("rule", [Subtracts(), rules.predictive_coding()], ids=["own", "settling"])
def test_an_output_without_feedback_might_as_well_be_absent(rule):
    start = [RNG.normal(size=(5, 4)) / 2, RNG.normal(size=(3, 5)) / 2]
    options = {"record": ["update_angle", "target_alignment"], "record_every": 5, "batch_size": 2}
    masked = fit(MODEL, Phase(A, 10, feedback=["p", "q"]), rule, SGD, weights=start, **options)
    narrow, start = models.dense_stack((5, 2)), [start[0], start[1][:2]]
    absent = fit(narrow, (X, Y[:, :2]), rule, SGD, steps=10, weights=start, **options)
    for name in ("loss", "error", "update_angle", "target_alignment"):
        np.testing.assert_allclose(masked[name], absent[name], 1e-3, 1e-3, err_msg=name)


@pytest.mark.parametrize("reduce", [lambda x: x, jnp.sum], ids=["elementwise", "summed"])
def test_scores_count_only_what_gets_feedback(reduce):
    y, mask = Y > 0, RNG.random(Y.shape) < 0.4
    curves = fit(
        MODEL,
        (X, np.ma.masked_array(y, mask)),
        BACKPROP,
        SGD,
        steps=0,
        snapshots=[0],
        loss=lambda z, y: reduce(optax.sigmoid_binary_cross_entropy(z, y)),
    ).squeeze()
    z = forward(curves, X)
    np.testing.assert_allclose(
        curves.loss, np.logaddexp(0, np.where(y, -z, z))[~mask].sum() / 6, 1e-5
    )
    np.testing.assert_allclose(curves.accuracy, ((z > 0) == y)[~mask].mean())
    np.testing.assert_allclose(curves.baseline_accuracy, max(y[~mask].mean(), 1 - y[~mask].mean()))


def test_classes_are_chosen_among_the_outputs_with_feedback():
    labels = np.array([0, 1, 1, 1, 0, 1])
    phases = [Phase((X, labels), 1, feedback=[0, 1]), Phase((X, labels), 1, feedback=[])]
    weights = [np.eye(5, 4), np.vstack([np.eye(2, 5), np.zeros(5)])]
    curves = fit(MODEL, phases, BACKPROP, SGD, weights=weights).sel(seed=0)
    assert curves.accuracy[0] == pytest.approx(np.mean(X[:, :2].argmax(axis=1) == labels))
    assert curves.baseline_accuracy[0] == pytest.approx(4 / 6)
    assert curves[["loss", "error", "accuracy"]].sel(step=2).to_array().isnull().all()
    assert not curves.diverged


def test_later_phases_and_their_masks_are_matched_by_name():
    mask, turned = RNG.random(Y.shape) < 0.3, [2, 0, 1]
    same = Task(X, np.ma.masked_array(Y, mask), properties=list("pqr"))
    other = Task(X, same.targets[:, turned], properties=list("rpq"))
    first, second = (fit(MODEL, [Phase(A, 2), Phase(x, 2)], BACKPROP, SGD) for x in (same, other))
    xr.testing.assert_equal(first, second)


class Counts(rules.Rule):
    """Its state has every kind of value, and all of it matters."""

    def init(self, layers, batch):
        return {"key": batch.key, "count": jnp.int32(-(2**30) - 3), "odd": jnp.array(False)}

    def update(self, layers, state, batch):
        key, own = jax.random.split(state["key"])
        size = jax.random.uniform(own) + state["count"] % 5 / 5 + state["odd"] + batch.step / 10
        gradients = optax.tree.scale(size, BACKPROP.update(layers, (), batch)[0])
        return gradients, {"key": key, "count": state["count"] + 1, "odd": ~state["odd"]}


@pytest.mark.parametrize("kept", ["in memory", "in a file"])
@pytest.mark.parametrize(
    ("rule", "optimizer"),
    [(rules.kolen_pollack([0.01, 0.1]), ADAM), (Counts(), SGD), (rules.node_perturbation(), ADAM)],
    ids=["feedback", "counts", "noise"],
)
def test_going_on_equals_one_curriculum(rule, optimizer, kept, tmp_path):
    options = {"batch_size": 2, "record_every": 1}
    whole = fit(
        MODEL, [Phase(A, 5), Phase(B, 4), Phase(A, 3)], rule, optimizer, seeds=[4, 1], **options
    )
    curves = None
    for task, steps in (A, 5), (B, 4), (A, 3):
        first = {"seeds": [4, 1]} if curves is None else {"start": curves}
        snapshots = [1, steps] if kept == "in a file" else []
        curves = fit(
            MODEL, task, rule, optimizer, steps=steps, snapshots=snapshots, **first, **options
        )
        if snapshots:
            curves.to_netcdf(tmp_path / "curves.nc")
            curves = xr.load_dataset(tmp_path / "curves.nc")
    assert curves.step.values.tolist() == [0, 1, 2, 3]
    np.testing.assert_allclose(curves.error[..., 1:], whole.error[..., -3:], 1e-5)


@pytest.fixture(scope="module")
def swept():
    rule = rules.random_feedback(scale=0.5)
    return fit(
        MODEL,
        A,
        rule,
        optax.sgd,
        learning_rate=[0.05, 0.2],
        init_scale=[0.1, 0.5],
        seeds=3,
        steps=20,
    )


def test_each_network_goes_on_from_its_own_end(swept):
    end = swept.error.isel(step=-1, drop=True)

    def first_error(start, optimizer=optax.sgd, **options):
        more = fit(MODEL, A, BACKPROP, optimizer, steps=0, start=start, **options)
        return more.error.isel(step=0, drop=True)

    matched = first_error(swept, learning_rate=[0.2, 0.05], seeds=[2, 0])
    xr.testing.assert_allclose(
        matched, end.sel(learning_rate=[0.2, 0.05], seed=[2, 0]).drop_vars("scale")
    )
    carried = first_error(swept, SGD)
    assert carried.dims == ("start_learning_rate", "init_scale", "seed")
    np.testing.assert_allclose(carried, end, 1e-6)
    one = {"learning_rate": 0.2, "init_scale": 0.5, "seed": 1}
    branches = first_error(swept.sel(one), learning_rate=[1, 2], seeds=4)
    np.testing.assert_allclose(branches, np.full((2, 4), end.sel(one)), 1e-6)
    assert set(swept.dims) == {"learning_rate", "init_scale", "seed", "step", "layer"}


def test_a_start_that_would_mislead_is_refused(swept):
    def refused(words, start=swept, model=MODEL, task=A, rule=BACKPROP, **options):
        with pytest.raises(ValueError, match=words):
            fit(model, task, rule, optax.sgd, start=start, **{"learning_rate": 0.1} | options)

    refused("differ in bias_1", model=models.dense_stack((5, 3), bias=False))
    refused("differ in bias_1", model=models.dense_stack((6, 3)))
    refused("no network with learning_rate = 0.1", learning_rate=[0.1, 0.2])
    refused("no network with seed = 3", seeds=4)
    refused("only sets its first state", rule=rules.random_feedback(scale=2))
    refused("in another order", task=Task(X, Y, properties=list("qpr")))
    refused("Leave out weights", init_scale=0.1)
    refused("snapshots=", start=swept.sel(step=slice(10)))
    refused("snapshots=", start=swept.drop_vars("state"))
    refused("must be a result of fit", start=swept.mean("seed"))


def test_the_initial_scale_and_the_imbalance_are_swept():
    model, task = models.dense_stack((3, 3), None, bias=False), (X, Y)
    options = {"steps": 0, "snapshots": [0], "seeds": 2, "dtype": "float64"}
    found = fit(model, task, BACKPROP, SGD, init_scale=[0.1, 2], imbalance=[-3, 0, 0.5], **options)
    assert found.error.dims == ("init_scale", "imbalance", "seed", "step")
    w1, w2 = (found[name].values[..., 0, :, :] for name in ("weights_1", "weights_2"))
    expected = found.imbalance.values[:, None, None, None] * np.eye(3)
    np.testing.assert_allclose(w2.mT @ w2 - w1 @ w1.mT - expected, 0, atol=1e-12)
    first, last = rules.initial_weights(Task(X, Y), 1, hidden=(3,), init_scale=2)
    np.testing.assert_allclose((w2 @ w1)[1, :, 1], [last @ first] * 3, atol=1e-12)
    own, split = (fit(model, task, BACKPROP, SGD, imbalance=x, **options) for x in (None, 4))
    np.testing.assert_allclose(own.error, split.error)


def test_the_kernel_distance_is_that_of_the_jacobians():
    curves = fit(
        MODEL,
        [Phase(A, 20), Phase(B, 20)],
        rules.predictive_coding(),
        SGD,
        record="kernel_distance",
        snapshots=[0, 40],
    ).sel(seed=0)

    def kernel(one):
        h = np.tanh(X @ one.weights_1.values.T + one.bias_1.values)
        back = (one.weights_2.values * (1 - h**2)[:, None]).reshape(18, 5)
        lower = back @ back.T * np.kron(X @ X.T + 1, np.ones((3, 3)))
        total = lower + np.kron(h @ h.T + 1, np.eye(3))
        return total / np.linalg.norm(total)

    expected = 1 - np.sum(kernel(curves.sel(snapshot=0)) * kernel(curves.sel(snapshot=40)))
    np.testing.assert_allclose(curves.kernel_distance[[0, -1]], [0, expected], 1e-3, 1e-9)


PARTLY = X, np.ma.masked_array(np.eye(3)[[0, 1, 2] * 2], np.eye(6, 3))


@pytest.mark.parametrize(
    ("task", "options", "words"),
    [
        ([Phase(A, 2), A], {}, "must be a featjax.Phase"),
        (Phase(A), {}, "phase 1 needs steps, or an order"),
        (Phase(A, 2), {"steps": 2}, "Phases have their own steps"),
        (Phase(A, order=[0]), {"batch_size": None}, "Set batch_size"),
        (Phase(A, order=[0, 6]), {}, "holds 6, but takes whole numbers from 0 to 5"),
        (Phase(A, order=[-1]), {}, "holds -1"),
        (Phase(A, order=[]), {}, "one length above 0"),
        (Phase(A, order=[True, False]), {}, "flat list of names, or of numbers"),
        (Phase(A, order=["z"]), {}, "Unknown name in the order of phase 1: 'z'"),
        (Phase(B, order=["a"]), {}, "only a Task has"),
        (Phase(A, order=lambda seed: [0] * (seed + 1)), {"seeds": 2}, r"not \[1, 2\]"),
        (Phase(A, order=[0, 1, 2]), {"batch_size": 2}, "do not fill batches of 2"),
        (Phase(A, 1, feedback=[1, 0, 0]), {}, "is not a mask"),
        ([Phase(A, 1), Phase((X[:, :2], Y), 1)], {}, "An input of phase 2 is"),
        ([Phase(A, 1), Phase(B, 1)], {"record": "mode_strength"}, "modes of one task"),
        ((X, np.where(Y > 1, np.nan, Y)), {}, "masked_invalid"),
        ((pd.DataFrame(X), pd.DataFrame(np.where(Y > 1, np.nan, Y))), {}, "NaN"),
        (PARTLY, {"loss": optax.softmax_cross_entropy}, "couples them"),
        (PARTLY, {"loss": optax.cosine_distance}, "couples them"),
        (A, {"val": {}}, "at least one set"),
        (A, {"val": {"b": (X[:, :2], Y)}}, r"An input of val\['b'\]"),
        (A, {"init_scale": [0.1, 0]}, "above 0"),
    ],
)
def test_mistakes(task, options, words):
    with pytest.raises(ValueError, match=words):
        fit(MODEL, task, BACKPROP, SGD, **{"batch_size": 1} | options)


def test_only_fit_takes_a_masked_task():
    with pytest.raises(ValueError, match="masked targets"):
        rules.simulate(Task(*PARTLY))


@pytest.mark.parametrize("batch_size", [None, 1])
def test_a_seeds_kernel_is_measured_on_its_own_items(batch_size):
    def task(seed):
        return np.random.default_rng(seed).normal(size=(2, 6, 2))

    def distance(task, seeds):
        options = {"steps": 12, "batch_size": batch_size, "record": "kernel_distance"}
        arguments = models.dense_stack((4, 2)), task, rules.backprop(), optax.sgd(0.2)
        return fit(*arguments, seeds=seeds, **options).kernel_distance.sel(seed=1)[-1]

    together = distance(lambda seed: tuple(task(seed)), [0, 1])
    np.testing.assert_allclose(together, distance(tuple(task(1)), [1]), rtol=1e-3)
