"""The maps, and the named rules' curves."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.colors import BoundaryNorm, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from featjax.plots import style
from featjax.plots.charts import legend
from featjax.plots.rule_maps import DIVERGING, SEQUENTIAL, RuleMap, bulk
from featjax.studies.linear import null_plots, nulls, plots
from featjax.studies.rule_space.verdicts import named

CAPTIONS = {
    **null_plots.CAPTIONS,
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
        "Epochs to remove 99.9% of the error that the strongest modes_to_converge modes can; the "
        "lag divided by the last onset, a measure that section 1.3 rejects; and the nearly flat "
        "stretches between lasting drops of the error, which leave out the oscillations and "
        "slight bends that count as plateaus."
    ),
    "null_maps": (
        "Each hallmark on the task, and on the same scale for one copy of it with each property "
        "shuffled over the items. Only a difference between the two is due to the task's "
        "structure. Chaos is not looked for on the copy."
    ),
}
_MAP_SIZE = (3.9, 3.1)


def figures(data: xr.Dataset) -> dict[str, Figure]:
    rules = list(zip(data.rule.values, data.rule_gamma.values, data.rule_eta.values, strict=True))
    plane = RuleMap(data.diverged, data.get("chaotic"), rules)
    shuffled = data.get("shuffled_diverged")
    return {
        "maps": _maps(data, plane),
        **null_plots.figures(data, named(data), nulls.HALLMARKS),
        **(
            {}
            if shuffled is None
            else {"null_maps": _null_maps(data, plane, RuleMap(shuffled, None, rules))}
        ),
        "named_rules": _named_rules(data),
        "learning_speed": _learning_speed(data, plane),
    }


def _maps(data: xr.Dataset, plane: RuleMap) -> Figure:
    figure, axes = style.panels(2, 3, _MAP_SIZE)
    lag, illusion = plane.mean(data.lag), plane.mean(data.illusion)
    plane.draw(axes[0, 0], lag, "Progressive differentiation", "lag (epochs)", **bulk(lag))

    levels = data.sizes["level"]
    steps = BoundaryNorm(np.arange(max(levels, 2) + 1) - 0.5, SEQUENTIAL.N)
    # The authors' count takes oscillations and slight bends for stages, so it is for their figure.
    counted = "plateaus" if nulls.on_papers_task(data) or "stages" not in data else "stages"
    counts = plane.mean(data[counted])
    plane.draw(axes[0, 1], counts, "Stage-like transitions", counted, steps, ticks=range(levels))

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


def _null_maps(data: xr.Dataset, plane: RuleMap, null: RuleMap) -> Figure:
    figure, axes = style.panels(2, len(nulls.HALLMARKS), (3.4, 2.9))
    for (top, bottom), (name, label) in zip(axes.T, nulls.HALLMARKS.items(), strict=True):
        own, shuffled = plane.mean(data[name]), null.mean(data[f"shuffled_{name}"])
        both = np.stack([own, shuffled])
        scale = _counts(both) if name == "stages" else bulk(both)
        plane.draw(top, own, "This task", label, **scale)
        null.draw(bottom, shuffled, "One shuffled table", label, **scale)
    plane.legend(figure)
    return figure


def _counts(values: np.ndarray) -> dict[str, Any]:
    """A colour for each whole number."""
    counts = range(max(round(np.nanmax(values, initial=1)), 1) + 1)
    norm = BoundaryNorm(np.arange(len(counts) + 1) - 0.5, SEQUENTIAL.N)
    return {"norm": norm, "ticks": counts[:: 1 + len(counts) // 9]}


def _learning_speed(data: xr.Dataset, plane: RuleMap) -> Figure:
    figure, axes = style.panels(1, 2 + ("stages" in data), _MAP_SIZE)
    if "stages" in data:  # Results of version 0.1 lack them.
        stages = plane.mean(data.stages)
        plane.draw(axes[0, 2], stages, "Flat stages", "stages", **_counts(stages))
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
