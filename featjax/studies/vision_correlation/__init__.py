"""What becomes of a feature that is correlated with the target."""

from featjax.studies.vision_correlation.compute import plan
from featjax.studies.vision_correlation.drawing import CAPTIONS, figures
from featjax.studies.vision_correlation.verdicts import claims

__all__ = ["CAPTIONS", "claims", "figures", "plan"]
