"""`fit`: any rule, optimiser and loss on any stack, over a labelled grid."""

import dataclasses
import functools
import hashlib
import itertools
import math
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
import xarray as xr
from jax import Array
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from featjax.analysis.curves import has_diverged
from featjax.base import checks, devices, machine
from featjax.base.checks import InputError
from featjax.base.shapes import Weights
from featjax.datasets import Task
from featjax.families.interface import Batch, Numbers, Rule
from featjax.linear import settings
from featjax.linear.hallmarks import hallmarks
from featjax.models import stack
from featjax.sweeps import engine, loops, programs
from featjax.sweeps.engine import Arrays
from featjax.training import curricula, examples, measures, online, starts, tracing, trainer
from featjax.training import snapshots as stored
from featjax.training.curricula import Lesson, Phase
from featjax.training.examples import Examples
from featjax.training.rule_grid import RuleGrid
from featjax.training.trainer import Optimizer, Shared, Steps, Trainee, Trainer

_SETTLED = 0.05
# Of the parameters: on the host and the device, before and after a step, and an optimiser's.
_COPIES = 6
# Without snapshots, the networks at the end are kept for `start` if they are this small.
_END, _MOST_END_BYTES = "end:", 1e8


def fit(
    model: nn.Module,
    task: Examples | Callable[[int], Examples] | Phase | Sequence[Phase],
    rule: Rule,
    optimizer: Optimizer,
    *,
    steps: int | None = None,
    batch_size: int | None = None,
    seeds: int | Sequence[int] | None = None,
    val: Examples | Mapping[str, Examples] | None = None,
    weights: Sequence[Weights] | Callable[[int], Sequence[Weights]] | None = None,
    snapshots: Steps = (),
    loss: Callable[[Array, Array], Array] | None = None,
    learning_rate: Numbers | None = None,
    record: Sequence[str] = (),
    record_every: int | Steps | None = None,
    stimuli: Task | ArrayLike | None = None,
    dtype: str = "float32",
    progress: bool = False,
    init_scale: Numbers | None = None,
    imbalance: Numbers | None = None,
    shuffle: bool = True,
    start: xr.Dataset | None = None,
) -> xr.Dataset:
    """Trains a model by a rule, for every seed and every combination of the rule's parameters.

    Args:
      model: a `dense_stack`, a `Stack`, an `nn.Sequential` or an `MLP`. A rule that needs no
        layers takes any Flax module. Dropout is on in updates, and off in all that is recorded.
      task: a `Task`, or `(inputs, targets)`. Class numbers become one-hot targets, and uint8
        images are divided by 255. A masked target, in a NumPy masked array, gives no feedback on
        that output. A function from a seed to a task gives each seed its own. A list of phases
        is a curriculum.
      rule: such as `rules.backprop()`. Each of its numbers that is a sequence adds a dimension.
      optimizer: any of Optax's; or a function from `learning_rate` to one, such as `optax.adam`.
      steps: how many updates to make; 1,000 by default. Phases have their own.
      batch_size: cut from one pass over the items after another. None is the full batch.
      seeds: a count, or the seeds; by default one, or those of `start`. A seed fixes the initial
        weights, the batches and any noise.
      val: held-out items to score, as a `Task` or `(inputs, targets)`. A dict of several, by name,
        adds the dimension `val`.
      weights: initial weights instead of the model's own, one (out, in) array for each kernel; or
        a function from a seed to those.
      snapshots: steps at which to keep the parameters, as `weights_1`, `bias_1` and so on, and
        any `rule_state` and `optimizer_state`.
      loss: `loss(outputs, targets)`, as Optax's are. It is summed over each item's outputs and
        averaged over the batch. The default is ½‖y − ŷ‖². One that couples items is refused.
      learning_rate: for an `optimizer` that is a function. A sequence adds a dimension; or give
        one of Optax's schedules.
      record: further measures. Of an update on one batch: "update_angle", in degrees by layer,
        between what the rule gives the optimiser and the feedforward network's gradient;
        "step_angle", the same of the whole change, with the optimiser and any Hebbian term; and
        "target_alignment", the cosine between y − ŷ and the change in ŷ. Of a `Task`:
        "mode_strength", and "hallmarks", which adds those of `rules.hallmarks`. "kernel_distance"
        is 1 − the cosine between the tangent kernel and the first one, on as many of the first
        phase's items as give it 256 rows. "outputs" keeps each trial's output from before its
        update, as (trial, output), and adds `shown`, the row of the task on each trial.
      record_every: the spacing of the records, or their steps. By default there are about 100,
        or for "hallmarks" 1,000. A spacing also records the end of each phase.
      stimuli: inputs whose activities to keep at the snapshots, as `activity_1` and so on.
      dtype: "float32" or "float64".
      progress: whether to show a progress bar.
      init_scale: starts from the weights that `rules.simulate` draws: Gaussian, with this SD. A
        sequence adds a dimension.
      imbalance: λ, for one hidden layer. The initial weights keep their product, and are split so
        that W₂ᵀW₂ − W₁W₁ᵀ = λI, as by `rules.balanced`. A sequence adds a dimension.
      shuffle: whether each pass is in a new order, or else in the order of the task's rows.
      start: an earlier result to go on from, at its last snapshot or else its end. The rule's and
        the optimiser's states go on too, if they are of the same kind. Steps count from 0 again.

    Returns:
      Over (the swept parameters, seed, step): `loss`; `error`, the squared error summed over all
      items, as `simulate` has it; `accuracy`, if the targets are 0 and 1, beside the
      `baseline_accuracy` of always giving the commonest answer; the same of `val`, as
      `val_loss` and so on; and `weight_norm`, by layer. Step t is the state after t updates.
      `diverged` flags the networks that blew up, whose records are NaN from then on. A rule that
      settles adds `unsettled`, the share of its first speed that is left when it stops, and
      `settled`, which is False, with a warning, if that was ever above 5%. With phases, `loss`,
      `error` and `accuracy` are of the items of the coordinate `phase`, which made the last update.

    Example:
      >>> import featjax, optax
      >>> model, task = featjax.models.dense_stack((16, 15)), featjax.datasets.hierarchy()
      >>> rule = featjax.rules.contrastive_hebbian(gamma=[-0.5, 0, 0.5])
      >>> curves = fit(model, task, rule, optax.adam(0.01), steps=500, seeds=2)
      >>> curves.error.dims, bool(curves.error.sel(step=500).max() < 0.1)
      (('gamma', 'seed', 'step'), True)
    """
    _require_suitable(model, rule)
    optimizer, learning_rate = _checked_optimizer(optimizer, learning_rate)
    real = np.dtype(checks.choice("dtype", dtype, ("float32", "float64")))
    options = [*measures.OPTIONAL, "hallmarks", "outputs"]
    asked = {checks.choice("record", x, options) for x in checks.several(record)}
    names = tuple(sorted({"mode_strength" if x == "hallmarks" else x for x in asked - {"outputs"}}))
    label = "fit" if checks.flag("progress", progress) else None

    if init_scale is not None:
        checks.each(checks.positive, "init_scale", init_scale)
    numbers = {"learning_rate": learning_rate, "init_scale": init_scale, "imbalance": imbalance}
    earlier = None if start is None else starts.Earlier(start)
    if earlier and any(x is not None for x in (weights, init_scale, imbalance)):
        raise InputError("start gives the weights. Leave out weights, init_scale and imbalance.")
    seeds = (
        earlier.seeds(seeds) if earlier else checks.seeds("seeds", 1 if seeds is None else seeds)
    )
    grid = RuleGrid(rule, numbers, seeds, real, earlier)
    lessons = curricula.lessons(
        task,
        model,
        seeds,
        real,
        loss=loss,
        steps=steps,
        batch_size=batch_size,
        shuffle=checks.flag("shuffle", shuffle),
        first_step=earlier.step if earlier else 0,
    )
    phased, task, items = curricula.is_curriculum(task), lessons[0].task, lessons[0].first_items
    if "hallmarks" in asked:
        settings.check_task(task)
    if "mode_strength" in names:
        _require_one_task(lessons)
    ends = np.array([lesson.stop for lesson in lessons]) - lessons[0].start
    kept = np.unique(np.array(checks.integers("snapshots", snapshots, 0, ends[-1]), int))
    recorded = _recorded_steps(ends, record_every, 1000 if "hallmarks" in asked else 100)
    if stimuli is not None and not len(kept):
        raise InputError(
            f"stimuli are shown at snapshots; give some, as in snapshots=[{ends[-1]}]."
        )

    extras = examples.extras(task, items, val, stimuli, names)
    taught = [each for lesson in lessons for each in lesson.items.values()]
    kinds = measures.kind_of(taught), measures.kind_of([*taught, *extras.val])
    measure = measures.Measures(*kinds, names, optimizer, lessons[0].batch_size)
    training = Trainer(
        optimizer,
        (measure, *[stored.snapshot] * bool(len(kept))),
        lessons[0].batch_size,
        real == np.float64,
        outputs="outputs" in asked,
    )
    run = _Run(model, grid, lessons, extras, training, recorded, kept)
    coords: dict[str, object] = {"val": list(val) if isinstance(val, Mapping) else [""]}
    coords |= (
        dict.fromkeys(("property", "output"), task.properties) if isinstance(task, Task) else {}
    )
    coords |= {"item": stimuli.items} if isinstance(stimuli, Task) else {}
    curves, end = run.train(weights, earlier, coords, label)

    curves = _with_baselines(curves, lessons, extras.val, kinds)
    if phased:
        curves = _with_phases(curves, lessons)
    if "val" in curves.dims and not isinstance(val, Mapping):
        curves = curves.squeeze("val", drop=True)
    if isinstance(task, Task) and "hallmarks" in asked:
        curves = curves.merge(
            hallmarks(curves, task), compat="override", combine_attrs="no_conflicts"
        )
    curves = _flag_unsettled(curves) if "unsettled" in curves else curves
    curves.encoding = {} if end is None else {starts.END: end}
    return curves


