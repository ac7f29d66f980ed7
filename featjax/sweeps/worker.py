"""A sweep's threads, and how a long cell talks to them. Outside a sweep, those calls do nothing."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import TypeVar

import jax

from featjax.base import devices

_own = threading.local()
T = TypeVar("T")


@contextlib.contextmanager
def pool(
    threads: int, stop: threading.Event, listener: Callable[[float], None]
) -> Iterator[Callable[..., Future]]:
    """Yields a way to submit work, and stops that work on leaving.

    Each thread has a device of its own, for the cells that are not sharded over all of them.
    """
    turns = itertools.cycle(devices.local())
    only_choice = devices.count() == 1 and not devices.chosen()

    def join() -> None:
        _own.stop = stop
        _own.listener = listener
        _own.device = next(turns)

    def on_device(function: Callable[..., T], *arguments: object) -> T:
        if only_choice:
            return function(*arguments)
        with jax.default_device(_own.device):
            return function(*arguments)

    executor = ThreadPoolExecutor(threads, initializer=join)
    try:
        yield lambda *call: executor.submit(on_device, *call)
    finally:
        stop.set()
        executor.shutdown(cancel_futures=True)


def device() -> object:
    """This thread's device; None outside a sweep."""
    return getattr(_own, "device", None)


def check() -> None:
    """Ends the cell if the sweep was interrupted, or another cell failed."""
    if hasattr(_own, "stop") and _own.stop.is_set():
        raise CancelledError


def forecast(seconds: float) -> None:
    """Says how long the cell will take, so that a time estimate need not wait for its end."""
    if hasattr(_own, "listener"):
        _own.listener(seconds)
