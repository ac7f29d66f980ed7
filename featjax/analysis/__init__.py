"""Measures of learning and of representations. They take arrays and know no network."""

from featjax.analysis.curves import illusion, lag, onsets, plateaus
from featjax.analysis.geometry import behaviour_correlation, inductive_projection, similarity_matrix
from featjax.analysis.modes import Modes, decompose

__all__ = [
    "Modes",
    "behaviour_correlation",
    "decompose",
    "illusion",
    "inductive_projection",
    "lag",
    "onsets",
    "plateaus",
    "similarity_matrix",
]
