"""The experiments on deep linear networks: from a config to a task and its sweeps, and the
criteria that their claims share."""

import dataclasses
import hashlib
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from ml_collections import ConfigDict

from featjax import InputError, Job, datasets, require, rules
from featjax.datasets import Task
from featjax.studies.common import counted

# At η = 0, (cY, γ/c, λ/c, √c W) has the dynamics of (Y, γ, λ, W). So γ means the same on two tasks
# only if their targets have the same scale.
_PAPERS_SCALE = math.sqrt(15)
# Further modes are learned too late, or not at all, by any network that the experiments train.
_MOST_MODES = 256
# Raise it whenever the sweeps come to store other values.
RECIPE = 2
# The curves of the output that the rules train.
TRAINED = ("settled_error", "settled_mode_strength")
# From a chunk's curves to what is kept of them, as `rules.simulate` takes it.
Reduce = Callable[[xr.Dataset], Mapping[str, object] | xr.Dataset]
# From this initial scale up, one hidden layer starts with "large" weights (section 1.4 has 0.1).
LARGE_SCALE = 0.03


def read_task(
    config: ConfigDict, to_keep: str = "Set task.rescale_targets=False"
) -> tuple[Task, str, float]:
    """The task, a digest of it if it is from files, and what its targets were multiplied by."""
    task, digest = _task_as_given(config)
    if config["centre"]:
        centred = task.targets - task.targets.mean(axis=0)
        if not np.abs(centred).max() > 1e-12 * np.abs(task.targets).max():
            raise InputError("Every item has the same properties: nothing to learn.")
        task = with_arrays(task, targets=centred)
    if config["path"] is None:
        return task, digest, 1.0
    if config["rescale_inputs"] and not task.orthonormal:
        # The Hebbian term grows with the square of the inputs, and no learning rate tames it.
        size = np.linalg.norm(task.inputs, 2)
        if size > 0 and abs(size - 1) > 1e-6:
            warnings.warn(
                f"Dividing the inputs by {size:.4g}, so that eta means what it does for one-hot "
                "inputs. Set task.rescale_inputs=False to keep them.",
                stacklevel=2,
            )
            task = with_arrays(task, inputs=task.inputs / size)
    top = np.linalg.norm(task.targets.T @ task.inputs, 2) if config["rescale_targets"] else 0
    if not top or abs(top / _PAPERS_SCALE - 1) < 1e-6:
        return task, digest, 1.0
    factor = float(_PAPERS_SCALE / top)
    warnings.warn(
        f"Multiplying the targets by {factor:.4g}, to the paper's top singular value of √15, so "
        f"that gamma means what it does there. {to_keep} to keep them.",
        stacklevel=2,
    )
    return with_arrays(task, targets=factor * task.targets), digest, factor


def _task_as_given(config: ConfigDict) -> tuple[Task, str]:
    if config["path"] is None:
        for key in ("inputs_path", "long", "select", "sheet", "columns"):
            if config[key] is not None:
                raise InputError(f"task.{key} needs task.path, the table of targets.")
        return datasets.hierarchy(config["depth"], config["branching"], inputs=config["inputs"]), ""
    coded = require.choice("task.inputs", config["inputs"], ("one_hot", "orthonormal")) != "one_hot"
    if coded and config["inputs_path"] is not None:
        raise InputError("Give either task.inputs_path or task.inputs, not both.")
    task = datasets.read_task(
        config["path"],
        config["inputs_path"],
        long=config["long"],
        items=config["select"],
        names=False if config["names"] == "none" else config["names"],
        **{
            key: config[key]
            for key in ("header", "separator", "encoding", "sheet", "columns", "missing")
        },
    )
    digest = hashlib.sha256(repr((task.items, task.properties)).encode())
    digest.update(task.inputs.tobytes())
    digest.update(task.targets.tobytes())
    return with_orthonormal_code(task) if coded else task, digest.hexdigest()


def rotation(size: int, seed: int) -> np.ndarray:
    """A uniformly random orthogonal matrix."""
    q, r = np.linalg.qr(np.random.default_rng(seed).standard_normal((size, size)))
    return q * np.sign(np.diag(r))


