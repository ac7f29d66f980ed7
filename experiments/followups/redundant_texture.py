"""Follows shape and texture through training, when both predict the label.

python experiments/followups/redundant_texture.py EPOCH,EPOCH,... [KEY=VALUE ...]

`vision_redundancy` decodes only the epoch that validates best. This decodes the network as it is
after each of these epochs. The keys are those of that experiment's `quick` config.
"""

import functools
import sys

import numpy as np

import featjax
from featjax.experiment import configuration
from featjax.probes.features import decodability
from featjax.studies.vision.decodings import Decoders
from featjax.studies.vision.networks import Condition, VisionTraining
from featjax.training import Network, epochs


def follow(training: VisionTraining, decoders: Decoders, split: int, moments: list[int]) -> None:
    model, layer = training.architecture.model, training.attrs["headline_layer"]
    train, val = (
        epochs.Labelled(images[:], np.unique_inverse(images.labels["shape"])[1].astype(np.int32))
        for images in training.split(Condition("shape", split, "texture", match=1.0))[:2]
    )
    probes = {name: training.split(Condition(name, split)) for name in ("shape", "texture")}
    options = {"": {**decoders.options, "scale": decoders.scaling == "scaled"}}

    def report(epoch: int, accuracy: float, network: Network) -> None:
        show = functools.partial(network.activations, layers=[layer])
        found = [x.accuracy for x in decodability(show, probes, options).values()]
        print(split, epoch, *(f"{x:.3f}" for x in (accuracy, *found)), sep="\t", flush=True)

    state = epochs.start(model, training.recipe.seed, train.images.shape)
    statistics = epochs.channel_statistics(train.images)
    report(0, np.nan, Network(model, state["variables"]))
    for done in range(1, max(moments) + 1):
        state, scores = epochs.run_epoch(
            model, state, train, val, statistics, training.recipe, done - 1
        )
        if done in moments:
            report(done, scores[-1], Network(model, state["variables"], *statistics))


def main(moments: str, *overrides: str) -> None:
    name, changes = "vision_redundancy", dict(each.split("=", 1) for each in overrides)
    config = configuration.resolve(name, featjax.get_config(name), changes)
    training = VisionTraining.of(config)
    print("split", "epoch", "val", "shape", "texture", sep="\t")
    for split in range(config["splits"]):
        follow(
            training,
            Decoders.of(training, config["decoder"]),
            split,
            list(map(int, moments.split(","))),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
