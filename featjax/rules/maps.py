"""`draw_maps`: measures over any two parameters of a rule."""

from collections.abc import Sequence

import xarray as xr
from matplotlib.figure import Figure

from featjax import checks
from featjax.report import style
from featjax.report.rule_map import RuleMap, bulk

_TITLES = {
    "lag": ("Progressive differentiation", "lag (epochs)"),
    "plateaus": ("Stage-like transitions", "plateaus"),
    "illusion": ("Illusory correlation", "activation × epochs"),
    "final_error": ("Final error", "summed squared error"),
}


def draw_maps(
    measures: xr.Dataset,
    x: str = "gamma",
    y: str = "eta",
    names: Sequence[str] = ("lag", "plateaus", "illusion", "final_error"),
) -> Figure:
    """A map of each measure's mean over seeds, as `rule_space` draws them.

    Args:
      measures: from `hallmarks`, or any variables over `x`, `y` and perhaps `seed`. Cells without a
        `final_error` are drawn as diverged.
      x, y: the two parameters. One that spans decades gets a logarithmic axis.
      names: the variables to draw.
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
    with style.applied():
        figure, axes = style.panels(-(-len(names) // columns), columns, (3.9, 3.1))
        for panel, name in zip(axes.flat, names, strict=False):
            values = plane.mean(data[name])
            plane.draw(panel, values, *_TITLES.get(name, (style.literal(name), "")), **bulk(values))
        for panel in axes.flat[len(names) :]:
            panel.remove()
        plane.legend(figure)
    return figure
