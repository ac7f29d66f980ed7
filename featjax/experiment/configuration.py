"""Experiments' configs: finding the defaults, reading a user's file, and applying overrides."""

import ast
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np
from ml_collections import ConfigDict, FieldReference

from featjax import migrations
from featjax.base import checks, code
from featjax.base.checks import InputError
from featjax.base.shapes import Json
from featjax.experiment.definition import ExperimentOrName, built_in, config_files, find

PRESETS = ("smoke", "quick", "paper")
DEFAULT_PRESET = "quick"

# Settings with such names count the repeats of an experiment, so a run can gain more of them.
_REPEATS = re.compile(r"(.*[._])?(seeds|splits|runs)")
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
    return with_listable_seeds(config if isinstance(config, ConfigDict) else ConfigDict(config))


def with_listable_seeds(config: ConfigDict) -> ConfigDict:
    """Lets each setting of seeds be set to a count or a list. One that is linked stays as it is."""
    fields = config.items(preserve_field_references=True) if type(config) is ConfigDict else ()
    for key, value in list(fields):
        if isinstance(value, ConfigDict):
            with_listable_seeds(value)
        elif _are_seeds(str(key)) and type(value) in (int, tuple, list):
            with config.ignore_type():
                config[key] = FieldReference(value, field_type=object)
    return config


def _are_seeds(key: str) -> bool:
    return key.endswith("seeds") and _REPEATS.fullmatch(key) is not None


def repeats(config: Mapping[str, object]) -> Json:
    """The settings that count or list its seeds, splits and runs, by dotted key."""
    named = ((key, value) for key, value in flatten(config) if _REPEATS.fullmatch(key))
    return {key: x for key, x in named if all(type(n) is int for n in checks.several(x))}


def includes(more: int | list[int], fewer: int | list[int]) -> bool:
    """Whether one count or list of repeats has all of another's."""
    wanted = range(more) if isinstance(more, int) else set(more)
    return all(x in wanted for x in (range(fewer) if isinstance(fewer, int) else fewer))


class Schema:
    """An experiment's keys, with their defaults and their types."""

    def __init__(self, experiment: ExperimentOrName) -> None:
        self._config = get_config(experiment)
        self.defaults = dict(flatten(self._config))

    def kind(self, key: str) -> type:
        if inner := [name for name in self.defaults if name.startswith(f"{key}.")]:
            raise InputError(f"Config key {key!r} is a group; set one of: {', '.join(inner)}.")
        group, _, last = checks.choice("config key", key, self.defaults).rpartition(".")
        declared = (self._config[group] if group else self._config).get_type(last)
        if declared is NoneType:
            raise InputError(f"Config key {key!r} needs a type: use placeholder(float), not None.")
        return declared if declared in _KINDS else _kind_of(self.defaults[key])

    def takes_sequences(self, key: str) -> bool:
        kind = self.kind(key)
        return kind is tuple or (kind is int and _are_seeds(key))

    def parse(self, key: str, text: str) -> Any:
        """The value that a command line's text stands for."""
        return _parse_override(text, self.kind(key))

    def checked(self, key: str, value: object) -> Any:
        """The value in the form that JSON holds."""
        kind = self.kind(key)
        if value is None and self.defaults[key] is None:
            return None
        if kind is int and _are_seeds(key) and _kind_of(value) is tuple:
            return list(checks.seeds(key, value))
        return _as_kind(key, value, kind)

    def resolve(self, config: ConfigDict | Mapping[str, object]) -> Json:
        """Gives a config as plain nested values, with its keys and types checked.

        A key that it lacks takes the default preset's value, so that configs outlive new keys.
        """
        given = migrations.given_config(dict(flatten(config)), self.defaults)
        return nested({key: self.checked(key, x) for key, x in (self.defaults | given).items()})


def resolve(experiment: ExperimentOrName, config: ConfigDict | Mapping[str, object]) -> Json:
    return Schema(experiment).resolve(config)


def resolve_stored(experiment: ExperimentOrName, config: ConfigDict | Mapping[str, object]) -> Json:
    """A run folder's config, resolved. A key that is newer than it takes the value that gives what
    featjax did before there was such a key."""
    schema = Schema(experiment)
    keys = schema.defaults
    # A user may have dropped a key from their own experiment.
    kept = {key: x for key, x in flatten(config) if key in keys or built_in(experiment)}
    return schema.resolve(migrations.stored_config(kept, keys))


def flatten(
    config: ConfigDict | Mapping[str, object], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Every value of a nested config, by dotted key."""
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def nested(values: Mapping[str, object]) -> Json:
    """The inverse of `flatten`."""
    tree: Json = {}
    for key, value in values.items():
        *groups, last = key.split(".")
        node = tree
        for group in groups:
            node = node.setdefault(group, {})
        node[last] = value
    return tree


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
