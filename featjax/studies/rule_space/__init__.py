"""Maps of the (γ, η) plane."""

from featjax import Experiment
from featjax.studies.rule_space.compute import plan
from featjax.studies.rule_space.drawing import CAPTIONS, figures
from featjax.studies.rule_space.verdicts import claims, tables

experiment = Experiment(plan, claims, figures, captions=CAPTIONS, tables=tables)
