"""What earlier versions stored, in today's terms. Unless a version is named, it is 0.1.

Run folders: its configs lack later keys, its digests had other parts, and its results lack an
attribute and spell one label otherwise. Model store: its keys hashed `repr` and source files. The
hashes of its own files are frozen here; never change them.
"""

import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from featjax.base.checks import InputError
from featjax.base.shapes import Json, Pixels
from featjax.datasets import Images, hierarchy

_TRAINING_CODE = (
    "97cd0c25df7def9cf1c9098db99dbfce89c2d219a099ad6948dd13c2ddfdd98c",
    "f489405f7500dce06c10a15eac21ce020e136166d904e2dd8f0e36f586d1a3f5",
    "e027bbb6da22787af8e70f6444e7d73b200368b915ec240ac6c8d7a5fc197eb7",
    "b9089956a5662b515f2732b96418dab791f243c696a4f20dfdfb9ed27c05871e",
    "70a5dc43e5b6c3e79476fb23f85a3a9b45c00295209d1a842e09774abcc27fd4",
    "f43e880c49dffd8d09478531cb46e1171fd3042bde8ab1745a178fcf6224861c",
)
_RENDERING_CODE = (
    "18f706cfbaf87abfe5abecc3afe52a47afa95866a91a3e354eaf965e4b192bb7",
    "26a42330a0596b5bcb551f2f9b4433d3e3be5ebeedf1d97f979eef679f7c9f68",
)
_CLASSES = {
    "AlexNet": "9a65cdc9493a691f83f96f9a902a7e1387533f2d3afbc423f075b8bd67890047",
    "ResNet50": "704ed0dd6f94d3c87d8ac5b6c238c7fa036bd6b719e424e7f2c024fd922bd80c",
    "MLP": "61b71c08f045eac44bfeb5075c7b3b4be5a92622b9d19f4d9835b3c857510928",
    "Trifeature": "c655490bf93d0c291faafc0479593cdf9f656276b90df8543e63b6fb319bef93",
    "Navon": "c745e1ab81040f5519313a14fda7397adf0ae6147e65ae4289c2e0db66f5c0f2",
}

# For each config key that is newer than some runs, the value that gives what those runs did.
_BEFORE_THE_KEY = {
    "task.rescale_targets": False,
    "task.shuffles": 0,
    "thin_grid": False,
    "paper_optimizer": "sgd",
}
_BEFORE_THE_KEY_OF_RECOVERY: dict[str, object] = {"library.activation": "linear", "variants": ()}
# Rates were chosen on the first seed or split past the count.
_PILOT_AFTER = {
    "pilot_seed": "seeds",
    "digits.pilot_seed": "digits.seeds",
    "vision.pilot_split": "vision.splits",
}
_BEFORE_TUNING = {
    "alexnet_on_trifeature.weight_decay": 1e-4,
    "alexnet_on_trifeature.batch_size": 64,
    "alexnet_on_trifeature.init_gain": 1.0,
    "alexnet_on_trifeature.cooldown": 0.0,
    "alexnet_on_trifeature.dropout": 0.5,
}


def stored_config(values: Mapping[str, object], keys: Collection[str]) -> dict[str, object]:
    """A run folder's config by dotted key, with the `keys` that are newer than it."""
    if "vision.channels" in values:
        raise InputError(
            "This folder's rule_families trained another convolutional network than today's. "
            "`featjax report` and `featjax.load` open it if it was finished. Use another workdir."
        )
    pilots = {key: values[count] for key, count in _PILOT_AFTER.items() if count in values}
    before = _BEFORE_THE_KEY | _BEFORE_THE_KEY_OF_RECOVERY | pilots
    return {key: x for key, x in before.items() if key in keys} | dict(values)


def given_config(values: Mapping[str, object], keys: Collection[str]) -> dict[str, object]:
    """A whole vision config from before AlexNet had a tuned recipe keeps the paper's recipe."""
    whole = values.get("training.batch_size") and "alexnet.pooled" in values
    return (_BEFORE_TUNING if whole and set(_BEFORE_TUNING) <= set(keys) else {}) | dict(values)


def same_inputs(stored: str, digest: str, built_in: bool) -> bool:
    """Whether a run folder's digest of its inputs stands for this one.

    Version 0.1 appended digests of a user's code, whose cells are now compared instead. It had no
    digest of a model's computation, which is the part in angle brackets.
    """
    if built_in:
        return stored in (digest, re.sub(r"<.*?>", "", digest))
    return re.fullmatch(rf"{re.escape(digest)}([0-9a-f]{{16}})*", stored) is not None


