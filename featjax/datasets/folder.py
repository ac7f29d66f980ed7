"""A folder of the user's own images, with their labels."""

import collections
import os
import re
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from tqdm import tqdm

from featjax.base import checks, machine
from featjax.base.checks import InputError, Note
from featjax.files import pictures, sources
from featjax.files.label_sets import read_labels
from featjax.files.rows import Layout
from featjax.labelled.names import STIMULUS, grouping, natural, tidy

_TABLES = ("labels.csv", "metadata.csv")
# The folders into which a dataset is divided above its classes.
_SPLIT = re.compile(r"(?i)train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval(uation)?")


def require_one_each(name: str, count: int, labels: object, groups: object) -> None:
    """Refuses labels or groups that do not have a value for each of so many stimuli."""
    lists = list(checks.instance("labels", labels, dict, "a dict of lists").values())
    if groups is not None:
        lists.append(checks.names("groups", groups))
    if any(len(values) != count for values in lists):
        raise InputError(f"{name}, groups and each list of labels must be equally long.")


@dataclass(frozen=True, repr=False)
class ImageFolder:
    """What `read_images` returns. The images themselves stay on disk.

    Attributes:
      paths: of the files, in order of their names, with 2 before 10.
      names: the files' names without their endings; their paths, if those do not tell them apart.
      labels: each feature's value in each image.
      groups: images that share one of these stay on one side of every split.
      white: its value in files of more than 8 bits, if that is unclear.
    """

    paths: list[Path]
    names: list[str]
    labels: dict[str, list[str]]
    groups: list[str] | None = None
    white: float | None = None

    def __post_init__(self) -> None:
        checks.instance("paths", self.paths, list, "a list of files")
        if self.white is not None:
            checks.positive("white", self.white)
        if len(checks.names("names", self.names)) != len(self.paths):
            raise InputError("paths and names must be equally long.")
        require_one_each("paths", len(self.paths), self.labels, self.groups)

    def require_readable(self, progress: bool = False) -> None:
        """Decodes every file, and names those that fail."""

        def problem(path: Path) -> str | None:
            try:
                pictures.read_picture(path, self.white, draft=True)
            except InputError as error:
                return str(error)
            return None

        with ThreadPoolExecutor(machine.cores()) as pool:
            outcomes = pool.map(problem, self.paths)
            bar = tqdm(outcomes, "checking", len(self.paths), unit=" images", disable=not progress)
            if problems := list(filter(None, bar)):
                raise InputError(f"{checks.listing(problems, 4)}. Mend or remove each.")

    def __repr__(self) -> str:
        features = [
            f"{name} ({checks.listing((f'{k} {n:,}' for k, n in sorted(counts.items())), 10)})"
            for name, values in self.labels.items()
            for counts in [collections.Counter(values)]
        ]
        groups = f" in {len(set(self.groups)):,} groups" if self.groups else ""
        labelled = f"labelled by {checks.listing(features)}" if features else "with no labels"
        return f"{len(self.paths):,} images{groups}, {labelled}"


def read_images(
    folder: str | os.PathLike[str],
    labels: str | os.PathLike[str] | None = None,
    *,
    separator: str | None = None,
    encoding: str | None = None,
    names: str | None = None,
    groups: str | bool | None = None,
    sheet: str | None = None,
    white: float | None = None,
) -> ImageFolder:
    """Finds the images in a folder and below it, and matches them to their labels by name.

    Args:
      folder: of .png, .jpg, .tif, .bmp, .gif, .webp, .avif or similar files. Symbolic links are
        followed, and hidden files are skipped.
      labels: a table with a column of file names, with or without their endings, and a column for
        each feature; or `FILE:COLUMN,COLUMN`. By default it is the folder's `labels.csv` or
        `metadata.csv`. Without those, the subfolders are the classes.
      separator, encoding, sheet: of the table, if they are unclear.
      names: the column of file names, if that is unclear.
      groups: the column whose images stay on one side of every split; False for none. By default
        it is one called subject, session or run, or else stimulus or item.
      white: its value in files of more than 8 bits, as in 4095 for 12 bits in a 16-bit TIFF.
    """
    root = checks.path("folder", folder)
    layout = labels_layout(names, groups, separator=separator, encoding=encoding, sheet=sheet)
    white = None if white is None else checks.positive("white", white)
    labels = None if labels is None else checks.path("labels", labels)
    if not root.is_dir():
        raise InputError(f"There is no folder of images at {root}.")
    files = list(_images(root, PurePosixPath(), {root.resolve()}))
    if len(files) < 3:
        raise InputError(f"{root} has {len(files)} images, and at least three are needed.")
    # The names and their order depend neither on the labels nor, if they can, on the subfolders.
    ways = zip(*((x.stem, x.with_suffix(""), x) for x in files), strict=True)
    shortest = next(way for way in ways if len(set(way)) == len(way))
    named = sorted(zip(map(str, shortest), files, strict=True), key=lambda x: natural(x[0]))
    image_names = [tidy(name) for name, _ in named]
    files = [file for _, file in named]
    paths = [root / file for file in files]
    labels = labels or next((root / name for name in _TABLES if (root / name).is_file()), None)
    sets, image_groups = labels_by_name(labels, image_names, layout, groups, "image", root)
    if labels is None and len(set(classes := _classes(files))) > 1:
        sets = {"folder": classes}
    return ImageFolder(paths, image_names, sets, image_groups, white)


