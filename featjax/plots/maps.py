"""Measures over any two parameters of a rule."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.figure import Figure

from featjax.base import checks
from featjax.plots import style
from featjax.plots.rule_maps import SEQUENTIAL, RuleMap, bulk

_TITLES = {
    "lag": ("Progressive differentiation", "lag (epochs)"),
    "stages": ("Stage-like transitions", "flat stages"),
    "plateaus": ("Plateaus, as the authors count them", "plateaus"),
    "illusion": ("Illusory correlation", "activation × epochs"),
    "final_error": ("Final error", "summed squared error"),
}


def draw_maps(
    measures: xr.Dataset,
    x: str = "gamma",
    y: str = "eta",
    names: Sequence[str] = ("lag", "stages", "illusion", "final_error"),
    *,
    ax: Axes | Sequence[Axes] | None = None,
    cmap: str | Colormap | None = None,
    labels: Mapping[str, str] | None = None,
) -> Figure:
    """A map of each measure's mean over seeds, as `rule_space` draws them.

    Args:
      measures: from `hallmarks`, or any variables over `x`, `y` and perhaps `seed`. Cells without a
        `final_error` are drawn as diverged.
      x, y: the two parameters. One that spans decades gets a logarithmic axis.
      names: the variables to draw.
      ax: where to draw them, one for each; by default in a new figure.
      cmap: a matplotlib colour map.
      labels: by name, for the axes of `x` and `y` and for the measures' colour bars.
    """
    dims = list(map(str, checks.instance("measures", measures, xr.Dataset, "a Dataset").dims))
    pair = [checks.choice(f"{side} parameter", d, dims) for side, d in {"x": x, "y": y}.items()]
    checks.distinct("The pair of x and y", pair)
    names = [
        checks.choice("measure in names", name, list(map(str, measures)))
        for name in checks.several(names)
    ]
    data = measures.sortby([x, y])
    data = data.squeeze([dim for dim in dims if dim not in (x, y) and data.sizes[dim] == 1])
    data = (
        data if "seed" in data.dims else data.drop_vars("seed", errors="ignore").expand_dims("seed")
    )
    for name in names:
        if set(data[name].dims) != {x, y, "seed"}:
            raise checks.InputError(
                f"{name} is over {checks.listing(measures[name].dims)}, but a map is over {x}, {y} "
                "and seed. Select one value of the others first."
            )
    if not names:
        raise checks.InputError("names is empty; give at least one measure.")
    diverged = data.get("final_error", xr.zeros_like(data[names[0]])).isnull()
    plane, columns = RuleMap(diverged, None, (), x, y), min(len(names), 2)
    labels = checks.instance("labels", labels, Mapping | None, "a dict") or {}
    cmap, given = style.colours(cmap, SEQUENTIAL), np.ravel(np.array(ax, object))
    if ax is not None and [isinstance(each, Axes) for each in given] != [True] * len(names):
        raise checks.InputError(
            f"ax must be {len(names)} of matplotlib's Axes, one for each of names."
        )
    with style.applied():
        if ax is None:
            figure, axes = style.panels(-(-len(names) // columns), columns, (3.9, 3.1))
            plane.legend(figure, *[None] * (not data[names].to_array().isnull().any()))
            for panel in axes.flat[len(names) :]:
                panel.remove()
        for panel, name in zip(axes.flat if ax is None else given, names, strict=False):
            values, (title, label) = (
                plane.mean(data[name]),
                _TITLES.get(name, (style.literal(name), "")),
            )
            plane.draw(panel, values, title, labels.get(name, label), cmap=cmap, **bulk(values))
            panel.set(
                **{f"{side}label": labels[d] for side, d in {"x": x, "y": y}.items() if d in labels}
            )
    return figure if ax is None else given[0].figure


def rule_map(
    values: xr.DataArray,
    x: str = "gamma",
    y: str = "eta",
    *,
    ax: Axes | None = None,
    cmap: str | Colormap | None = None,
    labels: Mapping[str, str] | None = None,
) -> Axes:
    """One measure's mean over seeds, on the plane of `x` and `y`. See `rules.draw_maps`."""
    name = str(checks.instance("values", values, xr.DataArray, "a DataArray").name or "")
    with style.drawing_in(ax, (3.9, 3.1)) as ax:
        draw_maps(values.to_dataset(name=name), x, y, [name], ax=ax, cmap=cmap, labels=labels)
    return ax
