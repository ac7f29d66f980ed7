"""Checks of what users pass in. Each returns the clean value or raises `InputError`."""

import contextlib
import difflib
import operator
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

# Counts become 32-bit loop indices on the device.
LARGEST_COUNT = 2**31 - 1


class InputError(ValueError):
    """A user's mistake. The command prints the message alone and exits with status 2."""


class Note(UserWarning):
    """Says how an input was read. The command prints it as a plain line."""


def choice(what: str, value: object, options: Collection[str]) -> str:
    """One of `options`; otherwise the error suggests the nearest."""
    if isinstance(value, str) and value in options:
        return value
    raise InputError(f"Unknown {what} {value!r}. {suggestion(value, options)}")


def suggestion(value: object, options: Collection[str]) -> str:
    """The nearest of `options`, and all of them if they are few."""
    nearest = difflib.get_close_matches(str(value), list(options), n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
    listed = "" if nearest and len(options) > 8 else f"Choose from: {listing(options, 20)}."
    return f"{hint}{listed}".strip()


def instance(name: str, value: Any, kind: Any, words: str) -> Any:
    if not isinstance(value, kind):
        raise InputError(f"{name} must be {words}, not {type(value).__name__}.")
    return value


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_ | int) or value not in (0, 1):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def path(name: str, value: object) -> Path:
    return Path(instance(name, value, str | os.PathLike, "a path")).expanduser()


def names(name: str, value: object) -> list[str]:
    members = None if isinstance(value, str) or not np.iterable(value) else list(value)
    if members is None or any(isinstance(member, list | dict) for member in members):
        raise InputError(f"{name} must be a list of names, not {value!r}.")
    return [str(member) for member in members]


def several(value: object) -> list[Any]:
    """One value or a sequence of them, as a list."""
    return [value] if isinstance(value, str) or not np.iterable(value) else list(value)


def refuse_traced(name: str, value: object) -> None:
    """Refuses a JAX tracer, since work on the host needs real values."""
    jax = sys.modules.get("jax")  # Nothing is traced unless it is loaded.
    leaves = value if isinstance(value, list | tuple) else [value]
    if jax and any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        raise InputError(
            f"{name} is being traced by jax.jit, grad or vmap, and this function cannot be traced. "
            "`simulate` and `fit` sweep by themselves: pass them sequences. What can be traced is "
            "a rule's update, the models, and rdm, rsa, cka, compare_rdms and variance_explained."
        )


