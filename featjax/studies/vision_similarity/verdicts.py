"""The statements of section 5 about the visual tasks, by the first measure.

Unless a claim says otherwise, it pools layers and architectures, as Figure 7b does.
"""

import xarray as xr

from featjax import Claim, claim
from featjax.analysis import bootstrap_runs
from featjax.studies.vision.networks import UNTRAINED
from featjax.studies.vision_similarity import contrasts
from featjax.studies.vision_similarity.contrasts import PAPER, pooled, within

_SOURCES = {"trifeature": "Fig. 7", "navon": "Fig. A.11"}
# "Relatively high correlations", short of the highest.
_HIGH = 0.8


def claims(data: xr.Dataset) -> list[Claim]:
    data = data.isel(measure=0)
    found = [
        x for name in data.dataset.values for x in _of_dataset(data.similarity.sel(dataset=name))
    ]
    if "match" in data.dims and (data.match <= _HIGH).any():
        own = data.correlated_similarity.sel(match=slice(None, _HIGH)).isel(match=-1)
        same = own.target == own.other_target
        found.append(
            claim(
                "target_outweighs_correlate",
                "Fig. A.12",
                "Similarity follows the target feature, even when another is correlated with it",
                f"at a match of {own.match.item():g}, the same target's similarity less that of "
                "different targets",
                pooled(own, same) - pooled(own, ~same),
                above=0,
                estimate=bootstrap_runs,
            )
        )
    return found


def _of_dataset(similarity: xr.DataArray) -> list[Claim]:
    name = similarity.dataset.item()
    tasks, layers = contrasts.task_pairs(similarity), contrasts.layer_pairs(similarity)
    same, untrained, different = (pooled(similarity, mask) for mask in tasks.values())
    statements = {
        "same_task_is_most_similar": (
            "runs of one task are more alike than runs of different tasks",
            "the difference between those means",
            same - different,
        ),
        "untrained_is_closer_than_another_task": (
            "a trained network is closer to an untrained one than to one trained on another task",
            "the difference between those means",
            untrained - different,
        ),
    }
    for task in contrasts.tasks_of(similarity):
        if task == "texture" or (name, task) == ("navon", UNTRAINED):
            continue
        ours = within(similarity, task) - within(similarity, "texture")
        quoted = name == "trifeature" and task in PAPER
        paper = f" (the paper has {PAPER['texture'][0]} and {PAPER[task][0]})" if quoted else ""
        statements[f"texture_agrees_less_than_{task}"] = (
            f"texture runs agree less than {task} runs do{paper}",
            f"the similarity between {task} runs, less that between texture runs,",
            ours,
        )
    across_tasks = pooled(similarity, tasks["different tasks"] & layers.pop("same layer"))
    for kind, mask in layers.items():
        noun = kind.split()[-1].removesuffix("s")
        statements[f"task_outweighs_{noun}"] = (
            f"the task matters more than the {noun}",
            f"one task's similarity across {noun}s, less one layer's across tasks,",
            pooled(similarity, tasks["same task"] & mask) - across_tasks,
        )
    return [
        claim(
            f"{name}_{id}",
            _SOURCES[name],
            f"On {name.title()}, {text}",
            measure,
            values,
            above=0,
            estimate=bootstrap_runs,
        )
        for id, (text, measure, values) in statements.items()
    ]
