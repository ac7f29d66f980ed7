"""Does the learning rule change which features are suppressed? `rule_families` asks it of AlexNet.

The questions were fixed before any of these networks was decoded. For each family:

1. Does it learn the target, to a validation accuracy above 0.5?
2. At its best epoch, does it suppress each other feature?
3. At the same validation accuracy, does it leave that feature more decodable than backprop does?
4. Or within 0.05 of backprop?

The control for the last two is backprop itself, at a third of its rate.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import optax
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from ml_collections import ConfigDict

import featjax
from featjax import Claim, Job, analysis, claim, datasets, models, plots, require, training
from featjax.studies.common import apart_from, charts, on_cpu
from featjax.studies.common.decodings import effect_text
from featjax.studies.common.families import (
    BACKPROP,
    ChosenFamily,
    check_families,
    choose_families,
    claim_id,
    rates,
)

CONTROL = "slow backprop"
CAPTIONS = {
    "suppression": (
        "Each feature decoded from AlexNet's pool3, before it learns the target and at its best "
        "epoch. Means over splits, with 95% intervals."
    ),
    "matched": (
        "Does the rule change what is suppressed? Left: each family's learning, as means over "
        "splits. Right: each other feature's decodability minus backprop's, when the two first "
        "reach the same validation accuracy, with 95% intervals and a cross for each split. Slow "
        "backprop is the control. Each family has its own rate, and a lower rate alone suppresses "
        "less; to hold it constant, give vision.rates one value."
    ),
}
_SETTLING = (
    "contrastive Hebbian",
    "predictive coding",
    "equilibrium propagation",
    "Hopfield propagation",
)
_SLOWER = 3
_CLASSES = 7
_LAYER = "pool3"
_LEARNED = 0.5
_SAME = 0.05
_GREY = "#999"


@dataclass(frozen=True)
class Bench:
    """One network, dataset and recipe for every family.

    Attributes:
      epochs: by family.
      splits, pilot: those that are tested, and the one that chooses the rates.
    """

    families: Mapping[str, ChosenFamily]
    epochs: Mapping[str, int]
    model: models.AlexNet
    dataset: datasets.Trifeature
    target: str
    renders: int
    rates: list[float]
    init_gain: float
    batch_size: int
    splits: Sequence[int]
    pilot: int
    decoder_epochs: int
    cache: Path

    @classmethod
    def of(cls, config: ConfigDict, cache: Path) -> "Bench":
        names = [*[BACKPROP] * (BACKPROP not in config.families), *config.families]
        families = choose_families("vision.families", names, config.rules)
        families[CONTROL] = families[BACKPROP]
        size = require.integer("vision.size", config.size, 16)
        dataset = datasets.Trifeature(
            size, box=min(0.67 * size, 0.7 * size - 2), period=max(3.0, size / 8)
        )
        usual = require.integer("vision.epochs", config.epochs)
        few = require.integer("vision.settling_epochs", config.settling_epochs)
        pilot = require.integer("vision.pilot_split", config.pilot_split, 0, 1000)
        return cls(
            families=families,
            epochs={name: few if name in _SETTLING else usual for name in families},
            model=models.AlexNet(
                _CLASSES, config.widths, config.stem, config.head_width, pooled=None, dropout=0.0
            ),
            dataset=dataset,
            target=require.choice("vision.target", config.target, dataset.features),
            renders=require.integer("vision.renders", config.renders, maximum=10_000),
            rates=rates("vision.rates", config.rates),
            init_gain=require.positive("vision.init_gain", config.init_gain),
            batch_size=require.integer("vision.batch_size", config.batch_size, 2),
            splits=apart_from([pilot], "vision.splits", config.splits, 1000),
            pilot=pilot,
            decoder_epochs=require.integer("vision.decoder_epochs", config.decoder_epochs),
            cache=cache,
        )

    @property
    def memory_bytes(self) -> float:
        """A split's images, and the layer's activations."""
        return 16 * 3 * self.dataset.size**2 * _CLASSES**3 * self.renders + 4e8

    def jobs(self) -> dict[str, Job]:
        """The first fills the model store, from which the second reads each family's rate."""
        batch = np.zeros((2, self.dataset.size, self.dataset.size, 3), np.uint8), np.zeros(2, int)
        digest = check_families(
            self.families, "Trifeature", self.model, batch, optax.softmax_cross_entropy
        )
        trained = [name for name in self.families if name != CONTROL]
        choosing = featjax.job(self._choosing_accuracy, {"family": trained, "rate": self.rates})
        testing = featjax.job(self._cell, {"family": list(self.families), "split": self.splits})
        workers = None if on_cpu() else 1
        jobs = {"choosing": choosing, "vision": testing}
        return {
            name: replace(job, digest=digest, most_workers=workers) for name, job in jobs.items()
        }

    def _train(self, family: str, rate: float, split: int) -> training.Classifier:
        """Without weight decay, which would suppress most where a rule's updates are weakest."""
        chosen = self.families[family]
        epochs = self.epochs[family]
        train, val, _ = self.dataset.split(self.target, split, renders=self.renders)
        return training.train_classifier(
            self.model,
            (train, train.labels[self.target]),
            (val, val.labels[self.target]),
            rule=chosen.rule,
            optimizer=chosen.optimizer(optax.adam) if chosen.frozen else None,
            epochs=epochs,
            learning_rate=rate,
            weight_decay=0,
            init_gain=self.init_gain,
            batch_size=self.batch_size,
            seed=split,
            snapshots=range(epochs + 1) if split != self.pilot else (),
            cache_dir=self.cache,
            progress=False,
        )

    def _choosing_accuracy(self, family: str, rate: float) -> dict[str, float]:
        history = self._train(family, rate, self.pilot).history
        return {"accuracy": history.val_accuracy.fillna(0).max().item()}

    def _rate(self, family: str) -> float:
        if family == CONTROL:
            return self._rate(BACKPROP) / _SLOWER
        return max(self.rates, key=lambda x: self._choosing_accuracy(family, x)["accuracy"])

    def _course(self, family: str, split: int) -> tuple[training.Classifier, np.ndarray]:
        """The classifier, and its validation accuracy from epoch 0."""
        trained = self._train(family, self._rate(family), split)
        val = self.dataset.split(self.target, split, renders=self.renders).val
        answers = trained.classes[trained.snapshots[0].logits(val).argmax(axis=1)]
        return trained, np.r_[
            np.mean(answers == val.labels[self.target]), trained.history.val_accuracy
        ]

    def _decoded(self, network: training.Network, split: int) -> xr.DataArray:
        decoder = {
            "learning_rates": (0.003, 0.03, 0.3),
            "weight_decays": (0.0,),
            "epochs": self.decoder_epochs,
            "scale": True,
        }
        probed = featjax.probe(
            network,
            self.dataset,
            layers=_LAYER,
            untrained=False,
            cues=(),
            splits=[split],
            renders=self.renders,
            decoder=decoder,
        )
        return probed.held_out_accuracy.squeeze(["split", "layer"]).reset_coords(drop=True)

    def _cell(self, family: str, split: int) -> xr.Dataset:
        trained, accuracy = self._course(family, split)
        reference, reference_accuracy = (
            (trained, accuracy) if family == BACKPROP else self._course(BACKPROP, split)
        )
        classifiers = {BACKPROP: reference, family: trained}
        level = min(np.nanmax(accuracy), np.nanmax(reference_accuracy))
        epoch = first_reached(accuracy, level)
        reference_epoch = first_reached(reference_accuracy, level)
        missing = xr.DataArray(np.nan, {"feature": list(self.dataset.features)}, ["feature"])

        @functools.cache  # The matched epoch is often the best one.
        def decoded(name: str, epoch: int) -> xr.DataArray:
            return self._decoded(classifiers[name].snapshots[epoch], split)

        def decoded_at(name: str, epoch: float) -> xr.DataArray:
            if not classifiers[name].epoch:
                return missing
            return interpolated(functools.partial(decoded, name), epoch)

        longest = np.arange(max(self.epochs.values()) + 1)
        history = trained.history.sel(epoch=max(trained.epoch, 1))
        results = {
            "untrained": decoded_at(family, 0),
            "decodability": decoded_at(family, trained.epoch),
            "matched_decodability": decoded_at(family, epoch),
            "reference_decodability": decoded_at(BACKPROP, reference_epoch),
            "matched_accuracy": level,
            "matched_epoch": epoch,
            "reference_epoch": reference_epoch,
            "rate": self._rate(family),
            "accuracy": history.val_accuracy.item(),
            "train_accuracy": history.train_accuracy.item(),
            "unsettled": float(history.get("unsettled", 0)),
            "learning": xr.DataArray(accuracy, {"epoch": range(len(accuracy))}).reindex(
                epoch=longest
            ),
        }
        return xr.Dataset(results).astype(np.float32)