def results(data: xr.Dataset) -> xr.Dataset:
    """A built-in experiment's results, as its claims, tables and figures expect them."""
    if "illusion_item" in data.attrs and "papers_task" not in data.attrs:
        paper = hierarchy()
        same = data.attrs["task"] == repr(paper) and data.attrs["illusion_item"] in paper.items
        data = data.assign_attrs(papers_task=int(same))
    if "dynamics_easy" in data.attrs and "paper_optimizer" not in data.attrs:
        data = data.assign_attrs(paper_optimizer="sgd")
    if "headline_layer" in data.attrs and "papers_task" not in data.attrs:
        chance = 1 / data.attrs["classes"]
        data = data.assign(
            chance=xr.full_like(data.feature, chance, float),
            task_chance=xr.full_like(data.val_accuracy.isel(epoch=0, drop=True), chance),
        ).assign_attrs(papers_task=1, rule="backprop")
    if "other_task" in data.dims and "has_task" not in data:
        has_task = (data.dataset != "navon") | (data.task != "color")
        data = data.assign(has_task=has_task).assign_attrs(papers_task=1, rule="backprop")
    if "rule" in data.dims and "quasi-predictive" in (names := data.rule.values.tolist()):
        names[names.index("quasi-predictive")] += " coding"
        data = data.assign_coords(rule=names)
    return data


def same_form(stored: str, form: str) -> bool:
    """Whether a snapshot's state has this form. Version 0.2 gave an optimiser the parameters of a
    model that is no stack under one more key."""
    return form in (stored, stored.replace("['params']", ""))


def unpacked_state(rows: np.ndarray, leaves: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The floats and the integers of a state with these leaves, from a snapshot of version 0.2.
    That cut each integer into pieces of 16 bits, and kept those among the floats."""
    floats = [rows[:, :0]]
    integers = []
    for leaf in leaves:
        is_cut = np.issubdtype(leaf.dtype, np.integer) and leaf.dtype.itemsize > 2
        values, rows = np.hsplit(rows, [leaf.size * (leaf.dtype.itemsize // 2 if is_cut else 1)])
        if is_cut:
            pieces = np.nan_to_num(values).astype(np.uint16, order="C")
            integers.append(pieces.view(leaf.dtype).astype(np.int64))
        else:
            floats.append(values)
    return np.hstack(floats), np.hstack(integers)


def digest(data: bytes | np.ndarray) -> str:
    """The hash that the model store's keys have always used for arrays."""
    return hashlib.sha256(hashlib.sha256(data).digest()).hexdigest()  # type: ignore[arg-type]


@functools.cache  # A class keeps its behaviour if its file is edited during a run.
def _source_digest(model_class: type, helpers: tuple[str, ...]) -> str:
    """A digest of the files that define a class and its bases; empty if one cannot be read."""
    hashes = list(helpers)
    for kind in model_class.__mro__:
        package = kind.__module__.partition(".")[0]
        if package == "featjax":
            hashes.append(_CLASSES.get(kind.__name__, ""))
        elif package not in ("builtins", "flax", "typing"):
            try:
                source = inspect.getsource(sys.modules[kind.__module__])
            except (OSError, TypeError, KeyError):
                return ""
            hashes.append(hashlib.sha256(source.encode()).hexdigest())
    return hashlib.sha256(bytes.fromhex("".join(hashes))).hexdigest()


def model_digest(model: object) -> str:
    """A run folder has it too, to notice an edit to the file of a user's model."""
    kind: type = type(model)
    return _source_digest(kind, _TRAINING_CODE)


def _old_images_key(images: Pixels) -> Json:
    if not isinstance(images, Images):
        pixels = np.ascontiguousarray(images)
        return {"shape": pixels.shape, "pixels": digest(pixels)}
    kind: type = type(images.dataset)
    return {
        "dataset": repr(images.dataset),
        "font": getattr(images.dataset, "font_digest", None),
        "source": _source_digest(kind, _RENDERING_CODE),
        "items": digest(np.ascontiguousarray(images.items, "<i8")),
    }


def old_model_key(
    model: object,
    recipe: Mapping[str, object],
    train: tuple[Pixels, np.ndarray],
    val: tuple[Pixels, np.ndarray],
) -> Json:
    sets = {
        name: {**_old_images_key(images), "labels": digest(np.ascontiguousarray(labels, "<i8"))}
        for name, (images, labels) in {"train": train, "val": val}.items()
    }
    old_recipe = {key: value for key, value in recipe.items() if key != "precision"}
    return {
        "model": " ".join(repr(model).split()),
        "source": model_digest(model),
        **old_recipe,
        **sets,
    }
