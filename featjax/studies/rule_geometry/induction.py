"""Figure 5: what gradient descent and the rule in focus infer from a new property."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from featjax import analysis
from featjax.studies.linear.setup import Setup
from featjax.sweeps.engine import Arrays, Job

LEARNERS = ("gradient descent", "focus")
MOMENTS = 101
# How many new properties are learned about each item.
_COPIES = 10
_DIMS = {
    "projection_over_time": ("moment", "other_item"),
    "joined_similarity": ("item", "other_item"),
}


def job(setup: Setup, seeds: Sequence[int], focus: Mapping[str, Any], shown: np.ndarray) -> Job:
    """Every item takes part, and those that are `shown` are kept."""
    task, evenly = setup.task, np.linspace(0, setup.options["epochs"], MOMENTS).round()
    moments = np.union1d(evenly.astype(int), [focus["epoch"]])
    simulator, then = setup.simulator((), moments), np.searchsorted(moments, focus["epoch"])

    def measure(cells: Arrays) -> Arrays:
        rule = {key: focus[key] * (cells["learner"] == "focus") for key in ("gamma", "eta")}
        records = simulator(cells | rule)
        hidden = task.inputs @ records["weights_1"].mT
        outputs = hidden[:, then] @ records["weights_2"][:, then].mT
        # Row i of the projection is a new property of item i, so each item gains its column.
        projected = analysis.inductive_projection(hidden[:, then]).mT
        joined = analysis.similarity_matrix(outputs) + _COPIES * analysis.similarity_matrix(
            projected
        )
        joined /= joined.max(axis=(1, 2), keepdims=True)
        return {
            "projection_over_time": analysis.inductive_projection(hidden[:, :, shown])[:, :, 0],
            "joined_similarity": joined[:, shown][:, :, shown],
            "behaviour_correlation": analysis.behaviour_correlation(hidden[:, -1], task.targets),
        }

    own = setup.job(simulator, {"learner": LEARNERS, "seed": seeds}, measure, _DIMS)
    names = np.array(task.items)[shown]
    return dataclasses.replace(own, coords={"moment": moments, "item": names, "other_item": names})
