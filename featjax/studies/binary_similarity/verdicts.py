"""The statements of section 5 about the binary tasks.

Runs with one seed share their initial weights, so only different seeds are compared, and
intervals resample seeds rather than pairs.
"""

import itertools

import xarray as xr

from featjax.analysis import bootstrap_runs, statistics
from featjax.report.claims import Claim, claim

_MEASURES = {
    "correlation": ("Fig. 8", "RSA"),
    "euclidean": ("Fig. A.13", "Euclidean RSA"),
    "cka": ("Fig. A.13", "CKA"),
    "spearman": ("Section B.4", "Spearman RSA"),
}
_TASKS = ("unpredictive", "predictive", "multitask")


def claims(data: xr.Dataset) -> list[Claim]:
    shares = data.variance_explained.sel(condition="multitask")
    return [
        *(entry for measure in _MEASURES for entry in _similarity(data, measure)),
        claim(
            "easy_dominates_multitask",
            "Section 5",
            "The easy feature dominates the multi-task network's representation",
            "its share of the variance less the hard feature's",
            shares.sel(feature="easy") - shares.sel(feature="hard"),
            above=0,
        ),
        claim(
            "xor_solutions_disagree",
            "Fig. A.14",
            "Two exact solutions of XOR have opposed geometries",
            "the correlation of their Euclidean RDMs",
            data.xor_similarity,
            below=0,
            estimate=statistics.exactly,
        ),
    ]


def _similarity(data: xr.Dataset, measure: str) -> list[Claim]:
    source, name = _MEASURES[measure]

    def pairs(first: str, second: str) -> xr.DataArray:
        return data.similarity.sel(
            measure=measure, condition=first, other_condition=second, drop=True
        )

    def towards_easy(condition: str) -> xr.DataArray:
        return pairs(condition, "predictive") - pairs(condition, "unpredictive")

    same = sum(pairs(task, task) for task in _TASKS) / 3
    different = sum(itertools.starmap(pairs, itertools.combinations(_TASKS, 2))) / 3
    closer = "its similarity to the predictive task's runs less that to the unpredictive task's"
    statements = {
        "same_task_is_most_similar": (
            "runs of one task are more alike than runs of different tasks",
            "the difference between those means",
            same - different,
        ),
        "easy_is_more_consistent": (
            "runs agree more when the easy feature is predictive than when it is not",
            "the difference in similarity between runs",
            pairs("predictive", "predictive") - pairs("unpredictive", "unpredictive"),
        ),
        "multitask_resembles_easy": (
            "the multi-task network resembles one trained on the easy feature",
            closer,
            towards_easy("multitask"),
        ),
        "untrained_resembles_easy": (
            "the untrained network resembles one trained on the easy feature",
            closer,
            towards_easy("untrained"),
        ),
    }
    return [
        claim(
            f"{id}_{measure}",
            source,
            f"By {name}, {text}",
            what,
            values,
            above=0,
            estimate=bootstrap_runs,
        )
        for id, (text, what, values) in statements.items()
    ]
