"""What the experiments store, against the literal equations and the public interface."""

import html

import numpy as np
import pytest
import scipy.stats
import xarray as xr
from helpers import planned, repeats

import featjax
from featjax.experiment import configuration, definition
from featjax.linear import literal
from featjax.rules import hallmarks, initial_weights, simulate

EXPERIMENTS = list(definition.config_files())


def computed(experiment, **overrides):
    return planned(experiment, **overrides).results(lambda x: {k: x[k].run() for k in x})


@pytest.mark.parametrize("experiment", EXPERIMENTS)
@pytest.mark.parametrize("preset", configuration.PRESETS)
def test_every_preset_fits_in_memory(experiment, preset):
    full_size_images = experiment.startswith("vision") and preset == "paper"
    resnet = full_size_images and experiment == "vision_similarity"
    limit = 12e9 if resnet else 3e9 if full_size_images else 1.5e9
    limit = 3.5e9 if experiment == "rule_recovery" else limit
    plan = planned(experiment, preset)
    assert 0 < plan.result_bytes < plan.memory_bytes < limit


@pytest.mark.parametrize("dataset", ["trifeature", "navon"])
def test_resnet_at_the_papers_size_fits_in_12_gb(dataset):
    plan = planned("vision_suppression", "paper", architecture="resnet50", dataset=dataset)
    assert 4 * 2545 * 100_352 < plan.memory_bytes < 11.5e9


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_the_plan_bounds_the_results(experiment, smoke):
    stored = smoke(experiment).data.nbytes
    assert stored / 1.2 < planned(experiment, **{repeats(experiment): 3}).result_bytes < 10 * stored


def test_the_paper_grid():
    assert planned("rule_space", "paper").summary.startswith("77 gamma x 161 eta x 6 seeds ")


def test_rule_space_measures(smoke, tree):
    cell = smoke("rule_space").data.sel(gamma=0.75, eta=0.8, seed=1)
    *_, (w1, _), (norms, _) = literal.train(
        tree, initial_weights(tree, 1), 0.75, 0.8, 0.005, 10_000
    )
    assert cell.update_balance == pytest.approx((norms[0] - norms[1]) / norms[2], abs=0.01)
    pairs = np.triu_indices(8, 1)
    r = scipy.stats.pearsonr((w1.T @ w1)[pairs], (tree.targets @ tree.targets.T)[pairs])[0]
    assert cell.behaviour_correlation == pytest.approx(r, abs=1e-3)

    curves = simulate(tree, 0.75, 0.8, [1]).squeeze()
    first, last = curves.weight_norm.sum("epoch").values
    assert cell.weight_balance == pytest.approx((first - last) / (first + last), abs=1e-5)
    for name, value in hallmarks(curves, tree).items():
        np.testing.assert_allclose(cell[name], value, rtol=1e-4, atol=1e-6)


def test_rule_space_tells_chaos_divergence_and_stillness_apart():
    data = computed(
        "rule_space", gamma__points=(-1, 0, 1.5), eta__points=(-0.8, -0.02, 0)
    ).squeeze()
    assert data.chaotic.values.tolist() == [[False] * 3, [False] * 3, [False, True, False]]
    assert data.diverged.values.tolist() == [[False] * 3, [False] * 3, [True, False, False]]
    unlearned = data.sel(gamma=-1, eta=-0.8)
    assert unlearned.final_error == pytest.approx(32)
    for name in ("lag", "plateaus", "illusion", "update_balance", "behaviour_correlation"):
        assert unlearned[name].isnull()
        assert data[name].sel(gamma=1.5, eta=-0.8).isnull()


def test_gradient_descent_learns_a_deep_map_by_default():
    data = computed(
        "rule_space",
        hidden=(16, 16),
        gamma__points=(0,),
        eta__points=(0,),
        named_seeds=1,
        find_chaos=False,
    )
    assert data.attrs["dynamics"] == "steady"
    assert data.final_error.item() < data.attrs["converged_error"]
    assert data.plateaus.item() > 1


def test_illusion_shares_add_up_to_the_networks_output(smoke, tree):
    data = smoke("rule_dynamics").data.sel(illusion_rule="gradient descent", seed=0)
    output = simulate(tree, epochs=2000, snapshots=[2000]).activity_2.sel(item="oak").squeeze()
    expected = output.sel(property=["animal", "flower", "pine"])
    np.testing.assert_allclose(data.illusion_activation.sel(epoch=2000), expected, atol=0.01)
    np.testing.assert_allclose(
        data.illusion_share.sum("level"), data.illusion_activation, atol=1e-6
    )


def test_gradient_descent_stays_decoupled(smoke, tree):
    data = smoke("rule_dynamics").data.sel(decoupling_gamma=0, decoupling_eta=0)
    assert data.decoupling_drift.max() < 1e-6
    for layer in data.decoupling_weights.sel(seed=2, snapshot=16_000):
        np.testing.assert_allclose(layer, np.diag(tree.modes.s**0.5), atol=1e-3)


def test_gradient_descent_geometry_is_the_root_of_the_targets(smoke, tree):
    """Balanced weights have HᵀH = V S Vᵀ (Saxe, McClelland & Ganguli 2019)."""
    cell = smoke("rule_geometry").data.sel(gamma=0, eta=0, seed=0, snapshot=10_000)
    u, s, v = tree.modes
    np.testing.assert_allclose(cell.similarity, v * s @ v.T, atol=1e-3)
    between = u * s @ u.T
    np.testing.assert_allclose(
        cell.property_projection, between / np.diag(between)[:, None], atol=1e-3
    )


