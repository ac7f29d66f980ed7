"""Figures S1, S2, S4, S6, S7 and S9, the theory and the autoencoder."""

from typing import Any

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from featjax.plots import style
from featjax.plots.charts import labelled_matrix, legend
from featjax.studies.linear import null_plots, nulls, plots

CAPTIONS = {
    **null_plots.CAPTIONS,
    "modes": (
        "The task's input-output correlation and its SVD (Fig. S1). Of a large task, evenly spaced "
        "rows and columns and the strongest modes are shown."
    ),
    "decoupling": (
        "Both layers in the modes' basis, from a diagonal start (Fig. S2), for the first seed and "
        "the strongest modes. A black square has diverged."
    ),
    "orthonormal_inputs": (
        "The named rules with a randomly rotated input code (Fig. S4), one line for each seed. "
        "Dashed lines are the first seed with the original inputs."
    ),
    "large_weights": "The named rules from large weights (Fig. S6), one line for each seed.",
    "illusions": (
        "The activation of properties that the item lacks, and each level's share of it "
        "(Fig. S7), for the first seed."
    ),
    "update_norms": (
        "Update norms, summed over every epoch so far (Fig. S9), for the first seed: along γ at "
        "η = 0 above, and along η at γ = 0 below."
    ),
    "theory": (
        "Left: gradient descent and its closed form, for the first seed; the closed form needs "
        "whitened inputs. Right: the share of an autoencoder's hidden activity that feedback of "
        "γ = −1 leaves (section 1.5), one point for each seed."
    ),
}


def figures(data: xr.Dataset) -> dict[str, Figure]:
    return {
        "modes": _modes(data),
        **null_plots.figures(data, data.sel(condition="standard"), nulls.HALLMARKS),
        "decoupling": _decoupling(data),
        "orthonormal_inputs": _orthonormal(data),
        "large_weights": _large(data),
        "illusions": _illusions(data),
        "update_norms": _update_norms(data),
        "theory": _theory(data),
    }


def _modes(data: xr.Dataset) -> Figure:
    features, inputs, modes = (data[dim].values for dim in ("property", "input", "mode"))
    panels = [
        ("Σ = Y Xᵀ", data.correlation.values, features, inputs, "property", "input"),
        ("U", data.u.values, features, modes, "property", "mode"),
        ("S", np.diag(data.s.values), modes, modes, "mode", "mode"),
        ("Vᵀ", data.v.values.T, modes, inputs, "mode", "input"),
    ]
    widths = [max(matrix.shape[1], 4) for _, matrix, *_ in panels]
    figure, axes = style.panels(1, 4, (3.0, 4.2), width_ratios=widths)
    for panel, (title, matrix, rows, columns, y, x) in zip(axes[0], panels, strict=True):
        image = labelled_matrix(panel, matrix, rows, columns)
        panel.set(title=title, xlabel=x, ylabel=y)
        figure.colorbar(image, ax=panel, location="bottom", shrink=0.9, aspect=14)
    return figure


def _decoupling(data: xr.Dataset) -> Figure:
    weights = data.decoupling_weights.isel(seed=0).isel(decoupling_eta=slice(None, None, -1))
    gammas = weights.decoupling_gamma.values
    rows = [f"η = {style.signed(eta)}" for eta in weights.decoupling_eta.values]
    figure, axes = style.panels(2, len(gammas), (3.7, 0.55 * len(rows) + 0.5))
    for (layer, column), panel in np.ndenumerate(axes):
        matrices = weights.isel(layer=layer, decoupling_gamma=column).values
        image = plots.mosaic(panel, matrices, rows, weights.snapshot.values)
        panel.set_title(f"$\\bar{{W}}_{layer + 1}$, γ = {style.signed(gammas[column])}")
    plots.mosaic_bar(figure, image, axes, "weight")
    return figure


def _orthonormal(data: xr.Dataset) -> Figure:
    rotated, original = data.sel(condition="orthonormal"), data.sel(condition="standard", seed=0)
    figure, axes = plots.rule_curves(
        data, rotated.error, rotated.level_strength, data.attrs["epochs"]
    )
    dashed: dict[str, Any] = {"linestyle": (0, (3, 3)), "linewidth": 1.0}
    for (top, bottom), rule in zip(axes.T, data.rule.values, strict=True):
        top.plot(data.epoch, original.error.sel(rule=rule), color="#D55E00", **dashed)
        bottom.plot(data.epoch, original.level_strength.sel(rule=rule), color="k", **dashed)
    key = Line2D([], [], color="k", label="original inputs", **dashed)
    legend(figure, [*plots.level_handles(data), key])
    return figure


