"""Long tables and named variables; and experiments on a user's task, beside its null."""

import json
import shutil

import numpy as np
import openpyxl
import pytest
import scipy.io
import xarray as xr
from helpers import DATA
from ml_collections import ConfigDict

import featjax
from featjax import analysis
from featjax.datasets import Task, hierarchy, read_task
from featjax.experiment import configuration, definition
from featjax.rules import simulate
from featjax.studies.common.linear import Setup, shuffle, spectrum
from featjax.studies.common.nulls import findings
from featjax.sweeps import engine

pytestmark = pytest.mark.filterwarnings("ignore:Multiplying the targets", "ignore:This task is")

HEADINGS = ("Concept", "Feature", "Freq")
LONG = (
    "Concept,Feature,Kind,Freq\n"
    "oak,is tall,visual,3\nNA,is tall,visual,1\noak,has bark,visual,2.5\noak,is tall,visual,4\n"
)
FORMS = {
    "clean.csv": LONG,
    "semicolons.csv": LONG.replace(",", ";").replace(".", ","),
    "tabs.tsv": LONG.replace(",", "\t"),
    "upper case.csv": LONG.replace("Concept,Feature", "CONCEPT, feature "),
    "titled.csv": "Concept norms\n\n" + LONG.replace("3\n", "3\n,,,\n") + "\nSource: us\n",
    "from R.csv": "".join(f"{f'{i},' * (i > 0)}{x}\n" for i, x in enumerate(LONG.splitlines())),
}


def saved(folder, text, name="norms.csv"):
    (folder / name).write_text(text, "utf-8")
    return folder / name


@pytest.mark.parametrize("name", [*FORMS, "book.xlsx"])
def test_long_tables(tmp_path, name):
    path = saved(tmp_path, FORMS.get(name, ""), name)
    if name == "book.xlsx":
        book = openpyxl.Workbook()
        for line in LONG.splitlines():
            book.active.append(line.split(","))
        book.save(path)
    task = read_task(path, long=HEADINGS)
    assert (task.items, task.properties) == (("oak", "NA"), ("is tall", "has bark"))
    assert task.targets.tolist() == [[7, 2.5], [1, 0]]
    assert read_task(path, long=HEADINGS[:2]).targets.tolist() == [[1, 1], [1, 0]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (LONG, {}, r"long=\('Concept', 'Feature', 'Freq'\)"),
        (LONG, {"long": ("Concept", "Featur")}, "Did you mean 'Feature'"),
        (LONG, {"long": "Concept"}, "long must be"),
        (LONG, {"long": ("Concept", "concept")}, "twice"),
        (LONG, {"long": ("Concept", "Feature", "Kind")}, "row 2, column 3 .*not a number"),
        (LONG.replace("NA,", ","), {"long": HEADINGS}, "row 3, column 1 .*is empty"),
        (LONG.replace("has bark", "big, old"), {"long": HEADINGS}, "row 4, column 5 lies past"),
        (LONG, {"long": HEADINGS, "items": ["oaks"]}, "Did you mean 'oak'"),
        (LONG, {"long": HEADINGS, "items": "oak"}, "items must be a list"),
    ],
)
def test_bad_long_tables_name_the_cause(tmp_path, text, options, message):
    with pytest.raises(ValueError, match=message):
        read_task(saved(tmp_path, text), **options)


def test_a_named_variable_keeps_its_names_and_items_can_be_selected(tmp_path):
    data, path = np.arange(6).reshape(3, 2), tmp_path / "animals.mat"
    names, features = np.array(["cat", "dog", "eel"], object), np.array(["fur", "fins"], object)
    scipy.io.savemat(
        path, {"data": data, "order": [[1], [2]], "names": names, "features": features}
    )
    with pytest.raises(ValueError, match=r"animals\.mat:data"):
        read_task(path)
    task = read_task(f"{path}:data", items=["eel", "cat"])
    assert (task.items, task.properties) == (("eel", "cat"), ("fur", "fins"))
    assert (task.targets.tolist(), task.inputs.tolist()) == ([[4, 5], [0, 1]], [[1, 0], [0, 1]])
    scipy.io.savemat(path, {"data": data.T, "names": names})
    with pytest.raises(ValueError, match="rows must be the items"):
        read_task(path)


T = np.arange(0, 4001, 10.0)


def drop(at, width=20):
    return (1 - np.tanh((T - at) / width)) / 2


@pytest.mark.parametrize(
    ("error", "count"),
    [
        (drop(500), 0),
        (drop(500) + drop(1500) + 0.3 * drop(2500), 2),
        (np.exp(-T / 50) + drop(1500), 1),
        (drop(1500, 300) + drop(2200, 300), 0),  # A slight bend.
        (np.exp(-T / 900) * (1 + 0.5 * np.sin(T / 40)), 0),  # An oscillation.
        (np.exp(-T / 900) + 0.002 * np.sin(T / 9), 0),
        (drop(500) - drop(1500) + 2 * drop(2500), 0),  # The first drop does not last.
        (drop(500) + 0.005 * drop(2500), 0),
        (drop(500) + drop(1500) + 1e-3 * np.sin(T), 1),
        (1 + 0 * T, np.nan),
    ],
)
def test_stages(error, count):
    np.testing.assert_equal(analysis.stages(7 * error, T), count)


