"""From a config to a task and a network that can learn it."""

import hashlib
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from featjax import checks, datasets
from featjax.datasets import Task
from featjax.rules.linear import settings
from featjax.rules.linear.measures import Yardstick
from featjax.rules.linear.simulator import Simulator
from featjax.studies.linear.pace import USUAL, Pace
from featjax.sweeps.engine import Arrays, Job
from featjax.sweeps.grid import Grid

RULES = {
    "gradient descent": (0.0, 0.0),
    "contrastive Hebbian": (1.0, 0.0),
    "quasi-predictive coding": (-1.0, 0.0),
    "Hebbian": (0.0, 0.001),
    "anti-Hebbian": (0.0, -0.001),
    "strong Hebbian": (0.0, 0.1),
    "strong anti-Hebbian": (0.0, -0.1),
}
TRAINED = ("settled_error", "settled_mode_strength")
_MEASURE_DIMS = {"onset": ("level",), "error": ("epoch",), "level_strength": ("epoch", "level")}


def task_from(config: Mapping[str, Any]) -> tuple[Task, str]:
    """The task that a config's `task` group describes, and a digest of it if it is from files."""
    if config["path"] is None:
        if config["inputs_path"] is not None:
            raise checks.InputError("task.inputs_path needs task.path, the table of targets.")
        return datasets.hierarchy(config["depth"], config["branching"], inputs=config["inputs"]), ""
    task = datasets.read_task(config["path"], config["inputs_path"])
    digest = hashlib.sha256(repr((task.items, task.properties)).encode())
    digest.update(task.inputs.tobytes())
    digest.update(task.targets.tobytes())
    if checks.choice("task.inputs", config["inputs"], ("one_hot", "orthonormal")) != "one_hot":
        if config["inputs_path"] is not None:
            raise checks.InputError("Give either task.inputs_path or task.inputs, not both.")
        task = with_orthonormal_code(task)
    if config["rescale_inputs"] and not task.orthonormal:
        # The Hebbian term grows with the square of the inputs, and no learning rate tames it.
        size = np.linalg.norm(task.inputs, 2)
        if size > 0 and abs(size - 1) > 1e-6:
            warnings.warn(
                f"Dividing the inputs by {size:.4g}, so that eta means what it does for one-hot "
                "inputs. Set task.rescale_inputs=False to keep them.",
                stacklevel=2,
            )
            task = _with_inputs(task, task.inputs / size)
    return task, digest.hexdigest()


def with_orthonormal_code(task: Task) -> Task:
    """The task with its inputs randomly rotated: one-hot inputs become an orthonormal code."""
    return _with_inputs(task, task.inputs @ datasets.trees.orthonormal(task.inputs.shape[1], 0))


def _with_inputs(task: Task, inputs: np.ndarray) -> Task:
    return Task(inputs, task.targets, items=task.items, properties=task.properties)


