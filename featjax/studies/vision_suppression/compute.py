"""Every feature decoded from every layer, before and after training on each feature."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from featjax import checks
from featjax.datasets import Images
from featjax.studies import Plan
from featjax.studies.vision import decodings
from featjax.studies.vision.setup import UNTRAINED, Setup, Task

_EXAMPLES = 6


def plan(config: Mapping[str, Any], cache_dir: Path | None = None) -> Plan:
    setup = Setup.of(config, cache_dir)
    features = list(setup.dataset.features)
    targets = features if config["targets"] is None else config["targets"]
    targets = [checks.choice("target", target, features) for target in targets]
    checks.distinct("targets", targets)
    # Trained networks go first, so that the early estimate of time is of the longer cells.
    axes = {"trained_on": [*targets, UNTRAINED], "split": decodings.splits_from(config)}

    def combine(done: Mapping[str, xr.Dataset]) -> xr.Dataset:
        return done["models"].sel(trained_on=[UNTRAINED, *targets]).assign(_pictures(setup))

    pictures = _EXAMPLES + sum(map(len, setup.dataset.features.values()))
    decoders = decodings.Decoders.of(setup, config["decoder"])
    return decodings.plan(
        decoders, {"models": (axes, Task)}, combine, 3 * pictures * setup.dataset.size**2
    )


def _pictures(setup: Setup) -> dict[str, Any]:
    """Random examples, and a row for each feature in which only that feature changes."""
    dataset, train = setup.dataset, setup.split(Task("shape", 0)).train
    chosen = np.random.default_rng(dataset.seed).choice(len(train), _EXAMPLES, replace=False)
    names = list(dataset.features.values())
    items = np.zeros((len(names), len(names[0]), len(names) + 1), int)
    items[..., :-1] = (1, 0, 2) if len(names) == 3 else (7, 18)  # A solid blue square; H of S.
    for column, row in enumerate(items):
        row[:, column] = range(len(row))
        alike = (row[:, 0] == row[:, 1]) & (len(names) == 2)  # Navon never repeats a letter.
        row[alike, 1 - column % 2] += 1
    pixels = "y", "x", "channel"
    return {
        "examples": (("example", *pixels), train[chosen]),
        "example_labels": (
            ("feature", "example"),
            [each[chosen] for each in train.labels.values()],
        ),
        "value_images": (("feature", "value", *pixels), Images(dataset, items)[:]),
        "value_names": (("feature", "value"), np.array(names)),
    }
