"""Whether the inference is honest, and what it gains from each recording. Samples are trials."""

import numpy as np
import pandas as pd
import xarray as xr

from featjax import Claim, claim
from featjax.analysis import uncertainty
from featjax.rules.linear.inference.inferring import LEVEL
from featjax.studies.linear.plots import rule_text
from featjax.studies.rule_recovery.compute import NAMED
from featjax.studies.rule_recovery.experimenter import Design

_SOURCE = "Simulation"
# With so few trials, a share's interval is about as wide as the bounds, and would decide nothing.
_CALIBRATED, _ENOUGH = (0.85, 0.95), 200


def varying(data: xr.Dataset, key: str) -> xr.Dataset:
    """The designs that differ from the usual one in nothing but this, along it."""
    same = [data[x] == data[x][0] for x in Design._fields if x != key]
    return data.isel(design=np.flatnonzero(np.all(same, axis=0))).swap_dims(design=key).sortby(key)


def _calibrated(recorded: str, noise: float, held: np.ndarray) -> Claim:
    share, low, high = uncertainty.mean_interval(held)
    (least, most), verdict = _CALIBRATED, "inconclusive"
    if len(held) >= _ENOUGH:
        verdict = "holds" if least <= share <= most else "fails"
    return Claim(
        f"calibrated_with_{recorded.lower()}_at_{100 * noise:g}_percent_noise",
        _SOURCE,
        f"From {recorded} at {100 * noise:g}% noise, the 90% region is calibrated.",
        share,
        None if np.isnan(low) else (low, high),
        verdict,
        f"it holds the true rule in {least:.0%} to {most:.0%} of at least {_ENOUGH} trials. The "
        "share itself is judged, and not its interval.",
        len(held),
        unit="trial",
    )


def claims(data: xr.Dataset) -> list[Claim]:
    by_noise, usual = varying(data, "noise"), data.isel(design=0)
    found = [
        _calibrated(
            recorded, noise, by_noise.level.sel(recorded=recorded, noise=noise).values < LEVEL
        )
        for recorded in data.recorded.values.tolist()
        for noise in by_noise.noise.values.tolist()
    ]
    region = usual.region
    found += [
        claim(
            "rdms_are_informative",
            _SOURCE,
            f"RDMs at {usual.times.item()} times and {100 * usual.noise.item():g}% noise rule out "
            "most of the space",
            "the median region's share of the prior",
            region.sel(recorded="RDMs"),
            below=0.15,
            estimate=uncertainty.median_interval,
        ),
        claim(
            "rdms_tell_more_than_error",
            _SOURCE,
            "RDMs leave fewer rules than the error curve does",
            "the region's share from error, less that from RDMs,",
            region.sel(recorded="error") - region.sel(recorded="RDMs"),
            above=0,
        ),
    ]
    found += [
        claim(
            f"members_are_not_flagged_with_{recorded.lower()}",
            _SOURCE,
            f"From {recorded}, learners of the space are seldom flagged",
            "the share that is flagged",
            usual.flagged.sel(recorded=recorded),
            below=0.1,
        )
        for recorded in data.recorded.values.tolist()
    ]
    return found + [
        claim(
            f"flags_{control.lower().replace(' ', '_')}",
            _SOURCE,
            f"Given {control}, no rule fits",
            "the share that is flagged",
            data.control_flagged.sel(control=control),
            above=0.9,
        )
        for control in data.control.values.tolist()
    ]


def _percent(share: float) -> str:
    return f"{100 * share:.0f}%" if share >= 0.1 or not share else f"{100 * share:.1f}%"


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    scores = xr.Dataset(
        {
            "region holds the truth": (data.level < LEVEL).mean("trial"),
            "median region": data.region.median("trial"),
            "flagged": data.flagged.mean("trial"),
        }
    )
    designs = scores.to_dataframe(["recorded", "design"]).reset_index()
    designs = designs[["recorded", *Design._fields]].join(designs[list(scores)].map(_percent))
    margin = 1.96 * np.sqrt(LEVEL * (1 - LEVEL) / data.sizes["trial"])
    heading = (
        f"Each design, over {data.sizes['trial']} trials: chance moves a share near 90% by "
        f"±{_percent(margin)}. {_percent(1 - 1 / data.draws.mean().item())} of the rules that were "
        "drawn were left out, as some of their learners did not learn"
    )
    found = {heading: designs}
    points = {
        dim: xr.DataArray(list(values), {"taken_for": list(NAMED)})
        for dim, values in zip(("gamma", "eta"), zip(*NAMED.values(), strict=True), strict=True)
    }
    confused = data.named_plausible.sel(points, method="nearest").mean("seed")
    rows = confused.to_series().unstack("taken_for")[list(NAMED)].map(_percent)
    rows = rows.swaplevel().sort_index(level=0, sort_remaining=False)
    heading = "How often a named rule's region (row) holds each named rule (column)"
    found[heading] = rows.reset_index().rename_axis(columns=None)
    if "family" in data.dims:
        found["Where the other families land"] = pd.DataFrame(
            [
                (family, recorded, *_landing(data.sel(family=family, recorded=recorded)))
                for family in data.family.values.tolist()
                for recorded in data.recorded.values.tolist()
            ],
            columns=["family", "recorded", "flagged", "likeliest rule, if not flagged"],
        )
    return found


def _landing(data: xr.Dataset) -> tuple[str, str]:
    flagged, rule = data.families_flagged, ""
    if not flagged.all():
        mean = data.families_probability.isel(seed=~flagged.values).mean("seed")
        cell = mean.isel(mean.argmax(...))
        rule = rule_text(cell.gamma.item(), cell.eta.item())
    return _percent(flagged.mean().item()), rule
