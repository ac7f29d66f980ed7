"""`featjax export`."""

import re
import sys
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from tqdm import tqdm

from featjax.base import machine
from featjax.base.checks import InputError
from featjax.cli import output
from featjax.datasets import Images, Navon, Split, image_dataset
from featjax.files import atomic

_PLAIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]{0,29}")
_BLOCK = 256


def main(options: Namespace) -> None:
    if options.font is None:
        dataset = image_dataset(options.dataset, size=options.size, seed=options.seed)
    elif options.dataset == "navon":
        dataset = Navon(options.size or Navon.size, font=options.font, seed=options.seed)
    else:
        raise InputError(f"--font is for navon; {options.dataset} has no letters.")
    images = dataset.images(options.renders)
    files = _file_names(images)
    columns = {**images.labels, "exemplar": images.items[:, -1]}
    if dataset.shared_exemplars:  # So that `read_images` keeps each on one side of a split.
        columns["item"] = columns["exemplar"]
    for target in dataset.features if options.split is not None else ():
        columns[f"{target}_task"] = _roles(
            images, dataset.split(target, options.split, renders=int(images.items[:, -1].max()) + 1)
        )

    folder = Path(options.folder).expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty, and nothing is written over. Use a new folder.")
    machine.require_disk(len(images) * (4096 + dataset.size**2 / 5), folder, "folder")
    folder.mkdir(parents=True, exist_ok=True)

    def save(row: int) -> None:
        Image.fromarray(images[row]).save(folder / files[row], compress_level=3)

    bar = tqdm(total=len(images), unit=" images", leave=False, disable=None, file=sys.stderr)
    with bar, ThreadPoolExecutor(machine.cores()) as pool:
        for start in range(0, len(images), _BLOCK):  # In blocks, so that Ctrl-C acts at once.
            bar.update(len(list(pool.map(save, range(len(images))[start : start + _BLOCK]))))
    # Last, so that its presence means that the images are all there.
    table = folder / "labels.csv"
    atomic.write_bytes(table, output.table_file(table, pd.DataFrame({"file": files, **columns})))
    print(f"Wrote {len(images):,} images of {dataset.size} px, and labels.csv, to {folder}")


def _file_names(images: Images) -> list[str]:
    """A feature's values stand in the names if any file system would keep them apart."""
    columns = []
    for values, numbers in zip(images.dataset.features.values(), images.items.T, strict=False):
        plain = all(map(_PLAIN.fullmatch, values)) and len({x.lower() for x in values}) == len(
            values
        )
        columns.append(np.take(values, numbers) if plain else numbers)
    return [
        "_".join(map(str, row)) + ".png" for row in zip(*columns, images.items[:, -1], strict=True)
    ]


def _roles(images: Images, split: Split) -> np.ndarray:
    roles = dict.fromkeys(map(tuple, split.train.items.tolist()), "train")
    roles |= dict.fromkeys(map(tuple, split.val.items.tolist()), "val")
    return np.array([roles.get(tuple(item), "unused") for item in images.items.tolist()])
