"""How the named rules learn: modes, illusions, update norms and theory."""

from featjax import Experiment
from featjax.studies.rule_dynamics.compute import plan
from featjax.studies.rule_dynamics.drawing import CAPTIONS, figures
from featjax.studies.rule_dynamics.verdicts import claims, tables

experiment = Experiment(plan, claims, figures, captions=CAPTIONS, tables=tables)
