"""The images or texts that a probe shows, and how they are divided to decode their features."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from featjax.analysis.cross_validation import Fold, divide
from featjax.analysis.folds import RowDesign, link_rows, number_names
from featjax.base import checks, machine
from featjax.base.checks import InputError, Note
from featjax.datasets import FeatureDataset, ImageFolder, Images, Navon, Texts, Trifeature
from featjax.files import outputs
from featjax.files.pictures import read_picture
from featjax.labelled.names import by_name
from featjax.probes import conflicts
from featjax.probes.arrays import ImageArray
from featjax.probes.conflicts import Conflict
from featjax.probes.viewer import Viewer

# What a viewer is to be shown of some rows: uint8 (image, height, width, RGB), or a list of texts.
Batches = Callable[[Viewer, slice], Any]


class Stimuli(NamedTuple):
    """Each is shown once, however many splits there are.

    Attributes:
      labels: each feature's value in each stimulus.
      splits: by feature; the paper's, as rows that train and validate, or else `Fold`s. Those
        number the stimuli in order of their names, as `decode` does.
      majority: by feature, the accuracy of always giving the best single answer.
      identity: differs if any stimulus does.
      units: what a feature's accuracy is over, in words.
      cues, conflicts: the features that are set against each other, and each split's way to do so.
    """

    names: list[str]
    labels: Mapping[str, np.ndarray]
    splits: Mapping[str, list[tuple[np.ndarray, np.ndarray]] | list[Fold]]
    majority: Mapping[str, float]
    batch: Batches
    identity: str
    units: str
    cues: Sequence[str]
    conflicts: Sequence[Conflict | None]


def _cues(given: Sequence[str] | None, features: Sequence[str]) -> list[str]:
    if given is None:
        return list(features) if len(features) > 1 else []
    cues = [checks.choice("feature in cues", x, features) for x in checks.several(given)]
    checks.distinct("cues", cues)
    if len(cues) == 1:
        raise InputError("cues needs two features or more, or none.")
    return cues


def drawn(images: Images) -> Batches:
    def batch(viewer: Viewer, chosen: slice) -> np.ndarray:
        if viewer.size is None or viewer.size == images.dataset.size:
            return images[chosen]
        # They are never cropped, which would cut the shapes.
        sides = viewer.size, viewer.size
        return np.array([Image.fromarray(x).resize(sides) for x in images[chosen]])

    return batch


def from_generator(
    dataset: FeatureDataset,
    splits: Sequence[int],
    renders: int | None,
    cues: Sequence[str] | None,
) -> Stimuli:
    """The paper's splits, which validate on values of the other features that training lacks."""
    parts = [
        {x: dataset.split(x, number, renders=renders) for x in dataset.features}
        for number in splits
    ]
    items = [images.items for part in parts for split in part.values() for images in split[:2]]
    pool = Images(dataset, np.unique(np.concatenate(items), axis=0))
    places = {tuple(item): row for row, item in enumerate(pool.items.tolist())}

    def rows(images: Images) -> np.ndarray:
        return np.array([places[tuple(item)] for item in images.items.tolist()])

    named = _cues(cues, list(dataset.features))
    if named and (possible := dataset.conflicting(named)) != named:
        cause = f"{checks.listing(named)} have too few values to disagree all at once"
        if cues is not None:
            raise InputError(f"The cues {cause}. Name fewer.")
        named = possible
        message = f"Reliance is between {checks.listing(named)} only, since {cause}."
        warnings.warn(message, Note, stacklevel=3)
    columns = *pool.labels.values(), pool.items[:, -1]
    first = next(iter(dataset.features))
    trains = {number: part[first].train for number, part in zip(splits, parts, strict=True)}
    sets = {
        x: [(rows(part[x].train), rows(part[x].val)) for part in parts] for x in dataset.features
    }
    counts = {x: np.unique_counts(pool.labels[x][np.concatenate(sets[x][0])]).counts for x in sets}
    return Stimuli(
        ["_".join(map(str, row)) for row in zip(*columns, strict=True)],
        pool.labels,
        sets,
        {feature: by_class.max() / by_class.sum() for feature, by_class in counts.items()},
        drawn(pool),
        repr(dataset) if type(dataset) in (Trifeature, Navon) else pool.digest(),
        f"{len(splits):,} split{'s' * (len(splits) > 1)}",
        named,
        [conflicts.of_generator(dataset, x, rows(x), named, i) for i, x in trains.items() if named],
    )


