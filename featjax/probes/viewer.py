"""A model that is ready to be shown stimuli, and how it was asked to run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PyTree
from PIL import Image

from featjax.models import Preprocessing
from featjax.probes.pooling import Patches, after_a_class_token

Show = Callable[[Any], Mapping[str, PyTree]]


class Request(NamedTuple):
    """How a model is to be run. `probe` describes the fields.

    Attributes:
      size: the images' side, for a model that does not have its own.
      texts: all that it will be shown, or None if it is shown images.
    """

    layers: Sequence[str] | None
    pool: int | None
    size: int
    seed: int
    preprocessing: Preprocessing | None = None
    texts: Sequence[str] | None = None
    template: str = "{}"
    tokens: str | None = None


class Viewer(NamedTuple):
    """A model that is ready for stimuli.

    Attributes:
      show: from uint8 (image, height, width, RGB), or a list of texts, to activations by name.
      about: for the result to record: its `architecture`, `commit` and `preprocessing`; and how
        it pools any `tokens`.
      untrained: makes the `show` of the same model with fresh weights; None if that cannot be had.
      cut: from a picture to what `show` takes; None if the model has no preprocessing of its own.
      size: the side that `cut` gives.
      patches: says which of a layer's tokens are the image's.
      repeatable: whether it is known to give each stimulus one answer.
    """

    show: Show
    about: Mapping[str, str]
    untrained: Callable[[], Show | None] = lambda: None
    cut: Callable[[Image.Image], np.ndarray] | None = None
    size: int | None = None
    patches: Patches = after_a_class_token
    repeatable: bool = False
