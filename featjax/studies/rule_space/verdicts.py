"""The paper's statements about the rule space; or, on another task, its own findings.

Every interval is over seeds. The grid is fixed, and its cells share a seed's initial weights, so a
claim about a region has one value for each seed. Named rules are paired on theirs.
"""

import numpy as np
import pandas as pd
import xarray as xr

from featjax import Claim, claim
from featjax.studies.linear import criteria, nulls

# Rules count as strong from these magnitudes, and as near gradient descent up to these.
_STRONG_GAMMA, _STRONG_ETA = 0.75, 0.1
_NEAR_GAMMA, _NEAR_ETA = 0.25, 0.001
_MOST = 0.5


def claims(data: xr.Dataset) -> list[Claim]:
    if not nulls.on_papers_task(data):
        return nulls.findings(data, named(data), {"gradient descent": "Gradient descent"})
    large = data.attrs["init_scale"] >= criteria.LARGE_SCALE and "," not in data.attrs["hidden"]
    hallmarks = _large_weights(data) if large else _small_weights(data)
    return [*_convergence(data), *hallmarks, *_speed(data), *_mechanism(data)]


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    return nulls.table(data, named(data), nulls.HALLMARKS)


def named(data: xr.Dataset) -> xr.Dataset:
    """The named rules' hallmarks, over (rule, seed)."""
    found = {name: data[f"named_{name}"] for name in nulls.HALLMARKS if f"named_{name}" in data}
    return xr.Dataset(found).rename(named_seed="seed")


def _by_seed(values: xr.DataArray, region: xr.DataArray | bool = True) -> xr.DataArray:
    """Each seed's mean over the cells at which `region` is true; NaN if there are none."""
    return values.astype(np.float64).where(region).mean(["gamma", "eta"])


def _converged(data: xr.Dataset) -> xr.DataArray:
    return data.final_error <= data.attrs["converged_error"]


def _convergence(data: xr.Dataset) -> list[Claim]:
    converged = _converged(data)
    return [
        claim(
            "many_rules_converge",
            "Fig. S3",
            "Many rules reach zero error",
            "the share of all rules that remove 99.9% of the removable error",
            _by_seed(converged),
            above=_MOST,
        ),
        claim(
            "anti_hebbian_corner_diverges",
            "Fig. S3",
            "Positive feedback with strong anti-Hebbian learning diverges",
            f"the share that diverges at γ ≥ {_STRONG_GAMMA}, η ≤ −{_STRONG_ETA}",
            _by_seed(data.diverged, (data.gamma >= _STRONG_GAMMA) & (data.eta <= -_STRONG_ETA)),
            above=_MOST,
        ),
        claim(
            "hebbian_corner_does_not_converge",
            "Fig. S3",
            "Negative feedback with strong Hebbian learning does not converge",
            f"the share that does not converge at γ ≤ −{_STRONG_GAMMA}, η ≥ {_STRONG_ETA}",
            _by_seed(~converged, (data.gamma <= -_STRONG_GAMMA) & (data.eta >= _STRONG_ETA)),
            above=_MOST,
        ),
    ]


def _small_weights(data: xr.Dataset) -> list[Claim]:
    count = criteria.count(data)
    near = (abs(data.gamma) <= _NEAR_GAMMA) & (abs(data.eta) <= _NEAR_ETA)
    return [
        claim(
            "hallmarks_in_a_subset",
            "Fig. 2",
            "Only a subset of the rules that converge shows all three hallmarks",
            "the share of them that does",
            _by_seed(count == 3, _converged(data)),
            below=0.9,
        ),
        claim(
            "hallmarks_near_gradient_descent",
            "Fig. 2",
            "Rules around gradient descent show all three hallmarks",
            f"the share that does at |γ| ≤ {_NEAR_GAMMA}, |η| ≤ {_NEAR_ETA}",
            _by_seed(count == 3, near),
            above=_MOST,
        ),
        claim(
            "strong_hebbian_removes_hallmarks",
            "Fig. 2",
            "Strong Hebbian learning removes the hallmarks",
            f"the share that shows none, of the rules that learn at η ≥ {_STRONG_ETA},",
            _by_seed(count == 0, (data.eta >= _STRONG_ETA) & data.plateaus.notnull()),
            above=_MOST,
        ),
    ]


def _large_weights(data: xr.Dataset) -> list[Claim]:
    shown, learned = criteria.shown(data), data.plateaus.notnull()
    return [
        claim(
            "large_weights_remove_hallmarks",
            "Section 1.4",
            "From large weights, gradient descent shows no hallmark",
            "the number that it shows",
            criteria.count(data, "named_").sel(rule="gradient descent"),
            below=0.5,
        ),
        claim(
            "anti_hebbian_keeps_lag_and_illusion",
            "Section 1.4",
            "From large weights, strong anti-Hebbian learning keeps the lag and the illusion",
            f"the share that shows both, of the rules that learn at η ≤ −{_STRONG_ETA},",
            _by_seed(shown["lag"] & shown["illusion"], (data.eta <= -_STRONG_ETA) & learned),
            above=_MOST,
        ),
        claim(
            "large_weights_remove_stages",
            "Section 1.4",
            "From large weights, no rule shows stage-like transitions",
            "the share with a plateau, of the rules that learn,",
            _by_seed(shown["plateaus"], learned),
            below=0.05,
        ),
    ]


def _speed(data: xr.Dataset) -> list[Claim]:
    def delay(rule: str) -> xr.DataArray:
        time, diverged, epochs = data.named_learning_time, data.named_diverged, data.attrs["epochs"]
        return criteria.delay(time, diverged, epochs, rule=[rule, "gradient descent"])

    measure = "its epochs to converge, less gradient descent's,"
    return [
        claim(
            "positive_feedback_learns_sooner",
            "Fig. S5",
            "Contrastive Hebbian learning (γ = 1) learns sooner than gradient descent",
            measure,
            delay("contrastive Hebbian"),
            below=0,
        ),
        claim(
            "negative_feedback_learns_later",
            "Fig. S5",
            "Quasi-predictive coding (γ = −1) learns later than gradient descent",
            measure,
            delay("quasi-predictive coding"),
            above=0,
        ),
    ]


def _mechanism(data: xr.Dataset) -> list[Claim]:
    r = data.behaviour_correlation
    return [
        claim(
            "strong_hebbian_dominates_first_layer",
            "Fig. 6, section 1.8",
            "Strong Hebbian updates dominate the first layer",
            f"the mean update balance at η ≥ {_STRONG_ETA}",
            _by_seed(data.update_balance, data.eta >= _STRONG_ETA),
            below=0,
        ),
        claim(
            "anticorrelated_codes_are_common",
            "Fig. S8",
            "Hidden codes anticorrelated with behaviour are common at γ > 0, η < 0",
            "the share with r < 0, of the rules there that do not diverge,",
            _by_seed(r < 0, (data.gamma > 0) & (data.eta < 0) & r.notnull()),
            above=0.25,
        ),
    ]
