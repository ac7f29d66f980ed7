"""The processes of a distributed run. They agree on little, and share results through files."""

import os
import signal
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from numpy.typing import ArrayLike

from featjax.base import checks, devices

T = TypeVar("T")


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

    def from_first(self, value: ArrayLike) -> np.ndarray:
        """The first process's whole numbers. The others give any of the same shape."""
        value = np.asarray(value, np.int32)
        return self._exchange(multihost_utils.broadcast_one_to_all, value)

    def together(self, action: Callable[[], T]) -> T:
        """Runs `action` everywhere. A failure anywhere is one everywhere, so that none waits."""
        try:
            result = action()
        except Exception:
            self._failures(True)
            raise
        if failed := self._failures(False):
            raise checks.InputError(f"Process {checks.listing(failed)} cannot go on, and says why.")
        return result

    def _failures(self, has_failed: bool) -> list[int]:
        flags = self._exchange(multihost_utils.process_allgather, np.int32(has_failed))
        return np.flatnonzero(flags).tolist()

    def _exchange(
        self, collective: Callable[[ArrayLike], ArrayLike], value: ArrayLike
    ) -> np.ndarray:
        try:
            return np.asarray(collective(value) if self.count > 1 else value)
        except (ValueError, RuntimeError) as error:  # JAX raises either for a lost connection.
            raise checks.InputError(
                f"Another process cannot be reached ({error}). "
                "Finished work is kept: repeat the command to resume."
            ) from error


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
        local_device_ids = [process_id]  # Else each would take every GPU of the machine.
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


def _let_sigterm_stop() -> None:
    """JAX takes SIGTERM for a notice of preemption, and carries on. A run can end at any moment."""
    main = threading.current_thread() is threading.main_thread()
    if main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:  # As far as Python knows.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
