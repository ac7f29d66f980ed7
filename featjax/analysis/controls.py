"""What it means to hold some RDMs constant: to take out any smooth or monotone function of them.

Two RDMs that each follow a control seldom follow it along a straight line, and ranking bends even
one that is straight. If only a line were taken out, both would keep the same bend, and correlate.
"""

import numpy as np
from jaxtyping import Float

from featjax.analysis import rdms
from featjax.analysis.moments import RANK_METHODS
from featjax.analysis.monotone import rising_fit

_DEGREE = 3
_MOST_TERMS = 16
# The curves use up no more than one in so many pairs.
_PAIRS_A_TERM = 8


def curves(
    controls: Float[np.ndarray, "control pair"], pooled: Float[np.ndarray, " pair"], method: str
) -> Float[np.ndarray, "term pair"]:
    """RDMs that span the smooth functions of each control, and its best monotone one.

    Subjects may follow a function of the sum of several controls, which is no sum of functions. So
    the functions of two sums are added: of the controls, and of their curves. Each is weighted to
    predict the subjects' `pooled` RDM. Pairs that it lacks are left out.
    """
    present = ~np.isnan(pooled)
    form = method if method in RANK_METHODS else "pearson"
    values = np.array([rdms.scores(control[present], form) for control in controls])
    pairs = present.sum()
    sets = len(controls) + 2 * (len(controls) > 1)
    most = min(
        _DEGREE + round(pairs ** (1 / 3) / 1.3), _MOST_TERMS, pairs // (_PAIRS_A_TERM * sets)
    )
    terms = np.vstack([_splines(control, most) for control in values])
    if len(controls) > 1 and most > 1:
        sums = [_best_sum(parts, pooled[present]) for parts in (controls[:, present], terms)]
        sums = [rdms.scores(total, form) for total in sums]
        terms = np.vstack([terms, *(_splines(total, most) for total in sums)])
        values = np.vstack([values, *sums])
    if most > 1:
        terms = np.vstack([terms, *(_monotone_fit(control, pooled[present]) for control in values)])
    all_pairs = np.full((len(terms), len(pooled)), np.nan)
    all_pairs[:, present] = terms
    return all_pairs


def _monotone_fit(control: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The rising or falling function of the control that best fits. No spline follows a step."""
    sign = 1 if control @ (target - target.mean()) >= 0 else -1
    return sign * rising_fit(control)(sign * target)


def _best_sum(parts: Float[np.ndarray, "part pair"], target: np.ndarray) -> np.ndarray:
    centred = parts - parts.mean(axis=1, keepdims=True)
    centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-300)
    return np.linalg.lstsq(centred @ centred.T, centred @ target, 1e-12)[0] @ centred


def _splines(values: np.ndarray, most: int) -> Float[np.ndarray, "term pair"]:
    """A spline basis of up to `most` functions. With a constant, they span every straight line."""
    from scipy.interpolate import BSpline  # Slow to import.

    levels = np.unique(values)
    if most < 2 or len(levels) < 3:
        return values[None]
    if len(levels) <= most + 1:
        return (values == levels[1:, None]).astype(float)
    degree = min(_DEGREE, most)
    # Ranks bend most at their ends, so the knots are closest there.
    shares = (1 - np.cos(np.linspace(0, np.pi, most - degree + 2))) / 2
    knots = np.pad(np.unique(np.quantile(values, shares)), degree, "edge")
    return BSpline.design_matrix(values, knots, degree).toarray().T[1:]
