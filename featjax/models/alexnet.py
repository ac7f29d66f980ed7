"""AlexNet, as torchvision builds it."""

from collections.abc import Sequence

import flax.linen as nn
import jax

from featjax.base import checks
from featjax.models import layers

_BLOCKS = "pool1", "pool2", "conv3", "conv4", "pool3"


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
        checks.probability("dropout", self.dropout)
        for name in ("head_width", "pooled"):
            if getattr(self, name) is not None:
                checks.integer(name, getattr(self, name))
        if len(widths := checks.integers("widths", self.widths)) != 5:
            raise checks.InputError(f"widths must be five numbers of channels, not {widths}.")
        vars(self).update(widths=widths, stem=layers.checked_stem(self.stem))
        super().__post_init__()

    @nn.compact
    def __call__(
        self, x: jax.Array, train: bool = False, every_block: bool = False
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        x = layers.checked_images(x)
        blocks = {}
        windows = [self.stem, (5, 1, 2), *[(3, 1, 1)] * 3]
        for number, (width, window) in enumerate(zip(self.widths, windows, strict=True), start=1):
            side, stride, padding = window
            x = layers.Conv(width, side, stride, padding, name=f"conv{number}")(x)
            # Rectifying after the pool gives the same values, from a quarter of the work.
            name = _BLOCKS[number - 1]
            x = blocks[name] = nn.relu(layers.max_pool(x) if name.startswith("pool") else x)
        activations = blocks if every_block else {"pool3": x}

        x = x if self.pooled is None else layers.adaptive_mean(x, self.pooled)
        x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)  # In PyTorch's order, to take its weights.
        width = self.head_width or -(-4096 * self.num_classes // 1000)
        for name in ("fc6", "fc7"):
            x = nn.Dropout(self.dropout, deterministic=not train)(x)
            x = activations[name] = nn.relu(layers.dense(x, width, name))
        return layers.dense(x, self.num_classes, "fc8"), activations