def first_reached(accuracy: np.ndarray, level: float) -> float:
    """The epoch at which the line through these accuracies, from epoch 0, first reaches `level`."""
    after = int(np.argmax(accuracy >= level))
    if not after:
        return 0.0
    return after - (accuracy[after] - level) / (accuracy[after] - accuracy[after - 1])


def interpolated(at: Callable[[int], xr.DataArray], epoch: float) -> xr.DataArray:
    """A measure between two epochs, on the line through its values at those."""
    before, share = divmod(epoch, 1)
    start = at(int(before))
    return start + share * (at(int(before) + 1) - start) if share else start


def change_if_learned(data: xr.Dataset) -> xr.DataArray:
    """A network that collapses loses every feature, which is not suppression."""
    return (data.vision_decodability - data.vision_untrained).where(data.vision_accuracy > _LEARNED)


def _matched_difference(data: xr.Dataset) -> xr.DataArray:
    difference = data.vision_matched_decodability - data.vision_reference_decodability
    return difference.where(data.vision_matched_accuracy > _LEARNED)


def _is_matched(data: xr.Dataset) -> bool:
    """Older runs trained another network, and kept only its last step."""
    return "vision_matched_accuracy" in data


def _others(data: xr.Dataset) -> list[str]:
    return [x for x in data.vision_feature.values.tolist() if x != data.attrs["vision_target"]]


