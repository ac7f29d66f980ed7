"""How often each test rejects a true null, and how often it finds a real effect.

python -m benchmarks.calibration [STUDIES [NAME ...]]

Each null has everything but the effect: a signal that subjects share, a confound, or drift in time.
Every simulated study goes through the public call, with its defaults but for fewer resamples.
"""

import functools
import itertools
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import scipy.signal
import xarray as xr
from scipy.spatial.distance import pdist

import featjax
from featjax import analysis

Rng = np.random.Generator
# It takes a generator, the size of the effect, and its case. It gives a rejection, or a score.
Study = Callable[..., float]
STUDIES: dict[str, tuple[Study, float, float, list[tuple[Any, ...]]]] = {}
SUBJECTS, STIMULI = 12, 30
evaluate = functools.partial(analysis.evaluate, resamples=200)


def study(effect: float, *cases: Iterable[Any], share: float = 1) -> Callable[[Study], Study]:
    """Lists a study, to run with no effect and with `effect`, and a `share` as often as usual."""

    def listed(function: Study) -> Study:
        STUDIES[function.__name__] = function, effect, share, list(itertools.product(*cases))
        return function

    return listed


@study(1.5, ("normal", "exponential", "log-normal"), (3, 5, 10), share=10)
def seeds(rng: Rng, effect: float, kind: str, count: int) -> bool:
    """The effect is in SDs. Any verdict at the true mean is wrong."""
    kinds: dict[str, tuple[Callable[..., np.ndarray], float, float]] = {
        "normal": (rng.normal, 0, 1),
        "exponential": (rng.exponential, 1, 1),
        "log-normal": (rng.lognormal, np.exp(0.5), np.sqrt(np.e * (np.e - 1))),
    }
    draw, mean, deviation = kinds[kind]
    found = featjax.claim("a", "", "It is", "it", draw(size=count), above=mean - effect * deviation)
    return found.verdict == "holds" if effect else found.verdict != "inconclusive"


@study(0.5, (0.8, 0.95), (3, 5, 10), share=10)
def saturated(rng: Rng, effect: float, rate: float, count: int) -> bool:
    """A seed scores 1 if it succeeds, and about 0.5 if not."""
    scores = np.where(rng.random(count) < rate, 1.0, rng.normal(0.5, 0.02, count))
    bound = (1 + rate) / 2 - effect
    return featjax.claim("a", "", "It is", "it", scores, above=bound).verdict == "holds"


@study(3, (3, 5, 10), (1, 0), share=3)
def runs(rng: Rng, effect: float, count: int, spread: float) -> bool:
    own, pairs = spread * rng.normal(size=count), np.triu(rng.normal(0, 0.5, (count, count)))
    found = analysis.bootstrap_runs(effect + own[:, None] + own + pairs + pairs.T)
    return not found.low < 0 < found.high


def _related(rng: Rng, count: int, signal: float) -> tuple[np.ndarray, np.ndarray]:
    a = rng.normal(size=(count, 8))
    return a, signal * a + rng.normal(size=a.shape)


@functools.cache
def _truth(signal: float, method: str) -> float:
    rng = np.random.default_rng(0)
    each = [analysis.pairwise(_related(rng, 1000, signal), "cosine", method) for _ in range(10)]
    return float(np.mean(each, axis=0)[0, 1])


@study(1, (12, 24), (0, 1), ("pearson", "spearman", "cka_debiased"))
def stimuli(rng: Rng, effect: float, count: int, signal: float, method: str) -> bool:
    pair = _related(rng, count, signal + effect)
    found = analysis.bootstrap_stimuli(*pair, "cosine", method, resamples=200)
    return not found.low < _truth(signal, method) < found.high


def _rdm(rng: Rng, units: int = 4) -> np.ndarray:
    return pdist(rng.normal(size=(STIMULI, units)))


def _subjects(rng: Rng, shared: np.ndarray, count: int = SUBJECTS) -> np.ndarray:
    """Each has a geometry of their own too."""
    return shared + np.array([_rdm(rng) for _ in range(count)])


@study(0.4, ("rho_a", "pearson", "tau_a", "cosine", "corr_cov", "cosine_cov"), (1, SUBJECTS))
def shared_signal(rng: Rng, effect: float, method: str, count: int) -> bool:
    """The subjects agree in a geometry that the model lacks."""
    model = _rdm(rng)
    table = evaluate(model, _subjects(rng, _rdm(rng) + effect * model, count), method)
    return table.get("p_chance", table.p_zero).item() < 0.05


