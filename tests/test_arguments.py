"""Every public function answers a wrong type, shape or value with a ValueError that names it."""

import inspect
import re

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
import xarray as xr
from helpers import public

import featjax
from featjax import datasets, models, rules
from featjax.behaviour import compare
from featjax.experiment.run_folder import RunFolder
from featjax.inference import library
from featjax.sweeps import engine

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(8, 4)), np.arange(8) % 2
IMAGES = np.zeros((8, 2, 2, 3), np.uint8)
TASK = datasets.hierarchy()
WEIGHTS = rules.initial_weights(TASK)
CURVES = {"error": np.linspace(1, 0, 5), "epochs": np.arange(5), "mode_strength": np.ones((5, 2))}
PAIR = {"a": X, "b": X[::-1]}
STACK = models.dense_stack((2,))
RDMS = RNG.random((3, 28))
SMOKE = {"experiment": "rule_space", "config": {"seeds": 0}}  # Refused before any work.


class Junk:
    pass


# No argument accepts these. The others are wrong for some, and must then be named.
NEVER = [Junk(), 1j, [[1, 2], [3]]]
# Nor does one whose usual value is of this type accept these.
NOT_FOR = {
    bool: ["text", 2.5, np.nan, []],
    int: ["text", -1, np.nan, {}],
    float: ["text", np.nan, {}],
    str: [-1, 2.5, np.nan],
    np.ndarray: ["text", np.nan, np.zeros((2, 0))],
}
SOMETIMES = [None, "text", -1, 0, 2.5, np.nan, [], {}, ["a", 1], np.zeros((2, 0))]
# A claim may have no value, and an array's size is for each probe to judge.
ALLOWED = {("Claim", "value"), ("Labelled", "values")}
# Plain records and constants, and what is called while it is traced.
RECORDS = {
    "Comparison", "datasets.FeatureDataset", "datasets.Trials",
    "InputError", "Job", "Phase", "Plan", "Result", "Workload",
    "analysis.Ceiling", "analysis.Decoding",
    "analysis.Embedding", "analysis.Estimate", "analysis.FixedDecoder", "analysis.Interval",
    "analysis.Modes", "datasets.BinaryFeatures", "datasets.Split", "models.Layer",
    "models.feedforward", "plots.COLOURS", "plots.DIVERGING", "rules.Batch", "rules.Inference",
    "rules.Loss", "rules.NAMED", "rules.Pace", "rules.Rule", "training.Classifier",
    "training.Recipe", "State", "rules.FAMILIES", "training.MEASURES",
    "Agent", "agents.Alcove", "agents.Chance", "agents.Design", "agents.LearningCurve",
    "agents.Logistic", "agents.QLearning", "agents.Trial",
}  # fmt: skip
# The parts from which experiments are built take arrays and axes as NumPy and matplotlib do.
PARTS = {
    "compare_layers", "analysis.Subjects", "analysis.corrected", "analysis.exactly",
    "analysis.mean_interval", "analysis.median_interval", "analysis.over_units", "plots.RuleMap",
    "plots.bars", "plots.intervals", "plots.legend", "plots.literal", "plots.matrix",
    "plots.mean_curve", "plots.number_text", "plots.panels", "plots.signed", "rules.Recovery",
    "imported", *(f"require.{name}" for name in featjax.require.__all__),
}  # fmt: skip


