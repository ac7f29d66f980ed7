"""`rules.infer` and `featjax infer`, on a small prior whose library takes seconds."""

import csv
import dataclasses
import tracemalloc
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import xarray as xr
from helpers import refusal
from scipy.spatial.distance import pdist, squareform

import featjax
from featjax import Learner, cli, models, rules
from featjax.files.learning_curves import read_recordings
from featjax.inference import estimator, library, observation
from featjax.inference.observation import Lab, Timetable
from featjax.inference.prior import RuleSpace, prior_of

SMALL = {
    "gamma": (-1, -0.5, 0, 0.5, 1),
    "eta": (-0.001, 0, 0.001),
    "hidden": 16,
    "activation": "linear",
    "init_scale": (1e-4, 1e-2),
    "networks": 2048,
}
FLAGS = ["--gamma=-1,-0.5,0,0.5,1", "--eta=-0.001,0,0.001", "--hidden=16", "--activation=linear"]
FLAGS += ["--init_scale=1e-4,1e-2", "--networks=2048"]
EPOCHS = np.arange(200, 2001, 200)
pytestmark = pytest.mark.filterwarnings("ignore:Left out")


def noisy(x, rng, noise=0.05):
    return x + noise * x.std() * rng.standard_normal(x.shape)


def record(tree, gamma, eta, seed=0, metric="euclidean", noise=0.05, epochs=EPOCHS, **options):
    """By `simulate` and scipy, and none of the inference's own code."""
    options = {"hidden": (16,), "init_scale": 1e-3, "epochs": 2000, "record_every": 1} | options
    curves = rules.simulate(tree, gamma, eta, [seed], snapshots=epochs, **options).squeeze()
    rdms = np.array([pdist(x, metric) for x in curves.activity_1])
    rng = np.random.default_rng(seed)
    return [noisy(x, rng, noise) for x in (curves.error.sel(epoch=epochs).values, rdms)]


@pytest.fixture(scope="module")
def infer(tree):
    return lambda *data, epochs=EPOCHS, **options: rules.infer(
        tree, epochs, *data, progress=False, **SMALL | options
    )


@pytest.fixture(scope="module")
def data(tree):
    return record(tree, 0.5, 0.001)


def test_a_place_is_nearest_to_its_own_cell():
    space = RuleSpace()
    places = np.column_stack([np.arange(19), np.arange(19)])
    gamma, eta = space.rules(places)
    np.testing.assert_allclose([gamma, eta], [space.gamma[:19], space.eta], atol=1e-15)
    assert space.rules(np.array([[0.5, 17.5]]))[1] == pytest.approx((0.03 * 0.1) ** 0.5)
    assert [space.cell(0.07, 9e-4), space.cell(1.6, 0)] == [(13, 14), None]


@pytest.mark.parametrize(
    "learner",
    [
        Learner(rules.contrastive_hebbian(0.5, 0.001), (8,), jnp.tanh),
        Learner(rules.contrastive_hebbian(-0.3, 0.001, dynamics="steady"), (8, 8), None),
        Learner(rules.predictive_coding(3), (8,)),
        Learner(rules.contrastive_hebbian(0, 0.03), (8,), None),
    ],
    ids=["online kernel", "simulator", "JAX", "strong Hebbian"],
)
@pytest.mark.filterwarnings("ignore:.*had not settled")
def test_the_library_holds_what_fit_and_scipy_give(tree, learner):
    prior = prior_of(tree, learners={"x": learner}, init_scale=0.15, networks=64)
    draws = prior.draw(kind := prior.kinds[-1], 1, np.random.default_rng(0))
    bias = not kind.is_linear_settling
    draws = draws._replace(horizon=np.array([7.68]), epochs=np.array([768]), bias=np.array([bias]))
    found = library.Library(**library.Observer(prior, len(prior.kinds) - 1)(draws))
    rule, steps = learner.rule, [192, 384, 768]
    rule = rule.replace(eta=rule.eta * 8 * 2) if hasattr(rule, "eta") else rule
    model = models.dense_stack((*learner.hidden, 15), learner.activation, bias)
    options = {"seeds": draws.seed.tolist(), "init_scale": 0.15, "stimuli": tree.inputs}
    curves = featjax.fit(
        model, tree, rule, optax.sgd(0.08), steps=768, snapshots=steps, record_every=192, **options
    )
    design = Timetable((("error", (0.25, 0.5, 1)), ("rdms", (0.25, 0.5, 1))))
    for metric in observation.METRICS:
        lab, rng = Lab(tuple(range(28)), (metric,)), np.random.default_rng(0)
        setups = lab.draw(found, np.array([0]), 1.0, rng).clean()
        ours = lab.record(found, setups._replace(readout=0 * setups.readout), design, rng)
        theirs = np.array([pdist(x, metric) for x in curves.activity_1[0]])
        np.testing.assert_allclose(
            ours["rdms"][0] / ours["rdms"].max(), theirs / theirs.max(), atol=0.02
        )
    error = curves.error.sel(step=steps)[0] / np.sum(tree.targets**2)
    np.testing.assert_allclose(ours["error"].ravel(), error, atol=0.005)