def _require_suitable(model: nn.Module, rule: Rule) -> None:
    checks.instance("model", model, nn.Module, "a flax.linen module")
    checks.instance("rule", rule, Rule, "a rule, such as featjax.rules.backprop()")
    if rule.needs_layers and not stack.is_stack(model):
        raise InputError(
            f"{type(rule).__name__} works layer by layer, so model must be a models.Stack, such "
            f"as a dense_stack, or an nn.Sequential, not {type(model).__name__}."
        )


def check_rule(
    model: nn.Module,
    batch: Examples,
    rule: Rule,
    loss: Callable[[Array, Array], Array] | None = None,
) -> str:
    """Refuses a rule by which `fit` could not train this model on such a batch. It trains nothing.

    It returns a digest of the rule's numbers and of what it computes, for a `Plan`. That changes
    with any edit that could change a result, in imported code too.
    """
    _require_suitable(model, rule)
    real = np.dtype("float32")
    items = examples.batch("batch", batch, functools.partial(examples.output_shape, model), real)
    items = items.replace(objective=examples.objective(loss, items.y))
    grid = RuleGrid(rule, {"learning_rate": 1.0}, [0], real, None)
    first = jax.tree.map(lambda x: x[0], grid.learners(grid.cells(0, 1), []))
    first = first._replace(layers=trainer.layer_shapes(model, items.x.shape[1:], real))
    training = Trainer(optax.sgd, (measures.Measures("real", "real", (), optax.sgd, None),))
    everything = jax.jit(functools.partial(_check_shapes, training))
    traced = tracing.traced_digest(everything, first, Shared(items, measures.Extras()))
    numbers = {name: np.asarray(values).tolist() for name, values in grid.axes.items()}
    return hashlib.sha256(f"{traced}{numbers}".encode()).hexdigest()