def test_gradient_descent_has_a_stage_between_each_two_levels(tree):
    measures = featjax.rules.hallmarks(simulate(tree, 0, [0, 0.1]), tree)
    assert measures.stages.squeeze().values.tolist() == [3, 0]


def test_the_null_keeps_each_propertys_values_and_matches_the_svd():
    targets = np.random.default_rng(0).poisson(1, (9, 14)).astype(float)
    copy = shuffle(targets, 3)
    assert np.array_equal(np.sort(copy, 0), np.sort(targets, 0)) and (copy != targets).any()
    found = spectrum(None, targets, 4)
    for values, table in ((found.s, targets), (found.shuffled[3], copy)):
        expected = np.linalg.svd(table - table.mean(0), compute_uv=False)
        np.testing.assert_allclose(values, expected, atol=1e-6)


def clustered(seed=0):
    """24 items in four groups, which differ along three contrasts of falling strength."""
    rng, group = np.random.default_rng(seed), np.repeat(np.arange(4), 6)
    contrasts = [group < 2] * 40 + [group % 2 == 0] * 18 + [group % 3 == 0] * 8
    signal = np.transpose(contrasts) ^ (rng.random(66) < 0.5)
    return 4 * (signal ^ (rng.random(signal.shape) < 0.04))


def configured(tmp_path, targets, experiment="rule_space", preset="smoke", **overrides):
    np.savez(tmp_path / "task.npz", targets=targets)
    config = featjax.get_config(experiment, preset)
    config.task.path = str(tmp_path / "task.npz")
    config.update_from_flattened_dict({key.replace("__", "."): v for key, v in overrides.items()})
    return config


def test_a_structured_task_gets_its_own_findings_beside_the_null(tmp_path):
    config = configured(tmp_path, clustered(), task__centre=True, task__null_tables=8, hidden=(8,))
    with pytest.warns(UserWarning, match="Multiplying the targets by"):
        result = featjax.run("rule_space", config, tmp_path / "run", progress=False)
    data, centred = result.data, clustered() - clustered().mean(0)
    assert data.attrs["target_scale"] == pytest.approx(15**0.5 / np.linalg.norm(centred, 2))
    assert data.attrs["modes_above_null"] in (2, 3)
    assert data.named_learning_time.sel(rule="gradient descent").notnull().all()
    verdicts = {claim.id: claim.verdict for claim in result.claims}
    assert all(name.endswith("exceeds_shuffled") for name in verdicts)
    assert verdicts["gradient_descent_lag_exceeds_shuffled"] == "holds"
    assert len(result.tables()["Beside the null"]) == 3 * 6
    assert "95% of shuffled tables" in (tmp_path / "run/report.html").read_text("utf-8")
    assert (tmp_path / "run/figures/null_maps.png").exists()

    table = shuffle(data.attrs["target_scale"] * centred, 5)
    curves = simulate(Task(np.eye(24), table), seeds=[5], hidden=(8,), epochs=data.attrs["epochs"])
    expected = featjax.rules.hallmarks(curves, Task(np.eye(24), table))
    null = data.sel(table=5, rule="gradient descent")
    assert null.null_lag == pytest.approx(expected.lag.item(), abs=4)
    assert null.null_illusion == pytest.approx(expected.illusion.item(), rel=1e-3)

    for name in ("lag", "stages", "illusion"):  # Each finding can fail, and can hold.
        for shift, verdict in ((1e5, "fails"), (-1e5, "holds")):
            moved = data.assign({f"null_{name}": data[f"null_{name}"] + data.table + shift})
            claims = {
                claim.id: claim.verdict for claim in definition.find("rule_space").claims(moved)
            }
            assert claims[f"gradient_descent_{name}_exceeds_shuffled"] == verdict


@pytest.mark.parametrize("tables", [3, 6, 20])
def test_a_count_that_is_often_alike_seldom_exceeds_its_null_by_chance(tables):
    rng = np.random.default_rng(0)
    structure = {
        "spectrum": ("centred_mode", [9.0]),
        "null_spectrum": (("shuffle", "centred_mode"), rng.normal(size=(50, 1))),
    }

    def holds(own, shuffled):
        data = xr.Dataset(structure, {"rule": ["r"]})
        data["null_stages"] = ("table", "rule"), shuffled[:, None]
        observed = xr.Dataset({"stages": (("seed", "rule"), np.full((4, 1), own))}, data.coords)
        return findings(data, observed, {"r": "It"})[1].verdict == "holds"

    # At this chance, the task is likeliest to be the only one with a further stage.
    counts = 1.0 + (rng.random((300, 1 + tables)) < 1 / (1 + tables))
    assert np.mean([holds(row[0], row[1:]) for row in counts]) <= 0.04
    assert holds(2.0, np.ones(tables)) == (tables == 20)


