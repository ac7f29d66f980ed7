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
# The most responses, times their rows, that are fitted together.
_GROUP_VALUES = 2**23


class EncodingScores:
    """Scores any of these models' features against any of these subjects' responses.

    Attributes:
      about: the stimuli and the units of the last fit, for the table's attributes.
    """

    def __init__(
        self,
        features: Sequence[Labelled | None],
        responses: Sequence[Labelled],
        standardize: bool,
        options: Mapping[str, Any],
        resamples: int,
    ) -> None:
        for name in options:
            checks.choice("option in encoder", name, _OPTIONS)
        self._features = {row: x for row, x in enumerate(features) if x is not None}
        self._resamples = resamples
        self._standardize = standardize
        self._options = dict(options)
        if options.get("neighbours") is None:  # Models can be compared only on the same folds.
            self._options["neighbours"] = max(map(self._neighbours, responses))
        self._widest = max(subject.values.shape[-1] for subject in responses)
        self._multipliers: dict[Hashable, np.ndarray] = {}
        self._rng = np.random.default_rng([options["seed"], 1])
        self.about: dict[str, object] = {}

    def _neighbours(self, responses: Labelled) -> int:
        groups = self._options.get("groups")
        shared = self._options["shared"]
        by_model = (neighbours_of(x, responses, groups, shared) for x in self._features.values())
        return next(filter(None, by_model), 0)

    def __call__(
        self, rows: np.ndarray, subjects: Sequence[Labelled | None]
    ) -> tuple[Scores, np.ndarray, int]:
        """Scores these rows of the features, in any shape. A missing model or subject scores NaN.

        It gives the scores; those of each response; and the fewest independent units of any fit.
        """
        by_response = np.full((*rows.shape, len(subjects), self._widest), np.nan)
        moves = np.full((self._resamples, *by_response.shape[:-1]), np.nan, np.float32)
        unit_counts = []
        for group in _with_same_rows(subjects):
            responses = _side_by_side(list(group.values()))
            widths = [subject.values.shape[-1] for subject in group.values()]
            stimulus_counts = set()
            for row in self._features.keys() & rows.flat:
                features = self._features[row]
                features = patterns.standardized(features) if self._standardize else features
                encoder = Encoder(features, responses, **self._options)
                units = _independent_units(encoder)
                unit_counts.append(len(set(units)))
                stimulus_counts.add(len(units))
                if len(stimulus_counts) > 1:
                    raise InputError(f"The models share different stimuli with {responses.name}.")
                for column, fitted in zip(group, encoder.fit_each(widths), strict=True):
                    by_response[rows == row, column, : len(fitted.r2)] = fitted.correlation
                    moves[:, rows == row, column] = self._moves(fitted.influence, units)[:, None]
                self.about = {"stimuli": len(units), "units": str(encoder.design)}
        present = np.sum(~np.isnan(by_response), axis=-1)
        scores = np.nansum(by_response, axis=-1) / np.where(present > 0, present, np.nan)
        return Scores(scores, moves), by_response, min(unit_counts, default=0)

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


def _with_same_rows(subjects: Sequence[Labelled | None]) -> list[dict[int, Labelled]]:
    """Groups of subjects, by their places, who saw the same stimuli in the same way. One
    decomposition of a model then serves a whole group."""
    groups: list[dict[int, Labelled]] = []
    for place, subject in enumerate(subjects):
        if subject is None:
            continue
        if groups and _can_join(list(groups[-1].values()), subject):
            groups[-1][place] = subject
        else:
            groups.append({place: subject})
    return groups


def _can_join(group: Sequence[Labelled], subject: Labelled) -> bool:
    def rows_of(x: Labelled) -> object:
        described = {name: list(values) for name, values in x.row_descriptors.items()}
        return x.count, x.stimuli and (list(x.stimuli), vars(x.stimuli)), described

    small = sum(x.values.size for x in (*group, subject)) <= _GROUP_VALUES
    # A subject with gaps stays alone, so that an error can name them.
    finite = small and all(np.isfinite(x.values).all() for x in (group[0], subject))
    return finite and rows_of(group[0]) == rows_of(subject)


def _side_by_side(group: Sequence[Labelled]) -> Labelled:
    if len(group) == 1:
        return group[0]
    return group[0].changed(values=np.hstack([subject.values for subject in group]))


def _independent_units(encoder: Encoder) -> list[Hashable]:
    """A name for each row's unit, which is the same for every subject who saw that stimulus."""
    design = encoder.design
    rows = len(encoder.design.stimulus)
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
