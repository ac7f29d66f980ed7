"""`evaluate` and `crossnobis` beside rsatoolbox, and `encode` beside scikit-learn.

python -m benchmarks.evaluation
"""

import tracemalloc
from typing import Any

import numpy as np
import rsatoolbox
import xarray as xr
from scipy.spatial.distance import pdist
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold

from benchmarks.timing import Contender, race
from featjax import analysis
from featjax.cli.speed import seconds

RNG = np.random.default_rng(0)


def ratio(title: str, ours: Contender, theirs: Contender) -> None:
    mine, peer = race({title: ours, "peer": theirs}, rounds=2, unit="ms each").values()
    print(f"{peer / mine:.1f}x\n")


def evaluation() -> None:
    """rsatoolbox's time is linear in the resamples, so it does 10 of the 1,000."""
    points = RNG.normal(size=(92, 10))
    models, data = _noisy_rdms(20, points), _noisy_rdms(15, points)
    fixed = [rsatoolbox.model.ModelFixed(str(i), x) for i, x in enumerate(models)]
    rdms = rsatoolbox.rdm.RDMs(data)
    table = analysis.evaluate(models, data, "spearman")
    peer = rsatoolbox.inference.eval_fixed(fixed, rdms, method="spearman")
    np.testing.assert_allclose(table.mean_score, peer.get_means())
    np.testing.assert_allclose([table.ceiling_lower, table.ceiling_upper], peer.noise_ceiling)
    ratio(
        "evaluate, a resample",
        Contender(lambda: analysis.evaluate(models, data, resample="both"), 1000),
        Contender(
            lambda: rsatoolbox.inference.eval_bootstrap(fixed, rdms, method="spearman", N=10), 10
        ),
    )


def _noisy_rdms(count: int, points: np.ndarray) -> np.ndarray:
    return np.array([pdist(points + RNG.normal(size=points.shape)) for _ in range(count)])


def whitened(method: str) -> None:
    """Scores and ceiling. rsatoolbox's own fast path needs whole RDMs, as these are."""
    points = RNG.normal(size=(92, 10))
    models, data = _noisy_rdms(20, points), _noisy_rdms(15, points)
    fixed = [rsatoolbox.model.ModelFixed(str(i), x) for i, x in enumerate(models)]
    rdms = rsatoolbox.rdm.RDMs(data)

    def peer() -> Any:
        return rsatoolbox.inference.eval_fixed(fixed, rdms, method=method)

    table, theirs = analysis.evaluate(fixed, rdms, method), peer()
    np.testing.assert_allclose(table.mean_score, theirs.get_means(), 1e-4)
    np.testing.assert_allclose(
        [table.ceiling_lower, table.ceiling_upper], theirs.noise_ceiling, 1e-4
    )
    ratio(
        method,
        Contender(lambda: analysis.evaluate(models, data, method, resample="subjects"), 1),
        Contender(peer, 1),
    )
    ratio(
        f"{method}, a resample",
        Contender(lambda: analysis.evaluate(models, data, method, resample="both"), 1000),
        Contender(lambda: rsatoolbox.inference.eval_bootstrap(fixed, rdms, method=method, N=2), 2),
    )


def reweighting(method: str, theirs: str) -> None:
    """Both leave out subjects and one of five folds of stimuli. rsatoolbox makes 75 such fits, of
    which 3 are timed; featjax makes 225, so as to predict every pair."""
    points = RNG.normal(size=(92, 10))
    # rsatoolbox's solver has an absolute tolerance, which it never reaches on large distances.
    layers, data = 1e-5 * _noisy_rdms(10, points), _noisy_rdms(15, points)
    model, rdms = rsatoolbox.model.ModelWeighted("net", layers), rsatoolbox.rdm.RDMs(data)
    train, test, ceiling = (x[:3] for x in rsatoolbox.inference.sets_k_fold(rdms, 15, 5))
    options = {"method": theirs, "fitter": rsatoolbox.model.fitter.fit_regress_nn}

    def ours() -> Any:
        return analysis.evaluate(
            {"net": layers},
            data,
            method,
            model_axes=["layer"],
            reweight="layer",
            resample="subjects",
        )

    def peer() -> Any:
        return rsatoolbox.inference.crossval(
            model, rdms, train, test, ceiling, calc_noise_ceil=False, **options
        )

    print(f"featjax {ours().mean_score.item():.3f}, rsatoolbox {peer().evaluations.mean():.3f}")
    ratio(f"reweighting by {method}, a fold", Contender(ours, 75), Contender(peer, 3))


