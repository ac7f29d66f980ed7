"""Times several contenders in turn, so that a busy machine slows them alike."""

import statistics
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax

from featjax.base import machine
from featjax.cli.speed import seconds


class Contender(NamedTuple):
    action: Callable[[], Any]
    units: int


def race(
    contenders: Mapping[str, Contender], rounds: int, unit: str = "µs per network-epoch"
) -> dict[str, float]:
    """Prints and returns each one's median time per unit, after a first, compiling, call."""
    print(f"jax {jax.__version__}, {jax.devices()[0].device_kind}, {machine.cores()} cores\n")
    first = {name: seconds(contender.action) for name, contender in contenders.items()}
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            times[name].append(seconds(contender.action))
    print(f"| | {unit} | range | first call's extra s |\n|---|---|---|---|")
    medians = {}
    for name, taken in times.items():
        scale = {"µs": 1e6, "ms": 1e3}[unit[:2]] / contenders[name].units
        medians[name] = scale * statistics.median(taken)
        spread = f"{_text(scale * min(taken))} to {_text(scale * max(taken))}"
        extra = first[name] - statistics.median(taken)
        print(f"| {name} | {_text(medians[name])} | {spread} | {extra:.1f} |")
    return medians


def _text(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
