"""What `fit` records of a network as it learns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Float, PyTree

from featjax.families.backprop import gradient
from featjax.families.interface import Batch, Loss, identity
from featjax.models.stack import Layer, feedforward
from featjax.training.trainer import Optimizer, Records, Trainee, step, with_own_answers

# What can be asked for, and its own dimensions.
OPTIONAL = {
    "mode_strength": ("mode",),
    "update_angle": ("layer",),
    "step_angle": ("layer",),
    "target_alignment": (),
    "kernel_distance": (),
}
_OF_UPDATE = {"update_angle", "step_angle", "target_alignment"}
# The activities that are held at once, while all items are scored.
_BLOCK_VALUES = 2**22


class Extras(NamedTuple):
    """`left` (item, mode) and `right` (output, mode) read the modes' strengths from the outputs."""

    val: tuple[Batch, ...] = ()
    stimuli: Array | None = None
    kernel_inputs: Array | None = None
    left: Float[Array, "_ mode"] | float = 0.0
    right: Float[Array, "_ mode"] | float = 0.0


def _taught(items: Batch) -> np.ndarray:
    return np.ones(items.y.shape, bool) if items.feedback is None else np.asarray(items.feedback)


def kind_of(sets: Sequence[Batch]) -> str:
    """ "classes" for one-hot targets, "binary" for other 0s and 1s, and otherwise "real"."""
    y, taught = np.concatenate([x.y for x in sets]), np.concatenate(list(map(_taught, sets)))
    if y.ndim != 2 or not np.isin(y, (0, 1)).all():
        return "real"
    choices = taught.sum(axis=1)
    if ((choices == 0) | ((choices > 1) & (y.sum(axis=1) == 1))).all():
        return "classes"
    return "binary" if sets[0].objective.link else "real"


def commonest_share(items: Batch, kind: str) -> float:
    """The accuracy of always answering the commonest class; or always 0, or always 1."""
    y, taught = np.asarray(items.y, float), _taught(items)
    if not taught.any():
        return np.nan
    if kind != "classes":
        return float(max(y[taught].mean(), 1 - y[taught].mean()))
    # Items that offer different choices each have their own commonest one.
    _, offers = np.unique(taught, axis=0, return_inverse=True)
    right = sum(y[offers.ravel() == i].sum(axis=0).max() for i in range(offers.max() + 1))
    return float(right / taught.any(axis=1).sum())


