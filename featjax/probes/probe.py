"""`featjax.probe`: which features each layer of any model holds, and which a readout uses."""

import functools
import hashlib
import itertools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from tqdm import tqdm

from featjax.analysis import cross_validation, decode, decoding, patterns
from featjax.analysis.cross_validation import Fold
from featjax.analysis.decoding import GRID, selected_accuracy
from featjax.base import checks, devices
from featjax.base.checks import InputError
from featjax.base.shapes import Json
from featjax.datasets import (
    FeatureDataset,
    ImageFolder,
    Images,
    Texts,
    image_dataset,
    read_images,
    read_texts,
)
from featjax.datasets.catalogue import BUILT_IN, names_code
from featjax.datasets.texts import checked_texts
from featjax.labelled.names import by_name
from featjax.labelled.values import Labelled
from featjax.models import Preprocessing
from featjax.probes import layer_similarity, pooling, stimuli
from featjax.probes.any_model import viewer_of
from featjax.probes.arrays import ImageArray, image_array, is_pixels
from featjax.probes.pooling import Activations
from featjax.probes.saved import SavedActivations
from featjax.probes.stimuli import Batches, Stimuli
from featjax.probes.viewer import Request, Viewer

Dataset = FeatureDataset | ImageFolder | ImageArray | Texts
_DIMS = ("split", "layer", "feature")
# RSA's cost grows with the square of the images, and its result has settled by this many.
_COMPARED = 1000
_SIZE = 224
_TOKENS = {
    "mean": "the mean of the text's own tokens",
    "last": "the text's last token",
    "first": "the first token, such as [CLS]",
    "all": "the mean of all tokens, with the template's and the special ones",
}


