"""Figures in featjax's style. A function that takes `ax` draws there, or in a new figure."""

from featjax.plots.charts import curves, rdm
from featjax.plots.comparisons import comparison
from featjax.plots.layers import by_layer
from featjax.plots.maps import rule_map

__all__ = ["by_layer", "comparison", "curves", "rdm", "rule_map"]
