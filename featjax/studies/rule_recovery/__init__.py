"""What must be recorded to tell a learner's rule?"""

from featjax import Experiment
from featjax.studies.rule_recovery.compute import plan
from featjax.studies.rule_recovery.drawing import CAPTIONS, figures
from featjax.studies.rule_recovery.verdicts import claims, tables

experiment = Experiment(plan, claims, figures, captions=CAPTIONS, tables=tables)
