"""Maps over the space of rules, and the named rules' curves."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from featjax.report import plots, style
from featjax.report.rule_map import DIVERGING, RuleMap
from featjax.studies.binary.setup import FEATURES
from featjax.studies.rule_features.compute import COMPARISONS, EQUAL, MATCHED, named_rules
from featjax.studies.rule_features.verdicts import lead

_MEANS = "Means over seeds and predictivities. "
CAPTIONS = {
    "preference": (
        f"Which feature each rule uses, against gradient descent (GD). {_MEANS}Below, whichever of "
        "the two fits better is taken back to the other's training accuracy. A dot marks a cell "
        "whose 95% interval over seeds excludes zero."
    ),
    "reliance": f"How often the answer follows each feature, when they are independent. {_MEANS}",
    "representation": (
        f"Each feature in the last hidden layer, less its value in the untrained network. {_MEANS}"
        "Dots mark 95% intervals that exclude zero."
    ),
    "named_rules": "The rules of the claims, with 95% intervals over seeds.",
}
_MAP_SIZE = (3.3, 2.6)


def figures(data: xr.Dataset) -> dict[str, Figure]:
    rules = {"gradient descent": (0.0, 0.0), **named_rules(data.attrs["focus_eta"])}
    plane = RuleMap(data.diverged.any("easy"), None, [(name, *at) for name, at in rules.items()])
    means = data.mean("easy", skipna=False)
    return {
        "preference": _preference(means, plane),
        "reliance": _reliance(means, plane),
        "representation": _representation(means, plane),
        "named_rules": _named_rules(data, rules),
    }


def _change(
    plane: RuleMap, axes: Axes, values: xr.DataArray, title: str, label: str, limit: float
) -> None:
    plane.draw(axes, plane.mean(values), title, label, Normalize(-limit, limit), DIVERGING)
    _, low, high = plots.intervals(values.transpose("eta", "gamma", "seed"), "seed")
    plane.dots(axes, (low > 0) | (high < 0))


def _limit(values: xr.DataArray) -> float:
    return max(np.nan_to_num(np.abs(values.mean("seed"))).max(), 0.01)


def _range(values: xr.DataArray, high: float = 1.0) -> Normalize:
    return Normalize(np.nanmin(values.mean("seed"), initial=high - 0.05), high)


def _preference(data: xr.Dataset, plane: RuleMap) -> Figure:
    figure, axes = style.panels(2, 4, _MAP_SIZE)
    bias = lead(data, "reliance")
    for (fit, use, switch, alike), name in zip(axes, COMPARISONS, strict=True):
        own = data.sel(comparison=name)
        title = f"Fit, at {name}"
        plane.draw(
            fit,
            plane.mean(own.train_accuracy),
            title,
            "training accuracy",
            _range(data.train_accuracy),
        )
        _change(
            plane,
            use,
            bias.sel(comparison=name),
            "Preference, less GD's",
            "hard ← reliance → easy",
            _limit(bias),
        )
        title = "Switch to the easy feature"
        plane.draw(switch, plane.mean(own.switch), title, "its predictivity", Normalize(0.5, 1))
        plane.draw(
            alike, plane.mean(own.similarity), "Similarity to GD", "RSA", _range(data.similarity)
        )
    plane.legend(figure, "never switches")
    return figure


def _reliance(data: xr.Dataset, plane: RuleMap) -> Figure:
    figure, axes = style.panels(2, 2, (3.9, 2.8))
    for (row, column), panel in np.ndenumerate(axes):
        values = plane.mean(data.reliance.isel(comparison=row, feature=column))
        title = f"The {FEATURES[column]} feature, at {COMPARISONS[row]}"
        plane.draw(panel, values, title, "reliance", Normalize(0.5, 1))
    plane.legend(figure, None)
    return figure


def _representation(data: xr.Dataset, plane: RuleMap) -> Figure:
    figure, axes = style.panels(2, 4, _MAP_SIZE)
    labels = {
        "decodability": "change in decodability",
        "variance_explained": "change in share of variance",
    }
    for half, (name, label) in zip(np.hsplit(axes, 2), labels.items(), strict=True):
        change = data[name] - data[f"untrained_{name}"]
        for (row, column), panel in np.ndenumerate(half):
            title = f"{FEATURES[column].title()}, at {COMPARISONS[row]}"
            _change(
                plane,
                panel,
                change.isel(comparison=row, feature=column),
                title,
                label,
                _limit(change),
            )
    plane.legend(figure, None)
    return figure


def _named_rules(data: xr.Dataset, rules: dict[str, tuple[float, float]]) -> Figure:
    figure, (axes,) = style.panels(1, 3, (3.2, 2.6))
    use, equal = lead(data, "reliance"), data.sel(comparison=EQUAL)
    curves = {
        "training accuracy": equal.train_accuracy,
        "reliance on easy less hard": equal.reliance.sel(feature="easy")
        - equal.reliance.sel(feature="hard"),
        "the same, less gradient descent's": use.sel(comparison=MATCHED),
    }
    colours = "k", *style.COLOURS[:5]
    for panel, (label, values), name in zip(
        axes, curves.items(), (EQUAL, EQUAL, MATCHED), strict=True
    ):
        keys = [
            plots.mean_curve(panel, values.sel(gamma=g, eta=e), "easy", "seed", label=rule, color=c)
            for (rule, (g, e)), c in zip(rules.items(), colours, strict=True)
        ]
        panel.set(title=f"At {name}", xlabel="predictivity of the easy feature", ylabel=label)
    plots.baseline(axes[1], 0, "no preference")
    plots.legend(figure, keys)
    return figure
