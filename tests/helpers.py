"""What tests in several folders share."""

import contextlib
import csv
import inspect
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from ml_collections import ConfigDict

import featjax
from featjax import cli
from featjax.experiment import configuration, definition
from featjax.sweeps import engine
from featjax.sweeps.parts import Manifest

CHECKOUT = Path(__file__).parent.parent
DATA = Path(__file__).parent / "data"
OWN_MODEL = """
import flax.linen as nn

class Net(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train=False):
        x = x.mean(axis=(1, 2))
        hidden = nn.tanh(nn.Dense(6)(x))
        return nn.Dense(self.num_classes)(hidden), {"z": x, "<b>$a$": hidden}
"""
RNG = np.random.default_rng(0)
LABELS = np.arange(50) % 3
IMAGES = np.uint8(RNG.integers(0, 200, (50, 2, 2, 3)) + 40 * np.eye(3)[LABELS, None, None])
TRAIN, VAL = (IMAGES[:30], LABELS[:30]), (IMAGES[30:], LABELS[30:])
OPTIONS = {"epochs": 6, "learning_rate": 0.1, "weight_decay": 0.01, "batch_size": 8}


def text(name, content):
    Path(name).write_bytes(content.encode())
    return name


def run(*arguments):
    cli.main([*arguments, "--out=out.csv"])
    return list(csv.DictReader(Path("out.csv").read_text("utf-8").splitlines()))


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit, match="2"):
        cli.main(arguments)
    return capsys.readouterr().err.splitlines()[-1]


def damaged(content, rng):
    """Cut short, or with a few bytes changed."""
    data = np.frombuffer(content, np.uint8).copy()
    if rng.random() < 0.2:
        return data[: rng.integers(len(data))].tobytes()
    data[rng.integers(len(data), size=3)] = rng.integers(256, size=3)
    return data.tobytes()


def planned(experiment, preset="smoke", **overrides):
    config = featjax.get_config(experiment, preset)
    config.update_from_flattened_dict({key.replace("__", "."): v for key, v in overrides.items()})
    config = ConfigDict(configuration.resolve(experiment, config))
    return definition.find(experiment).plan(config).with_defaults()


def repeats(experiment):
    """The config key that counts an experiment's independent runs."""
    if experiment == "vision_similarity":
        return "runs"
    return "splits" if experiment.startswith("vision") else "seeds"


def reference():
    return json.loads((DATA / "learning_rules.json").read_text())


def public():
    for prefix in (
        "",
        "agents.",
        "analysis.",
        "datasets.",
        "models.",
        "plots.",
        "require.",
        "rules.",
        "training.",
    ):
        module = getattr(featjax, prefix[:-1]) if prefix else featjax
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                yield prefix + name, value


def resumed(job, folder):
    """The job's result, with its chunks stored in `folder`."""
    return engine.execute(job, Manifest(folder).begin(job.contents, {}, job.chunk_size))


@contextlib.contextmanager
def compilations():
    """A list that gains an entry for each program that is compiled."""
    compiled = []

    def listen(event, seconds, **about):
        compiled.extend([about] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
