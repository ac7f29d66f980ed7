"""The files that a command writes. It replaces and removes only what featjax itself wrote.

Each folder gets a hidden list of the files written there, with the command and a digest of each.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from featjax.base import machine
from featjax.base.checks import InputError
from featjax.files import atomic

_LIST = ".featjax-outputs.json"


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_written(path: Path, command: str | None) -> bool:
    """Whether this file is as that command wrote it; or as any did, for None."""
    writer = _entries(path).get(path.name, {}).get(digest(path)) if path.is_file() else None
    return writer is not None and command in (None, writer)


class Outputs:
    """One result's files, which are checked now, before any work.

    Args:
      command: the one that writes them.
      named: the paths that the user typed, by flag. They may hold another command's result.
      beside: the paths that go with those. Only this command's own are replaced.
    """

    def __init__(
        self, command: str, named: Mapping[str, Path], beside: tuple[Path, ...] = ()
    ) -> None:
        self._command = command
        self._beside = [x for x in beside if x not in named.values()]
        self._flags = dict.fromkeys(self._beside, "--out") | {x: flag for flag, x in named.items()}
        for path in self._flags:
            self._check(path)

    def _check(self, path: Path) -> None:
        flag = self._flags[path]
        folder = machine.nearest_existing(path.absolute().parent)
        if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            raise InputError(f"{flag}: cannot write to {path}.")
        if not path.exists():
            return
        if not is_written(path, self._command if path in self._beside else None):
            raise InputError(
                f"{flag} would write over {path}, which `featjax {self._command}` did not write, "
                "or which was changed since. Choose another name, or remove that file."
            )

    def write(self, contents: Mapping[Path, bytes]) -> None:
        """Writes the result, and removes what an earlier one left beside it."""
        for path in self._flags:
            self._check(path)  # The work may have been long.
        for path in self._beside:
            path.unlink(missing_ok=True)
        for path, content in contents.items():
            # Listed first, beside the file that is there, so that a kill leaves either one known.
            entries = _entries(path)
            new = hashlib.sha256(content).hexdigest()
            old = {digest(path): self._command} if path.exists() else {}
            entries[path.name] = old | {new: self._command}
            atomic.write_json(path.with_name(_LIST), entries)
            atomic.write_bytes(path, content)


def _entries(path: Path) -> dict[str, dict[str, str]]:
    """The folder's record: for each file name, the command that wrote each content."""
    try:
        return {k: dict(x) for k, x in json.loads(path.with_name(_LIST).read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}
