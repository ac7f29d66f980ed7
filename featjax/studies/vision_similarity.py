"""What makes two networks' representations alike: the statements of section 5 on the visual tasks.

Claims use the first measure. Unless one says otherwise, it pools layers and architectures, as
Figure 7b does. Networks with one run number share their initial weights and their split, so they
are never compared with each other.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from ml_collections import ConfigDict

import featjax
from featjax import (
    Claim,
    Experiment,
    InputError,
    Job,
    Plan,
    Workload,
    analysis,
    claim,
    plots,
    require,
)
from featjax.datasets import Images
from featjax.studies.common import Chunk, Sweep, charts, counted, pooling, vision
from featjax.studies.common.decodings import effect_text, feature_colours
from featjax.studies.common.vision import VisionTraining, matches_from
from featjax.studies.common.vision_data import DATASETS, UNTRAINED, Condition, VisionData

_DIMS = ("task", "run", "layer")
_OTHER_DIMS = tuple(f"other_{dim}" for dim in _DIMS)
_SAMPLE_STIMULI = 500
_TRIFEATURE_COMBINATIONS = 1000
# What results call a dataset of the user's.
_OWN = "own"
# Section 5: similarity between two Trifeature runs, and its 95% interval.
PAPER = {
    "texture": (0.408, 0.394, 0.420),
    "shape": (0.624, 0.615, 0.632),
    UNTRAINED: (0.619, 0.542, 0.702),
}
_SOURCES = {"trifeature": "Fig. 7", "navon": "Fig. A.11"}
# "Relatively high correlations", short of the highest.
_HIGH = 0.8
_VIEWS = (
    "Left, by the kind of pair; right, for every two tasks, over all layers and architectures. "
    "Only different runs are compared, and the 95% intervals are over runs."
)
CAPTIONS = {
    "trifeature": f"Similarity between networks on Trifeature (Fig. 7). {_VIEWS}",
    "navon": f"Similarity between networks on Navon (Fig. A.11). {_VIEWS}",
    _OWN: f"Similarity between networks on your dataset. {_VIEWS}",
    "paper": "Similarity between two runs of one Trifeature task, beside the paper's values.",
    "correlations": (
        "Similarity of one layer between runs, when both features of a pair match this often and "
        "either is the target (Fig. A.12)."
    ),
    "measures": "Mean similarity for every two tasks, by each measure.",
}
_MEASURES = {
    "correlation": "RSA",
    "euclidean": "Euclidean RSA",
    "spearman": "Spearman RSA",
    "cka": "linear CKA",
}


@dataclass(frozen=True)
class Panel:
    """Representations are in the order (task, run, architecture and layer).

    Attributes:
      trainings: one for each architecture.
      tasks: each is learned in every run, on that run's split.
    """

    trainings: Sequence[VisionTraining]
    tasks: Sequence[Condition]
    runs: int
    stimuli: Images
    measures: Sequence[str]

    def networks(self) -> Iterator[tuple[VisionTraining, Condition]]:
        for task, run, training in itertools.product(self.tasks, range(self.runs), self.trainings):
            yield training, task._replace(split=run, run=run)

    def models(self) -> dict[Path, tuple[VisionTraining, Condition]]:
        """The trained networks, by their place in the store."""
        trained = (network for network in self.networks() if network[1].target != UNTRAINED)
        return {training.stored_path(task): (training, task) for training, task in trained}

    @property
    def widths(self) -> list[int]:
        return [units for training, _ in self.networks() for units in training.units.values()]

    def job(self) -> Job:
        dims = {"similarity": ("measure", *_DIMS, *_OTHER_DIMS), "val_accuracy": _DIMS}
        return pooling(Job({"panel": [0]}, self._work, 1, dims), self.runs).then(self._label)

    def _work(self, _: Chunk) -> Chunk:
        accuracies: list[float] = []

        def representations() -> Iterator[np.ndarray | None]:
            images = np.asarray(self.stimuli)
            for training, task in self.networks():
                # The control has fresh weights in every run, even beside a pretrained model.
                source = replace(training, start=None) if task.target == UNTRAINED else training
                network, history = source.network(task)
                by_layer = network.activations(images, list(training.units)) if network else {}
                accuracies.extend([np.fmax.reduce(history["val_accuracy"])] * len(training.units))
                yield from (by_layer.pop(layer, None) for layer in training.units)

        folder = self.trainings[0].cache
        folder.mkdir(parents=True, exist_ok=True)
        matrices = featjax.compare_layers(representations(), self.measures, folder)
        shape = len(self.tasks), self.runs, sum(len(training.units) for training in self.trainings)
        return {
            "similarity": matrices.reshape(1, len(self.measures), *shape, *shape),
            "val_accuracy": np.reshape(accuracies, (1, *shape)),
        }

    def _label(self, data: xr.Dataset) -> xr.Dataset:
        layers = [
            f"{candidate.attrs['architecture']} {x}"
            for candidate in self.trainings
            for x in candidate.units
        ]
        labels = [[task.target for task in self.tasks], np.arange(self.runs), layers]
        coords = dict(zip((*_DIMS, *_OTHER_DIMS), 2 * labels, strict=True))
        data = data.isel(panel=0, drop=True).drop_attrs()
        return data.assign_coords({**coords, "measure": list(self.measures)})

    def disk_bytes(self) -> float:
        """Every layer's activations, and for Spearman's correlation its ranked RDM."""
        count = len(self.stimuli)
        ranked = len(self.widths) * ("spearman" in self.measures)
        return 4 * count * sum(self.widths) + 2 * count**2 * ranked

    def memory_bytes(self) -> float:
        """While one network sees the images, or else while all are compared."""
        one = max(sum(training.units.values()) for training in self.trainings)
        showing = np.prod(self.stimuli.shape, dtype=float) + 5 * len(self.stimuli) * one
        # Small layers are held in float64, and the rest are read in blocks.
        count = len(self.stimuli)
        small = sum(count * units for units in self.widths if count * units <= 2**24)
        comparing = 8 * small + 4e8 + 22 * count**2 * ("spearman" in self.measures)
        return max(showing, comparing) + 3e8

    def seconds(self, rates: Callable[[VisionTraining], vision.Rates]) -> float:
        """The time to extract and to compare. Comparing grows with the square of the stimuli."""
        count = len(self.stimuli)
        extracting = sum(rates(training).to_extract(count) for training, _ in self.networks())
        layers = tuple(units for training in self.trainings for units in training.units.values())
        sample = min(count, _SAMPLE_STIMULI)
        comparing = _comparing_seconds(sample, layers, tuple(self.measures)) * (count / sample) ** 2
        return extracting + comparing * len(self.tasks) * self.runs


@functools.cache
def _comparing_seconds(stimuli: int, layers: tuple[int, ...], measures: tuple[str, ...]) -> float:
    arrays = [np.random.default_rng(0).random((stimuli, units), np.float32) for units in layers]
    return vision.seconds_of(lambda: featjax.compare_layers(arrays, measures), workers=1)


def plan(config: ConfigDict) -> Plan:
    listed = (
        [config["dataset"]]
        if config["dataset"]
        else [
            require.choice("dataset in datasets", name, DATASETS)
            for name in _names_in(config, "datasets")
        ]
    )
    kinds = _names_in(config, "architectures")
    measures = [
        require.choice("measure", name, _MEASURES) for name in _names_in(config, "measures")
    ]
    runs = require.integer("runs", config["runs"], 2, 1000)
    loaded = (VisionData.of({**config, "dataset": name}) for name in listed)
    datasets = {data.name if data.is_papers else _OWN: data for data in loaded}
    trainings = {
        (name, kind): VisionTraining.of({**config, "architecture": kind}, data)
        for name, data in datasets.items()
        for kind in kinds
    }
    stimuli = {name: _stimuli(config, data) for name, data in datasets.items()}

    def panel(name: str, kinds: list[str], tasks: list[Condition]) -> Panel:
        return Panel(
            [trainings[name, kind] for kind in kinds], tasks, runs, stimuli[name], measures
        )

    uncorrelated = {
        name: panel(name, kinds, [Condition(target, 0) for target in (UNTRAINED, *data.features)])
        for name, data in datasets.items()
    }
    correlated = {
        (kind, p): panel(name, [kind], [Condition(a, 0, b, p) for a, b in (pair, pair[::-1])])
        for name, data in datasets.items()
        if name != "navon"
        for pair in data.pairs("pair", [config["pair"]])
        for kind in kinds
        for p in matches_from(config, trainings[name, kind], [pair])
    }
    # Sweeps name folders, so a user's architecture goes by its number.
    panels = uncorrelated | {
        f"match_{p!r}_architecture_{kinds.index(kind)}": compared
        for (kind, p), compared in correlated.items()
    }
    tasks = [task for compared in panels.values() for _, task in compared.networks()]
    image_digests = {name: data.digest(tasks, stimuli[name]) for name, data in datasets.items()}
    digests = dict.fromkeys(
        image_digests[name] + x.code_digest for (name, _), x in trainings.items()
    )
    models = {
        path: model for compared in panels.values() for path, model in compared.models().items()
    }
    queue = list(models.values())
    first = next(iter(datasets))
    cache = trainings[first, kinds[0]].cache
    training_bytes = max(training.training_bytes() for training in trainings.values())

    def train(cells: Chunk) -> Chunk:
        training, task = queue[cells["model"].item()]
        return {"trained": np.array([training.network(task)[0] is not None])}

    queued = vision.model_job({"model": range(len(queue))}, train, working_bytes=training_bytes)
    comparisons = {name: compared.job() for name, compared in panels.items()}
    jobs = {"models": pooling(queued, runs), **comparisons}  # A model's number depends on the runs.

    def compute(sweep: Sweep) -> xr.Dataset:
        sweep("models", jobs["models"])
        done = sweep(comparisons)
        data = _stack({name: done.pop(name) for name in datasets})
        if correlated:
            data = data.merge(_by_match(data, dict(zip(correlated, done.values(), strict=True))))
        attrs = {key: trainings[first, kinds[0]].attrs[key] for key in ("rule", "papers_task")}
        for name, images in stimuli.items():
            attrs |= {f"{name}_stimuli": len(images), f"{name}_image_size": images.dataset.size}
        if _OWN in datasets:
            attrs["own_dataset"] = datasets[_OWN].name
        layers = [kind for kind in kinds for _ in trainings[first, kind].units]
        return data.assign_coords(architecture=("layer", layers)).assign_attrs(attrs)

    def cache_bytes(missing: list[tuple[VisionTraining, Condition]], left: list[Panel]) -> float:
        kept = sum(training.architecture.weight_bytes for training, _ in missing)
        checkpoints = max((vision.store_bytes(training, 1) for training, _ in missing), default=0)
        return kept + max([checkpoints, *(compared.disk_bytes() for compared in left)])

    def workload(finished: Mapping[str, np.ndarray]) -> Workload:
        left = [compared for name, compared in panels.items() if not finished[name].all()]
        needed = {path for compared in left for path in compared.models()}
        missing = [models[path] for path in needed if not path.exists()]
        workers = jobs["models"].workers
        rates = {id(training): vision.Rates(training, workers) for training in trainings.values()}
        seconds = sum(rates[id(training)].to_train(task) for training, task in missing)
        seconds += sum(compared.seconds(lambda training: rates[id(training)]) for compared in left)
        counts = {"models": (len(models), len(models) - len(missing)), "decoders": (0, 0)}
        shared = {
            path: rates[id(training)].of_model(task, path in needed and not path.exists())
            for path, (training, task) in models.items()
        }
        return Workload(counts, seconds, cache_bytes(missing, left), workers, shared)

    def check() -> None:
        missing = [model for path, model in models.items() if not path.exists()]
        require.room(cache, cache_bytes(missing, list(panels.values())))

    largest = max(len(compared.widths) for compared in panels.values())
    size = 8 * len(measures) * (len(datasets) * largest**2 + 4 * len(correlated) * largest * runs)
    shown = " and ".join(
        f"{len(images):,} {datasets[name].name}" for name, images in stimuli.items()
    )
    return Plan(
        summary=f"{counted(len(models), 'model')} in {runs} runs, compared on {shown} images",
        result_bytes=size + 5000,
        memory_bytes=4 * size + max(training_bytes, *(x.memory_bytes() for x in panels.values())),
        digest="".join(digests),
        compute=compute,
        jobs=jobs,
        workload=workload,
        check=check,
    )


def _stimuli(config: ConfigDict, data: VisionData) -> Images:
    """The images that all networks are shown."""
    like = data.name if data.is_papers else "trifeature"
    renders = require.integer(f"probe_renders.{like}", config["probe_renders"][like], 1, 10_000)
    if data.is_papers:
        return data.dataset.images(renders)
    count = renders * _TRIFEATURE_COMBINATIONS
    renders = min(math.ceil(count / len(data.dataset.combinations())), 10_000)
    items = data.dataset.images(renders).items
    rows = np.random.default_rng(data.dataset.seed).permutation(len(items))[:count]
    return Images(data.dataset, items[np.sort(rows)])


def _names_in(config: ConfigDict, key: str) -> list[str]:
    if not config[key]:
        raise InputError(f"{key} is empty; give at least one.")
    require.distinct(key, config[key])
    return list(config[key])


def _stack(datasets: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Navon has no colour task, which is NaN."""
    tasks = max((dataset.task.values for dataset in datasets.values()), key=len)
    filled = [
        x.reindex(task=tasks, other_task=tasks).assign(has_task=("task", np.isin(tasks, x.task)))
        for x in datasets.values()
    ]
    return xr.concat(filled, "dataset").assign_coords(dataset=list(datasets))


