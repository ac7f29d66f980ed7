"""`infer`: which families of rules, and which (γ, η), could have made some recordings."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from featjax.agents.learner import Learner
from featjax.base import checks
from featjax.base.checks import InputError
from featjax.datasets import Task
from featjax.families.contrastive_hebbian import NAMED
from featjax.families.interface import Numbers
from featjax.files import cache
from featjax.inference import recordings
from featjax.inference.best_fit import best_fit
from featjax.inference.estimator import LEVEL, Estimator, Pooled, levels
from featjax.inference.observation import METRICS, Lab, Timetable, usable
from featjax.inference.posterior import Answers, without_floor
from featjax.inference.prior import Prior, RuleSpace, paced, prior_of
from featjax.inference.recordings import Recordings
from featjax.labelled.pairs import pairs_of
from featjax.labelled.values import Labelled
from featjax.linear import pacing
from featjax.plots import inference as plots
from featjax.plots.style import signed

# Subjects disagree if the rule that they share lies outside this region of one in three of them.
_AGREEMENT = 0.99
# A region with more than this share of the rules has no likeliest rule worth naming.
_NARROW = 0.1
_MOST_ITEMS = 32


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Inference:
    """Which rules could have made some recordings.

    Attributes:
      probability: (gamma, eta), adding up to 1, if the learner is of that family. η is that at
        `attrs["learning_rate"]`.
      plausible: (gamma, eta): the fewest cells that hold 90% of it.
      fits: whether the data are like those of any learner of the prior. If not, no probability
        means anything.
      reasons: why not; or why some subjects were left out.
      subjects: each one's own `probability`, `learners` and `fits`; and the best-fitting network's
        `best_learner`, `best_gamma`, `best_eta`, `best_init_scale`, `best_metric` and
        `epochs_per_time`. `error`, `accuracy` and `rdms` are the data, and `fitted_error` and so on
        are that network's curves, over `fitted_epoch`.
      learners: (learner,): the probability of each family. The first is that of the (γ, η) rules.
        It is 0 for one that was left out, as too few of its networks learn the task.
    """

    probability: xr.DataArray
    plausible: xr.DataArray
    fits: bool
    reasons: tuple[str, ...]
    subjects: xr.Dataset
    learners: xr.DataArray

    @property
    def likeliest(self) -> tuple[float, float]:
        """The γ and η of the most probable cell, which says little if the region is wide."""
        cell = self.probability.isel(self.probability.argmax(...))
        return cell.gamma.item(), cell.eta.item()

    @property
    def named(self) -> dict[str, bool]:
        """Whether each of the paper's named rules is in the region, if it is on the map."""
        space = RuleSpace(*(tuple(self.plausible[dim].values) for dim in ("gamma", "eta")))
        factor = self.probability.attrs["learning_rate"] / self.probability.attrs["usual_rate"]
        cells = {name: space.cell(gamma, eta * factor) for name, (gamma, eta) in NAMED.items()}
        return {name: bool(self.plausible.values[x]) for name, x in cells.items() if x}

    @property
    def possible(self) -> list[str]:
        """The fewest families that hold 90% of the probability, from the likeliest. The recordings
        do not tell them apart."""
        ranked = self.learners.sortby(-self.learners)
        return ranked.learner.values[levels(ranked.values) < LEVEL].tolist()

    def figure(self) -> Figure:
        """The families, the map with its 90% region, and the best-fitting curves over the data."""
        return plots.figure(
            self.learners, self.probability, self.plausible, self.fits, self.subjects
        )

    def __repr__(self) -> str:
        if not self.fits:
            return f"No learner of the prior explains these recordings: {'; '.join(self.reasons)}."
        possible = self.possible
        first = self.learners.learner.values[0]
        lines = self._on_families() if len(self.learners) > 1 else []
        if first in possible:
            lines += self._on_region(f"If it is one of the {first}, the" if possible[1:] else "The")
        return "\n".join([*lines, *(f"Left out: {reason}." for reason in self.reasons)])

    def _on_families(self) -> list[str]:
        shares = self.learners.to_series().sort_values(ascending=False)
        possible = self.possible
        verdict = f"The family is {possible[0]}."
        if possible[1:]:
            options = f"{', '.join(possible[:-1])} or {possible[-1]}"
            verdict = f"The family is undecided: these recordings could be of {options}."
        among = ", ".join(f"{name} {_percent(x)}" for name, x in shares[shares > 0].items())
        lines = [verdict, f"It was chosen among: {among}."]
        if unable := shares.index[shares == 0].tolist():
            lines.append(f"Left out, as too few of their networks learn: {', '.join(unable)}.")
        return lines

    def _on_region(self, start: str) -> list[str]:
        inside = int(self.plausible.sum())
        total = self.plausible.size
        lines = [f"{start} 90% region has {inside} of {total} rules."]
        for word, wanted in ("In", True), ("Outside", False):
            if names := [name for name, held in self.named.items() if held == wanted]:
                lines.append(f"{word} the region: {', '.join(names)}.")
        if self.named.get("gradient descent"):
            lines.append("Backprop and equilibrium propagation are both gradient descent.")
        if inside <= max(_NARROW * total, 2) and inside < total:
            gamma, eta = map(signed, self.likeliest)
            lines.append(f"The likeliest rule is γ = {gamma}, η = {eta}.")
        else:
            lines.append("The region is too wide to name a likeliest rule.")
        rate = self.probability.attrs["learning_rate"]
        return [
            *lines,
            f"η is for a learning rate of {rate:g}. At another, it scales with the rate.",
        ]


