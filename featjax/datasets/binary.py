"""Binary Features: an easy, linear feature and a hard one, XOR, each partly predicting a label."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from featjax.base import checks

_SUBSET = 8


class BinaryFeatures(NamedTuple):
    """Inputs (item, 32), the labels to learn, and each item's two features, all 0 or 1."""

    inputs: np.ndarray
    labels: np.ndarray
    easy: np.ndarray
    hard: np.ndarray


def binary_features(
    items: int = 256,
    easy: float = 0.5,
    hard: float = 0.9,
    seed: int | Sequence[int] = 0,
    *,
    multitask: bool = False,
) -> BinaryFeatures:
    """The dataset of Hermann & Lampinen (2020), appendix B.3.1.

    The easy feature says which of inputs 0–7 and 8–15 hold a pattern; the others are off. The
    hard feature is the XOR of inputs 16 and 17, and inputs 18–31 are noise. Half the labels are 1.

    Args:
      items: how many.
      easy, hard: the probability that each feature equals the label. If either is 0.5, the
        features are independent. A seed uses the same random numbers whatever they are.
      seed: a number, or several that together name a dataset.
      multitask: makes the features independent, and the labels (item, 2): the features themselves.

    >>> data = binary_features(4, easy=1.0)
    >>> data.inputs.shape, bool((data.easy == data.labels).all())
    ((4, 32), True)
    """
    items = checks.integer("items", items, minimum=2)
    multitask = checks.flag("multitask", multitask)
    chances = [checks.probability("easy", easy), checks.probability("hard", hard)]
    rng = np.random.default_rng(checks.integers("seed", seed, minimum=0, maximum=2**63 - 1))
    labels = rng.permutation(items) % 2
    first, second = (labels ^ (rng.random(items) >= (0.5 if multitask else p)) for p in chances)

    pattern = rng.integers(1, 2**_SUBSET, (items, 1)) >> np.arange(_SUBSET) & 1
    noise = rng.integers(0, 2, (items, 2 * _SUBSET))
    noise[:, 1] = noise[:, 0] ^ second
    inputs = np.hstack([pattern * (1 - first[:, None]), pattern * first[:, None], noise])
    targets = np.stack([first, second], axis=1) if multitask else labels
    return BinaryFeatures(inputs.astype(np.float32), targets, first, second)
