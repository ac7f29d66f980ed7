"""Enhancement and suppression of visual features by training."""

from featjax.studies.vision_suppression.compute import plan
from featjax.studies.vision_suppression.drawing import CAPTIONS, figures
from featjax.studies.vision_suppression.verdicts import claims

__all__ = ["CAPTIONS", "claims", "figures", "plan"]
