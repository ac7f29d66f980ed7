"""Experiments' configs: finding the defaults, reading a user's file, and applying overrides."""

import ast
import inspect
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from featjax import migrations
from featjax.base import checks, code
from featjax.base.checks import InputError
from featjax.base.shapes import Json
from featjax.experiment.definition import ExperimentOrName, built_in, config_files, find

PRESETS = ("smoke", "quick", "paper")
DEFAULT_PRESET = "quick"

_KINDS = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
    tuple: "a sequence, as in (1, 2)",
}


def get_config(experiment: ExperimentOrName, preset: str = DEFAULT_PRESET) -> ConfigDict:
    """An experiment's settings, to edit and pass to `run`.

    Args:
      experiment: a name from `featjax list`, a .py file that defines an `Experiment`, or one.
      preset: "smoke" (seconds), "quick" (shows the effects on a laptop) or "paper".
    """
    if name := built_in(experiment):
        return read_file(config_files()[name], _preset(preset))
    return _call_get_config(find(experiment).get_config or (lambda _: {}), _preset(preset))


def read_file(path: Path, preset: str | None) -> ConfigDict:
    """What `get_config` in a Python file returns; it is given the preset if there is one."""
    function = vars(code.load(path, "config")).get("get_config")
    if any(
        path.read_bytes() == built_in_file.read_bytes() for built_in_file in config_files().values()
    ):
        preset = _preset(DEFAULT_PRESET if preset is None else preset)
    if not callable(function):
        raise InputError(f"The config file {path} must define get_config().")
    with code.errors_explained(path, "config"):
        return _call_get_config(function, preset)


def _call_get_config(function: Callable[..., object], preset: str | None) -> ConfigDict:
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters and preset not in (None, DEFAULT_PRESET):
        raise InputError(f"get_config takes no preset, so it cannot give {preset!r}.")
    if preset is None and parameters and parameters[0].default is inspect.Parameter.empty:
        preset = DEFAULT_PRESET
    config = function(preset) if parameters and preset is not None else function()
    checks.instance("The result of get_config", config, ConfigDict | Mapping, "a ConfigDict")
    return config if isinstance(config, ConfigDict) else ConfigDict(config)


def resolve(
    experiment: ExperimentOrName,
    config: ConfigDict | Mapping[str, object],
    overrides: Mapping[str, str] | None = None,
) -> Json:
    """Gives a config as plain nested values, with its keys and types checked.

    A key that it lacks takes the default preset's value, so that configs outlive new keys.
    `overrides` are command-line texts by dotted key.
    """
    defaults = get_config(experiment)
    if not isinstance(config, ConfigDict | Mapping):
        raise InputError(f"config must be a ConfigDict from featjax.get_config, not {config!r}.")
    values = dict(flatten(defaults))

    def kind(key: str) -> type:
        if inner := [name for name in values if name.startswith(f"{key}.")]:
            raise InputError(f"Config key {key!r} is a group; set one of: {', '.join(inner)}.")
        *groups, last = checks.choice("config key", key, values).split(".")
        declared = (defaults[".".join(groups)] if groups else defaults).get_type(last)
        if declared is NoneType:
            raise InputError(f"Config key {key!r} needs a type: use placeholder(float), not None.")
        return declared if declared in _KINDS else _kind_of(values[key])

    given = migrations.given_config(dict(flatten(config)), values)
    given |= {key: _parse_override(text, kind(key)) for key, text in (overrides or {}).items()}
    resolved: Json = {}
    for key, value in (values | given).items():
        expected = kind(key)
        optional = values[key] is None
        *groups, last = key.split(".")
        node = resolved
        for group in groups:
            node = node.setdefault(group, {})
        node[last] = None if value is None and optional else _as_kind(key, value, expected)
    return resolved


def resolve_stored(experiment: ExperimentOrName, config: ConfigDict | Mapping[str, object]) -> Json:
    """A run folder's config, resolved. A key that is newer than it takes the value that gives what
    featjax did before there was such a key."""
    keys = dict(flatten(get_config(experiment)))
    # A user may have dropped a key from their own experiment.
    kept = {key: x for key, x in flatten(config) if key in keys or built_in(experiment)}
    return resolve(experiment, migrations.stored_config(kept, keys))


def flatten(
    config: ConfigDict | Mapping[str, object], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Every value of a nested config, by dotted key."""
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _preset(name: str) -> str:
    return checks.choice("preset", name, PRESETS)


def _parse_override(text: str, kind: type) -> Any:
    if kind is str:
        return None if text == "None" else text
    if kind is bool:
        return {"true": True, "1": True, "false": False, "0": False}.get(text.lower(), text)
    try:
        return ast.literal_eval(text) if text or kind is not tuple else ()
    except (ValueError, SyntaxError, TypeError):
        return [word.strip() for word in text.strip("()[]").split(",")] if kind is tuple else text


def _as_kind(key: str, value: object, kind: type) -> Any:
    """Converts a value to the form that JSON holds, and refuses one of another kind."""
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if kind is tuple and value is not None:
        items = value if isinstance(value, tuple | list | range) else [value]
        return [_as_kind(key, item, _kind_of(item)) for item in items]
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
    if isinstance(item, tuple | list | range) or np.ndim(item):
        return tuple
    return (
        str
        if isinstance(item, str | Path)
        else int
        if isinstance(item, int | np.integer)
        else float
    )
