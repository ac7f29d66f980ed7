"""The vision experiments' dataset, from a config: its splits, and the features that are paired."""

import copy
import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from featjax import InputError, require
from featjax.datasets import (
    FeatureDataset,
    Images,
    Navon,
    Split,
    Trifeature,
    image_dataset,
    read_images,
)

DATASETS: dict[str, type[Trifeature | Navon]] = {"trifeature": Trifeature, "navon": Navon}
UNTRAINED = "untrained"
INDEPENDENT = 0.1
# The combinations that train in a split of Trifeature.
TRAINING_COMBINATIONS = 7**3
_PAPERS_PAIRS = ("shape+color", "shape+texture")
# The paper's highest match, which another dataset keeps.
_HIGHEST = 0.9


class Condition(NamedTuple):
    """What one network learns.

    Attributes:
      target: the feature that it classifies, or `UNTRAINED`.
      split: the split's number.
      correlate: a feature that matches the target with probability `match`.
      run: added to the seed of the initial weights, the batches and the dropout.
      keep: which epoch's network is wanted: "best" or "last".
      snapshot: the epoch that is wanted instead.
    """

    target: str
    split: int
    correlate: str | None = None
    match: float = INDEPENDENT
    run: int = 0
    keep: str = "best"
    snapshot: int | None = None


