"""Figures in featjax's style. Each function draws in `ax`, or in a new figure, and returns it."""

from featjax.plots.charts import curves, rdm
from featjax.plots.comparisons import comparison
from featjax.plots.maps import rule_map

__all__ = ["comparison", "curves", "rdm", "rule_map"]