def probe(
    function: Any,
    dataset: Any = None,
    *,
    layers: str | Sequence[str] | None = None,
    pool: int | None = None,
    untrained: Any = True,
    size: int | None = None,
    splits: int | Sequence[int] = 5,
    renders: int | None = None,
    cues: Sequence[str] | None = None,
    hold_out: str | None = None,
    preprocessing: Preprocessing | None = None,
    template: str | None = None,
    tokens: str | None = None,
    standardize: bool = False,
    batch_size: int = 64,
    decoder: Mapping[str, object] | None = None,
    save: str | os.PathLike[str] | None = None,
    seed: int = 0,
    progress: bool = False,
    balance: bool = True,
) -> xr.Dataset:
    """How well each feature can be decoded from each layer of a model, and which a readout uses.

    Args:
      function: the model. A name on Hugging Face, perhaps with `@revision`, or a folder or file of
        weights; a module of PyTorch or NNX; a `training.Network`; or a function from uint8 images
        (image, height, width, RGB), or from a list of texts, to a dict of activations with a row
        for each.
        "FILE.py:NAME" names one of those.
      dataset: a `Trifeature` (the default) or a `Navon`, or their names; or your own class with
        `features` and `draw`, or "FILE.py:NAME". Those get the paper's splits. The rest are
        cross-validated: a folder of images; `Images`; uint8 `(images, labels)` or `(images, labels,
        groups)`, where `labels` may be a dict or a table with several; a list of texts, or a file
        of them; or what `datasets.read_images` or `read_texts` gives.
      layers: their names, among which may be "all" and "logits". By default a `Network`'s usual
        ones, and otherwise all.
      pool: the side to which maps and patches are averaged, or 0 to keep them whole. By default
        it is 1 for a model with its own preprocessing, and 0 for a function or a `Network`.
      untrained: the control. True is the same model with fresh weights, which a function and
        an NNX module lack; False is none; or give another model.
      size: the images' side, where neither they nor the model set it; by default 224.
      splits: how many of the paper's splits to decode, or their numbers; or how many folds to make
        of your own stimuli.
      renders: images of each combination of features; by default the paper's, or for your own
        class enough for a split to be as large as Trifeature's.
      cues: the features to set against each other, or () for none. By default they are all the
        features, if those conflict.
      hold_out: one of your own labels. The others are tested on values of it that training lacks.
      preprocessing: in place of the model's own.
      template: around each text, which takes the place of `{}`.
      tokens: how a language model's are pooled: the "mean" (the default) or the "last" of the
        text's own tokens; the "first" token, such as [CLS]; or the mean of "all". It also
        pools the layers that a function gives as (text, token, unit).
      standardize: whether RSA gives each unit an SD of 1. What is saved stays as it is.
      batch_size: the most stimuli that the model is given at once.
      decoder: options for `analysis.decode`, which is how your own stimuli are cross-validated.
      save: a folder for the activations, in `trained/` and `untrained/`, with a file a layer. The
        same probe resumes from it, and another is refused.
      seed: draws the untrained weights, the folds, and the stimuli for RSA.
      progress: whether to show progress bars.
      balance: whether each of your own labels is scored as if the others were independent of it, as
        the paper's are. False lets one be decoded through another.

    Returns:
      `accuracy`, `held_out_accuracy` and `grid_accuracy`, as `vision_suppression` has them, over
      (split, layer, feature), with each feature's `chance` and `majority`. Folds can differ in
      size, so weight their mean by the coordinate `tested`. `reliance` and `reliance_chance` are
      those of `analysis.reliance`, for a readout that has learned where the cues agree. By RSA on
      up to 1,000 stimuli: `similarity` (layer, other_layer), and `feature_similarity` (layer,
      feature), which is to whether two stimuli share the feature. The control's are
      `untrained_accuracy` and so on, and `similarity_to_untrained` compares each layer with its
      own. The attributes name the model, its commit, the preprocessing and the pooling.
    """
    devices.leave_gpu_memory()  # The model may run in PyTorch.
    checks.instance("decoder", decoder, Mapping | None, "a dict of options for analysis.decode")
    _check(options := dict(decoder or {}))
    progress = checks.flag("progress", progress)
    seed = checks.integer("seed", seed, minimum=0)
    batch_size = checks.integer("batch_size", batch_size)
    numbers = checks.seeds("splits", splits)
    checks.integer("splits", len(numbers), maximum=1000)
    standardize = checks.flag("standardize", standardize)
    balance = checks.flag("balance", balance)
    pool = None if pool is None else checks.integer("pool", pool, minimum=0)
    size = None if size is None else checks.integer("size", size, 8, 4096)
    checks.instance("preprocessing", preprocessing, Preprocessing | None, "a models.Preprocessing")
    names = None if layers is None else checks.several(layers)
    if names is not None and not (names and all(isinstance(name, str) for name in names)):
        raise InputError(f"layers must be their names, or 'all', not {layers!r}.")
    folder = None if save is None else SavedActivations(checks.path("save", save))

    data = _dataset(dataset, size)
    generated = isinstance(data, FeatureDataset)
    unsuited: dict[str, object] = {"hold_out": hold_out} if generated else {"renders": renders}
    if isinstance(data, Texts):
        unsuited |= {"pool": pool, "size": size, "preprocessing": preprocessing}
    else:
        unsuited |= {"template": template, "tokens": tokens}
    if given := [name for name, value in unsuited.items() if value is not None]:
        raise InputError(f"{checks.listing(given)} cannot be used with {type(data).__name__}.")
    if isinstance(data, FeatureDataset):
        shown = stimuli.from_generator(data, numbers, renders, cues)
        side = data.size
    else:
        side = size or (min(data.pixels.shape[1:3]) if isinstance(data, ImageArray) else _SIZE)
        if isinstance(data, ImageArray) and not size and len(set(data.pixels.shape[1:3])) > 1:
            warnings.warn(f"The images are cropped to {side} x {side}.", checks.Note, stacklevel=2)
        shown = stimuli.from_user(data, len(numbers), side, seed, cues, hold_out, balance)
    request = Request(names, pool, side, seed, preprocessing)
    if isinstance(data, Texts):
        request = _for_texts(request, data, template, tokens)
    viewers = _viewers(function, untrained, request, size)
    if isinstance(data, ImageFolder):
        data.require_readable(progress)
    viewer = viewers["trained"]
    pool = int(viewer.cut is not None) if pool is None else pool

    def rows_of(state: str, batch: Any) -> Activations:
        shown_to = viewers[state]
        return pooling.flatten(shown_to.show(batch), len(batch), pool, shown_to.patches)

    def activations(
        state: str, source: Batches, count: int, label: str | None = None
    ) -> Activations:
        def some(rows: slice) -> Activations:
            return rows_of(state, source(viewers[state], rows))

        return pooling.collect(some, count, batch_size, label if progress else None)

    def of_extra(state: str, images: Images) -> Activations:
        return activations(state, stimuli.drawn(images), len(images))

    for state, state_viewer in viewers.items():
        if not state_viewer.repeatable:
            three = shown.batch(state_viewer, slice(3))
            show = functools.partial(rows_of, state)
            pooling.require_one_answer(show, three, batch_size, f"{state} model")
    others = () if isinstance(untrained, bool) else viewers
    if len({tuple(activations(state, shown.batch, 1)) for state in others}) > 1:
        raise InputError("The untrained model must have the same layers as the model.")
    if folder:
        identity = repr((shown.identity, shown.names, side, pool))
        folder.begin(hashlib.sha256(identity.encode()).hexdigest(), list(viewers))
    results = []
    samples = []
    count = len(shown.names)
    compared = np.sort(np.random.default_rng(seed).permutation(count)[:_COMPARED])
    for state in viewers:
        if folder and folder.has(state):
            by_layer = folder.read(state, activations(state, shown.batch, min(batch_size, count)))
        else:
            by_layer = activations(state, shown.batch, count, state)
            if folder:
                folder.write(state, by_layer, shown.names)
        read = _decode_layers(by_layer, shown, options, progress).assign_coords(
            layer=list(by_layer)
        )
        extra = functools.partial(of_extra, state)
        read = read.merge(_reliance(by_layer, shown, extra, options, progress), join="outer")
        prefix = "untrained_" if state == "untrained" else ""
        results.append(read.rename({x: f"{prefix}{x}" for x in read}))
        samples += [values[compared] for values in by_layer.values()]
        del by_layer
    result = xr.merge(results, compat="equals", join="exact")
    if generated:
        result = result.assign_coords(split=list(numbers))
    if standardize:
        samples = [
            patterns.standardized(Labelled("layer", "activations", x)).values for x in samples
        ]
    result = result.assign(_similarities(samples, shown, compared, result.layer.values))
    about = {
        "dataset": repr(data),
        "model": str(function)
        if isinstance(function, str | os.PathLike)
        else viewer.about["architecture"],
        "commit": "",
        "preprocessing": "none",
        **viewer.about,
        "pool": pool,
        "pooling": f"maps and patches are averaged to {pool} x {pool}" if pool else "none",
    }
    if generated and viewer.cut:
        about["preprocessing"] = (
            f"{viewer.about['preprocessing']}; but these images are not cropped"
        )
    if isinstance(data, Texts):
        pooled = _TOKENS.get(str(about.pop("tokens")), "the function's")
        about |= {"template": request.template, "pooling": pooled}
    return _with_baselines(result, shown).assign_attrs(about)


