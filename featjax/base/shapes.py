"""Arrays as users pass them, by their shapes. Leading axes, written "...", are kept."""

from typing import Annotated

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