class _Run:
    """A checked call of `fit`. Making one finds the shapes, and refuses what cannot be trained."""

    def __init__(
        self,
        model: nn.Module,
        grid: RuleGrid,
        lessons: list[Lesson],
        extras: measures.Extras,
        training: Trainer,
        recorded: np.ndarray,
        kept: np.ndarray,
    ) -> None:
        self._model, self._grid, self._lessons, self._extras = model, grid, lessons, extras
        self._wanted = [recorded, kept][: len(training.measures)]
        steps, shared = lessons[-1].stop - lessons[0].start, Shared(lessons[0].first_items, extras)
        # The loss is taken at the snapshots and at the end too, to tell which networks have
        # diverged.
        self._times = [np.unique([0, *recorded, *kept, steps]), *self._wanted[1:]]
        real = shared.items.x.dtype
        with jax.enable_x64(training.x64):
            layers = trainer.layer_shapes(model, shared.items.x.shape[1:], real)
            values = trainer.size_of(layers)
            machine.require_memory(
                _COPIES * real.itemsize * values, "Training this model", "Use a smaller one."
            )
            first = jax.tree.map(lambda x: x[0], grid.learners(grid.cells(0, 1), []))
            first = self._remembering(first._replace(layers=layers))
            traced, digest = _traced(model, training, first, shared)
            self._like, shapes, learned, activities = traced
            training = dataclasses.replace(training, digest=digest)
        self._hidden = [math.prod(z.shape[1:]) for z in activities[1:-1]]
        self._modes = shapes[0]["mode_strength"].size if "mode_strength" in shapes[0] else 0
        self._own_dims = stored.dimensions(shapes[1] if shapes[1:] else learned, activities)
        self._dims = measures.dimensions(shapes[0]) | {"outputs": ("trial", "output")}
        self._dims |= {name: ("snapshot", *dims) for name, dims in self._own_dims.items()}
        grid.refuse_names(
            {"diverged", "phase", *self._dims, *itertools.chain(*self._dims.values())}
        )
        self._dims |= {_END + name: dims for name, dims in self._own_dims.items()}

        sizes = list(map(trainer.size_of, shapes))
        trials = sum((x.stop - x.start) * x.trials_a_step for x in lessons) * training.outputs
        each = np.dot(sizes, list(map(len, self._times))) + trials * (shared.items.y[0].size + 1.0)
        machine.require_memory(
            (grid.size + 3) * real.itemsize * each,
            f"Keeping the records of {grid.size:,} network{'s' * (grid.size > 1)}",
            "Use fewer networks, snapshots or stimuli, or raise record_every.",
        )
        self._keeps_end = not len(kept) and (
            grid.size * real.itemsize * trainer.size_of(learned) <= _MOST_END_BYTES
        )
        most, shown = 2**19 // sum(sizes), extras.kernel_inputs
        jacobian = 0 if shown is None else values * len(shown) * shared.items.y[0].size
        taught = [each for lesson in lessons for each in lesson.items.values()]
        kernel = online.choose(training, first, taught, grid.size)
        self._backend = kernel.name if kernel else "portable"
        self._on_host = devices.needs_host(training.x64) or kernel is not None
        with devices.on_host(self._on_host), jax.enable_x64(training.x64):
            if kernel:
                scored = max(x.first_items.y.size for x in lessons)
                scored += sum(x.y.size for x in extras.val)
                self._size, records = kernel.sizes(grid.size, values + scored + jacobian)
                most = min(most, records)
            self._training = dataclasses.replace(
                training,
                max_records=int(np.clip(most, 1, 128)),
                backend=kernel,
                block=loops.block_length(np.diff(self._times[0])),
            )
            if not kernel:
                held = trainer.size_of(layers, activities) + jacobian
                buffered = self._training.buffered(shared.items, sum(sizes))
                network = layers, shared.items.x[:1]
                together = programs.suits_vmap(lambda x, _: stack.feedforward(*x), network, None)
                largest = trainer.largest_chunk(held, buffered) if together else 1
                self._size = engine.even_chunk(grid.size, largest)
            self._workers = engine.device_workers(self._size)

    def _remembering(self, learners: Trainee) -> Trainee:
        needed = self._extras.kernel_inputs is not None
        return learners._replace(first_layers=learners.layers if needed else None)

    def train(
        self,
        weights: object,
        earlier: starts.Earlier | None,
        coords: dict[str, object],
        label: str | None,
    ) -> tuple[xr.Dataset, xr.Dataset | None]:
        """The records; and the networks at the end, unless there are snapshots or they are
        large."""
        grid, like, first = self._grid, self._like, self._lessons[0]
        owners = type(like.rule).__name__, "optimizer"
        forms = {
            x: stored.form_of(getattr(like, x), owner)
            for x, owner in zip(stored.STATES, owners, strict=True)
        }
        columns = examples.columns(first.task)
        if earlier:
            earlier.check(like, self._own_dims, forms, columns, grid.axes)
        draw = starts.initial_layers(
            self._model,
            like.layers,
            weights,
            first.first_items.x[:1],
            grid.cells(0, 1) if not earlier else {},
        )

        @devices.on_host(self._on_host)
        def work(cells: Arrays) -> Arrays:
            layers = earlier.layers(cells, like.layers) if earlier else draw(cells, self._size)
            learners = grid.learners(cells, layers)._replace(items=first.own_items(cells["seed"]))
            learners = self._training.start(learners, Shared(first.first_items, ()), self._size)
            learners = earlier.with_states(cells, learners) if earlier else learners
            return self._teach(self._remembering(learners), cells["seed"])

        coords = coords | dict(zip(("step", "snapshot"), self._wanted, strict=False))
        coords |= {
            "layer": np.arange(1, len(like.layers) + 1),
            "mode": np.arange(1, self._modes + 1),
        }
        job = engine.Job(
            grid.axes, work, self._size, self._dims, coords, most_workers=self._workers
        )
        curves = engine.execute(job, label=label)
        curves = curves.squeeze(grid.single).assign_attrs(
            dtype=first.first_items.x.dtype.name, hidden=self._hidden, backend=self._backend
        )
        curves.attrs |= {"earlier_steps": first.start} if first.start else {}
        curves.attrs |= {"input_names": list(columns[0])} if columns[0] else {}
        for name, form in forms.items():
            for key in {name, _END + name} & set(curves):
                curves[key].attrs["form"] = form
        if self._training.outputs:
            seeds = curves.seed.values
            shown = np.hstack([curricula.shown(lesson, seeds) for lesson in self._lessons])
            curves = curves.assign(shown=(("seed", "trial"), shown))
            curves = curves.assign_coords(trial=np.arange(shown.shape[1]))
        if not self._keeps_end:
            return curves, None
        names = {_END + name: name for name in self._own_dims}
        end = curves[[*names, "diverged"]].rename(names)
        end["weight_norm"] = curves.weight_norm.isel(step=-1, drop=True)
        end = end.assign_coords(snapshot=self._times[0][-1])
        return curves.drop_vars([*names, "property"], errors="ignore"), end

    def _teach(self, learners: Trainee, seeds: np.ndarray) -> Arrays:
        """A chunk's results. A record at the end of a phase is of that phase's items."""
        origin, size = self._lessons[0].start, self._size
        pieces, outputs = [list[Arrays]() for _ in self._times], list[np.ndarray]()
        for i, lesson in enumerate(self._lessons):
            after = lesson.start - origin if i else -1
            times = [t[(t > after) & (t <= lesson.stop - origin)] + origin for t in self._times]
            learners, records, answers = self._training.train(
                learners._replace(items=lesson.own_items(seeds)),
                Shared(lesson.first_items, self._extras),
                size,
                range(lesson.start, lesson.stop),
                times,
                curricula.Trials(lesson, seeds) if lesson.batch_size else None,
            )
            pieces, outputs = list(map(operator.add, pieces, records)), outputs + answers
        found = [{key: np.hstack([x[key] for x in own]) for key in own[0]} for own in pieces]
        lost = has_diverged(found[0]["loss"], found[0]["weight_norm"], self._zero_output_loss)
        results = {"diverged": lost[:, -1]}
        for arrays, own, wanted in zip(found, self._times, self._wanted, strict=True):
            for name, values in arrays.items():
                results[name] = values[:, np.searchsorted(own, wanted)]
                results[name][lost[:, np.searchsorted(self._times[0], wanted)]] = np.nan
        if self._training.outputs:
            results["outputs"] = np.hstack(outputs)
            for network in np.flatnonzero(lost[:, -1]):
                step = origin + self._times[0][lost[network].argmax()]
                before = sum(
                    (np.clip(step, x.start, x.stop) - x.start) * x.trials_a_step
                    for x in self._lessons
                )
                results["outputs"][network, before:] = np.nan
        if self._keeps_end:
            for name, last in stored.learned(learners, seeds.shape).items():
                results[_END + name] = np.array(last)
                results[_END + name][lost[:, -1]] = np.nan
        return results

    @functools.cached_property
    def _zero_output_loss(self) -> float:
        sets = (each for lesson in self._lessons for each in lesson.items.values())
        return max(float(np.sum(each.y**2)) / len(each.y) / 2 for each in sets)