def test_rectifiers_learn_an_xor_that_no_linear_network_can():
    x = np.array(list(np.ndindex(2, 2, 2))) * 2.0 - 1
    prior = prior_of(featjax.datasets.Task(x, x[:, :1] * x[:, 1:2]), hidden=16, networks=64)
    assert [kind.learner.activation.__name__ for kind in prior.kinds[:2]] == ["tanh", "relu"]
    draws = prior.draw(prior.kinds[1], 16, np.random.default_rng(0))
    draws = draws._replace(place=0 * draws.place + (12, 9))
    assert np.median(library.Observer(prior, 1)(draws)["behaviour"][:, -1, 0]) < 0.05


def test_sampled_neurons_have_the_moments_of_a_literal_mixture():
    rng, count, neurons = np.random.default_rng(0), 4000, 40
    root = np.array([[2, 0.5, 0], [0.5, 1, 0], [0, 0, 0.3]], "f4")
    signal = root @ rng.normal(size=(count, 3, neurons))
    literal = signal + 0.7 * signal.std() * rng.normal(size=signal.shape)
    literal = literal @ literal.mT / neurons
    given = {"neurons": neurons, "neural_noise": 0.7, "biased": True}
    setups = observation.Setups(
        *(np.full(count, given.get(x, 0)) for x in observation.Setups._fields)
    )
    ours = observation._sampled(np.tile(root, (count, 1, 1, 1)), setups, rng)[:, 0]
    np.testing.assert_allclose(ours.mean(axis=0), literal.mean(axis=0), 0.05, 0.03)
    np.testing.assert_allclose(ours.std(axis=0), literal.std(axis=0), 0.08)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize("rule", [(0, 0), (1, -0.001), (-0.5, 0.001)])
def test_it_finds_a_rule_whatever_the_metric(tree, infer, rule, metric):
    found = infer(*record(tree, *rule, metric=metric))
    assert found.fits
    assert found.plausible.sel(gamma=rule[0], eta=rule[1])
    assert found.plausible.sum() <= 5
    assert found.probability.sum() == pytest.approx(1) == found.learners.sum()
    assert found.probability.where(found.plausible).sum() >= 0.9
    fitted = found.subjects.fitted_rdms.sel(fitted_epoch=EPOCHS).values
    assert np.corrcoef(fitted.ravel(), found.subjects.rdms.values.ravel())[0, 1] > 0.9
    assert found.named["gradient descent"] == found.plausible.sel(gamma=0, eta=0)


def test_the_region_holds_the_truth_about_as_often_as_it_says(tree, infer):
    rng, held = np.random.default_rng(7), []
    for seed in range(120):
        gamma, cell, speed = rng.uniform(-1.25, 1.25), rng.integers(3), rng.uniform(0.7, 1.5)
        eta = SMALL["eta"][cell] * rng.uniform(0.8, 1.2) + rng.uniform(-3e-4, 3e-4) * (cell == 1)
        nuisances = {"learning_rate": 0.005 * speed, "init_scale": 10 ** rng.uniform(-4, -2)}
        noise = 10 ** rng.uniform(-2, -0.1)
        error, _ = record(tree, gamma, eta * speed, seed, noise=noise, **nuisances)
        found = infer(error)
        p, own = found.probability, {"gamma": gamma, "eta": eta, "method": "nearest"}
        # A region is made of whole cells, so on so coarse a grid it holds more than 90%. The
        # truth's place within its cell's probability is therefore drawn at random.
        level = p.where(p > p.sel(**own)).sum() + rng.random() * p.sel(**own)
        covered = found.plausible.sel(**own)
        held.append((covered, level < 0.9, level < 0.5, found.plausible.mean(), found.fits))
    covered, in_90, in_50, size, fits = np.mean(held, axis=0)
    assert covered >= 0.88 and size < 0.85 and fits > 0.9
    assert 0.84 < in_90 < 0.98 and 0.38 < in_50 < 0.7