def _large(data: xr.Dataset) -> Figure:
    large = data.sel(condition="large")
    figure, axes = plots.rule_curves(data, large.error, large.level_strength, data.attrs["epochs"])
    # Most rules learn within a few hundred epochs from here, and one may take thousands.
    axes[1, 0].set(xscale="log", xlim=(0.999 * data.epoch.values[1], data.attrs["epochs"]))
    legend(figure, plots.level_handles(data))
    return figure


def _illusions(data: xr.Dataset) -> Figure:
    rules, probes = data.illusion_rule.values, data.probe.values
    figure, axes = style.panels(len(rules), len(probes), (3.2, 1.9), sharex=True, sharey=True)
    times = data.learning_time.sel(condition="standard", rule=rules)
    item = style.literal(data.attrs["illusion_item"])
    for (row, column), panel in np.ndenumerate(axes):
        chosen = {"illusion_rule": row, "probe": column, "seed": 0}
        panel.axhline(0, color="#bbb", linewidth=0.6)
        plots.level_curves(panel, data.illusion_share.isel(chosen), linewidth=1.0)
        panel.plot(data.epoch, data.illusion_activation.isel(chosen), color="k", linewidth=1.8)
        plots.mark_if_diverged(panel, data.illusion_activation.isel(chosen))
        plots.epoch_axis(panel, plots.shown_until(times, data.attrs["epochs"]))
        panel.set_ylabel(f"{rules[row]}\nactivation")
        panel.set_title(f"{item}: {style.literal(probes[column])}" if row == 0 else "")
        panel.label_outer()
    shares = [
        Line2D([], [], color=plots.level_colour(i), label=f"level {i + 1}")
        for i in range(data.sizes["level"])
    ]
    legend(figure, [Line2D([], [], color="k", linewidth=1.8, label="all modes"), *shares])
    return figure


def _update_norms(data: xr.Dataset) -> Figure:
    terms = [
        (1, "contrastive", "ΔW₁, contrastive"),
        (1, "hebbian", "ΔW₁, Hebbian"),
        (1, "total", "ΔW₁"),
        (2, "total", "ΔW₂"),
    ]
    figure, axes = style.panels(2, len(terms), (2.7, 2.2), sharex=True, sharey="row")
    sweeps = [
        ("gamma", "γ", data.update_norm_by_gamma),
        ("eta", "η", data.update_norm_by_eta[:, 0]),
    ]
    for panels, (dim, symbol, norms) in zip(axes, sweeps, strict=True):
        values = norms[dim].values
        for panel, (layer, term, title) in zip(panels, terms, strict=True):
            for value in values:
                curve = norms.sel({dim: value, "layer": layer, "term": term})
                label = f"{symbol} = {style.signed(value)}"
                panel.plot(data.epoch, curve, color=_signed_colour(value, values), label=label)
            panel.set_title(title)
            plots.epoch_axis(panel, data.attrs["epochs"])
            panel.label_outer()
        panels[0].set_ylabel("summed update norm")
        panels[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
    # Anti-Hebbian and contrastive updates keep cancelling, so their sums dwarf the others.
    axes[1, 0].set_yscale("symlog", linthresh=1, linscale=0.3)
    axes[1, 0].set_ylim(bottom=0)
    return figure


def _signed_colour(value: float, values: np.ndarray) -> tuple[float, ...]:
    """Blues below zero and oranges above it, darker with rank; black at zero."""
    if value == 0:
        return 0.0, 0.0, 0.0
    side = np.abs(values[values * value > 0])
    colours = matplotlib.colormaps["Blues" if value < 0 else "Oranges"]
    return colours(0.2 + 0.65 * np.mean(side <= abs(value)))


def _theory(data: xr.Dataset) -> Figure:
    figure, ((left, right),) = style.panels(1, 2, (4.0, 2.8), width_ratios=(3, 2))
    descent = data.sel(condition="standard", rule="gradient descent")
    plots.level_curves(left, descent.level_strength.isel(seed=0), linewidth=2.4)
    left.plot(data.epoch, data.theory_level_strength.isel(seed=0), "k--", linewidth=0.9)
    plots.epoch_axis(left, plots.shown_until(descent.learning_time, data.attrs["epochs"]))
    plots.limit_strength(left, data)
    left.set(title="Gradient descent and theory", ylabel="mode strength")

    residual = data.autoencoder_residual.clip(min=1e-17)
    for x, values in enumerate(residual.values):
        right.plot(np.full(len(values), x), values, "o", color="k", alpha=0.5, markersize=4)
    right.set_xticks([0, 1], [name.replace(" ", "\n") for name in residual.autoencoder_rule.values])
    right.set(yscale="log", ylim=(1e-17, 10), xlim=(-0.6, 1.6), title="Autoencoder")
    right.set(xlabel="trained by", ylabel="hidden activity left at γ = −1")
    key = Line2D([], [], color="k", linestyle="--", linewidth=0.9, label="theory")
    legend(figure, [*plots.level_handles(data), key])
    return figure