def _require_one_task(lessons: list[Lesson]) -> None:
    first = lessons[0].first_items
    for lesson in lessons:
        if None not in lesson.items:
            raise InputError("record can follow the modes of one task, not of one for each seed.")
        own = lesson.first_items
        same = np.array_equal(own.x, first.x) and np.array_equal(own.y, first.y)
        if own.feedback is not None or not same:
            raise InputError(
                "record can follow the modes of one task, with feedback on every output. Give each "
                "phase the whole task, and choose its items with order."
            )


def _lesson_numbers(lessons: list[Lesson], steps: np.ndarray) -> np.ndarray:
    """Which lesson, from 0, made the last update before each of these steps."""
    return np.searchsorted([lesson.stop - lessons[0].start for lesson in lessons], steps)


def _with_baselines(
    curves: xr.Dataset, lessons: list[Lesson], val: Sequence[Batch], kinds: tuple[str, str]
) -> xr.Dataset:
    if "val_accuracy" in curves:
        curves["val_baseline_accuracy"] = (
            "val",
            [measures.commonest_share(x, kinds[1]) for x in val],
        )
    if "accuracy" not in curves:
        return curves
    shares = [
        [measures.commonest_share(x, kinds[0]) for x in own.items.values()] for own in lessons
    ]
    table = np.array(np.broadcast_arrays(*shares))[_lesson_numbers(lessons, curves.step.values)]
    by_seed = any(None not in lesson.items for lesson in lessons)
    same = dict.fromkeys(["seed"] * (not by_seed) + ["step"] * (len(lessons) == 1), 0)
    return curves.assign(baseline_accuracy=xr.Variable(("seed", "step"), table.T).isel(same))


