"""How figures look. Nothing here touches pyplot or leaves matplotlib's settings changed."""

import contextlib
import io
import math
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib.rcsetup
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.figure import Figure

from featjax.base import checks

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#F0E442")
# Keyword arguments for matplotlib, whose values are of many types.
Look = dict[str, Any]

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
# Text stays text, as journals ask.
_TRUETYPE: Any = {"pdf.fonttype": 42, "ps.fonttype": 42}
_SETTINGS = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": matplotlib.rcsetup.cycler(color=COLOURS),
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "hatch.linewidth": 0.5,
    "savefig.dpi": 170,
}


@contextlib.contextmanager
def house_style() -> Iterator[None]:
    with matplotlib.style.context(["default", _SETTINGS]):
        yield


class _Figure(Figure):
    def savefig(self, *arguments: Any, **options: Any) -> None:
        # Fonts are chosen when a figure is saved, which may be outside `house_style`.
        with matplotlib.rc_context(_TRUETYPE):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        # Notebooks show a plain Figure only once pyplot has been used.
        return render(self, ["png"])["png"]


def panels(
    rows: int, columns: int, size: tuple[float, float] = (2.4, 2.0), **options: Any
) -> tuple[Figure, np.ndarray]:
    """A figure and its 2-D array of axes, each about `size` inches."""
    figure = _Figure(figsize=(columns * size[0] + 0.6, rows * size[1] + 0.6), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


@contextlib.contextmanager
def drawing_in(ax: Axes | None, size: tuple[float, float]) -> Iterator[Axes]:
    """The user's axes, in their own style; or new ones in this."""
    if ax is not None:
        yield checks.instance("ax", ax, Axes, "matplotlib's Axes")
        return
    with house_style():
        yield panels(1, 1, size)[1][0, 0]


def colours(cmap: str | Colormap | None, usual: Colormap) -> Colormap:
    if cmap is None or isinstance(cmap, Colormap):
        return cmap or usual
    return matplotlib.colormaps[checks.choice("cmap", cmap, list(matplotlib.colormaps))]


def render(figure: Figure, kinds: Sequence[str] = ("png", "pdf")) -> dict[str, bytes]:
    """The figure as files of these kinds, without a date, so that equal runs give equal files."""
    files = {}
    engine = figure.get_layout_engine()
    with house_style():
        for kind in kinds:
            file = io.BytesIO()
            metadata = {"CreationDate": None} if kind == "pdf" else {}
            figure.savefig(file, format=kind, metadata=metadata)
            files[kind] = file.getvalue()
            figure.set_layout_engine(None)  # Laying out is most of the cost; once will do.
    figure.set_layout_engine(engine)
    return files


def literal(name: object, longest: int = 28) -> str:
    """A user's name as a label: on one line, not too long, and never read as mathematics."""
    text = " ".join(str(name).split())
    text = text if len(text) <= longest else f"{text[: longest - 1]}…"
    return text.replace("$", r"\$")


def number_text(value: float) -> str:
    """A number to three digits, or as a whole number if that is longer."""
    if math.isnan(value):
        return "missing"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"


def signed(value: float) -> str:
    """A number with a true minus sign."""
    return f"{value:g}".replace("-", "−")


def power(value: float) -> str:
    """Zero or a signed power of ten. Superscript characters lay out faster than mathtext."""
    if value == 0:
        return "0"
    exponent = str(round(math.log10(abs(value))))
    magnitude = "1" if exponent == "0" else f"10{exponent.translate(_SUPERSCRIPTS)}"
    return ("−" if value < 0 else "") + magnitude
