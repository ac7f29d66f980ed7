"""What a run is asked for: a config, and the values over which any of its keys are swept."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.base.shapes import Json
from featjax.experiment import configuration
from featjax.experiment.configuration import Schema, flatten
from featjax.experiment.definition import ExperimentOrName
from featjax.sweeps.grid import axis

# The group of a config that holds its sweep.
SWEEP = "sweep"
# Each is a folder with a report.
MOST_CELLS = 10_000


@dataclass(frozen=True, eq=False)
class Settings:
    """A resolved config; and for a grid, each swept key's values, which replace the config's.

    The keys are in alphabetical order, as a ConfigDict's are.
    """

    config: Json
    sweep: Mapping[str, list[Any]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        experiment: ExperimentOrName,
        config: ConfigDict | Mapping[str, object] | None,
        sweep: Mapping[str, object] | None = None,
    ) -> "Settings":
        """Checks the keys and types. `sweep` adds to any that the config has, or overrides it."""
        if not isinstance(config, ConfigDict | Mapping | None):
            raise InputError(
                f"config must be a ConfigDict from featjax.get_config, not {config!r}."
            )
        checks.instance(SWEEP, sweep, ConfigDict | Mapping | None, "a dict from keys to values")
        schema = Schema(experiment)
        values, swept = split_off_sweep(schema, config or {})
        swept |= dict(flatten(sweep or {}))
        for key in swept:
            schema.kind(key)
        # Before any is listed, since a range may be huge.
        size = math.prod(len(x) if isinstance(x, range) else 1 for x in swept.values())
        _require_few(size)
        checked = {key: _checked_values(schema, key, swept[key]) for key in sorted(swept)}
        _require_few(math.prod(map(len, checked.values())))
        return cls(schema.resolve(values), checked)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Settings):
            return NotImplemented
        return self.sweep == other.sweep and self._fixed() == other._fixed()

    def _fixed(self) -> Json:
        return {key: value for key, value in flatten(self.config) if key not in self.sweep}

    @property
    def size(self) -> int:
        return math.prod(map(len, self.sweep.values()))

    @property
    def summary(self) -> str:
        sizes = " x ".join(f"{len(values)} {key}" for key, values in self.sweep.items())
        return f"{self.size:,} run{'s' * (self.size != 1)} ({sizes})"

    def cells(self) -> Iterator[Json]:
        """The swept keys' values in each cell. The last key varies fastest."""
        for values in itertools.product(*self.sweep.values()):
            yield dict(zip(self.sweep, values, strict=True))

    def of_cell(self, cell: Json) -> "Settings":
        return Settings(configuration.nested(dict(flatten(self.config)) | cell))

    def differences(self, stored: "Settings") -> list[str]:
        """What keeps a run of the `stored` settings from growing into one of these."""
        repeats = configuration.repeats(self.config).keys() & configuration.repeats(stored.config)
        old = dict(flatten(stored.config))
        differences = []
        for key, value in flatten(self.config):
            if key in self.sweep:
                grows = all(x in self.sweep[key] for x in stored.sweep.get(key, [old[key]]))
            elif key in stored.sweep:
                grows = False
            else:
                grows = value == old[key] or (
                    key in repeats and configuration.includes(value, old[key])
                )
            if not grows:
                differences.append(f"{key} ({stored._text(key)} there, {self._text(key)} here)")
        return differences

    def _text(self, key: str) -> str:
        if key in self.sweep:
            return f"swept over {checks.listing(map(value_text, self.sweep[key]))}"
        return str(dict(flatten(self.config))[key])

    def as_config(self) -> ConfigDict:
        """A config that asks for this run again."""
        has_room = self.sweep and SWEEP not in self.config
        sweep = {SWEEP: configuration.nested(self.sweep)} if has_room else {}
        return configuration.with_listable_seeds(ConfigDict(self.config | sweep))


def split_off_sweep(schema: Schema, config: ConfigDict | Mapping[str, object]) -> tuple[Json, Json]:
    """A config's values and its sweep, by dotted key. An experiment may have a `sweep` of its own,
    which is then a setting like any other."""
    values = dict(flatten(config))
    if any(key.partition(".")[0] == SWEEP for key in schema.defaults):
        return values, {}
    if SWEEP in values:
        raise InputError("config.sweep must be a dict, as in {'learning_rate': (0.01, 0.1)}.")
    swept = [key for key in values if key.startswith(f"{SWEEP}.")]
    sweep = {key.removeprefix(f"{SWEEP}."): values.pop(key) for key in swept}
    return values, sweep


def _require_few(cells: int) -> None:
    if cells > MOST_CELLS:
        raise InputError(
            f"The grid has {cells:,} cells, and the limit is {MOST_CELLS:,}. Sweep fewer values, "
            "or make them an axis of a featjax.job."
        )


def _checked_values(schema: Schema, key: str, values: Any) -> list[Any]:
    name = f"{SWEEP}.{key}"
    if isinstance(values, set | frozenset):
        raise InputError(f"{name} must be a list, since a set has no order.")
    checked = [schema.checked(key, value) for value in checks.several(values)]
    if not checked:
        raise InputError(f"{name} is empty; give at least one value.")
    checks.distinct(name, map(value_text, checked))
    is_computed = hasattr(values, "dtype") and all(isinstance(x, float) for x in checked)
    return axis(name, values).tolist() if is_computed else checked


def parse_values(schema: Schema, key: str, text: str) -> list[Any]:
    """The values of `--sweep.KEY=a,b,c`. Brackets and quotes keep a value's own commas."""
    words = _outermost(text)
    if len(words) == 1 and not schema.takes_sequences(key) and text[:1] + text[-1:] in ("()", "[]"):
        words = _outermost(text[1:-1])
    if "" in words:
        raise InputError(f"--{SWEEP}.{key} needs values between commas, as in a,b,c; not {text!r}.")
    return [schema.parse(key, _unquoted(word)) for word in words]


def _outermost(text: str) -> list[str]:
    """Splits it at the commas that lie within no brackets or quotes."""
    words = [""]
    depth = 0
    for piece in re.findall(r"""(?<!\w)'[^']*'|(?<!\w)"[^"]*"|.""", text, re.DOTALL):
        depth += (piece in "([") - (piece in ")]")
        if piece == "," and not depth:
            words.append("")
        else:
            words[-1] += piece
    words = [word.strip() for word in words]
    return words[:-1] if len(words) > 1 and not words[-1] else words


def _unquoted(word: str) -> str:
    return word[1:-1] if word[:1] + word[-1:] in ("''", '""') and len(word) > 1 else word


def value_text(value: object) -> str:
    """A value as a command line would give it."""
    return f"({', '.join(map(value_text, value))})" if isinstance(value, list) else str(value)


def cell_text(cell: Mapping[str, object]) -> str:
    return ", ".join(f"{key}={value_text(value)}" for key, value in cell.items())


def labels(values: list[Any]) -> np.ndarray:
    """A swept key's coordinate: its numbers or words, or else the text of each value."""
    if all(isinstance(value, list) and len(value) == 1 for value in values):
        values = [value for (value,) in values]
    numbers = all(isinstance(value, int | float) for value in values)
    return np.array(values if numbers else list(map(value_text, values)))


def folder_name(cell: Json) -> str:
    """It can be read, and its digest keeps cells apart on any file system."""
    words = re.sub(r"[^\w.,=+-]+", "_", cell_text(cell).replace(", ", ","), flags=re.ASCII)
    digest = hashlib.sha256(json.dumps(cell, sort_keys=True).encode()).hexdigest()
    return f"{words[:60]}-{digest[:8]}"
