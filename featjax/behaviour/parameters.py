"""What a fit says of its parameters: in each subject, in the population, and between groups."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg
from jaxtyping import Float

from featjax.agents.interface import Free
from featjax.analysis import uncertainty
from featjax.analysis.uncertainty import FEWEST_UNITS, Estimate
from featjax.base import checks
from featjax.base.checks import InputError
from featjax.behaviour.fitting import Fit
from featjax.datasets import Trials
from featjax.labelled.names import natural

# If the trials explain less than this share of a parameter's variance, they do not say what it is.
_LEAST_INFORMED = 0.05
# Below this share, a test of the parameter would mostly show differences in the others.
_LEAST_TESTED = 0.25
_LEAST_LAPSE = 0.06
# A sure effect of one SD in other parameters may leave so many posterior SDs in this one, even once
# its first order is undone. This comes from simulations.
_LEAK = 0.75
# The population's shape is assumed, and finite draws favour smooth dynamics. Both shift its centre,
# however many subjects there are, by up to so many SDs of one subject's posterior: the first where
# the trials say much, and the second where they say little. These come from simulations.
_ALLOWANCES = 0.5, 2
# A value is at an edge within this share of its range, and the edge is reported with this share of
# the subjects.
_EDGE = 0.05
_CROWDED = 0.25


class Edge(NamedTuple):
    """The "lowest" or "highest" `value` of a parameter, and the share of subjects at it."""

    parameter: str
    end: str
    value: float
    share: float


def pooled_draws(fit: Fit) -> Float[np.ndarray, "subject parameter draw"]:
    """Every repeat counts alike, so that their disagreement widens each interval."""
    return np.concatenate(list(fit.z), axis=-1).astype(float)


def values_of(free: Mapping[str, Free], z: Float[np.ndarray, "... parameter"]) -> np.ndarray:
    values = np.empty(z.shape)
    for i, parameter in enumerate(free.values()):
        values[..., i] = parameter.value(z[..., i])
    return values


def edges(free: Mapping[str, Free], fit: Fit) -> Iterator[Edge]:
    """The limits at which many subjects lie. A limit of 0 is no fault of the range."""
    for (name, parameter), z in zip(free.items(), pooled_draws(fit).swapaxes(0, 1), strict=True):
        if parameter.low is None or parameter.high is None:
            continue
        scale: Any = np.log if parameter.low > 0 else np.asarray
        ends = scale([parameter.low, parameter.high])
        place = (scale(parameter.value(z)) - ends[0]) / (ends[1] - ends[0])
        sides = ("lowest", parameter.low, place), ("highest", parameter.high, 1 - place)
        for end, value, distance in sides:
            if value != 0 and (share := float(np.mean(distance < _EDGE))) > _CROWDED:
                yield Edge(name, end, float(value), share)


class Unshrunk(NamedTuple):
    """Subjects' estimates with the pull towards the population undone.

    A posterior mean is drawn to the population's, and a difference in one parameter shows in the
    others that trade off with it. With population covariance Σ and mean posterior covariance V,
    that is the linear map I − VΣ⁻¹. Its inverse gives noisy estimates whose means and slopes are
    fair.

    Attributes:
      informed: the share of each parameter's variance that the subjects' trials explain.
      left_open: the usual SD of a subject's posterior.
    """

    z: Float[np.ndarray, "subject parameter"]
    informed: Float[np.ndarray, " parameter"]
    left_open: Float[np.ndarray, " parameter"]


def unshrunk(fit: Fit, answered: np.ndarray) -> Unshrunk:
    """Subjects who never `answered` get NaN."""
    draws = pooled_draws(fit)[answered]
    means = draws.mean(axis=-1)
    centred = draws - means[..., None]
    # Draws spread less about their own mean than about the true one, by the error of that mean.
    strays = fit.z[:, answered].mean(axis=-1) - means
    error = np.einsum("rsi,rsj->ij", strays, strays) / (len(strays) * (len(strays) - 1))
    posterior = (np.sum(centred @ centred.mT, axis=0) / draws.shape[-1] + error) / len(means)
    (centre,) = fit.population.mean()
    (covariance,) = fit.population.covariance().astype(float)
    left, vectors = scipy.linalg.eigh(posterior, covariance)
    undone = covariance @ vectors / np.clip(1 - left, _LEAST_INFORMED, 1) @ vectors.T
    z = np.full((len(answered), len(centre)), np.nan)
    z[answered] = centre + (means - centre) @ undone.T
    # Only the differences between subjects on which the repeats agree come from the trials.
    noise = strays.var(axis=1).sum(axis=0) / (len(strays) * (len(strays) - 1))
    explained = np.maximum(means.var(axis=0) - noise, 0)
    return Unshrunk(z, explained / (explained + np.diag(posterior)), np.diag(posterior) ** 0.5)


def _centre_interval(fit: Fit, estimates: Unshrunk) -> Float[np.ndarray, "end parameter"]:
    """The 95% interval of the population's mean."""
    z, informed, left_open = estimates
    estimate = uncertainty.over_units(z.T)
    (fitted,) = fit.population.mean()
    weakness = _LEAST_TESTED / np.maximum(informed, _LEAST_INFORMED)
    allowance = left_open * np.clip(_ALLOWANCES[0] * weakness, *_ALLOWANCES)
    # The fitted mean has the guess's small pull, and the other the noise of undoing it.
    low = np.minimum(estimate.mean - estimate.margin(), fitted) - allowance
    high = np.maximum(estimate.mean + estimate.margin(), fitted) + allowance
    return np.array([low, high])


