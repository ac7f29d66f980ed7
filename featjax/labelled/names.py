"""Names of stimuli, and what the name of an axis, a column or a descriptor says that it holds."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np


def _headings(words: str) -> re.Pattern[str]:
    """Matches these words in any letter case, as in "subjects", "subject_id" or "time (ms)"."""
    return re.compile(rf"(?i)({words})s?([ _.]?(id|no|nr|num|number|name|bin)s?)?( *\(.*\))?")


SUBJECT = _headings("subject|subj|sub|participant|rater|observer")
# Measurements of one subject that share noise, from the longest to the shortest.
SCANS = (_headings("session|sess|ses"), _headings("scan|run|chunk"))
TIME = _headings("time|timepoint|epoch|step|snapshot|day|week")
# A learning curve has no scans or stimuli along it, so these too count its time.
TIME_OF_LEARNING = re.compile(rf"{TIME.pattern}|(session|block|trial)s?( *\(.*\))?")
REGION = _headings("region|roi|area|layer")
# A heading whose repeated values are one stimulus, shown again.
STIMULUS = _headings("stimulus|stimuli|stim|item|image|concept|word|cond")
# Of several dimensions that could hold the stimuli, the earlier wins.
STIMULUS_AXES = (
    re.compile(r"(?i)stimul(us|i)(_id)?|stims?"),
    re.compile(r"(?i)(item|image|concept|object|exemplar|word|presentation)s?"),
    re.compile(r"(?i)cond(ition)?s?|trials?|obs(ervations?)?|samples?"),
)
UNITS = re.compile(
    r"(?i)(unit|neuron|neuroid|cell|voxel|channel|sensor|electrode|feature|input|pixel|component)s?"
    r"|vert(ex|ices)|propert(y|ies)|hidden_\d+|[xyzhwc]|height|width|depth|rows?|col(umn)?s?|rgb"
)
_SWEPT = re.compile(r"(?i)(model|seed|split)s?|gamma|eta|learning_rate|init_scale")


def is_stimulus_axis(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in STIMULUS_AXES)


def is_scan(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in SCANS)


def is_outer_axis(name: str) -> bool:
    """Whether it is an axis such as subject, layer or γ, which never holds stimuli or units."""
    return any(x.fullmatch(name) for x in (SUBJECT, *SCANS, TIME, REGION, _SWEPT))


def grouping(descriptors: Mapping[str, Sequence[object]]) -> str | None:
    """The descriptor that divides trials into subjects, or else into sessions, or else runs."""
    varying = [name for name, values in descriptors.items() if 1 < len(set(values)) < len(values)]
    return next((x for role in (SUBJECT, *SCANS) for x in varying if role.fullmatch(x)), None)


class Names(list[str]):
    """The stimuli's names. If a source lists them in several ways, `ways` has each by heading."""

    def __init__(self, names: Iterable[str], ways: Mapping[str, list[str]] | None = None) -> None:
        super().__init__(names)
        self.ways = dict(ways or {})

    def taken(self, rows: Sequence[int]) -> "Names":
        ways = {heading: [names[i] for i in rows] for heading, names in self.ways.items()}
        return Names((self[i] for i in rows), ways)


def tidy(text: str) -> str:
    """One spelling for text that looks the same: accents composed, and plain single spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def texts(values: Any) -> list[str]:
    """Names or labels as text, in which 3.0 is 3."""
    return [
        tidy(str(int(value) if isinstance(value, float) and value.is_integer() else value))
        for value in np.ravel(values).tolist()
    ]


def is_numbering(names: Sequence[str]) -> bool:
    """Whether they are consecutive row numbers, as pandas and R write, or a `Task` makes up."""
    stem = "item " if names[0].startswith("item ") else ""
    first = names[0].removeprefix(stem)
    return first.isdecimal() and all(x == f"{stem}{i}" for i, x in enumerate(names, int(first)))


def natural(name: str) -> str:
    """A key that sorts "image_2" before "image_10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def by_name(names: Sequence[str]) -> list[int]:
    """The rows in an order that the names alone decide, for whatever draws stimuli at random."""
    keys = [name.zfill(20) if name.isdecimal() else name for name in names]
    return sorted(range(len(names)), key=keys.__getitem__)


def ends(names: Sequence[str]) -> str:
    """The first few and the last, to show an order."""
    return ", ".join(names if len(names) < 7 else [*names[:4], "…", names[-1]])