def valid(folder):
    state = featjax.init(STACK, rules.backprop(), optax.sgd(0.1), jax.random.key(0), X)
    """A quick call of each function."""
    (folder / "texts.txt").write_text("cat\ndog\nowl")
    np.save(folder / "x.npy", X)
    (folder / "x.csv").write_text("item,a\nx,1\ny,0\n")
    curves = rules.simulate(TASK, [0, 1], [0, 0.1], epochs=20)
    snapshot = featjax.fit(STACK, (X, Y), rules.backprop(), optax.sgd(1), steps=0, snapshots=[0])
    (folder / "trials.csv").write_text("s,x,y,r\n1,a,0,1\n1,b,1,1\n")
    trials = {"source": folder / "trials.csv", "subject": "s", "inputs": "x", "target": "y"}
    trials |= {"response": "r"}
    tiny = datasets.Trifeature(16)
    claim = dict.fromkeys(("id", "source", "statement", "verdict"), "x")
    return {
        "Claim": claim | {"value": 1.0, "interval": (0.0, 2.0)},
        "Labelled": {"name": "x", "kind": "activations", "values": X},
        "Learner": {"rule": rules.backprop()},
        "compare_learners": {"trials": datasets.read_trials(**trials), "learners": {}},
        "datasets.read_trials": trials,
        "Experiment": {"plan": print},
        "claim": dict.fromkeys(("id", "source", "statement", "measure"), "x")
        | {"samples": [1], "above": 0.0},
        "fit": {
            "model": models.dense_stack((2,)),
            "task": (X, Y),
            "rule": rules.backprop(),
            "optimizer": optax.sgd(1),
        },
        "job": {"function": lambda x: x, "grid": {"x": [1]}},
        "models.Stack": {"layers": [nn.Dense(1)]},
        "models.dense_stack": {"widths": (2,)},
        "plots.curves": {"values": curves.error.sel(eta=0)},
        "plots.rdm": {"values": [1, 2, 3]},
        "plots.rule_map": {"values": curves.error.sel(epoch=0)},
        "rules.backprop": {},
        "rules.equilibrium_propagation": {},
        "rules.kolen_pollack": {},
        "rules.node_perturbation": {},
        "rules.predictive_coding": {},
        "rules.random_feedback": {},
        "rules.sign_symmetry": {},
        "rules.weight_perturbation": {},
        "training.trained_variables": {"model": STACK, "snapshot": snapshot, "inputs": X},
        "rules.contrastive_hebbian": {},
        "dry_run": SMOKE,
        "run": SMOKE,
        "get_config": {"experiment": "rule_space"},
        "label": {"values": X},
        "load": {"workdir": folder},
        "probe": {"function": lambda x: 1 / 0, "dataset": tiny, "splits": 1, "renders": 1},
        "read": {"source": folder / "x.npy"},
        "sweep": {"function": lambda x: x, "grid": {"x": [1]}},
        "write_rdms": {"path": folder / "x.h5", "rdms": {"x": [1, 2, 3]}},
        "analysis.behaviour_correlation": {"hidden": X, "targets": X},
        "analysis.bootstrap_runs": {"similarities": np.eye(3)},
        "analysis.bootstrap_stimuli": PAIR | {"resamples": 2},
        "analysis.cka": PAIR,
        "analysis.crossnobis": {"patterns": X, "conditions": Y, "runs": np.arange(8) // 2},
        "analysis.encode": {"features": X, "responses": X, "folds": 2},
        "analysis.evaluate": {"models": {"x": X}, "data": RDMS},
        "analysis.noise_ceiling": {"data": RDMS},
        "analysis.procrustes": PAIR,
        "plots.comparison_panels": {"table": featjax.analysis.evaluate({"x": X}, RDMS)},
        "plots.comparison": {"table": featjax.analysis.evaluate({"x": X}, RDMS)},
        "analysis.compare_rdms": {"a": X[:6, 0], "b": X[:6, 1]},
        "analysis.coupling": {"matrix": X},
        "analysis.decode": {"train_x": X, "train_y": Y, "val_x": X, "val_y": Y, "epochs": 1},
        "analysis.decompose": {"inputs": X, "targets": X},
        "analysis.illusion": {
            "mode_strength": np.ones((5, 2)),
            "loadings": [1, 1],
            "epochs": range(5),
        },
        "analysis.inductive_projection": {"patterns": X},
        "analysis.lag": {"level_onsets": [1, 2]},
        "analysis.mds": {"patterns": X, "starts": 1},
        "analysis.mode_weights": {"first": WEIGHTS[0], "last": WEIGHTS[1], "modes": TASK.modes},
        "analysis.onsets": {
            "mode_strength": np.ones((5, 2)),
            "learned": [1, 1],
            "epochs": range(5),
        },
        "analysis.pairwise": {"representations": PAIR},
        "analysis.plateaus": {"error": np.linspace(1, 0, 5), "epochs": range(5), "levels": 2},
        "analysis.rdm": {"a": X},
        "analysis.rsa": PAIR,
        "analysis.similarity_matrix": {"patterns": X},
        "analysis.stages": {"error": np.linspace(1, 0, 5), "epochs": range(5)},
        "analysis.variance_explained": {"a": X, "labels": Y},
        "datasets.Images": {"dataset": tiny, "items": np.zeros((1, 4), int)},
        "datasets.Navon": {"size": 16},
        "datasets.Task": {"inputs": X, "targets": X},
        "datasets.Trifeature": {"size": 16},
        "datasets.binary_features": {},
        "datasets.hierarchy": {},
        "datasets.image_dataset": {"source": "trifeature"},
        "datasets.read_task": {"path": folder / "x.csv"},
        "models.AlexNet": {},
        "models.MLP": {},
        "models.ResNet18": {},
        "models.ResNet50": {},
        "datasets.ImageFolder": {"paths": [folder], "names": ["x"], "labels": {}},
        "datasets.read_images": {"folder": folder},
        "plots.by_layer": {"data": curves},
        "rules.infer": {
            "task": TASK,
            "epochs": range(5),
            "error": range(5),
            "rdms": np.ones((5, 28)),
        },
        "models.load_pytorch": {"model": models.AlexNet(), "path": folder / "x.npy"},
        "rules.gradient_descent_curves": {"task": TASK, "weights": WEIGHTS, "epochs": [0]},
        "init": {
            "model": STACK,
            "rule": rules.backprop(),
            "optimizer": optax.sgd(0.1),
            "key": jax.random.key(0),
            "x": X,
        },
        "step": {"state": state, "batch": (X, Y)},
        "train": {"state": state, "batches": (X[None], Y[None])},
        "predict": {"state": state, "x": X},
        "rules.trajectory": {"task": TASK, "weights": WEIGHTS, "epochs": 1},
        "training.states": {"curves": curves},
        "rules.balanced": {"weights": WEIGHTS},
        "rules.exact_dynamics": {"task": TASK, "weights": WEIGHTS, "epochs": [0]},
        "training.check_rule": {
            "model": models.dense_stack((2, 15)),
            "batch": TASK,
            "rule": featjax.rules.backprop(),
        },
        "rules.hallmarks": {"curves": curves, "task": TASK},
        "rules.initial_weights": {"task": TASK},
        "rules.simulate": {"task": TASK, "epochs": 1},
        "cache_folder": {"cache_dir": folder},
        "analysis.selected_accuracy": {
            "grid": xr.DataArray(
                [[[1.0]]], {"split": [0], "decoder_rate": [1], "decoder_decay": [0]}
            )
        },
        "datasets.is_papers_task": {"task": TASK},
        "rules.Hallmarks": {"task": TASK},
        "rules.pace": {"task": TASK},
        "training.Architecture": {"model": models.MLP(2, (2,)), "size": 2},
        "training.stored_path": {
            "model": models.MLP(2, ()),
            "train": (IMAGES, Y),
            "val": (IMAGES, Y),
            "recipe": featjax.training.Recipe(),
            "cache_dir": folder,
        },
        "training.pretrained": {"name": "absent"},
        "analysis.reliance": {"answers": Y, "cues": {"a": Y, "b": 1 - Y}},
        "datasets.Texts": {"names": ["a", "b", "c"]},
        "datasets.read_texts": {"file": folder / "texts.txt"},
        "models.Preprocessing": {},
        "Free": {"guess": 0.5, "low": 0.0, "high": 1.0, "spread": 1.0},
        "agents.GatedNetwork": {"network": featjax.Learner(rules.backprop())},
        "training.last_layer_only": {"kind": optax.sgd},
        "training.Network": {"model": models.MLP(), "variables": {}},
        "training.train_classifier": {
            "model": models.MLP(2, ()),
            "train": (IMAGES, Y),
            "val": (IMAGES, Y),
            "epochs": 1,
        },
    }


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    return valid(tmp_path_factory.mktemp("arguments"))


def outcome(function, arguments):
    """The message of a ValueError, or else "" once the arguments have been accepted."""
    try:
        function(**arguments)
    except ZeroDivisionError:  # From the functions above, which stop the long work.
        return ""
    except Exception as error:
        return str(error) if isinstance(error, ValueError) else f"RAW {error!r}"
    return ""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name, _ in public() if name not in RECORDS | PARTS])
