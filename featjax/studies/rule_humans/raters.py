"""The raters' RDMs over the task's items: from files, or simulated from a known rule."""

import hashlib
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

import featjax
from featjax.analysis import subjects
from featjax.base.checks import InputError
from featjax.datasets import Task
from featjax.files import sources
from featjax.labelled.matching import aligned, in_order_of_names, selection
from featjax.labelled.names import Names, is_numbering
from featjax.labelled.values import Labelled

FEWEST_RATERS, FEWEST_ITEMS = 4, 8


class Ratings(NamedTuple):
    """`rdms` is (rater, pair), over the task's items in `rows`."""

    rdms: np.ndarray
    rows: np.ndarray

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.rdms.tobytes() + self.rows.tobytes()).hexdigest()


def read(config: ConfigDict, task: Task) -> Ratings:
    found = [x for file in sources.expanded(config.path) for x in featjax.read(file, config.kind)]
    if patterns := [each.name for each in found if not each.is_rdm]:
        raise InputError(f"{patterns[0]} is not a matrix of ratings. If it is, set ratings.kind.")
    found = aligned(found)
    names = found[0].stimuli
    if not names or is_numbering(names) or is_numbering(task.items):
        items = Labelled("the task", "activations", task.targets, Names(task.items))
        found, rows = aligned([items, *found])[1:], np.arange(len(task.items))
    else:
        found = in_order_of_names(found)
        rows = np.array(selection("the task", task.items, "The ratings", found[0].stimuli or ()))
    rdms = subjects.by_subject(found, "correlation", subjects.Layout())
    if rdms.ndim > 2 or len(rdms) < FEWEST_RATERS or len(rows) < FEWEST_ITEMS:
        raise InputError(
            f"Choosing on one half and scoring on the other needs one RDM from each of "
            f"{FEWEST_RATERS} raters, over {FEWEST_ITEMS} items. For fewer, use featjax evaluate."
        )
    return Ratings(rdms.values.astype(np.float64), rows)


def simulated_norms(properties: int = 96) -> Task:
    """Each property starts at the root of a binary tree, and flips on 12% of its branches."""
    rng = np.random.default_rng(0)
    has = rng.random((1, properties)) < 0.5
    for _ in range(5):
        has = np.repeat(has, 2, axis=0)
        has ^= rng.random(has.shape) < 0.12
    return Task(np.eye(len(has)), has * np.sqrt(15) / np.linalg.norm(has, 2))
