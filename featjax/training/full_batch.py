"""Full-batch training of one small model from many seeds at once, with probes along the way."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import xarray as xr
from jax import lax

from featjax import checks
from featjax.sweeps import worker
from featjax.sweeps.engine import on_cpu
from featjax.training.local import LocalRule

# Steps between chances to stop.
_STRETCH = 500
_GRADIENT_DESCENT = optax.sgd(0.05)

Network = Callable[[Any], tuple[jax.Array, dict[str, jax.Array]]]


class Runs(NamedTuple):
    """The final variables, with a leading axis of seeds, and the records by seed and step."""

    variables: Any
    records: xr.Dataset


def train_full_batch(
    model: nn.Module,
    data: Sequence[Any] | Callable[[int], Sequence[Any]],
    seeds: int | Sequence[int] = 1,
    *,
    steps: int = 1000,
    optimizer: optax.GradientTransformation | None = None,
    record: Sequence[int] | None = None,
    probe: Callable[[Network, int], Mapping[str, Any]] | None = None,
    rule: LocalRule | None = None,
) -> Runs:
    """Trains a model from each seed on the mean cross-entropy, in evaluation mode.

    Args:
      model: has no state but its parameters, as `models.MLP`.
      data: `(inputs, labels, ...)`, or a function from a seed to those. Labels are class numbers
        (softmax), or a 0 or 1 for each logit (sigmoid).
      seeds: a count, or the seeds. A model depends on its own seed alone.
      steps: how many updates.
      optimizer: any Optax transformation; by default gradient descent at 0.05.
      record: the steps at which to record; by default the first and the last.
      probe: `probe(network, seed)` returns numbers or arrays by name, to record beside `loss` and
        `accuracy`. `network(inputs)` gives `(logits, activations)`. It is ordinary Python.
      rule: a local learning rule for an `MLP`, instead of an optimizer. If its output is linear,
        labels are any numbers, the loss is half the squared error, and there is no accuracy.
    """
    checks.instance("model", model, nn.Module, "a flax.linen module")
    checks.instance("optimizer", optimizer, optax.GradientTransformation | None, "one of Optax's")
    checks.instance("probe", probe, Callable | None, "a function")
    seeds, steps = checks.seeds(seeds), checks.integer("steps", steps, minimum=0)
    moments = sorted(
        set(checks.integers("record", (0, steps) if record is None else record, 0, steps))
    )
    if rule is not None:
        rule = _checked(rule, model, optimizer)
    optimizer = optimizer or _GRADIENT_DESCENT
    datasets = [data(seed) if callable(data) else data for seed in seeds]
    inputs, labels = _stacked(model, datasets, real=rule is not None and rule.output == "linear")
    if rule is not None and rule.output is None:
        rule = dataclasses.replace(rule, output="softmax" if labels.ndim == 2 else "sigmoid")
    keys = jnp.stack([jax.random.key(seed) for seed in seeds])
    state = _start(model, optimizer, keys, inputs[0, :1])
    records = []
    for start, stop in itertools.pairwise([0, *sorted({*moments, steps})]):
        for done in range(start, stop, _STRETCH):
            worker.check()
            count = min(_STRETCH, stop - done)
            state = _advance(model, optimizer, rule, state, inputs, labels, count)
            jax.block_until_ready(state)
        if stop in moments:
            records.append(_recorded(model, rule, state[0], inputs, labels, seeds, probe))
    variables = {
        name: (("step", "seed", *(f"{name}_dim_{i}" for i in range(np.ndim(value)))), values)
        for name, value in (records[0][0] if records else {}).items()
        for values in [np.array([[run[name] for run in runs] for runs in records])]
    }
    table = xr.Dataset(variables, {"seed": list(seeds), "step": moments})
    return Runs(state[0], table.transpose("seed", "step", ...))


def _checked(rule: Any, model: nn.Module, optimizer: Any) -> LocalRule:
    if not isinstance(rule, LocalRule) or optimizer is not None:
        raise checks.InputError("rule must be a LocalRule, and takes the place of the optimizer.")
    rule.check(model)
    numbers: Any = {
        name: float(checks.array(name, getattr(rule, name), ndim=0))
        for name in ("gamma", "eta", "learning_rate")
    }
    return dataclasses.replace(rule, **numbers)


def _stacked(
    model: nn.Module, datasets: list[Sequence[Any]], real: bool
) -> tuple[jax.Array, jax.Array]:
    """Every seed's inputs and labels. Sigmoid labels are (item, logit), and softmax's (item,)."""
    if not all(isinstance(each, Sequence) and len(each) > 1 for each in datasets):
        raise checks.InputError(
            "data must be (inputs, labels), or a function from a seed to those."
        )
    inputs = checks.array("data's inputs", [each[0] for each in datasets]).astype(np.float32)
    labels = checks.array("data's labels", [each[1] for each in datasets])
    logits, _ = jax.eval_shape(model.init_with_output, jax.random.key(0), inputs[0])[0]
    items, outputs = logits.shape
    labels = labels[..., None] if outputs == 1 and labels.ndim == 2 else labels
    if labels.shape[1:] not in ((items,), (items, outputs)):
        raise checks.InputError(
            f"The model gives {outputs} logits for each of {items:,} items, but data's labels have "
            f"shape {labels.shape[1:]}. Set its num_classes to match."
        )
    if real and labels.ndim == 3:
        return jnp.asarray(inputs), jnp.asarray(labels, jnp.float32)
    classes = outputs if labels.ndim == 2 else 2
    if not np.isin(labels, range(classes)).all():
        raise checks.InputError(f"For this model, labels must be whole, from 0 to {classes - 1}.")
    return jnp.asarray(inputs), jnp.asarray(labels, jnp.int32)


def _loss(logits: jax.Array, labels: jax.Array) -> jax.Array:
    if labels.dtype == jnp.float32:
        return optax.l2_loss(logits, labels).sum(axis=1).mean()
    if labels.ndim == 1:
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
    return optax.sigmoid_binary_cross_entropy(logits, labels).mean()


@functools.partial(jax.jit, static_argnums=(0, 1))
def _start(model: nn.Module, optimizer: Any, keys: jax.Array, example: jax.Array) -> Any:
    variables = jax.vmap(model.init, (0, None))(keys, example)
    return variables, jax.vmap(optimizer.init)(variables)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _advance(
    model: nn.Module, optimizer: Any, rule: Any, state: Any, inputs: Any, labels: Any, steps: Any
) -> Any:
    def run(arguments: Any) -> Any:
        state, x, y = arguments

        def step(_: Any, state: Any) -> Any:
            variables, moments = state
            if rule is None:
                gradients = jax.grad(lambda v: _loss(model.apply(v, x)[0], y))(variables)
                updates, moments = optimizer.update(gradients, moments, variables)
            else:
                updates = rule.update(model, variables, x, y)
            return optax.apply_updates(variables, updates), moments

        return lax.fori_loop(0, steps, step, state)

    with jax.default_matmul_precision("highest"):
        # On a CPU, models that take turns stay in the cache.
        each = functools.partial(lax.map, run) if on_cpu() else jax.vmap(run)
        return each((state, inputs, labels))


def _outputs(model: nn.Module, rule: Any, variables: Any, x: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        return model.apply(variables, x) if rule is None else rule.apply(model, variables, x)


@functools.partial(jax.jit, static_argnums=0)
def _apply(model: nn.Module, rule: Any, variables: Any, index: Any, x: Any) -> Any:
    return _outputs(model, rule, jax.tree.map(lambda stacked: stacked[index], variables), x)


@functools.partial(jax.jit, static_argnums=0)
def _scores(
    model: nn.Module, rule: Any, variables: Any, inputs: Any, labels: Any
) -> dict[str, jax.Array]:
    def score(variables: Any, x: jax.Array, y: jax.Array) -> dict[str, jax.Array]:
        logits = _outputs(model, rule, variables, x)[0]
        loss, guess = _loss(logits, y), logits.argmax(axis=1) if y.ndim == 1 else logits > 0
        accuracy = jnp.where(jnp.isfinite(loss), (guess == y).mean(), jnp.nan)
        return {"loss": loss} if y.dtype == jnp.float32 else {"loss": loss, "accuracy": accuracy}

    return jax.vmap(score)(variables, inputs, labels)


def _recorded(
    model: nn.Module,
    rule: Any,
    variables: Any,
    inputs: Any,
    labels: Any,
    seeds: Sequence[int],
    probe: Any,
) -> list[dict[str, Any]]:
    scores = jax.device_get(_scores(model, rule, variables, inputs, labels))
    return [
        {name: values[index] for name, values in scores.items()}
        | dict(
            probe(functools.partial(_apply, model, rule, variables, index), seed) if probe else {}
        )
        for index, seed in enumerate(seeds)
    ]