@pytest.mark.parametrize(
    ("family", "rule"),
    [
        ("random feedback", rules.random_feedback()),
        ("sign symmetry", rules.sign_symmetry()),
        ("Kolen-Pollack", rules.kolen_pollack()),
    ],
)
def test_another_family_is_not_taken_for_a_point_of_the_plane(family, rule, tree, infer):
    options = {"steps": 2000, "snapshots": EPOCHS, "record_every": 200, "stimuli": tree.inputs}
    model, rng = models.dense_stack((16, 15), None, False), np.random.default_rng(0)
    run = featjax.fit(model, tree, rule, optax.sgd(0.04), seeds=1, init_scale=1e-3, **options)
    rdms = np.array([pdist(x) for x in run.activity_1[0]])
    found = infer(noisy(run.error.values[0, 1:], rng), noisy(rdms, rng))
    assert family in found.possible and "(γ, η) rules" not in found.possible
    assert "region" not in str(found) and infer(*record(tree, 0, 0)).learners.loc[family] < 0.1
    verdict, among, *_ = str(found).splitlines()
    assert all(name in verdict for name in found.possible) and "predictive coding" in among


def test_a_family_that_cannot_learn_is_left_out(tree, infer, data, monkeypatch):
    prior = prior_of(tree, **SMALL)
    frozen = [i for i, kind in enumerate(prior.kinds) if kind.learner.frozen]
    monkeypatch.setattr(
        estimator, "usable", lambda x, end: observation.usable(x, end) & ~np.isin(x.kind, frozen)
    )
    found = infer(data[0][:7], epochs=EPOCHS[:7])  # No other test has this design.
    assert found.learners.loc["frozen layer"] == 0 and found.learners.sum() == pytest.approx(1)
    assert "frozen layer" in str(found).partition("networks learn:")[2]


def test_a_wide_region_has_no_likeliest_rule(infer, data):
    found = infer(data[0])
    wide = dataclasses.replace(
        found, plausible=found.plausible | True, learners=found.learners * 0 + np.eye(9)[0]
    )
    assert "too wide" in str(wide) and "In the region: gradient descent" in str(wide)
    one = dataclasses.replace(wide, plausible=found.probability == found.probability.max())
    assert "The likeliest rule is" in str(one) and "Outside the region" in str(one)


def test_units_zeros_and_the_order_of_items_change_nothing(tree, infer, data):
    error, rdms = data
    expected, order = infer(error, rdms).probability, [3, 0, 7, 1, 6, 2, 5, 4]
    names = [tree.items[i] for i in order]
    squares = np.array([squareform(x)[np.ix_(order, order)] for x in rdms])
    named = xr.DataArray(squares, {"day": EPOCHS / 7, "item": names, "other": names})
    gaps = np.insert(error, 2, np.nan), np.insert(rdms, 2, np.nan, axis=0)
    for found in (
        infer(3 * error + 5, 1e-6 * (rdms - 1), epochs=EPOCHS / 7),
        infer(error, squares, items=names),
        infer(pd.Series(error), named.transpose("item", "other", "day"), epochs=EPOCHS / 7),
        infer(*gaps, epochs=np.insert(EPOCHS, 2, 500)),
    ):
        xr.testing.assert_allclose(found.probability, expected, atol=1e-3)


def test_a_users_learners_at_a_known_rate(tree):
    """At twice the usual rate, 0.002 would otherwise be reported as 0.001."""
    recorded, network = (
        record(tree, 0, 0.002, learning_rate=0.01),
        {"hidden": [16], "activation": None},
    )
    learners = {
        "mine": Learner(rules.contrastive_hebbian(0, [0, 0.001, 0.002, 0.004]), **network),
        "frozen": Learner(rules.backprop(), **network, frozen=True, init_scale=0.3),
    }
    known = {"learning_rate": 0.01, "init_scale": 1e-3, "noise": 0.05, "metric": "euclidean"}
    found = rules.infer(tree, EPOCHS, None, recorded[1], None, learners, **known, networks=2048)
    assert (found.likeliest, found.fits, found.learners.idxmax()) == ((0, 0.002), True, "mine")
    assert found.subjects.epochs_per_time.item() == pytest.approx(1)