def listing(values: Iterable[object], most: int = 6) -> str:
    """The first few values, for a message."""
    words = [str(value) for value in values]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def integer(name: str, value: Any, minimum: int = 1, maximum: int = LARGEST_COUNT) -> int:
    """A whole number within bounds. `1e4` counts as one."""
    refuse_traced(name, value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        whole = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        whole = None
    if whole is None:
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    if whole < minimum:
        raise InputError(f"{name} must be at least {minimum}, not {whole}.")
    if whole > maximum:
        raise InputError(f"{name} must be at most {maximum:,}, not {whole:,}.")
    return whole


def integers(
    name: str, values: object, minimum: int = 1, maximum: int = LARGEST_COUNT
) -> tuple[int, ...]:
    """One whole number or several, as a tuple."""
    refuse_traced(name, values)
    if hasattr(values, "__array__"):
        values = np.asarray(values).tolist()
    if isinstance(values, str | dict) or not isinstance(values, Iterable):
        values = [values]
    return tuple(integer(name, value, minimum, maximum) for value in values)


def each(check: Callable[[str, float], object], name: str, values: object) -> Any:
    """One value or a sequence of them, checked and left as it is. A traced value is unknown."""
    jax = sys.modules.get("jax")
    if not (jax and isinstance(values, jax.core.Tracer)):
        for value in array(name, values).ravel().tolist():
            check(name, value)
    return values


def number(name: str, value: object) -> float:
    """A finite number."""
    return float(array(name, value, ndim=0))


def positive(name: str, value: object) -> float:
    """A finite number above zero."""
    if not number(name, value) > 0:
        raise InputError(f"{name} must be above 0, not {value!r}.")
    return number(name, value)


def not_negative(name: str, value: object) -> float:
    if number(name, value) < 0:
        raise InputError(f"{name} must not be negative, but is {value!r}.")
    return number(name, value)


def probability(name: str, value: object) -> float:
    """A number from 0 to 1."""
    if not 0 <= number(name, value) <= 1:
        raise InputError(f"{name} is a probability, and must be from 0 to 1, not {value!r}.")
    return number(name, value)


def array(name: str, value: Any, ndim: int | None = None, *, missing: bool = False) -> np.ndarray:
    """A float64 copy of non-empty real data, finite unless `missing` values are allowed."""
    refuse_traced(name, value)
    try:
        data = np.asarray(value)
        if data.dtype.kind in "cUSMm" or value is None:
            raise TypeError
        data = data.astype(np.float64)
        if np.ma.is_masked(value):
            data[np.ma.getmaskarray(value)] = np.nan
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold only real numbers, in rows of equal length.") from None
    if ndim is not None and data.ndim != ndim:
        wanted = "be a single number" if ndim == 0 else f"have {ndim} dimension{'s' * (ndim > 1)}"
        raise InputError(f"{name} must {wanted}, but has shape {data.shape}.")
    if data.size == 0:
        raise InputError(f"{name} is empty; give at least one value.")
    if not missing and not np.isfinite(data).all():
        index = tuple(int(i) for i in np.argwhere(~np.isfinite(data))[0])
        where = f" at index {list(index)}" if index else ""
        kind = (
            "NaN or a masked value"
            if np.ma.is_masked(value)
            else "NaN"
            if np.isnan(data[index])
            else "infinity"
        )
        raise InputError(f"{name} holds {kind}{where}; every value must be finite.")
    return data


def numbers(name: str, value: object) -> np.ndarray:
    """Real data with at least one axis. It may be large, so it keeps its type and is not copied."""
    refuse_traced(name, value)
    try:
        data = np.asarray(value)
    except ValueError:
        data = array(name, value)
    if data.dtype.kind not in "fiub" or data.size == 0 or np.ma.is_masked(value):
        data = array(name, value, missing=True)
    if data.ndim == 0:
        raise InputError(f"{name} must have a row for each stimulus, but is a single number.")
    return data


def patterns(name: str, value: object) -> np.ndarray:
    """Finite activations as (stimulus, unit), with later axes flattened."""
    data = numbers(name, value)
    data = data.reshape(len(data), -1)
    if not (np.isfinite(data.min()) and np.isfinite(data.max())):
        rows = np.flatnonzero(~np.isfinite(data).all(axis=1))
        unit = np.flatnonzero(~np.isfinite(data[rows[0]]))[0]
        kind = "NaN" if np.isnan(data[rows[0], unit]) else "infinity"
        raise InputError(
            f"{name} holds {kind} at stimulus {rows[0]}, unit {unit} (counting from 0), and "
            f"{len(rows):,} of its {len(data):,} stimuli are affected. Drop or fill those values."
        )
    return data


def classes(name: str, labels: Any, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels, sorted, and the place among them of each of `rows` labels."""
    try:
        values = np.asarray(labels, object if np.ma.is_masked(labels) else None)
        if np.ma.is_masked(labels):
            values[np.ma.getmaskarray(labels)] = None
    except ValueError:
        raise InputError(f"{name} must hold one label for each stimulus.") from None
    if values.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"{name} must hold one label for each of {rows:,} stimuli, but has shape "
            f"{values.shape}."
        )
    values = values.reshape(rows)
    if missing := [i for i, label in enumerate(values.tolist()) if _is_missing(label)]:
        raise InputError(f"{name} is missing or NaN at stimulus {listing(missing)} (from 0).")
    if values.dtype.kind == "O":
        values = np.array(values.tolist())
    if values.dtype.kind == "O" or values.ndim != 1:
        raise InputError(f"{name} must hold numbers or text.")
    return np.unique(values, return_inverse=True)


def _is_missing(label: object) -> bool:
    """Whether a label is None, NaN, or pandas' NA, which is not even unequal to itself."""
    return label is None or not isinstance(same := label == label, bool | np.bool_) or not same


def class_numbers(splits: Mapping[str, tuple[object, int]]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The classes of the first of some (labels, rows), by name, and each one's class numbers."""
    by_split = {name: classes(name, labels, rows) for name, (labels, rows) in splits.items()}
    first, (known, places) = next(iter(by_split.items()))
    if len(known) < 2:
        raise InputError(f"{first} holds a single class, {known[0].item()!r}; two are needed.")
    if known.dtype.kind == "f" and len(known) > max(len(places) / 2, 2) and (known % 1).any():
        raise InputError(f"{first} looks continuous, but must name classes. Bin it first.")
    numbers = {label: i for i, label in enumerate(known.tolist())}
    codes = []
    for name, (labels, places) in by_split.items():
        if unseen := [repr(label) for label in labels.tolist() if label not in numbers]:
            raise InputError(f"{name} holds {listing(unseen)}, which {first} lacks.")
        codes.append(np.array([numbers[label] for label in labels.tolist()], np.int32)[places])
    return known, codes


def matching_rows(name_a: str, a: object, name_b: str, b: object) -> tuple[np.ndarray, np.ndarray]:
    """Two finite matrices that describe the same items, one a row."""
    a = array(name_a, a, 2)
    b = array(name_b, b, 2)
    if len(a) != len(b):
        raise InputError(
            f"{name_a} has {len(a)} rows and {name_b} has {len(b)}; both need one row per item."
        )
    return a, b


def seeds(name: str, value: object) -> Sequence[int]:
    """The seeds 0 to n − 1 for a count n, or the distinct seeds of a sequence."""
    if isinstance(value, str) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0:
        return range(integer(name, value))
    if isinstance(value, range) and value and value.start == 0 and value.step == 1:
        return value  # A count that was checked before. Listing a huge one would fill the memory.
    listed = integers(name, value, minimum=0, maximum=2**63 - 1)
    if not listed:
        raise InputError(f"{name} is empty; give a count, or at least one seed.")
    distinct(name, listed)
    return listed


def distinct(name: str, values: Iterable[object], advice: str = "") -> None:
    """Refuses repeats, which would make a coordinate ambiguous."""
    seen = set()
    for value in values:
        if value in seen:
            raise InputError(f"{name} holds {value!r} twice; each value must be different.{advice}")
        seen.add(value)


@contextlib.contextmanager
def explained(what: str) -> Iterator[None]:
    """Turns any error, such as one in a user's rule, into an `InputError` that begins with
    `what`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        reason = str(error).partition("\n")[0]
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        raise InputError(f"{what}. {kind}{reason}") from error
