"""`featjax probe`."""

from argparse import Namespace
from pathlib import Path

import featjax
from featjax.base.checks import InputError
from featjax.cli import inputs, output
from featjax.datasets.catalogue import names_code
from featjax.files.outputs import Outputs
from featjax.models import Preprocessing

# A sixth of the paper's grid, which is enough for scaled activations.
_DECODERS = {"learning_rates": (1e-3, 1e-2, 1e-1), "weight_decays": (0.0, 1e-3)}
_RENDERS = {"trifeature": 2, "navon": 3}
# As many as train in those splits of Trifeature.
_IMAGES = 686
_COLUMNS = {
    "held_out_accuracy": "held_out",
    "untrained_held_out_accuracy": "untrained",
    "majority": "majority",
    "reliance": "reliance",
    "untrained_reliance": "untrained_reliance",
    "reliance_chance": "reliance_chance",
    "feature_similarity": "rsa",
    "untrained_feature_similarity": "untrained_rsa",
    "similarity_to_untrained": "rsa_to_untrained",
}


def main(options: Namespace) -> None:
    folder = Path(options.out).expanduser()
    dataset = options.images
    renders = options.renders
    table, figure, whole = (folder / f"layers{ending}" for ending in (".csv", ".png", ".nc"))
    output.refuse_inputs("--out", [table], [*filter(None, [options.labels])])
    outputs = Outputs("probe", {}, (table, figure, whole))
    splits = options.splits
    decoder = {"epochs": options.epochs}
    if dataset not in _RENDERS and not names_code(dataset):
        layout = {key: getattr(options, key) for key in ("separator", "encoding", "sheet", "names")}
        layout["groups"] = False if options.groups == "none" else options.groups
        if Path(dataset).expanduser().is_file():
            dataset = featjax.datasets.read_texts(dataset, options.labels, **layout)
        else:
            layout["white"] = options.white
            dataset = featjax.datasets.read_images(dataset, options.labels, **layout)
        inputs.say(f"{options.images}: {dataset!r}")
        if folder.resolve().is_relative_to(Path(options.images).expanduser().resolve()):
            raise InputError("--out lies among the images, where its figure would pass for one.")
    elif options.labels or options.groups:
        raise InputError(f"Labels are for a folder. For one called {dataset}, write ./{dataset}.")
    else:
        renders = _RENDERS.get(dataset) if renders is None else renders
        if names_code(dataset):
            size = None if options.mean else options.size
            dataset = featjax.datasets.image_dataset(dataset, size=size, images=_IMAGES)
        splits = 3 if splits is None else splits
        decoder = decoder | _DECODERS
    passed = (
        "layers",
        "pool",
        "size",
        "hold_out",
        "template",
        "tokens",
        "standardize",
        "batch_size",
        "seed",
        "balance",
    )
    data = featjax.probe(
        options.model,
        dataset,
        **{name: getattr(options, name) for name in passed},
        untrained={None: True, "none": False}.get(options.untrained, options.untrained),
        cues=() if list(options.cues or ()) == ["none"] else options.cues,
        preprocessing=_preprocessing(options),
        renders=renders,
        splits=5 if splits is None else splits,
        decoder=decoder,
        save=folder,
        progress=True,
    )
    shown = data[[name for name in _COLUMNS if name in data]]
    if "split" in shown.dims:  # Decoders are tested on folds of unequal sizes.
        decoded = shown[[name for name in shown if "accuracy" in str(name)]].drop_vars("tested")
        shown = shown.mean("split").assign(decoded.weighted(data.tested).mean("split"))
    dims = [dim for dim in ("feature", "layer") if dim in shown.dims]
    for name in "model", "architecture", "commit", "preprocessing", "template", "pooling":
        if data.attrs.get(name):
            print(output.printable(f"{name.capitalize()}: {data.attrs[name]}"))
    if "untrained_similarity" not in data:
        print("There is no untrained control; --untrained names one.")
    contents = {whole: output.dataset_file(data)}
    contents[figure] = output.plot_file(figure, lambda: featjax.plots.by_layer(data))
    if "units" in data.attrs:
        print(f"Accuracies are over {data.attrs['units']}.")
    if "reliance" in data:
        print("Reliance is the share of a readout's answers that follow a feature in a conflict.")
    if dims:
        rows = shown.to_dataframe(dims).rename(columns=_COLUMNS).reset_index()
        print()
        output.show(rows, names=len(dims))
        contents[table] = output.table_file(table, rows)
    outputs.write(contents)
    print(f"\nWrote {figure} and more beside it. To test the layers against people or brains:")
    print(f"  featjax evaluate {folder} --data=FILES")


def _preprocessing(options: Namespace) -> Preprocessing | None:
    if not (options.mean or options.std or options.resize):
        return None
    if not (options.mean and options.std and options.size):
        raise InputError("Your own preprocessing needs --mean, --std and --size.")
    return Preprocessing(options.size, options.resize, mean=options.mean, std=options.std)
