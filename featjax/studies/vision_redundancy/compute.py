"""Every feature decoded from networks trained on a pair of features that always match."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from featjax.studies import Plan
from featjax.studies.vision import decodings
from featjax.studies.vision.setup import UNTRAINED, Setup, Task, pairs_from


def plan(config: Mapping[str, Any], cache_dir: Path | None = None) -> Plan:
    setup = Setup.of(config, cache_dir)
    pairs = {"+".join(pair): pair for pair in pairs_from(config)}
    axes = {"trained_on": [*pairs, UNTRAINED], "split": decodings.splits_from(config)}

    def task(name: str, split: int) -> Task:
        if name == UNTRAINED:
            return Task(UNTRAINED, split)
        return Task(pairs[name][0], split, correlate=pairs[name][1], match=1.0)

    def combine(done: Mapping[str, xr.Dataset]) -> xr.Dataset:
        return done["models"].sel(trained_on=[UNTRAINED, *pairs])

    decoders = decodings.Decoders.of(setup, config["decoder"])
    return decodings.plan(decoders, {"models": (axes, task)}, combine)
