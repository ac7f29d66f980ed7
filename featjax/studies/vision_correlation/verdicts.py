"""The statements of section 4.2. Every interval is over splits."""

import xarray as xr

from featjax.report.claims import Claim, claim
from featjax.studies.vision.criteria import CEILING, SUBSTANTIAL, figure, size_of

# The paper's "high correlations" are above this, and it names the highest.
_MODERATE, _HIGH = 0.7, 0.9
# A feature that gains less than this is "preserved".
_PRESERVED = SUBSTANTIAL / 2


def claims(data: xr.Dataset) -> list[Claim]:
    data = data.sel(scaling=data.attrs["scaling"], layer=data.attrs["headline_layer"])
    return [entry for task in data.task.values for entry in _of_task(data.sel(task=task))]


def _of_task(data: xr.Dataset) -> list[Claim]:
    target, other = data.target.item(), data.correlate.item()
    layer, source = data.attrs["headline_layer"], figure(data, "5", "A.3")
    gain = (data.accuracy - data.untrained_accuracy.clip(max=CEILING)).sel(feature=target)
    change = (data.accuracy - data.untrained_accuracy).sel(feature=other)
    moderate = change.sel(match=slice(None, _MODERATE))
    matches, found = moderate.match.values, []

    def add(id: str, statement: str, measure: str, samples: xr.DataArray, **bound: float) -> None:
        text = f"With {target} as the target and {other} correlated, {statement}"
        found.append(claim(f"{target}_with_{other}_{id}", source, text, measure, samples, **bound))  # type: ignore[arg-type]

    add(
        "target_is_enhanced",
        f"{target} is always enhanced, unless it is already at the ceiling",
        f"its least accuracy at {layer}, less the lower of the untrained one and {CEILING},",
        gain.min("match", skipna=False),
        above=0,
    )
    if len(matches):
        add(
            "correlate_is_not_enhanced",
            f"{other} is preserved or suppressed until the correlation is high",
            f"its greatest change at {layer}, at matches up to {matches[-1]:g},",
            moderate.max("match", skipna=False),
            below=_PRESERVED,
        )
    if len(matches) > 1:
        add(
            "suppression_is_constant",
            f"the effect on {other} is about equal until the correlation is high",
            f"the gap at {layer} between matches of {matches[0]:g} and {matches[-1]:g}",
            size_of(moderate.isel(match=-1) - moderate.isel(match=0)),
            within=SUBSTANTIAL,
        )
    if len(matches) and _HIGH in data.match:
        add(
            "correlate_rises",
            f"{other} rises at a match of {_HIGH}",
            f"its accuracy at {layer}, less its mean at matches up to {matches[-1]:g},",
            change.sel(match=_HIGH) - moderate.mean("match", skipna=False),
            above=0,
        )
    if _HIGH in data.match:
        add(
            "correlate_is_enhanced_when_high",
            f"{other} is slightly enhanced at a match of {_HIGH}",
            f"its accuracy at {layer}, less the untrained one,",
            change.sel(match=_HIGH),
            above=0,
        )
    return found
