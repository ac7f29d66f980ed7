"""Whether the learning rule changes which feature a network uses. An extension of the papers.

Six questions are asked of each of five rules, and none has an expected answer. Each rule is paired
with gradient descent on the same weights and data, and averaged over the predictivities. A signed
statement that `fails` shows the opposite effect, or none.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
import optax
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from ml_collections import ConfigDict

import featjax
from featjax import (
    Claim,
    Experiment,
    Job,
    Plan,
    analysis,
    claim,
    datasets,
    models,
    plots,
    require,
    rules,
)
from featjax.studies.common import (
    Chunk,
    Sweep,
    binary,
    charts,
    counted,
    early_steps,
    linear,
    prefixed,
)
from featjax.studies.common.binary import FEATURES, MlpTraining, matched_checkpoints
from featjax.studies.common.families import (
    ChosenFamily,
    check_families,
    choose_families,
    claim_id,
    mean_unsettled,
    tabulating_unsettled,
)

MEASURES = {
    "step": (),
    "train_accuracy": (),
    **dict.fromkeys(("reliance", "decodability", "variance_explained"), ("feature",)),
}
# Activity this large has blown up, even if it has not overflowed yet.
_BLOWN_UP = 1e6
_LOSS = rules.Loss(optax.sigmoid_binary_cross_entropy, jax.nn.sigmoid)
EQUAL, MATCHED = COMPARISONS = ("equal steps", "matched accuracy")
_RULE = ("gamma", "eta", "comparison")
_DIMS = {
    "similarity": _RULE,
    **{name: (*_RULE, *dims) for name, dims in MEASURES.items()},
    **{f"reference_{name}": (*_RULE, *dims) for name, dims in MEASURES.items()},
    **{f"untrained_{name}": ("feature",) for name in ("decodability", "variance_explained")},
}
_SAME_FIT = 0.02
_SAME_GEOMETRY = 0.9
_ROWS = (
    "Means over seeds and predictivities. The top row is after equal steps. In the bottom row, "
    "whichever of the rule and gradient descent (GD) fits better is taken back to the other's "
    "training accuracy. A dot marks a difference whose 95% interval over seeds excludes zero."
)
CAPTIONS = {
    "preference": f"Which feature each rule uses. {_ROWS}",
    "reliance": f"How often the answer follows each feature, when the two are independent. {_ROWS}",
    "representation": f"Each feature in the last hidden layer. {_ROWS}",
    "named_rules": "The rules of the claims, with 95% intervals over seeds.",
    "families": "The same for the other families.",
}
_MAP_SIZE = (3.3, 2.6)


@jax.jit
def _activities(
    rule: rules.Rule, layers: list[models.Layer], slope: float, x: jax.Array
) -> list[jax.Array]:
    """The `layers` come without their rectifiers, so that every slope shares this program."""
    rectifier = functools.partial(jax.nn.leaky_relu, negative_slope=slope)
    layers = [*(layer.replace(activation=rectifier) for layer in layers[:-1]), layers[-1]]
    with jax.default_matmul_precision("highest"):
        return rule.activities(layers, x, _LOSS)


class Probe(NamedTuple):
    """Measures one seed's networks, on data in which the features are independent."""

    slope: float
    decoder: analysis.FixedDecoder
    train: datasets.BinaryFeatures
    test: datasets.BinaryFeatures
    seed: int

    def measure(
        self, rule: rules.Rule, curves: xr.Dataset, checkpoint: int
    ) -> tuple[Chunk, np.ndarray | None]:
        """A network's measures, and its last hidden layer unless it has diverged."""
        layers = binary.layers_at(curves.isel(snapshot=checkpoint), None)
        train, _ = jax.device_get(_activities(rule, layers, self.slope, self.train.inputs)[-2:])
        test, logits = jax.device_get(_activities(rule, layers, self.slope, self.test.inputs)[-2:])
        accuracy = curves.accuracy.values[checkpoint]
        if np.isnan(accuracy) or not np.abs([train, test]).max() < _BLOWN_UP:
            return {name: np.full([2] * len(dims), np.nan) for name, dims in MEASURES.items()}, None
        mean = train.mean(axis=0)
        x, test_x = ((items - mean) / ((train - mean).std() or 1) for items in (train, test))
        return {
            "step": curves.step.values[checkpoint],
            "train_accuracy": accuracy,
            "reliance": binary.reliance(logits, self.test),
            "decodability": self.decoder.accuracy(
                x, self.train.labels, test_x, self.test.labels, self.seed
            ),
            "variance_explained": binary.variance_shares(test, self.test),
        }, test


