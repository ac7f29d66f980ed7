"""Decoding one label when others go with it.

A model that sees only colour tells digits apart if each digit has its usual colour. So a decoder is
scored only on how it tells the classes apart among stimuli that agree in those other labels. Where
every combination occurs, that is its accuracy on a set in which the labels are independent.
"""

from collections.abc import Mapping

import numpy as np
import scipy.special
from jaxtyping import Float

_ASSOCIATED = 0.01


def confounds(
    codes: np.ndarray, others: Mapping[str, np.ndarray], stimulus: np.ndarray
) -> dict[str, np.ndarray]:
    """The other labels that go with these classes; all of them, if they do so only together."""
    first = np.unique(np.array([stimulus, codes, *others.values()]), axis=1, return_index=True)[1]
    associated = {name: x for name, x in others.items() if _associated(codes[first], x[first])}
    if len(associated) == len(others) or len(others) < 2:
        return associated
    held = strata_of(associated)[first] if associated else None
    together = _associated(codes[first], strata_of(others)[first], held)
    return dict(others) if together else associated


def _associated(a: np.ndarray, b: np.ndarray, given: np.ndarray | None = None) -> bool:
    """Whether two labels go together, by Pearson's χ² summed over the values of `given`."""
    given = 0 * a if given is None else given
    statistic = 0.0
    freedom = 0
    for rows in (given == value for value in np.unique(given)):
        i, j = (np.unique_inverse(x[rows]).inverse_indices for x in (a, b))
        cells, seen = np.unique([i, j], axis=1, return_counts=True)
        expected = np.bincount(i)[cells[0]] * np.bincount(j)[cells[1]] / len(i)
        statistic += np.sum(seen**2 / expected) - len(i)
        freedom += i.max() * j.max()
    return bool(freedom) and scipy.special.chdtrc(freedom, statistic) < _ASSOCIATED


def strata_of(labels: Mapping[str, np.ndarray]) -> np.ndarray:
    """A number for each combination of these labels."""
    return np.unique(list(labels.values()), axis=1, return_inverse=True)[1].ravel()


def cells_of(codes: np.ndarray, strata: np.ndarray) -> np.ndarray:
    return strata_of({"stratum": strata, "class": codes})


def exceptions(codes: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Whether each row is outside the commonest class of its stratum."""
    counts = np.zeros((strata.max() + 1, codes.max() + 1), int)
    np.add.at(counts, (strata, codes), 1)
    return codes != counts.argmax(axis=1)[strata]


def is_finer(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether the first label only divides the classes of the second."""
    counts = [len(np.unique(x)) for x in (cells_of(first, second), first, second)]
    return counts[0] == counts[1] > counts[2]


def weights(codes: np.ndarray, strata: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A weight for each row, so that every combination has the same total over these rows.

    The weights' mean is 1, and other rows get 0.
    """
    cells = cells_of(codes[rows], strata[rows])
    row_weights = np.zeros(len(codes))
    row_weights[rows] = len(rows) / (cells.max() + 1) / np.bincount(cells)[cells]
    return row_weights


def credit(
    codes: np.ndarray, strata: np.ndarray, rows: np.ndarray
) -> Float[np.ndarray, "row answer"]:
    """What each answer to each of these rows adds to the accuracy; all 0 if no stratum has two
    classes among them.

    A right answer counts for the decoder, and one that names another class of the stratum counts
    against it. Any answer that depends on the stratum alone then scores exactly chance.
    """
    classes = codes.max() + 1
    present = np.zeros((strata.max() + 1, classes), bool)
    present[strata[rows], codes[rows]] = True
    rows = rows[present[strata[rows]].sum(axis=1) > 1]
    credits = np.zeros((len(codes), classes))
    if len(rows):
        in_stratum = present[strata[rows]]
        right = codes[rows, None] == np.arange(classes)
        contrast = np.where(right, 1, in_stratum / (1 - in_stratum.sum(axis=1, keepdims=True)))
        shares = weights(codes, strata, rows)[rows, None] / len(rows)
        credits[rows] = shares * (1 + (classes - 1) * contrast) / classes
    return credits
