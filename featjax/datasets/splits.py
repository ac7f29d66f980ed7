"""The method of Hermann & Lampinen (2020) for any images whose features are controlled: held-out
splits, correlated splits and cue conflicts."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import ClassVar, NoReturn, Self

import numpy as np
from jaxtyping import Bool, Int

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.datasets.images import Images, Split

Combinations = Int[np.ndarray, "combination feature"]
MOST_HELD_OUT = 3
# The training images of a split of Trifeature.
USUAL_IMAGES = 3430
MOST_RENDERS = 10_000
_SPLITS_IN_A_CYCLE = 5
# A sample of the combinations has at least so many images of each value.
_FEWEST_OF_A_VALUE = 20
# No set that trains reaches this exemplar.
_UNSEEN = 10**7
_MOST_LISTED = 20
_REMEMBERED_BYTES = 2**30
_SPLIT, _SAMPLE = 1, 2  # Random streams.


class FeatureDataset:
    """Images with every combination of some features, and their splits. `image_dataset` gives one.

    Attributes:
      size: the images' side, in pixels.
      features: each feature's values, by name.
      seed: draws the splits.
      exemplars: how many different images each combination has; None for no limit.
      shared_exemplars: whether images with one exemplar's number may show one thing, such as one
        handwritten digit in two colours. If so, only even numbers train and only odd ones test.
    """

    size: int
    features: Mapping[str, tuple[str, ...]]
    seed: int
    exemplars: int | None = None
    shared_exemplars: bool = True
    # About how many images train, where the caller does not give `renders`.
    training_images: int = USUAL_IMAGES
    # Its own number of `renders`, in place of that.
    _renders: ClassVar[int | None] = None

    def draw(self, item: tuple[int, ...], image: np.ndarray) -> None:
        """Fills `image`, which is black, with one of `Images.items`."""
        raise NotImplementedError

    def combinations(self) -> Combinations:
        """The numbers of the features' values, for every combination that exists."""
        counts = [len(values) for values in self.features.values()]
        return np.indices(counts).reshape(len(counts), -1).T

    def images(self, renders: int | None = None) -> Images:
        """Up to this many exemplars of each combination."""
        rows = self.combinations()
        renders = _checked(renders) or self._renders or self._renders_for(len(rows))
        available = self._available(rows)
        counts = renders if available is None else np.minimum(renders, available)
        return Images(self, np.column_stack(_repeated(rows, counts)))

    def split(self, target: str, number: int = 0, *, renders: int | None = None) -> Split:
        """Uncorrelated features, with some values of each held out.

        It holds out 3 values in 10, but at most 3, and 1 of 3. If no feature besides the target has
        more than two values, it validates on new exemplars instead. The training images are the
        same for every `target`.

        Args:
          target: the feature to classify.
          number: which split. Of ten values, splits 0 to 4 hold out each once or twice.
          renders: the images of each combination. Training repeats images if there are fewer.
        """
        renders = _checked(renders) or self._renders
        rows = self.combinations()
        trains, validates = self._divide(rows, target, number)
        apart = self._keeps_exemplars_apart()
        train_rows, train_renders = self._sampled(rows[trains], renders, number)
        train = self._images(train_rows, train_renders, "train" if apart else "any", number)
        val_rows = rows[validates if validates.any() else trains]
        val_rows, val_renders = self._sampled(val_rows, renders, number)
        val_renders = min(val_renders, train_renders)
        val = self._images(val_rows, val_renders, "test" if apart else "any", number, repeats=False)
        return Split(train, val, self._held_out_names(number))

    def correlated_split(
        self, target: str, pair: Sequence[str], match: float, number: int = 0, *, items: int = 4900
    ) -> Split:
        """A split in which two features go together, with the held-out values of `split`.

        Args:
          target: the feature to classify.
          pair: the two features. If they have equally many values, their n-th values match, as
            triangle, solid and red do. Otherwise each split pairs off as many as the smaller has,
            and leaves out the rest.
          match: the probability of a match over all n paired values, so 1/n is independence. Among
            the k that training keeps, it comes to match / (match + (1 − match)(k − 1)/(n − 1)).
          number: which split.
          items: training images, and as many to validate.
        """
        match = checks.probability("match", match)
        items = checks.integer("items", items)
        rows = self.combinations()
        first, second = self._pairs(rows, pair, number)
        matched = first == second
        weights = np.where(matched, match, (1 - match) / first.max()) * (first >= 0) * (second >= 0)
        trains, validates = self._divide(rows, target, number)
        # Systematic sampling gives each combination, and the matches, their share to within one.
        order = np.lexsort((np.random.default_rng([self.seed, _SAMPLE]).random(len(rows)), matched))

        def counts(part: np.ndarray) -> np.ndarray:
            reached = np.cumsum((weights * part)[order])
            by_row = np.empty(len(rows), int)
            by_row[order] = np.diff(np.floor(items * reached / reached[-1] + 0.5), prepend=0)
            return by_row

        train = self._images(
            rows, counts(trains), "any" if self._has_single_images() else "train", number
        )
        if (weights * validates).any():
            val = self._images(
                rows, counts(validates), "test" if self._is_shared() else "any", number
            )
        else:
            val = self._images(rows, counts(trains), "test", number)
        return Split(train, val, self._held_out_names(number))

    def cue_conflicts(
        self, target: str, cue: str, number: int = 0, *, renders: int | None = None
    ) -> tuple[Images, dict[str, np.ndarray]]:
        """Images that no `correlated_split` of this number trains on, and in which the two features
        disagree; and the target's value that each of the two calls for, for `analysis.reliance`."""
        rows = self.combinations()
        first, second = self._pairs(rows, (target, cue), number)
        unseen = self._unseen(rows, number)
        kept = ~unseen[:, [self._column(target), self._column(cue)]].any(axis=1)
        single = self._has_single_images()
        # Without a second exemplar, only a held-out value of a third feature makes an image new.
        usable = kept & (unseen.any(axis=1) == single) & (first >= 0) & (second >= 0)
        if not usable.any():
            self._refuse(rows[np.asarray(self._available(rows)) < 2], 2, number)
        chosen = rows[usable & (first != second)]
        chosen, renders = self._sampled(chosen, _checked(renders) or self._renders, number)
        images = self._images(chosen, renders, "any" if single else "test", number, repeats=False)
        names = np.empty(first.max() + 1, np.array(self.features[target]).dtype)
        names[first[usable]] = np.take(self.features[target], rows[usable, self._column(target)])
        called = self._pairs(images.items, (target, cue), number)
        return images, {target: names[called[0]], cue: names[called[1]]}

    def readout_images(self, rows: Combinations, count: int, number: int) -> Images:
        """About `count` images of these combinations, on which a readout learns. It can be tested
        on the other combinations of the split's training images."""
        rows = self._thinned(rows, number)
        count = count if self._renders else min(count, self.training_images // 4)
        return self._images(
            rows, -(-count // len(rows)), "test" if self._is_shared() else "any", number
        )

    def training_combinations(self, number: int) -> Combinations:
        """Those without a value that this split holds out."""
        rows = self.combinations()
        return rows[~self._unseen(rows, number).any(axis=1)]

    def conflicting(self, names: Sequence[str]) -> list[str]:
        """As many of these features, from the first, as can all call for different classes."""
        counts = [len(self.features[name]) for name in names]
        classes = np.minimum.accumulate([count - _held_out_count(count) for count in counts])
        return list(names[: int(np.sum(classes > np.arange(len(names))))])

    def paired_values(self, pair: Sequence[str]) -> int:
        """How many values of each of two features a `correlated_split` has."""
        return int(self._pairs(self.combinations(), pair, 0)[0].max() + 1)

    def cached(self) -> Self:
        """A copy that draws each image once, and keeps up to 1 GB of them."""
        remembering = copy.copy(self)
        vars(remembering)["draw"] = _remembered(self.draw, _REMEMBERED_BYTES // (3 * self.size**2))
        return remembering

    @property
    def name(self) -> str:
        return type(self).__name__

    def _column(self, feature: str) -> int:
        return list(self.features).index(checks.choice("feature", feature, self.features))

    def _orders(self, number: int) -> list[np.ndarray]:
        """Each feature's values, the held-out ones first. Features with equally many values hold
        out the same places, so that correlated and uncorrelated splits keep the same classes."""
        cycle, place = divmod(number, _SPLITS_IN_A_CYCLE)
        orders = []
        for values in self.features.values():
            order = np.random.default_rng([self.seed, _SPLIT, cycle]).permutation(len(values))
            orders.append(np.roll(order, -place * max(len(values) // _SPLITS_IN_A_CYCLE, 1)))
        return orders

    def _held_out(self, number: int) -> list[np.ndarray]:
        orders = self._orders(checks.integer("number", number, minimum=0))
        return [order[: _held_out_count(len(order))] for order in orders]

    def _held_out_names(self, number: int) -> dict[str, tuple[str, ...]]:
        by_feature = zip(self.features.items(), self._held_out(number), strict=True)
        return {name: tuple(values[i] for i in sorted(held)) for (name, values), held in by_feature}

    def _unseen(self, rows: Combinations, number: int) -> Bool[np.ndarray, "combination feature"]:
        held_out = self._held_out(number)
        return np.column_stack([np.isin(rows[:, i], held) for i, held in enumerate(held_out)])

    def _divide(
        self, rows: Combinations, target: str, number: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which combinations train, and which validate."""
        unseen = self._unseen(rows, number)
        new = np.asarray(unseen.any(axis=1))
        return ~new, new & ~unseen[:, self._column(target)]

    def _pairs(self, rows: np.ndarray, pair: Sequence[str], number: int) -> list[np.ndarray]:
        """For each of two features, the pair that each row's value is in, or −1 for none. Kept
        values are paired with kept ones, and held-out values with held-out ones."""
        columns = [self._column(name) for name in np.ravel(pair).tolist()]
        if len(columns) != 2 or columns[0] == columns[1]:
            raise InputError(f"pair must name two different features, not {pair!r}.")
        every = self._orders(checks.integer("number", number, minimum=0))
        orders = [every[column] for column in columns]
        parts = [np.split(order, [_held_out_count(len(order))]) for order in orders]
        held_count = min(len(held) for held, _ in parts)
        kept_count = min(len(kept) for _, kept in parts)
        paired = np.array([[*held[:held_count], *kept[:kept_count]] for held, kept in parts])
        exists = np.zeros([len(order) for order in orders], bool)
        exists[tuple(self.combinations()[:, columns].T)] = True
        if not exists[tuple(paired)].all():
            raise InputError(
                f"{self.name} lacks some combinations in which {pair[0]} and {pair[1]} match, so "
                "they cannot be correlated."
            )
        codes = []
        for column, order, values in zip(columns, orders, paired, strict=True):
            of_value = np.full(len(order), -1)
            of_value[values] = range(len(values))
            codes.append(of_value[rows[:, column]])
        return codes

    def _dealt(self, rows: Combinations, places: np.ndarray, number: int) -> np.ndarray:
        """The exemplars at these places, in a split's own order of each combination's."""
        return places

    def _available(self, rows: Combinations, number: int | None = None) -> np.ndarray | None:
        """How many exemplars each combination has, in all or in one split, if there is a limit."""
        return None if self.exemplars is None else np.full(len(rows), self.exemplars)

    def _has_single_images(self) -> bool:
        available = self._available(self.combinations())
        return available is not None and bool(np.any(available == 1))

    def _is_shared(self) -> bool:
        return self.shared_exemplars and not self._has_single_images()

    def _keeps_exemplars_apart(self) -> bool:
        """Whether a `split` needs new exemplars, as it does if any task has no new combinations."""
        holding_out = sum(bool(_held_out_count(len(values))) for values in self.features.values())
        return self._is_shared() or holding_out < 2

    def _renders_for(self, combinations: int) -> int:
        return max(round(self.training_images / combinations), 1)

    def _sampled(
        self, rows: Combinations, renders: int | None, number: int
    ) -> tuple[Combinations, int]:
        """The combinations of a set, and the images of each."""
        if renders:
            return rows, renders
        return self._thinned(rows, number), self._renders_for(len(rows))

    def _thinned(self, rows: Combinations, number: int) -> Combinations:
        """A random sample, if there are many more combinations than images."""
        values = max(map(len, self.features.values()))
        most = max(self.training_images, _FEWEST_OF_A_VALUE * values)
        if len(rows) <= 1.2 * most:
            return rows
        rng = np.random.default_rng([self.seed, _SAMPLE, number])
        return rows[np.sort(rng.choice(len(rows), most, replace=False))]

    def _images(
        self,
        rows: Combinations,
        counts: int | np.ndarray,
        side: str,
        number: int,
        repeats: bool = True,
    ) -> Images:
        """So many images of each combination. Those for "train" and for "test" have no exemplar in
        common, and "any" may have either's. Without `repeats`, all have as many as the scarcest."""
        counts = np.broadcast_to(counts, len(rows))
        rows = rows[counts > 0]
        counts = counts[counts > 0]
        sides = 1 if side == "any" else 2
        available = self._available(rows, number)
        if available is not None:
            if np.any(available < sides):
                self._refuse(rows[available < sides], sides, number)
            available = available // sides
            counts = counts if repeats else np.minimum(counts, available.min())
        values, exemplars = _repeated(rows, counts)
        if available is not None:
            exemplars %= np.repeat(available, counts)
        if available is None and not self.shared_exemplars:
            exemplars += _UNSEEN * (side == "test")
        else:
            exemplars = sides * exemplars + (side == "test")
        return Images(self, np.column_stack([values, self._dealt(values, exemplars, number)]))

    def _refuse(self, lacking: Combinations, count: int, number: int) -> NoReturn:
        """Names the combinations that one set lacks, and any others that have too few images."""
        every = self.combinations()
        scarce = every[np.asarray(self._available(every, number)) < count]
        others = sorted(set(map(tuple, scarce.tolist())) - set(map(tuple, lacking.tolist())))

        def listed(rows: Iterable[Sequence[int]]) -> str:
            pairs = (zip(self.features.items(), row, strict=True) for row in rows)
            named = (", ".join(f"{name} {values[i]!r}" for (name, values), i in x) for x in pairs)
            return checks.listing((f"({words})" for words in named), _MOST_LISTED)

        needed = "an image" if count == 1 else "one image to train and another to test,"
        rest = f" Other tasks or splits may need {listed(others)}." if others else ""
        raise InputError(
            f"This needs {needed} of each combination of features, and {self.name} lacks that for "
            f"{listed(lacking.tolist())}.{rest}"
        )


def _checked(renders: int | None) -> int | None:
    return None if renders is None else checks.integer("renders", renders, maximum=MOST_RENDERS)


def _held_out_count(values: int) -> int:
    return min(max(3 * values // 10, int(values > 2)), MOST_HELD_OUT)


def _repeated(rows: Combinations, counts: int | np.ndarray) -> tuple[Combinations, np.ndarray]:
    """Each row so many times, and the numbers 0, 1, ... of its copies."""
    counts = np.broadcast_to(counts, len(rows))
    numbers = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.repeat(rows, counts, axis=0), numbers


Draw = Callable[[tuple[int, ...], np.ndarray], None]


def _remembered(draw: Draw, most: int) -> Draw:
    drawn: dict[tuple[int, ...], np.ndarray] = {}

    def remembering(item: tuple[int, ...], image: np.ndarray) -> None:
        if item in drawn:
            image[:] = drawn[item]
            return
        draw(item, image)
        if len(drawn) < most:  # Sets are read in order, so evicting would never give a hit.
            drawn[item] = image.copy()

    return remembering
