"""`fit`: any rule, optimiser and loss on any stack, over a labelled grid."""

import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence

import flax.linen as nn
import numpy as np
import xarray as xr
from jax import Array
from numpy.typing import ArrayLike

from featjax.base import checks, machine
from featjax.base.checks import InputError
from featjax.base.shapes import Weights
from featjax.datasets import Task
from featjax.families.interface import Batch, Numbers, Rule
from featjax.families.settling import SETTLED
from featjax.linear import settings
from featjax.linear.hallmarks import hallmarks
from featjax.models import bridge
from featjax.training import curricula, earlier, examples, measures, optimizers, suitability
from featjax.training.core import State
from featjax.training.curricula import Lesson, Phase
from featjax.training.examples import Examples, Reader
from featjax.training.grid_run import GridRun
from featjax.training.measures import Measure, Recorder
from featjax.training.rule_grid import RuleGrid
from featjax.training.snapshots import snapshot
from featjax.training.trainer import Steps, Trainer


def fit(
    model: bridge.Model,
    task: Examples | Callable[[int], Examples] | Phase | Sequence[Phase],
    rule: Rule,
    optimizer: optimizers.Given,
    *,
    steps: int | None = None,
    batch_size: int | None = None,
    seeds: int | Sequence[int] | None = None,
    val: Examples | Mapping[str, Examples] | None = None,
    weights: Sequence[Weights] | Callable[[int], Sequence[Weights]] | None = None,
    snapshots: Steps = (),
    loss: Callable[[Array, Array], Array] | None = None,
    learning_rate: Numbers | None = None,
    record: Sequence[str] | Mapping[str, Measure | str] = (),
    record_every: int | Steps | None = None,
    stimuli: Task | ArrayLike | None = None,
    dtype: str = "float32",
    progress: bool = False,
    init_scale: Numbers | None = None,
    imbalance: Numbers | None = None,
    shuffle: bool = True,
    start: xr.Dataset | State | None = None,
) -> xr.Dataset:
    """Trains a model by a rule, for every seed and every combination of the rule's parameters.

    Args:
      model: a `dense_stack`, a `Stack`, a `Sequential` or an `MLP`. A rule that needs no layers
        takes any Flax module, of linen or NNX. For several seeds of an NNX module, give a function
        from `nnx.Rngs` to one. The model is in training mode in updates, and in evaluation mode in
        all that is recorded.
      task: a `Task`, or `(inputs, targets)`. Classes, as numbers or as text, become one-hot
        targets. Images of uint8 are divided by 255, and an embedding gets integers. A masked
        target, in a NumPy masked array, gives no feedback on that output. A function from a seed
        to a task gives each seed its own. A list of phases is a curriculum.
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
      record: further measures, as a dict from names to functions of a `State`; or as a list of the
        names below. A function is traced, and returns an array. After the state, it may name the
        arguments `items`, the training set as a `rules.Batch`; `outputs`, the network's on those;
        and `first_params`. Three of `training.MEASURES` describe an update on one batch:
        "update_angle" is in degrees by layer, between what the rule gives the optimiser and the
        feedforward network's gradient; "step_angle" is the same for the whole change, with the
        optimiser and any Hebbian term; and "target_alignment" is the cosine between y − ŷ and the
        change in ŷ. "kernel_distance" is 1 − the cosine between the tangent kernel and the first
        one, on as many of the first phase's items as give it 256 rows. "mode_strength" follows
        the task's modes, and "hallmarks" adds those of `rules.hallmarks`. "outputs" keeps each
        trial's output from before its update, as (trial, output), and adds `shown`, the row of
        the task on each trial.
      record_every: the spacing of the records, or their steps. By default there are about 100,
        or for "hallmarks" 1,000. A spacing also records the end of each phase.
      stimuli: inputs whose activities to keep at the snapshots: each layer's, as `activity_1` and
        so on, and any that the model names or sows, as `activity_<name>`.
      dtype: "float32" or "float64".
      progress: whether to show a progress bar.
      init_scale: starts from the weights that `rules.simulate` draws: Gaussian, with this SD. A
        sequence adds a dimension.
      imbalance: λ, for one hidden layer. The initial weights keep their product, and are split so
        that W₂ᵀW₂ − W₁W₁ᵀ = λI, as by `rules.balanced`. A sequence adds a dimension.
      shuffle: whether each pass is in a new order, or else in the order of the task's rows.
      start: a `State` to go on from; or an earlier result, at its last snapshot or else its end.
        The rule's and the optimiser's states go on too, if they are of the same kind. Steps count
        from 0 again.

    Returns:
      Over (the swept parameters, seed, step): `loss`; `error`, the squared error summed over all
      items, as `simulate` has it; `accuracy`, if the targets are 0 and 1, beside the
      `baseline_accuracy` of always giving the commonest answer; the same of `val`, as
      `val_loss` and so on; and `weight_norm`, by layer. Step t is the state after t updates.
      `diverged` flags the networks that blew up, whose records are NaN from then on. A rule that
      settles adds `unsettled`, the share of its first speed that is left when it stops, and
      `settled`, which is False, with a warning, if that was ever above 5%. With phases, `loss`,
      `error` and `accuracy` are of the items of the coordinate `phase`, which made the last update.
      `state` holds each network, which `training.states` gives back.

    Example:
      >>> import featjax, optax
      >>> model, task = featjax.models.dense_stack((16, 15)), featjax.datasets.hierarchy()
      >>> rule = featjax.rules.contrastive_hebbian(gamma=[-0.5, 0, 0.5])
      >>> curves = fit(model, task, rule, optax.adam(0.01), steps=500, seeds=2)
      >>> curves.error.dims, bool(curves.error.sel(step=500).max() < 0.1)
      (('gamma', 'seed', 'step'), True)
    """
    model = suitability.model_for(rule, bridge.as_linen(model))
    checked = optimizers.checked(optimizer, learning_rate)
    checks.refuse_traced("learning_rate", learning_rate)
    real = np.dtype(checks.choice("dtype", dtype, ("float32", "float64")))
    chosen, switches = measures.checked(record)
    needs = [name for measure in chosen.values() for name in measures.arguments_of(measure)]
    label = "fit" if checks.flag("progress", progress) else None
    if init_scale is not None:
        checks.each(checks.positive, "init_scale", init_scale)

    before = None if start is None else earlier.of(start)
    if before and any(x is not None for x in (weights, init_scale, imbalance)):
        raise InputError("start gives the weights. Leave out weights, init_scale and imbalance.")
    seeds = before.seeds(seeds) if before else checks.seeds("seeds", 1 if seeds is None else seeds)
    if len(seeds) > 1 and all(x is None for x in (start, weights, init_scale)):
        _require_weights_by_seed(model)
    numbers = {"learning_rate": checked.numbers, "init_scale": init_scale, "imbalance": imbalance}
    grid = RuleGrid(rule, numbers, seeds, real, before)

    reader = Reader(model, real, before.classes if before else ())
    lessons = curricula.lessons(
        task,
        reader,
        seeds,
        loss=loss,
        steps=steps,
        batch_size=batch_size,
        shuffle=checks.flag("shuffle", shuffle),
        first_step=before.step if before else 0,
    )
    first = lessons[0]
    if "hallmarks" in switches:
        settings.check_task(first.task)
    if "modes" in needs:
        _require_one_task(lessons)
    ends = np.array([lesson.stop for lesson in lessons]) - first.start
    kept = np.unique(np.array(checks.integers("snapshots", snapshots, 0, ends[-1]), int))
    recorded = _recorded_steps(ends, record_every, 1000 if "hallmarks" in switches else 100)
    if stimuli is not None and not len(kept):
        raise InputError(
            f"stimuli are shown at snapshots; give some, as in snapshots=[{ends[-1]}]."
        )

    extras = examples.extras(reader, first.task, first.first_items, val, stimuli, needs)
    taught = [items for lesson in lessons for items in lesson.items.values()]
    kinds = measures.kind_of(taught), measures.kind_of([*taught, *extras.val])
    recorder = Recorder(*kinds, tuple(chosen.items()), first.batch_size)
    trainer = Trainer(
        checked.code,
        (recorder, snapshot) if len(kept) else (recorder,),
        first.batch_size,
        x64=real == np.float64,
        outputs="outputs" in switches,
    )
    run = GridRun(reader.initial, grid, lessons, extras, trainer, recorded, kept)
    curves = run.train(weights, before, _coords(first.task, val, stimuli, reader), label)

    curves = _with_baselines(curves, lessons, extras.val, kinds)
    if curricula.is_curriculum(task):
        curves = _with_phases(curves, lessons)
    if "val" in curves.dims and not isinstance(val, Mapping):
        curves = curves.squeeze("val", drop=True)
    if isinstance(first.task, Task) and "hallmarks" in switches:
        marks = hallmarks(curves, first.task)
        curves = curves.merge(marks, compat="override", combine_attrs="no_conflicts")
    if reader.classes:
        curves.attrs["classes"] = reader.classes
    return _flag_unsettled(curves) if "unsettled" in curves else curves