class History(NamedTuple):
    """A network's training accuracy at each checkpoint, and `Probe`'s result at any one of them."""

    accuracy: np.ndarray
    at: Callable[[int], tuple[Chunk, np.ndarray | None]]


def _compare(history: History, descent: History) -> Chunk:
    """The rule's measures, gradient descent's, and the RSA between them, for both comparisons."""
    last = len(history.accuracy) - 1
    rows = []
    finite = all(run.at(last)[1] is not None for run in (history, descent))
    equal_fit = matched_checkpoints(history.accuracy, descent.accuracy) if finite else (last, last)
    for a, b in (last, last), equal_fit:
        first, x = history.at(a)
        second, y = descent.at(b)
        similarity = featjax.compare_layers([x, y], ["correlation"])[0, 0, 1]
        renamed = {f"reference_{name}": values for name, values in second.items()}
        rows.append({**first, **renamed, "similarity": similarity})
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def switch(reliance: xr.DataArray) -> xr.DataArray:
    """The predictivity from which the easy feature is relied on more than the hard one.

    It is interpolated at the last crossing. It is the lowest predictivity if the easy feature
    always leads, and NaN if it does not lead at the highest.
    """
    lead = reliance.sel(feature="easy") - reliance.sel(feature="hard")
    easy = reliance.easy.values

    def crossing(lead: np.ndarray) -> float:
        if np.isnan(lead).any() or lead[-1] <= 0:
            return np.nan
        behind = np.flatnonzero(lead <= 0)
        ends = slice(behind[-1], behind[-1] + 2) if len(behind) else slice(1)
        return float(np.interp(0, lead[ends], easy[ends]))

    return xr.apply_ufunc(crossing, lead, input_core_dims=[["easy"]], vectorize=True)


def named_rules(eta: float) -> dict[str, tuple[float, float]]:
    """The rules of the claims: the paper's, with a Hebbian term of this size, and one more."""
    names = "contrastive Hebbian", "quasi-predictive coding", "Hebbian", "anti-Hebbian"
    points = {
        name: (g, float(np.sign(e)) * eta) for name, (g, e) in linear.named_rules(*names).items()
    }
    return points | {"predictive Hebbian": (-1.0, eta)}


