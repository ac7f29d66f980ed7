"""The maps, and the named rules' curves."""

import numpy as np
import xarray as xr
from matplotlib.colors import BoundaryNorm, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from featjax.report import style
from featjax.report.plots import legend
from featjax.report.rule_map import DIVERGING, SEQUENTIAL, RuleMap, bulk
from featjax.studies.linear import plots

CAPTIONS = {
    "maps": (
        "The space of rules (Figs. 2, 6 and S3), as means over seeds. Top: the three hallmarks. "
        "Bottom: the final error, with contours of the weight balance (positive where the first "
        "layer is the larger); whether contrastive (+1) or Hebbian (−1) updates drive the first "
        "layer; and how the last hidden layer's similarities correlate with the targets'. In "
        "chaotic cells rounding alone changes the curve, so read them only as a region."
    ),
    "named_rules": (
        "Error and mode strengths of the named rules (Figs. 2 and S5), one line for each seed."
    ),
    "learning_speed": (
        "Epochs to remove 99.9% of the removable error, and the lag divided by the last onset: "
        "the measure of differentiation that section 1.3 rejects."
    ),
}
_MAP_SIZE = (3.9, 3.1)


def figures(data: xr.Dataset) -> dict[str, Figure]:
    named = zip(data.rule.values, data.rule_gamma.values, data.rule_eta.values, strict=True)
    plane = RuleMap(data.diverged, data.get("chaotic"), named)
    return {
        "maps": _maps(data, plane),
        "named_rules": _named_rules(data),
        "learning_speed": _learning_speed(data, plane),
    }


def _maps(data: xr.Dataset, plane: RuleMap) -> Figure:
    figure, axes = style.panels(2, 3, _MAP_SIZE)
    lag, illusion = plane.mean(data.lag), plane.mean(data.illusion)
    plane.draw(axes[0, 0], lag, "Progressive differentiation", "lag (epochs)", **bulk(lag))

    levels = data.sizes["level"]
    steps = BoundaryNorm(np.arange(max(levels, 2) + 1) - 0.5, SEQUENTIAL.N)
    plateaus = plane.mean(data.plateaus)
    plane.draw(
        axes[0, 1], plateaus, "Stage-like transitions", "plateaus", steps, ticks=range(levels)
    )

    pair = (style.literal(data.attrs[f"illusion_{part}"], 14) for part in ("item", "property"))
    title = f"Illusory correlation ({', '.join(pair)})"
    plane.draw(axes[0, 2], illusion, title, "activation × epochs", **bulk(illusion))

    least = data.attrs["least_error"]
    start = float(data.named_error.isel(epoch=0).max()) - least
    norm = LogNorm(1e-7 * start, start) if start > 0 else LogNorm(1e-7, 1)
    excess = np.maximum(plane.mean(data.final_error) - least, 1e-8 * start)
    label = "squared error above the least possible" if least else "summed squared error"
    title, ticks = "Final error, and weight balance", FuncFormatter(lambda v, _: style.power(v))
    plane.draw(axes[1, 0], excess, title, label, norm, extend="both", format=ticks)
    balance = plane.mean(data.weight_balance.where(data.plateaus.notnull()))
    plane.contours(axes[1, 0], balance, (-0.5, 0, 0.5))

    for panel, name, title, label in (
        (axes[1, 1], "update_balance", "Update balance", "Hebbian ← first layer → contrastive"),
        (axes[1, 2], "behaviour_correlation", "Neural-behaviour correlation", "Pearson r"),
    ):
        plane.draw(panel, plane.mean(data[name]), title, label, Normalize(-1, 1), DIVERGING)
    plane.legend(figure)
    return figure


def _learning_speed(data: xr.Dataset, plane: RuleMap) -> Figure:
    figure, axes = style.panels(1, 2, (4.4, 3.5))
    time, lag = plane.mean(data.learning_time), plane.mean(data.relative_lag)
    plane.draw(axes[0, 0], time, "Time to converge", "epochs", Normalize(0, data.attrs["epochs"]))
    plane.draw(axes[0, 1], lag, "Relative lag", "lag / last onset", **bulk(lag))
    plane.legend(figure)
    return figure


def _named_rules(data: xr.Dataset) -> Figure:
    end = plots.shown_until(data.named_learning_time, data.attrs["epochs"])
    figure, _ = plots.rule_curves(data, data.named_error, data.named_level_strength, end)
    legend(figure, plots.level_handles(data))
    return figure
