"""How the named rules learn: modes, illusions, update norms and theory."""

from featjax.studies.rule_dynamics.compute import plan
from featjax.studies.rule_dynamics.drawing import CAPTIONS, figures
from featjax.studies.rule_dynamics.verdicts import claims, tables

__all__ = ["CAPTIONS", "claims", "figures", "plan", "tables"]