def plan(config: ConfigDict) -> Plan:
    training = MlpTraining.of(config)
    focus = require.axis("focus_eta", require.positive("focus_eta", config["focus_eta"])).item()
    easy = np.sort(require.axis("easy", [require.probability("easy", p) for p in config["easy"]]))
    gamma = np.union1d(require.axis("gamma", config["gamma"]), [-1, 0, 1])
    eta = np.union1d(require.axis("eta", config["eta"]), [-focus, 0, focus])
    dynamics = config["dynamics"] or ("euler" if len(training.model.hidden) > 1 else "one_step")
    rule = functools.partial(
        rules.contrastive_hebbian,
        dynamics=dynamics,
        dt=config.dt,
        euler_updates=config.euler_updates,
    )
    widths = np.array([32, *training.model.hidden, 1])
    # So that dynamics which do not suit the depth are refused now. Only the depth matters.
    ones = jax.numpy.ones((1, 1))
    rule().check(
        [models.Layer({"kernel": ones})] * (len(widths) - 1), rules.Batch(ones, ones, _LOSS)
    )
    steps = early_steps(
        require.integer("checkpoints", config.checkpoints, 2, 10_000), training.steps
    )
    items = require.integer("probe_items", config["probe_items"], minimum=4)
    rate = require.positive("decoder.learning_rate", config["decoder"]["learning_rate"])
    decoder = analysis.FixedDecoder(
        "adam", rate, require.integer("decoder.steps", config.decoder.steps)
    )

    families = choose_families("families", config.families, config.rules)
    example = training.data(easy[0], 0)
    digest = check_families(families, "Binary Features", training.model, example, _LOSS.function)

    def train(cells: Chunk, family: ChosenFamily) -> xr.Dataset:
        seed = cells["seed"].item()
        return featjax.fit(
            training.model,
            training.data(cells["easy"].item(), seed),
            family.rule,
            family.optimizer(optax.sgd),
            learning_rate=training.rate,
            steps=training.steps,
            seeds=[seed],
            loss=_LOSS.function,
            record_every=steps,
            snapshots=steps,
        ).squeeze("seed")

    def prober(cells: Chunk) -> Callable[[rules.Rule, xr.Dataset], History]:
        seed = cells["seed"].item()
        sets = (binary.independent(items, seed, x) for x in (binary.FITTING, binary.TESTING))
        measure = Probe(config.negative_slope, decoder, next(sets), next(sets), seed).measure
        return lambda rule, one: History(
            one.accuracy.values, functools.cache(functools.partial(measure, rule, one))
        )

    def of_grid(cells: Chunk) -> Chunk:
        curves = train(cells, ChosenFamily(rule(gamma, eta)))
        probe = prober(cells)

        def history(gamma: float, eta: float) -> History:
            return probe(rule(float(gamma)), curves.sel(gamma=gamma, eta=eta))

        descent = history(0, 0)
        rows = [_compare(history(g, e), descent) for g in gamma for e in eta]
        arrays = {
            name: np.reshape([row[name] for row in rows], (len(gamma), len(eta), *x.shape))
            for name, x in rows[0].items()
        }
        arrays |= {f"untrained_{name}": x for name, x in descent.at(0)[0].items()}
        return {name: np.asarray(arrays[name], np.float32)[None] for name in _DIMS}

    def of_families(cells: Chunk) -> Chunk:
        probe = prober(cells)
        plain = ChosenFamily(rules.backprop())
        descent = probe(plain.rule, train(cells, plain))
        rows = []
        for family in families.values():
            curves = train(cells, family)
            rows.append(_compare(probe(family.rule, curves), descent))
            rows[-1]["unsettled"] = mean_unsettled(curves).values
        return {name: np.array([[row[name] for row in rows]], np.float32) for name in rows[0]}

    axes: dict[str, Sequence[int] | np.ndarray] = {"easy": easy, "seed": training.seeds}
    coords = {"gamma": gamma, "eta": eta, "comparison": COMPARISONS, "feature": FEATURES}
    jobs = {"rules": Job(axes, of_grid, 1, _DIMS, coords)}
    if families:
        dims = {name: ("family", *x[2:]) for name, x in _DIMS.items()} | {"unsettled": ("family",)}
        jobs["families"] = Job(axes, of_families, 1, dims, coords | {"family": list(families)})

    def compute(sweep: Sweep) -> xr.Dataset:
        with tabulating_unsettled() if families else contextlib.nullcontext():
            done = sweep(jobs)
        data = _with_switches(done["rules"])
        if families:
            others = _with_switches(done["families"])
            data = data.merge(prefixed(others, "family"), compat="equals", join="exact")
        data.attrs = {**training.attrs, "dynamics": dynamics, "focus_eta": focus}
        return data

    points = len(gamma) * len(eta) + len(families)
    networks = len(easy) * len(training.seeds) * points
    kept = 8 * len(steps) * (points + 3) * (widths[1:] @ (widths[:-1] + 1.0))
    others = f" and {len(families)} more rule{'s' * (len(families) > 1)}," if families else ""
    return Plan(
        summary=f"{len(gamma)} gamma x {len(eta)} eta{others} x {len(easy)} predictivities x "
        f"{counted(len(training.seeds), 'seed')}: {networks:,} networks of "
        f"{training.steps:,} steps",
        result_bytes=150 * networks + 2000,
        memory_bytes=450 * networks + kept + training.memory_bytes(2 * items),
        compute=compute,
        jobs=jobs,
        digest=digest,
    )


def _with_switches(data: xr.Dataset) -> xr.Dataset:
    return data.assign(
        diverged=data.train_accuracy.sel(comparison=EQUAL, drop=True).isnull(),
        switch=switch(data.reliance),
        reference_switch=switch(data.reference_reliance),
    )


def families_of(data: xr.Dataset) -> dict[str, xr.Dataset]:
    """Each further family's results, under the names that the (γ, η) rules' have."""
    names = {x: str(x).removeprefix("family_") for x in data if str(x).startswith("family_")}
    renamed = data[list(names)].rename(names)
    return {name: renamed.sel(family=name) for name in renamed.indexes.get("family", ())}


