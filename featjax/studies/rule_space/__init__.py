"""Maps of the (γ, η) plane."""

from featjax.studies.rule_space.compute import plan
from featjax.studies.rule_space.drawing import CAPTIONS, figures
from featjax.studies.rule_space.verdicts import claims, tables

__all__ = ["CAPTIONS", "claims", "figures", "plan", "tables"]