def test_accuracies_at_each_subjects_own_few_times(tree, infer):
    rng, times, accuracy = np.random.default_rng(0), [], []
    curves = rules.simulate(
        tree, 0, 0, hidden=[16], epochs=2000, init_scale=1e-3, snapshots=range(2000)
    )
    right = ((curves.activity_2 > 0.5) == (tree.targets > 0.5)).mean(["item", "property"]).squeeze()
    for _ in range(200):
        times.append(np.sort(rng.choice(2000, rng.integers(3, 9), replace=False)))
        accuracy.append(rng.binomial(400, right.values[times[-1]]) / 400)
    found = infer(epochs=times[:12], accuracy=accuracy[:12], trials=400)
    assert found.fits and found.plausible.sel(gamma=0, eta=0)
    assert found.subjects.accuracy.shape == found.subjects.epoch.shape == (12, 8)
    assert len(found.figure().axes) >= 3
    with pytest.warns(UserWarning, match="No learner"):
        infer(epochs=times[:12], accuracy=[x[::-1] for x in accuracy[:12]], trials=400)


def test_a_table_of_subjects_own_times_takes_linear_memory(tmp_path):
    rows = [f"s{i},{j + i / 1e4},0.5,20" for i in range(1000) for j in range(10)]
    (tmp_path / "x.csv").write_text("\n".join(["subject,day,Accuracy,trials", *rows]))
    tracemalloc.start()
    found = read_recordings(tmp_path / "x.csv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.times.shape == found.values["trials"].shape == (1000, 10) and peak < 4e7


def test_subjects_are_pooled_left_out_or_found_to_differ(tree, infer):
    errors, rdms = map(np.array, zip(*(record(tree, 1, 0, seed) for seed in range(4)), strict=True))
    assert infer(errors, rdms).plausible.sel(gamma=1, eta=0)
    errors[1] = errors[1, ::-1]
    with pytest.warns(UserWarning, match="Left out: for subject 2"):
        found = infer(errors)
    xr.testing.assert_allclose(found.probability, infer(errors[[0, 2, 3]]).probability)
    for i in 0, 1:
        errors[i], rdms[i] = record(tree, -1, -0.001, i)
    with pytest.warns(UserWarning, match="do not share a rule"):
        assert not infer(errors, rdms).fits


@pytest.mark.parametrize(
    "spoil",
    [
        lambda error, rdms, rng: (error[::-1], None),
        lambda error, rdms, rng: (error, rdms[::-1]),
        lambda error, rdms, rng: (0 * error, None),
        lambda error, rdms, rng: (error, rng.uniform(size=rdms.shape)),
        lambda error, rdms, rng: (error, rdms[:, rng.permutation(28)]),
        lambda error, rdms, rng: (error, rng.permuted(rdms, axis=1)),
        lambda error, rdms, rng: (error, rng.permutation(rdms)),
        lambda error, rdms, rng: (np.sin(2 * np.arange(10)), None),
    ],
)
def test_data_that_no_learner_made_are_flagged(infer, data, spoil):
    with pytest.warns(UserWarning, match="No learner of the prior explains"):
        found = infer(*spoil(*data, np.random.default_rng(0)))
    assert found.fits is False
    assert "No learner fits" in found.figure().axes[0].get_title()


def test_regions_take_the_likeliest_cells_first():
    levels = estimator.levels(np.array([[0.05, 0.6], [0.25, 0.1]]))
    np.testing.assert_allclose(levels, [[0.95, 0], [0.6, 0.85]])


def test_calibration_tempers_an_overconfident_estimator():
    rng, cells = np.random.default_rng(0), np.arange(200)
    centres = rng.uniform(50, 150, 3000)
    truth, logs = (
        np.round(rng.normal(centres, 10)).astype(int),
        -((cells - centres[:, None]) ** 2) / 50,
    )
    assert estimator._power(logs, truth) == pytest.approx(0.25, 0.12)


def test_the_library_and_the_estimator_are_kept_and_mended(tree, infer, data, monkeypatch):
    expected, simulated, run = infer(data[0]).probability, [], library.Observer.__call__
    monkeypatch.setattr(library.Observer, "__call__", lambda *x: simulated.append(1) or run(*x))
    monkeypatch.setattr(estimator.Estimator, "_learn", None)
    first, second, *_ = sorted(
        prior_of(tree, **SMALL).folder(featjax.cache_folder(None)).glob("0*.npz")
    )
    for harm, count in (lambda: None, 0), (first.unlink, 1), (lambda: second.write_text("x"), 2):
        harm()
        library._kept.cache_clear()
        xr.testing.assert_identical(infer(data[0]).probability, expected)
        assert len(simulated) == count


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"epochs": [1, 2, 2, 3, 4], "error": np.ones(5)}, "must increase, but 2 follows 2"),
        ({"epochs": EPOCHS - 400, "error": np.ones(10)}, "start of learning"),
        ({"epochs": [[1, 2, 3], [1, 2]], "error": np.ones((2, 3))}, "where epochs has no time"),
        ({}, "Give error, accuracy or rdms"),
        ({"error": np.ones(9)}, "10 times, but error has 9"),
        ({"error": np.r_[np.ones(2), np.full(8, np.nan)]}, "cover 3 times, not 2"),
        ({"accuracy": np.ones(10), "trials": 0.5}, "trials must be a whole number"),
        ({"error": np.ones(10), "trials": 5}, "needs accuracy"),
        ({"rdms": np.ones((10, 21))}, "8 items have 28 pairs, but these have 21"),
        ({"rdms": np.ones((10, 3)), "items": ["oak", "pine", "yeti"]}, "'yeti', which the task"),
        ({"rdms": np.ones((10, 8, 8)) + np.eye(8)}, "not plainly an RDM"),
        ({"error": np.ones((2, 10)), "rdms": np.ones((3, 10, 28))}, "same subjects"),
        ({"error": xr.DataArray(np.ones(10), {"epoch": EPOCHS[::-1]})}, "does not match epochs"),
        ({"error": np.ones(10), "learners": {}}, "learners is empty"),
    ],
)
def test_mistakes_are_named_before_any_simulation(tree, given, message, monkeypatch):
    monkeypatch.setattr(library, "load", None)
    with pytest.raises(ValueError, match=message):
        rules.infer(tree, **{"epochs": EPOCHS} | given)