def claims(data: xr.Dataset) -> list[Claim]:
    return [x for family in data.vision_family.values.tolist() for x in _of_family(data, family)]


def _of_family(data: xr.Dataset, family: str) -> list[Claim]:
    data = data.sel(vision_family=family)
    target = data.attrs["vision_target"]
    judged = [
        claim(
            claim_id(family, f"learns_{target}"),
            "Trifeature",
            f"{family[0].upper()}{family[1:]} learns {target}, as the next claims assume",
            "its validation accuracy",
            data.vision_accuracy,
            above=_LEARNED,
        )
    ]
    for feature in _others(data):
        judged.append(
            claim(
                claim_id(family, f"suppresses_{feature}"),
                "Trifeature",
                f"Learning {target} by {family} suppresses {feature}",
                "its decodability, minus the untrained network's, in the splits that it learns,",
                change_if_learned(data).sel(vision_feature=feature),
                below=0,
            )
        )
        if family == BACKPROP or not _is_matched(data):
            continue
        difference = _matched_difference(data).sel(vision_feature=feature)
        when = f"At the same validation accuracy, {family} leaves {feature}"
        measure = "its decodability, minus backprop's, in the splits that both learn,"
        judged += [
            claim(
                claim_id(family, f"spares_{feature}"),
                "Trifeature",
                f"{when} more decodable than backprop does",
                measure,
                difference,
                above=0,
            ),
            claim(
                claim_id(family, f"has_backprops_{feature}"),
                "Trifeature",
                f"{when} about as decodable as backprop does",
                measure,
                difference,
                within=_SAME,
            ),
        ]
    return judged


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    def means(*names: str) -> dict[str, list[str]]:
        present = {x.replace("_", " "): data[f"vision_{x}"] for x in names if f"vision_{x}" in data}
        return {
            key: list(map(plots.number_text, x.mean("vision_split").values))
            for key, x in present.items()
        }

    def effects(heading: str, values: xr.DataArray) -> dict[str, list[str]]:
        by_feature = values.transpose("vision_feature", "vision_family", "vision_split")
        return {
            heading.format(feature): [
                effect_text(analysis.mean_interval(x)) for x in by_feature.loc[feature].values
            ]
            for feature in _others(data)
        }

    names = {"family": data.vision_family.values}
    learning = means("rate", "train_accuracy", "accuracy", "unsettled")
    shown = {
        "Trifeature": pd.DataFrame(
            names | learning | effects("change in {}", change_if_learned(data))
        )
    }
    if _is_matched(data):
        when = means("matched_accuracy", "matched_epoch", "reference_epoch")
        rows = pd.DataFrame(
            names | when | effects("{}, minus backprop's", _matched_difference(data))
        )
        shown["Trifeature, at matched accuracy"] = rows[rows["family"] != BACKPROP]
    return shown


