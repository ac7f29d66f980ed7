"""Which feature an answer follows where the features disagree (Geirhos et al. 2019)."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.base.shapes import Labels


def in_conflict(cues: np.ndarray) -> np.ndarray:
    """Whether no two features call for the same answer. `cues` is (feature, stimulus)."""
    ordered = np.sort(cues, axis=0)
    return np.all(ordered[1:] != ordered[:-1], axis=0)


def reliance(answers: Labels, cues: Mapping[str, Labels]) -> xr.Dataset:
    """The share of a model's answers that follow each feature, where all the features disagree.

    An answer that follows no feature counts for none. Shape's share of the sum is the shape bias.

    Args:
      answers: the model's, for each stimulus.
      cues: for each of two features or more, the answer that it calls for in each stimulus.

    Returns:
      `reliance` and `chance`, by feature. Chance is what the same answers would score if they were
      shuffled among the stimuli. `attrs["stimuli"]` counts those in conflict.

    >>> cues = {"shape": ["cat", "dog", "cat", "dog"], "texture": ["dog", "cat", "cat", "owl"]}
    >>> reliance(["cat", "dog", "cat", "owl"], cues).reliance.values.round(2)
    array([0.67, 0.33])
    """
    if len(checks.instance("cues", cues, Mapping, "a dict of labels by feature")) < 2:
        raise InputError("cues needs two features or more.")
    named = {"answers": answers} | {
        f"cues[{name!r}], like answers,": labels for name, labels in cues.items()
    }
    if not (count := len(checks.names("answers", answers))):
        raise InputError("answers is empty.")
    columns = [checks.classes(name, x, count) for name, x in named.items()]
    if len({classes.dtype.kind in "US" for classes, _ in columns}) > 1:
        raise InputError("answers and cues must all be names, or all be numbers.")
    classes, codes = np.unique_inverse([classes[cue] for classes, cue in columns])
    codes = codes[:, in_conflict(codes[1:])]
    if not codes.size:
        raise InputError(f"The cues never conflict: {checks.listing(cues)}.")
    given, *called = (np.bincount(x, minlength=len(classes)) / len(x) for x in codes)
    shares = {"reliance": (codes[1:] == codes[0]).mean(axis=1), "chance": np.array(called) @ given}
    return xr.Dataset(
        {name: ("feature", values) for name, values in shares.items()},
        {"feature": list(cues)},
        {"stimuli": codes.shape[1]},
    )
