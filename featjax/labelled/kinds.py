"""The one decision of what an array holds: activations, distances or similarities."""

import warnings

import numpy as np

from featjax.base.checks import InputError
from featjax.labelled.pairs import appearance, stimuli_in

KINDS = ("activations", "distances", "similarities")
IN_PYTHON = "featjax.label(…, kind)"
OF_A_FILE = "kind=, or --kind"


def kind_of(
    name: str,
    x: np.ndarray,
    *,
    declared: str | None = None,
    stated: str | None = None,
    expected: str | None = None,
    pairs: int | None = None,
    same_names: bool | None = None,
    option: str = IN_PYTHON,
) -> str:
    """The kind, by the strongest evidence there is. Where two kinds are possible, it refuses.

    Args:
      name, x: the array.
      declared: what the user said, which always wins.
      stated: what its source says, such as a variable called "RDM".
      expected: what the caller takes an array for, if its values do not show.
      pairs: how many pairs of stimuli the arrays beside it have.
      same_names: whether its last two axes name the same things; None if they have no names.
      option: how the user can declare it.
    """
    x = x.squeeze() if x.ndim > 2 else x
    looks = None
    if same_names is not False:  # MATLAB stacks matrices along the last axis.
        looks = appearance(x) or (appearance(x.T) if x.ndim > 2 else None)
    if (declared, looks) == ("distances", "similarities"):
        warnings.warn(
            f"{name} looks like a matrix of similarities, but is read as an RDM of distances, as "
            "declared. If it holds similarities, every correlation has the wrong sign.",
            stacklevel=4,
        )
    if declared:
        return declared
    if stated and (stated, looks) != ("distances", "similarities"):
        return stated
    if looks == "distances":
        return looks
    if looks or same_names:
        hint = ", and its diagonal suggests similarities" if looks == "similarities" else ""
        what = "has the same names along two axes" if same_names else "is a matrix over pairs"
        raise InputError(
            f"{name} {what}, but is not plainly an RDM{hint}. Say whether it holds activations, "
            f"distances or similarities, with {option}."
        )
    if x.shape[-1] == pairs and (expected is None or (x.ndim == 1 and len(x) > 3)):
        if x.shape[-2:-1] != (stimuli_in(x.shape[-1]),):
            return "distances"
    elif expected or pairs or not _could_be_condensed(x.squeeze()):
        return expected or "activations"
    raise InputError(
        f"{name} has shape {x.shape}, so it could hold activations or condensed RDMs of "
        f"{stimuli_in(max(x.shape))} stimuli. Say which, with {option}."
    )


def _could_be_condensed(x: np.ndarray) -> bool:
    """Whether its last axis has a number of pairs, too large to be chance, and no value is 0."""
    fewest = {1: 6, 2: 45, 3: 45}.get(x.ndim)
    if not fewest or x.shape[-1] < max(fewest, *x.shape) or not stimuli_in(x.shape[-1]):
        return False
    return not (x <= 0).any()
