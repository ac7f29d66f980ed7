"""Training beside PyTorch and stock Flax, and rendering beside random pixels. Needs `peers`.

python -m benchmarks.vision
"""

import functools
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import numpy as np
import torch
import torchvision
from torch import nn

from benchmarks.timing import Contender, race
from featjax.datasets import Trifeature
from featjax.models import AlexNet, ResNet50, layers
from featjax.training import Recipe, epochs, tracing
from featjax.training.network import initial_variables

CLASSES, BATCH = 7, 64
NARROW = AlexNet(CLASSES, (16, 32, 48, 32, 32), (7, 2, 3), pooled=None)


def pytorch_alexnet(model: AlexNet, inputs: int) -> nn.Module:
    """torchvision's, with the layers resized."""
    network = torchvision.models.alexnet()
    windows = [model.stem, (5, 1, 2), *[(3, 1, 1)] * 3]
    for place, before, after, window in zip(
        (0, 3, 6, 8, 10), (3, *model.widths), model.widths, windows, strict=False
    ):
        network.features[place] = nn.Conv2d(before, after, *window)
    network.avgpool = nn.Identity()
    for place, sizes in {1: (inputs, 29), 4: (29, 29), 6: (29, CLASSES)}.items():
        network.classifier[place] = nn.Linear(*sizes)
    return network


def pytorch_steps(network: nn.Module, stack: epochs.ImageSet) -> Callable[[], None]:
    optimizer = torch.optim.Adam(network.parameters(), 3e-4, weight_decay=1e-4)

    def run() -> None:
        for images, labels in zip(*map(torch.from_numpy, stack), strict=True):
            x = (images.permute(0, 3, 1, 2).contiguous() / 255 - 0.5) / 0.2
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(x), labels).backward()
            optimizer.step()

    return run


def jax_steps(model: Any, stack: epochs.ImageSet, stock: bool) -> Callable[[], Any]:
    """featjax's steps; or XLA's own convolution and pooling, in one plain step at a time."""
    variables = initial_variables(model, 0, stack.images.shape[1:])
    state = epochs.initial_state(model, variables, Recipe(), stack.images[0])
    statistics = 0.5, 0.2
    plain = jax.jit(functools.partial(epochs.train_step), donate_argnums=0)

    def run() -> Any:
        nonlocal state
        if not stock:
            state, _ = epochs.train_steps(tracing.Static(model, model), state, stack, statistics)
            return state
        with mock.patch.object(layers, "uses_cpu_forms", lambda: False):
            for images, labels in zip(*stack, strict=True):
                state, _ = plain(state, epochs.ImageSet(images, labels), statistics)
        return state

    return run


def main() -> None:
    rng = np.random.default_rng(0)
    images = Trifeature().images(1)
    noise = functools.partial(rng.integers, 0, 256, images.shape, np.uint8)
    drawing = {"Trifeature": Contender(images.__array__, 1000), "NumPy": Contender(noise, 1000)}
    times = race(drawing, rounds=2, unit="ms per 224 px image")
    print(f"{times['Trifeature'] / times['NumPy']:.1f}x the cost\n")

    cases = {
        "AlexNet, 224 px": (AlexNet(CLASSES), pytorch_alexnet(AlexNet(), 9216), 224, (1, BATCH)),
        "AlexNet, narrow": (NARROW, pytorch_alexnet(NARROW, 288), 64, (9, BATCH)),
        "ResNet-50, 224 px": (
            ResNet50(CLASSES),
            torchvision.models.resnet50(num_classes=CLASSES),
            224,
            (1, 8),
        ),
    }
    for name, (model, network, size, shape) in cases.items():
        pixels = rng.integers(0, 256, (*shape, size, size, 3), np.uint8)
        stack = epochs.ImageSet(pixels, rng.integers(0, CLASSES, shape))
        actions = {
            "featjax": jax_steps(model, stack, False),
            "PyTorch": pytorch_steps(network, stack),
        }
        if isinstance(model, AlexNet):
            actions["stock Flax"] = jax_steps(model, stack, True)
        print(f"{name}, batches of {shape[1]}")
        contenders = {key: Contender(action, stack.labels.size) for key, action in actions.items()}
        times = race(contenders, rounds=2, unit="ms per image")
        print(
            *(f"{times[key] / times['featjax']:.2f}x {key}" for key in list(times)[1:]),
            sep=", ",
            end="\n\n",
        )


if __name__ == "__main__":
    main()
