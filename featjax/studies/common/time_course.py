"""When each feature is enhanced, suppressed and relied on, from a network's snapshots.

Changes are from epoch 0, which sees normalised images as the later epochs do.
"""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from featjax import analysis, plots
from featjax.studies.common import charts, counted, decodings

CAPTION = (
    "The course of training, as means over splits with 95% intervals. Top: each feature's "
    "decodability, and the network's own validation accuracy. Middle: the change from epoch 0, "
    "which unlike the untrained network sees normalised images. Bottom: which feature a readout of "
    "the layer follows where the features conflict, after learning where they agree. A dot is "
    "filled from when the interval stays on one side of no change, or above chance."
)
_EVENTS = {"enhanced": "change", "suppressed": "fall", "relied on": "reliance above chance"}


def _measures(data: xr.Dataset) -> xr.Dataset:
    data = data.isel(trained_on=slice(1, None))
    accuracy = data.snapshot_accuracy.sel(
        scaling=data.attrs["scaling"], layer=data.attrs["headline_layer"], drop=True
    )
    change = accuracy - accuracy.sel(snapshot=0, drop=True)
    measures = {
        "accuracy": accuracy,
        "change": change,
        "fall": -change,
        "reliance": data.snapshot_reliance,
        "reliance above chance": data.snapshot_reliance - data.snapshot_reliance_chance,
    }
    return xr.Dataset(measures).transpose("trained_on", "feature", "snapshot", "split")


def lasting(values: xr.DataArray) -> np.ndarray:
    """Whether the 95% interval is above 0 at each snapshot, and at every later one.

    Asking for all the later ones keeps the chance of a false onset at that of a single test.
    """
    by_snapshot = values.transpose("snapshot", "split").values
    above = [analysis.mean_interval(splits).low > 0 for splits in by_snapshot]
    return np.logical_and.accumulate(above[::-1])[::-1]


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    measures = _measures(data)
    epochs = data.snapshot.values

    def onset(values: xr.DataArray) -> str:
        if values.isnull().all():
            return "not measured"
        return str(next(iter(epochs[lasting(values)]), "not shown"))

    rows = [
        {"trained on": target, "feature": feature}
        | {
            event: onset(measures[name].sel(trained_on=target, feature=feature))
            for event, name in _EVENTS.items()
        }
        for target in measures.trained_on.values
        for feature in measures.feature.values
    ]
    heading = (
        f"The first snapshot's epoch from which each effect at {data.attrs['headline_layer']} "
        f"lasts, by 95% intervals over {counted(data.sizes['split'], 'split')}"
    )
    return {heading: pd.DataFrame(rows)}


def _curve(panel: Axes, values: xr.DataArray, filled: np.ndarray, colour: str) -> None:
    line = plots.mean_curve(panel, values, "snapshot", "split", color=colour)
    faces = np.where(filled, colour, "w").tolist()
    panel.scatter(*line.get_data(), 14, faces, edgecolors=colour, linewidths=0.9, zorder=3)


def figure(data: xr.Dataset) -> Figure:
    measures = _measures(data)
    colours = decodings.feature_colours(data.feature.values)
    columns = measures.sizes["trained_on"]
    drawn, axes = plots.panels(
        3, columns, (max(2.6, 5.4 / columns), 1.8), sharex=True, sharey="row"
    )
    for (top, middle, bottom), target in zip(axes.T, measures.trained_on.values, strict=True):
        of_target = data.sel(trained_on=target)
        (own,) = top.plot(
            data.epoch, of_target.val_accuracy.mean("split"), "k:", label="validation accuracy"
        )
        for feature, colour in colours.items():
            of_feature = measures.sel(trained_on=target, feature=feature)
            changed = lasting(of_feature["change"]) | lasting(of_feature["fall"])
            _curve(top, of_feature["accuracy"], changed, colour)
            _curve(middle, of_feature["change"], changed, colour)
            relied_on = lasting(of_feature["reliance above chance"])
            _curve(bottom, of_feature["reliance"], relied_on, colour)
        decodings.chance_line(top, data.chance)
        middle.axhline(0, color="#777", linewidth=0.7)
        chance = charts.baseline(bottom, of_target.snapshot_reliance_chance.mean().item(), "chance")
        top.set(title=f"trained on {plots.literal(target)}", ylim=(0, 1.04))
        bottom.set(xlabel="epoch", ylim=(-0.04, 1.04))
        bottom.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    labels = f"decoded at {plots.literal(data.attrs['headline_layer'])}", "change", "reliance"
    for panel, label in zip(axes[:, 0], labels, strict=True):
        panel.set_ylabel(label)
    keys = [Line2D([], [], color=x, label=plots.literal(name)) for name, x in colours.items()]
    plots.legend(drawn, [*keys, own, chance])
    decodings.add_title(drawn, data)
    return drawn
