"""From a config to a task and a network that can learn it."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from featjax import checks
from featjax.analysis import nulls
from featjax.datasets import Task
from featjax.rules.linear import settings
from featjax.rules.linear.measures import Yardstick
from featjax.rules.linear.simulator import Simulator
from featjax.studies import counted
from featjax.studies.linear import tasks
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
RECIPE = 2
TRAINED = ("settled_error", "settled_mode_strength")
_MEASURE_DIMS = {"onset": ("level",), "error": ("epoch",), "level_strength": ("epoch", "level")}


@dataclass(frozen=True)
class Setup:
    """A task, its yardstick, and every simulator setting but the rule and what to record.

    Attributes:
      digest: of the task's files.
      target_scale: what its targets were multiplied by.
      spectrum: its singular values beside its shuffles'; None if it has no null.
      null_tables: how many shuffles to train on.
    """

    task: Task
    yardstick: Yardstick
    options: Mapping[str, Any]
    digest: str = ""
    target_scale: float = 1.0
    spectrum: nulls.Spectrum | None = None
    null_tables: int = 0

    @classmethod
    def of(cls, config: Mapping[str, Any], feedback: float, pace: Pace = USUAL) -> "Setup":
        """Reads a config's task and fills its placeholders, for rules with |γ| up to `feedback`."""
        group, hidden = config["task"], settings.hidden_widths(config["hidden"])
        levels = checks.integer("task.levels", group["levels"])
        tables = checks.integer("task.null_tables", group["null_tables"], maximum=10_000)
        shuffles = group["shuffles"] and checks.integer(
            "task.shuffles", group["shuffles"], 20, 10_000
        )
        task, digest, scale = tasks.from_config(group)
        settings.check_task(task)
        illusion = config.get("illusion", {})
        choices = task, min(hidden), levels, illusion.get("item"), illusion.get("property")
        yardstick, spectrum = Yardstick(*choices), None
        last_mode = yardstick.modes[-1]
        if len(yardstick.modes) < 2:
            warnings.warn("The task has only one level, so it has no lag to measure.", stacklevel=2)
        if shuffles and not tasks.is_the_papers(task):
            inputs = None if task.orthonormal else task.inputs
            spectrum = nulls.spectrum(inputs, task.targets, shuffles)
            if group["path"] is not None:  # A tree has no noise, so all its modes count.
                yardstick = Yardstick(*choices, spectrum.modes_above + (not group["centre"]) or 1)
                last_mode = max(last_mode, yardstick.needed - 1)
        deep = len(hidden) > 1
        options = {
            "hidden": hidden,
            "dynamics": "steady" if deep else "one_step",
            "dt": 0.5 if deep else 0.05,
            "euler_updates": 99,
        }
        keys = ("dynamics", "dt", "euler_updates", "record_every", "dtype")
        options |= {key: config[key] for key in keys if config.get(key) is not None}
        options |= pace.filled(task, last_mode, hidden, feedback, config)
        return cls(task, yardstick, options, digest, scale, spectrum, tables if spectrum else 0)

    def but(self, task: Task | None = None, **options: Any) -> "Setup":
        """This setup with other options, or on another task."""
        changed = dataclasses.replace(self, options={**self.options, **options})
        if task is None:
            return changed
        return dataclasses.replace(changed, task=task, yardstick=self.yardstick.on(task))

    def shuffled(self, table: int) -> "Setup":
        """On a copy of the task with each property shuffled over the items."""
        task = tasks.replaced(self.task, targets=nulls.shuffled(self.task.targets, table))
        return Setup(task, self.yardstick.on_shuffled(task), self.options)

    def simulator(
        self,
        record: Sequence[str],
        snapshots: Iterable[int] = (),
        draw: Callable[[int], list[np.ndarray]] | None = None,
        properties: bool = False,
    ) -> Simulator:
        options = dict(self.options)
        options |= {key: [options[key]] for key in ("learning_rate", "init_scale")}
        checked = settings.checked(self.task, **options, record=record, snapshots=snapshots)
        return Simulator(checked, draw, feedforward=False, properties=properties)

    def job(
        self,
        simulator: Simulator,
        axes: Mapping[str, Any],
        measure: Callable[[Arrays], Arrays],
        dims: Mapping[str, tuple[str, ...]] | None = None,
        runs: int = 1,
        **fixed: Any,
    ) -> Job:
        """A sweep over `axes`, with `fixed` values for the rest. An axis "rule" holds names.

        `measure` takes a chunk's cells, simulates each `runs` times, and reduces them.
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
        return Job(
            grid,
            work,
            simulator.chunk_size(grid.size),
            dims,
            coords,
            simulator.warm_up,
            sample=lambda: runs * simulator.network_seconds(),
            recipe=RECIPE,
        )

    def hallmarks_job(self, axes: Mapping[str, Any], curves: bool = False, **fixed: Any) -> Job:
        """A sweep that keeps what `measured` gives, and which networks diverged."""
        simulator = self.simulator(TRAINED)

        def measure(cells: Arrays) -> Arrays:
            records = simulator(cells)
            measures = self.measured(records, simulator.epochs, curves)
            return measures | {"diverged": records["diverged"]}

        return self.job(simulator, axes, measure, **fixed)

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
            "papers_task": int(tasks.is_the_papers(self.task)),
            "target_scale": self.target_scale,
            **({"modes_above_null": self.spectrum.modes_above} if self.spectrum else {}),
            "modes_to_converge": yardstick.needed,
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
        return self.described(data.assign_coords(coords))

    def described(self, data: xr.Dataset) -> xr.Dataset:
        """`data` with `attrs`, and the task's singular values beside the null's."""
        if self.spectrum:
            data = data.assign(
                spectrum=("centred_mode", self.spectrum.s),
                null_spectrum=(("shuffle", "centred_mode"), self.spectrum.shuffled),
            )
        return data.assign_attrs(self.attrs)

    @property
    def summary(self) -> str:
        """The end of a run's summary."""
        if not self.spectrum:
            return f"; {self.task!r}" * bool(self.digest)
        return (
            f"; {self.task!r}, with {counted(self.spectrum.modes_above, 'mode')} above the "
            f"shuffled null, beside {counted(self.null_tables, 'shuffled table')}"
        )


def spread(count: int, most: int) -> np.ndarray:
    """Up to `most` evenly spaced indices: the part of a large task that a figure can show."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def one_hidden_layer(config: Mapping[str, Any]) -> None:
    if len(config["hidden"]) > 1:
        raise checks.InputError(
            "This experiment has one hidden layer. For more, run rule_space or rule_depth."
        )
