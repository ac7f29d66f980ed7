"""The geometry of the hidden codes that the rules learn."""

from featjax import Experiment
from featjax.studies.rule_geometry.compute import plan
from featjax.studies.rule_geometry.drawing import CAPTIONS, figures
from featjax.studies.rule_geometry.verdicts import claims, tables

experiment = Experiment(plan, claims, figures, captions=CAPTIONS, tables=tables)