def subject_intervals(fit: Fit, answered: np.ndarray) -> Float[np.ndarray, "end subject parameter"]:
    """Each posterior's 95% interval, widened for the error of the population's mean.

    A subject takes from that mean whatever their own trials leave open (Morris 1983).
    """
    draws = pooled_draws(fit)
    ends = np.quantile(draws, [0.025, 0.975], axis=-1)
    if answered.sum() < FEWEST_UNITS or not ends.size:
        return ends
    estimates = unshrunk(fit, answered)
    error = (1 - estimates.informed) * (_centre_interval(fit, estimates) - fit.population.mean())
    median = np.median(draws, axis=-1)
    return median + np.reshape([-1, 1], (2, 1, 1)) * np.hypot(ends - median, error[:, None])


def population_table(free: Mapping[str, Free], fit: Fit, answered: np.ndarray) -> pd.DataFrame:
    estimates = unshrunk(fit, answered)
    said = (estimates.informed >= _LEAST_INFORMED) & (answered.sum() >= FEWEST_UNITS)
    low, high = _centre_interval(fit, estimates)
    columns = {"typical": fit.population.mean()[0], "low": low, "high": high}
    values = {name: np.where(said, values_of(free, x), np.nan) for name, x in columns.items()}
    return pd.DataFrame({"parameter": list(free), **values, "informed": estimates.informed})


def by_subject(trials: Trials, of: Any) -> pd.Series:
    """A value for each subject: from a dict, a Series or a column that is constant in each."""
    if not isinstance(of, str):
        checks.instance("of", of, Mapping | pd.Series, "a column's heading, or values by subject")
        given = pd.Series(of).rename(str)
        checks.distinct("of", given.index)
        for name in given.index:
            checks.choice("subject, in of,", name, trials.subjects)
        return given.reindex(trials.subjects).infer_objects()
    table = trials.table
    heading = table.heading("of", of)
    if table.share_of_numbers(heading) == 1:
        values = pd.Series(table.numbers(heading))
    else:
        values = pd.Series(table.names(heading)).where(table.filled(heading))
    grouped = values.groupby(trials.subject)
    if (counts := grouped.nunique()).max() > 1:
        raise InputError(
            f"{heading!r} varies within the subject {trials.subjects[counts.argmax()]!r}, who has "
            "one set of parameters. Give a value for each subject, in a dict."
        )
    return grouped.first().set_axis(trials.subjects)