def test_rule_depth_stores_the_simulated_curves(smoke, tree):
    deep = smoke("rule_depth").data.sel(network="deep", seed=1)
    curves = simulate(
        tree, 0.05, 0.001, [1], epochs=300, learning_rate=0.01, hidden=(32, 32), init_scale=1e-3,
        dynamics="euler", dt=0.5, record=("settled_error", "free_activity"), snapshots=[300],
    ).squeeze()  # fmt: skip
    np.testing.assert_allclose(deep.error, curves.settled_error, rtol=1e-12)
    hidden = curves.free_activity_2.values
    np.testing.assert_allclose(
        deep.similarity.sel(layer=2, snapshot=300), hidden @ hidden.T, rtol=1e-9
    )


NAMES = ["<b>oak</b>", r"$\frac$", "../a/b", "NA", "_x", "é", "g", "h", "i", "j"]


def awkward_table(folder):
    """More items than hidden units, rank 6, and values too large for the usual rate."""
    rng = np.random.default_rng(0)
    targets = 3 * (rng.random((10, 6)) < 0.4) @ (rng.random((6, 10)) < 0.4)
    rows = [
        ["", *NAMES],
        *([name, *map(str, row)] for name, row in zip(NAMES, targets, strict=True)),
    ]
    (folder / "task.csv").write_text("\n".join(map(",".join, rows)), "utf-8")
    return folder / "task.csv"


@pytest.mark.filterwarnings("ignore:Multiplying the targets")
@pytest.mark.parametrize(
    "experiment",
    [name for name in EXPERIMENTS if "null_tables" in featjax.get_config(name).get("task", {})],
)
def test_experiments_run_on_a_users_task(experiment, tmp_path):
    config = featjax.get_config(experiment, "smoke")
    config.task.path = str(awkward_table(tmp_path))
    if experiment == "rule_depth":
        config.update({"shallow": {"hidden": (5,)}, "deep": {"hidden": (5, 5)}})
        config.epochs = None
    else:
        config.hidden = (5,)
    if "illusion" in config:
        config.illusion.item = NAMES[0]
    result = featjax.run(experiment, config, tmp_path / "run", progress=False)
    data = result.data
    lag_or_r = {
        "rule_space": lambda: data.lag.sel(gamma=0, eta=0),
        "rule_dynamics": lambda: data.lag.sel(condition="standard", rule="gradient descent"),
        "rule_geometry": lambda: data.behaviour_correlation.sel(gamma=0, eta=0)[:, -1],
        "rule_depth": lambda: data.lag,
    }
    assert (lag_or_r[experiment]() > 0.5).all()
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert NAMES[0] not in page
    assert all(claim.source == "This task" for claim in result.claims)
    assert html.escape(NAMES[0]) in page or "illusion" not in config

    (tmp_path / "task.csv").write_text(
        (tmp_path / "task.csv").read_text("utf-8").replace("é", "e"), "utf-8"
    )
    with pytest.raises(ValueError, match="input files have changed"):
        featjax.run(experiment, config, tmp_path / "run")


@pytest.mark.filterwarnings("ignore:The usual learning rate", "ignore:Multiplying the targets")
def test_large_inputs_are_rescaled_so_that_hebbian_rules_survive(tmp_path, tree):
    inputs = 50 * (np.eye(8) + 0.1)
    np.savez(tmp_path / "task.npz", inputs=inputs, targets=tree.targets)
    options = {"task__path": str(tmp_path / "task.npz"), "named_seeds": 1, "find_chaos": False}
    options |= {"gamma__points": (0,), "eta__points": (0.01,)}
    with pytest.warns(UserWarning, match="Dividing the inputs by 90"):
        assert computed("rule_space", **options).lag.notnull().all()
    assert computed("rule_space", **options, task__rescale_inputs=False).diverged.all()


def test_a_large_tree_gets_a_usable_rate():
    with pytest.warns(UserWarning, match="too large for this task.*Using learning_rate=0.002"):
        data = computed(
            "rule_space",
            task__depth=4,
            task__branching=(2, 2, 2, 5),
            hidden=(8,),
            eta__points=(0,),
            named_seeds=1,
            find_chaos=False,
        )
    assert data.attrs["least_error"] == pytest.approx(32)  # The 32 finest modes do not fit.
    assert not data.diverged.any()
    xr.testing.assert_allclose(
        data.final_error.sel(gamma=0), 32 * xr.ones_like(data.lag.sel(gamma=0))
    )
    assert data.plateaus.sel(gamma=0).item() == 3


def test_the_headline_map_follows_most_seeds(smoke):
    result = smoke("rule_space")
    data = result.data.transpose("eta", "gamma", "seed", ...)
    every = ((data.lag > 200) & (data.stages >= 1) & (data.illusion > 100)).values
    converged = every & (data.final_error.values <= 0.032)
    expected = (every.sum(2) >= 2).astype(int) + (converged.sum(2) >= 2)
    axes = result.figures()["maps"].axes
    (drawn,) = (ax.collections[0].get_array() for ax in axes if "all three" in ax.get_title())
    assert set(drawn.compressed()) >= {0, 2}
    np.testing.assert_array_equal(drawn.compressed(), expected[~drawn.mask])


@pytest.mark.parametrize("name", definition.config_files())
def test_captions_hold_no_variable_names(name):
    assert "_" not in " ".join(definition.find(name).captions.values())