def test_random_tables_give_no_finding(tmp_path):
    rng = np.random.default_rng(0)
    for shape in [(8, 15), (33, 102), (20, 12)] * 12:
        config = configured(tmp_path, rng.random(shape) < rng.uniform(0.2, 0.6))
        simulation = Setup.of(config, feedback=1)
        data = simulation.describe(xr.Dataset()).assign(
            null_lag=(("table", "rule"), np.zeros((9, 1)))
        )
        (claim,) = findings(data, xr.Dataset(), {"gradient descent": ""})
        assert claim.verdict != "holds"


def test_the_papers_tree_in_a_file_is_the_papers_task(tmp_path, tree):
    config = configured(tmp_path, tree.targets[::-1, ::-1])
    simulation = Setup.of(config, feedback=1)
    assert (simulation.attrs["papers_task"], simulation.target_scale, simulation.null_tables) == (
        1,
        1,
        0,
    )


def test_only_quicks_own_grid_is_thinned(tmp_path):
    def summary(preset="quick", **overrides):
        targets = np.random.default_rng(0).random((130, 300)) < 0.1
        config = configured(tmp_path, targets, preset=preset, task__shuffles=20, **overrides)
        return (
            definition.find("rule_space")
            .plan(ConfigDict(configuration.resolve("rule_space", config)))
            .summary
        )

    assert summary().startswith("17 gamma x 21 eta x 1 seed ")
    assert summary(seeds=2, eta__count=30).startswith("17 gamma x 61 eta x 2 seeds ")
    assert summary(thin_grid=False).startswith("31 gamma x 49 eta x 3 seeds ")
    assert summary("paper").startswith("77 gamma x 161 eta")


def test_strong_feedback_on_large_targets_warns():
    with pytest.warns(UserWarning, match=r"at \|gamma\| = 0.75 networks may diverge"):
        simulate(Task(np.eye(8), 6 * hierarchy().targets), -0.75, epochs=0)


DRAW = featjax.Result.figures  # Before any fixture replaces it.


def test_an_unfinished_folder_of_version_0_1_resumes_with_its_meaning(tmp_path, no_figures):
    folder = shutil.copytree(DATA / "format_1_task", tmp_path / "run")
    before = featjax.load(folder)
    assert (before.config.task.rescale_targets, before.config.task.shuffles) == (False, 0)
    assert set(DRAW(before)) >= {"maps", "learning_speed"}
    (folder / "results.nc").unlink()
    old_parts = set(folder.glob("parts/*/*.npz"))
    config = featjax.get_config("rule_space", "smoke")  # As its command gives it today.
    config.update(json.loads((folder / "config.json").read_text("utf-8"))["config"])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        after = featjax.run("rule_space", config, folder, progress=False).data
    assert after.attrs["target_scale"] == 1 and old_parts < set(folder.glob("parts/*/*.npz"))
    for name in ("lag", "illusion", "learning_time"):
        np.testing.assert_allclose(after[name], before.data[name], rtol=1e-3)


def test_the_estimate_covers_the_stages_to_come(capsys):
    job = engine.Job({"x": range(8)}, lambda cells: {"y": cells["x"]}, 1)
    engine.execute(job, label="first", later_seconds=600)
    assert "first: about 10 min to go in all" in capsys.readouterr().err


def test_figure_5(smoke, tree):
    data = smoke("rule_geometry").data.sel(learner="focus", seed=1)
    state = simulate(tree, 1, -0.001, [1], epochs=5000, snapshots=[3000, 5000]).squeeze()
    early, h = state.activity_1.values
    np.testing.assert_allclose(
        data.projection_over_time.sel(moment=3000),
        early @ early[0] / (early[0] @ early[0]),
        atol=1e-3,
    )
    projection = np.array([[h[j] @ h[i] / (h[i] @ h[i]) for j in range(8)] for i in range(8)])
    joined = np.vstack([state.activity_2.values[1].T, *[projection] * 10])
    expected = joined.T @ joined
    np.testing.assert_allclose(data.joined_similarity, expected / expected.max(), atol=1e-3)


def test_mds_fits_as_well_as_scikit_learns():
    from scipy.spatial.distance import pdist, squareform
    from sklearn.isotonic import IsotonicRegression
    from sklearn.manifold import smacof

    patterns = np.random.default_rng(0).normal(size=(40, 5)) * [3, 2, 1, 1, 1]
    distances = pdist(patterns)

    def stress(points):
        found = pdist(points)
        fit = IsotonicRegression().fit_transform(distances, found)
        return np.linalg.norm(found - fit) / np.linalg.norm(found)

    theirs = smacof(squareform(distances), metric=False, init=patterns[:, :2], n_init=1)[0]
    ours = analysis.mds(patterns, starts=1)
    assert ours.stress == pytest.approx(stress(ours.points)) and ours.stress < 1.01 * stress(theirs)


def test_names_that_nearly_match_are_refused(tmp_path):
    with pytest.raises(ValueError, match="'oak', 'Oak' are spelt nearly alike"):
        read_task(saved(tmp_path, LONG.replace("NA", "Oak")), long=HEADINGS)
