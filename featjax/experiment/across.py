"""Each claim across the cells of a grid, in words, as a table and as a figure."""

import collections
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from featjax.base.shapes import Json
from featjax.experiment.claims import Claim, measurement_text
from featjax.experiment.settings import Settings, cell_text, labels, value_text
from featjax.plots import style

VERDICTS = "holds", "fails", "inconclusive"
CAPTION = (
    "Each claim's value and 95% interval in every cell. A filled point holds, a cross fails, and "
    "an open point is inconclusive."
)
_MARKERS: dict[str, style.Look] = {
    "holds": {"marker": "o"},
    "fails": {"marker": "x"},
    "inconclusive": {"marker": "o", "markerfacecolor": "white"},
}
_COLUMNS = 4
_PANELS = 16
_MOST_TICKS = 8
_MOST_LINES = 24
_LONGEST_LABEL = 22


def by_id(claims: Sequence[Claim]) -> dict[str, list[Claim]]:
    groups: dict[str, list[Claim]] = {}
    for claim in claims:
        groups.setdefault(claim.id, []).append(claim)
    return groups


def tally(claims: Sequence[Claim]) -> str:
    counts = collections.Counter(claim.verdict for claim in claims)
    return ", ".join(f"{verdict} in {counts[verdict]:,}" for verdict in VERDICTS if counts[verdict])


def how_many(claims: Sequence[Claim], cells: int) -> str:
    """How many claims the grid makes, and what that does to their verdicts."""
    if not claims:
        return ""
    statements = len(by_id(claims))
    counts = collections.Counter(claim.verdict for claim in claims)
    verdicts = ", ".join(f"{counts[verdict]:,} “{verdict}”" for verdict in VERDICTS)
    return (
        f"{statements:,} statement{'s' * (statements != 1)} in {cells:,} cell{'s' * (cells != 1)}: "
        f"{len(claims):,} claim{'s' * (len(claims) != 1)} in all, with the verdicts {verdicts}. "
        "The intervals are not corrected for that number, so about 1 in 20 misses its true value. "
        "Two cells with different verdicts need not differ from each other."
    )


def text(claims: Sequence[Claim], cells: int) -> str:
    """The claims, for a terminal."""
    lines = []
    for name, group in by_id(claims).items():
        lines += textwrap.wrap(f"{name}: {group[0].statement}", 100, subsequent_indent="  ")
        width = max(len(cell_text(claim.cell)) for claim in group)
        lines += [
            f"  {x.verdict:<14}{cell_text(x.cell):<{width}}  {measurement_text(x)}" for x in group
        ]
    return "\n".join([*lines, "", *textwrap.wrap(how_many(claims, cells), 100)])


def columns(
    cells: Sequence[Json], sweep: Mapping[str, list[Any]], taken: Sequence[object]
) -> pd.DataFrame:
    """A row for each of `cells`, with the labels of its values."""
    return pd.DataFrame(
        {
            f"sweep_{key}" if key in taken else key: labels(values)[
                [values.index(cell[key]) for cell in cells]
            ]
            for key, values in sweep.items()
        }
    )


def dataframe(claims: Sequence[Claim], sweep: Mapping[str, list[Any]]) -> pd.DataFrame:
    """A row for each claim in each cell."""
    ends = np.array([x.interval or (np.nan, np.nan) for x in claims], float).reshape(-1, 2)
    rows = pd.DataFrame(
        {
            "claim": [x.id for x in claims],
            "value": np.array([x.value for x in claims], float),
            "low": ends[:, 0],
            "high": ends[:, 1],
            "verdict": [x.verdict for x in claims],
            "n": pd.array([x.n for x in claims], "Int64"),
            "unit": [x.unit for x in claims],
            "missing": [x.missing for x in claims],
            "statement": [x.statement for x in claims],
            "criterion": [x.criterion for x in claims],
        }
    )
    swept = columns([dict(x.cell) for x in claims], sweep, list(rows))
    return pd.concat([swept, rows], axis=1)