def _require_weights_by_seed(model: nn.Module) -> None:
    """Seeds that share their weights would pass for independent runs."""
    if isinstance(model, bridge.Bridge) and model.has_own_weights:
        raise InputError(
            "An NNX module has its weights already, so every seed would start from the same. Give "
            f"a function that makes it, as in lambda rngs: {model.structure}(..., rngs=rngs); or "
            "lambda rngs: module, if they should."
        )


def _coords(task: Examples, val: object, stimuli: object, reader: Reader) -> dict[str, object]:
    """The names of the validation sets, the outputs and the stimuli."""
    coords: dict[str, object] = {"val": list(val) if isinstance(val, Mapping) else [""]}
    outputs = task.properties if isinstance(task, Task) else reader.classes
    if outputs:
        # One output for two classes stands for the second.
        named = outputs[-1:] if reader.initial.output_shape == (1,) else outputs
        coords |= {"property": named, "output": named}
    if isinstance(stimuli, Task):
        coords["item"] = stimuli.items
    return coords


def _require_one_task(lessons: list[Lesson]) -> None:
    first = lessons[0].first_items
    for lesson in lessons:
        if None not in lesson.items:
            raise InputError("record can follow the modes of one task, not of one for each seed.")
        items = lesson.first_items
        same = np.array_equal(items.x, first.x) and np.array_equal(items.y, first.y)
        if items.feedback is not None or not same:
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
        [measures.commonest_share(x, kinds[0]) for x in lesson.items.values()] for lesson in lessons
    ]
    table = np.array(np.broadcast_arrays(*shares))[_lesson_numbers(lessons, curves.step.values)]
    by_seed = any(None not in lesson.items for lesson in lessons)
    same = dict.fromkeys((["seed"] if not by_seed else []) + ["step"] * (len(lessons) == 1), 0)
    return curves.assign(baseline_accuracy=xr.Variable(("seed", "step"), table.T).isel(same))


