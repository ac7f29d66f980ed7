"""States into and out of `fit`, and records that are functions of them."""

import pickle

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from helpers import DATA

import featjax
from featjax import InputError, fit, predict, rules
from featjax.models import dense_stack
from featjax.training import MEASURES, states

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(6, 3)).astype("f4"), RNG.normal(size=(6, 2)).astype("f4")
MODEL, TASK, ADAM = dense_stack((4, 2)), (X, Y), optax.adam(0.05)
RULE = rules.kolen_pollack(0.01)


def error(state):
    return jnp.sum((predict(state, X) - Y) ** 2)


@pytest.fixture(scope="module")
def grid():
    rule, rates = rules.kolen_pollack([0.01, 0.1]), [0.05, 0.2]
    return fit(MODEL, TASK, rule, optax.adam, learning_rate=rates, seeds=[5, 2, 9], steps=6)


@pytest.fixture(scope="module")
def longer():
    return fit(MODEL, TASK, RULE, ADAM, seeds=[5, 2, 9], steps=9, snapshots=[6, 9])


def test_a_result_gives_back_each_networks_state(grid, longer):
    assert not grid.encoding and grid.state.dims == ("decay", "learning_rate", "seed")
    turned = grid.transpose("seed", ...).isel(seed=[2, 0])
    every = jax.vmap(jax.vmap(jax.vmap(error)))(states(turned))
    np.testing.assert_allclose(every, turned.error.sel(step=6), 1e-5)
    # The rule's numbers, the rate, the moments and the feedback weights all go on.
    one = states(grid.sel(decay=0.01, learning_rate=0.05, seed=2))
    _, saved = featjax.train(one, (np.stack([X] * 3), np.stack([Y] * 3)), error)
    np.testing.assert_allclose(saved, longer.error.sel(seed=2, step=[7, 8, 9]), 1e-4)
    kept = states(longer.sel(seed=9))
    assert kept.step.tolist() == [6, 9]
    np.testing.assert_allclose(jax.vmap(error)(kept), longer.error.sel(seed=9, step=[6, 9]), 1e-5)


def test_fit_goes_on_from_a_state_or_a_row_of_them(grid, longer):
    row = grid.sel(decay=0.01, learning_rate=0.05)
    for start, seeds in (states(row), [5, 2, 9]), (states(row.sel(seed=2)), [2]):
        more = fit(MODEL, TASK, RULE, ADAM, steps=3, start=start)
        assert more.seed.values.tolist() == seeds and more.earlier_steps == 6
        np.testing.assert_allclose(more.error, longer.error.sel(seed=seeds)[:, 6:], 1e-4)


def test_joined_results_keep_their_own_networks(grid):
    other = fit(MODEL, TASK, RULE, ADAM, seeds=[5, 2, 9], steps=0)
    parts = [x.isel(step=-1, drop=True) for x in (grid.isel(decay=0, learning_rate=0), other)]
    joined = xr.concat([part[["state", "error"]].reset_coords(drop=True) for part in parts], "run")
    second = joined.isel(run=1, seed=0)
    assert error(states(second)) == pytest.approx(second.error.item(), rel=1e-5)
    with pytest.raises(InputError, match="one call of fit"):
        states(joined)


def test_a_result_is_still_saved_pickled_and_swept(grid, tmp_path):
    grid.to_netcdf(tmp_path / "curves.nc")
    loaded = xr.load_dataset(tmp_path / "curves.nc")
    with pytest.raises(InputError, match="start=curves and steps=0"):
        states(loaded)
    start = pickle.loads(pickle.dumps(grid)).sel(decay=0.1, learning_rate=0.2)
    again = fit(MODEL, TASK, RULE, ADAM, steps=0, start=start)
    np.testing.assert_allclose(again.error[:, 0], start.error[:, -1], 1e-5)
    assert states(grid.copy(deep=True)).step.shape == (2, 2, 3)
    swept = featjax.sweep(lambda copy: grid.isel(decay=0, drop=True), {"copy": [0]})
    np.testing.assert_array_equal(swept.error[0], grid.error[0])


