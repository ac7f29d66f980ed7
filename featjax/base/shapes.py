"""Arrays as users pass them, by their shapes. Leading axes, written "...", are kept."""

from typing import Annotated, Any

from numpy.typing import ArrayLike

Rows = Annotated[ArrayLike, "item column"]
Activity = Annotated[ArrayLike, "... item unit"]
Weights = Annotated[ArrayLike, "... out in"]
Epochs = Annotated[ArrayLike, "epoch"]
Curve = Annotated[ArrayLike, "... epoch"]
Strengths = Annotated[ArrayLike, "... epoch mode"]
PerMode = Annotated[ArrayLike, "mode"]
Labels = Annotated[ArrayLike, "item"]
Pixels = Annotated[ArrayLike, "image height width channel"]
# What JSON holds: a resolved config, the header of a run folder, or a stored model's settings.
Json = dict[str, Any]


class InMemory(int):
    """A value of a Dataset that stands for an object in this process. Arithmetic and files see
    only a number, so a Dataset that holds it can still be computed with and saved."""
