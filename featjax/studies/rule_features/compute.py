"""Every rule against gradient descent, from the same weights and on the same data."""

import dataclasses
import functools

import numpy as np
import optax
import xarray as xr
from ml_collections import ConfigDict

from featjax import Job, Plan, fit
from featjax.base import checks
from featjax.datasets import binary_features
from featjax.rules import contrastive_hebbian
from featjax.studies import Arrays, Sweep, counted
from featjax.studies.binary import mlps as binary
from featjax.studies.binary.decoder import Decoder
from featjax.studies.binary.mlps import FEATURES, MlpTraining
from featjax.studies.linear.simulations import RulePoint
from featjax.studies.rule_features.measures import MEASURES, History, Probe, compared, switch
from featjax.sweeps.grid import axis
from featjax.training import LocalRule

EQUAL, MATCHED = COMPARISONS = ("equal steps", "matched accuracy")
_RULE = ("gamma", "eta", "comparison")
_DIMS = {
    "similarity": _RULE,
    **{name: (*_RULE, *dims) for name, dims in MEASURES.items()},
    **{f"reference_{name}": (*_RULE, *dims) for name, dims in MEASURES.items()},
    **{f"untrained_{name}": ("feature",) for name in ("decodability", "variance_explained")},
}


def named_rules(eta: float) -> dict[str, RulePoint]:
    return {
        "contrastive Hebbian": RulePoint(1.0, 0.0),
        "quasi-predictive coding": RulePoint(-1.0, 0.0),
        "Hebbian": RulePoint(0.0, eta),
        "anti-Hebbian": RulePoint(0.0, -eta),
        "predictive Hebbian": RulePoint(-1.0, eta),
    }


def plan(config: ConfigDict) -> Plan:
    training, focus = MlpTraining.of(config), checks.positive("focus_eta", config["focus_eta"])
    easy = np.sort(axis("easy", [checks.probability("easy", p) for p in config["easy"]]))
    gamma = np.union1d(axis("gamma", config["gamma"]), [-1, 0, 1])
    eta = np.union1d(axis("eta", config["eta"]), [-focus, 0, focus])
    dynamics = config["dynamics"] or ("euler" if len(training.model.hidden) > 1 else "one_step")
    rule = LocalRule(0, 0, config["learning_rate"], dynamics, config["dt"], config["euler_updates"])
    rule.check(training.model)
    shares = np.linspace(0, 1, checks.integer("checkpoints", config["checkpoints"], 2, 10_000))
    steps = np.unique(np.round(shares**2 * training.steps).astype(int))
    items = checks.integer("probe_items", config["probe_items"], minimum=4)
    rate = checks.positive("decoder.learning_rate", config["decoder"]["learning_rate"])
    decoder = Decoder("adam", rate, checks.integer("decoder.steps", config["decoder"]["steps"]))
    rules = contrastive_hebbian(
        gamma, eta, dynamics=dynamics, dt=rule.dt, euler_updates=rule.euler_updates
    )

    def work(cells: Arrays) -> Arrays:
        seed = cells["seed"].item()
        data = binary_features(
            training.items, cells["easy"].item(), training.hard, (seed, binary.TRAINING)
        )
        probes = (binary.independent(items, seed, use) for use in (binary.FITTING, binary.TESTING))
        probe = Probe(training, decoder, steps, next(probes), next(probes), seed)
        curves = fit(
            training.model,
            data,
            rules,
            training.optimizer,
            steps=training.steps,
            seeds=[seed],
            loss=optax.sigmoid_binary_cross_entropy,
            record_every=steps,
            snapshots=steps,
        ).squeeze("seed")

        def history(gamma: float, eta: float) -> History:
            own = curves.sel(gamma=gamma, eta=eta)
            kept = {str(name): x.values for name, x in own.items() if "snapshot" in x.dims}
            return History(dataclasses.replace(rule, gamma=float(gamma)), kept, own.accuracy.values)

        descent = history(0, 0)
        reference = functools.cache(functools.partial(probe, descent))
        rows = [compared(probe, history(g, e), descent, reference) for g in gamma for e in eta]
        arrays = {
            name: np.reshape([row[name] for row in rows], (len(gamma), len(eta), *x.shape))
            for name, x in rows[0].items()
        }
        arrays |= {f"untrained_{name}": x for name, x in reference(0)[0].items()}
        return {name: np.asarray(arrays[name], np.float32)[None] for name in _DIMS}

    coords = {"gamma": gamma, "eta": eta, "comparison": COMPARISONS, "feature": FEATURES}
    job = Job({"easy": easy, "seed": training.seeds}, work, 1, _DIMS, coords)

    def compute(sweep: Sweep) -> xr.Dataset:
        data = sweep("rules", job)
        data["diverged"] = data.train_accuracy.sel(comparison=EQUAL, drop=True).isnull()
        data["switch"], data["reference_switch"] = map(
            switch, (data.reliance, data.reference_reliance)
        )
        data.attrs = {**training.attrs, "dynamics": dynamics, "focus_eta": focus}
        return data

    points, widths = len(gamma) * len(eta), np.array([32, *training.model.hidden, 1], float)
    networks = job.grid.size * points
    kept = 8 * len(steps) * (points + 3) * (widths[1:] @ (widths[:-1] + 1))
    return Plan(
        summary=f"{len(gamma)} gamma x {len(eta)} eta x {len(easy)} predictivities x "
        f"{counted(len(training.seeds), 'seed')}: {networks:,} networks of "
        f"{training.steps:,} steps",
        result_bytes=150 * networks + 2000,
        memory_bytes=450 * networks + kept + training.memory_bytes(2 * items),
        compute=compute,
        jobs={"rules": job},
    )
