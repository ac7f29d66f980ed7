"""An easy feature against a harder, more predictive one."""

from featjax import Experiment
from featjax.studies.binary_tradeoff.compute import plan
from featjax.studies.binary_tradeoff.drawing import CAPTIONS, figures
from featjax.studies.binary_tradeoff.verdicts import claims

experiment = Experiment(plan, claims, figures, captions=CAPTIONS)
