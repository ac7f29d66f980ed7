"""The library's network whose curves are most like a subject's, to be drawn over their data."""

from typing import NamedTuple

import numpy as np

from featjax.inference.library import Library
from featjax.inference.observation import Lab, Setups, Timetable
from featjax.inference.summaries import standardise

# Many networks are tried in one setup each, and then the best few in many.
_NETWORKS = 768
_FINALISTS = 8
_SETUPS = 48


class BestFit(NamedTuple):
    """The one setup that fits best, and its curves by kind.

    They are (time, value), in the units of the data.
    """

    setup: Setups
    curves: dict[str, np.ndarray]


def best_fit(
    library: Library,
    lab: Lab,
    chances: np.ndarray,
    recorded: dict[str, np.ndarray],
    design: Timetable,
    times: np.ndarray,
) -> BestFit:
    """Networks are tried by their `chances`. The curves are at `times`, as shares of the last."""
    rng = np.random.default_rng(0)
    design = design._replace(trials=())

    def ranked(networks: np.ndarray) -> Setups:
        setups = lab.draw(library, networks, design.end, rng).clean()
        missed = np.zeros(len(setups.end))
        for kind, curves in lab.record(library, setups, design, rng).items():
            r = np.mean(standardise(curves) * standardise(recorded[kind]), axis=(1, 2))
            missed += recorded[kind].size * np.log(1.001 - np.maximum(r, 0) ** 2)
        return setups.take(np.argsort(missed))

    first = ranked(rng.choice(len(chances), _NETWORKS, p=chances / chances.sum()))
    setup = ranked(first.network[:_FINALISTS].repeat(_SETUPS)).take(slice(1))
    finely = design._replace(times=tuple((kind, tuple(times)) for kind in recorded))
    at_data, curves = (lab.record(library, setup, x, rng) for x in (design, finely))
    for kind, y in recorded.items():
        predicted = at_data[kind][0].astype(float)
        centred = predicted - predicted.mean()
        gain = max(np.vdot(centred, y - y.mean()), 0) / (np.vdot(centred, centred) or 1)
        curves[kind] = gain * (curves[kind][0] - predicted.mean()) + y.mean()
    return BestFit(setup, curves)
