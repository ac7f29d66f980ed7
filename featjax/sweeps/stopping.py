"""Lets a sweep's long cells end promptly once it is interrupted, or another cell fails."""

import threading
from concurrent.futures import CancelledError

_worker = threading.local()


def obey(stop: threading.Event) -> None:
    """Makes `check` in this thread follow `stop`."""
    _worker.stop = stop


def check() -> None:
    """Long loops call this between steps. Outside a sweep it does nothing."""
    if (stop := getattr(_worker, "stop", None)) and stop.is_set():
        raise CancelledError
