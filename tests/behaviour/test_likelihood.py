"""The likelihood, against literal equations, SciPy and quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import people
import pytest
import scipy.stats
import xarray as xr
from examples import Delta, compare, delta, read
from scipy.special import expit, logsumexp, softmax

import featjax
from featjax import Free, Learner, kernels, rules
from featjax.agents import catalogue
from featjax.behaviour import differences, responses
from featjax.behaviour.portable import PortableLoop
from featjax.behaviour.runner import Sample
from featjax.behaviour.study import Study

FIXED = {"inverse_temperature": 3.0, "lapse": 0.1, "side_bias": 0.3, "repetition": 0.4}
FIXED |= {"trace": -0.8, "trace_rate": 0.2, "habit": 1.1, "habit_rate": 0.3}


@pytest.mark.newest
@pytest.mark.parametrize("kernel", ["0", "1"])
def test_fixed_parameters_give_the_literal_likelihood(kernel, monkeypatch, tmp_path):
    monkeypatch.setenv("FEATJAX_CPU_KERNEL", kernel)
    table = people.bandit([0.3, 0.3], 3, trials=90).assign(problem=lambda x: x.index // 45)
    table["reward"] = (7.0 * table.reward - 2).mask(table.index % 11 == 0)
    agent = delta(rate=0.25, **FIXED)
    trials = read(table, sequence="problem")
    found = compare(trials, {"mine": agent}, (), habit=True, draws=32, cache_dir=tmp_path)
    expected = []
    for _, rows in table.groupby("problem"):
        values, habit = np.zeros((2, 2, 2))
        last, trace = np.zeros((2, 2))
        for cue, key, reward in zip(
            1 * (rows.cue == "y"), 1 * (rows.key == "R"), rows.reward, strict=True
        ):
            drive = 3 * values[cue] + [0, 0.3] + 0.4 * last - 0.8 * trace + 1.1 * habit[cue]
            expected.append(0.9 * softmax(drive) + 0.05)
            values[cue, key] += np.nan_to_num(0.25 * (reward - values[cue, key]))
            last = np.eye(2)[key]
            trace += 0.2 * (last - trace)
            habit[cue] += 0.3 * (last - habit[cue])
    np.testing.assert_allclose(found.predictions[0], expected, atol=1e-5)
    losses = -np.log(np.choose(1 * (table.key == "R"), np.transpose(expected)))
    np.testing.assert_allclose(found.trial_loss[0], losses, atol=1e-4)
    np.testing.assert_allclose(found.loss[0], losses.reshape(2, -1).sum(axis=1), 1e-5)
    assert found.draw_error.item() < 1e-6


class Opinionated(featjax.Agent):
    """It learns nothing, but starts each sequence with a random opinion of each input."""

    parameters = FIXED | {"side_bias": 0, "repetition": 0, "trace": 0, "lapse": 0}

    def init(self, params, key, design):
        return jax.random.normal(key, (design.inputs,))

    def evidence(self, params, state, x):
        return jnp.stack([0.0, x @ state])

    def update(self, params, state, trial):
        return state


def test_initial_weights_are_summed_over_and_the_error_of_that_is_known():
    rng = np.random.default_rng(0)
    table = people.bandit(np.zeros(30), 0, trials=72).assign(problem=lambda x: x.index // 24)
    table["cue"] = [f"cue {i % 4}" for i in table.index]
    opinions = rng.normal(size=(90, 4))[table.problem, table.index % 4]
    table["key"] = np.where(3 * opinions + rng.logistic(size=len(table)) > 0, "R", "L")
    nodes, weights = np.polynomial.hermite_e.hermegauss(150)
    counts = (table.key == "R").groupby([table.problem, table.cue]).sum().to_numpy()[:, None]
    logs = -counts * np.logaddexp(0, -3 * nodes) - (6 - counts) * np.logaddexp(0, 3 * nodes)
    exact = -logsumexp(logs, 1, weights / weights.sum()).sum() / len(table)

    trials = read(table, sequence="problem")
    few, many = (compare(trials, {"x": Opinionated()}, (), draws=n, seeds=4) for n in (32, 2048))
    for found, least in (few, 0.004), (many, 0):
        error = abs(found.table().loss[0] - exact)
        assert least < error < 2.5 * found.draw_error.item()
    assert few.draw_error < 4 * (few.table().loss[0] - exact)
    assert many.draw_error < 0.002


@pytest.mark.parametrize("spread", [1, 2, 3])
def test_the_excess_of_a_mean_of_lognormal_draws_is_known_roughly(spread):
    logs = np.random.default_rng(0).normal(-(spread**2) / 2, spread, (1, 4, 2000))
    excess = np.mean(np.log(4) - logsumexp(logs, axis=1))
    assert 0.5 < differences.draw_error(logs).total().item() / 2000 / excess < 2.5


def test_a_free_parameter_is_summed_over_its_population():
    table = people.bandit([0.4], 3)
    guess = Free(0.2, low=0, high=1)
    fixed = FIXED | {"side_bias": 0, "repetition": 0, "trace": 0, "lapse": 0}
    found = compare(read(table), {"x": delta(rate=guess, **fixed)}, (), draws=4096, seeds=4)
    # With nobody else to learn from, the population is the guess, with 3% of outliers.
    z = np.linspace(-6, 6, 601)
    prior = 0.97 * scipy.stats.norm.pdf(z) + 0.03 * scipy.stats.norm.pdf(z, 0, 2.5**0.5)
    values = np.zeros((2, 2, len(z)))
    logs = np.log(prior * 0.02)
    for cue, key, reward in zip(
        1 * (table.cue == "y"), 1 * (table.key == "R"), table.reward, strict=True
    ):
        logs += np.log(expit(3 * (values[cue, key] - values[cue, 1 - key])))
        values[cue, key] += expit(np.log(0.25) + 1.5 * z) * (reward - values[cue, key])
    assert found.loss.item() == pytest.approx(-logsumexp(logs), abs=0.05)
    ends = np.interp([0.025, 0.975], np.cumsum(softmax(logs)), expit(np.log(0.25) + 1.5 * z))
    interval = found.intervals().squeeze()
    assert [interval.low.item(), interval.high.item()] == pytest.approx(ends, abs=0.05)


def test_no_response_informs_its_own_prediction_or_an_earlier_one():
    table = people.bandit(np.full(6, 0.4), 4, trials=60)
    learners = {"mine": Delta(), "network": Learner(rules.backprop(), (4,))}
    options = {"baselines": ("logistic", "learning curve"), "habit": True}
    before = compare(read(table), learners, **options).predictions
    table.loc[150:179, "key"] = table.key.map({"L": "R", "R": "L"})
    table.loc[150:179, "reward"] = 1 - table.reward
    after = compare(read(table), learners, **options).predictions
    np.testing.assert_array_equal(after[:, 120:151], before[:, 120:151])
    assert (abs(after - before)[:, 151:180].max(["trial", "choice"]) > 0.05).all()


MODELS = {
    "choices": (responses.Choices(3), lambda d, r: 0.8 * softmax(d)[int(r)] + 0.2 / 3),
    "angles": (
        responses.Angles(2),
        lambda d, r: (
            0.8 * scipy.stats.vonmises.pdf(r, np.hypot(*d), np.arctan2(*d[::-1])) + 0.1 / np.pi
        ),
    ),
    "numbers": (
        responses.Amounts(1, 10, 3),
        lambda d, r: (
            0.8 * scipy.stats.norm.pdf(r, 10 + 3 * d[0], 3 * 0.41)
            + 0.2 * scipy.stats.t.pdf(r, 4, 10, 3 * 0.5**0.5)
        ),
    ),
}


@pytest.mark.parametrize("kind", MODELS)
def test_response_models_agree_with_scipy_and_with_their_own_draws(kind):
    model, density = MODELS[kind]
    params = {"lapse": 0.2, "noise": 0.4}
    keys = jax.random.split(jax.random.key(0), 40_000)
    draw = jax.jit(jax.vmap(model.draw, (None, None, 0)))
    for size in 0.02, 1, 6:
        drive = size * np.array([1.5, -0.8, 0.3], "f4")[: model.width]
        drawn = model.decode(np.asarray(draw(params, drive, keys), float))
        means = jax.jit(model.means)(params, drive)
        np.testing.assert_allclose(model.features(drawn).mean(axis=0), means, 0.02, 0.012)
        ours = jax.jit(jax.vmap(model.density, (None, None, 0)))(
            params, drive, model.code(drawn[:9])
        )
        np.testing.assert_allclose(ours, [density(drive, r) for r in drawn[:9]], 1e-4)


@pytest.mark.newest
@pytest.mark.skipif(not kernels.instruction_sets(), reason="needs the kernel")
@pytest.mark.parametrize("name", [*catalogue.baselines(True), *catalogue.usual_learners()])
def test_the_kernel_runs_every_built_in_agent_as_jax_does(name):
    agent = (catalogue.baselines(True) | catalogue.usual_learners())[name]
    table = people.sorting(people.improver, [0.1, 0.1], trials=16).assign(
        problem=lambda x: x.index // 8
    )
    study = Study(read(table, sequence="problem"), habit=False)
    runner = study.runner(agent)
    assert not isinstance(runner.loop, PortableLoop)
    rng = np.random.default_rng(0)
    z = rng.normal(0, 0.3, (2, len(runner.model.free), 32))
    sample = Sample(z, rng.integers(2**32, size=(2, 2, 32), dtype="u4"))
    given = study.written(agent)[2], np.arange(2), np.arange(16) // 12, range(16)
    ours = runner.run(sample, runner.blank(2, 32), *given, report=True)
    runner.loop = PortableLoop(runner._like, runner._step, runner._opening)
    theirs = runner.run(sample, runner.blank(2, 32), *given, report=True)
    # A finite difference magnifies rounding.
    close = 0.02 if "perturbation" in name else 1e-3
    np.testing.assert_allclose(ours.log_density, theirs.log_density, close, close)
    assert ours.log_density.std(axis=-1).min() > 0


class Counting(featjax.Agent):
    """It sorts, keeps a key and starts from whole numbers, so the kernel cannot run it."""

    def init(self, params, key, design):
        return {"counts": jnp.zeros(design.choices, int), "key": key, "trial": 0}

    def evidence(self, params, state, x):
        return state["counts"] / (1 + jnp.sort(state["counts"])[-1])

    def update(self, params, state, trial):
        key, _ = jax.random.split(state["key"])
        return {
            "counts": 0.5 * state["counts"] + trial.target,
            "key": key,
            "trial": state["trial"] + 1,
        }


def test_any_jax_code_can_be_an_agent():
    table = people.bandit(np.full(4, 0.5), 8, trials=30).assign(cue="x")
    found = compare(read(table), {"mine": Counting()}, draws=32)
    states = found.states("mine", 0)
    first = table.iloc[0]
    assert states.state_counts[1].values.tolist() == [first.reward * (first.key == x) for x in "LR"]
    assert states.state_trial.values.tolist() == list(range(30))
    assert np.isfinite(found.loss).all()


def test_the_order_of_subjects_in_a_file_changes_nothing():
    table = people.bandit(np.full(4, 0.4), 4, trials=20)
    first, second = (
        compare(read(x), {})
        for x in (table, table.sort_values("id", ascending=False, kind="stable"))
    )
    xr.testing.assert_identical(first.loss, second.loss)
