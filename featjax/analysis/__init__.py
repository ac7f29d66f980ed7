"""Measures of learning and of representations. They take arrays and know no network."""

from featjax.analysis.crossnobis_distance import crossnobis
from featjax.analysis.curves import illusion, lag, onsets, plateaus, stages
from featjax.analysis.decoding import Decoding, decode
from featjax.analysis.embedding import Embedding, mds
from featjax.analysis.encoding import encode
from featjax.analysis.evaluation import Ceiling, evaluate, noise_ceiling
from featjax.analysis.geometry import behaviour_correlation, inductive_projection, similarity_matrix
from featjax.analysis.modes import Modes, coupling, decompose, mode_weights
from featjax.analysis.procrustes_distance import procrustes
from featjax.analysis.resampling import bootstrap_stimuli
from featjax.analysis.similarity import cka, compare_rdms, pairwise, rdm, rsa
from featjax.analysis.uncertainty import Interval, bootstrap_runs
from featjax.analysis.variance import variance_explained

__all__ = [
    "Ceiling",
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
    "crossnobis",
    "decode",
    "decompose",
    "encode",
    "evaluate",
    "illusion",
    "inductive_projection",
    "lag",
    "mds",
    "mode_weights",
    "noise_ceiling",
    "onsets",
    "pairwise",
    "plateaus",
    "procrustes",
    "rdm",
    "rsa",
    "similarity_matrix",
    "stages",
    "variance_explained",
]