@dataclass(frozen=True)
class VisionData:
    """A dataset, and the sizes of its sets.

    Attributes:
      name: a key of `DATASETS`, or else what to call the user's.
      renders: the images of each combination in an uncorrelated split; None leaves it to the
        dataset.
      items: the training and the validation images of a correlated split, if there are any.
    """

    dataset: FeatureDataset
    name: str
    renders: int | None
    items: Sequence[int]
    is_papers: bool

    @classmethod
    def of(cls, config: ConfigDict) -> "VisionData":
        name = config.get("dataset") or "trifeature"
        if name not in DATASETS:
            return cls._of_user(config, name)
        if name not in config:
            raise InputError(
                "Navon never makes a letter of itself, so its features cannot be made to match. "
                "Use trifeature, or your own dataset."
            )
        drawing = dict(config[name])
        renders = require.integer(f"{name}.renders", drawing.pop("renders"), maximum=10_000)
        items = [  # With at least so many, every class is there.
            require.integer(f"{name}.{key}", drawing.pop(key), TRAINING_COMBINATIONS, 10**7)
            for key in ("correlated_items", "correlated_val_items")
            if key in drawing
        ]
        return cls(
            DATASETS[name](**drawing, seed=config["seed"]), name, renders, items, is_papers=True
        )

    @classmethod
    def _of_user(cls, config: ConfigDict, name: str) -> "VisionData":
        own = config["own_dataset"]
        images = require.integer("own_dataset.images", own["images"], 100, 10**7)
        source: object = name
        size = own["size"]
        if Path(name).expanduser().is_dir():
            groups = False if own["groups"] == "none" else own["groups"]
            source = read_images(name, own["labels"], groups=groups)
            size = config["trifeature"]["size"] if size is None else size
        elif own["labels"] or own["groups"]:
            raise InputError(
                f"own_dataset's labels and groups are for a folder, and {name} is none."
            )
        dataset = image_dataset(source, size=size, seed=config["seed"], images=images).cached()
        if len(dataset.features) < 2:
            raise InputError(
                f"The experiments need two features or more, and {dataset.name} has only "
                f"{next(iter(dataset.features))!r}."
            )
        val_items = min(images, config["trifeature"].get("correlated_val_items", images))
        return cls(dataset, dataset.name, None, (images, val_items), is_papers=False)

    def as_small_as_trifeature(self, renders: int) -> "VisionData":
        """With about as many training images as Trifeature has at so many `renders`. Navon takes
        the `renders` themselves."""
        most = TRAINING_COMBINATIONS * renders
        items = [min(count, most) for count in self.items]
        if self.is_papers:
            return replace(self, renders=renders, items=items)
        dataset = copy.copy(self.dataset)
        vars(dataset)["training_images"] = min(most, dataset.training_images)
        return replace(self, dataset=dataset, items=items)

    @property
    def features(self) -> list[str]:
        return list(self.dataset.features)

    @functools.cached_property
    def classes(self) -> dict[str, int]:
        """How many values of each feature an uncorrelated split keeps."""
        kept = self.dataset.training_combinations(0).T
        return {name: len(np.unique(x)) for name, x in zip(self.features, kept, strict=True)}

    @functools.cached_property
    def largest_split(self) -> Split:
        """The uncorrelated one that has the most images, for sizes and times."""
        splits = (self.split(Condition(feature, 0)) for feature in self.features)
        return max(splits, key=lambda split: len(split.val))

    def split(self, task: Condition) -> Split:
        # Independent features in a set of the usual size are Trifeature's uncorrelated split, whose
        # models the other experiments have trained.
        usual_size = (
            self.is_papers and TRAINING_COMBINATIONS * (self.renders or 0) in self.items[:1]
        )
        if task.correlate is None or (usual_size and task.match == INDEPENDENT):
            return self.dataset.split(task.target, task.split, renders=self.renders)
        pair = task.target, task.correlate
        train, val = (
            self.dataset.correlated_split(task.target, pair, task.match, task.split, items=count)
            for count in self.items
        )
        return train._replace(val=val.val)

    def conflicts(self, task: Condition) -> tuple[Images, dict[str, np.ndarray]]:
        """New images in which a task's target and correlate disagree, and what each calls for."""
        cue = str(task.correlate)
        return self.dataset.cue_conflicts(task.target, cue, task.split, renders=self.renders)

    def digest(self, tasks: Iterable[Condition], *shown: Images) -> str:
        """A digest of the user's font; or of every image of theirs that these tasks use, and of
        any that are `shown` besides. Drawing them finds any that is missing or fails."""
        if self.is_papers:
            return (
                self.dataset.font_digest
                if isinstance(self.dataset, Navon) and self.dataset.font
                else ""
            )
        sets = list(shown)
        for task in tasks:
            if task.target != UNTRAINED:
                sets += self.split(task)[:2]
            if task.correlate:
                sets.append(self.conflicts(task)[0])
        items = np.unique(np.concatenate([images.items for images in sets]), axis=0)
        return Images(self.dataset, items).digest()

    def pairs(self, key: str, texts: Sequence[str]) -> list[tuple[str, str]]:
        """Pairs of features, from texts such as "shape+color". If the dataset lacks the paper's,
        its first feature is paired with each other one, or with one if there is one text."""
        if not texts:
            raise InputError(f"{key} is empty; give at least one, as in shape+color.")
        known = {"+".join(pair): pair for pair in itertools.permutations(self.features, 2)}
        known = {_tight(text): pair for text, pair in known.items()}
        first, *others = self.features
        if set(texts) <= set(_PAPERS_PAIRS) and not set(texts) <= set(known):
            return [(first, other) for other in others[: 1 if len(texts) == 1 else None]]
        for text in texts:
            if _tight(text) not in known:
                for word in text.split("+"):
                    require.choice("feature", word.strip(), self.features)
                raise InputError(
                    f"{key} takes two features, as in {first}+{others[-1]}, not {text!r}."
                )
        pairs = [(a, b) for a, b in (known[_tight(text)] for text in texts)]
        require.distinct(key, ["+".join(sorted(pair)) for pair in pairs])
        return pairs

    def matches(
        self,
        given: Sequence[float] | None,
        usual: Sequence[float],
        pairs: Sequence[tuple[str, str]],
    ) -> list[float]:
        """Match probabilities, in increasing order. The `usual` ones start from Trifeature's level
        of independence, so they are spread from this dataset's instead."""
        matches = sorted(
            require.probability("matches", p) for p in (usual if given is None else given)
        )
        independent = 1 / min(map(self.dataset.paired_values, pairs))
        if given is None and independent != INDEPENDENT:
            spread = np.interp(
                matches, [0, INDEPENDENT, _HIGHEST, 1], [0, independent, _HIGHEST, 1]
            )
            matches = spread.round(3).tolist()
        require.distinct("matches", matches)
        return matches


def _tight(text: str) -> str:
    return "+".join(word.strip() for word in str(text).split("+"))
