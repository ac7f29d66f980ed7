"""Encoding models against several subjects, and how far their scores move with other stimuli."""

import collections
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from featjax.analysis import patterns
from featjax.analysis.encoding import Encoder, neighbours_of
from featjax.analysis.folds import link_rows
from featjax.analysis.resampling import Scores
from featjax.base import checks
from featjax.base.checks import InputError
from featjax.labelled.values import Labelled

_OPTIONS = ("penalties", "folds", "groups", "neighbours", "shared", "seed")
# A stretch of a series is independent of the next if it is so many times its neighbours long.
_STRETCH = 2


class EncodingScores:
    """Scores any of these models' features against any of these subjects' responses.

    Attributes:
      about: the stimuli and the units of the last fit, for the table's attributes.
    """

    def __init__(
        self,
        features: Mapping[int, Labelled],
        responses: Mapping[int, Labelled],
        standardize: bool,
        options: Mapping[str, Any],
        resamples: int,
    ) -> None:
        for name in options:
            checks.choice("option in encoder", name, _OPTIONS)
        self._features, self._responses, self._resamples = features, responses, resamples
        self._standardize, self._options = standardize, dict(options)
        if options.get("neighbours") is None:  # Models can be compared only on the same folds.
            self._options["neighbours"] = max(map(self._neighbours, responses.values()))
        self._widest = max(each.values.shape[-1] for each in responses.values())
        self._multipliers: dict[Hashable, np.ndarray] = {}
        self._rng = np.random.default_rng([options["seed"], 1])
        self.about: dict[str, object] = {}

    def _neighbours(self, responses: Labelled) -> int:
        groups, shared = self._options.get("groups"), self._options["shared"]
        each = (neighbours_of(x, responses, groups, shared) for x in self._features.values())
        return next(filter(None, each), 0)

    def __call__(self, models: np.ndarray, subjects: np.ndarray) -> tuple[Scores, np.ndarray, int]:
        """For these keys of the features, in any shape, and of the responses. Others score NaN.

        It gives the scores; those of each response; and the fewest independent units of any fit.
        """
        each = np.full((*models.shape, len(subjects), self._widest), np.nan)
        moves = np.full((self._resamples, *each.shape[:-1]), np.nan, np.float32)
        counts = []
        for column, subject in enumerate(subjects.tolist()):
            sizes = set()
            for model in self._features.keys() & models.flat if subject in self._responses else ():
                features, responses = self._features[model], self._responses[subject]
                features = patterns.standardized(features) if self._standardize else features
                encoder = Encoder(features, responses, **self._options)
                found, units = encoder.fit(), _independent_units(encoder)
                each[models == model, column, : len(found.correlation)] = found.correlation
                moves[:, models == model, column] = self._moves(found.influence, units)[:, None]
                counts.append(len(set(units)))
                sizes.add(len(units))
                self.about = {"stimuli": len(units), "units": str(encoder.design)}
                if len(sizes) > 1:
                    raise InputError(f"The models share different stimuli with {responses.name}.")
        present = np.sum(~np.isnan(each), axis=-1)
        scores = np.nansum(each, axis=-1) / np.where(present > 0, present, np.nan)
        return Scores(scores, moves), each, min(counts, default=0)

    def _moves(self, influence: np.ndarray, units: Sequence[Hashable]) -> np.ndarray:
        """A multiplier bootstrap: each resample weights each unit's influence by a normal number.

        A unit has the same numbers for every model and subject, which shows what those share.
        """
        totals: dict[Hashable, float] = collections.defaultdict(float)
        for unit, value in zip(units, influence.tolist(), strict=True):
            totals[unit] += value
        for unit in sorted(totals.keys() - self._multipliers.keys(), key=str):
            self._multipliers[unit] = self._rng.standard_normal(self._resamples, np.float32)
        multipliers = np.array([self._multipliers[unit] for unit in totals])
        moves = np.array(list(totals.values()), np.float32) @ multipliers
        # A unit tests one fold and trains the others, so chance agreement counts twice.
        return moves * np.sqrt(2 * len(totals) / max(len(totals) - 2, 1))


def _independent_units(encoder: Encoder) -> list[Hashable]:
    """A name for each row's unit, which is the same for every subject who saw that stimulus."""
    design, rows = encoder.design, len(encoder.design.stimulus)
    units = design.stimulus
    if len(encoder.division) == 1 and design.groups > encoder.division.max() + 1:
        units = link_rows(*design.numberings)  # A fold's score then depends on its groups' means.
    elif design.neighbours and design.place is not None:
        length = rows / max(design.groups, 1)
        stretches = design.stretches(max(int(length / (_STRETCH * design.neighbours)), 1))
        if design.group is not None and len(encoder.division) == 1:
            stretches = stretches + design.group * rows
        # A film that is shown again adds no unit.
        order = np.argsort(design.place)
        first_showing = order[np.unique(design.stimulus[order], return_index=True)[1]]
        units = stretches[first_showing][np.unique_inverse(design.stimulus).inverse_indices]
    names = np.array(encoder.names) if encoder.names else np.arange(rows)
    first: dict[int, Hashable] = {}
    for row in np.argsort(names, kind="stable").tolist():
        first.setdefault(units[row], names[row].item())
    return [first[unit] for unit in units]
