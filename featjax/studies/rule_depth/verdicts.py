"""The supplement's statements about depth, on the settled output. Every interval is over seeds."""

import pandas as pd
import xarray as xr

from featjax.report.claims import Claim, claim
from featjax.studies.linear import criteria, nulls


def claims(data: xr.Dataset) -> list[Claim]:
    if not nulls.on_papers_task(data):
        return nulls.findings(
            data, data, {"shallow": "The shallow network", "deep": "The deep network"}
        )
    deep, bounds = data.sel(network="deep"), criteria.bounds(data)
    epochs, pair = data.attrs["epochs"], ["deep", "shallow"]
    return [
        claim(
            "deeper_is_slower",
            "Fig. S10",
            "The deeper network learns more slowly",
            "its epochs to converge, less the shallower one's,",
            criteria.delay(data.learning_time, data.diverged, epochs, network=pair),
            above=0,
        ),
        claim(
            "depth_keeps_stages",
            "Fig. S10",
            "The deeper network keeps stage-like transitions",
            "its number of plateaus",
            deep.plateaus,
            above=bounds["plateaus"],
        ),
        claim(
            "depth_keeps_progressive_differentiation",
            "Fig. S10",
            "The deeper network keeps progressive differentiation",
            "its lag in epochs",
            deep.lag,
            above=bounds["lag"],
        ),
    ]


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    return nulls.table(data, data, nulls.HALLMARKS)