@dataclass(frozen=True)
class Setup:
    """A task, its yardstick, and every simulator setting but the rule and what to record."""

    task: Task
    yardstick: Yardstick
    options: Mapping[str, Any]

    @classmethod
    def of(
        cls, task: Task, config: Mapping[str, Any], feedback: float, pace: Pace = USUAL
    ) -> "Setup":
        """Fills a config's placeholders, for rules with |γ| up to `feedback`."""
        settings.check_task(task)
        hidden = settings.hidden_widths(config["hidden"])
        illusion = config.get("illusion", {})
        levels = checks.integer("task.levels", config["task"]["levels"])
        yardstick = Yardstick(
            task, min(hidden), levels, illusion.get("item"), illusion.get("property")
        )
        if len(yardstick.modes) < 2:
            warnings.warn("The task has only one level, so it has no lag to measure.", stacklevel=2)
        deep = len(hidden) > 1
        options = {
            "hidden": hidden,
            "dynamics": "steady" if deep else "one_step",
            "dt": 0.5 if deep else 0.05,
            "euler_updates": 99,
        }
        keys = ("dynamics", "dt", "euler_updates", "record_every", "dtype")
        options |= {key: config[key] for key in keys if config.get(key) is not None}
        options |= pace.filled(task, yardstick.modes[-1], hidden, feedback, config)
        return cls(task, yardstick, options)

    def but(self, task: Task | None = None, **options: Any) -> "Setup":
        """This setup with other options, or on another task."""
        changed = {**self.options, **options}
        if task is None:
            return Setup(self.task, self.yardstick, changed)
        return Setup(task, self.yardstick.on(task), changed)

    def simulator(
        self,
        record: Sequence[str],
        snapshots: Iterable[int] = (),
        draw: Callable[[int], list[np.ndarray]] | None = None,
    ) -> Simulator:
        options = dict(self.options)
        options |= {key: [options[key]] for key in ("learning_rate", "init_scale")}
        checked = settings.checked(self.task, **options, record=record, snapshots=snapshots)
        return Simulator(checked, draw, feedforward=False)

    def job(
        self,
        simulator: Simulator,
        axes: Mapping[str, Any],
        measure: Callable[[Arrays], Arrays],
        dims: Mapping[str, tuple[str, ...]] | None = None,
        **fixed: Any,
    ) -> Job:
        """A sweep over `axes`, with `fixed` values for the rest. An axis "rule" holds names.

        `measure` takes a chunk's cells, simulates them and reduces them to what is kept.
        """
        grid = Grid(axes)
        constants = {key: self.options[key] for key in ("learning_rate", "init_scale")} | fixed

        def work(cells: Arrays) -> Arrays:
            count = len(next(iter(cells.values())))
            cells = {key: np.full(count, value) for key, value in constants.items()} | cells
            if "rule" in cells:
                cells["gamma"], cells["eta"] = np.array([RULES[name] for name in cells["rule"]]).T
            return measure(cells)

        coords = simulator.coords | {"level": np.arange(1, len(self.yardstick.modes) + 1)}
        dims = {**simulator.dims, **_MEASURE_DIMS, **(dims or {})}
        return Job(grid, work, simulator.chunk_size(grid.size), dims, coords, simulator.warm_up)

    def measured(self, records: Arrays, epochs: np.ndarray, curves: bool = True) -> Arrays:
        """The hallmarks of `TRAINED` records; with `curves`, the error and levels too."""
        error, strength = (records[name] for name in TRAINED)
        measures = self.yardstick(error, strength, epochs)
        if curves:
            measures |= {"error": error, "level_strength": strength[..., self.yardstick.modes]}
        return measures

    @property
    def attrs(self) -> dict[str, Any]:
        """The values that were used, and those that claims and figures need."""
        yardstick, options = self.yardstick, self.options
        euler = {key: options[key] for key in ("dt", "euler_updates")}
        slowest = self.task.modes.s[yardstick.modes[-1]]
        return {
            "task": repr(self.task),
            "hidden": ", ".join(map(str, options["hidden"])),
            **{key: options[key] for key in ("dynamics", "learning_rate", "init_scale", "epochs")},
            **(euler if options["dynamics"] == "euler" else {}),
            "dtype": self.simulator(()).settings.dtype.name,
            "least_error": yardstick.least_error,
            "converged_error": yardstick.converged_error,
            "time_constant": float(1 / (options["learning_rate"] * slowest)),
            "illusion_item": yardstick.item,
            "illusion_property": yardstick.feature,
        }

    def labelled(self, data: xr.Dataset) -> xr.Dataset:
        """`data` with `attrs`, each rule's γ and η, and each level's mode and learned strength."""
        modes = self.yardstick.modes
        coords = {
            "level_mode": ("level", np.array(modes) + 1),
            "learned_strength": ("level", self.yardstick.learned[modes]),
        }
        if "rule" in data.dims:
            gamma, eta = np.array([RULES[name] for name in data.rule.values]).T
            coords |= {"rule_gamma": ("rule", gamma), "rule_eta": ("rule", eta)}
        return data.assign_coords(coords).assign_attrs(self.attrs)


def spread(count: int, most: int) -> np.ndarray:
    """Up to `most` evenly spaced indices: the part of a large task that a figure can show."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def one_hidden_layer(config: Mapping[str, Any]) -> None:
    if len(config["hidden"]) > 1:
        raise checks.InputError(
            "This experiment has one hidden layer. For more, run rule_space or rule_depth."
        )
