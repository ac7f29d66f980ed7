"""Every feature decoded from networks whose target is correlated with another feature."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from featjax import checks
from featjax.studies import Plan, prefixed
from featjax.studies.vision import decodings
from featjax.studies.vision.setup import UNTRAINED, Setup, Task, matches_from, pairs_from
from featjax.training.epochs import HISTORY


def plan(config: Mapping[str, Any], cache_dir: Path | None = None) -> Plan:
    setup, splits = Setup.of(config, cache_dir), decodings.splits_from(config)
    if not (matches := matches_from(config, config["architecture"])):
        raise checks.InputError("matches is empty; give at least one probability.")
    roles = {
        f"{target} with {correlate}": (target, correlate)
        for pair in pairs_from(config)
        for target, correlate in (pair, pair[::-1])
    }

    def task(name: str, match: float, split: int) -> Task:
        return Task(roles[name][0], split, roles[name][1], match)

    def combine(done: Mapping[str, xr.Dataset]) -> xr.Dataset:
        before = prefixed(done[UNTRAINED].drop_vars(HISTORY), UNTRAINED)
        data = done["models"].merge(before, join="exact", compat="equals")
        target, correlate = map(list, zip(*roles.values(), strict=True))
        return data.assign_coords(target=("task", target), correlate=("task", correlate))

    designs: dict[str, decodings.Design] = {
        "models": ({"task": list(roles), "match": matches, "split": splits}, task),
        UNTRAINED: ({"split": splits}, lambda split: Task(UNTRAINED, split)),
    }
    return decodings.plan(decodings.Decoders.of(setup, config["decoder"]), designs, combine)
