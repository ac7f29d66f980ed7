"""Six questions about each of five rules. Neither paper asks them, so none has an expected answer.

Each is paired by seed with gradient descent, and averaged over the predictivities. A signed
statement that `fails` shows the opposite effect, or none.
"""

import re

import xarray as xr

from featjax import Claim, claim
from featjax.studies.rule_features.compute import EQUAL, MATCHED, named_rules

_SAME_FIT = 0.02
_SAME_GEOMETRY = 0.9


def lead(data: xr.Dataset, name: str) -> xr.DataArray:
    """The easy feature's measure less the hard one's, beyond that of gradient descent."""
    change = data[name] - data[f"reference_{name}"]
    return change.sel(feature="easy", drop=True) - change.sel(feature="hard", drop=True)


def claims(data: xr.Dataset) -> list[Claim]:
    return [
        entry
        for name, (gamma, eta) in named_rules(data.attrs["focus_eta"]).items()
        for entry in _of_rule(name, data.sel(gamma=gamma, eta=eta))
    ]


def _of_rule(name: str, data: xr.Dataset) -> list[Claim]:
    data = data.mean("easy", skipna=False)
    equal, matched = data.sel(comparison=EQUAL), data.sel(comparison=MATCHED)
    use = "reliance on easy less reliance on hard, beyond gradient descent's,"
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
            "its switch point less gradient descent's",
            matched.switch - matched.reference_switch,
            {"below": 0},
        ),
        "represents_easy_more": (
            "gives the easy feature more of its representation, at the same training accuracy",
            "its share of the variance less the hard feature's, beyond gradient descent's,",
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
    rule = f"The {name} rule (γ = {data.gamma.item():g}, η = {data.eta.item():g})"
    prefix = re.sub(r"\W", "_", name.lower())
    return [
        claim(f"{prefix}_{id}", "Extension", f"{rule} {text}", measure, samples, **bound)
        for id, (text, measure, samples, bound) in questions.items()
    ]