@study(1, ("p_difference", "p_untrained"), (4, SUBJECTS))
def two_models(rng: Rng, effect: float, test: str, count: int) -> bool:
    """They see equally informative halves of each stimulus, which each subject weights anew."""
    x, gains = rng.normal(size=(STIMULI, 4)), np.exp(0.3 * rng.normal(size=(count, 1, 4)))
    gains[..., :2] *= 1 + effect
    data = np.array([pdist(own) for own in gains * x + 0.7 * rng.normal(size=(count, *x.shape))])
    halves = [pdist(x[:, :2]), pdist(x[:, 2:])]
    if test == "p_difference":
        return evaluate(halves, data).p_difference[0, 1].item() < 0.05
    model = xr.DataArray(halves, {"state": ["trained", "untrained"]}, ("state", "pair"))
    return evaluate({"net": model}, data).p_untrained[0, 0].item() < 0.05


@study(1, (4, SUBJECTS))
def ceiling(rng: Rng, effect: float, count: int) -> bool:
    """On average the model is as good as the pool of the other subjects."""
    truth = _rdm(rng)
    model = _subjects(rng, truth, count - 1).mean(axis=0) + effect * _rdm(rng)
    return evaluate(model, _subjects(rng, truth, count)).p_ceiling.item() < 0.05


@study(0.5, (4, 15))
def agreement(rng: Rng, effect: float, count: int) -> bool:
    """Whether subjects are given a ceiling."""
    return not np.isnan(analysis.noise_ceiling(_subjects(rng, effect * _rdm(rng), count)).lower)


_RELATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": lambda x: x,
    "monotone": lambda x: 4 * np.tanh(x - 1.5),
    "step": lambda x: 2.0 * (x > 1),
}


