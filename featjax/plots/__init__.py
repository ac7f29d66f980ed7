"""Figures in featjax's style. A function that takes `ax` draws there, or in a new figure.

`COLOURS` is a palette that stays distinct under colour blindness. `DIVERGING` is the colour map
for signed values.
"""

from featjax.plots.charts import bars, curves, intervals, legend, matrix, mean_curve, rdm
from featjax.plots.comparisons import comparison, comparison_panels
from featjax.plots.results import by_layer
from featjax.plots.rule_maps import DIVERGING, RuleMap, rule_map
from featjax.plots.style import COLOURS, literal, number_text, panels, signed

__all__ = [
    "COLOURS",
    "DIVERGING",
    "RuleMap",
    "bars",
    "by_layer",
    "comparison",
    "comparison_panels",
    "curves",
    "intervals",
    "legend",
    "literal",
    "matrix",
    "mean_curve",
    "number_text",
    "panels",
    "rdm",
    "rule_map",
    "signed",
]
