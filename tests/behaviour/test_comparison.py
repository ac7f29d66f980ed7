"""What `compare_learners` concludes, about subjects whose truth is known."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import people
import pytest
import scipy.stats
import xarray as xr
from examples import QUICK, Delta, compare, delta, read
from helpers import refusal
from scipy.special import expit

import featjax
from featjax import Free, Learner, cli, rules
from featjax.behaviour import fitting, shares, store

RNG = np.random.default_rng(0)
RATES = expit(RNG.normal(-0.5, 1.0, 24))
TABLE = people.bandit(RATES, 5, trials=160).assign(fast=lambda x: RATES[x.id] > np.median(RATES))
NETWORK = Learner(rules.backprop(), (16,))
FLAGS = [f"--{option}={heading}" for option, heading in people.BANDIT.items()]


@pytest.fixture(scope="module")
def found():
    """With every baseline, and the recovery."""
    options = {"draws": 96, "seeds": 2, "progress": False}
    return featjax.compare_learners(read(TABLE), {"mine": delta(idle=Free(0))}, **options)


def test_the_learner_that_made_the_responses_wins_and_fits(found):
    table = found.table().set_index("learner")
    assert found.trials.values.tolist() == [160] * 24
    # The other two are the delta rule too.
    assert found.best in ("mine", "Q-learning", "no hidden layer")
    assert table.low["mine"] <= 0 < table.low[["chance", "logistic", "learning curve"]].min()
    assert table.verdict[["mine", "chance"]].tolist() == ["fits", "misfits"]
    assert found.fits.sel(learner="mine")
    assert found.recovery.loses_to_true.sel(true="mine", fitted="chance") == 1
    assert found.recovery.recovered.sel(true="mine")
    np.testing.assert_allclose(found.recovery.wins.sum("fitted"), 1)


def test_the_trials_predictions_add_up_to_the_loss(found):
    chosen = xr.DataArray(read(TABLE).response.astype(int), dims="trial")
    np.testing.assert_allclose(
        -np.log(found.predictions[:, :, chosen]), found.trial_loss, atol=1e-4
    )
    summed = found.trial_loss.groupby("subject").sum().sel(subject=found.loss.subject)
    np.testing.assert_allclose(summed, found.loss, 1e-4)


def test_a_difference_is_a_paired_test_widened_by_the_error_of_the_draws(found):
    names = ["mine", "chance"]
    paired = scipy.stats.ttest_rel(
        *found.loss.sel(learner=names).values / 160
    ).confidence_interval()
    pair = found.differences.sel(learner="mine", other="chance")
    most = 2.1 * np.hypot(*found.draw_error.sel(learner=names).values)
    assert paired.low - most < pair.low < paired.low
    assert paired.high < pair.high < paired.high + most
    np.testing.assert_array_equal(
        found.differences.p < 0.05, found.differences.low * found.differences.high > 0
    )


def test_parameters_are_recovered_and_an_idle_one_is_not(found):
    rates = found.intervals().sel(learner="mine", parameter="rate")
    assert np.corrcoef(rates.value, RATES)[0, 1] > 0.85
    assert np.mean((rates.low < RATES) & (rates.high > RATES)) > 0.8
    assert np.median(rates.high - rates.low) < 0.4
    # They are wider than the posteriors', since the population's mean is itself estimated.
    _, free, fit = found._of("mine")
    plain = np.quantile(np.concatenate(list(fit.z), -1)[:, list(free).index("rate")], 0.975, -1)
    assert np.all(rates.high > free["rate"].value(plain) + 1e-4)
    typical = found.population("mine").set_index("parameter")
    assert typical.low["inverse_temperature"] < 5 < typical.high["inverse_temperature"] < 8
    assert typical.loc["idle"].isna().tolist() == [True, True, True, False]
    again = found.parameter_recovery("mine", progress=False).set_index("parameter")
    assert again.low["rate"] > 0.6
    assert again.low["idle"] < 0 < again.high["idle"]


def test_groups_and_covariates(found):
    groups = found.effect("mine", "FAST").set_index("parameter")
    logits = np.log(RATES / (1 - RATES))
    fast = np.median(RATES) < RATES
    assert groups.low["rate"] < logits[fast].mean() - logits[~fast].mean() < groups.high["rate"]
    assert groups.index[groups.p_holm < 0.05].tolist() == ["rate"]
    slope = found.effect("mine", dict(enumerate(logits))).set_index("parameter").loc["rate"]
    assert 0.5 < slope.low < 1 < slope.high
    for of, cause in ("cue", "varies within"), ({"99": 1}, "99"), ({0: "a", 1: "b"}, "needs 3"):
        with pytest.raises(featjax.InputError, match=cause):
            found.effect("mine", of)


def test_a_subjects_states_are_those_of_their_parameters(found):
    states = found.states("mine", 3)
    values = np.zeros((2, 2))
    rows = TABLE[TABLE.id == 3]
    for ours, row in zip(states.state.values, rows.itertuples(), strict=True):
        np.testing.assert_allclose(ours, values, atol=1e-5)
        at = "xy".index(row.cue), "LR".index(row.key)
        values[at] += states.rate * (row.reward - values[at])
    assert states.rate == pytest.approx(RATES[3], abs=0.25)


def test_a_new_design_is_predicted(found):
    design = pd.DataFrame({"CUE": ["x"] * 30, "left": 0, "right": 1})
    predicted = found.predict(design, ["mine", "chance"], payoffs=["left", "right"]).sel(choice="r")
    assert predicted[0, 0] == pytest.approx(0.5, abs=0.05)
    assert predicted[0, -1] > 0.93
    assert predicted[1, -1] == pytest.approx(0.5, abs=0.1)
    with pytest.raises(featjax.InputError, match="payoffs must name"):
        found.predict(design)
    with pytest.raises(featjax.InputError, match="'z', which the study never had"):
        found.predict(design.assign(CUE="z"), payoffs=["left", "right"])


def test_shares_of_a_mixed_population():
    learners = people.bandit(np.full(18, 0.5), [6] * 12 + [0] * 6)
    agent = delta(inverse_temperature=6.0, rate=0.5, lapse=0.0)
    twin = delta(inverse_temperature=5.99, rate=0.5, lapse=0.0)
    table = compare(read(learners), {"mine": agent, "twin": twin}).shares()
    assert table.learner.tolist()[1] == "chance"
    assert {table.learner[0], table.stands_for[0]} == {"mine", "twin"}
    assert table.share.tolist() == pytest.approx([13 / 20, 7 / 20], abs=0.03)


def test_shares_agree_with_exact_bayes_where_subjects_are_certain():
    evidence = 50.0 * np.eye(3)[:, [0] * 9 + [1] * 4 + [2]]
    ours = shares.shares_of(evidence)
    drawn = np.random.default_rng(0).dirichlet([10, 5, 2], 200_000)
    np.testing.assert_allclose(
        ours.exceedance, np.bincount(drawn.argmax(1)) / len(drawn), atol=0.004
    )
    np.testing.assert_allclose(
        [ours.low, ours.high], np.quantile(drawn, [0.025, 0.975], 0), atol=0.004
    )
    unequal = scipy.stats.dirichlet_multinomial.pmf([9, 4, 1], [1, 1, 1], 14)
    equal = scipy.stats.multinomial.pmf([9, 4, 1], 14, [1 / 3] * 3)
    assert ours.omnibus_risk == pytest.approx(equal / (equal + unequal))
    assert shares.shares_of(np.zeros((3, 14))).protected_exceedance == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize(
    ("loop", "rate", "true"),
    [
        (people.network, 0.15, "network"),
        (people.alcove, 0.05, "ALCOVE"),
        (people.improver, 0.02, "learning curve"),
    ],
)
def test_learners_are_recovered_from_plain_loops(loop, rate, true):
    trials = read(people.sorting(loop, rate * np.random.default_rng(0).lognormal(0, 0.3, 40)))
    rivals = "ALCOVE", "learning curve", "no hidden layer"
    result = compare(trials, {"network": NETWORK}, rivals, by="xor", draws=128)
    assert result.best == true
    assert result.curves.verdict.sel(learner=true) != "misfits"
    assert result.curves.verdict.sel(learner="no hidden layer") == "misfits"
    if true == "network":
        hidden = result.states("network", 1).hidden1.isel(trial=-1)
        assert hidden.stimulus.values.tolist() == [",".join(map(str, x)) for x in people.CUBE]
        brains = np.maximum(hidden.values + RNG.normal(0, 0.02, (4, 8, 16)), 0)
        scores = featjax.analysis.evaluate(
            {"fitted": hidden},
            [featjax.label(x, kind="activations", stimuli=hidden.stimulus.values) for x in brains],
            resample="subjects",
        )
        assert scores.score.min() > 0.7


class Erratic(Delta):
    """It is sure of a random answer to each stimulus, and no draw has all forty of them right."""

    parameters = {"rate": 0.5, "inverse_temperature": 30.0, "lapse": 0.001}

    def init(self, params, key, design):
        return jax.random.normal(key, (design.inputs, design.choices))

    def update(self, params, state, trial):
        return state


def test_a_learner_that_cannot_be_recovered_is_not_ranked():
    table = people.bandit(np.full(8, 0.4), 4, trials=80).assign(
        cue=lambda x: [f"s{i % 40}" for i in x.index]
    )
    result = compare(read(table), {"erratic": Erratic()}, recovery=None)
    assert result.ranked == ["chance"]
    assert result.table()["rank"].isna().tolist() == [False, True]
    assert "cannot recover erratic" in str(result)


def no_learner_beats_chance(result):
    return "No learner predicts the responses better than chance." in result.conclusions()


def test_nothing_beats_chance_on_subjects_who_do_not_learn():
    rng = np.random.default_rng(0)
    table = people.sorting(people.improver, np.zeros(20))
    rivals = "chance", "learning curve", "logistic", "ALCOVE"
    # Each favours one key.
    biased = table.assign(key=(rng.random(len(table)) < 0.85) ^ (table.id % 3 == 0))
    assert no_learner_beats_chance(compare(read(biased), {"network": NETWORK}, rivals))
    # Coin-flippers, whose target is the chosen arm after a win, and the other after a loss.
    coded = table.assign(label=table.key ^ (rng.random(len(table)) < 0.2))
    assert no_learner_beats_chance(compare(read(coded), {"network": NETWORK}, rivals))
    orientations = table.assign(label=60.0 * table.a + 20, key=rng.uniform(0, 180, len(table)))
    result = compare(read(orientations, period=180), {"network": NETWORK}, rivals)
    assert no_learner_beats_chance(result)
    assert result.table().loss[0] == pytest.approx(np.log(2 * np.pi), abs=0.01)


def test_the_right_answers_change_the_curves_and_no_loss():
    table = people.sorting(people.improver, np.full(6, 0.05), trials=48)
    table = table.assign(truth=table.label, label=table.label ^ (RNG.random(len(table)) < 0.25))
    noisy, known = (
        compare(read(table, correct=x), {}, ["learning curve"]) for x in (None, "truth")
    )
    xr.testing.assert_identical(noisy.loss, known.loss)
    assert (noisy.curves.measure, known.curves.measure) == (
        "share that match the feedback",
        "share correct",
    )


def test_reversed_keys_are_named():
    table = people.sorting(people.improver, np.full(8, 0.1))
    assert compare(read(table), {}).below_chance == ()
    result = compare(read(table.assign(key=table.key ^ (table.id > 4))), {})
    assert "below chance for 3 of the 8 subjects: 5, 6, 7." in " ".join(result.conclusions())


def test_reversed_keys_are_found_in_a_group_that_learns_little():
    table = people.sorting(people.improver, np.full(30, 0.004), trials=48)
    assert len(compare(read(table.assign(key=1 - table.key)), {}).below_chance) > 15


def test_a_group_that_finishes_at_a_criterion_neither_misfits_nor_seems_to_get_worse():
    table = people.sorting(people.improver, 0.03 * np.random.default_rng(0).lognormal(0, 1.2, 60))
    right = (table.key == table.label).groupby(table.id)
    done = right.transform(lambda x: (x.rolling(16).sum() == 16).cummax().shift(fill_value=False))
    result = compare(read(table[~done]), {}, ["learning curve", "chance"])
    assert result.curves.simulated.sel(learner="chance").max() < 0.6
    assert result.curves.late.values[0, [0, -1]].tolist() == [False, True]
    assert result.curves.verdict[0] != "misfits"
    assert np.diff(result.curves.people).min() > -0.02
    axes = [ax for ax in result.figures()["curves"].axes if ax.get_visible()]
    assert all(0 <= ax.get_ylim()[0] < ax.get_ylim()[1] <= 1 for ax in axes)
    for ax in axes:
        assert any(np.array_equal(line.get_ydata(), result.curves.people[0]) for line in ax.lines)


def test_few_subjects_leave_the_fit_undecided():
    result = compare(read(people.bandit(np.full(4, 0.4), 4, trials=40)), {"mine": Delta()}, ())
    assert result.curves.verdict.item() == "undecided"
    assert not result.fits.item()


@pytest.mark.parametrize("kind", ["degrees", "numbers"])
def test_angles_and_numbers(kind):
    table = people.sorting(people.improver, np.zeros(8), trials=32)
    table["label"] = 170.5 * table.a + 30
    table["key"] = table.label + RNG.normal(0, 15, len(table))
    gated = featjax.agents.GatedNetwork(Learner(rules.random_feedback(), (8,)))
    learners = {"gated": gated, "mine": Delta()}
    result = compare(read(table, kind=kind, inputs="a", categories="a"), learners)
    late = table.index % 32 >= 16
    for name in "gated", "mine":
        assert np.abs(result.predictions.sel(learner=name).values - table.label)[late].mean() < 15
    assert result.table().loss.iloc[0] < result.loss.sel(learner="chance").sum() / 256 - 0.5


def test_a_learner_that_runs_away_in_one_subject_misfits():
    table = people.sorting(people.improver, np.zeros(8), trials=32)
    table = table.assign(label=table.a + 0.5, key=table.a + 0.5 + RNG.normal(0, 0.5, len(table)))
    table["c"] = np.where(table.id == 0, 2.8, 1)
    fixed = dict.fromkeys(["lapse", "side_bias", "repetition", "trace"], 0)
    agent = delta(rate=0.3, gain=1, noise=1, **fixed)
    result = compare(read(table, kind="numbers"), {"mine": agent}, ())
    assert result.table().gap.item() > 10
    assert result.curves.verdict.item() == "misfits"


def test_the_map_says_when_the_data_do_not():
    table = people.sorting(people.improver, np.zeros(12), trials=16)
    family = Learner(rules.contrastive_hebbian([-1, 1], [-0.02, 0.02]), (4,))
    result = compare(read(table), {"family": family}, seeds=4)
    assert "the data do not say what γ is and the data do not say what η is" in " ".join(
        result.conclusions()
    )
    assert result.figures()["map"].axes[0].get_title() == "The data do not say what γ or η is"


class Scaled(rules.Rule):
    def update(self, layers, state, batch):
        gradients, state = rules.backprop().update(layers, state, batch)
        if batch.feedback is not None:
            gradients = jax.tree.map(lambda g: Scaled.factor * g, gradients)
        return gradients, state


def test_a_killed_run_resumes_and_an_edited_rule_does_not(monkeypatch, tmp_path):
    def run():
        return compare(read(TABLE[:480]), {"x": Learner(Scaled(), ())}, cache_dir=tmp_path)

    Scaled.factor = 1.0
    first = run()
    stored = sorted(tmp_path.glob("behaviour/*.npz"))
    stored[0].unlink()
    stored[1].write_bytes(stored[1].read_bytes()[:-99])
    made = []
    repeat = fitting._repeat
    monkeypatch.setattr(fitting, "_repeat", lambda *given: made.append(1) or repeat(*given))
    xr.testing.assert_identical(run().loss, first.loss)
    assert (len(stored), len(made)) == (4, 2)
    for path in stored:
        os.utime(path, (0, 0))
    monkeypatch.setattr(store, "_MOST_BYTES", 1)
    Scaled.factor = -1.0
    assert not run().loss[1].equals(first.loss[1])
    # The old rule's fits have made room, and chance's were used again.
    assert (len(made), len(list(tmp_path.glob("behaviour/*.npz")))) == (4, 4)


def broken(**methods):
    return {"learners": {"x": type("Broken", (Delta,), methods)()}}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"learners": {"Chance": Delta()}}, "name of a baseline"),
        ({"learners": {"x": rules.backprop()}}, "featjax.Agent"),
        ({"learners": {"x": Delta}}, r"Give Delta\(\)"),
        ({"learners": {"x": featjax.Agent()}}, "must define init"),
        (broken(evidence=lambda *_: jnp.zeros(1)), "'x'.*even if there are two"),
        (broken(update=lambda self, params, state, trial: state[0]), "form that init gave"),
        (broken(evidence=lambda self, params, *_: params["rates"]), "Did you mean 'rate'"),
        (broken(evidence=lambda self, params, *_: params["lapse"]), "parameter of the response"),
        (broken(parameters={"rate": (0, 1)}), "a Free or a number"),
        ({"learners": {"x": Learner(rules.node_perturbation(1e-7))}}, "lost to rounding"),
        ({"by": "key"}, "is the response"),
        ({"along": "reward"}, "is the reward"),
        ({"by": "fats"}, "fast"),
    ],
)
def test_mistakes_are_refused_before_any_work(options, cause, tmp_path):
    with pytest.raises(featjax.InputError, match=cause):
        compare(read(TABLE[:320]), **{"learners": {}} | options, cache_dir=tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_command_on_two_devices(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("trials.csv.gz")
    name = "=<b>$x$"
    source = f"from examples import Delta\nALL = {{{name!r}: Delta()}}"
    (tmp_path / "own.py").write_text(source)
    flags = "trials.csv.gz", *FLAGS, "--by=fast", "--select=id=0:5", "--draws=32", "--seeds=2"
    environment = {"JAX_NUM_CPU_DEVICES": "2", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", "featjax", "behaviour", *flags, "--learners=own.py:ALL"]
    done = subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
    assert "n = 6 subjects" in done.stdout.decode()
    expected = compare(read(TABLE[:960]), {"mine": Delta()}, (), **QUICK | {"draws": 32})
    table = pd.read_csv("behaviour/learners.csv", index_col="learner")
    assert table.loss[f"'{name}"] == pytest.approx(expected.table().loss[0])
    stored = xr.load_datatree("behaviour/behaviour.nc")
    np.testing.assert_allclose(stored["trials"].predictions[-1], expected.predictions[0])
    html = (tmp_path / "behaviour/report.html").read_text("utf-8")
    assert (html.count("<img"), "<b>" in html) == (3, False)
    assert "'backprop'" in refusal(capsys, "behaviour", *flags, "--learners=backdrop")
    assert "COLUMN=VALUE" in refusal(capsys, "behaviour", *flags, "--feedback=train")
    assert "either target or reward" in refusal(capsys, "behaviour", *flags, "--target=better")
    with pytest.raises(SystemExit):
        cli.main(["behaviour", "--help"])
    assert "--reward" in capsys.readouterr().out
