"""Full-batch training of one small model from many seeds at once, with probes along the way."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import xarray as xr
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from featjax.base import checks
from featjax.models.stack import Applied, Layer, feedforward, is_stack, parameters
from featjax.rules.families.backprop import Backprop
from featjax.rules.families.contrastive_hebbian import ContrastiveHebbian
from featjax.rules.families.interface import Batch, Loss
from featjax.training import examples, measures, trainer
from featjax.training.local import LOSSES, LocalRule, descent_without_biases
from featjax.training.rule_grid import Fixed
from featjax.training.trainer import Learner, Records, Shared, Trainer

Network = Callable[[Any], tuple[jax.Array, dict[str, jax.Array]]]
_GRADIENT_DESCENT = optax.sgd(0.05)
# The mean over the logits too.
_MEAN_SIGMOID = Loss(lambda z, y: optax.sigmoid_binary_cross_entropy(z, y).mean(), jax.nn.sigmoid)


class Runs(NamedTuple):
    """The final variables, with a leading axis of seeds, and the records by seed and step."""

    variables: PyTree
    records: xr.Dataset


def train_full_batch(
    model: nn.Module,
    data: Sequence[ArrayLike] | Callable[[int], Sequence[ArrayLike]],
    seeds: int | Sequence[int] = 1,
    *,
    steps: int = 1000,
    optimizer: optax.GradientTransformation | None = None,
    record: Sequence[int] | None = None,
    probe: Callable[[Network, int], Mapping[str, Any]] | None = None,
    rule: LocalRule | None = None,
) -> Runs:
    """Trains a model from each seed on the mean cross-entropy, in evaluation mode.

    It is `fit`'s loop, with a dataset for each seed and probes that are ordinary Python.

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
    items, output = _stacked(model, [data(s) if callable(data) else data for s in seeds], rule)
    halves, real = trainer.seed_halves(seeds), rule is not None and rule.output == "linear"
    layers = trainer.initial(model, False)(halves, items.x[0, :1], len(seeds))
    params = parameters(layers) if is_stack(model) else layers[0].params
    scores = _Scores(
        model, None, "real" if real else "classes" if output == "softmax" else "binary"
    )
    if rule is None:
        learners = Learner(Backprop(), halves, [Layer(params, Applied(model), name="params")])
        training = Trainer(optimizer or _GRADIENT_DESCENT, (scores,))
    else:
        rule = dataclasses.replace(rule, output=rule.output or output)
        numbers = rule.equations, rule.learning_rate
        own, rate = jax.tree.map(lambda x: np.full(len(seeds), jnp.asarray(x)), numbers)
        own = own.replace(euler_updates=Fixed(rule.euler_updates))
        learners = Learner(own, halves, layers, rate)
        shape = dataclasses.replace(rule, gamma=0.0, eta=0.0, learning_rate=0.0)
        descent = optax.sgd if rule.biases else descent_without_biases
        training = Trainer(descent, (dataclasses.replace(scores, rule=shape),))
        items = items.replace(objective=LOSSES[rule.output or output])
    learners = learners._replace(items=items)

    first = jax.tree.map(lambda x: x[0], (layers, items.x))
    size = min(
        trainer.largest_chunk(trainer.size_of(first[0], jax.eval_shape(feedforward, *first))),
        len(seeds),
    )
    pauses = sorted({*moments, steps}) if probe else [steps]
    chunks = (
        jax.tree.map(lambda x, i=i: x[i : i + size], learners) for i in range(0, len(seeds), size)
    )
    runs = [training.train(chunk, Shared(None), size, [moments], pauses) for chunk in chunks]
    pieces, probed = [], []
    for pause, *states in zip(pauses, *runs, strict=True):
        learners, (records,) = jax.tree.map(lambda *x: np.concatenate(x), *states)
        variables = _variables(learners.layers)
        pieces.append(records)
        if probe is None or pause not in moments:
            continue
        for i, seed in enumerate(seeds):
            own = jax.tree.map(lambda x, i=i: x[i], variables)
            probed.append(dict(probe(functools.partial(_apply, model, rule, own), seed)))
    found = {
        name: np.concatenate([x[name] for x in pieces], axis=1) for name in sorted(records)[::-1]
    }
    for name in probed[0] if probed else ():
        values = np.array([each[name] for each in probed])
        found[name] = values.reshape(len(moments), len(seeds), *values.shape[1:]).swapaxes(0, 1)
    table = {
        name: (("seed", "step", *(f"{name}_dim_{i}" for i in range(values.ndim - 2))), values)
        for name, values in found.items()
    }
    return Runs(
        jax.device_put(variables), xr.Dataset(table, {"seed": list(seeds), "step": moments})
    )


def _checked(rule: Any, model: nn.Module, optimizer: Any) -> LocalRule:
    if not isinstance(rule, LocalRule) or optimizer is not None:
        raise checks.InputError("rule must be a LocalRule, and takes the place of the optimizer.")
    rule.check(model)
    numbers: Any = {
        name: float(checks.array(name, getattr(rule, name), ndim=0))
        for name in ("gamma", "eta", "learning_rate")
    }
    return dataclasses.replace(rule, **numbers)


def _stacked(model: nn.Module, datasets: list[Any], rule: LocalRule | None) -> tuple[Batch, str]:
    """Every seed's items, and whether the labels are for a "softmax" or a "sigmoid"."""
    outputs = functools.partial(examples.output_shape, model)
    batches = [examples.batch("data", each, outputs, np.dtype("float32")) for each in datasets]
    if len({each.x.shape for each in batches}) > 1:
        raise checks.InputError("data must give every seed inputs of the same shape.")
    x, y = jax.tree.map(lambda *own: np.stack(own), *((each.x, each.y) for each in batches))
    if not (rule and rule.output == "linear") and not np.isin(y, (0, 1)).all():
        raise checks.InputError("For this model, data's labels must be whole, from 0 to 1.")
    if np.ndim(datasets[0][1]) == 1 and y.shape[-1] > 1:
        return Batch(x, y, LOSSES["softmax"]), "softmax"
    return Batch(x, y, _MEAN_SIGMOID), "sigmoid"


def _variables(layers: list[Layer]) -> PyTree:
    return parameters(layers) if len(layers) == 1 else {"params": parameters(layers)}


@functools.partial(jax.jit, static_argnums=0)
def _apply(model: Any, rule: LocalRule | None, variables: PyTree, x: jax.Array) -> PyTree:
    with jax.default_matmul_precision("highest"):
        return model.apply(variables, x) if rule is None else rule.apply(model, variables, x)


@dataclasses.dataclass(frozen=True)
class _Scores:
    model: nn.Module
    rule: LocalRule | None
    kind: str

    def __call__(self, learner: Learner, items: Batch, _: None) -> Records:
        rule = self.rule and dataclasses.replace(
            self.rule, gamma=cast(ContrastiveHebbian, learner.rule).gamma
        )
        logits = _apply(self.model, rule, _variables(learner.layers), items.x)[0]
        loss = {"binary": _MEAN_SIGMOID, "classes": LOSSES["softmax"]}.get(
            self.kind, items.objective
        )
        found = measures.scores(logits, items.replace(objective=loss), self.kind)
        return {name: value for name, value in found.items() if name != "error"}