def _percent(share: float) -> str:
    return "under 1%" if share < 0.01 else "over 99%" if share > 0.99 else f"{share:.0%}"


def infer(
    task: Task,
    epochs: ArrayLike,
    error: ArrayLike | None = None,
    rdms: ArrayLike | Labelled | None = None,
    accuracy: ArrayLike | None = None,
    learners: Mapping[str, Learner] | None = None,
    *,
    trials: ArrayLike | None = None,
    items: Sequence[str] | None = None,
    metric: str | None = None,
    learning_rate: float | None = None,
    init_scale: Numbers | None = None,
    seed: int | None = None,
    noise: float | None = None,
    hidden: int | Sequence[int] | None = None,
    activation: str | None = None,
    gamma: Numbers | None = None,
    eta: Numbers | None = None,
    networks: int | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Inference:
    """Which family of rules, and which (γ, η), could have made these recordings of a learner?

    The first call for a task simulates a library of networks, and the first for a design of
    recording learns from it. Both are kept. Subjects share a rule. The unit and the zero of each
    kind of recording are free. Whatever is not given is unknown, which widens the region.

    Args:
      task: what was learned.
      epochs: when each recording was made, in any unit of time since learning began; or a row of
        times for each subject, of any lengths.
      error: ([subject,] epoch). NaN marks a missing time.
      rdms: of a hidden layer, as ([subject,] epoch, pair) or square matrices; or labelled.
      accuracy: ([subject,] epoch), the share of right answers.
      learners: the families, in place of every built-in one that learns the task. One whose rule
        has ranges of γ or η gives the map. Otherwise the (γ, η) rules are added.
      trials: how many lie behind each accuracy; one number, or one for each.
      items: the RDMs' items, if they are not all the task's in its order, and have no names.
      metric: of the RDMs: "euclidean", "sqeuclidean", "correlation", "cosine", or "crossnobis" for
        any cross-validated squared distance. By default it is any but the cosine.
      learning_rate: λ, if it is known and `epochs` are real epochs. Otherwise only η / λ shows,
        and η is given at a usual rate for the task, which is 0.005 on the paper's.
      init_scale: the SD of the initial weights, or its (least, most); by default 1e-11 to 0.4.
      seed: that of `simulate`'s initial weights, if it is known.
      noise: its SD as a share of the signal's, if it is known.
      hidden: the width of each hidden layer. By default there are one or two, of 8 to 64 units.
      activation: "linear", "tanh" or "relu"; by default any of them.
      gamma, eta: the cells' centres. By default ±1.5 in steps of 1/8, and 0 and ±1e-5 to ±0.1.
      networks: about how many the library has; by default up to 19,824, by the task's size. Fewer
        give a wider region.
      cache_dir: where libraries are kept; by default with the vision models.
      progress: whether to show a progress bar while the library and the estimator are made.

    Warns if no learner fits, or if a subject is left out.
    """
    checks.instance("task", task, Task, "a Task(inputs, targets)")
    given = {"error": error, "accuracy": accuracy, "rdms": rdms}
    data = recordings.checked_recordings(task, epochs, given, trials, items)
    kept, columns, pairs = items_and_pairs(task, data.pairs)
    lab = Lab(pairs, metrics_of(metric), None if noise is None else checks.positive("noise", noise))
    subjects = range(len(data.subjects))
    last = max(map(data.last, subjects))
    prior = prior_of(
        task,
        learners=learners,
        gamma=gamma,
        eta=eta,
        hidden=hidden,
        activation=activation,
        init_scale=init_scale,
        seed=seed,
        learning_rate=learning_rate,
        networks=networks,
        items=kept,
        last=last,
    )
    pacing.warn_if_too_fast(paced(task), 2, prior.rate, max(map(abs, prior.space.gamma)))
    if "rdms" in data.values:
        values = data.values | {"rdms": data.values["rdms"][..., columns]}
        data = data._replace(values=values, pairs=data.pairs[columns])
    designs = [data.design(i, None if learning_rate is None else last) for i in subjects]
    folder = cache.cache_folder(cache_dir)
    progress = checks.flag("progress", progress)
    result = _result(prior, lab, Estimator(prior, lab, designs, folder, progress), data, designs)
    if not result.fits:
        warnings.warn(f"{result} The probabilities mean nothing.", stacklevel=2)
    elif result.reasons:
        warnings.warn(f"Left out: {'; '.join(result.reasons)}.", stacklevel=2)
    return result


def metrics_of(metric: str | None) -> tuple[str, ...]:
    if metric is None:
        return Lab.metrics
    # Cross-validation only takes off what noise adds to every squared distance.
    known = checks.choice("metric", metric, (*METRICS, "crossnobis"))
    return ("sqeuclidean" if known == "crossnobis" else known,)


def items_and_pairs(task: Task, pairs: np.ndarray) -> tuple[list[int], np.ndarray, tuple[int, ...]]:
    """The items that a library keeps; which of the task's `pairs` are among those; and where."""
    count = len(task.items)
    shown = np.unique(np.array(np.triu_indices(count, 1))[:, pairs])
    among = shown if len(shown) and count > _MOST_ITEMS else np.arange(count)
    kept = among[np.linspace(0, len(among) - 1, min(len(among), _MOST_ITEMS)).round().astype(int)]
    _, columns, places = np.intersect1d(pairs, pairs_of(kept.tolist(), count), return_indices=True)
    if len(pairs) > 0 and len(columns) < 3:
        raise InputError("Too many pairs of rdms are missing. Give whole RDMs of some items.")
    return kept.tolist(), columns, tuple(places.tolist())


def pool(
    estimator: Estimator, subjects: Sequence[Answers], names: Sequence[str]
) -> tuple[Pooled, bool, list[str]]:
    """The probabilities, whether a learner fits, and the reasons for any doubt.

    Subjects that no learner explains are left out, as long as they are fewer than half.
    """
    objections = list(map(estimator.objection, subjects))
    reasons = [
        f"for subject {name}, " * (len(names) > 1) + objection
        for name, objection in zip(names, objections, strict=True)
        if objection
    ]
    fits = 2 * len(reasons) < len(subjects)
    used = [subject for subject, x in zip(subjects, objections, strict=True) if not (fits and x)]
    pooled = estimator.pool(used)
    apart = sum(_rules_out(estimator, subject, pooled.rules.argmax()) for subject in used)
    if fits and 3 * apart >= len(used) and pooled.families.argmax() == 0:
        fits = False
        reasons.append(f"the subjects do not share a rule, as {apart} of them rule out the best")
    return pooled, fits, reasons


def _rules_out(estimator: Estimator, subject: Answers, cell: np.intp) -> bool:
    # On a coarse grid, the cells on the floor of probability would hold more than 1% between them.
    probability = estimator.pool([without_floor(subject)]).rules
    return levels(probability).flat[cell] > _AGREEMENT


def _result(
    prior: Prior, lab: Lab, estimator: Estimator, data: Recordings, designs: list[Timetable]
) -> Inference:
    answers = [estimator.answer(data.of(i), design) for i, design in enumerate(designs)]
    pooled, fits, reasons = pool(estimator, answers, data.subjects)
    about = {
        "learning_rate": prior.rate,
        "usual_rate": prior.usual_rate,
        "networks": sum(prior.counts),
    }
    probability = xr.DataArray(pooled.rules, prior.space.coords, name="probability", attrs=about)
    plausible = probability.copy(data=levels(pooled.rules) < LEVEL).rename("plausible")
    learners = xr.DataArray(pooled.families, {"learner": list(prior.families)}, name="learners")
    families, rules = zip(*(estimator.pool([answer]) for answer in answers), strict=True)
    subjects = _fitted(prior, lab, estimator, pooled, data, designs).assign(
        probability=(("subject", "gamma", "eta"), np.array(rules)),
        learners=(("subject", "learner"), np.array(families)),
        fits=("subject", [estimator.objection(answer) is None for answer in answers]),
    )
    subjects = subjects.assign_coords(prior.space.coords | {"learner": list(prior.families)})
    return Inference(
        probability, plausible, fits, tuple(reasons), subjects.assign_attrs(about), learners
    )


def _fitted(
    prior: Prior,
    lab: Lab,
    estimator: Estimator,
    pooled: Pooled,
    data: Recordings,
    designs: list[Timetable],
) -> xr.Dataset:
    """The data, and each subject's best-fitting network among those that the answer favours."""
    library = estimator.library
    shared = data.times.ndim == 1
    family = np.array([kind.family for kind in prior.kinds])[library.kind]
    in_plane = pooled.rules[*np.round(library.place).astype(int).T] * pooled.rules.size
    chances = (pooled.families / np.bincount(family))[family] * np.where(family, 1, in_plane)
    smooth = np.union1d(np.linspace(0, np.nanmax(data.times), 200), data.times if shared else [])
    curves = {
        k: np.full((len(x), len(smooth), x.shape[2]), np.nan, "f4") for k, x in data.values.items()
    }
    setups = []
    able = functools.lru_cache(1)(functools.partial(usable, library))
    for i, design in enumerate(designs):
        times = smooth[smooth <= data.last(i)] / data.last(i)
        fitted = best_fit(
            library, lab, able(design.end) * (chances + 1e-12), data.of(i), design, times
        )
        setups.append(
            (fitted.setup.network[0], fitted.setup.metric[0], fitted.setup.end[0] / data.last(i))
        )
        for kind, curve in fitted.curves.items():
            curves[kind][i, : len(times)] = curve
    networks, metrics, paces = map(np.array, zip(*setups, strict=True))
    gamma, eta = np.where(family[networks], np.nan, prior.space.rules(library.place[networks]))
    best = {
        "best_learner": np.array(prior.families)[family[networks]],
        "best_gamma": gamma,
        "best_eta": eta,
        "best_init_scale": library.scale[networks],
        "epochs_per_time": paces * library.horizon[networks] / prior.rate,
    }
    if "rdms" in data.values:
        best["best_metric"] = np.array(METRICS)[metrics]
    variables: dict[str, object] = {name: ("subject", values) for name, values in best.items()}
    time = "epoch" if shared else "record"
    for kind, given in data.values.items():
        entries, dims = (slice(None), ("pair",)) if kind == "rdms" else (0, ())
        variables[kind] = ("subject", time, *dims), given[..., entries]
        variables[f"fitted_{kind}"] = ("subject", "fitted_epoch", *dims), curves[kind][..., entries]
    epochs = data.times if shared else (("subject", time), data.times)
    return xr.Dataset(
        variables, {"subject": data.subjects, "epoch": epochs, "fitted_epoch": smooth}
    )
