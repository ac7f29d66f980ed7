"""What `fit` records of a network as it learns, and what it keeps at snapshots."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from featjax.models.stack import Layer, feedforward
from featjax.rules.families.interface import Batch, Loss, identity
from featjax.training.trainer import Learner, Records

# What can be asked for, and its own dimensions.
OPTIONAL = {"mode_strength": ("mode",)}
# The activities that are held at once, while all items are scored.
_BLOCK_VALUES = 2**22


class Extras(NamedTuple):
    """`left` (item, mode) and `right` (output, mode) read the modes' strengths from the outputs."""

    val: Batch | None = None
    stimuli: Array | None = None
    left: Float[Array, "_ mode"] | float = 0.0
    right: Float[Array, "_ mode"] | float = 0.0


def kind_of(y: Array, loss: Loss) -> str:
    """ "classes" for one-hot targets, "binary" for other 0s and 1s, and otherwise "real"."""
    if y.ndim != 2 or not np.isin(y, (0, 1)).all():
        return "real"
    if y.shape[1] > 1 and (y.sum(axis=1) == 1).all():
        return "classes"
    return "binary" if loss.link else "real"


def outputs(learner: Learner, x: Array, loss: Loss) -> Array:
    def predict(x: Array) -> Array:
        return learner.rule.activities(learner.layers, x, loss)[-1]

    units = sum(z.size for z in jax.eval_shape(feedforward, learner.layers, x[:1]))
    if len(x) * units <= _BLOCK_VALUES:
        return predict(x)
    block = max(_BLOCK_VALUES // units, 1)
    return lax.map(lambda item: predict(item[None])[0], x, batch_size=block)


def scores(outputs: Array, items: Batch, kind: str) -> Records:
    loss, y_hat = items.loss(outputs), (items.objective.link or identity)(outputs)
    found = {"loss": loss, "error": jnp.sum((items.y - y_hat) ** 2)}
    if kind == "classes":
        right = outputs.argmax(axis=1) == items.y.argmax(axis=1)
    else:
        right = (outputs > (0.5 if items.objective.link is identity else 0)) == items.y
    accuracy = jnp.where(jnp.isfinite(loss), right.mean(), jnp.nan)
    return found if kind == "real" else found | {"accuracy": accuracy}


def norms(layers: list[Layer]) -> Array:
    """Of each layer's parameters."""
    return jnp.sqrt(jnp.array([sum(jnp.sum(x**2) for x in jax.tree.leaves(p)) for p in layers]))


@dataclass(frozen=True)
class Measures:
    """A `Trainer`'s measure. `kind` is that of the targets, and `names` are from `OPTIONAL`."""

    kind: str
    names: tuple[str, ...] = ()

    def __call__(self, learner: Learner, items: Batch, extras: Extras) -> Records:
        found = outputs(learner, items.x, items.objective)
        records = scores(found, items, self.kind) | {"weight_norm": norms(learner.layers)}
        if val := extras.val:
            held_out = scores(outputs(learner, val.x, val.objective), val, self.kind)
            records |= {f"val_{name}": value for name, value in held_out.items()}
        if "mode_strength" in self.names:
            y_hat = (items.objective.link or identity)(found)
            records["mode_strength"] = jnp.sum(extras.left * jnp.dot(y_hat, extras.right), axis=0)
        return records | learner.rule.measures(learner.layers, learner.rule_state, items)


def snapshot(learner: Learner, items: Batch, extras: Extras) -> Records:
    """Weights as (out, in), with a convolution's window joined to its inputs; biases; any other
    parameters; and the activity that the stimuli evoke, (item, unit)."""
    kept = {}
    for i, layer in enumerate(learner.layers, start=1):
        for path, x in jax.tree.leaves_with_path(layer.params):
            name = jax.tree_util.keystr(path, simple=True, separator=".")
            if len(layer.named(last := name.rpartition(".")[2])) == 1:
                name = {"kernel": "weights"}.get(last, last)
            kept[f"{name}_{i}"] = x.reshape(-1, x.shape[-1]).T if name == "weights" else x
    if extras.stimuli is not None:
        activities = learner.rule.activities(learner.layers, extras.stimuli, items.objective)
        for i, z in enumerate(activities[1:], start=1):
            kept[f"activity_{i}"] = z.reshape(len(z), math.prod(z.shape[1:]))
    return kept


def dimensions(shapes: list[Records], activities: list[Array]) -> dict[str, tuple[str, ...]]:
    """Of one record and any snapshot: `simulate`'s names, wherever a size is a whole layer's."""
    units = ["input", *(f"hidden_{i}" for i in range(1, len(activities) - 1)), "property"]
    sizes = dict(zip(units, (math.prod(z.shape[1:]) for z in activities), strict=True))
    dims = {key: ("step", *OPTIONAL.get(key, ("layer",) * x.ndim)) for key, x in shapes[0].items()}
    for name, x in shapes[1].items() if shapes[1:] else ():
        kind, _, number = name.rpartition("_")
        above, below = units[int(number)], units[int(number) - 1]
        usual = {"weights": (above, below), "bias": (above,), "activity": ("item", above)}
        pairs = enumerate(zip([*usual.get(kind, ()), *[""] * x.ndim], x.shape, strict=False))
        own = (d if d == "item" or sizes.get(d) == n else f"{name}_dim_{i}" for i, (d, n) in pairs)
        dims[name] = ("snapshot", *own)
    return dims
