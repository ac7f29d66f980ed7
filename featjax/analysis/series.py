"""Whether rows are a series in time, whose neighbours must stay on one side of every split.

If both sides of a prediction change slowly, a model can score by interpolating between a test row's
neighbours, however unrelated the two are. Stimuli that are sorted by category resemble their
neighbours too, but in steps: within a category, the next row is no nearer than any other.
"""

import dataclasses
import heapq
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from scipy.ndimage import uniform_filter1d

from featjax.analysis.folds import RowDesign
from featjax.base import checks
from featjax.labelled.names import TIME
from featjax.labelled.values import ROWS, Labelled

# So many columns stand for all.
_COLUMNS = 256
# A resemblance counts if it is so many standard errors from 0, and ends below this share of itself.
_SURE = 3
_FADED = 0.15
# Categories of so few rows lose nothing if they are taken for a series.
_SHORT = 4
_FEWEST_ROWS = 20
_MOST_STEPS = 200
# Steps that hold less than this share of the variance cannot be told from a curve.
_LEAST_DRIFT = 0.04
_ROW = "<row>"


def with_row_numbers(source: Labelled) -> Labelled:
    """Numbers the rows, so that their order can be found again after they are matched to
    another's."""
    described = {**source.row_descriptors, _ROW: range(source.count or 0)}
    return dataclasses.replace(source, descriptors={**source.descriptors, ROWS: described})


def _times(sources: Sequence[Labelled]) -> Sequence[object] | None:
    """A descriptor such as `time`, unless it only sorts the rows into a few bins."""
    for source in sources:
        for name, values in source.row_descriptors.items():
            counts = np.asarray(values).dtype.kind in "iufmM"
            if TIME.fullmatch(name) and counts and len(set(values)) >= _FEWEST_ROWS:
                return values
    return None


def in_time(design: RowDesign, sources: Sequence[Labelled]) -> RowDesign:
    """Adds each row's place in time: by group, and then by any descriptor of time, or else as
    given."""
    rows = np.arange(len(design.stimulus))
    times = _times(sources)
    if times is None:
        times = sources[-1].row_descriptors.get(_ROW, range(len(rows)))
    order = np.lexsort((np.asarray(times), 0 * rows if design.group is None else design.group))
    return design._replace(place=np.argsort(order))


def checked_neighbours(neighbours: object) -> int | None:
    return None if neighbours is None else checks.integer("neighbours", neighbours, minimum=0)


def neighbours(
    design: RowDesign,
    sources: Sequence[Labelled],
    predictors: Iterable[np.ndarray],
    targets: Iterable[np.ndarray],
    classes: np.ndarray | None = None,
) -> int:
    """How many rows on either side resemble a row in both of these (row, column); 0 if the rows are
    no series. What the `classes` explain of the predictors is no drift."""
    if len(design.stimulus) < _FEWEST_ROWS:
        return 0
    slow_targets = [x for x in (_Series(y, design) for y in targets) if x.is_slow()]
    if not slow_targets:
        return 0
    reach = max(x.reach() for x in slow_targets)
    timed = _times(sources) is not None or any(x.is_smooth() for x in slow_targets)
    for values in predictors:
        series = _Series(values, design, classes)
        if series.is_slow() and (
            timed or series.is_smooth() or min(reach, series.reach()) <= _SHORT
        ):
            return reach
    return 0


