"""Every family of rules on the same data, networks and probes."""

import xarray as xr
from ml_collections import ConfigDict

from featjax import Experiment, Plan
from featjax.base import checks
from featjax.studies import Sweep, counted, prefixed
from featjax.studies.families import BACKPROP, FROZEN, families, tabulating_unsettled
from featjax.studies.rule_families import benches, binary, song, vision
from featjax.studies.rule_families.drawing import CAPTIONS, figures
from featjax.studies.rule_families.verdicts import claims, tables


def plan(config: ConfigDict) -> Plan:
    # Every family is compared with these two.
    names = [
        *(name for name in (BACKPROP, FROZEN) if name not in config.families),
        *config.families,
    ]
    chosen, seeds = families("families", names, config.rules), checks.seeds(config.seeds)
    jobs = {
        "song": song.job(config.song),
        "digits": benches.digits(config.digits, chosen),
        "tree": benches.tree(config.tree, chosen),
        "binary": binary.job(config.binary, chosen, seeds),
        "vision": vision.job(config.vision, config.rules),
    }

    def compute(sweep: Sweep) -> xr.Dataset:
        with tabulating_unsettled():
            done = {name: sweep(name, job) for name, job in jobs.items()}
        parts = [
            prefixed(data, name, *(str(x) for x in data.dims if x != "family" or name == "vision"))
            for name, data in done.items()
        ]
        data = xr.merge(
            [*parts, song.interference()], compat="equals", join="exact", combine_attrs="drop"
        )
        return data.assign_attrs(vision_target=config.vision.target, easy=config.binary.easy)

    curves = 8 * 101 * config.digits.seeds + 16 * min(config.tree.steps, 1000) * config.tree.seeds
    size = (
        len(chosen) * (curves / 2 + 100 * len(seeds))
        + 8 * len(config.song.depths) * config.song.seeds
    )
    return Plan(
        jobs,
        compute,
        f"{len(chosen)} families on digits, the tree and Binary Features "
        f"({counted(len(seeds), 'seed')}), and {len(config.vision.families)} on Trifeature",
        result_bytes=size + 5000,
        memory_bytes=2 * size + vision.memory_bytes(config.vision),
    )


experiment = Experiment(plan, claims, figures, captions=CAPTIONS, tables=tables)
