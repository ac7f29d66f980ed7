"""A sweep's progress bar and early time estimate."""

import sys
import threading
import time

from tqdm import tqdm


def duration_text(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 3 * 86_400 else f"{seconds / 86_400:.0f} days"


def bar(label: str | None, total: int, stored: int = 0, unit: str = "cells") -> tqdm:
    """A bar on standard error, with no forecast; silent without a `label`."""
    return tqdm(
        desc=label,
        total=total,
        initial=stored,
        unit=unit,
        disable=label is None,
        bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt} {unit} [{elapsed}{postfix}]",
        # A log file gets a line now and then, not an animation.
        mininterval=0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 30,
        maxinterval=60,
    )


class Progress:
    """Counts finished cells on standard error; silent without a `label`.

    The time to go is the whole run's: it includes `later` seconds, unless those are unknown.
    """

    def __init__(
        self, label: str | None, total: int, stored: int, workers: int, later: float | None
    ) -> None:
        self._label = label
        self._workers = workers
        self._later = later
        self._left = self._due = total - stored
        self._chunks = 0
        self._first_estimate = threading.Lock()
        self._start = time.perf_counter()
        if label and stored:
            print(f"{label}: {stored:,} of {total:,} cells are already stored", file=sys.stderr)
        self._bar = bar(label if stored < total else None, total, stored)

    def advance(self, cells: int) -> None:
        self._left -= cells
        self._chunks += 1
        if self._chunks >= self._workers or not self._left:
            pace = (time.perf_counter() - self._start) / (self._due - self._left)
            self._bar.set_postfix_str(self._to_go(pace * self._left), refresh=False)
        self._bar.update(cells)
        if self._chunks == self._workers:
            self.forecast((time.perf_counter() - self._start) / cells)

    def forecast(self, cell_seconds: float) -> None:
        """Prints the first estimate that it is given."""
        if self._label and self._left > 0 and self._first_estimate.acquire(blocking=False):
            estimate = self._to_go(cell_seconds * max(self._left / self._workers, 1))
            self._bar.write(f"{self._label}: {estimate}", file=sys.stderr)

    def _to_go(self, seconds: float) -> str:
        if not seconds and not self._later:
            return ""
        text = f"about {duration_text(seconds + (self._later or 0))} to go"
        return f"{text}, and then further stages" if self._later is None else f"{text} in all"

    def close(self) -> None:
        self._bar.close()
