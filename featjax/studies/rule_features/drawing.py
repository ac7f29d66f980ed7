"""Maps over the space of rules, and the named rules' curves."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from featjax.plots import charts, style
from featjax.plots.rule_maps import DIVERGING, RuleMap
from featjax.studies.binary.mlps import FEATURES
from featjax.studies.rule_features.compute import EQUAL, MATCHED, named_rules
from featjax.studies.rule_features.verdicts import lead

_ROWS = (
    "Means over seeds and predictivities. The top row is after equal steps. In the bottom row, "
    "whichever of the rule and gradient descent (GD) fits better is taken back to the other's "
    "training accuracy. A dot marks a difference whose 95% interval over seeds excludes zero."
)
CAPTIONS = {
    "preference": f"Which feature each rule uses. {_ROWS}",
    "reliance": f"How often the answer follows each feature, when the two are independent. {_ROWS}",
    "representation": f"Each feature in the last hidden layer. {_ROWS}",
    "named_rules": "The rules of the claims, with 95% intervals over seeds.",
}
_MAP_SIZE = (3.3, 2.6)


def figures(data: xr.Dataset) -> dict[str, Figure]:
    rules = {"gradient descent": (0.0, 0.0), **named_rules(data.attrs["focus_eta"])}
    plane = RuleMap(data.diverged.any("easy"), None, [(name, *at) for name, at in rules.items()])
    means = data.mean("easy", skipna=False)
    maps = _Maps(plane, means.sel(comparison=EQUAL), means.sel(comparison=MATCHED))
    return {
        "preference": maps.preference(),
        "reliance": maps.reliance(),
        "representation": maps.representation(),
        "named_rules": _named_rules(data, rules),
    }


def _limit(*arrays: xr.DataArray) -> float:
    return max(0.01, *(np.nan_to_num(np.abs(each.mean("seed"))).max() for each in arrays))


@dataclass(frozen=True)
class _Maps:
    plane: RuleMap
    equal: xr.Dataset
    matched: xr.Dataset

    def _level(self, ax: Axes, values: xr.DataArray, title: str, label: str, low: float) -> None:
        self.plane.draw(ax, self.plane.mean(values), title, label, Normalize(low, 1))

    def _change(self, ax: Axes, values: xr.DataArray, title: str, label: str, limit: float) -> None:
        norm = Normalize(-limit, limit)
        self.plane.draw(ax, self.plane.mean(values), title, label, norm, DIVERGING)
        _, low, high = charts.intervals(values.transpose("eta", "gamma", "seed"), "seed")
        self.plane.dots(ax, (low > 0) | (high < 0))

    def _beyond_descent(self, name: str) -> xr.DataArray:
        return self.matched[name] - self.matched[f"reference_{name}"]

    def preference(self) -> Figure:
        figure, axes = style.panels(2, 4, _MAP_SIZE)
        fit, use, switch, alike = axes.T
        self._level(fit[0], self.equal.train_accuracy, "Fit", "training accuracy", 0.5)
        self._level(switch[0], self.equal.switch, "Switch to easy", "its predictivity", 0.5)
        gap, later = map(self._beyond_descent, ("train_accuracy", "switch"))
        self._change(
            fit[1], gap, "Fit less GD's, matched", "training accuracy", max(_limit(gap), 0.1)
        )
        self._change(switch[1], later, "Switch less GD's, matched", "predictivity", _limit(later))
        leads = [lead(each, "reliance") for each in (self.equal, self.matched)]
        for row, (data, when) in enumerate([(self.equal, ""), (self.matched, ", matched")]):
            title = f"Preference less GD's{when}"
            self._change(use[row], leads[row], title, "hard ← reliance → easy", _limit(*leads))
            self._level(alike[row], data.similarity, f"Similarity to GD{when}", "RSA", 0)
        self.plane.legend(figure, "never switches")
        return figure

    def reliance(self) -> Figure:
        figure, axes = style.panels(2, 2, (3.9, 2.8))
        change = self._beyond_descent("reliance")
        for (top, bottom), feature in zip(axes.T, FEATURES, strict=True):
            self._level(
                top, self.equal.reliance.sel(feature=feature), feature.title(), "reliance", 0.5
            )
            title = f"{feature.title()} less GD's, matched"
            self._change(bottom, change.sel(feature=feature), title, "reliance", _limit(change))
        self.plane.legend(figure, None)
        return figure

    def representation(self) -> Figure:
        figure, axes = style.panels(2, 4, _MAP_SIZE)
        labels = {"decodability": "decodability", "variance_explained": "share of variance"}
        for half, (name, label) in zip(np.hsplit(axes, 2), labels.items(), strict=True):
            changes = {
                "less untrained": self.equal[name] - self.equal[f"untrained_{name}"],
                "less GD's, matched": self._beyond_descent(name),
            }
            for row, (against, change) in zip(half, changes.items(), strict=True):
                for panel, feature in zip(row, FEATURES, strict=True):
                    title = f"{feature.title()} {against}"
                    self._change(panel, change.sel(feature=feature), title, label, _limit(change))
        self.plane.legend(figure, None)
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
            charts.mean_curve(
                panel, values.sel(gamma=g, eta=e), "easy", "seed", label=rule, color=c
            )
            for (rule, (g, e)), c in zip(rules.items(), colours, strict=True)
        ]
        panel.set(title=f"At {name}", xlabel="predictivity of the easy feature", ylabel=label)
    charts.baseline(axes[1], 0, "no preference")
    charts.legend(figure, keys)
    return figure
