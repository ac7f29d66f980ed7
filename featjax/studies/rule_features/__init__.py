"""Whether the learning rule changes which feature a network uses. An extension of the papers."""

from featjax import Experiment
from featjax.studies.rule_features.compute import plan
from featjax.studies.rule_features.drawing import CAPTIONS, figures
from featjax.studies.rule_features.verdicts import claims

experiment = Experiment(plan, claims, figures, captions=CAPTIONS)