def _by_match(data: xr.Dataset, panels: Mapping[tuple[str, float], xr.Dataset]) -> xr.Dataset:
    """Each layer against itself; NaN where an architecture was not trained at a match."""
    matches = sorted({match for _, match in panels})
    parts = []
    for (_, match), panel in panels.items():
        within_layers = panel.similarity.isel(
            other_layer=xr.Variable("layer", range(panel.sizes["layer"]))
        )
        within_layers = within_layers.drop_vars("other_layer").expand_dims(match=[match])
        parts.append(within_layers.reindex(match=matches, layer=data.layer))
    whole = functools.reduce(xr.DataArray.fillna, parts)
    return whole.rename(task="target", other_task="other_target").to_dataset(
        name="correlated_similarity"
    )


def tasks_of(similarity: xr.DataArray) -> list[str]:
    """The tasks that this dataset has."""
    return similarity.task.values[similarity.has_task.values].tolist()


def _title(data: xr.Dataset, name: str) -> str:
    return plots.literal(data.attrs["own_dataset"]) if name == _OWN else name.title()


def _colours(data: xr.Dataset) -> dict[str, str]:
    return {UNTRAINED: "#999"} | feature_colours(data.task.values[1:])


def task_pairs(data: xr.DataArray) -> dict[str, xr.DataArray]:
    trained = (data.task != UNTRAINED) & (data.other_task != UNTRAINED)
    return {
        "same task": trained & (data.task == data.other_task),
        "trained and untrained": (data.task == UNTRAINED) != (data.other_task == UNTRAINED),
        "different tasks": trained & (data.task != data.other_task),
    }


