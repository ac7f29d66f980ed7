"""The experiments that train networks and decode every feature from every layer of each: their
sweeps, and the criteria, figures and tables that they share."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.container import BarContainer
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from ml_collections import ConfigDict

import featjax
from featjax import Claim, InputError, Job, Plan, Workload, analysis, plots, require
from featjax.studies.common import Chunk, Results, charts, counted, vision
from featjax.studies.common.families import BACKPROP
from featjax.studies.common.vision import HISTORY, UNSETTLED, VisionTraining
from featjax.studies.common.vision_data import UNTRAINED, Condition
from featjax.training import Network

SCALINGS = ("raw", "scaled")
GRID = ("decoder_rate", "decoder_decay")
_CELL = ("scaling", "layer", "feature")
_BY_HELD_OUT = "val_accuracy_by_held_out"
RELIANCE = ("reliance", "reliance_chance")
_DIMS = {
    **dict.fromkeys((_BY_HELD_OUT, *RELIANCE), ("feature",)),
    "grid": (*_CELL, *GRID),
    "held_out": _CELL,
    **dict.fromkeys((*HISTORY, UNSETTLED), ("epoch",)),
}

# A sweep's axes, and the task of a cell from its values.
SweepDesign = tuple[Mapping[str, Sequence[Any]], Callable[..., Condition]]
# An accuracy above this has no room to be enhanced.
CEILING = 0.99
# The paper's order of Trifeature's features, from the most decodable.
ORDER = ("color", "shape", "texture")
# "Substantially" different accuracies are this far apart, and "about equal" ones are closer.
SUBSTANTIAL = 0.1
RELIANCE_CAPTION = (
    "The share of the trained network's own answers that follow each feature, on new images in "
    "which the two disagree. Means over splits, with 95% intervals."
)
TRAINING_CAPTION = "Each split's training. The network that is decoded is the one at the dot."


@dataclass(frozen=True)
class Decoders:
    """The extract and decode steps.

    Attributes:
      options: for `analysis.decode`.
      scaling: of the activations. The untrained network is decoded in all `untrained_scalings`.
    """

    training: VisionTraining
    options: Mapping[str, Any]
    scaling: str
    untrained_scalings: Sequence[str]
    _known: dict[object, xr.Dataset] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, training: VisionTraining, config: ConfigDict) -> "Decoders":
        rates, decays = (
            require.axis(key, config[key]) for key in ("learning_rates", "weight_decays")
        )
        if rates.min() <= 0 or decays.min() < 0:
            raise InputError("learning_rates must be above 0, and weight_decays at least 0.")
        options = {
            "learning_rates": rates,
            "weight_decays": decays,
            "epochs": require.integer("decoder.epochs", config["epochs"]),
            "batch_size": require.integer("decoder.batch_size", config["batch_size"]),
            "seed": training.recipe.seed,
        }
        scaling = require.choice("decoder.scaling", config["scaling"], SCALINGS)
        return cls(
            training, options, scaling, SCALINGS if config.get("compare_scalings") else [scaling]
        )

    @property
    def coords(self) -> dict[str, Any]:
        return {
            "scaling": SCALINGS,
            "layer": list(self.training.units),
            "feature": self.training.data.features,
            "decoder_rate": self.options["learning_rates"],
            "decoder_decay": self.options["weight_decays"],
            "epoch": np.arange(1, self.training.recipe.epochs + 1),
        }

    def count(self, dims: Sequence[str]) -> int:
        return math.prod(len(self.coords[dim]) for dim in dims)

    def scalings(self, task: Condition) -> Sequence[str]:
        return self.untrained_scalings if task.target == UNTRAINED else [self.scaling]

    def __call__(self, task: Condition) -> Chunk:
        """The training history, and accuracies that are NaN for the scalings not asked for.

        Decoders always learn from uncorrelated images of the split's kept classes.
        """
        network, history = self.training.network(task)
        coords = self.coords
        arrays = {
            name: np.full([len(coords[dim]) for dim in _DIMS[name]], np.nan)
            for name in ("grid", "held_out", *RELIANCE)
        }
        for scaling in self.scalings(task) if network else ():
            decoded = self._decoded(network, task.split, scaling, task.snapshot is not None)
            arrays["grid"][SCALINGS.index(scaling)] = decoded.grid_accuracy
            arrays["held_out"][SCALINGS.index(scaling)] = decoded.held_out_accuracy
            if task.snapshot is not None:
                read = decoded.sel(layer=self.training.attrs["headline_layer"])
                arrays |= {name: read[name].values for name in RELIANCE}
        if network and task.correlate:
            followed = self.training.reliance(network, task).reindex(feature=coords["feature"])
            arrays |= dict(zip(RELIANCE, followed.to_dataarray().values, strict=True))
        return arrays | history | {_BY_HELD_OUT: self._by_held_out(network, task)}

    def _decoded(self, network: Any, split: int, scaling: str, conflicts: bool) -> xr.Dataset:
        # A network's best epoch may be its last, which another sweep has decoded already.
        key = network.digest, split, scaling, conflicts
        data = self.training.data
        if key not in self._known:
            self._known[key] = featjax.probe(
                network,
                data.dataset,
                layers=self.coords["layer"],
                untrained=False,
                cues=data.dataset.conflicting(data.features) if conflicts else (),
                splits=[split],
                renders=data.renders,
                decoder={**self.options, "scale": scaling == "scaled"},
            ).squeeze("split")
        return self._known[key]

    def _by_held_out(self, network: Network | None, task: Condition) -> np.ndarray:
        """The network's own accuracy, on the images in which just this feature is a new one."""
        if network is None or task.target == UNTRAINED:
            return np.full(self.count(["feature"]), np.nan)
        train, val, held_out = self.training.data.split(task)
        classes = np.unique(train.labels[task.target])
        labels = val.labels
        right = classes[network.logits(val).argmax(axis=1)] == labels[task.target]
        new = np.array([np.isin(labels[name], held_out[name]) for name in self.coords["feature"]])
        return np.array([right[x].mean() if x.any() else np.nan for x in new & (new.sum(0) == 1)])

    def cell_bytes(self) -> float:
        """The most of the host's memory that one model needs, in training or else in decoding."""
        train, val, _ = self.training.data.largest_split
        units = self.training.units.values()
        classes = self.training.architecture.classes
        # The decoders' weights, gradients and moments; and all activations, with two copies of one
        # layer's.
        bank = 24 * self.count(GRID) * classes * max(units)
        held = 4 * (
            (len(train) + 2 * len(val)) * sum(units) + 2 * (len(train) + len(val)) * max(units)
        )
        return max(self.training.training_bytes(), held + bank + 3e8)

    def seconds(self, workers: int) -> float:
        """The time to decode every feature from every layer, in one scaling."""
        train, val = map(len, self.training.data.largest_split[:2])
        classes = self.training.architecture.classes
        rng = np.random.default_rng(0)
        total = 0.0
        for units in self.training.units.values():
            rows = min(train, max(2**22 // units, 128))
            x = rng.random((rows, units), np.float32)
            y = np.arange(rows) % classes
            fit = functools.partial(analysis.decode, x, y, x[: rows * val // train])
            fit = functools.partial(fit, y[: rows * val // train], **self.options)
            one, four = (
                vision.seconds_of(functools.partial(fit, epochs=epochs), workers)
                for epochs in (1, 4)
            )
            total += max(four - one, 0) / 3 * (self.options["epochs"] - 1) * train / rows + one
        return total * self.count(["feature"])


def splits_from(config: ConfigDict) -> range:
    return range(require.integer("splits", config["splits"], maximum=1000))


def plan(
    decoders: Decoders,
    designs: Mapping[str, SweepDesign],
    combine: Callable[[Mapping[str, xr.Dataset]], xr.Dataset],
    extra_bytes: float = 0,
) -> Plan:
    """A plan with a sweep for each design. `combine` makes one Dataset of theirs, by name."""
    training = decoders.training

    tasks = {
        name: list(itertools.starmap(task_of, itertools.product(*axes.values())))
        for name, (axes, task_of) in designs.items()
    }

    def job(sweep: str) -> Job:
        axes, task_of = designs[sweep]

        def work(cell: Chunk) -> Chunk:
            task = task_of(*(values.item() for values in cell.values()))
            return {name: values[None] for name, values in decoders(task).items()}

        options = {"dims": _DIMS, "coords": decoders.coords, "working_bytes": decoders.cell_bytes()}
        shape = [len(values) for values in axes.values()]
        chances = [_task_chance(training, task) for task in tasks[sweep]]

        def finish(data: xr.Dataset) -> xr.Dataset:
            return _with_accuracy(data).assign(task_chance=(list(axes), np.reshape(chances, shape)))

        return vision.model_job(axes, work, recipe=3, **options).then(finish)

    jobs = {name: job(name) for name in designs}
    every = [task for sweep_tasks in tasks.values() for task in sweep_tasks]
    splits = sorted({task.split for task in every})
    decoded = itertools.starmap(Condition, itertools.product(training.data.features, splits))
    digest = training.data.digest([*every, *decoded]) + training.code_digest
    models = vision.distinct_models(training, every)

    def grids(tasks: Sequence[Condition]) -> int:
        return sum(len(decoders.scalings(task)) for task in tasks) * decoders.count(_CELL[1:])

    def join(done: Results) -> xr.Dataset:
        chances = {name: 1 / count for name, count in training.data.classes.items()}
        data = combine(done).assign(chance=("feature", list(chances.values())))
        data.attrs = {**training.attrs, "scaling": decoders.scaling}
        return data

    def workload(finished: Mapping[str, np.ndarray]) -> Workload:
        left = [
            task
            for name in tasks
            for task, done in zip(tasks[name], finished[name], strict=True)
            if not done
        ]
        needed = vision.distinct_models(training, left)
        missing = [task for path, task in needed.items() if not path.exists()]
        workers = min(sweep.workers for sweep in jobs.values())
        rates = vision.Rates(training, workers)
        seconds = 0.0
        if left:
            train, val, _ = training.data.largest_split
            seconds = sum(map(rates.to_train, missing))
            seconds += len(left) * rates.to_extract(
                len(train) + decoders.count(["feature"]) * len(val)
            )
            seconds += decoders.seconds(workers) * grids(left) / decoders.count(_CELL[1:])
        settings = decoders.count(GRID)
        counts = {
            "models": (len(models), len(models) - len(missing)),
            "decoders": (grids(every) * settings, (grids(every) - grids(left)) * settings),
        }
        shared = {
            path: rates.of_model(task, path in needed and not path.exists())
            for path, task in models.items()
        }
        return Workload(counts, seconds, disk(len(missing)), workers, shared)

    def disk(models: int) -> float:
        return vision.store_bytes(training, models * len({task.keep for task in every}))

    def check() -> None:
        if missing := sum(not path.exists() for path in models):
            require.room(training.cache, disk(missing))

    numbers = decoders.count(_CELL) * (decoders.count(GRID) + 2) + 3 * training.recipe.epochs + 9
    size = 8 * len(every) * numbers + extra_bytes + 2000
    return Plan(
        summary=f"{_subject(training.attrs)}: {counted(len(models), 'model')} of "
        f"{counted(training.recipe.epochs, 'epoch')}, and {grids(every):,} grids of "
        f"{counted(decoders.count(GRID), 'decoder')}",
        result_bytes=size,
        memory_bytes=2 * size + decoders.cell_bytes(),
        digest=digest,
        join=join,
        jobs=jobs,
        workload=workload,
        check=check,
    )


def _subject(attrs: Mapping[str, Any]) -> str:
    rule = "" if attrs["rule"] == BACKPROP else f" by {attrs['rule']}"
    return f"{attrs['architecture']}{rule} on {attrs['dataset']} at {attrs['image_size']} px"


def _task_chance(training: VisionTraining, task: Condition) -> float:
    """A correlated task has only the classes that are paired."""
    classes = training.data.classes
    if task.target == UNTRAINED:
        return np.nan
    return 1 / min(classes[task.target], classes[task.correlate or task.target])


def _with_accuracy(data: xr.Dataset) -> xr.Dataset:
    data["accuracy"] = analysis.selected_accuracy(data.grid)
    return data.rename(grid="grid_accuracy", held_out="held_out_accuracy")


def paper_figure(data: xr.Dataset, alexnet: str, resnet50: str) -> str:
    """The paper's figure for this run's architecture; a user's model is held to AlexNet's."""
    if before(data) != UNTRAINED:
        return f"After Fig. {resnet50}"
    return f"Fig. {resnet50 if data.attrs['architecture'] == 'resnet50' else alexnet}"


def before(data: xr.Dataset) -> str:
    """What to call the network from which training starts."""
    return str(data.attrs.get("start", UNTRAINED))


def worded_for(data: xr.Dataset, claims: Sequence[Claim]) -> list[Claim]:
    """Claims about an untrained network, as they are to be read of this run's."""
    return [
        replace(
            claim,
            statement=claim.statement.replace(UNTRAINED, before(data)),
            criterion=claim.criterion.replace(UNTRAINED, before(data)),
        )
        for claim in claims
    ]


def signed_by_mean(differences: xr.DataArray) -> xr.DataArray:
    """Flips the differences if their mean is negative. Absolute values would count noise as a
    gap."""
    return differences * np.copysign(1, differences.mean().item())


def add_title(figure: Figure, data: xr.Dataset) -> None:
    title = f"{_subject(data.attrs)}, {data.attrs['scaling']} activations"
    figure.suptitle(plots.literal(title, 100), fontsize=9.5)


def feature_colours(features: Iterable[str]) -> dict[str, str]:
    return dict(zip(map(str, features), itertools.cycle(plots.COLOURS)))


def chance_line(panel: Axes, chance: xr.DataArray) -> Line2D:
    """A line at each different level."""
    levels = np.unique(chance.round(6).fillna(chance.max()))
    return [charts.baseline(panel, level, "chance") for level in levels][-1]


def _places(data: xr.Dataset) -> tuple[np.ndarray, float]:
    """Each bar's centre, (feature, layer), and its width."""
    count = data.sizes["feature"]
    offsets = (np.arange(count)[:, None] - (count - 1) / 2) * 0.8 / count
    return np.arange(data.sizes["layer"]) + offsets, 0.8 / count


def _mark_bars(panel: Axes, data: xr.Dataset, levels: np.ndarray, **line: Any) -> None:
    places, width = _places(data)
    panel.hlines(levels, places.ravel() - width / 2, places.ravel() + width / 2, **line)


def accuracy_bars(
    data: xr.Dataset, panels: dict[str, xr.DataArray], change: bool = False
) -> tuple[Figure, np.ndarray]:
    """A panel for each array of accuracies, or of their `change` from the untrained network."""
    figure, (axes,) = plots.panels(1, len(panels), (max(2.1, 4.4 / len(panels)), 2.4), sharey=True)
    places, width = _places(data)
    colours = feature_colours(data.feature.values)
    for panel, (title, accuracy) in zip(axes, panels.items(), strict=True):
        keys: list[BarContainer | Line2D] = [
            plots.bars(
                panel,
                centres,
                plots.intervals(accuracy.sel(feature=feature), "split"),
                width=width,
                color=colours[feature],
                label=plots.literal(feature),
            )
            for centres, feature in zip(places, data.feature.values, strict=True)
        ]
        if change:
            keys.append(charts.baseline(panel, 0, before(data)))
        elif np.ptp(data.chance.values):
            levels = data.chance.values.repeat(places.shape[1])
            _mark_bars(panel, data, levels, color="#333", linestyle="--", linewidth=0.9)
            keys.append(Line2D([], [], color="#333", linestyle="--", linewidth=0.9, label="chance"))
        else:
            keys.append(chance_line(panel, data.chance))
        panel.set_xticks(range(data.sizes["layer"]), map(plots.literal, data.layer.values))
        panel.set(title=plots.literal(title, 40), ylim=(-1, 1) if change else (0, 1.02))
    axes[0].set_ylabel("change in accuracy" if change else "decoding accuracy")
    plots.legend(figure, keys)
    return figure, axes


def decoding_figure(data: xr.Dataset) -> Figure:
    accuracy = data.accuracy.sel(scaling=data.attrs["scaling"])
    figure, axes = accuracy_bars(
        data,
        {
            before(data) if name == UNTRAINED else f"trained on {name}": accuracy.sel(
                trained_on=name
            )
            for name in data.trained_on.values
        },
    )
    first = accuracy.sel(trained_on=UNTRAINED).mean("split").transpose("feature", "layer").values
    for panel in axes[1:]:
        _mark_bars(panel, data, first.ravel(), color="#444", linewidth=1.1)
    add_title(figure, data)
    return figure


def training_figure(data: xr.Dataset) -> Figure:
    targets = data.trained_on.values[1:]
    figure, (axes,) = plots.panels(
        1, len(targets), (max(2.4, 4.4 / len(targets)), 2.2), sharey=True
    )
    for panel, target in zip(axes, targets, strict=True):
        history = data.sel(trained_on=target).transpose("epoch", ...)
        val = history.val_accuracy.values
        colour = plots.COLOURS[3]
        keys = [
            panel.plot(data.epoch, history.train_accuracy, color="#aaa", label="training")[0],
            panel.plot(data.epoch, val, color=colour, label="validation")[0],
            chance_line(panel, history.task_chance),
        ]
        best = np.nan_to_num(val).argmax(axis=0)
        panel.plot(best + 1, val[best, range(len(best))], "o", color=colour, markersize=4)
        panel.set(title=f"trained on {plots.literal(target)}", xlabel="epoch", ylim=(0, 1.03))
        panel.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    axes[0].set_ylabel("accuracy")
    plots.legend(figure, keys)
    return figure


def effect_text(estimate: analysis.Interval, least: float = -1, most: float = 1) -> str:
    """A value and its interval, which ends where such a value must."""
    if np.isnan(estimate.value):
        return "no data"
    mean, low, high = (f"{x:z.3f}".replace("-", "−") for x in np.clip(estimate, least, most))
    return mean if np.isnan(estimate.low) else f"{mean} [{low}, {high}]"


def effects_table(columns: Mapping[str, xr.DataArray], shares: Sequence[str] = ()) -> pd.DataFrame:
    """Each measure's mean over splits and its 95% interval, with a row for each of its other
    labels. `splits` counts those whose network did not diverge. Measures other than the `shares`
    are differences."""
    measures = xr.Dataset({name: x.reset_coords(drop=True) for name, x in columns.items()})
    dims = [str(dim) for dim in next(iter(columns.values())).dims if dim != "split"]
    by_split = measures.to_dataframe([*dims, "split"]).groupby(dims, sort=False)

    def text(values: pd.Series, name: str) -> str:
        if values.isnull().all():
            return "diverged"
        estimate = analysis.mean_interval(values.to_numpy(float))
        return effect_text(estimate, 0 if name in shares else -1)

    texts = pd.DataFrame({name: by_split[name].agg(text, name) for name in columns})
    rows = texts.assign(splits=by_split[next(iter(columns))].count()).reset_index()
    return rows.rename(columns={dim: dim.replace("_", " ") for dim in dims})


def effects_heading(data: xr.Dataset, what: str) -> str:
    layer = data.attrs["headline_layer"]
    return f"{what} at {layer}, where the paper makes no claim: means over splits [95% interval]"


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    """How well each trained network does its own task."""
    if "val_accuracy_by_held_out" not in data:  # Older runs did not measure it.
        return {}
    new = data.val_accuracy_by_held_out.to_dataset("feature")
    columns = new.rename({name: f"new {name}" for name in new})
    columns["all"] = data.val_accuracy.max("epoch")
    rows = (
        columns.reset_coords(drop=True).to_dataframe().dropna(how="all").dropna(how="all", axis=1)
    )
    rows = rows.map(lambda x: "" if np.isnan(x) else f"{100 * x:.0f}").reset_index()
    heading = "Validation accuracy in %, by which feature alone has a value that training lacks"
    return ({heading: rows} if len(rows) else {}) | _settling_table(data)


def _settling_table(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    if UNSETTLED not in data or data[UNSETTLED].isnull().all():
        return {}
    worst = data[UNSETTLED].max(["epoch", "split"]).reset_coords(drop=True).to_dataframe().dropna()
    heading = "The most of its first speed that the rule had left. Above 0.05, it had not settled"
    return {heading: worst.map(plots.number_text).reset_index()}
