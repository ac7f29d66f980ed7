"""A user's Python: loading it, saying where it fails, and noticing edits to it."""

import ast
import contextlib
import hashlib
import importlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

from featjax.base.checks import InputError


def load(source: str | Path, what: str, *, reuse: bool = False) -> ModuleType:
    """A module by name, or a .py file, which may import its neighbours.

    A file is never run from bytecode, which may outlive a quick edit. With `reuse`, it is run once
    for each content.
    """
    if isinstance(source, str) and not source.endswith(".py"):
        return importlib.import_module(source)
    path = Path(source).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"There is no {what} file at {source}.")
    content = path.read_bytes()
    name = f"_featjax_file_{hashlib.sha256(bytes(path) + content).hexdigest()[:16]}"
    if reuse and name in sys.modules:
        return sys.modules[name]
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    sys.path.append(str(path.parent))
    try:
        with explained(path, what):
            exec(compile(content, path, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        sys.path.remove(str(path.parent))
    return module


@contextlib.contextmanager
def explained(path: str | Path, what: str) -> Iterator[None]:
    """Turns an error that passes through this file into a line that says where."""
    try:
        yield
    except (Exception, SystemExit) as error:
        own = str(Path(path).expanduser().absolute())
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == own]
        if isinstance(error, SyntaxError) and error.filename == own:
            lines.append(error.lineno)
        if not lines:
            raise
        reason = str(error).partition("\n")[0]
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        raise InputError(
            f"The {what} file {path}, line {lines[-1]} fails: {kind}{reason}"
        ) from error


def fingerprint(function: Callable[..., object]) -> str:
    """A digest of a function's code, and of every statement in its file that it depends on.

    Comments, docstrings, layout and the rest of the file are no part of it.
    """
    function = inspect.unwrap(getattr(function, "func", function))
    file = Path(getattr(function, "__globals__", {}).get("__file__", ""))
    if not file.is_file():  # In a notebook, there is only its own code.
        with contextlib.suppress(OSError, TypeError):
            return hashlib.sha256(inspect.getsource(function).encode()).hexdigest()
        return ""
    body, line = ast.parse(file.read_bytes()).body, function.__code__.co_firstlineno
    used = [next(node for node in body if line <= (node.end_lineno or 0))]
    for node in used:  # It grows as it is read.
        names = {x.id for x in ast.walk(node) if isinstance(x, ast.Name)}
        used += [other for other in body if other not in used and names & _assigned(other)]
    for inner in (inner for each in used for inner in ast.walk(each)):
        if isinstance(inner, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(inner):
            del inner.body[0]
    return hashlib.sha256("\n".join(ast.unparse(x) for x in body if x in used).encode()).hexdigest()


def _assigned(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    stored = (x for x in ast.walk(node) if isinstance(getattr(x, "ctx", None), ast.Store))
    return {name.id for x in stored for name in ast.walk(x) if isinstance(name, ast.Name)}
