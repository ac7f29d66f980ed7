"""Does each family learn the digits, and does it show the hallmarks on the tree?"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import optax
import xarray as xr
from ml_collections import ConfigDict

import featjax
from featjax import datasets, models, rules
from featjax.base import checks
from featjax.studies.families import Family, best_rate, rates, unsettled

_CHOOSING, _TRAINING = 1000, 1200


def digits(config: ConfigDict, families: Mapping[str, Family]) -> featjax.Job:
    model = models.dense_stack((*checks.integers("digits.hidden", config.hidden), 10))
    grid, seeds = rates("digits.rates", config.rates), checks.seeds(config.seeds, "digits.seeds")
    steps = checks.integer("digits.steps", config.steps)
    size = checks.integer("digits.batch_size", config.batch_size, maximum=_CHOOSING)

    def cell(family: str) -> xr.Dataset:
        from sklearn.datasets import load_digits  # Slow to import.

        x, y = load_digits(return_X_y=True)
        own, optimizer = families[family], families[family].optimizer(optax.adam)

        def fit(split: int, end: int | None, **options: Any) -> xr.Dataset:
            train, val = ((x[part] / 16, y[part]) for part in (slice(split), slice(split, end)))
            return featjax.fit(
                model, train, own.rule, optimizer, val=val, steps=steps, batch_size=size, **options
            )

        # With a seed that the test does not use.
        trials = fit(_CHOOSING, _TRAINING, learning_rate=grid, seeds=[len(seeds)])
        rate = best_rate(trials)
        curves = fit(
            _TRAINING,
            None,
            learning_rate=rate,
            seeds=seeds,
            record=["update_angle", "target_alignment"],
        )
        found = {
            "choosing_accuracy": trials.val_accuracy.isel(step=-1, seed=0),
            "rate": rate,
            "accuracy": curves.val_accuracy,
            # The control's rule is backprop, but its hidden layers never move.
            "update_angle": curves.update_angle.sel(layer=1).mean("step").where(not own.frozen),
            "target_alignment": curves.target_alignment.mean("step"),
            "unsettled": unsettled(curves),
        }
        return plain(found)

    return featjax.job(cell, {"family": list(families)})


def tree(config: ConfigDict, families: Mapping[str, Family]) -> featjax.Job:
    """A layer frozen at tiny weights could learn nothing, so the control starts from large ones."""
    task, hidden = datasets.hierarchy(), checks.integers("tree.hidden", config.hidden)
    model = models.dense_stack((*hidden, len(task.properties)), activation=None, bias=False)
    grid, seeds = rates("tree.rates", config.rates), checks.seeds(config.seeds, "tree.seeds")
    steps = checks.integer("tree.steps", config.steps)
    small = checks.positive("tree.init_scale", config.init_scale)

    def cell(family: str) -> xr.Dataset:
        own = families[family]
        scale = hidden[0] ** -0.5 if own.frozen else small
        for rate in grid:
            curves = featjax.fit(
                model,
                task,
                own.rule,
                own.optimizer(optax.sgd),
                learning_rate=rate,
                steps=steps,
                seeds=seeds,
                weights=functools.partial(
                    rules.initial_weights, task, hidden=hidden, init_scale=scale
                ),
                record=["hallmarks"],
                dtype="float64",
            )
            if (curves.final_error < curves.error.isel(step=0)).all():
                break
        found = {
            name: curves[name] for name in ("error", "lag", "stages", "illusion", "final_error")
        }
        # As in the other experiments, the slowest level's time constant is the unit of time.
        tau = len(task.items) / (rate * task.modes.s[-1])
        return plain(found | {"rate": rate, "time_constant": tau, "unsettled": unsettled(curves)})

    return featjax.job(cell, {"family": list(families)})


def plain(found: Mapping[str, object]) -> xr.Dataset:
    """Without the single coordinates, which differ between the arrays."""
    arrays = {name: xr.DataArray(x).reset_coords(drop=True) for name, x in found.items()}
    return xr.Dataset(arrays).astype(np.float32)
