"""Measures of learning and of representations. They take arrays and know no network."""

from featjax.analysis.curves import illusion, lag, onsets, plateaus
from featjax.analysis.embedding import Embedding, mds
from featjax.analysis.geometry import behaviour_correlation, inductive_projection, similarity_matrix
from featjax.analysis.modes import Modes, coupling, decompose, mode_weights

__all__ = [
    "Embedding",
    "Modes",
    "behaviour_correlation",
    "coupling",
    "decompose",
    "illusion",
    "inductive_projection",
    "lag",
    "mds",
    "mode_weights",
    "onsets",
    "plateaus",
    "similarity_matrix",
]