def effects(
    free: Mapping[str, Free], fit: Fit, answered: np.ndarray, of: pd.Series
) -> pd.DataFrame:
    z, informed, left_open = unshrunk(fit, answered)
    known = answered & of.notna().to_numpy()
    means = pooled_draws(fit)[known].mean(axis=-1)
    testable = informed >= _LEAST_TESTED
    if "lapse" in free:
        # If nobody lapses, its estimates only show how surely each subject's trials rule that out.
        place = list(free).index("lapse")
        testable[place] &= np.quantile(free["lapse"].value(means[:, place]), 0.8) > _LEAST_LAPSE
    spreads = np.array([parameter.unbounded_spread for parameter in free.values()])
    deviations = np.diag(fit.population.covariance()[0]) ** 0.5
    rows = []
    for name, (contrast, subjects) in _contrasts(of[known]).items():
        plain = contrast(means)
        sure = (np.maximum(np.abs(plain.mean) - plain.margin(), 0) / deviations) ** 2
        leak = _LEAK * np.sqrt(np.maximum(sure.sum() - sure, 0)) * left_open
        mean, error, freedom = contrast(z[known])
        mean = np.where(testable, mean, np.nan)
        estimate = Estimate(spreads * mean, spreads * np.hypot(error, leak), freedom)
        columns = {
            "parameter": list(free),
            "scale": [parameter.scale for parameter in free.values()],
            "contrast": name,
            "effect": estimate.mean,
            "low": estimate.mean - estimate.margin(),
            "high": estimate.mean + estimate.margin(),
            "p": estimate.p_two_sided(),
            "subjects": subjects,
        }
        rows.append(pd.DataFrame(columns))
    table = pd.concat(rows, ignore_index=True)
    table.insert(7, "p_holm", uncertainty.corrected(table.p.to_numpy(), "holm"))
    return table


def _contrasts(values: pd.Series) -> dict[str, tuple[Callable[[np.ndarray], Estimate], int]]:
    """Each contrast as a function of the subjects' estimates, and how many subjects it has."""
    numeric = pd.api.types.is_numeric_dtype(values)
    levels = sorted(values.unique(), key=None if numeric else lambda level: natural(str(level)))
    if len(levels) < 2:
        raise InputError("of must differ between subjects, but it has one value.")
    if numeric and len(levels) > 2:
        if len(values) <= FEWEST_UNITS:
            raise InputError(f"A slope needs {FEWEST_UNITS + 1} subjects, not {len(values)}.")
        covariate = checks.array("of", values.to_numpy(float))
        return {"slope": (functools.partial(_slope, covariate), len(values))}
    if (sizes := values.value_counts()).min() < FEWEST_UNITS:
        raise InputError(
            f"Each group needs {FEWEST_UNITS} subjects, but {sizes.idxmin()!r} has {sizes.min()}."
        )
    first, *others = levels
    return {
        f"{_text(level)} less {_text(first)}": (
            functools.partial(_welch, values == level, values == first),
            int(values.isin([level, first]).sum()),
        )
        for level in others
    }


def _text(level: object) -> str:
    return f"{level:g}" if isinstance(level, float) else str(level)


def _welch(in_first: pd.Series, in_second: pd.Series, y: np.ndarray) -> Estimate:
    first = uncertainty.over_units(y[in_first].T)
    second = uncertainty.over_units(y[in_second].T)
    variance = first.error**2 + second.error**2
    freedom = variance**2 / (first.error**4 / first.freedom + second.error**4 / second.freedom)
    return Estimate(first.mean - second.mean, np.sqrt(variance), freedom)


def _slope(x: np.ndarray, y: Float[np.ndarray, "subject parameter"]) -> Estimate:
    """By least squares, with the HC3 standard error, since subjects differ in precision."""
    x = x - x.mean()
    weights = x / np.sum(x**2)
    slope = weights @ y
    residuals = y - y.mean(axis=0) - np.outer(x, slope)
    leverage = 1 / len(x) + x * weights
    error = np.sqrt((weights / (1 - leverage)) ** 2 @ residuals**2)
    return Estimate(slope, error, np.full(len(slope), len(x) - 2))


def recovery_table(
    free: Mapping[str, Free],
    true: Float[np.ndarray, "subject parameter"],
    refit: Fit,
    answered: np.ndarray,
) -> pd.DataFrame:
    from scipy.stats import pearsonr  # Slow to import.

    draws = pooled_draws(refit)[answered]
    true = true[answered]
    low, high = subject_intervals(refit, answered)[:, answered]
    correlation = pearsonr(true, draws.mean(axis=-1))
    interval = correlation.confidence_interval()
    columns = {
        "parameter": list(free),
        "correlation": correlation.statistic,
        "low": interval.low,
        "high": interval.high,
        "coverage": np.mean((low <= true) & (true <= high), axis=0),
        "subjects": len(true),
    }
    return pd.DataFrame(columns)
