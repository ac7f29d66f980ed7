"""One hidden layer against two, with settling dynamics."""

from featjax.studies.rule_depth.compute import plan
from featjax.studies.rule_depth.drawing import CAPTIONS, figures
from featjax.studies.rule_depth.verdicts import claims, tables

__all__ = ["CAPTIONS", "claims", "figures", "plan", "tables"]