def _dataset(given: Any, size: int | None) -> Dataset:
    given = "trifeature" if given is None else given
    if (isinstance(given, str) and given in BUILT_IN) or names_code(given):
        return image_dataset(given, size=size)
    if hasattr(given, "draw") and not isinstance(given, FeatureDataset):
        return image_dataset(given, size=size)
    if is_pixels(given):
        return image_array(given)
    if isinstance(given, list | tuple) and given and is_pixels(given[0]):
        return image_array(*given)
    if isinstance(given, str | os.PathLike):
        return read_texts(given) if Path(given).expanduser().is_file() else read_images(given)
    if isinstance(given, list | tuple | np.ndarray | pd.Series | pd.Index):
        return Texts(checked_texts("As a list, dataset", given))
    words = "a class with features and draw, a folder of images, (images, labels) or texts"
    return checks.instance("dataset", given, Dataset, words)


def _for_texts(request: Request, texts: Texts, template: str | None, tokens: str | None) -> Request:
    template = "{}" if template is None else checks.instance("template", template, str, "a text")
    if template.count("{}") != 1:
        raise InputError(f"template needs one {{}} for the text, as in 'a {{}}', not {template!r}.")
    tokens = None if tokens is None else checks.choice("way to pool tokens", tokens, _TOKENS)
    return request._replace(texts=texts.names, template=template, tokens=tokens)


def _viewers(model: Any, untrained: Any, request: Request, size: int | None) -> dict[str, Viewer]:
    viewer = viewer_of(model, request)
    if size and viewer.size not in (None, size):
        raise InputError(f"This model takes {viewer.size} px images, so leave out size.")
    if not isinstance(untrained, bool):
        return {"trained": viewer, "untrained": viewer_of(untrained, request, "untrained")}
    if untrained and (show := viewer.untrained()):
        return {"trained": viewer, "untrained": viewer._replace(show=show)}
    return {"trained": viewer}


def _with_baselines(data: xr.Dataset, shown: Stimuli) -> xr.Dataset:
    classes = [
        np.unique(
            shown.labels[x][... if isinstance(splits[0], Fold) else np.concatenate(splits[0])]
        )
        for x, splits in shown.splits.items()
    ]
    if not classes:
        return data
    chance = [1 / len(x) for x in classes]
    majority = list(shown.majority.values())
    data = data.assign(chance=("feature", chance), majority=("feature", majority))
    shared = {"chance": chance[0]} if len(set(chance)) == 1 else {}
    return data.assign_attrs(shared, units=shown.units)


