"""The supplement's statements about the named rules. Every interval is over seeds."""

import pandas as pd
import xarray as xr

from featjax import Claim, claim
from featjax.studies.linear import criteria, nulls

_DESCENT, _PREDICTIVE = "gradient descent", "quasi-predictive coding"
# Two times agree within this share of one of them.
_CLOSE = 0.05


def claims(data: xr.Dataset) -> list[Claim]:
    if not nulls.on_papers_task(data):
        return nulls.findings(data, data.sel(condition="standard"), {_DESCENT: "Gradient descent"})
    return [*_modes(data), *_large_weights(data), *_illusions(data), *_mechanisms(data)]


def tables(data: xr.Dataset) -> dict[str, pd.DataFrame]:
    return nulls.table(data, data.sel(condition="standard"), nulls.HALLMARKS)


def _mismatch(onset: xr.DataArray, reference: xr.DataArray) -> xr.DataArray:
    """The relative difference of onsets, by seed. One that only one side reaches counts as 1."""
    gap = abs(onset - reference) / reference.clip(min=1)
    gap = gap.where(onset.isnull() == reference.isnull(), 1.0)
    return gap.mean([dim for dim in gap.dims if dim != "seed"])


def _modes(data: xr.Dataset) -> list[Claim]:
    def diagonal(off_diagonal: xr.DataArray) -> xr.DataArray:
        worst = off_diagonal.max(["snapshot", "layer"], skipna=False)
        return (worst < 0.1).mean(["decoupling_gamma", "decoupling_eta"])

    measure = "the share of rules that keep 90% of both layers' squared norm on the diagonal"
    onset = data.onset.sel(condition="standard")
    predicted = data.theory_level_strength.notnull().any(["epoch", "level"])
    return [
        claim(
            "modes_stay_decoupled",
            "Fig. S2",
            "From a decoupled start, most rules keep the modes approximately decoupled",
            f"{measure}, counting only the modes' own hidden directions,",
            diagonal(data.decoupling_coupling),
            above=0.5,
        ),
        claim(
            "weights_stay_diagonal",
            "Fig. S2",
            "They also keep each mode in the hidden direction in which it began",
            f"{measure}, counting the whole hidden layer,",
            diagonal(data.decoupling_drift),
            above=0.5,
        ),
        claim(
            "orthonormal_inputs_change_nothing",
            "Fig. S4",
            "An orthonormal input code leaves learning unchanged",
            "the mean relative change of the named rules' onsets",
            _mismatch(data.onset.sel(condition="orthonormal"), onset),
            below=_CLOSE,
        ),
        claim(
            "theory_predicts_gradient_descent",
            "Saxe et al. (2019)",
            "With whitened inputs, the closed form predicts gradient descent",
            "the mean relative error of its onsets",
            _mismatch(data.theory_onset, onset.sel(rule=_DESCENT)).where(predicted),
            below=_CLOSE,
        ),
    ]


def _large_weights(data: xr.Dataset) -> list[Claim]:
    large = data.sel(condition="large")
    anti, bounds = large.sel(rule="strong anti-Hebbian"), criteria.bounds(data)
    kept = [
        claim(
            f"anti_hebbian_keeps_{name}",
            "Fig. S6",
            f"From large weights, strong anti-Hebbian learning keeps the {name}",
            f"its {name}",
            anti[name],
            above=bounds[name],
        )
        for name in ("lag", "illusion")
    ]
    return [
        claim(
            "large_weights_remove_hallmarks",
            "Fig. S6",
            "From large weights, gradient descent shows no hallmark",
            "the number that it shows",
            criteria.count(large).sel(rule=_DESCENT),
            below=0.5,
        ),
        *kept,
        claim(
            "large_weights_remove_stages",
            "Fig. S6",
            "From large weights, no rule shows stage-like transitions",
            "the most plateaus of any named rule",
            large.plateaus.max("rule"),
            below=0.5,
        ),
    ]


def _illusions(data: xr.Dataset) -> list[Claim]:
    activation = data.illusion_activation
    peak = activation.max("epoch", skipna=False)
    ends = activation.isel(epoch=[0, -1]).max("epoch", skipna=False)
    broadest = peak.isel(probe=0)
    return [
        claim(
            "illusions_rise_and_fall",
            "Fig. S7",
            "Under gradient descent, properties that an item lacks rise and then fall",
            "the least height of a peak above both ends of its curve",
            (peak - ends).sel(illusion_rule=_DESCENT).min("probe", skipna=False),
            above=0.1,
        ),
        claim(
            "predictive_coding_weakens_broad_illusions",
            "Fig. S7",
            "Quasi-predictive coding weakens the illusion of the broadest property",
            "its peak, less gradient descent's,",
            broadest.sel(illusion_rule=_PREDICTIVE) - broadest.sel(illusion_rule=_DESCENT),
            below=0,
        ),
    ]


def _mechanisms(data: xr.Dataset) -> list[Claim]:
    strongest = data.update_norm_by_eta.isel(eta=-1, epoch=-1).sel(layer=1)
    excess = strongest.sel(term="hebbian") - strongest.sel(term="contrastive")
    residual = data.autoencoder_residual
    measure = "the share of hidden activity left"
    return [
        claim(
            "strong_hebbian_dominates_first_layer",
            "Fig. S9",
            "Strong Hebbian updates dominate the first layer",
            f"their summed norm at η = {float(strongest.eta):g}, less the contrastive updates',",
            excess.where(strongest.eta > 0),
            above=0,
        ),
        claim(
            "feedback_cancels_minimum_norm_autoencoder",
            "Section 1.5",
            "γ = −1 cancels an autoencoder's hidden activity, given the minimum-norm weights "
            "that gradient descent learns",
            measure,
            residual.sel(autoencoder_rule=_DESCENT),
            below=0.01,
        ),
        claim(
            "feedback_cancels_own_autoencoder",
            "Section 1.5",
            "γ = −1 cancels the hidden activity of an autoencoder that it trained itself",
            measure,
            residual.sel(autoencoder_rule=_PREDICTIVE),
            below=0.01,
        ),
    ]