def lead(data: xr.Dataset, name: str) -> xr.DataArray:
    """The easy feature's measure minus the hard one's, beyond that of gradient descent."""
    change = data[name] - data[f"reference_{name}"]
    return change.sel(feature="easy", drop=True) - change.sel(feature="hard", drop=True)


def claims(data: xr.Dataset) -> list[Claim]:
    judged = []
    for name, (gamma, eta) in named_rules(data.attrs["focus_eta"]).items():
        subject = f"The {name} rule (γ = {gamma:g}, η = {eta:g})"
        judged += _of_rule(name, subject, data.sel(gamma=gamma, eta=eta))
    for name, of_family in families_of(data).items():
        judged += _of_rule(f"family {name}", name[0].upper() + name[1:], of_family)
    return judged


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    if "family" not in data.dims:
        return {}
    columns = {
        "training accuracy": data.family_train_accuracy.sel(comparison=EQUAL, drop=True),
        "share diverged": data.family_diverged,
        "unsettled": data.family_unsettled,
    }
    means = xr.Dataset(columns).mean(["easy", "seed"]).to_dataframe().map(plots.number_text)
    return {"The other families, at the learning rate of the (γ, η) rules": means.reset_index()}


def _of_rule(name: str, subject: str, data: xr.Dataset) -> list[Claim]:
    data = data.mean("easy", skipna=False)
    equal = data.sel(comparison=EQUAL)
    matched = data.sel(comparison=MATCHED)
    use = "reliance on easy minus reliance on hard, beyond gradient descent's,"
    questions: dict[str, tuple[str, str, xr.DataArray, dict]] = {
        "fits": (
            "fits the training set as well as gradient descent",
            "its shortfall in training accuracy",
            equal.reference_train_accuracy - equal.train_accuracy,
            {"below": _SAME_FIT},
        ),
        "favours_easy_at_equal_steps": (
            "favours the easy feature more than gradient descent, after as many steps",
            use,
            lead(equal, "reliance"),
            {"above": 0},
        ),
        "favours_easy_at_matched_accuracy": (
            "favours the easy feature more than gradient descent, at the same training accuracy",
            use,
            lead(matched, "reliance"),
            {"above": 0},
        ),
        "switches_earlier": (
            "switches to the easy feature at a lower predictivity, at the same training accuracy",
            "its switch point minus gradient descent's",
            matched.switch - matched.reference_switch,
            {"below": 0},
        ),
        "represents_easy_more": (
            "gives the easy feature more of its representation, at the same training accuracy",
            "its share of the variance minus the hard feature's, beyond gradient descent's,",
            lead(matched, "variance_explained"),
            {"above": 0},
        ),
        "has_another_geometry": (
            "finds another geometry than gradient descent, at the same training accuracy",
            "the RSA between the two",
            matched.similarity,
            {"below": _SAME_GEOMETRY},
        ),
    }
    return [
        claim(claim_id(name, id), "Extension", f"{subject} {text}", measure, samples, **bound)
        for id, (text, measure, samples, bound) in questions.items()
    ]


def figures(data: xr.Dataset) -> dict[str, Figure]:
    points = {"gradient descent": (0.0, 0.0), **named_rules(data.attrs["focus_eta"])}
    plane = plots.RuleMap(
        data.diverged.any("easy"), None, [(name, *at) for name, at in points.items()]
    )
    means = data.mean("easy", skipna=False)
    maps = _Maps(plane, means.sel(comparison=EQUAL), means.sel(comparison=MATCHED))
    named = {name: data.sel(gamma=g, eta=e) for name, (g, e) in points.items()}
    drawn = {
        "preference": maps.preference(),
        "reliance": maps.reliance(),
        "representation": maps.representation(),
        "named_rules": _curves_figure(named),
    }
    if families := families_of(data):
        drawn["families"] = _curves_figure(
            {"gradient descent": named["gradient descent"]} | families
        )
    return drawn


def _limit(*arrays: xr.DataArray) -> float:
    return max(0.01, *(np.nan_to_num(np.abs(array.mean("seed"))).max() for array in arrays))