def at_scale() -> None:
    points = RNG.normal(size=(1000, 10))
    models, data = _noisy_rdms(10, points), _noisy_rdms(10, points)
    tracemalloc.start()
    taken = seconds(lambda: analysis.evaluate(models, data, "cosine_cov"))
    print(f"1,000 stimuli: {taken:.1f} s, {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
    tracemalloc.stop()
    series = xr.DataArray(RNG.random((100, 20, 4186)), dims=("time", "subject", "pair"))
    taken = seconds(lambda: analysis.evaluate(RNG.random((4, 4186)), series))
    print(f"4 models, 100 times and 20 subjects, with 1,000 flips: {taken:.1f} s")


def crossnobis() -> None:
    conditions, runs = np.tile(np.arange(92), 10), np.repeat(np.arange(10), 92)
    x = RNG.normal(size=(920, 500))
    dataset = rsatoolbox.data.Dataset(x, obs_descriptors={"condition": conditions, "run": runs})
    for noise in None, np.cov(x.T):
        precision = None if noise is None else np.linalg.inv(noise)

        def ours(noise: Any = noise) -> Any:
            return analysis.crossnobis(x, conditions, runs, covariance=noise)

        def peer(precision: Any = precision) -> Any:
            return rsatoolbox.rdm.calc_rdm_crossnobis(dataset, "condition", precision, "run")

        np.testing.assert_allclose(ours(), peer().dissimilarities[0], atol=1e-12)
        ratio(
            f"crossnobis, covariance: {noise is not None}", Contender(ours, 1), Contender(peer, 1)
        )


def ridge(stimuli: int, units: int) -> None:
    x, y, grid = (
        RNG.normal(size=(stimuli, units)),
        RNG.normal(size=(stimuli, 300)),
        np.logspace(0, 5, 10),
    )

    def peer() -> None:
        for test in np.arange(stimuli) % 5 == np.arange(5)[:, None]:
            RidgeCV(grid, alpha_per_target=True).fit(x[~test], y[~test]).predict(x[test])

    ours = Contender(lambda: analysis.encode(x, y, penalties=grid), 1)
    ratio(f"encode, {stimuli} x {units}", ours, Contender(peer, 1))


def grouped_ridge(stimuli: int, units: int) -> None:
    """The peer chooses one penalty for all responses, which is less work."""
    x, y = RNG.normal(size=(stimuli, units)), RNG.normal(size=(stimuli, 300))
    grid, groups = np.logspace(0, 5, 10), np.arange(stimuli) % 10

    def peer() -> None:
        for train, test in GroupKFold(5).split(x, y, groups):
            search = GridSearchCV(Ridge(), {"alpha": grid}, cv=GroupKFold(5))
            search.fit(x[train], y[train], groups=groups[train]).predict(x[test])

    ours = Contender(lambda: analysis.encode(x, y, penalties=grid, groups=groups), 1)
    ratio(f"encode with groups, {stimuli} x {units}", ours, Contender(peer, 1))


def main() -> None:
    evaluation()
    for method in "cosine_cov", "corr_cov":
        whitened(method)
    reweighting("pearson", "corr")
    reweighting("cosine_cov", "cosine_cov")
    at_scale()
    crossnobis()
    for size in (600, 2000), (2000, 200):
        ridge(*size)
        grouped_ridge(*size)
    grid = xr.DataArray(RNG.random((20, 25, 20, 435)), dims=("gamma", "eta", "epoch", "pair"))
    raters = RNG.integers(1, 21, (19, 435))
    taken = seconds(lambda: analysis.evaluate(grid, raters))
    tracemalloc.start()
    analysis.evaluate(grid, raters)
    print(f"10,000 RDMs: {taken:.1f} s, {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
