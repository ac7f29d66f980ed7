"""From a config to a task and a network that can learn it."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from featjax import Job
from featjax.analysis import nulls
from featjax.base import checks
from featjax.datasets import Task
from featjax.rules.linear import settings
from featjax.rules.linear.measures import HallmarkMeasures
from featjax.rules.linear.simulator import Cells, Simulator
from featjax.studies import Arrays, counted
from featjax.studies.linear import tasks
from featjax.studies.linear.pace import USUAL, Pace


class RulePoint(NamedTuple):
    gamma: float
    eta: float


GRADIENT_DESCENT = RulePoint(0.0, 0.0)
RULES = {
    "gradient descent": GRADIENT_DESCENT,
    "contrastive Hebbian": RulePoint(1.0, 0.0),
    "quasi-predictive coding": RulePoint(-1.0, 0.0),
    "Hebbian": RulePoint(0.0, 0.001),
    "anti-Hebbian": RulePoint(0.0, -0.001),
    "strong Hebbian": RulePoint(0.0, 0.1),
    "strong anti-Hebbian": RulePoint(0.0, -0.1),
}
RECIPE = 2
TRAINED = ("settled_error", "settled_mode_strength")
_MEASURE_DIMS = {"onset": ("level",), "error": ("epoch",), "level_strength": ("epoch", "level")}


@dataclass(frozen=True)
class Simulation:
    """A task, its hallmarks, and every setting of the simulator but the rule and the records.

    Attributes:
      digest: of the task's files.
      target_scale: what its targets were multiplied by.
      spectrum: its singular values beside its shuffles'; None if it has no null.
      null_tables: how many shuffles to train on.
    """

    task: Task
    hallmarks: HallmarkMeasures
    hidden: tuple[int, ...]
    learning_rate: float
    init_scale: float
    epochs: int
    record_every: int
    dtype: str
    dynamics: str
    dt: float
    euler_updates: int
    digest: str = ""
    target_scale: float = 1.0
    spectrum: nulls.Spectrum | None = None
    null_tables: int = 0

    @classmethod
    def of(
        cls, config: Mapping[str, Any], feedback: float, pace: Pace = USUAL, own: Task | None = None
    ) -> "Simulation":
        """Reads a config's task and fills its placeholders, for rules with |γ| up to `feedback`.

        An experiment's `own` task stands in for the config's.
        """
        group, hidden = config["task"], settings.hidden_widths(config["hidden"])
        levels = checks.integer("task.levels", group["levels"])
        tables = checks.integer("task.null_tables", group.get("null_tables", 1), maximum=10_000)
        shuffles = group["shuffles"] and checks.integer(
            "task.shuffles", group["shuffles"], 20, 10_000
        )
        task, digest, scale = tasks.from_config(group) if own is None else (own, "", 1.0)
        settings.check_task(task)
        illusion = config.get("illusion", {})
        choices = task, min(hidden), levels, illusion.get("item"), illusion.get("property")
        hallmarks, spectrum = HallmarkMeasures(*choices), None
        last_mode = hallmarks.modes[-1]
        if len(hallmarks.modes) < 2:
            warnings.warn("The task has only one level, so it has no lag to measure.", stacklevel=2)
        if shuffles and not tasks.is_the_papers(task):
            inputs = None if task.orthonormal else task.inputs
            spectrum = nulls.spectrum(inputs, task.targets, shuffles)
            if group["path"] is not None or own:  # A tree has no noise, so all its modes count.
                hallmarks = HallmarkMeasures(
                    *choices, spectrum.modes_above + (not group["centre"]) or 1
                )
                last_mode = max(last_mode, hallmarks.needed - 1)
        deep = len(hidden) > 1
        usual: dict[str, Any] = {
            "dynamics": "steady" if deep else "one_step",
            "dt": 0.5 if deep else 0.05,
            "euler_updates": 99,
        }
        return cls(
            task,
            hallmarks,
            hidden,
            *pace.filled(task, last_mode, hidden, feedback, config),
            config["record_every"],
            config["dtype"],
            **{key: x if config.get(key) is None else config[key] for key, x in usual.items()},
            digest=digest,
            target_scale=scale,
            spectrum=spectrum,
            null_tables=tables if spectrum else 0,
        )

    def on(self, task: Task) -> "Simulation":
        return dataclasses.replace(self, task=task, hallmarks=self.hallmarks.on(task))

    def shuffled(self, table: int) -> "Simulation":
        """On a copy of the task with each property shuffled over the items."""
        task = tasks.replaced(self.task, targets=nulls.shuffled(self.task.targets, table))
        return dataclasses.replace(self, task=task, hallmarks=self.hallmarks.on_shuffled(task))

    def simulator(
        self,
        record: Sequence[str],
        snapshots: Iterable[int] = (),
        draw: Callable[[int], list[np.ndarray]] | None = None,
        properties: bool = False,
    ) -> Simulator:
        keys = "hidden", "epochs", "record_every", "dtype", "dynamics", "dt", "euler_updates"
        checked = settings.checked(
            self.task,
            learning_rate=[self.learning_rate],
            init_scale=[self.init_scale],
            record=record,
            snapshots=snapshots,
            **{key: getattr(self, key) for key in keys},
        )
        return Simulator(checked, draw, feedforward=False, properties=properties)

    def job(
        self,
        simulator: Simulator,
        axes: Mapping[str, Any],
        measure: Callable[[Cells], Arrays],
        dims: Mapping[str, tuple[str, ...]] | None = None,
        runs: int = 1,
        rule: RulePoint = GRADIENT_DESCENT,
        coords: Mapping[str, Any] | None = None,
    ) -> Job:
        """A sweep over `axes`. `rule` has the γ and η that are not axes. An axis "rule" holds names
        from `RULES`, and in an axis "learner", "focus" is `rule`.

        `measure` takes a chunk's cells, simulates each `runs` times, and reduces them.
        """

        def work(cells: Arrays) -> Arrays:
            seed = cells["seed"]
            names = cells.get("rule", cells.get("learner", ["focus"] * len(seed)))
            gamma, eta = np.array([RULES.get(name, rule) for name in names]).T
            gamma = cells["gamma"] if "gamma" in axes else gamma
            eta = cells["eta"] if "eta" in axes else eta
            shared = (np.full(len(seed), x) for x in (self.learning_rate, self.init_scale))
            return measure(Cells(gamma, eta, seed, *shared))

        levels = {"level": np.arange(1, len(self.hallmarks.modes) + 1)}
        return Job(
            axes,
            work,
            simulator.chunk_size(math.prod(map(len, axes.values()))),
            {**simulator.dims, **_MEASURE_DIMS, **(dims or {})},
            {**simulator.coords, **levels, **(coords or {})},
            simulator.warm_up,
            sample=lambda: runs * simulator.network_seconds(),
            recipe=RECIPE,
        )

    def hallmarks_job(
        self, axes: Mapping[str, Any], curves: bool = False, rule: RulePoint = GRADIENT_DESCENT
    ) -> Job:
        """A sweep that keeps what `measured` gives, and which networks diverged."""
        simulator = self.simulator(TRAINED)

        def measure(cells: Cells) -> Arrays:
            records = simulator(cells)
            measures = self.measured(records, simulator.epochs, curves)
            return measures | {"diverged": records["diverged"]}

        return self.job(simulator, axes, measure, rule=rule)

    def measured(self, records: Arrays, epochs: np.ndarray, curves: bool = True) -> Arrays:
        """The hallmarks of `TRAINED` records; with `curves`, the error and levels too."""
        error, strength = (records[name] for name in TRAINED)
        measures = self.hallmarks(error, strength, epochs, literal=True)  # As in the paper.
        if curves:
            measures |= {"error": error, "level_strength": strength[..., self.hallmarks.modes]}
        return measures

    @property
    def attrs(self) -> dict[str, Any]:
        """The values that were used, and those that claims and figures need."""
        hallmarks = self.hallmarks
        euler = {"dt": self.dt, "euler_updates": self.euler_updates}
        slowest = self.task.modes.s[hallmarks.modes[-1]]
        return {
            "task": repr(self.task),
            "papers_task": int(tasks.is_the_papers(self.task)),
            "target_scale": self.target_scale,
            **({"modes_above_null": self.spectrum.modes_above} if self.spectrum else {}),
            "modes_to_converge": hallmarks.needed,
            "hidden": ", ".join(map(str, self.hidden)),
            **{
                key: getattr(self, key)
                for key in ("dynamics", "learning_rate", "init_scale", "epochs")
            },
            **(euler if self.dynamics == "euler" else {}),
            "dtype": self.simulator(()).settings.dtype.name,
            "least_error": hallmarks.least_error,
            "converged_error": hallmarks.converged_error,
            "time_constant": float(1 / (self.learning_rate * slowest)),
            "illusion_item": hallmarks.item,
            "illusion_property": hallmarks.feature,
        }

    def labelled(self, data: xr.Dataset) -> xr.Dataset:
        """`data` with `attrs`, each rule's γ and η, and each level's mode and learned strength."""
        modes = self.hallmarks.modes
        coords = {
            "level_mode": ("level", np.array(modes) + 1),
            "learned_strength": ("level", self.hallmarks.learned[modes]),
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