def labels_layout(names: str | None, groups: str | bool | None, **options: Any) -> Layout:
    checks.instance("names", names, str | None, "a column's heading")
    if groups is not False:
        checks.instance("groups", groups, str | None, "a column's heading, or False")
    return Layout(names, **options)


def labels_by_name(
    labels: str | os.PathLike[str] | None,
    stimuli: list[str],
    layout: Layout,
    groups: str | bool | None,
    noun: str,
    place: Path,
) -> tuple[dict[str, list[str]], list[str] | None]:
    """A table's labels and groups, for stimuli of these names."""
    if labels is None:
        if groups or layout.names:
            raise InputError("names and groups are columns of a table of labels, so give one.")
        return {}, None
    labels = checks.path("labels", labels)
    table = sources.file_and_names(labels)[0]
    if not sources.is_table(table):
        raise InputError(f"The labels must be a table, such as a .csv file, not {table}.")
    column = groups if isinstance(groups, str) else None
    read = read_labels(
        labels, len(stimuli), stimuli, column, layout, holder=f"the {noun}s in {place}"
    )
    if not read.by_name:
        raise InputError(
            f"No column of {table} plainly names the {noun}s. Head it 'stimulus', or give it with "
            "names=, or --names."
        )
    sets = read.sets
    group_labels = read.groups
    # `featjax export` adds these, which are no features of the images.
    if "exemplar" in (index := [x for x in sets if re.fullmatch(r"exemplar|\w+_task", x)]):
        message = f"Left out, as they only index the images: {checks.listing(index)}."
        warnings.warn(message, Note, stacklevel=2)
        sets = {name: values for name, values in sets.items() if name not in index} or sets
    if groups is None:
        repeated = (
            k for k, x in read.descriptors.items() if STIMULUS.fullmatch(k) and len(set(x)) < len(x)
        )
        group_labels = read.descriptors.get(grouping(read.descriptors) or next(repeated, ""))
    return sets, group_labels


def _images(root: Path, below: PurePosixPath, above: set[Path]) -> Iterator[PurePosixPath]:
    """Finds the images below a folder.

    `above` has the real folders on the way here, so that a link back to one is not followed.
    """
    for path in (root / below).iterdir():
        if path.name.startswith((".", "__MACOSX")):
            continue
        if path.is_dir() and path.resolve() not in above:
            yield from _images(root, below / path.name, above | {path.resolve()})
        elif path.suffix.lower() in pictures.ENDINGS and not path.is_dir():
            yield below / path.name


def _classes(files: list[PurePosixPath]) -> list[str]:
    """Each image's outermost folder, below any that all share and any such as train and test."""
    folders = [file.parent.parts for file in files]
    while all(folders) and (
        len({parts[0] for parts in folders}) == 1
        or all(_SPLIT.fullmatch(parts[0]) and len(parts) > 1 for parts in folders)
    ):
        folders = [parts[1:] for parts in folders]
    if any(folders) and not all(folders):
        loose = (str(file) for file, parts in zip(files, folders, strict=True) if not parts)
        raise InputError(
            f"The subfolders are the classes, but none holds {checks.listing(loose, 3)}. Move "
            "those, or give a table of labels."
        )
    return [parts[0] if parts else "" for parts in folders]