def figures(data: xr.Dataset) -> dict[str, Figure]:
    drawn = {"suppression": _suppression_figure(data)}
    return drawn | ({"matched": _matched_figure(data)} if _is_matched(data) else {})


def _colours(data: xr.Dataset) -> dict[str, str]:
    return dict(zip(data.vision_family.values.tolist(), plots.COLOURS * 3, strict=False))


def _suppression_figure(data: xr.Dataset) -> Figure:
    before = data.vision_untrained[:1].assign_coords(vision_family=["untrained"])
    values = xr.concat([before, data.vision_decodability], "vision_family")
    kinds = {"untrained": _GREY} | _colours(data)
    figure, ((panel,),) = plots.panels(1, 1, (max(6.4, 1.4 * len(kinds)), 2.6))
    features = [x if x in _others(data) else f"{x} (target)" for x in data.vision_feature.values]
    estimates = plots.intervals(values.transpose("vision_feature", ...), "vision_split")
    charts.grouped_bars(panel, estimates, features, kinds)
    panel.axhline(1 / _CLASSES, color="#777", linestyle="--", linewidth=0.9)
    panel.set_ylabel("decoding accuracy")
    return figure


def _matched_figure(data: xr.Dataset) -> Figure:
    figure, ((left, *panels),) = plots.panels(1, 1 + len(_others(data)), (3.1, 2.5))
    colours = _colours(data)
    learning = data.vision_learning.mean("vision_split")
    keys = [
        left.plot(data.vision_epoch, learning.loc[name], color=colour, label=name)[0]
        for name, colour in colours.items()
    ]
    left.set(xlabel="epoch", ylabel="validation accuracy", ylim=(0, 1))
    differences = _matched_difference(data).drop_sel(vision_family=BACKPROP)
    row_colours = [colours[name] for name in differences.vision_family.values]
    rows = np.arange(len(row_colours))
    for panel, feature in zip(panels, _others(data), strict=True):
        panel.sharex(panels[0])
        by_split = differences.sel(vision_feature=feature)
        mean, low, high = plots.intervals(by_split, "vision_split")
        panel.axvline(0, color=colours[BACKPROP], linewidth=0.7)
        panel.plot(by_split.values, rows + 0.25, "x", color=_GREY, markersize=3)
        panel.hlines(rows, low, high, row_colours)
        panel.scatter(mean, rows, 18, row_colours, zorder=3)
        panel.set(xlabel=f"{feature}, minus backprop's", ylim=(len(rows) - 0.4, -0.6))
        panel.set_yticks(
            rows, differences.vision_family.values if panel is panels[0] else [""] * len(rows)
        )
    plots.legend(figure, keys)
    return figure
