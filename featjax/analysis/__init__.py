"""Measures of learning and of representations. They take arrays and know no network."""

from featjax.analysis.curves import illusion, lag, onsets, plateaus, stages
from featjax.analysis.decoding import Decoding, decode
from featjax.analysis.embedding import Embedding, mds
from featjax.analysis.geometry import behaviour_correlation, inductive_projection, similarity_matrix
from featjax.analysis.modes import Modes, coupling, decompose, mode_weights
from featjax.analysis.resampling import bootstrap_stimuli
from featjax.analysis.similarity import cka, compare_rdms, pairwise, rdm, rsa
from featjax.analysis.statistics import Interval, bootstrap_runs
from featjax.analysis.variance import variance_explained

__all__ = [
    "Decoding",
    "Embedding",
    "Interval",
    "Modes",
    "behaviour_correlation",
    "bootstrap_runs",
    "bootstrap_stimuli",
    "cka",
    "compare_rdms",
    "coupling",
    "decode",
    "decompose",
    "illusion",
    "inductive_projection",
    "lag",
    "mds",
    "mode_weights",
    "onsets",
    "pairwise",
    "plateaus",
    "rdm",
    "rsa",
    "similarity_matrix",
    "stages",
    "variance_explained",
]