def layer_pairs(data: xr.DataArray) -> dict[str, xr.DataArray]:
    """The kinds of pair that this run has."""
    first, other = (
        xr.DataArray(data.architecture.values, dims=dim) for dim in ("layer", "other_layer")
    )
    kinds = {
        "same layer": data.layer == data.other_layer,
        "different layers": (data.layer != data.other_layer) & (first == other),
        "different architectures": first != other,
    }
    return {name: mask for name, mask in kinds.items() if mask.any()}


def mean_by_runs(similarity: xr.DataArray, mask: xr.DataArray | bool = True) -> xr.DataArray:
    """The mean over everything but the runs, where `mask` is true."""
    others = [dim for dim in similarity.dims if dim not in ("run", "other_run")]
    return similarity.where(mask).mean(others).transpose("run", "other_run")


def within_task(
    similarity: xr.DataArray, task: str, mask: xr.DataArray | bool = True
) -> xr.DataArray:
    """Between runs of one task."""
    return mean_by_runs(similarity.sel(task=task, other_task=task, drop=True), mask)


def _task_against(similarity: xr.DataArray) -> dict[str, xr.DataArray]:
    """By "layer" and "architecture": one task's similarity across those, minus one layer's across
    tasks."""
    tasks = task_pairs(similarity)
    layers = layer_pairs(similarity)
    across_tasks = mean_by_runs(similarity, tasks["different tasks"] & layers.pop("same layer"))
    return {
        kind.split()[-1].removesuffix("s"): mean_by_runs(similarity, tasks["same task"] & mask)
        - across_tasks
        for kind, mask in layers.items()
    }


