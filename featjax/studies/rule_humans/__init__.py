"""Which rule, at which stage of learning, is most like people?"""

from featjax import Experiment
from featjax.studies.rule_humans.compute import plan
from featjax.studies.rule_humans.drawing import CAPTIONS, figures
from featjax.studies.rule_humans.verdicts import claims, tables

experiment = Experiment(plan, claims, figures, captions=CAPTIONS, tables=tables)
