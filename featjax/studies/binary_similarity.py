"""The similarity between runs trained on the easy feature, the hard one, both, or neither.

The statements of section 5 about the binary tasks.

Runs with one seed share their initial weights, so only different seeds are compared, and
intervals are over seeds rather than pairs.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from ml_collections import ConfigDict
from scipy.spatial.distance import squareform

import featjax
from featjax import Claim, Experiment, Job, Plan, analysis, claim, datasets, plots, require
from featjax.studies.common import Chunk, Results, binary, charts, counted
from featjax.studies.common.binary import FEATURES, Forward, MlpTraining

CONDITIONS = ("untrained", "unpredictive", "predictive", "multitask")
_MEASURES = {
    "correlation": ("Fig. 8", "RSA"),
    "euclidean": ("Fig. A.13", "Euclidean RSA"),
    "cka": ("Fig. A.13", "CKA"),
    "spearman": ("Section B.4", "Spearman RSA"),
}
_TASKS = ("unpredictive", "predictive", "multitask")
CAPTIONS = {
    "similarity": (
        "RSA between the last hidden layers of runs with different seeds (Fig. 8), with 95% "
        "intervals over seeds. On the right, how much of each representation a feature explains."
    ),
    "other_measures": "Mean similarity between runs, by other measures (Fig. A.13).",
    "xor": "Two ways in which two hidden units can compute XOR, and their RDMs (Fig. A.14).",
}
_TITLES = {"euclidean": "Euclidean RSA", "cka": "Linear CKA", "spearman": "Spearman RSA"}


def plan(config: ConfigDict) -> Plan:
    training = MlpTraining.of(config)
    easy = {key: require.probability(f"easy.{key}", p) for key, p in config["easy"].items()}
    items = require.integer("probe_items", config["probe_items"], minimum=4)
    stimuli = binary.independent(items, 0, binary.SIMILARITY)  # The same for every run.

    def trained(condition: str, seeds: Sequence[int]) -> Chunk:
        def probe(network: Forward, seed: int) -> Chunk:
            logits, hidden = network(stimuli.inputs)  # One output, or one for each feature.
            return {"reliance": binary.reliance(logits, stimuli), "activations": hidden}

        predictivity = None if condition == "multitask" else easy.get(condition, 0.5)
        steps = 0 if condition == "untrained" else training.steps
        records = training.train(predictivity, seeds, [steps], probe)
        return {name: values[:, 0] for name, values in records.items()}

    # The untrained runs go last, or the early estimate of time would be of them.
    job = Job(
        {"condition": CONDITIONS[::-1], "seed": training.seeds},
        lambda cells: binary.by_group(cells, "condition", trained),
        training.chunk_size,
        {"reliance": ("feature",), "activations": ("stimulus", "unit")},
        {"feature": FEATURES},
    )

    def join(done: Results) -> xr.Dataset:
        data = done["runs"].sel(condition=list(CONDITIONS))
        data = data.assign(_measures(data.activations.values, stimuli))
        data = data.drop_vars("activations").assign_coords(
            measure=list(_MEASURES), other_condition=list(CONDITIONS), other_seed=data.seed.values
        )
        data.attrs = {**training.attrs, **{f"easy_{key}": value for key, value in easy.items()}}
        return data.merge(_xor_solutions())

    runs = len(CONDITIONS) * len(training.seeds)
    size = 8 * len(_MEASURES) * runs**2 + 60 * runs + 1000
    held = runs * items * (20 * training.model.hidden[-1] + 4 * items)  # Patterns, and RDMs' ranks.
    return Plan(
        summary=f"3 tasks x {counted(len(training.seeds), 'seed')} of {training.steps:,} steps",
        result_bytes=size,
        memory_bytes=3 * size + training.memory_bytes(items) + held + 3e8,
        join=join,
        jobs={"runs": job},
    )


def _measures(activations: np.ndarray, stimuli: datasets.BinaryFeatures) -> dict[str, object]:
    """Similarities and shares of variance, from (condition, seed, stimulus, unit)."""
    shape = activations.shape[:2]
    runs = activations.reshape(-1, *activations.shape[2:])
    matrices = featjax.compare_layers(runs, list(_MEASURES))
    shares = np.array([binary.variance_shares(run, stimuli) for run in runs])
    constant = [np.sum(run.min(axis=1) == run.max(axis=1)) for run in runs]
    dims = "condition", "seed"
    return {
        "similarity": (
            ("measure", *dims, "other_condition", "other_seed"),
            matrices.reshape(-1, *shape, *shape),
        ),
        "variance_explained": ((*dims, "feature"), shares.reshape(*shape, -1)),
        "constant_patterns": (dims, np.reshape(constant, shape)),
    }


def _xor_solutions() -> xr.Dataset:
    """Two ways for two hidden units to compute XOR (Fig. A.14)."""
    x1, x2 = np.array([[0, 0, 1, 1], [0, 1, 0, 1]])
    codes = np.array([[x1 & x2, x1 | x2], [x1 > x2, x1 < x2]], float).transpose(0, 2, 1)
    return xr.Dataset(
        {
            "xor_code": (("xor_solution", "xor_input", "xor_unit"), codes),
            "xor_rdm": (
                ("xor_solution", "xor_pair"),
                [analysis.rdm(code, "euclidean") for code in codes],
            ),
            "xor_similarity": analysis.rsa(codes[0], codes[1], "euclidean"),
        },
        {"xor_solution": ["AND, OR", "only x₁, only x₂"], "xor_input": ["00", "01", "10", "11"]},
    )


def claims(data: xr.Dataset) -> list[Claim]:
    shares = data.variance_explained.sel(condition="multitask")
    return [
        *(entry for measure in _MEASURES for entry in _of_measure(data, measure)),
        claim(
            "easy_dominates_multitask",
            "Section 5",
            "The easy feature dominates the multi-task network's representation",
            "its share of the variance minus the hard feature's",
            shares.sel(feature="easy") - shares.sel(feature="hard"),
            above=0,
        ),
        claim(
            "xor_solutions_disagree",
            "Fig. A.14",
            "Two exact solutions of XOR have opposed geometries",
            "the correlation of their Euclidean RDMs",
            data.xor_similarity,
            below=0,
            estimate=analysis.exactly,
        ),
    ]


def _of_measure(data: xr.Dataset, measure: str) -> list[Claim]:
    source, name = _MEASURES[measure]

    def pairs(first: str, second: str) -> xr.DataArray:
        return data.similarity.sel(
            measure=measure, condition=first, other_condition=second, drop=True
        )

    def towards_easy(condition: str) -> xr.DataArray:
        return pairs(condition, "predictive") - pairs(condition, "unpredictive")

    same = sum(pairs(task, task) for task in _TASKS) / 3
    different = sum(itertools.starmap(pairs, itertools.combinations(_TASKS, 2))) / 3
    closer = "its similarity to the predictive task's runs minus that to the unpredictive task's"
    statements = {
        "same_task_is_most_similar": (
            "runs of one task are more alike than runs of different tasks",
            "the difference between those means",
            same - different,
        ),
        "easy_is_more_consistent": (
            "runs agree more when the easy feature is predictive than when it is not",
            "the difference in similarity between runs",
            pairs("predictive", "predictive") - pairs("unpredictive", "unpredictive"),
        ),
        "multitask_resembles_easy": (
            "the multi-task network resembles one trained on the easy feature",
            closer,
            towards_easy("multitask"),
        ),
        "untrained_resembles_easy": (
            "the untrained network resembles one trained on the easy feature",
            closer,
            towards_easy("untrained"),
        ),
    }
    return [
        claim(
            f"{id}_{measure}",
            source,
            f"By {name}, {text}",
            what,
            values,
            above=0,
            estimate=analysis.bootstrap_runs,
        )
        for id, (text, what, values) in statements.items()
    ]


def figures(data: xr.Dataset) -> dict[str, Figure]:
    return {"similarity": _similarity(data), "other_measures": _others(data), "xor": _xor(data)}


def _names(data: xr.Dataset) -> list[str]:
    easy = (f"easy {data.attrs[f'easy_{key}']:g}" for key in ("unpredictive", "predictive"))
    return ["untrained", *easy, "multi-task"]


def _estimates(data: xr.Dataset, measure: str) -> np.ndarray:
    """The mean similarities, as (value and interval, condition, other condition)."""
    pairs = data.similarity.sel(measure=measure).transpose("condition", "other_condition", ...)
    return np.array([list(map(analysis.bootstrap_runs, row)) for row in pairs.values]).transpose(
        2, 0, 1
    )


def _similarity(data: xr.Dataset) -> Figure:
    figure, ((pairs, shares),) = plots.panels(1, 2, (4.1, 2.7), width_ratios=(3, 2.2))
    names = _names(data)
    colours = dict(zip(names, ["#999", *np.take(plots.COLOURS, [1, 0, 4])], strict=False))
    charts.grouped_bars(pairs, _estimates(data, "correlation"), names, colours)
    pairs.set(title="Similarity to the runs of each kind", ylabel="correlation between RDMs")
    features = {"easy feature": plots.COLOURS[2], "hard feature": plots.COLOURS[3]}
    charts.grouped_bars(shares, plots.intervals(data.variance_explained, "seed"), names, features)
    shares.set(title="Variance that each feature explains", ylabel="share")
    return figure


def _others(data: xr.Dataset) -> Figure:
    figure, (axes,) = plots.panels(1, len(_TITLES), (2.7, 2.3))
    names = _names(data)
    for panel, (measure, title) in zip(axes, _TITLES.items(), strict=True):
        image = plots.matrix(
            panel, _estimates(data, measure)[0], names, names, limit=1, numbers=True
        )
        panel.set_title(title)
    figure.colorbar(image, ax=axes, label="similarity", shrink=0.8)
    return figure


def _xor(data: xr.Dataset) -> Figure:
    figure, axes = plots.panels(2, 2, (2.3, 2.0))
    inputs = data.xor_input.values
    for (code, distances), name in zip(axes, data.xor_solution.values, strict=True):
        solution = data.sel(xor_solution=name)
        plots.matrix(code, solution.xor_code.values.T, name.split(", "), inputs, limit=1.5)
        code.set(title="Hidden units (dark is on)", xlabel="input x₁x₂")
        matrix = squareform(solution.xor_rdm.values)
        image = plots.matrix(distances, matrix, inputs, inputs, limit=1.5)
        distances.set_title("RDM")
    bar = figure.colorbar(image, ax=axes, label="Euclidean distance", shrink=0.6)
    bar.ax.set_ylim(0, 1.5)
    figure.suptitle(f"The RDMs correlate at {plots.signed(round(data.xor_similarity.item(), 3))}")
    return figure


experiment = Experiment(plan, claims, figures, captions=CAPTIONS)
