"""The paper's statements about hidden codes. Every interval is over seeds."""

import pandas as pd
import xarray as xr

from featjax import Claim, claim
from featjax.studies.linear import nulls
from featjax.studies.linear.plots import rule_text
from featjax.studies.rule_geometry.induction import LEARNERS

MEASURES = {"behaviour_correlation": "neural-behaviour correlation"}


def claims(data: xr.Dataset) -> list[Claim]:
    if not nulls.on_papers_task(data):
        return nulls.findings(data, by_learner(data), {"gradient descent": "Gradient descent"})
    gamma, eta = data.attrs["focus_gamma"], data.attrs["focus_eta"]
    focus, rule = {"gamma": gamma, "eta": eta}, rule_text(gamma, eta)
    final = data.behaviour_correlation.isel(snapshot=-1)
    others = [
        claim(
            f"anticorrelated_at_gamma_{other:g}",
            "Fig. S8c, d",
            f"A variant ({rule_text(other, eta)}) has an anticorrelated code too",
            "the final neural-behaviour correlation",
            final.sel(gamma=other, eta=eta),
            below=0,
        )
        for other in data.gamma.values[::-1]
        if 0 < other != gamma
    ]
    return [
        claim(
            "gradient_descent_code_mirrors_behaviour",
            "Fig. S8a",
            "Gradient descent learns a hidden code that mirrors behaviour",
            "the final neural-behaviour correlation",
            final.sel(gamma=0, eta=0),
            above=0.9,
        ),
        claim(
            "anti_hebbian_feedback_solves_task",
            "Fig. 5",
            f"Feedback with weak anti-Hebbian learning ({rule}) solves the task",
            "the share of seeds that end with 99.9% of the removable error removed",
            data.final_error.sel(focus) <= data.attrs["converged_error"],
            above=0.5,
        ),
        claim(
            "anti_hebbian_feedback_code_is_anticorrelated",
            "Figs. 5 and S8b",
            "It does so with a hidden code that is anticorrelated with behaviour",
            "the final neural-behaviour correlation",
            final.sel(focus),
            below=0,
        ),
        *others,
    ]


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    return nulls.table(data, by_learner(data), MEASURES)


def by_learner(data: xr.Dataset) -> xr.Dataset:
    """The final measures of gradient descent and the rule in focus, over (learner, seed)."""
    rules = {key: ("learner", [0, data.attrs[f"focus_{key}"]]) for key in ("gamma", "eta")}
    final = data[list(MEASURES)].isel(snapshot=-1)
    return final.sel(dict(xr.Dataset(rules, {"learner": list(LEARNERS)})))
