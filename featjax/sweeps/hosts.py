"""The processes of a distributed run. They agree on little, and share results through files.

What they agree on goes through the coordinator's store, on the host. A collective would run on the
GPUs, where two processes cannot share a device.
"""

import contextlib
import itertools
import json
import math
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import jax
from jax._src.distributed import global_state  # JAX has no public name for its store.

from featjax.base import checks, devices

T = TypeVar("T")

# A wait does not see Ctrl-C, so it is short, and is repeated.
_WAIT_MILLISECONDS = 1000
_exchanges = itertools.count()


@dataclass(frozen=True)
class Hosts:
    """This process's place among the processes of a run.

    Every one must make the same calls, in order.
    """

    index: int = 0
    count: int = 1

    @classmethod
    def joined(cls) -> "Hosts":
        """The processes of `jax.distributed`, which is started if it has not been."""
        if not jax.distributed.is_initialized():
            start()
        _let_sigterm_stop()
        return cls(jax.process_index(), jax.process_count())

    @property
    def first(self) -> bool:
        return self.index == 0

    def from_first(self, action: Callable[[], T]) -> T:
        """Runs `action` in the first process. All get its result, which JSON must hold."""
        result: Any = self.together(lambda: action() if self.first else None)
        return self._gather(result)[0]

    def together(self, action: Callable[[], T]) -> T:
        """Runs `action` everywhere. A failure anywhere is one everywhere, so that none waits."""
        try:
            result = action()
        except Exception:
            self._gather(True)
            raise
        if failed := [i for i, has_failed in enumerate(self._gather(False)) if has_failed]:
            raise checks.InputError(f"Process {checks.listing(failed)} cannot go on, and says why.")
        return result

    def require_same(self, what: str, value: object) -> None:
        """Refuses in every process, unless all give the same value, which JSON must hold."""
        values = self._gather(value)
        if others := [i for i, other in enumerate(values) if other != values[0]]:
            raise checks.InputError(
                f"Process {checks.listing(others)} has other {what} than the first. Give every "
                "process the same command and files."
            )

    def _gather(self, value: T) -> list[T]:
        """Every process's value."""
        if self.count == 1:
            return [value]
        key = f"featjax/{next(_exchanges)}"
        _put(f"{key}/{self.index}", value)
        values = [_wait_for(f"{key}/{i}") for i in range(self.count)]
        # The store ends with the first process, which therefore leaves last.
        if self.first:
            for i in range(1, self.count):
                _wait_for(f"{key}/read/{i}")
        else:
            with contextlib.suppress(checks.InputError):  # It may end before it has answered.
                _put(f"{key}/read/{self.index}", True)
        return values


@contextlib.contextmanager
def _store() -> Iterator[Any]:
    try:
        yield global_state.client
    except RuntimeError as error:
        raise checks.InputError(
            f"Another process cannot be reached ({error}). "
            "Finished work is kept: repeat the command to resume."
        ) from error


def _put(key: str, value: object) -> None:
    with _store() as store:
        store.key_value_set(key, json.dumps(value))


def _wait_for(key: str) -> Any:
    """If the process that owes it dies, JAX ends this one."""
    with _store() as store:
        while True:
            try:
                return json.loads(store.blocking_key_value_get(key, _WAIT_MILLISECONDS))
            except RuntimeError as error:
                if "DEADLINE_EXCEEDED" not in str(error):
                    raise


ALONE = Hosts()


def start(
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    local_device_ids: Sequence[int] | None = None,
) -> None:
    """Starts `jax.distributed`. On Slurm and TPU pods it finds whatever is not given."""
    if processes is not None:
        checks.integer("processes", processes)
    if process_id is not None:
        checks.integer("process_id", process_id, 0, (processes or checks.LARGEST_COUNT) - 1)
    if coordinator is not None and not coordinator.rpartition(":")[2].isdigit():
        raise checks.InputError(f"coordinator must be HOST:PORT, not {coordinator!r}.")
    # JAX would listen on every interface, which processes on one machine do not need.
    loopback = str(coordinator).startswith(("localhost:", "127.0.0.1:"))
    chosen = {"CUDA_VISIBLE_DEVICES", "JAX_LOCAL_DEVICE_IDS"} & set(os.environ)
    if local_device_ids is not None:
        local_device_ids = checks.integers("local_device_ids", local_device_ids, minimum=0)
    elif loopback and process_id is not None and (processes or 1) > 1 and not chosen:
        local_device_ids = _own_gpu(process_id, processes or 1)
    if loopback:  # The user's choice of GPUs may be the same in several processes.
        devices.leave_gpu_memory()
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            local_device_ids,
            coordinator_bind_address=coordinator if loopback else None,
        )
    except ValueError:
        raise checks.InputError(
            "No cluster was detected. Give each process --coordinator=HOST:PORT, --processes=N and "
            "its own --process_id, or in Python call jax.distributed.initialize first."
        ) from None
    except RuntimeError as error:
        raise checks.InputError(f"Cannot start the distributed run: {error}") from None
    _let_sigterm_stop()


def _own_gpu(process_id: int, processes: int) -> list[int] | None:
    """Deals this machine's GPUs to its processes in turn. Else each would take all of them."""
    if not (gpus := _gpu_count()):
        return None
    devices.share_gpu_memory(math.ceil(processes / gpus))
    return [process_id % gpus]


def _gpu_count() -> int:
    """JAX could tell only by starting, which it must not do before the processes have met."""
    return len(list(Path("/dev").glob("nvidia[0-9]*")))


def _let_sigterm_stop() -> None:
    """JAX takes SIGTERM for a notice of preemption, and carries on. A run can end at any moment."""
    main = threading.current_thread() is threading.main_thread()
    if main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:  # As far as Python knows.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
