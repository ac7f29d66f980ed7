"""Every rule against gradient descent, from the same weights and on the same data."""

import functools
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from featjax import checks
from featjax.datasets import binary_features
from featjax.studies import Plan, Sweep, counted
from featjax.studies.binary import setup as binary
from featjax.studies.binary.decoder import Decoder
from featjax.studies.binary.setup import FEATURES, Setup
from featjax.studies.rule_features import learning
from featjax.studies.rule_features.measures import MEASURES, Probe, compared, switch
from featjax.sweeps.engine import Arrays, Job
from featjax.sweeps.grid import Grid, axis
from featjax.training import LocalRule

EQUAL, MATCHED = COMPARISONS = ("equal steps", "matched accuracy")
_RULE = ("gamma", "eta", "comparison")
_DIMS = {
    "similarity": _RULE,
    **{name: (*_RULE, *dims) for name, dims in MEASURES.items()},
    **{f"reference_{name}": (*_RULE, *dims) for name, dims in MEASURES.items()},
    **{f"untrained_{name}": ("feature",) for name in ("decodability", "variance_explained")},
}


def named_rules(eta: float) -> dict[str, tuple[float, float]]:
    return {
        "contrastive Hebbian": (1.0, 0.0),
        "quasi-predictive coding": (-1.0, 0.0),
        "Hebbian": (0.0, eta),
        "anti-Hebbian": (0.0, -eta),
        "predictive Hebbian": (-1.0, eta),
    }


def plan(config: Mapping[str, Any], cache_dir: Path | None = None) -> Plan:
    setup, focus = Setup.of(config), checks.positive("focus_eta", config["focus_eta"])
    easy = np.sort(axis("easy", [checks.probability("easy", p) for p in config["easy"]]))
    gamma = np.union1d(axis("gamma", config["gamma"]), [-1, 0, 1])
    eta = np.union1d(axis("eta", config["eta"]), [-focus, 0, focus])
    dynamics = config["dynamics"] or ("euler" if len(setup.model.hidden) > 1 else "one_step")
    rule = LocalRule(0, 0, config["learning_rate"], dynamics, config["dt"], config["euler_updates"])
    rule.check(setup.model)
    shares = np.linspace(0, 1, checks.integer("checkpoints", config["checkpoints"], 2, 10_000))
    steps = np.unique(np.round(shares**2 * setup.steps).astype(int))
    items = checks.integer("probe_items", config["probe_items"], minimum=4)
    rate = checks.positive("decoder.learning_rate", config["decoder"]["learning_rate"])
    decoder = Decoder("adam", rate, checks.integer("decoder.steps", config["decoder"]["steps"]))
    # Gradient descent goes first, since every rule is compared with it.
    grid = list(itertools.product(gamma, eta))
    points = sorted(grid, key=any)

    def work(cells: Arrays) -> Arrays:
        seed = cells["seed"].item()
        data = binary_features(
            setup.items, cells["easy"].item(), setup.hard, (seed, binary.TRAINING)
        )
        fit, test = (
            binary.independent(items, seed, use) for use in (binary.FITTING, binary.TESTING)
        )
        probe = Probe(setup, decoder, steps, fit, test, seed)
        histories = learning.histories(setup.model, rule, np.array(points), data, seed, steps)
        descent = next(histories)
        reference = functools.cache(functools.partial(probe, descent))
        rows = {
            point: compared(probe, history, descent, reference)
            for point, history in zip(points, itertools.chain([descent], histories), strict=True)
        }
        arrays = {
            name: np.reshape(
                [rows[point][name] for point in grid], (len(gamma), len(eta), *x.shape)
            )
            for name, x in rows[0, 0].items()
        }
        arrays |= {f"untrained_{name}": x for name, x in reference(0)[0].items()}
        return {name: np.asarray(arrays[name], np.float32)[None] for name in _DIMS}

    coords = {"gamma": gamma, "eta": eta, "comparison": COMPARISONS, "feature": FEATURES}
    job = Job(Grid({"easy": easy, "seed": setup.seeds}), work, 1, _DIMS, coords)

    def compute(sweep: Sweep) -> xr.Dataset:
        data = sweep("rules", job)
        data["diverged"] = data.train_accuracy.sel(comparison=EQUAL, drop=True).isnull()
        data["switch"], data["reference_switch"] = map(
            switch, (data.reliance, data.reference_reliance)
        )
        data.attrs = {**setup.attrs, "dynamics": dynamics, "focus_eta": focus}
        return data

    networks, widths = job.grid.size * len(grid), np.array([32, *setup.model.hidden, 1], float)
    block = learning.block_size(len(grid))
    kept = 12 * len(steps) * (block + 2) * (widths[1:] @ (widths[:-1] + 1))
    return Plan(
        summary=f"{len(gamma)} gamma x {len(eta)} eta x {len(easy)} predictivities x "
        f"{counted(len(setup.seeds), 'seed')}: {networks:,} networks of {setup.steps:,} steps",
        result_bytes=150 * networks + 2000,
        memory_bytes=450 * networks
        + kept
        + block * setup.memory_bytes(2 * items) / setup.chunk_size,
        digest="",
        compute=compute,
        jobs={"rules": job},
    )