def outputs(learner: Trainee, x: Array, loss: Loss) -> Array:
    def predict(x: Array) -> Array:
        return learner.rule.activities(learner.layers, x, loss)[-1]

    units = sum(z.size for z in jax.eval_shape(feedforward, learner.layers, x[:1]))
    if len(x) * units <= _BLOCK_VALUES:
        return predict(x)
    block = max(_BLOCK_VALUES // units, 1)
    return lax.map(lambda item: predict(item[None])[0], x, batch_size=block)


def scores(outputs: Array, items: Batch, kind: str) -> Records:
    loss, y_hat = items.loss(outputs), (items.objective.link or identity)(outputs)
    found = {"loss": loss, "error": jnp.sum(items.masked(items.y - y_hat) ** 2)}
    counted = items.feedback
    if kind == "classes":
        offered = outputs if counted is None else jnp.where(counted, outputs, -jnp.inf)
        right = offered.argmax(axis=1) == items.y.argmax(axis=1)
        counted = None if counted is None else counted.any(axis=1)
    else:
        right = (outputs > (0.5 if items.objective.link is identity else 0)) == items.y
    accuracy = jnp.where(jnp.isfinite(loss), right.mean(where=counted), jnp.nan)
    return found if kind == "real" else found | {"accuracy": accuracy}


def norms(layers: list[Layer]) -> Array:
    """The norm of each layer's parameters."""
    return jnp.sqrt(jnp.array([sum(jnp.sum(x**2) for x in jax.tree.leaves(p)) for p in layers]))


def angle(a: PyTree, b: PyTree) -> Float[Array, ""]:
    """The angle in degrees, exact even where it is small. NaN if either is zero."""
    a, b = (ravel_pytree(x)[0] for x in (a, b))
    a, b = (
        x / jnp.linalg.norm(x)
        for x in (a / jnp.abs(a).max(initial=0), b / jnp.abs(b).max(initial=0))
    )
    return jnp.degrees(2 * jnp.arctan2(jnp.linalg.norm(a - b), jnp.linalg.norm(a + b)))


def of_next_update(learner: Trainee, optimizer: Optimizer, batch: Batch) -> Records:
    """How an update on this batch would compare with the gradient, and with the targets."""
    after, proposed = step(learner, optimizer, batch)
    true, link = gradient(learner.layers, batch), batch.objective.link or identity
    learner, after = learner.scored(), after.scored()
    old, new = (link(outputs(each, batch.x, batch.objective)) for each in (learner, after))
    descent = optax.tree.sub(learner.layers, after.layers)
    return {
        "update_angle": jnp.array(list(map(angle, proposed, true))),
        "step_angle": jnp.array(list(map(angle, descent, true))),
        "target_alignment": jnp.cos(
            jnp.radians(angle(*map(batch.masked, (batch.y - old, new - old))))
        ),
    }


def _spread(items: Batch, size: int | None) -> Batch:
    """A batch of evenly spaced items, which shift with the step."""
    if size is None:
        return items
    rows = (np.arange(size) * len(items.x) // size + items.step) % len(items.x)
    return items.take(rows)


def kernel_distance(first: list[Layer], now: list[Layer], x: Array) -> Float[Array, ""]:
    """1 − the cosine between two networks' tangent kernels, J Jᵀ over (item, output)."""

    def unit_kernel(layers: list[Layer]) -> Array:
        def jacobian(item: Array) -> PyTree:
            return jax.jacrev(lambda own: feedforward(own, item[None])[-1].ravel())(layers)

        parts = [j.reshape(len(x) * j.shape[1], -1) for j in jax.tree.leaves(jax.vmap(jacobian)(x))]
        # Tiny weights would vanish once they were squared twice.
        largest = jnp.max(jnp.array([jnp.abs(j).max() for j in parts]))
        kernel = sum((j / largest) @ (j / largest).T for j in parts)
        return kernel / jnp.linalg.norm(kernel)

    return jnp.sum((unit_kernel(first) - unit_kernel(now)) ** 2) / 2


@dataclass(frozen=True)
class Measures:
    """A `Trainer`'s measure. The kinds are those of the targets, and `names` are from
    `OPTIONAL`."""

    kind: str
    val_kind: str
    names: tuple[str, ...]
    optimizer: Optimizer
    batch_size: int | None

    def __call__(self, learner: Trainee, items: Batch, extras: Extras) -> Records:
        stepping, learner = learner, learner.scored()
        found, *held_out = learner.known_outputs or [
            outputs(learner, each.x, each.objective) for each in (items, *extras.val)
        ]
        records = scores(found, items, self.kind) | {"weight_norm": norms(learner.layers)}
        sets = [scores(*pair, self.val_kind) for pair in zip(held_out, extras.val, strict=True)]
        for name in sets[0] if sets else ():
            records[f"val_{name}"] = jnp.stack([each[name] for each in sets])
        if learner.first_layers is not None and extras.kernel_inputs is not None:
            layers = learner.first_layers, learner.layers
            records["kernel_distance"] = kernel_distance(*layers, extras.kernel_inputs)
        if "mode_strength" in self.names:
            y_hat = (items.objective.link or identity)(found)
            records["mode_strength"] = jnp.sum(extras.left * jnp.dot(y_hat, extras.right), axis=0)
        if wanted := _OF_UPDATE.intersection(self.names):
            batch = _spread(items, self.batch_size)
            own = of_next_update(stepping, self.optimizer, batch)
            records |= {name: own[name] for name in wanted}
        items = with_own_answers(learner, items)
        return records | learner.rule.measures(learner.layers, learner.rule_state, items)


def dimensions(records: Records) -> dict[str, tuple[str, ...]]:
    """Each record's dimensions."""
    known = OPTIONAL | {f"val_{name}": ("val",) for name in ("loss", "error", "accuracy")}
    return {key: ("step", *known.get(key, ("layer",) * x.ndim)) for key, x in records.items()}