def _following(
    rng: Rng, effect: float, relation: str, count: int
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """A model and subjects that each follow the sum of some squared Euclidean RDMs."""
    held = [_rdm(rng) ** 2 / 6 for _ in range(count)]
    common, own = _RELATIONS[relation](np.mean(held, axis=0)), rng.normal(size=len(held[0]))
    noise = rng.normal(size=(SUBJECTS, len(own)))
    return common + 0.5 * own, common + 0.5 * (noise + effect * own), held


@study(0.1, ("rho_a", "pearson", "corr_cov"), _RELATIONS, (1, 2))
def controls(rng: Rng, effect: float, method: str, relation: str, count: int) -> bool:
    model, data, held = _following(rng, effect, relation, count)
    return evaluate(model, data, method, controls=held).p_zero.item() < 0.05


@study(0.1, _RELATIONS, (1, 2))
def partition(rng: Rng, effect: float, relation: str, count: int) -> bool:
    model, data, held = _following(rng, effect, relation, count)
    return evaluate([model, *held], data, partition=True).p_unique[0].item() < 0.05


@study(0.5, (4, 16), (1, 8))
def reweighting(rng: Rng, effect: float, layers: int, count: int) -> bool:
    parts = np.array([_rdm(rng) for _ in range(layers)])
    data = _subjects(rng, _rdm(rng) + effect * parts[0], count)
    table = evaluate({"net": parts}, data, model_axes=["layer"], reweight="layer")
    return table.p_zero.item() < 0.05


def _slow(rng: Rng, memory: float, *shape: int) -> np.ndarray:
    """An AR(1) series along the first axis, with an SD near 1; a random walk if `memory` is 1."""
    series = scipy.signal.lfilter([1], [1, -memory], rng.normal(size=shape), axis=0)
    return series / series.std()


@study(0.7, (0, 1))
def clusters(rng: Rng, effect: float, shared: float) -> bool:
    """Noise drifts over ten times, and the subjects may share a geometry throughout."""
    model, noise = _rdm(rng), 0.7 * _slow(rng, 0.8, 10, 8, STIMULI * (STIMULI - 1) // 2)
    data = shared * _rdm(rng) + noise
    data[3:7] += effect * model
    table = evaluate(model, data, data_axes=["time", "subject"])
    return table.p_zero_corrected.min().item() < 0.05


def _encoded(rng: Rng, x: np.ndarray, signal: np.ndarray, count: int, **encoder: Any) -> bool:
    """Each subject's 10 responses are their own mixture of the signal, with noise."""
    mixtures = rng.normal(size=(count, signal.shape[1], 10)) / np.sqrt(signal.shape[1])
    data = [signal @ own + 0.5 * rng.normal(size=(len(x), 10)) for own in mixtures]
    return evaluate({"net": x}, data, "encoding", encoder=encoder).p_zero.item() < 0.05


@study(1, (10, 100), (1, 8), share=0.5)
def encoding(rng: Rng, effect: float, units: int, count: int) -> bool:
    """Responses to 60 stimuli depend on them in a way that the features do not hold."""
    x = rng.normal(size=(60, 10)) @ rng.normal(size=(10, units)) + rng.normal(size=(60, units))
    return _encoded(rng, x, rng.normal(size=(60, 3)) + effect * x[:, :3] / 3, count)


@study(1, (0.3, 0.8, 0.95, 1), (1, 4), share=0.4)
def encoding_in_time(rng: Rng, effect: float, memory: float, count: int) -> bool:
    x = _slow(rng, memory, 300, 20)
    return _encoded(rng, x, _slow(rng, memory, 300, 3) + effect * x[:, :3], count)


@study(1, (0.3, 0.8, 0.95, 1), share=0.25)
def correlation_in_time(rng: Rng, effect: float, memory: float) -> float:
    """`encode`'s mean held-out r."""
    x = _slow(rng, memory, 300, 50)
    y = _slow(rng, memory, 300, 10) + effect * x[:, :10]
    return analysis.encode(x, y).correlation.mean().item()


@study(1, (0.8, 0.95), share=0.25)
def correlation_under_noise(rng: Rng, effect: float, memory: float) -> float:
    """White noise has four times the variance of the series."""
    x, y = (_slow(rng, memory, 300, n) + 2 * rng.normal(size=(300, n)) for n in (50, 10))
    return analysis.encode(x, y + effect * x[:, :10]).correlation.mean().item()


@study(1, (1, 3), share=0.25)
def correlation_with_a_trend(rng: Rng, effect: float, size: float) -> float:
    time = np.linspace(0, size, 300)[:, None]
    x, y = (time * rng.normal(size=n) + rng.normal(size=(300, n)) for n in (50, 10))
    return analysis.encode(x, y + effect * x[:, :10]).correlation.mean().item()


@study(1, (0.8, 0.95, 1), share=0.1)
def accuracy_in_time(rng: Rng, effect: float, memory: float) -> float:
    """`decode`'s held-out accuracy on two classes, which come in blocks of 20 rows."""
    y = rng.permuted(np.tile([0, 1], (8, 1)), axis=1).ravel().repeat(20)
    x = _slow(rng, memory, len(y), 30) + effect * y[:, None]
    return analysis.decode(x, y, epochs=30).held_out_accuracy


@study(1, (2, 10), share=0.1)
def accuracy_with_a_confound(rng: Rng, effect: float, classes: int) -> float:
    """The same for 600 digits, of which 90% have their usual colour. The layer sees that."""
    digit = np.arange(600) % classes
    colour = (digit + (rng.random(600) < 0.1) * rng.integers(1, classes, 600)) % classes
    x = np.hstack([np.eye(classes)[colour], effect * np.eye(classes)[digit]])
    found = analysis.decode(x + rng.normal(0, 0.1, x.shape), {"digit": digit, "colour": colour})
    return found["digit"].held_out_accuracy


def _compared(rng: Rng, learners: dict[str, featjax.Learner]) -> Any:
    """Twelve subjects improve at one rate, whatever they see. The label is the first input."""
    subject, trial = np.indices((12, 64)).reshape(2, -1)
    x = rng.integers(2, size=(len(trial), 3))
    wrong = rng.random(len(trial)) > 1 / (1 + np.exp(4 * np.expm1(-trial / 20)))
    table = pd.DataFrame(x, columns=list("abc")).assign(
        id=subject, label=x[:, 0], key=x[:, 0] ^ wrong
    )
    roles: dict[str, Any] = {"subject": "id", "target": "label", "response": "key"}
    trials = featjax.datasets.read_trials(table, inputs=list("abc"), quiet=True, **roles)
    seed = int(rng.integers(2**31))
    return featjax.compare_learners(trials, learners, recovery=0, seed=seed, progress=False)


@study(2, share=0.1)
def twin_learners(rng: Rng, effect: float) -> float:
    """The share of pairs that differ, among six learners that are alike but for their seeds."""
    rule, rates = featjax.rules.backprop(), 0.05 / (1 + effect) ** np.arange(6)
    twins = {
        str(i): featjax.Learner(rule, learning_rate=rate, init_scale=0.4, seed=i)
        for i, rate in enumerate(rates)
    }
    p = _compared(rng, twins).differences.p.values[-6:, -6:]
    return np.mean(p[np.triu_indices(6, 1)] < 0.05)


@study(1, share=0.25)
def check_of_fit(rng: Rng, effect: float) -> bool:
    """Whether the true learner is said to misfit; or with an effect, one that guesses."""
    return not _compared(rng, {}).fits.sel(learner="chance" if effect else "learning curve")


def main(count: int, names: list[str]) -> None:
    warnings.simplefilter("ignore")
    for name in names or STUDIES:
        function, effect, share, cases = STUDIES[name]
        nulls = round(count * share)
        for case in cases:
            rng = np.random.default_rng(0)
            null = np.mean([function(rng, 0, *case) for _ in range(nulls)])
            real = np.mean([function(rng, effect, *case) for _ in range(max(nulls // 8, 5))])
            print(
                f"{name} {case}: {null:.3f} of {nulls} nulls, {real:.2f} with an effect", flush=True
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400, sys.argv[2:])
