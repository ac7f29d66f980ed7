"""A folder of the user's own images, with their labels."""

import os
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from featjax.base import checks, machine
from featjax.base.checks import InputError
from featjax.files import pictures, sources
from featjax.files.cells import Layout, read_rows
from featjax.files.labels import read_labels
from featjax.files.tables import tidy


@dataclass(frozen=True, repr=False)
class ImageFolder:
    """What `read_images` returns. The images themselves stay on disk.

    Attributes:
      paths: of the files, in order of their names.
      names: as the table of labels spells them; without one, their paths without the ending.
      labels: each feature's value in each image.
    """

    paths: list[Path]
    names: list[str]
    labels: dict[str, list[str]]

    def __post_init__(self) -> None:
        checks.instance("paths", self.paths, list, "a list of files")
        checks.instance("labels", self.labels, dict, "a dict of lists")
        if {len(self.paths)} != set(
            map(len, [checks.names("names", self.names), *self.labels.values()])
        ):
            raise InputError("paths, names and each list of labels must be as long as each other.")

    def require_readable(self, progress: bool = False) -> None:
        """Decodes every file, and names those that fail."""

        def problem(path: Path) -> str | None:
            try:
                pictures.read_picture(path, draft=True)
            except InputError as error:
                return str(error)
            return None

        with ThreadPoolExecutor(machine.cores()) as pool:
            found = pool.map(problem, self.paths)
            bar = tqdm(found, "checking", len(self.paths), unit=" images", disable=not progress)
            if problems := list(filter(None, bar)):
                raise InputError(f"{checks.listing(problems, 4)}. Mend or remove each.")

    def __repr__(self) -> str:
        labelled = f"labelled by {checks.listing(self.labels)}" if self.labels else "with no labels"
        return f"{len(self.paths):,} images, {labelled}"


def read_images(
    folder: str | os.PathLike[str],
    labels: str | os.PathLike[str] | None = None,
    *,
    separator: str | None = None,
    encoding: str | None = None,
) -> ImageFolder:
    """Finds the images in a folder and below it, and matches them to their labels by name.

    Args:
      folder: of .png, .jpg, .tif, .bmp, .gif, .webp or .ppm files. Hidden files are skipped.
      labels: a table with a column of file names, with or without their endings, and a column for
        each feature; or `FILE:COLUMN,COLUMN`. By default it is the folder's `labels.csv`. Without
        that, the subfolders are the classes.
      separator, encoding: of the table, if they are unclear.
    """
    root, layout = checks.path("folder", folder), Layout(separator=separator, encoding=encoding)
    labels = None if labels is None else checks.path("labels", labels)
    if not root.is_dir():
        raise InputError(f"There is no folder of images at {root}.")
    files = [
        path.relative_to(root)
        for path in root.rglob("*")
        if path.suffix.lower() in pictures.ENDINGS
    ]
    found = sorted(
        (PurePosixPath(x.as_posix()) for x in files if not any(part[0] == "." for part in x.parts)),
        key=lambda path: re.sub(r"\d+", lambda x: x[0].zfill(20), str(path)),
    )
    if len(found) < 3:
        raise InputError(f"{root} has {len(found)} images, and at least three are needed.")
    paths = [root / each for each in found]
    # Each way to name them, as long as it tells them apart.
    ways = [
        [tidy(str(x)) for x in names]
        for names in zip(*((x.with_suffix(""), x, x.stem, x.name) for x in found), strict=True)
        if len(set(names)) == len(names)
    ]
    if labels is None and (root / "labels.csv").is_file():
        labels = root / "labels.csv"
    if labels is None:
        classes = [x.parent.as_posix() for x in found]
        return ImageFolder(paths, ways[0], {"folder": classes} if len(set(classes)) > 1 else {})

    table = sources.opened(labels)[0]
    if not sources.is_table(table):
        raise InputError(f"The labels must be a table, such as a .csv file, not {table}.")
    rows, _ = read_rows(table, sources.TABLE_LIMIT, layout, spaces=False)
    cells = {tidy(cell) for row in rows for cell in row.cells}
    names = max(ways, key=lambda names: len(cells.intersection(names)))
    if lacking := [str(x) for x, name in zip(found, names, strict=True) if name not in cells]:
        raise InputError(
            f"{table} has no row for {checks.listing(lacking)}. It needs a column that spells "
            "every image's file name, in the same letter case."
        )
    try:
        read = read_labels(labels, len(names), names, None, layout, holder=f"the images in {root}")
    except InputError as error:  # Its last advice is for `decode`.
        raise InputError(re.sub(r" To use the .*", "", str(error))) from None
    if not read.by_name:
        raise InputError(f"No column of {table} plainly names the images. Head it 'image'.")
    sets = read.sets
    # `featjax export` adds these, which are no features of the images.
    if (own := [x for x in sets if re.fullmatch(r"exemplar|\w+_task", x)]) and "exemplar" in own:
        warnings.warn(
            f"Left out, as they only index the images: {checks.listing(own)}.", stacklevel=2
        )
        sets = {name: values for name, values in sets.items() if name not in own} or sets
    return ImageFolder(paths, names, sets)
