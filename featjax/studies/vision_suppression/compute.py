"""Every feature decoded from every layer, before and after training on each feature."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from featjax import checks
from featjax.datasets import Images
from featjax.studies import Plan, Sweep, counted
from featjax.studies.vision.setup import SCALINGS, Setup
from featjax.sweeps.engine import Arrays, Job
from featjax.sweeps.grid import Grid
from featjax.training import store
from featjax.training.epochs import HISTORY

UNTRAINED = "untrained"
_CELL = ("scaling", "layer", "feature")
_GRID = ("decoder_rate", "decoder_decay")
_DIMS = {"grid": (*_CELL, *_GRID), "held_out": _CELL, **dict.fromkeys(HISTORY, ("epoch",))}
_EXAMPLES = 6


def plan(config: Mapping[str, Any], cache_dir: Path | None = None) -> Plan:
    setup = Setup.of(config, cache_dir)
    features = list(setup.dataset.features)
    targets = features if config["targets"] is None else config["targets"]
    targets = [checks.choice("target", target, features) for target in targets]
    checks.distinct("targets", targets)
    splits, epochs = checks.integer("splits", config["splits"], maximum=1000), setup.recipe.epochs
    scaling = setup.attrs["scaling"]
    if targets:
        store.require_room(setup.cache, setup.weight_bytes * (len(targets) * splits + 8))

    def work(cells: Arrays) -> Arrays:
        target, number = cells["trained_on"].item(), cells["split"].item()
        if target == UNTRAINED:
            scalings = SCALINGS if config["decoder"]["compare_scalings"] else [scaling]
            arrays = setup.decoded(setup.untrained(), number, scalings)
            arrays |= dict.fromkeys(HISTORY, np.full(epochs, np.nan))
        else:
            classifier = setup.trained(setup.split(target, number), target)
            # If no epoch was sound, the network kept is the initial one, which must not count.
            arrays = setup.decoded(classifier.network, number, [scaling] * bool(classifier.epoch))
            arrays |= {name: classifier.history[name].values for name in HISTORY}
        return {name: values[None] for name, values in arrays.items()}

    # Trained networks go first, so that the early estimate of time is of the longer cells.
    job = Job(
        Grid({"trained_on": [*targets, UNTRAINED], "split": range(splits)}),
        work,
        chunk_size=1,
        dims=_DIMS,
        coords={
            "scaling": SCALINGS,
            "layer": list(setup.units),
            "feature": features,
            "decoder_rate": setup.decoder["learning_rates"],
            "decoder_decay": setup.decoder["weight_decays"],
            "epoch": np.arange(1, epochs + 1),
        },
        most_workers=setup.workers(),
    )

    def compute(sweep: Sweep) -> xr.Dataset:
        data = sweep("models", job).sel(trained_on=[UNTRAINED, *targets])
        data["accuracy"] = _selected(data.grid)
        data = data.rename(grid="grid_accuracy", held_out="held_out_accuracy")
        data.attrs = dict(setup.attrs)
        return data.assign(_pictures(setup))

    decoders = len(setup.decoder["learning_rates"]) * len(setup.decoder["weight_decays"])
    numbers = 2 * len(setup.units) * len(features) * (decoders + 2) + 3 * epochs
    pictures = _EXAMPLES + sum(map(len, setup.dataset.features.values()))
    size = 8 * job.grid.size * numbers + 3 * pictures * setup.dataset.size**2 + 2000
    grids = job.grid.size * len(setup.units) * len(features)
    return Plan(
        summary=f"{setup.attrs['architecture']} on {setup.attrs['dataset']} at "
        f"{setup.dataset.size} px: {counted(len(targets) * splits, 'model')} of "
        f"{counted(epochs, 'epoch')}, and "
        f"{grids:,} grids of {counted(decoders, 'decoder')}",
        result_bytes=size,
        memory_bytes=2 * size + setup.cell_bytes(),
        digest=setup.digest,
        compute=compute,
    )


def _selected(grid: xr.DataArray) -> xr.DataArray:
    """Each split's accuracy, at the learning rate and decay that are best on their mean."""
    settings = grid.stack(setting=_GRID, create_index=False).drop_vars(_GRID)
    # A decoder that diverged is a poor choice, but a split whose network diverged says nothing.
    means = settings.fillna(0).where(settings.notnull().any("setting")).mean("split")
    return settings.isel(setting=means.fillna(-1).argmax("setting"))


def _pictures(setup: Setup) -> dict[str, Any]:
    """Random examples, and a row for each feature in which only that feature changes."""
    dataset, train = setup.dataset, setup.split("shape", 0).train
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
