"""AlexNet, as torchvision builds it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import flax.linen as nn
import jax

from featjax.base import checks
from featjax.models import layers, modes

_BLOCKS = "pool1", "pool2", "conv3", "conv4", "pool3"
Function = Callable[[jax.Array], jax.Array]


class AlexNet(nn.Module):
    """AlexNet. Its named layers are `pool3`, and `fc6` and `fc7` after their rectifiers.

    With `every_block` they are `pool1`, `pool2`, `conv3` and `conv4` too, all rectified.
    It takes NHWC images. Floats are used as they are, and uint8 is divided by 255.

    Attributes:
      num_classes: the number of logits.
      widths: the channels of the five convolutions.
      stem: the first convolution's kernel size, stride and padding.
      head_width: of fc6 and fc7. By default it is narrowed with the classes, as in Hermann &
        Lampinen (2020): ⌈4096 · num_classes / 1000⌉.
      pooled: the side to which pool3 is averaged before fc6, as it already is at 224 px; None
        leaves it as it is.
      dropout: the rate before fc6 and fc7.
    """

    num_classes: int = 1000
    widths: Sequence[int] = (64, 192, 384, 256, 256)
    stem: Sequence[int] = (11, 4, 2)
    head_width: int | None = None
    pooled: int | None = 6
    dropout: float = 0.5

    def __post_init__(self) -> None:
        checks.integer("num_classes", self.num_classes)
        if not isinstance(self.dropout, jax.core.Tracer):
            checks.probability("dropout", self.dropout)
        for name in ("head_width", "pooled"):
            if getattr(self, name) is not None:
                checks.integer(name, getattr(self, name))
        if len(widths := checks.integers("widths", self.widths)) != 5:
            raise checks.InputError(f"widths must be five numbers of channels, not {widths}.")
        vars(self).update(widths=widths, stem=layers.checked_stem(self.stem))
        super().__post_init__()

    @property
    def _convolutions(self) -> list[tuple[int, int, int, int]]:
        """Each one's channels, side, stride and padding."""
        windows = [self.stem, (5, 1, 2), *[(3, 1, 1)] * 3]
        return [
            (width, side, stride, padding)
            for width, (side, stride, padding) in zip(self.widths, windows, strict=True)
        ]

    @property
    def _head_units(self) -> int:
        return self.head_width or -(-4096 * self.num_classes // 1000)

    @nn.compact
    def __call__(
        self, x: jax.Array, train: bool = False, every_block: bool = False
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        x = layers.checked_images(x)
        blocks = {}
        for number, shape in enumerate(self._convolutions, start=1):
            x = layers.Conv(*shape, name=f"conv{number}")(x)
            # Rectifying after the pool gives the same values, from a quarter of the work.
            name = _BLOCKS[number - 1]
            x = blocks[name] = nn.relu(layers.max_pool(x) if name.startswith("pool") else x)
        activations = blocks if every_block else {"pool3": x}

        x = _Flattened(self.pooled)(x)
        for number, name in enumerate(("fc6", "fc7")):
            x = layers.dropout(x, self.dropout, train, f"Dropout_{number}")
            x = activations[name] = nn.relu(layers.dense(x, self._head_units, name))
        return layers.dense(x, self.num_classes, "fc8"), activations


class LayeredAlexNet(AlexNet):
    """The same network and parameters, as eight layers for a rule that works layer by layer.

    A layer's units are its rectifiers. Pooling and dropout belong to the layer that follows, so
    that feedback can be added to a drive.
    """

    @classmethod
    def of(cls, model: AlexNet) -> "LayeredAlexNet":
        names = (field.name for field in fields(model) if field.name != "parent")
        return cls(**{name: getattr(model, name) for name in names})

    @nn.nowrap
    def stages(self) -> dict[str, tuple[nn.Module, tuple[Function, ...]]]:
        """Each layer's module, and the functions that are applied to its input."""
        conv = [layers.Conv(*shape, parent=None) for shape in self._convolutions]
        hidden = nn.Dense(self._head_units, parent=None)
        dropout = [_Dropped(layers.StaticNumber(self.dropout), number) for number in range(2)]
        return {
            "conv1": (conv[0], (layers.checked_images,)),
            "conv2": (conv[1], (layers.max_pool,)),
            "conv3": (conv[2], (layers.max_pool,)),
            "conv4": (conv[3], ()),
            "conv5": (conv[4], ()),
            "fc6": (hidden, (layers.max_pool, _Flattened(self.pooled), dropout[0])),
            "fc7": (hidden, (dropout[1],)),
            "fc8": (nn.Dense(self.num_classes, parent=None), ()),
        }


def block_activations(hidden: Sequence[jax.Array]) -> dict[str, jax.Array]:
    """What `every_block` names, from the activities of a `LayeredAlexNet`'s hidden layers."""
    named = zip((*_BLOCKS, "fc6", "fc7"), hidden, strict=True)
    return {name: layers.max_pool(z) if name.startswith("pool") else z for name, z in named}


@dataclass(frozen=True)
class _Flattened:
    pooled: int | None

    def __call__(self, x: jax.Array) -> jax.Array:
        x = x if self.pooled is None else layers.adaptive_mean(x, self.pooled)
        return x.transpose(0, 3, 1, 2).reshape(len(x), -1)  # In PyTorch's order, for its weights.


@dataclass(frozen=True)
class _Dropped:
    """Drops the units that the whole network's dropout of this number would."""

    rate: layers.StaticNumber
    number: int

    def __call__(self, x: jax.Array) -> jax.Array:
        key_of = modes.current().key_of
        if key_of is None:
            return x
        module = _NamedDropout(self.rate.value, f"Dropout_{self.number}", parent=None)
        return module.apply({}, x, rngs={"dropout": key_of(modes.WHOLE)})  # type: ignore[return-value]


class _NamedDropout(nn.Module):
    """Flax draws a mask from the key and the module's path."""

    rate: float
    inner_name: str

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return layers.dropout(x, self.rate, train=True, name=self.inner_name)