def test_the_command_reads_tables_and_arrays_alike(
    tree, infer, data, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    pairs = [f"{b} vs {a}".upper() for i, a in enumerate(tree.items) for b in tree.items[i + 1 :]]
    table = pd.DataFrame(data[1], columns=pairs).iloc[:, ::-1]
    table = table.assign(Error=data[0], Subject="<b>ann", Day=EPOCHS / 100)
    Path("a.csv").write_text("Study 1\n\n" + table.to_csv(sep=";", decimal=",", index=False))
    np.savez("b.npz", epochs=EPOCHS, error=data[0], rdms=list(map(squareform, data[1])))
    np.savez("error.npz", time=EPOCHS, error=data[0])
    np.savez("rdms.npz", time=EPOCHS, RDMs=data[1])
    expected = infer(*data).probability
    for files in (["b.npz"], ["error.npz", "rdms.npz"], ["a.csv"]):
        cli.main(["infer", *files, *FLAGS])
        for row in csv.DictReader(Path("inference/rules.csv").read_text().splitlines()):
            cell = expected.sel(gamma=float(row["gamma"]), eta=float(row["eta"]))
            assert float(row["probability"]) == pytest.approx(cell.item(), abs=1e-3)
    page = Path("inference/report.html").read_text("utf-8")
    assert "&lt;b&gt;ann" in page
    assert str(infer(*data)) in capsys.readouterr().out
    assert xr.load_dataset("inference/inference.nc").fits

    table.assign(Notes="calm").to_csv("a.csv", index=False)
    with pytest.warns(UserWarning, match="Leaving out .* 'Notes'"):
        np.testing.assert_allclose(read_recordings("a.csv").values["error"][0], data[0])

    for content, message in {
        "day,error\n1,1\n3,1\n2,1\n": "must increase, but 2 follows 3",
        "day,score\n1,1\n": "'score'",
        "when,error\n1,1\n": "needs a column called epoch",
        "day,oak vs yeti\n1,1\n": "'yeti', which the task lacks",
    }.items():
        Path("bad.csv").write_text(content)
        assert message in refusal(capsys, "infer", "bad.csv")


def test_tabs_beside_numbered_names_and_a_row_of_means(tmp_path):
    rows = [f"{who}\t{day}\t{1 / day}" for who in ("rat 1", "rat 2", "Mean") for day in (1, 2, 4)]
    (tmp_path / "rats.tsv").write_text("\n".join(["subject\tday\terror", *rows]))
    with pytest.warns(UserWarning, match="called Mean"):
        error = read_recordings(tmp_path / "rats.tsv").values["error"]
    assert error.subject.values.tolist() == ["rat 1", "rat 2"]
    assert error.values.tolist() == [[1, 0.5, 0.25]] * 2


def test_every_family_is_in_the_prior():
    """Four are there under another name."""
    named = {group.family for group in featjax.inference.prior._built_in_members()}
    in_the_plane = {"backprop", "contrastive Hebbian", "equilibrium propagation"}
    assert set(rules.FAMILIES) - named == {*in_the_plane, "direct feedback"}
