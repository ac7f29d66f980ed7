"""Dividing labelled stimuli for cross-validated decoding."""

import collections

import numpy as np

from featjax.base import checks
from featjax.base.checks import InputError

# One each to train, to select and to test.
FEWEST = 3


def folds_of(
    name: str, labels: list[str], groups: list[str] | None, count: int, seed: int
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each fold, which stimuli train, validate and test."""
    sizes = collections.Counter(labels)
    if len(sizes) < 2:
        raise InputError(f"{name!r} holds a single class, {labels[0]!r}, and decoding needs two.")
    if rare := [repr(label) for label, size in sizes.items() if size < FEWEST]:
        raise InputError(
            f"In {name!r}, {checks.listing(rare)} {'has' if len(rare) == 1 else 'have'} under "
            f"{FEWEST} stimuli, too few to train, select and test. Is it continuous, misspelt, "
            "or the header of a table that is one row short? Choose columns with LABELS:NAME,NAME."
        )
    rng, y = np.random.default_rng(seed), np.array(labels)
    if groups is None:  # Dealt out class by class, so that each fold has its share of each.
        fold = np.argsort(np.lexsort((rng.random(len(y)), y))) % count
    else:
        names, places = np.unique(groups, return_inverse=True)
        if len(names) < FEWEST:
            raise InputError(f"--groups needs at least {FEWEST} groups, but has {len(names)}.")
        fold = rng.permutation(len(names))[places] % count
    folds = []
    for number in range(fold.max() + 1):
        val, test = fold == (number + 1) % (fold.max() + 1), fold == number
        if absent := sorted(set(labels) - set(y[~val & ~test].tolist())):
            raise InputError(
                f"In {name!r}, class {absent[0]!r} is in too few groups to train in every fold."
            )
        folds.append((~val & ~test, val, test))
    return folds
