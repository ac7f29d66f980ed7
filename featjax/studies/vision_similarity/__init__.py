"""What makes two networks' representations alike."""

from featjax import Experiment
from featjax.studies.vision_similarity.compute import plan
from featjax.studies.vision_similarity.drawing import CAPTIONS, figures
from featjax.studies.vision_similarity.verdicts import claims

experiment = Experiment(plan, claims, figures, captions=CAPTIONS)