def _with_phases(curves: xr.Dataset, lessons: list[Lesson]) -> xr.Dataset:
    numbers = _lesson_numbers(lessons, curves.step.values)
    curves = curves.assign_coords(phase=("step", numbers + 1))
    if "trial" in curves.dims:
        trials = [(x.stop - x.start) * x.trials_a_step for x in lessons]
        curves = curves.assign_coords(
            trial_phase=("trial", np.repeat(range(1, len(trials) + 1), trials))
        )
    # A test phase has no targets, and a loss of 0 would say that it was learned.
    tests = [
        all(x.feedback is not None and not x.feedback.any() for x in own.items.values())
        for own in lessons
    ]
    scored = xr.Variable("step", ~np.array(tests)[numbers])
    return curves.assign({name: curves[name].where(scored) for name in ("loss", "error")})


def _flag_unsettled(curves: xr.Dataset) -> xr.Dataset:
    # Before a network has diverged, NaN is settling that overflowed.
    counted = curves.loss.notnull() | (curves.step == curves.step[0])
    worst = curves.unsettled.fillna(np.inf).where(counted, 0).max("step")
    if count := int((worst > _SETTLED).sum()):
        warnings.warn(
            f"{count:,} of {worst.size:,} networks had not settled before an update: "
            f"up to {worst.max().item():.2g} of the first speed was left. Give the rule more "
            "steps, or a smaller dt if its weights have grown. `settled` says which.",
            stacklevel=3,
        )
    return curves.assign(settled=worst <= _SETTLED)


