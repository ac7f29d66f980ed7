"""A user's Python: loading it, saying where it fails, and noticing edits to it."""

import ast
import contextlib
import hashlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from featjax.base import checks
from featjax.base.checks import InputError

# Each neighbour of a user's file, as it was when that was last loaded.
_loaded: dict[Path, bytes] = {}


def imported(name: str, what: str = "Python") -> Any:
    """The object that "FILE.py:NAME" or "package.module:NAME" names. A file is run once for each
    content, and errors call it the `what` file."""
    source, _, attribute = checks.instance("name", name, str, "FILE.py:NAME").rpartition(":")
    if not source:
        raise InputError(f"name must be FILE.py:NAME, not {name!r}.")
    defined = vars(load(source, what, reuse=True))
    return defined[
        checks.choice(f"name in {source}:", attribute, [x for x in defined if x[:2] != "__"])
    ]


def load(source: str | Path, what: str, *, reuse: bool = False) -> ModuleType:
    """A module by name, or a .py file, which may import its neighbours.

    Neither is run from bytecode that may have outlived a quick edit. With `reuse`, the file is run
    once for each content.
    """
    if isinstance(source, str) and not source.endswith(".py"):
        return importlib.import_module(source)
    path = Path(source).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"There is no {what} file at {source}.")
    content = path.read_bytes()
    name = (
        f"_featjax_file_{hashlib.sha256(bytes(path) + fingerprint(path).encode()).hexdigest()[:16]}"
    )
    if reuse and name in sys.modules:
        return sys.modules[name]
    _forget_if_edited(path)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    sys.path.append(str(path.parent))
    try:
        with errors_explained(path, what):
            exec(compile(content, path, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        sys.path.remove(str(path.parent))
    return module


@contextlib.contextmanager
def errors_explained(path: str | Path, what: str) -> Iterator[None]:
    """Turns an error that passes through this file into a line that says where."""
    try:
        yield
    except (Exception, SystemExit) as error:
        users_file = str(Path(path).expanduser().absolute())
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == users_file
        ]
        if isinstance(error, SyntaxError) and error.filename == users_file:
            lines.append(error.lineno)
        if not lines:
            raise
        reason = str(error).partition("\n")[0]
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        notes = "".join(f" {x}" for x in getattr(error, "__notes__", ()) if x.startswith("("))
        raise InputError(
            f"The {what} file {path}, line {lines[-1]} fails: {kind}{reason}{notes}"
        ) from error


def fingerprint(path: Path) -> str:
    """A digest of a file, and of the modules beside it that it imports."""
    files = [path, *(file for files in _neighbours(path).values() for file in files)]
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


def _neighbours(path: Path) -> dict[str, list[Path]]:
    """The files of each module or package beside this file that it imports, directly or not."""
    files_by_name: dict[str, list[Path]] = {}
    files = [path]
    for file in files:  # It grows as it is read.
        for name in sorted(_imported_names(file) - {*files_by_name, path.stem, "featjax"}):
            paths = [*path.parent.glob(f"{name}.py"), *sorted(path.parent.glob(f"{name}/**/*.py"))]
            if paths:
                files_by_name[name] = paths
                files += paths
    return files_by_name


def _imported_names(file: Path) -> set[str]:
    """The outermost names in its import statements, wherever they stand."""
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):  # Running it will say where.
        return set()
    names = [x.name for node in nodes if isinstance(node, ast.Import) for x in node.names]
    names += [x.module or "" for x in nodes if isinstance(x, ast.ImportFrom) and not x.level]
    return {name.partition(".")[0] for name in names}


def _forget_if_edited(path: Path) -> None:
    """Python would keep a neighbour as it first imported it, or as its bytecode has it."""
    neighbours = _neighbours(path)
    files = {file: file.read_bytes() for paths in neighbours.values() for file in paths}
    if any(_loaded.get(file) != content for file, content in files.items()):
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in neighbours:
                # It may also be the module of that name from beside another of the user's files.
                file = Path(getattr(module, "__file__", None) or "").absolute()
                if file in files or file in _loaded:
                    del sys.modules[name]
        for file in files:
            with contextlib.suppress(OSError):
                Path(importlib.util.cache_from_source(str(file))).unlink()
        importlib.invalidate_caches()
    for file in [x for x in _loaded if x.name in {file.name for file in files}]:
        del _loaded[file]
    _loaded.update(files)
