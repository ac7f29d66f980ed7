"""Questions with no expected answer. Intervals are t-intervals over raters, on held-out halves."""

import numpy as np
import pandas as pd
import xarray as xr

from featjax import Claim, claim
from featjax.analysis import uncertainty
from featjax.plots.style import number_text
from featjax.studies.linear.plots import rule_text
from featjax.studies.rule_humans.compute import BEST, DESCENT, RAW, UNTRAINED


def best_cell(data: xr.Dataset) -> xr.DataArray:
    """On all raters and items, so its own score is too high."""
    mean = data.score.mean("rater").fillna(-np.inf)
    return mean.isel(mean.argmax(...))


def claims(data: xr.Dataset) -> list[Claim]:
    simulated, best = data.attrs["raters"] == "simulated", data.held_out.loc[BEST]
    source, whom = (
        ("Simulation", "the simulated raters") if simulated else ("These ratings", "people")
    )
    rivals = {
        UNTRAINED: "the untrained network is",
        DESCENT: "gradient descent is, at its best stage",
        RAW: "the raw features are",
        **{x: f"{x} is" for x in data.model.values.tolist()[4:]},
    }
    found = [
        claim(
            f"best_rule_beats_{name.lower().replace(' ', '_').replace('-', '_')}",
            source,
            f"The best (γ, η) rule is more like {whom} than {words}",
            "its lead in held-out score",
            best - data.held_out.loc[name],
            above=0,
        )
        for name, words in rivals.items()
    ]
    text = f"The best rule is as like {whom} as they are like each other"
    gap, measure = (
        best - data.held_out_ceiling.loc["lower"] - data.get("ceiling_influence", 0),
        "its score less the ceiling's lower bound",
    )
    found.append(
        claim(
            "best_rule_reaches_the_ceiling",
            source,
            text,
            measure,
            gap,
            above=-0.02,
        )
    )
    if not simulated:
        return found
    cell, own = (
        best_cell(data),
        data.sel(gamma=data.attrs["planted_gamma"], eta=data.attrs["planted_eta"]),
    )
    steps = sum(
        abs(int(data.indexes[x].get_loc(cell[x].item())) - data.indexes[x].get_loc(own[x].item()))
        for x in ("gamma", "eta")
    )
    text = f"The best cell is the raters' own rule, {rule_text(own.gamma.item(), own.eta.item())}"
    measure = "the number of grid steps between them"
    exact = claim(
        "best_cell_is_the_planted_rule",
        source,
        text,
        measure,
        steps,
        below=0.5,
        estimate=uncertainty.exactly,
    )
    text = "The raters' own rule is among a few that cannot be told from the best"
    measure, share = (
        "the share of such rules, or 1 if it is not one,",
        data.tied.mean().where(own.tied, 1),
    )
    region = claim(
        "finds_the_planted_rule",
        source,
        text,
        measure,
        share,
        below=0.25,
        estimate=uncertainty.exactly,
    )
    return [region, exact, *found]


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    rows = dict(zip(data.model.values.tolist(), data.held_out.values, strict=True))
    rows |= {f"ceiling, {x}": data.held_out_ceiling.loc[x].values for x in ("lower", "upper")}
    held_out = [(name, *map(_text, uncertainty.mean_interval(x))) for name, x in rows.items()]
    mean = data.score.mean("rater")
    tops = [best_cell(data.isel(stage=[i])) for i in range(data.sizes["stage"])]
    by_stage = [
        (
            x.stage.item(),
            rule_text(x.gamma.item(), x.eta.item()),
            _text(x.item()),
            _text(mean.sel(gamma=0, eta=0, stage=x.stage).item()),
        )
        for x in tops
        if np.isfinite(x)
    ]
    heading = (
        "The best rule at each stage, on all ratings, which flatters it. "
        f"{int(data.tied.sum())} of {data.tied.size} rules cannot be told from the best"
    )
    found = {
        f"Held-out scores; the raters are {data.attrs['raters']}": pd.DataFrame(
            held_out, columns=["model", "score", "low", "high"]
        ),
        heading: pd.DataFrame(by_stage, columns=["stage", "rule", "score", DESCENT]),
    }
    if "family" in data.dims:
        own = (
            data.family_score.mean("rater")
            .to_pandas()
            .assign(rate=data.family_rate, unsettled=data.family_unsettled)
        )
        found["The other families, on all ratings"] = (
            own.map(_text).reset_index().rename_axis(columns=None)
        )
    return found


def _text(value: float) -> str:
    return "missing" if np.isnan(value) else number_text(value)