@dataclass(frozen=True)
class _Maps:
    plane: plots.RuleMap
    equal: xr.Dataset
    matched: xr.Dataset

    def _level(self, ax: Axes, values: xr.DataArray, title: str, label: str, low: float) -> None:
        self.plane.draw(ax, self.plane.mean(values), title, label, Normalize(low, 1))

    def _change(self, ax: Axes, values: xr.DataArray, title: str, label: str, limit: float) -> None:
        norm = Normalize(-limit, limit)
        self.plane.draw(ax, self.plane.mean(values), title, label, norm, plots.DIVERGING)
        _, low, high = plots.intervals(values.transpose("eta", "gamma", "seed"), "seed")
        self.plane.dots(ax, (low > 0) | (high < 0))

    def _beyond_descent(self, name: str) -> xr.DataArray:
        return self.matched[name] - self.matched[f"reference_{name}"]

    def preference(self) -> Figure:
        figure, axes = plots.panels(2, 4, _MAP_SIZE)
        fit, use, switch, alike = axes.T
        self._level(fit[0], self.equal.train_accuracy, "Fit", "training accuracy", 0.5)
        self._level(switch[0], self.equal.switch, "Switch to easy", "its predictivity", 0.5)
        gap, later = map(self._beyond_descent, ("train_accuracy", "switch"))
        self._change(
            fit[1], gap, "Fit minus GD's, matched", "training accuracy", max(_limit(gap), 0.1)
        )
        self._change(switch[1], later, "Switch minus GD's, matched", "predictivity", _limit(later))
        leads = [lead(comparison, "reliance") for comparison in (self.equal, self.matched)]
        for row, (data, when) in enumerate([(self.equal, ""), (self.matched, ", matched")]):
            title = f"Preference minus GD's{when}"
            self._change(use[row], leads[row], title, "hard ← reliance → easy", _limit(*leads))
            self._level(alike[row], data.similarity, f"Similarity to GD{when}", "RSA", 0)
        self.plane.legend(figure, "never switches")
        return figure

    def reliance(self) -> Figure:
        figure, axes = plots.panels(2, 2, (3.9, 2.8))
        change = self._beyond_descent("reliance")
        for (top, bottom), feature in zip(axes.T, FEATURES, strict=True):
            self._level(
                top, self.equal.reliance.sel(feature=feature), feature.title(), "reliance", 0.5
            )
            title = f"{feature.title()} less GD's, matched"
            self._change(bottom, change.sel(feature=feature), title, "reliance", _limit(change))
        self.plane.legend(figure, None)
        return figure

    def representation(self) -> Figure:
        figure, axes = plots.panels(2, 4, _MAP_SIZE)
        labels = {"decodability": "decodability", "variance_explained": "share of variance"}
        for half, (name, label) in zip(np.hsplit(axes, 2), labels.items(), strict=True):
            changes = {
                "less untrained": self.equal[name] - self.equal[f"untrained_{name}"],
                "less GD's, matched": self._beyond_descent(name),
            }
            for row, (against, change) in zip(half, changes.items(), strict=True):
                for panel, feature in zip(row, FEATURES, strict=True):
                    title = f"{feature.title()} {against}"
                    self._change(panel, change.sel(feature=feature), title, label, _limit(change))
        self.plane.legend(figure, None)
        return figure


def _curves_figure(by_rule: dict[str, xr.Dataset]) -> Figure:
    figure, (axes,) = plots.panels(1, 3, (3.2, 2.6))
    colours = itertools.chain("k", itertools.cycle(plots.COLOURS))
    keys = []
    for (rule, data), colour in zip(by_rule.items(), colours, strict=False):
        equal = data.sel(comparison=EQUAL)
        use = equal.reliance.sel(feature="easy") - equal.reliance.sel(feature="hard")
        curves = equal.train_accuracy, use, lead(data, "reliance").sel(comparison=MATCHED)
        for panel, values in zip(axes, curves, strict=True):
            key = plots.mean_curve(panel, values, "easy", "seed", label=rule, color=colour)
        keys.append(key)
    labels = (
        "training accuracy",
        "reliance on easy minus hard",
        "the same, minus gradient descent's",
    )
    for panel, label, name in zip(axes, labels, (EQUAL, EQUAL, MATCHED), strict=True):
        panel.set(title=f"At {name}", xlabel="predictivity of the easy feature", ylabel=label)
    charts.baseline(axes[1], 0, "no preference")
    plots.legend(figure, keys)
    return figure


experiment = Experiment(plan, claims, figures, captions=CAPTIONS, tables=tables)