def from_user(
    given: ImageFolder | ImageArray | Texts,
    splits: int,
    size: int,
    seed: int,
    cues: Sequence[str] | None,
    hold_out: str | None,
    balance: bool,
) -> Stimuli:
    """Cross-validation: copies of a stimulus, and any groups, stay in one fold."""
    count = checks.integer("With your own stimuli, splits", splits, minimum=2)
    digests = _digests(given)
    groups = None if given.groups is None else number_names(given.groups)
    order = np.array(by_name(given.names))
    design = RowDesign(link_rows(number_names(given.names), number_names(digests)), groups)
    units = str(design)
    design = design.taken(order)
    count = min(count, len(digests))
    labels = {name: np.array(values) for name, values in given.labels.items()}
    coded = {x: checks.class_numbers({repr(x): (y[order], len(order))}) for x, y in labels.items()}
    named = _cues(cues, list(labels))
    tests = list[Conflict | None]()
    held_out = None if hold_out is None else checks.choice("label to hold out", hold_out, labels)
    divisions = {}
    for name, (classes, (codes,)) in coded.items():
        feature_design = design
        ignored = name, held_out
        others = {repr(k): x for k, (_, (x,)) in coded.items() if balance and k not in ignored}
        if held_out is not None and held_out != name:
            (new,) = coded[held_out][1]
            _require_crossed(name, classes, codes, held_out, new)
            feature_design = RowDesign(link_rows(*design.numberings), new)
        divisions[name] = divide(repr(name), classes, codes, feature_design, count, seed, others)
    if held_out is not None:
        units += f"; the other labels are tested on new values of {held_out}"
    units += "".join(f"; {name} is {x.caveat}" for name, x in divisions.items() if x.caveat)

    try:
        if named:
            classes, (codes,) = coded[named[0]]
            plain = divide(repr(named[0]), classes, codes, design, count, seed).folds
            values = {name: labels[name][order] for name in named}
            tests = conflicts.of_labels(values, design, plain, order, seed)
    except InputError as error:
        if cues is not None:
            raise
        warnings.warn(f"Reliance is not measured. {error}", Note, stacklevel=3)

    def batch(viewer: Viewer, chosen: slice) -> np.ndarray | list[str]:
        if isinstance(given, Texts):
            return given.names[chosen]
        cut = viewer.cut or (lambda image: np.asarray(ImageOps.fit(image, (size, size))))
        if isinstance(given, ImageArray):
            return np.stack([cut(Image.fromarray(x)) for x in np.asarray(given.pixels[chosen])])
        with ThreadPoolExecutor(machine.cores()) as pool:
            pictures = pool.map(lambda x: cut(read_picture(x, given.white)), given.paths[chosen])
            return np.stack(list(pictures))

    identity = "".join(digests) + str(getattr(given, "white", None) or "")
    folds = {name: x.folds for name, x in divisions.items()}
    majority = {name: x.majority for name, x in divisions.items()}
    return Stimuli(given.names, labels, folds, majority, batch, identity, units, named, tests)


def _digests(given: ImageFolder | ImageArray | Texts) -> list[str]:
    """They are equal for copies of one stimulus."""
    if isinstance(given, ImageFolder):
        return list(map(outputs.digest, given.paths))
    return given.names if isinstance(given, Texts) else given.digests()


def _require_crossed(
    name: str, classes: np.ndarray, codes: np.ndarray, other: str, values: np.ndarray
) -> None:
    if lone := classes[np.bincount(np.unique([codes, values], axis=1)[0]) < 2].tolist():
        raise InputError(
            f"In {name!r}, {checks.listing(map(repr, lone))} comes with only one value of "
            f"{other!r}, so that label cannot be held out."
        )