def test_wrong_arguments_are_named(name, calls, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if name in ("run", "dry_run"):
        monkeypatch.setattr(RunFolder, "check", lambda *_: 1 / 0)
        calls = calls | {name: {"experiment": "rule_space"}}
    if name == "rules.infer":
        monkeypatch.setattr(library, "load", lambda *_: 1 / 0)
    if name == "compare_learners":
        agents = compare._agents
        monkeypatch.setattr(compare, "_agents", lambda *x, **more: agents(*x, **more) and 1 / 0)
    if name == "fit":
        monkeypatch.setattr(engine, "execute", lambda *_, **__: 1 / 0)
    function, good = dict(public())[name], calls[name]
    usual, faults = outcome(function, good), []
    for argument, parameter in inspect.signature(function).parameters.items():
        if parameter.kind == parameter.VAR_KEYWORD or (
            argument in ("parent", "name") and "models." in name
        ):
            continue
        kind = type(good.get(argument, parameter.default))
        wrong = [*NEVER, *(() if (name, argument) in ALLOWED else NOT_FOR.get(kind, ()))]
        refused = set(map(repr, wrong))
        for value in {repr(x): x for x in (*wrong, *SOMETIMES)}.values():
            message = outcome(function, good | {argument: value})
            named = re.search(rf"(?i)(?<![a-z]){argument}(?![a-z])", message) or (
                (value == "text" if isinstance(value, str) else False) and "text" in message
            )
            named = named or (argument == "columns" and "column" in message)
            accepted = message in ("", usual) and repr(value) not in refused
            if message.startswith("RAW") or not (accepted or named):
                faults.append(f"{argument}={value!r}: {message[:150] or 'accepted'}")
                break
    assert not faults, "\n".join(faults)