def _reliance(
    layers: Activations,
    shown: Stimuli,
    of_extra: Callable[[Images], Activations],
    options: Json,
    progress: bool,
) -> xr.Dataset:
    if not shown.conflicts:
        return xr.Dataset()
    grid = decoding.grid_of(True, **options)
    features = list(shown.labels)
    shares = np.full((2, len(shown.conflicts), len(layers), len(features)), np.nan)
    columns = list(map(features.index, shown.cues))
    for i, conflict in enumerate(tqdm(shown.conflicts, "reliance", disable=not progress)):
        if conflict is None:
            continue
        extra = of_extra(conflict.extra) if conflict.extra else {}
        for j, (name, x) in enumerate(layers.items()):
            x = np.vstack([extra[name], x[conflict.rows]]) if extra else x[conflict.rows]
            shares[:, i, j, columns] = conflict.shares(x, grid)
    variables = {"reliance": (_DIMS, shares[0]), "reliance_chance": (_DIMS, shares[1])}
    return xr.Dataset(variables, {"split": range(len(shown.conflicts))})


def _check(options: Json) -> None:
    """Checks the decoder's options now, so that a mistake shows before any image is drawn."""
    try:
        decoding.grid_of(False, **options)
    except (TypeError, InputError) as error:
        raise InputError(f"decoder takes options of analysis.decode: {error}") from None


def _decode_layers(
    layers: Activations, shown: Stimuli, options: Json, progress: bool
) -> xr.Dataset:
    cells = list(itertools.product(enumerate(layers.values()), enumerate(shown.labels)))
    if not cells:
        return xr.Dataset()
    in_folds = isinstance(next(iter(shown.splits.values()))[0], Fold)
    bank = decoding.grid_of(in_folds, **options)
    labels = (
        range(max(len(feature_splits) for feature_splits in shown.splits.values())),
        list(layers),
        list(shown.labels),
    )
    coords: dict[str, Any] = dict(
        zip((*_DIMS, *GRID), (*labels, bank.rates, bank.decays), strict=True)
    )
    grid = xr.DataArray(np.full(tuple(map(len, coords.values())), np.nan), coords)
    held_out = np.full(grid.shape[:3], np.nan)
    sizes = np.zeros((len(labels[0]), len(labels[2])), int)
    order = by_name(shown.names)
    for (i, x), (j, feature) in tqdm(cells, "decoding", unit=" features", disable=not progress):
        y = shown.labels[feature]
        splits = list[Any](shown.splits[feature])
        if in_folds:
            classes, codes = np.unique_inverse(y)
            decoding.require_memory([x], len(classes), bank)
            accuracies, tested, curves, _ = cross_validation.scores(
                x[order], codes[order], splits, bank
            )
            best = curves.max(axis=-1).reshape(-1, *grid.shape[3:])
        else:
            decoded = [decode(x[a], y[a], x[b], y[b], **options) for a, b in splits]
            accuracies = np.array([result.held_out_accuracy for result in decoded])
            best = np.array([result.grid for result in decoded])
            tested = np.array([len(b) for _, b in splits])
        sizes[: len(splits), j] = tested
        held_out[: len(splits), i, j] = accuracies
        grid.values[: len(splits), i, j] = best
    return xr.Dataset(
        {
            "accuracy": selected_accuracy(grid),
            "held_out_accuracy": (_DIMS, held_out),
            "grid_accuracy": grid,
        },
        {"tested": (("split", "feature"), sizes)},
    )


def _similarities(
    samples: list[np.ndarray], shown: Stimuli, rows: np.ndarray, names: np.ndarray
) -> dict[str, object]:
    """Compares the layers by RSA. `samples` has the model's layers, and then perhaps the
    control's."""
    # One-hot patterns are either alike or a fixed distance apart.
    features = [(x[rows, None] == np.unique(x)).astype("f4") for x in shown.labels.values()]
    (matrix,) = layer_similarity.compare_layers([*samples, *features], ["correlation"], None)
    count = len(names)
    variables: dict[str, object] = {"other_layer": names}
    for start, prefix in zip(range(0, len(samples), count), ("", "untrained_"), strict=False):
        block = slice(start, start + count)
        variables[f"{prefix}similarity"] = ("layer", "other_layer"), matrix[block, block]
        if features:
            variables[f"{prefix}feature_similarity"] = (
                ("layer", "feature"),
                matrix[block, len(samples) :],
            )
        if prefix:
            variables["similarity_to_untrained"] = "layer", np.diagonal(matrix[:count, block])
    return variables
