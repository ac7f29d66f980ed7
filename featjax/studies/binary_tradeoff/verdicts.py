"""The statements of section 4.3. Every interval is over seeds."""

import xarray as xr

from featjax import Claim, claim

_DECODERS = {"paper": "the paper's decoder", "converged": "a converged decoder"}


def claims(data: xr.Dataset) -> list[Claim]:
    decoding = [entry for decoder in _DECODERS for entry in _decoding(data, decoder)]
    return [*_reliance(data), *decoding]


def _at(values: xr.DataArray, easy: float) -> xr.DataArray:
    """NaN if the run lacks this predictivity."""
    return values.reindex(easy=[easy]).squeeze("easy", drop=True)


def _fall(values: xr.DataArray) -> xr.DataArray:
    return _at(values, 0.5) - _at(values, 1.0)


def _reliance(data: xr.Dataset) -> list[Claim]:
    preference = data.reliance.sel(feature="easy") - data.reliance.sel(feature="hard")
    easy, hard = (data.dynamics_reliance.sel(feature=name) for name in ("easy", "hard"))
    # The peak of the other seeds' mean curve: a seed's own noise must not choose its step.
    peak = {"step": (easy.sum("seed") - easy.fillna(0)).argmax("step")}
    return [
        claim(
            "hard_used_when_easy_is_unpredictive",
            "Fig. 6",
            "The network relies on the hard feature when the easy one is unpredictive",
            "reliance on easy less reliance on hard, at an easy predictivity of 0.5,",
            _at(preference, 0.5),
            below=0,
        ),
        claim(
            "easy_displaces_hard",
            "Fig. 6",
            "As the easy feature grows more predictive, the hard one is used less",
            "the fall in reliance on the hard feature from an easy predictivity of 0.5 to 1",
            _fall(data.reliance.sel(feature="hard")),
            above=0,
        ),
        claim(
            "early_switch",
            "Fig. 6",
            "The network prefers the easy feature while it is still the less predictive",
            "reliance on easy less reliance on hard, at an easy predictivity of 0.8,",
            _at(preference.where(data.easy < data.attrs["hard"]), 0.8),
            above=0,
        ),
        claim(
            "easy_learned_first",
            "Fig. A.9",
            "A weakly predictive easy feature is learned first",
            "when reliance on it peaks, that reliance less the hard feature's",
            (easy - hard).isel(peak),
            above=0,
        ),
        claim(
            "easy_use_declines",
            "Fig. A.9",
            "Use of the easy feature declines as the hard one is learned",
            "the fall in reliance on it from its peak to the end",
            easy.isel(peak) - easy.isel(step=-1),
            above=0.05,
        ),
    ]


def _decoding(data: xr.Dataset, decoder: str) -> list[Claim]:
    own, by = data.sel(decoder=decoder), f"By {_DECODERS[decoder]},"
    easy, hard, easy_input, hard_input = (
        own.decodability.sel(target=t) for t in data.target.values
    )
    untrained = own.dynamics_decodability.isel(step=0)
    linear, nonlinear = (own.hard_decodability.sel(form=form) for form in ("linear", "nonlinear"))
    return [
        claim(
            f"untrained_favours_easy_{decoder}",
            "Fig. A.9",
            f"{by} the easy feature is the more decodable before training",
            "its accuracy less the hard feature's",
            untrained.sel(target="easy") - untrained.sel(target="hard"),
            above=0,
        ),
        claim(
            f"unused_easy_stays_decodable_{decoder}",
            "Fig. 6",
            f"{by} an unused easy feature is more decodable than an unused hard one",
            "its accuracy at an easy predictivity of 0.5, less the hard feature's at 1,",
            _at(easy, 0.5) - _at(hard, 1.0),
            above=0,
        ),
        claim(
            f"unused_hard_is_lost_{decoder}",
            "Fig. 6",
            f"{by} the hard feature cannot be decoded reliably when it is unused",
            "its accuracy at an easy predictivity of 1",
            _at(hard, 1.0),
            below=0.6,
        ),
        claim(
            f"easy_input_stays_decodable_{decoder}",
            "Fig. 6",
            f"{by} one input of the unused easy feature can still be decoded",
            "its accuracy at an easy predictivity of 0.5, less the majority baseline (0.75),",
            _at(easy_input - data.majority.sel(target="easy input"), 0.5),
            above=0,
        ),
        claim(
            f"hard_input_stays_decodable_{decoder}",
            "Fig. 6",
            f"{by} one input of the unused hard feature stays about 80% decodable",
            "its accuracy at an easy predictivity of 1",
            _at(hard_input, 1.0),
            above=0.75,
        ),
        claim(
            f"nonlinear_cannot_recover_hard_{decoder}",
            "Fig. A.10",
            f"{by} even nonlinear decoding of the hard feature declines drastically",
            "its fall from an easy predictivity of 0.5 to 1",
            _fall(nonlinear),
            above=0.2,
        ),
        claim(
            f"nonlinear_advantage_is_small_{decoder}",
            "Fig. A.10",
            f"{by} a hidden layer adds little",
            "nonlinear less linear accuracy, averaged over predictivities,",
            (nonlinear - linear).mean("easy"),
            below=0.1,
        ),
    ]
