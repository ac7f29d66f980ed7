"""Experiments' configs: finding the defaults, reading a user's file, and applying overrides."""

import ast
import runpy
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from featjax import checks
from featjax.checks import InputError

PRESETS = ("smoke", "quick", "paper")
DEFAULT_PRESET = "quick"

_BEFORE_THE_KEY = {"task.rescale_targets": False, "task.shuffles": 0, "thin_grid": False}
_KINDS = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
    tuple: "a sequence, as in (1, 2)",
}


def config_files() -> dict[str, Path]:
    """Each experiment's config file: inside the installed package, or else in the checkout."""
    package = Path(__file__).parent
    folder = package / "presets" if (package / "presets").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("[a-z]*.py"))}


def description(experiment: str) -> str:
    """What the experiment does and reproduces: its config file's docstring."""
    return ast.get_docstring(ast.parse(config_files()[experiment].read_bytes())) or ""


def get_config(experiment: str, preset: str = DEFAULT_PRESET) -> ConfigDict:
    """An experiment's settings, to edit and pass to `run`.

    Args:
      experiment: a name from `featjax list`.
      preset: "smoke" (seconds), "quick" (shows the effects on a laptop) or "paper".
    """
    files = config_files()
    return read_file(files[checks.choice("experiment", experiment, files)], _preset(preset))


def read_file(path: Path, preset: str | None) -> ConfigDict:
    """What `get_config` in a Python file returns; it is given the preset if there is one."""
    if not path.is_file():
        raise InputError(f"There is no config file at {path}.")
    if any(path.read_bytes() == own.read_bytes() for own in config_files().values()):
        preset = _preset(DEFAULT_PRESET if preset is None else preset)
    try:
        function: Any = runpy.run_path(str(path)).get("get_config")
        if callable(function):
            needs_preset = getattr(function, "__code__", None) and function.__code__.co_argcount
            if preset is None and needs_preset and not function.__defaults__:
                preset = DEFAULT_PRESET
            config = function() if preset is None else function(preset)
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        line = f", line {frames[-1].lineno}" if frames else ""
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"The config file {path}{line} fails: {type(error).__name__}: {reason}"
        ) from error
    if not callable(function) or not isinstance(config, ConfigDict | Mapping):
        raise InputError(
            f"The config file {path} must define get_config(), returning a ConfigDict."
        )
    return config if isinstance(config, ConfigDict) else ConfigDict(config)


def resolve(
    experiment: str, config: Any, overrides: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """`config` as plain nested values, with its keys and types checked.

    A key that it lacks takes the default preset's value, so that configs outlive new keys.
    `overrides` are command-line texts by dotted key.
    """
    defaults = get_config(experiment)
    if not isinstance(config, ConfigDict | Mapping):
        raise InputError(f"config must be a ConfigDict from featjax.get_config, not {config!r}.")
    values = dict(flattened(defaults))

    def kind(key: str) -> type:
        if inner := [name for name in values if name.startswith(f"{key}.")]:
            raise InputError(f"Config key {key!r} is a group; set one of: {', '.join(inner)}.")
        *groups, last = checks.choice("config key", key, values).split(".")
        return (defaults[".".join(groups)] if groups else defaults).get_type(last)

    given = dict(flattened(config))
    given |= {key: _parsed(text, kind(key)) for key, text in (overrides or {}).items()}
    resolved: dict[str, Any] = {}
    for key, value in (values | given).items():
        expected, optional = kind(key), values[key] is None
        *groups, last = key.split(".")
        node = resolved
        for group in groups:
            node = node.setdefault(group, {})
        node[last] = None if value is None and optional else _typed(key, value, expected)
    return resolved


def stored(experiment: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """A run folder's config, resolved. A key that is newer than it takes the value that gives what
    featjax did before there was such a key."""
    keys = dict(flattened(get_config(experiment)))
    earlier = {key: value for key, value in _BEFORE_THE_KEY.items() if key in keys}
    return resolve(experiment, earlier | dict(flattened(config)))


def flattened(config: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every value of a nested config, by dotted key."""
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _preset(name: str) -> str:
    return checks.choice("preset", name, PRESETS)


def _parsed(text: str, kind: type) -> Any:
    if kind is str:
        return None if text == "None" else text
    if kind is bool:
        return {"true": True, "1": True, "false": False, "0": False}.get(text.lower(), text)
    try:
        return ast.literal_eval(text) if text or kind is not tuple else ()
    except (ValueError, SyntaxError, TypeError):
        return [word.strip() for word in text.strip("()[]").split(",")] if kind is tuple else text


def _typed(key: str, value: Any, kind: type) -> Any:
    """`value` as JSON holds it, if it is of this kind."""
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if kind is tuple and value is not None:
        items = value if isinstance(value, tuple | list | range) else [value]
        return [_typed(key, item, _kind_of(item)) for item in items]
    if kind is int:
        return checks.integer(key, value, minimum=-checks.LARGEST_COUNT)
    if kind is float and isinstance(value, int | float) and not isinstance(value, bool):
        return float(checks.array(key, value))
    if kind is str and isinstance(value, str | Path):
        return str(value)
    if kind is bool and isinstance(value, bool):
        return value
    raise InputError(f"{key} must be {_KINDS[kind]}, not {value!r}.")


def _kind_of(item: Any) -> type:
    if isinstance(item, tuple | list):
        return tuple
    return str if isinstance(item, str) else int if isinstance(item, int | np.integer) else float
