"""Representational similarity between Binary Features models."""

from featjax.studies.binary_similarity.compute import plan
from featjax.studies.binary_similarity.drawing import CAPTIONS, figures
from featjax.studies.binary_similarity.verdicts import claims

__all__ = ["CAPTIONS", "claims", "figures", "plan"]