def _target_effect(correlated: xr.DataArray) -> xr.DataArray:
    same = correlated.target == correlated.other_target
    return mean_by_runs(correlated, same) - mean_by_runs(correlated, ~same)


def claims(data: xr.Dataset) -> list[Claim]:
    if not data.attrs["papers_task"]:
        return []
    data = data.isel(measure=0).set_coords("has_task")
    judged = [
        x for name in data.dataset.values for x in _of_dataset(data.similarity.sel(dataset=name))
    ]
    if "match" in data.dims and (data.match <= _HIGH).any():
        correlated = data.correlated_similarity.sel(match=slice(None, _HIGH)).isel(match=-1)
        judged.append(
            claim(
                "target_outweighs_correlate",
                "Fig. A.12",
                "Similarity follows the target feature, even when another is correlated with it",
                f"at a match of {correlated.match.item():g}, the same target's similarity minus "
                "that of different targets",
                _target_effect(correlated),
                above=0,
                estimate=analysis.bootstrap_runs,
            )
        )
    return judged


def _of_dataset(similarity: xr.DataArray) -> list[Claim]:
    name = similarity.dataset.item()
    tasks = task_pairs(similarity)
    same, untrained, different = (mean_by_runs(similarity, mask) for mask in tasks.values())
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
    for task in tasks_of(similarity):
        if task == "texture" or (name, task) == ("navon", UNTRAINED):
            continue
        ours = within_task(similarity, task) - within_task(similarity, "texture")
        quoted = name == "trifeature" and task in PAPER
        paper = f" (the paper has {PAPER['texture'][0]} and {PAPER[task][0]})" if quoted else ""
        statements[f"texture_agrees_less_than_{task}"] = (
            f"texture runs agree less than {task} runs do{paper}",
            f"the similarity between {task} runs, minus that between texture runs,",
            ours,
        )
    for noun, values in _task_against(similarity).items():
        statements[f"task_outweighs_{noun}"] = (
            f"the task matters more than the {noun}",
            f"one task's similarity across {noun}s, minus one layer's across tasks,",
            values,
        )
    return [
        claim(
            f"{name}_{id}",
            _SOURCES[name],
            f"On {name.title()}, {text}",
            measure,
            values,
            above=0,
            estimate=analysis.bootstrap_runs,
        )
        for id, (text, measure, values) in statements.items()
    ]


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    """What the claims measure, where the paper claims nothing."""
    if data.attrs["papers_task"]:
        return {}
    data = data.isel(measure=0).set_coords("has_task")
    rows = [
        (name, label, values)
        for name in data.dataset.values
        for label, values in _effects(data.similarity.sel(dataset=name)).items()
    ]
    for match in data.match.values if "match" in data.dims else ():
        correlated = data.correlated_similarity.sel(match=match)
        label = f"at a match of {match:g}: the same target, minus different targets"
        rows.append(
            (data.dataset.values[data.dataset != "navon"][0], label, _target_effect(correlated))
        )
    table = pd.DataFrame(
        [
            (
                data.attrs.get(f"{name}_dataset", name),
                label,
                effect_text(analysis.bootstrap_runs(values), most=2, least=-2),
            )
            for name, label, values in rows
        ],
        columns=["dataset", "networks", "similarity"],
    )
    measure = _MEASURES[data.measure.item()]
    return {f"{measure}: means over {data.sizes['run']} runs [95% interval]": table}


