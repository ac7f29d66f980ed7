"""The `featjax` command, a file for each of its commands, and the absl launchers' main.

This file imports next to nothing, so that Ctrl-C is handled from the first moment.
"""

import contextlib
import sys
from collections.abc import Iterator, Sequence

__all__ = ["launch", "main"]


def main(argv: Sequence[str] | None = None) -> None:
    """The `featjax` command."""
    with stoppable():
        from featjax.cli import program

        program.main(argv)


def launch(experiment: str) -> None:
    """Runs `experiment` as an absl program, with the flags of `featjax run` and absl's own."""
    with stoppable():
        from featjax.cli import program

        program.launch(experiment)


@contextlib.contextmanager
def stoppable(advice: str = "") -> Iterator[None]:
    """Turns Ctrl-C into a line. A library that is being imported may report it as another error."""
    try:
        yield
    except (KeyboardInterrupt, Exception) as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, KeyboardInterrupt):
            cause = cause.__cause__ or cause.__context__
        if cause is None:
            raise
        print(f"featjax: Stopped.{advice}", file=sys.stderr)
        sys.exit(130)