def _checked_optimizer(
    optimizer: Any, learning_rate: Numbers | None
) -> tuple[Optimizer, Numbers | None]:
    """The optimiser with any schedule built in, and the rates that are left to sweep."""
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        checks.instance("optimizer", optimizer, Callable, "one of Optax's")
    if callable(optimizer) == (learning_rate is None):
        raise InputError(
            "Give an optimizer such as optax.adam(1e-3); or optax.adam, and a learning_rate."
        )
    if callable(optimizer) and callable(learning_rate):
        optimizer, learning_rate = optimizer(learning_rate), None
    if learning_rate is not None and checks.array("learning_rate", learning_rate).min() < 0:
        raise InputError("learning_rate must not be negative.")
    if callable(optimizer):
        return optimizer, learning_rate
    return optax.GradientTransformation(optimizer.init, optimizer.update), None


def _recorded_steps(ends: np.ndarray, every: int | Steps | None, most: int) -> np.ndarray:
    steps = int(ends[-1])
    if every is None:
        rounds = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
        every = next(spacing for spacing in rounds if most * spacing >= steps)
    if np.ndim(checks.array("record_every", every)):
        return np.unique(checks.integers("record_every", every, 0, steps))
    every = checks.integer("record_every", every)
    machine.require_memory(200 * steps / every, "Recording", "Raise record_every.")
    return np.union1d(np.arange(0, steps, every), [0, *ends])


