"""Does a family suppress the features that it was not trained on, in a small convnet?"""

import functools

import flax.linen as nn
import jax
import numpy as np
import optax
import xarray as xr
from ml_collections import ConfigDict

import featjax
from featjax import datasets, models, training
from featjax.base import checks
from featjax.probes.features import decodability
from featjax.studies.families import families, unsettled
from featjax.studies.rule_families.benches import plain

CLASSES, _HIDDEN = 7, 64


def _centred(x: jax.Array) -> jax.Array:
    """On inputs whose mean is not 0, random feedback silences every unit."""
    return 4 * (x.mean(axis=(1, 2), keepdims=True) - x)


def _pooled(x: jax.Array) -> jax.Array:
    return nn.avg_pool(x, (2, 2), (2, 2)).reshape(len(x), -1)


def job(config: ConfigDict, parameters: ConfigDict) -> featjax.Job:
    """Features are decoded from the last hidden layer, on classes that no network has seen."""
    settling = {"predictive_steps": config.settling_steps, "predictive_dt": config.settling_dt}
    parameters = ConfigDict({**parameters, **settling})
    chosen = families(
        "vision.families", checks.names("vision.families", config.families), parameters
    )
    size = checks.integer("vision.size", config.size, 16)
    dataset = datasets.Trifeature(size, box=0.625 * size - 1, period=max(3.0, size / 12.8))
    target = checks.choice("vision.target", config.target, dataset.features)
    renders = checks.integer("vision.renders", config.renders, maximum=10_000)
    steps, rate = (
        checks.integer("vision.steps", config.steps),
        checks.positive("vision.learning_rate", config.learning_rate),
    )
    batch_size = checks.integer(
        "vision.batch_size", config.batch_size, maximum=CLASSES**3 * renders
    )
    channels = checks.integers("vision.channels", config.channels)
    layers = (nn.Conv(width, (3, 3) if i else (5, 5), 2) for i, width in enumerate(channels))
    convolutions = [part for layer in layers for part in (layer, nn.relu)]
    model = models.Stack(
        [_centred, *convolutions, _pooled, nn.Dense(_HIDDEN), nn.relu, nn.Dense(CLASSES)]
    )
    decoder = {"learning_rates": (0.003, 0.03), "weight_decays": (0.0,), "scale": True}
    decoder["epochs"] = checks.integer("vision.decoder_epochs", config.decoder_epochs)

    def cell(family: str, split: int) -> xr.Dataset:
        splits = {name: dataset.split(name, split, renders=renders) for name in dataset.features}
        train, val = (
            (images[:], np.unique_inverse(images.labels[target])[1])
            for images in splits[target][:2]
        )
        own = chosen[family]
        curves = featjax.fit(
            model,
            train,
            own.rule,
            own.optimizer(optax.adam),
            learning_rate=rate,
            loss=optax.softmax_cross_entropy,
            steps=steps,
            batch_size=batch_size,
            seeds=[split],
            val=val,
            record_every=max(steps // 2, 1),
            snapshots=[0, steps],
        ).squeeze("seed")

        def decoded(step: int) -> xr.DataArray:
            variables = training.trained_variables(model, curves.sel(snapshot=step), train[0])
            layer = f"hidden{len(channels) + 1}"
            show = functools.partial(training.Network(model, variables).activations, layers=[layer])
            found = {
                key[2]: x.held_out_accuracy
                for key, x in decodability(show, splits, {"": decoder}).items()
            }
            return xr.DataArray(
                [found.get(name, np.nan) for name in splits], {"feature": list(splits)}
            )

        final = curves.isel(step=-1)
        found = {
            "decodability": decoded(steps),
            "untrained": decoded(0),
            "unsettled": unsettled(curves),
        }
        return plain(found | {"accuracy": final.val_accuracy, "train_accuracy": final.accuracy})

    splits = range(checks.integer("vision.splits", config.splits, maximum=1000))
    return featjax.job(cell, {"family": list(chosen), "split": splits})


def memory_bytes(config: ConfigDict) -> float:
    """A split's training and validation images, as float32 on the host and on the device."""
    return 16 * 3 * config.size**2 * CLASSES**3 * config.renders + 4e8
