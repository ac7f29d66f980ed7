"""Figure 5: what gradient descent and the rule in focus infer from a new property."""

from collections.abc import Sequence

import numpy as np

from featjax import Job, analysis
from featjax.rules.linear.simulator import Cells
from featjax.studies import Arrays
from featjax.studies.linear.simulations import RulePoint, Simulation

LEARNERS = ("gradient descent", "focus")
MOMENTS = 101
# How many new properties are learned about each item.
_COPIES = 10
_DIMS = {
    "projection_over_time": ("moment", "other_item"),
    "joined_similarity": ("item", "other_item"),
}


def job(
    simulation: Simulation, seeds: Sequence[int], focus: RulePoint, epoch: int, shown: np.ndarray
) -> Job:
    """Every item takes part, and those that are `shown` are kept."""
    task, evenly = simulation.task, np.linspace(0, simulation.epochs, MOMENTS).round()
    moments = np.union1d(evenly.astype(int), [epoch])
    simulator, then = simulation.simulator((), moments), np.searchsorted(moments, epoch)

    def measure(cells: Cells) -> Arrays:
        records = simulator(cells)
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

    names = np.array(task.items)[shown]
    axes, coords = {"learner": LEARNERS, "seed": seeds}, {"item": names, "other_item": names}
    return simulation.job(
        simulator, axes, measure, _DIMS, rule=focus, coords=coords | {"moment": moments}
    )
