"""Which of two redundant features a network learns."""

from featjax.studies.vision_redundancy.compute import plan
from featjax.studies.vision_redundancy.drawing import CAPTIONS, figures
from featjax.studies.vision_redundancy.verdicts import claims

__all__ = ["CAPTIONS", "claims", "figures", "plan"]