def with_orthonormal_code(task: Task) -> Task:
    """The task with its inputs randomly rotated: one-hot inputs become an orthonormal code."""
    return with_arrays(task, inputs=task.inputs @ rotation(task.inputs.shape[1], 0))


def with_arrays(
    task: Task, inputs: np.ndarray | None = None, targets: np.ndarray | None = None
) -> Task:
    x = task.inputs if inputs is None else inputs
    y = task.targets if targets is None else targets
    return Task(x, y, items=task.items, properties=task.properties)


class Spectrum(NamedTuple):
    """The strongest singular values of a centred task, (mode,), and of its shuffles.

    Centring removes the mode of the properties' means, which shuffling would keep.
    """

    s: np.ndarray
    shuffled: np.ndarray

    @property
    def threshold(self) -> np.ndarray:
        return np.percentile(self.shuffled, 95, axis=0)

    @property
    def modes_above(self) -> int:
        """How many leading modes exceed the 95th percentile of the shuffles."""
        above = self.s > self.threshold + 1e-6 * self.s[0]
        return int(np.logical_and.accumulate(above).sum())


def shuffle(targets: np.ndarray, seed: int) -> np.ndarray:
    """Each column of (item, property) in its own random order."""
    # The stream is not that of a network's weights with the same seed.
    return np.random.default_rng([seed, 1]).permuted(np.ascontiguousarray(targets.T), axis=1).T


def spectrum(inputs: np.ndarray | None, targets: np.ndarray, shuffles: int) -> Spectrum:
    """The task's singular values, beside those of its shuffles.

    `inputs` are None if they are orthonormal.
    """

    def singular_values(y: np.ndarray) -> np.ndarray:
        sigma = y if inputs is None else inputs.T @ y
        gram = sigma @ sigma.T if len(sigma) < sigma.shape[1] else sigma.T @ sigma
        return np.sqrt(np.maximum(np.linalg.eigvalsh(gram)[::-1][:_MOST_MODES], 0))

    centred = np.asfortranarray(targets - targets.mean(axis=0))
    null = [singular_values(shuffle(centred, seed)) for seed in range(shuffles)]
    return Spectrum(singular_values(centred), np.array(null))


