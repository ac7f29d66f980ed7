"""How a long cell talks to the sweep that runs it. Outside a sweep, these calls do nothing."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError

_own = threading.local()


def join(stop: threading.Event, listener: Callable[[float], None]) -> None:
    """Makes this thread one of a sweep's workers."""
    _own.stop, _own.listener = stop, listener


def check() -> None:
    """Ends the cell if the sweep was interrupted, or another cell failed."""
    if hasattr(_own, "stop") and _own.stop.is_set():
        raise CancelledError


def forecast(seconds: float) -> None:
    """Says how long the cell will take, so that a time estimate need not wait for its end."""
    if hasattr(_own, "listener"):
        _own.listener(seconds)