def test_a_snapshot_saved_by_version_0_2_goes_on():
    """That version made it by the first call here, and packed Adam's count in floats."""

    class Whole(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(2)(x)

    whole = fit(Whole(), TASK, rules.backprop(), ADAM, steps=9, snapshots=[6])
    stored = xr.load_dataset(DATA / "snapshot_0_2.nc")
    more = fit(Whole(), TASK, rules.backprop(), ADAM, steps=3, start=stored)
    np.testing.assert_allclose(more.error, whole.error[:, 6:], 1e-5)


@pytest.mark.parametrize("batch_size", [None, 1], ids=["jax", "kernel"])
def test_records_are_functions_of_the_state(batch_size):
    def moved(state, first_params):
        return optax.tree.norm(optax.tree.sub(state.params, first_params))

    record = {
        "mine": error,
        "from items": lambda state, items, outputs: jnp.sum((outputs - items.y) ** 2),
        "hidden": lambda state: state.activations(X[:2])["hidden1"],
        "count": lambda state: state.step,
        "angle": MEASURES["step_angle"],
        "alignment": "target_alignment",
    }
    options = {"steps": 4, "seeds": 2, "batch_size": batch_size, "snapshots": [0, 4]}
    rule, sgd = rules.random_feedback(), optax.sgd(0.1)
    curves = fit(MODEL, TASK, rule, sgd, record=[record, moved], stimuli=X[:2], **options)
    for name in "mine", "from items":
        np.testing.assert_allclose(curves[name], curves.error, 1e-5)
    assert curves["count"].values.tolist() == [[0, 1, 2, 3, 4]] * 2
    np.testing.assert_allclose(curves["hidden"].sel(step=[0, 4]), curves.activity_1, 1e-5)
    change = curves[["weights_1", "weights_2", "bias_1", "bias_2"]].diff("snapshot").isel(seed=1)
    distance = np.sqrt(sum((x.values**2).sum() for x in change.values()))
    assert curves.moved[1, -1] == pytest.approx(distance, rel=1e-4)
    # The built-in ones serve outside `fit` too.
    state = states(curves.sel(seed=1, snapshot=0))
    batch = rules.Batch(X[:batch_size], Y[:batch_size])
    np.testing.assert_allclose(MEASURES["step_angle"](state, batch), curves.angle[1, 0], atol=0.01)


SCALE = 1.0


def scaled(state):
    return SCALE * state.step


def test_a_record_is_traced_again_when_what_it_reads_changes(monkeypatch):
    before = fit(MODEL, TASK, RULE, ADAM, steps=2, record=[scaled])
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    after = fit(MODEL, TASK, RULE, ADAM, steps=2, record=[scaled])
    assert (before.scaled[0, -1], after.scaled[0, -1]) == (2, 6)


@pytest.mark.parametrize(
    ("record", "words"),
    [
        *(({x: error}, "cannot be named") for x in ("loss", "seed", "state", "weight_norm", "a/b")),
        ({"feedback_distance": error}, "cannot be named"),
        ([lambda state: 0], "record={'rank': function}"),
        ({"rank": lambda state: np.linalg.matrix_rank(predict(state, X))}, "JAX's functions"),
        ({"all": lambda state: state.params}, "must give an array"),
    ],
)
def test_a_record_that_cannot_be_kept_is_refused(record, words):
    with pytest.raises(InputError, match=words):
        fit(MODEL, TASK, RULE, ADAM, record=record)


def test_a_state_that_would_mislead_is_refused(grid):
    row = states(grid.sel(decay=0.01, learning_rate=0.05))
    for words, change in {
        "a whole grid": {"start": states(grid)},
        "different keys": {"start": states(grid.sel(seed=2, decay=0.01))},
        "no network with seed = 0": {"seeds": 1},
        "differ in params": {"model": dense_stack((5, 2))},
        "only sets its first state": {"rule": rules.kolen_pollack(scale=2)},
    }.items():
        with pytest.raises(InputError, match=words):
            fit(
                **{"model": MODEL, "task": TASK, "rule": RULE, "optimizer": ADAM, "start": row}
                | change
            )