@dataclasses.dataclass(frozen=True)
class Setup:
    """A task, its hallmarks, and the arguments of `simulate` that an experiment's sweeps share.

    Attributes:
      levels: how many groups of equal singular values were asked for.
      digest: of the task's files.
      target_scale: what its targets were multiplied by.
      spectrum: its singular values beside its shuffles'; None if it has no null.
      null_tables: how many shuffles to train on.
    """

    hallmarks: rules.Hallmarks
    options: Mapping[str, Any]
    levels: int
    digest: str
    target_scale: float
    spectrum: Spectrum | None
    null_tables: int

    @classmethod
    def of(
        cls, config: ConfigDict, feedback: float, task: Task | None = None, **pacing: Any
    ) -> "Setup":
        """Reads a config's task and fills its placeholders, for rules with |γ| up to `feedback`.

        A `task` stands in for the config's, and `pacing` has options for `rules.pace`.
        """
        group = config.task
        hidden = require.integers("hidden", config.hidden)
        levels = require.integer("task.levels", group.levels)
        tables = require.integer("task.null_tables", group.get("null_tables", 1), maximum=10_000)
        shuffles = group.shuffles and require.integer("task.shuffles", group.shuffles, 20, 10_000)
        noisy = task is not None or group.path is not None
        task, digest, scale = read_task(group) if task is None else (task, "", 1.0)
        choices = {"levels": levels, **config.get("illusion", {})}
        hallmarks = rules.Hallmarks(task, hidden, **choices)
        null = None
        last_mode = hallmarks.modes[-1]
        if len(hallmarks.modes) < 2:
            warnings.warn("The task has only one level, so it has no lag to measure.", stacklevel=2)
        if shuffles and not datasets.is_papers_task(task):
            null = spectrum(None if task.orthonormal else task.inputs, task.targets, shuffles)
            if noisy:  # A tree has no noise, so all its modes count.
                needed = null.modes_above + (not group.centre) or 1
                hallmarks = rules.Hallmarks(task, hidden, **choices, needed=needed)
                last_mode = max(last_mode, hallmarks.needed - 1)
        given = rules.Pace(config.learning_rate, config.init_scale, config.epochs)
        pace = rules.pace(task, hidden, given, mode=last_mode, feedback=feedback, **pacing)
        dynamics, dt = ("steady", 0.5) if len(hidden) > 1 else ("one_step", 0.05)
        options = {"dynamics": dynamics, "dt": dt, "euler_updates": 99, "hidden": hidden}
        stated = "dynamics", "dt", "euler_updates", "record_every", "dtype"
        options |= {key: config[key] for key in stated if config.get(key) is not None}
        return cls(
            hallmarks, options | pace._asdict(), levels, digest, scale, null, tables if null else 0
        )

    @property
    def task(self) -> Task:
        return self.hallmarks.task

    @property
    def epochs(self) -> int:
        return self.options["epochs"]

    @property
    def hidden(self) -> tuple[int, ...]:
        return require.integers("hidden", self.options["hidden"])

    def with_options(self, **options: object) -> "Setup":
        return dataclasses.replace(self, options={**self.options, **options})

    def with_task(self, task: Task, **choices: Any) -> "Setup":
        """The same setup on another task. `choices` are for `rules.Hallmarks`."""
        hallmarks = rules.Hallmarks(task, self.hidden, levels=self.levels, **choices)
        return dataclasses.replace(self, hallmarks=hallmarks)

    def shuffled(self, table: int) -> "Setup":
        """The setup for a copy of the task with each property shuffled over the items. It follows
        the same modes, and the strongest illusion that the copy has."""
        task = with_arrays(self.task, targets=shuffle(self.task.targets, table))
        other = self.with_task(task, needed=self.hallmarks.needed)
        other.hallmarks.modes = [min(mode, len(task.modes.s) - 1) for mode in self.hallmarks.modes]
        return other

    def job(self, measure: Reduce | None, **options: object) -> Job:
        """Makes a job of `simulate`, in which a γ or an η that is one number is no dimension."""
        arguments = {"record": TRAINED, **self.options, **options}
        job = rules.simulate(self.task, measure=measure, as_job=True, **arguments)

        def finish(data: xr.Dataset) -> xr.Dataset:
            lone = [x for x in ("gamma", "eta") if not np.iterable(options.get(x))]
            return data.squeeze(lone).reset_coords(drop=True).drop_attrs(deep=False)

        return dataclasses.replace(job, recipe=RECIPE).then(finish)

    def named_job(
        self,
        measure: Reduce | None,
        points: Mapping[str, tuple[float, float]],
        dim: str = "rule",
        /,
        **options: object,
    ) -> Job:
        """Makes such a job for rules that are given by name, along `dim`."""
        gamma, eta = np.transpose(list(points.values()))
        job = self.job(measure, gamma=gamma, eta=eta, paired=True, **options)
        return job.then(lambda data: data.rename(rule=dim).assign_coords({dim: list(points)}))

    def measure(self, curves: xr.Dataset) -> xr.Dataset:
        """A chunk's hallmarks, with the plateaus counted as in the paper."""
        return self.hallmarks(curves, literal=True).assign(diverged=curves.diverged.variable)

    def measure_with_curves(self, curves: xr.Dataset) -> xr.Dataset:
        error, strength = (curves[name].variable for name in TRAINED)
        return self.measure(curves).assign(error=error, level_strength=self.by_level(strength))

    def by_level(self, strength: xr.Variable) -> xr.Variable:
        """The strengths of the modes that stand for the levels."""
        return strength.isel(mode=xr.Variable("level", self.hallmarks.modes))

    @property
    def attrs(self) -> dict[str, object]:
        """The values that were used, and those that claims and figures need."""
        hallmarks = self.hallmarks
        options = self.options
        euler = ("dt", "euler_updates") if options["dynamics"] == "euler" else ()
        used = ("dynamics", "learning_rate", "init_scale", "epochs", *euler)
        slowest = self.task.modes.s[hallmarks.modes[-1]]
        start = rules.simulate(self.task, **{**options, "epochs": 0}, record=())
        return {
            "task": repr(self.task),
            "papers_task": int(datasets.is_papers_task(self.task)),
            "target_scale": self.target_scale,
            **({"modes_above_null": self.spectrum.modes_above} if self.spectrum else {}),
            "modes_to_converge": hallmarks.needed,
            "hidden": ", ".join(map(str, self.hidden)),
            **{key: options[key] for key in used},
            "dtype": start.attrs["dtype"],
            "least_error": hallmarks.least_error,
            "converged_error": hallmarks.converged_error,
            "time_constant": float(1 / (options["learning_rate"] * slowest)),
            "illusion_item": hallmarks.item,
            "illusion_property": hallmarks.property,
        }

    def describe(self, data: xr.Dataset) -> xr.Dataset:
        """Adds `attrs`, the task's singular values beside the null's, each rule's γ and η, and each
        level's mode and learned strength."""
        if self.spectrum:
            data = data.assign(
                spectrum=("centred_mode", self.spectrum.s),
                null_spectrum=(("shuffle", "centred_mode"), self.spectrum.shuffled),
            )
        if "level" in data.dims:
            modes = self.hallmarks.modes
            data = data.assign_coords(
                level=np.arange(1, len(modes) + 1),
                level_mode=("level", np.array(modes) + 1),
                learned_strength=("level", self.hallmarks.learned[modes]),
            )
        if "rule" in data.dims:
            gamma, eta = np.array([rules.NAMED[name] for name in data.rule.values]).T
            data = data.assign_coords(rule_gamma=("rule", gamma), rule_eta=("rule", eta))
        return data.assign_attrs(self.attrs)

    @property
    def summary(self) -> str:
        """The end of a run's summary."""
        if not self.spectrum:
            return f"; {self.task!r}" if self.digest else ""
        return (
            f"; {self.task!r}, with {counted(self.spectrum.modes_above, 'mode')} above the "
            f"shuffled null, beside {counted(self.null_tables, 'shuffled table')}"
        )