def figures(claims: Sequence[Claim], sweep: Mapping[str, list[Any]]) -> dict[str, Figure]:
    """A panel for each claim, along the key that has the most values. The others give its lines."""
    along = max(sweep, key=lambda key: len(sweep[key]))
    lines = list(Settings({}, {k: x for k, x in sweep.items() if k != along}).cells())
    if len(lines) > _MOST_LINES:
        return {}
    colours: Sequence[Any] = style.COLOURS
    if len(lines) > len(colours):
        colours = list(matplotlib.colormaps["viridis"](np.linspace(0, 0.9, len(lines))))
    ticks = range(0, len(sweep[along]), math.ceil(len(sweep[along]) / _MOST_TICKS))
    names = [style.literal(_ending(x)) for x in labels(sweep[along])[ticks].tolist()]
    longest = max(map(len, names))
    slanted = len(names) * longest > 26
    size = (2.6 + 0.02 * longest, 2.1 + 0.04 * longest) if slanted else (2.6, 2.1)
    groups = list(by_id(claims).values())
    drawn: dict[str, Figure] = {}
    for start in range(0, len(groups), _PANELS):
        shown = groups[start : start + _PANELS]
        width = min(len(shown), _COLUMNS)
        figure, axes = style.panels(math.ceil(len(shown) / width), width, size)
        for ax in axes.flat[len(shown) :]:
            ax.remove()
        for ax, group in zip(axes.flat, shown, strict=False):
            _draw(ax, group, along, sweep[along], lines, colours)
            ax.set_xticks(ticks, names, rotation=35 * slanted, ha="right" if slanted else "center")
        if len(lines) > 1:
            _add_legend(figure, lines, colours)
        drawn[f"claims_{len(drawn) + 1}" if len(groups) > _PANELS else "claims"] = figure
    return drawn


def _add_legend(figure: Figure, lines: Sequence[Json], colours: Sequence[Any]) -> None:
    """The figure grows to hold it."""
    texts = (cell_text({key: _ending(x) for key, x in line.items()}) for line in lines)
    names = [style.literal(words, 80) for words in texts]
    entry_inches = 0.7 + 0.075 * max(map(len, names))
    width = max(figure.get_figwidth(), 5, entry_inches)
    count = int(width // entry_inches)
    figure.set_size_inches(width, figure.get_figheight() + 0.2 * math.ceil(len(lines) / count))
    handles = [Line2D([], [], color=colour) for colour in colours[: len(lines)]]
    figure.legend(handles, names, loc="outside lower center", ncols=count)


def _ending(value: object) -> str:
    """Long values are mostly paths, which differ at their ends."""
    words = value_text(value)
    return words if len(words) <= _LONGEST_LABEL else f"…{words[1 - _LONGEST_LABEL :]}"


def _draw(
    ax: Axes,
    claims: Sequence[Claim],
    along: str,
    values: list[Any],
    lines: Sequence[Json],
    colours: Sequence[Any],
) -> None:
    """The values are evenly spaced, since they may be words, or lie on any scale."""
    for number, line in enumerate(lines):
        x = np.arange(len(values)) + 0.4 * ((number + 0.5) / len(lines) - 0.5)
        y = np.full(len(values), np.nan)
        colour = colours[number]
        for claim in claims:
            if claim.value is not None and all(claim.cell[k] == v for k, v in line.items()):
                i = values.index(claim.cell[along])
                y[i] = claim.value
                if claim.interval:
                    ax.plot([x[i], x[i]], claim.interval, color=colour, linewidth=1)
                ax.plot(x[i], y[i], color=colour, markersize=5, **_MARKERS.get(claim.verdict, {}))
        if labels(values).dtype.kind in "if":
            ax.plot(x, y, color=colour, linewidth=0.6, zorder=0)
    if all(claim.value is None for claim in claims):
        ax.text(0.5, 0.5, "no data", ha="center", transform=ax.transAxes)
        ax.set_yticks([])
    title = textwrap.wrap(claims[0].id.replace("_", " "), 28, max_lines=3, placeholder="…")
    ax.set_title("\n".join(style.literal(words, 32) for words in title))
    ax.set(xlim=(-0.5, len(values) - 0.5), xlabel=style.literal(along, 36))