def _with_phases(curves: xr.Dataset, lessons: list[Lesson]) -> xr.Dataset:
    numbers = _lesson_numbers(lessons, curves.step.values)
    curves = curves.assign_coords(phase=("step", numbers + 1))
    if "trial" in curves.dims:
        trials = [lesson.trials for lesson in lessons]
        curves = curves.assign_coords(
            trial_phase=("trial", np.repeat(range(1, len(trials) + 1), trials))
        )
    # A test phase has no targets, and a loss of 0 would say that it was learned.
    tests = [
        all(x.feedback is not None and not x.feedback.any() for x in lesson.items.values())
        for lesson in lessons
    ]
    scored = xr.Variable("step", ~np.array(tests)[numbers])
    return curves.assign({name: curves[name].where(scored) for name in ("loss", "error")})


def _flag_unsettled(curves: xr.Dataset) -> xr.Dataset:
    # Before a network has diverged, NaN is settling that overflowed.
    counted = curves.loss.notnull() | (curves.step == curves.step[0])
    worst = curves.unsettled.fillna(np.inf).where(counted, 0).max("step")
    if count := int((worst > SETTLED).sum()):
        warnings.warn(
            f"{count:,} of {worst.size:,} networks had not settled before an update: "
            f"up to {worst.max().item():.2g} of the first speed was left. Give the rule more "
            "steps, or a smaller dt if its weights have grown. `settled` says which.",
            stacklevel=3,
        )
    return curves.assign(settled=worst <= SETTLED)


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