def named_rules(*names: str) -> dict[str, tuple[float, float]]:
    return {name: rules.NAMED[name] for name in names}


def by_network(values: np.ndarray, *dims: str) -> xr.Variable:
    """One of a chunk's measures, with the names of its own dimensions."""
    return xr.Variable(("network", *dims), values)


def require_one_hidden_layer(config: ConfigDict) -> None:
    if len(config.hidden) > 1:
        raise InputError(
            "This experiment has one hidden layer. For more, run rule_space or rule_depth."
        )


def hallmark_bounds(data: xr.Dataset) -> dict[str, float]:
    """What each hallmark's measure must exceed.

    The unit of time is τ = 1 / (λ s), the time constant of the slowest followed level, so that the
    criteria do not depend on the learning rate. The lag must exceed τ, the illusion must exceed
    half an activation held for τ, and there must be a stage.
    """
    tau = data.attrs["time_constant"]
    return {"lag": tau, "stages": 0.5, "illusion": tau / 2}


def hallmark_count(data: xr.Dataset, prefix: str = "") -> xr.DataArray:
    """How many hallmarks each network shows; missing if it learned nothing."""
    total = xr.Dataset(hallmarks_shown(data, prefix)).to_dataarray().sum("variable")
    return total.where(data[f"{prefix}plateaus"].notnull())


def hallmarks_shown(data: xr.Dataset, prefix: str = "") -> dict[str, xr.DataArray]:
    """Whether each network shows each hallmark. A missing measure shows nothing."""
    if f"{prefix}stages" not in data:  # Older runs have only the authors' count.
        data = data.rename({f"{prefix}plateaus": f"{prefix}stages"})
    return {name: data[prefix + name] > bound for name, bound in hallmark_bounds(data).items()}


def convergence_delay(
    time: xr.DataArray, diverged: xr.DataArray, epochs: int, **pair: list[str]
) -> xr.DataArray:
    """For each seed, how many epochs longer the first of a pair takes to converge than the second.

    A network that has not converged takes at least the whole run, so the sign is right if either
    one has. `pair` names a dimension and two of its labels.
    """
    ((dim, _),) = pair.items()
    time = time.sel(pair)
    diverged = diverged.sel(pair)
    first, second = (x.drop_vars(dim) for x in time.fillna(epochs).transpose(dim, ...))
    return (first - second).where(time.notnull().any(dim) & ~diverged.any(dim))