def _effects(similarity: xr.DataArray) -> dict[str, xr.DataArray]:
    tasks = task_pairs(similarity)
    same, untrained, different = (mean_by_runs(similarity, mask) for mask in tasks.values())
    effects = {f"both {task}": within_task(similarity, task) for task in tasks_of(similarity)}
    effects["the same task, minus different tasks"] = same - different
    effects["trained and untrained, minus different tasks"] = untrained - different
    for noun, values in _task_against(similarity).items():
        effects[f"one task across {noun}s, minus one layer across tasks"] = values
    return effects


def figures(data: xr.Dataset) -> dict[str, Figure]:
    data = data.set_coords("has_task")
    first = data.isel(measure=0)
    drawn = {name: _views_figure(first.sel(dataset=name)) for name in data.dataset.values.tolist()}
    if data.attrs["papers_task"] and "trifeature" in drawn and "correlation" in data.measure:
        drawn["paper"] = _paper_figure(
            data.similarity.sel(dataset="trifeature", measure="correlation")
        )
    if "match" in data.dims:
        drawn["correlations"] = _correlations_figure(first.correlated_similarity, _colours(data))
    return drawn | {"measures": _measures_figure(data)}


def _estimates(rows: Iterable[Iterable[xr.DataArray]]) -> np.ndarray:
    """The mean similarities, as (value and interval, row, column)."""
    return np.array([list(map(analysis.bootstrap_runs, row)) for row in rows]).transpose(2, 0, 1)


