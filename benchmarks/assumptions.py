"""Varies what featjax had to assume, for each claim that fails or is inconclusive.

python -m benchmarks.assumptions FOLDER [NAME ...]

The runs are kept in FOLDER, and resume. No bound is varied.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import featjax
from featjax import analysis, datasets, rules
from featjax.experiment.claims import measurement_text
from featjax.studies.common import linear, prefixed, suppression_by_rule
from featjax.studies.common.families import tabulating_unsettled

TREE, SEEDS = datasets.hierarchy(), 8
Run = Callable[..., featjax.Result]


def show(what: str, values: Any, **bound: Any) -> None:
    found = featjax.claim("", "", what, "it", values, **bound)
    print(f"  {what}: {found.verdict}, {measurement_text(found)}", flush=True)


def show_claims(what: str, result: featjax.Result, *words: str) -> None:
    for each in result.claims:
        if any(word in each.id for word in words):
            print(f"  {what}: {each.id} {each.verdict}, {measurement_text(each)}", flush=True)


def share(events: xr.DataArray, among: xr.DataArray) -> xr.DataArray:
    return events.astype(float).where(among).mean(["gamma", "eta"])


def anticorrelation(run: Run) -> None:
    data = run("space", "rule_space", "paper").data
    r, size = data.behaviour_correlation, abs(data.eta)
    quadrant = (data.gamma > 0) & (data.eta < 0) & r.notnull()
    converged = data.final_error <= data.attrs["converged_error"]
    for what, among in {
        "the whole quadrant": quadrant,
        "rules that converge": quadrant & converged,
        "|η| from 1e-4": quadrant & (size >= 1e-4),
        "|η| from 1e-4 to 0.01": quadrant & (size >= 1e-4) & (size <= 0.01),
        "|η| from 0.01": quadrant & (size >= 0.01),
    }.items():
        show(what, share(r < 0, among), above=0.25)


def large_weights(run: Run) -> None:
    data = run("large", "rule_space", init_scale=0.1, seeds=6).data
    shown, learned = linear.hallmarks_shown(data), data.plateaus.notnull()
    both, strong = shown["lag"] & shown["illusion"], learned & (data.eta <= -0.1)
    for what, among in {
        "every γ": strong,
        "γ = 0": strong & (abs(data.gamma) < 1e-9),
        "γ = 0, η near −0.1": strong & (abs(data.gamma) < 1e-9) & (data.eta > -0.2),
        "strong is η ≤ −0.01": learned & (data.eta <= -0.01),
    }.items():
        show(f"lag and illusion, {what}", share(both, among), above=0.5)
    show("plateaus", share(data.plateaus > 0, learned), below=0.05)
    show("plateaus, without chaos", share(data.plateaus > 0, learned & ~data.chaotic), below=0.05)
    show("stages", share(shown["stages"], learned), below=0.05)


def levels_together(_: Run) -> None:
    hallmarks = rules.Hallmarks(TREE)
    for scale in 1e-10, 1e-10 / 32**0.5, 1e-5:
        curves = rules.simulate(TREE, [-1, 0], seeds=SEEDS, init_scale=scale).squeeze("eta")
        learned = curves.mode_strength.isel(mode=hallmarks.modes[:3])
        learned = learned / hallmarks.learned[hallmarks.modes[:3]]
        for level in 0.05, 0.5, 0.9:
            gaps = (learned >= level).idxmax("epoch").diff("mode").mean("mode")
            for gamma in -1, 0:
                what = f"from {scale:.0e}, to {level:.0%}, γ = {gamma}"
                show(what, gaps.sel(gamma=gamma), below=200)


def own_autoencoder(_: Run) -> None:
    task, usual = datasets.Task(np.eye(8), np.eye(8)), {"epochs": 20_000, "init_scale": 1e-10}
    changes: list[dict[str, Any]] = [{"epochs": 200_000}, {"init_scale": 0.001}]
    changes += [{"init_scale": 0.1}, {"learning_rate": 0.05}, {"hidden": 8}]
    for change in {}, *changes:
        options: dict[str, Any] = usual | change
        found = rules.simulate(
            task,
            -1,
            seeds=SEEDS,
            dtype="float64",
            snapshots=[options["epochs"]],
            keep=["weights_1", "weights_2"],
            **options,
        ).squeeze()
        hidden, last = found.weights_1.values, found.weights_2.values
        left, whole = (
            np.linalg.norm(x, axis=(1, 2)) for x in (hidden - last.mT @ last @ hidden, hidden)
        )
        show(str(change), left / whole, below=0.01)


def weak_feedback(_: Run) -> None:
    epochs = [3000, 5000, 7000, 10_000, 20_000]
    found = rules.simulate(TREE, 0.1, [-0.001, -0.003], SEEDS, epochs=20_000, snapshots=epochs)
    for eta in found.eta.values:
        for epoch in epochs:
            hidden = found.activity_1.sel(eta=eta, snapshot=epoch).squeeze().values
            r = analysis.behaviour_correlation(hidden, TREE.targets)
            show(f"η = {eta}, epoch {epoch}", r, below=0)


def depth(run: Run) -> None:
    words = "flat_stages", "representations"
    usual = run("depth", "rule_depth", "paper")
    show_claims("as assumed", usual, *words)
    changes: dict[str, dict[str, Any]] = {
        "scale_0.0001": {"deep.init_scale": 1e-4},
        "scale_0.01": {"deep.init_scale": 0.01},
        "steady": {"dynamics": "steady"},
        "longer": {"epochs": 40_000},
    }
    for name, change in changes.items():
        show_claims(name, run(f"depth_{name}", "rule_depth", seeds=SEEDS, **change), *words)
    pairs, matrices = np.triu_indices(8, 1), usual.data.similarity
    for shallow_epoch, deep_epoch in (0, 0), (1000, 2000), (4000, 8000), (20_000, 20_000):
        # Another seed's, since one seed gives both networks the same first layer.
        shallow = matrices.sel(network="shallow", snapshot=shallow_epoch).isel(layer=0).roll(seed=1)
        for layer in 0, 1:
            deep = matrices.sel(network="deep", snapshot=deep_epoch).isel(layer=layer)
            each = zip(shallow.values, deep.values, strict=True)
            r = [np.corrcoef(a[pairs], b[pairs])[0, 1] for a, b in each]
            show(f"hidden layer {layer + 1}, epochs {shallow_epoch} and {deep_epoch}", r, above=0.9)


def decoders(run: Run) -> None:
    """`quick`'s networks, which go as far as the paper's in longer steps."""
    common = {"seeds": 5, "easy": (0.5, 0.8, 1.0), "dynamics.probes": 2}
    common |= {"nonlinear.paper_rate": 0.001, "nonlinear.paper_steps": 2000}
    changes: dict[str, dict[str, Any]] = {
        "short": {},
        "sgd": {"paper_optimizer": "sgd", "nonlinear.paper_steps": 20_000},
        "slope_0.01": {"negative_slope": 0.01},
        "longer": {"steps": 4000},
    }
    for name, change in changes.items():
        found = run(f"tradeoff_{name}", "binary_tradeoff", **common | change)
        show_claims(name, found, "_paper")


def earlier(run: Run) -> None:
    common = {"families": ("backprop",), "rates": (0.01,)}
    changes: dict[str, dict[str, Any]] = {
        "head_start": {"head_start": 30_000, "steps": 60_000},
        "deep": {"hidden": (32, 32, 32)},
        "three_bits": {"matched_bits": 3},
        "one_bit": {"matched_bits": 1},
    }
    for name, change in changes.items():
        show_claims(name, run(f"bias_{name}", "binary_bias", **common | change), "earlier")


def suppression(_: Run) -> None:
    """The rules on Trifeature, each at the same rate as backprop. Only the models are stored."""
    coding = {"rates": (3e-4,), "families": ("predictive coding",)}
    changes: dict[str, dict[str, Any]] = {
        "all at 0.001": {
            "rates": (1e-3,),
            "families": ("random feedback", "sign symmetry", "contrastive Hebbian"),
        },
        "both at 0.0003": coding,
        "and with 100 settling steps": coding | {"rules.predictive_steps": 100},
    }
    for name, change in changes.items():
        config = featjax.get_config("rule_families").vision
        config.update_from_flattened_dict(change)
        bench = suppression_by_rule.Bench.of(config, featjax.cache_folder(None))
        with tabulating_unsettled():
            data = {name: job.run(False) for name, job in bench.jobs().items()}["vision"]
        data = prefixed(data, "vision", *map(str, data.dims)).assign_attrs(vision_target="shape")
        for table in suppression_by_rule.tables(data).values():
            print(f"  {name}:", table.to_string(index=False), sep="\n", flush=True)


def main(folder: Path, names: list[str]) -> None:
    def run(name: str, experiment: str, preset: str = "quick", **changes: Any) -> featjax.Result:
        config = featjax.get_config(experiment, preset)
        config.update_from_flattened_dict(changes)
        return featjax.run(experiment, config, folder / name, progress=False)

    linear_ones = anticorrelation, large_weights, levels_together, own_autoencoder, weak_feedback
    for vary in *linear_ones, depth, decoders, earlier, suppression:
        if vary.__name__ in names or not names:
            print(vary.__name__)
            vary(run)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