def _traced(
    model: nn.Module, training: Trainer, learner: Trainee, shared: Shared
) -> tuple[PyTree, str]:
    """The results of `_check_shapes`, and a digest if they involve any code of the user's."""
    code = model, type(learner.rule), training.optimizer, shared.items.objective.function
    if tracing.is_fixed(code):
        return _check_shapes_once.eval_shape(training, learner, shared), ""
    return tracing.shapes_and_digest(functools.partial(_check_shapes, training), learner, shared)


def _check_shapes(training: Trainer, learner: Trainee, shared: Shared) -> PyTree:
    """Refuses a rule that does not suit the model. For their shapes, it gives the learner with its
    states, each measure, what it has learned and a batch's activities."""
    items = shared.items.replace(key=learner.key, step=jax.numpy.int32(0))
    learner.rule.check(learner.layers, items.take(slice(training.batch_size)))
    batch = training.first_batch(learner, shared)
    rule_state, optimizer_state = training.first_states(learner, shared)
    learner = learner._replace(rule_state=rule_state, optimizer_state=optimizer_state)
    after, _ = trainer.step(learner, training.optimizer, batch)
    if stored.form_of(after.rule_state, "") != stored.form_of(rule_state, ""):
        raise InputError("The rule's state must keep the form and the shapes that init gave it.")
    found = [measure(learner, items, shared.extras) for measure in training.measures]
    return after, found, stored.learned(learner), stack.feedforward(learner.layers, batch.x)


_check_shapes_once = jax.jit(_check_shapes, static_argnums=0)
