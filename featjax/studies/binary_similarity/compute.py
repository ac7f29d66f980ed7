"""The similarity between runs trained on the easy feature, the hard one, both, or neither."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from featjax import checks
from featjax.analysis import patterns, rdm, similarity
from featjax.probes.similarity import MEASURES, compared
from featjax.studies import Plan, Sweep, counted
from featjax.studies.binary import setup as binary
from featjax.studies.binary.setup import FEATURES, Setup
from featjax.sweeps.engine import Arrays, Job
from featjax.sweeps.grid import Grid
from featjax.training.full_batch import Network

CONDITIONS = ("untrained", "unpredictive", "predictive", "multitask")


def plan(config: Mapping[str, Any], cache_dir: Path | None = None) -> Plan:
    setup = Setup.of(config)
    easy = {key: checks.probability(f"easy.{key}", p) for key, p in config["easy"].items()}
    items = checks.integer("probe_items", config["probe_items"], minimum=4)
    stimuli = binary.independent(items, 0, binary.SIMILARITY)  # The same for every run.

    def trained(condition: str, seeds: Sequence[int]) -> Arrays:
        def probe(network: Network, seed: int) -> Arrays:
            logits = np.asarray(network(stimuli.inputs)[0])  # One output, or one for each feature.
            agreement = np.where(np.isfinite(logits), (logits > 0) == stimuli.labels, np.nan)
            return {
                "reliance": agreement.mean(axis=0),
                "activations": setup.last_layer(network, stimuli.inputs),
            }

        predictivity = None if condition == "multitask" else easy.get(condition, 0.5)
        steps = 0 if condition == "untrained" else setup.steps
        records = setup.train(predictivity, seeds, [steps], probe)
        return {name: values[:, 0] for name, values in records.items()}

    # The untrained runs go last, or the early estimate of time would be of them.
    job = Job(
        Grid({"condition": CONDITIONS[::-1], "seed": setup.seeds}),
        lambda cells: binary.by_group(cells, "condition", trained),
        setup.chunk_size,
        {"reliance": ("feature",), "activations": ("stimulus", "unit")},
        {"feature": FEATURES},
    )

    def compute(sweep: Sweep) -> xr.Dataset:
        data = sweep("runs", job).sel(condition=list(CONDITIONS))
        data = data.assign(_measures(data.activations.values, stimuli.labels.T))
        data = data.drop_vars("activations").assign_coords(
            measure=list(MEASURES), other_condition=list(CONDITIONS), other_seed=data.seed.values
        )
        data.attrs = {**setup.attrs, **{f"easy_{key}": value for key, value in easy.items()}}
        return data.merge(_xor_solutions())

    runs = job.grid.size
    size = 8 * len(MEASURES) * runs**2 + 60 * runs + 1000
    held = runs * items * (20 * setup.model.hidden[-1] + 4 * items)  # Patterns, and RDMs' ranks.
    return Plan(
        summary=f"3 tasks x {counted(len(setup.seeds), 'seed')} of {setup.steps:,} steps",
        result_bytes=size,
        memory_bytes=3 * size + setup.memory_bytes(items) + held + 3e8,
        digest="",
        compute=compute,
        jobs={"runs": job},
    )


def _measures(activations: np.ndarray, features: np.ndarray) -> dict[str, Any]:
    """From (condition, seed, stimulus, unit). A run that diverged gives NaN."""
    shape, runs = activations.shape[:2], activations.reshape(-1, *activations.shape[2:])
    sound = np.flatnonzero(np.isfinite(runs).all(axis=(1, 2)))
    matrices = compared(runs, list(MEASURES), None)
    shares = np.full((len(runs), len(features)), np.nan)
    for i in sound:
        points = patterns.Patterns("a run", runs[i], "sqeuclidean")
        shares[i] = [points.share_between(np.unique(y, return_inverse=True)[1]) for y in features]
    constant = [patterns.is_constant(run, "correlation").sum() for run in runs]
    dims = "condition", "seed"
    return {
        "similarity": (
            ("measure", *dims, "other_condition", "other_seed"),
            matrices.reshape(-1, *shape, *shape),
        ),
        "variance_explained": ((*dims, "feature"), shares.reshape(*shape, -1)),
        "constant_patterns": (dims, np.reshape(constant, shape)),
    }


def _xor_solutions() -> xr.Dataset:
    """Two ways for two hidden units to compute XOR (Fig. A.14)."""
    x1, x2 = np.array([[0, 0, 1, 1], [0, 1, 0, 1]])
    codes = np.array([[x1 & x2, x1 | x2], [x1 > x2, x1 < x2]], float).transpose(0, 2, 1)
    return xr.Dataset(
        {
            "xor_code": (("xor_solution", "xor_input", "xor_unit"), codes),
            "xor_rdm": (("xor_solution", "xor_pair"), [rdm(code, "euclidean") for code in codes]),
            "xor_similarity": similarity.rsa(codes[0], codes[1], "euclidean"),
        },
        {"xor_solution": ["AND, OR", "only x₁, only x₂"], "xor_input": ["00", "01", "10", "11"]},
    )
