"""The geometry of the hidden codes that the rules learn."""

from featjax.studies.rule_geometry.compute import plan
from featjax.studies.rule_geometry.drawing import CAPTIONS, figures
from featjax.studies.rule_geometry.verdicts import claims, tables

__all__ = ["CAPTIONS", "claims", "figures", "plan", "tables"]