class _Series:
    """Standardised columns in order of time, less the means of any groups and classes."""

    def __init__(self, values: np.ndarray, design: RowDesign, classes: np.ndarray | None = None):
        assert design.place is not None
        order = np.argsort(design.place)
        self._stimulus = design.stimulus[order]
        self._group = 0 * order if design.group is None else design.group[order]
        z = np.nan_to_num(values[order, :: -(-values.shape[1] // _COLUMNS)].astype(float))
        size = np.abs(z).max(axis=0)
        for labels in (self._group, *([] if classes is None else [classes[order]])):
            z = z - pd.DataFrame(z).groupby(labels).transform("mean").to_numpy()
        varies = z.std(axis=0) > 1e-9 * size
        self._z = z[:, varies] / z[:, varies].std(axis=0) / np.sqrt(max(varies.sum(), 1))
        # Taking out a mean leaves its rows this much less alike than chance would.
        means = len(np.unique(self._group)) + (0 if classes is None else len(np.unique(classes)))
        self._bias = means / len(z)

    def _comparable(self, lag: int) -> np.ndarray:
        """Whether each row and the one so much later are different stimuli of one group."""
        different = self._stimulus[lag:] != self._stimulus[:-lag]
        return different & (self._group[lag:] == self._group[:-lag])

    def _products(self, lag: int) -> np.ndarray:
        """The products of rows so far apart. Their mean is the autocorrelation."""
        return np.einsum("ij,ij->i", self._z[lag:], self._z[:-lag])[self._comparable(lag)]

    def _correlation(self, lag: int) -> float:
        products = self._products(lag)
        return products.mean() if len(products) else 0.0

    def is_slow(self) -> bool:
        """Whether a row resembles the next, or the next few, beyond chance."""
        for lags in (1,), (1, 2, 3, 4):
            products = np.concatenate(list(map(self._products, lags)))
            if len(products) >= _FEWEST_ROWS // 2:
                mean = products.mean()
                error = products.std() / np.sqrt(len(products))
                if mean > _SURE * error or mean < -_SURE * error - 2 * self._bias - _FADED:
                    return True
        return False

    def reach(self) -> int:
        """The lag at which the resemblance has faded for good; at most a tenth of the rows."""
        most = len(self._z) // 10
        faded = _FADED * max(abs(self._correlation(lag)) for lag in (1, 2))
        reach = lag = 1
        while lag < 2 * reach + 1 and reach < most:
            lag += 1
            if abs(self._correlation(lag)) > max(faded, 2 * self._bias):
                reach = lag
        return min(reach + 1, most)

    def is_smooth(self) -> bool:
        return self._favours_the_next_row() or self._fits_a_curve()

    def _fits_a_curve(self) -> bool:
        """Whether a curve through every other row predicts the rest better than steps do. This
        finds a slow drift under noise that hides it from one row to the next."""
        length = len(self._z) // 2 * 2
        seen = self._z[:length:2]
        unseen = self._z[1:length:2]
        steps = min(4 * len(self._z) // self.reach(), _MOST_STEPS)
        of_curve = _errors_of_curve(seen, unseen)
        explained = 1 - of_curve.sum() / _squared_distances(unseen, seen.mean(axis=0)).sum()
        if explained < _LEAST_DRIFT:
            return False
        lead = _errors_of_steps(seen, unseen, steps) - of_curve
        return lead.mean() > _SURE * lead.std() / np.sqrt(len(lead))

    def _favours_the_next_row(self) -> bool:
        """Whether the next row is nearer than a later one more often than steps could make it.

        Under steps, only the rows that are parted by one favour the next row. Their share is that
        by which the autocorrelation has fallen.
        """
        z = self._z
        first = self._correlation(1)
        to_next = _squared_distances(z[1:], z[:-1])
        for lag in (2, 4, 8, 16):
            usable = self._comparable(lag) & self._comparable(1)[: 1 - lag]
            if first <= 0 or usable.sum() < _FEWEST_ROWS // 2:
                break
            to_later = _squared_distances(z[lag:], z[:-lag])
            lead = np.sign(to_later - to_next[: 1 - lag])[usable].mean()
            parted = max(1 - self._correlation(lag) / first, 0)
            if lead - parted > _SURE / np.sqrt(usable.sum()):
                return True
        return False


def _squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.sum((rows - others) ** 2, axis=-1)


def _errors_of_curve(seen: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    """Each unseen row's, under a straight line plus whichever moving average is best, or none."""
    line = np.c_[np.ones(len(seen)), np.arange(len(seen))]
    trend = line @ np.linalg.lstsq(line, seen)[0]
    errors = [_squared_distances(unseen, trend)]
    for width in 2 ** np.arange(1, int(np.log2(len(seen)))):
        # An even width is centred half a row later, where the unseen rows lie.
        average = uniform_filter1d(seen - trend, width, axis=0, origin=-1)
        average = uniform_filter1d(average, width + 1, axis=0)
        errors.append(_squared_distances(unseen, trend + average))
    return min(errors, key=np.sum)


def _errors_of_steps(seen: np.ndarray, unseen: np.ndarray, most: int) -> np.ndarray:
    """Each unseen row's error under the best of up to `most` flat stretches, found by binary
    segmentation."""
    errors = np.empty(len(seen))
    cuts = list[tuple[float, int, int, int]]()

    def add_stretch(start: int, stop: int) -> None:
        level = seen[start:stop].mean(axis=0)
        errors[start:stop] = _squared_distances(unseen[start:stop], level)
        if stop < len(seen):  # Its last unseen row may belong to the next stretch.
            after = _squared_distances(unseen[stop - 1], seen[stop : stop + _SHORT].mean(axis=0))
            errors[stop - 1] = min(errors[stop - 1], after)
        if stop - start > 1:
            sums = np.cumsum(seen[start : stop - 1] - level, axis=0)
            before = np.arange(1, stop - start)
            gains = np.sum(sums**2, axis=1) * (1 / before + 1 / before[::-1])
            heapq.heappush(cuts, (-gains.max(), start, start + 1 + int(gains.argmax()), stop))

    add_stretch(0, len(seen))
    best = errors.copy()
    for _ in range(min(most, len(seen)) - 1):
        start, middle, stop = heapq.heappop(cuts)[1:]
        add_stretch(start, middle)
        add_stretch(middle, stop)
        best = min(best, errors.copy(), key=np.sum)
    return best