def _by_task(similarity: xr.DataArray) -> np.ndarray:
    tasks = tasks_of(similarity)
    return _estimates(
        (mean_by_runs(similarity.sel(task=a, other_task=b)) for b in tasks) for a in tasks
    )


def _views_figure(data: xr.Dataset) -> Figure:
    figure, ((kinds, pairs),) = plots.panels(1, 2, (4.4, 2.7), sharey=True)
    similarity = data.similarity
    name = data.dataset.item()
    tasks = task_pairs(similarity)
    layers = layer_pairs(similarity)
    estimates = _estimates(
        (mean_by_runs(similarity, task & layer) for task in tasks.values())
        for layer in layers.values()
    )
    colours = dict(zip(tasks, (plots.COLOURS[4], "#999", plots.COLOURS[3]), strict=True))
    names = tasks_of(similarity)
    by_task = _by_task(similarity)
    keys = {plots.literal(task): _colours(data)[task] for task in names}
    charts.grouped_bars(pairs, by_task, list(keys), keys)
    charts.grouped_bars(kinds, estimates, [x.replace(" ", "\n") for x in layers], colours)
    lowest = min(np.nanmin(table, initial=0) for table in (estimates, by_task))
    kinds.set(ylabel=_MEASURES[data.measure.item()], ylim=(1.2 * lowest, None))
    pairs.set_xlabel("one network's task; the colour is the other's")
    size, stimuli = (data.attrs[f"{name}_{key}"] for key in ("image_size", "stimuli"))
    figure.suptitle(f"{_title(data, name)} at {size} px, on {stimuli:,} images", fontsize=9.5)
    return figure


def _paper_figure(similarity: xr.DataArray) -> Figure:
    figure, ((axes,),) = plots.panels(1, 1, (5.2, 2.5))
    masks = True, layer_pairs(similarity)["same layer"]
    ours = _estimates((within_task(similarity, task, m) for m in masks) for task in PAPER)
    estimates = np.dstack([np.transpose(list(PAPER.values())), ours])
    kinds = {
        "the paper": "#999",
        "here, all layers": plots.COLOURS[0],
        "here, same layer": plots.COLOURS[4],
    }
    drawn = charts.grouped_bars(axes, estimates, list(PAPER), kinds)
    for (task, kind), top in np.ndenumerate(np.fmax(estimates[0], estimates[2])):
        place = drawn[kind][task].get_center()[0]
        text = f"{estimates[0, task, kind]:.3f}"
        axes.text(place, np.nan_to_num(top) + 0.02, text, ha="center", fontsize=8)
    axes.set_ylabel("RSA")
    return figure


def _correlations_figure(similarity: xr.DataArray, colours: Mapping[str, str]) -> Figure:
    figure, ((axes,),) = plots.panels(1, 1, (4.6, 2.5))
    first, second = similarity.target.values
    for a, b in ((first, first), (second, second), (first, second)):
        of_pair = similarity.sel(target=a, other_target=b).transpose("match", ...)
        mean, low, high = _estimates([map(mean_by_runs, of_pair)])[:, 0]
        colour, label = (colours[a], f"both {a}") if a == b else ("#555", f"{a} and {b}")
        axes.plot(
            of_pair.match, mean, "o-", color=colour, label=plots.literal(label, 40), markersize=3
        )
        axes.vlines(of_pair.match, low, high, color=colour, linewidth=0.9)
    axes.set(xlabel=plots.literal(f"probability that {first} and {second} match", 70))
    axes.set_ylabel(_MEASURES[similarity.measure.item()])
    figure.legend(title="targets", loc="outside right center")
    return figure


def _measures_figure(data: xr.Dataset) -> Figure:
    similarity = data.similarity
    shape = similarity.sizes["dataset"], similarity.sizes["measure"]
    figure, axes = plots.panels(*shape, (2.7, 2.4))
    for (row, column), panel in np.ndenumerate(axes):
        in_panel = similarity.isel(dataset=row, measure=column)
        tasks = tasks_of(in_panel)
        image = plots.matrix(panel, _by_task(in_panel)[0], tasks, tasks, limit=1, numbers=True)
        panel.set_title(
            f"{_title(data, in_panel.dataset.item())}, {_MEASURES[in_panel.measure.item()]}"
        )
    figure.colorbar(image, ax=axes, label="similarity", shrink=0.7)
    return figure


experiment = Experiment(plan, claims, figures, captions=CAPTIONS, tables=tables)
