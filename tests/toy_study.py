"""A small experiment of a user's, whose results have a closed form and whose cells keep a log."""

from pathlib import Path

import numpy as np

STUDY = """\
import os, time
import numpy as np, pandas as pd, xarray as xr
from ml_collections import ConfigDict, config_dict
import featjax

def get_config(preset):
    config = ConfigDict({"gain": 2.0, "steps": 2, "seeds": 3, "word": "a", "hidden": (4,)})
    config.task = {"flip": False, "offset": config_dict.placeholder(float)}
    config.pause = 0.0
    return config

def plan(config):
    featjax.require.positive("gain", config.gain)

    def cell(x, seed):
        log = os.open("log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(log, f"{config.gain} {x} {seed}\\n".encode())
        os.close(log)
        time.sleep(config.pause)
        value = (-1) ** config.task.flip * config.gain * x + seed + (config.task.offset or 0)
        steps = np.arange(config.steps)
        return {"value": value, "curve": xr.DataArray(value * steps, {"step": steps})}

    seeds = featjax.require.seeds("seeds", config.seeds)
    job = featjax.job(cell, {"x": [1, 10], "seed": seeds})
    return job.then(lambda data: data.assign_attrs(twice=2 * config.gain, kind="toy"))

def claims(data):
    return [featjax.claim("large", "Mine", "It is large", "it", data.value.sel(x=10), above=25)]

def tables(data):
    return {"Means": data.value.mean("seed").to_dataframe().reset_index()}

experiment = featjax.Experiment(plan, claims, get_config=get_config, tables=tables)
"""


def expected(gain, seeds):
    """`value`, over x and seed."""
    return np.add.outer(gain * np.array([1, 10]), list(seeds))


def computed():
    """The (gain, x, seed) of every call since the last look."""
    log = Path("log")
    lines = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return sorted(tuple(map(float, line.split())) for line in lines)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}
