"""Every public interval and test, on simulated nulls. Each rate is bounded on both sides."""

import numpy as np
import pytest
import scipy.stats
import xarray as xr
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist

import featjax
from featjax import analysis, plots
from featjax.analysis import bootstrap_runs, bootstrap_stimuli, cka, evaluate, rsa, uncertainty


def assert_rate(events, least, most=None):
    """The events' probability is from `least` to `most`, allowing for how few there are."""
    events = np.ravel(events)
    low, high = scipy.stats.binom.ppf([0.002, 0.998], len(events), [least, most or least])
    assert low > 0 or least == 0, "Too few simulations to bound the rate from below."
    assert low <= events.sum() <= high, f"{events.mean():.3f} of {len(events)}"


def misses(intervals, truth):
    _, low, high = np.transpose(intervals)
    return ~((low <= truth) & (truth <= high))


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_a_claim(seeds):
    draws = np.random.default_rng(seeds).normal(size=(2000, seeds))
    claims = [featjax.claim("a", "", "It is", "it", x, above=0) for x in draws]
    expected = scipy.stats.ttest_1samp(draws, 0, axis=1).confidence_interval()
    # It is wider only where a sample happens to look skewed.
    found = np.transpose([x.interval for x in claims])
    assert np.isclose(found, expected).mean() > 0.9
    assert (found[0] <= expected.low + 1e-9).all() and (found[1] >= expected.high - 1e-9).all()
    for verdict in "holds", "fails":
        assert_rate([x.verdict == verdict for x in claims], 0.02, 0.025)


def test_a_claim_of_skewed_or_saturated_values():
    rng = np.random.default_rng(0)
    skewed = list(map(analysis.mean_interval, rng.exponential(size=(1500, 5))))
    assert_rate(misses(skewed, 1), 0.03, 0.06)
    # Four seeds in five succeed, so three often all do.
    scores = np.where(rng.random((1500, 3)) < 0.8, 1.0, rng.normal(0.5, 0.02, (1500, 3)))
    assert_rate([analysis.mean_interval(x).low > 0.9 for x in scores], 0, 0.025)


@pytest.mark.parametrize(("trials", "rate"), [(5, 0.5), (20, 0.8), (100, 0.95)])
def test_a_claim_of_successes(trials, rate):
    """Every outcome is tried, so the coverage is exact. A count cannot give just 95%."""
    covered = 0
    for k in range(trials + 1):
        found = featjax.claim("a", "", "It is", "it", np.arange(trials) < k, above=rate).interval
        np.testing.assert_allclose(found, scipy.stats.binomtest(k, trials).proportion_ci())
        covered += scipy.stats.binom.pmf(k, trials, rate) * (found[0] <= rate <= found[1])
    assert covered > 0.95


def test_a_median():
    draws = np.random.default_rng(0).lognormal(0, 2, (2000, 40))
    assert_rate(misses(list(map(uncertainty.median_interval, draws)), 1), 0.035, 0.05)
    assert np.isnan(uncertainty.median_interval(draws[0, :5]).low)


@pytest.mark.parametrize("seeds", [3, 10])
def test_the_bands_of_curves(seeds):
    values = np.random.default_rng(seeds).normal(size=(2000, seeds))
    ax = plots.curves(xr.DataArray(values, dims=("step", "seed")), ax=Figure().subplots())
    step, edge = ax.collections[0].get_paths()[0].vertices.T
    edges = xr.DataArray(edge, {"step": step}).groupby("step")
    assert_rate((edges.min() > 0) | (edges.max() < 0), 0.05)


@pytest.mark.parametrize("runs", [3, 5, 10])
@pytest.mark.parametrize(("of_runs", "of_pairs"), [(1, 0.3), (1, 1), (0, 1)])
@pytest.mark.parametrize("same_runs", [True, False])
def test_intervals_over_runs(runs, of_runs, of_pairs, same_runs):
    """Where runs do not differ at all, their variance cannot be underestimated, and the interval is
    too wide."""
    rng, found = np.random.default_rng(runs), []
    for _ in range(600):
        rows, columns = of_runs * rng.normal(size=(2, runs))
        noise = of_pairs * rng.normal(size=(runs, runs))
        if same_runs:
            columns, noise = rows, np.triu(noise) + np.triu(noise).T
        found.append(bootstrap_runs(rows[:, None] + columns + noise, same_runs=same_runs))
    assert_rate(misses(found, 0), 0.025 * of_runs, 0.055 if runs > 3 else 0.08)
    values, _, high = np.transpose(found)
    assert np.median(high - values) < 1.8 * scipy.stats.t.ppf(0.975, runs - 1) * values.std()


@pytest.mark.parametrize("method", ["pearson", "spearman", "cka_debiased"])
@pytest.mark.parametrize("signal", [0, 1])
def test_intervals_over_stimuli(method, signal):
    rng = np.random.default_rng(0)

    def sample(stimuli):
        a = rng.normal(size=(stimuli, 6))
        return a, signal * a + rng.normal(size=a.shape)

    large = sample(1500)
    truth = cka(*large, debiased=True) if "cka" in method else rsa(*large, "cosine", method)
    found = [bootstrap_stimuli(*sample(24), "cosine", method, resamples=60) for _ in range(300)]
    assert_rate(misses(found, truth), 0.025, 0.06)


@pytest.mark.parametrize("resample", ["subjects", "stimuli", "both"])
def test_evaluate(resample):
    """Two models see equally informative halves of each stimulus, and a third sees nothing. Each
    trial draws anew whatever the test claims to generalise over."""
    rng, differ, unrelated = np.random.default_rng(1), [], []
    for _ in range(200):
        x, gains = rng.normal(size=(24, 4)), np.ones((8, 1, 4))
        if resample != "stimuli":
            gains = np.exp(0.3 * rng.normal(size=(8, 1, 4)))
        if resample == "subjects":  # These very stimuli favour neither half.
            x[12:] = x[:12, ::-1]
        data = np.array([pdist(own) for own in gains * x + 0.7 * rng.normal(size=(8, 24, 4))])
        models = {"a": pdist(x[:, :2]), "b": pdist(x[:, 2:]), "c": pdist(rng.normal(size=(24, 4)))}
        table = evaluate(models, data, "pearson", resample=resample, resamples=100)
        differ.append(table.p_uncorrected.values[0, 1] < 0.05)
        unrelated.append(not table.low.values[2] < 0 < table.high.values[2])
    assert_rate(differ, 0.04, 0.05)
    # A model that is unrelated in general may still suit these very stimuli.
    assert_rate(unrelated, *((0.15, 0.8) if resample == "subjects" else (0.04, 0.05)))


@pytest.mark.parametrize("subjects", [5, 12])
def test_the_ceiling_of_pure_noise(subjects):
    """Each time is a simulation of its own."""
    rng = np.random.default_rng(subjects)
    data = xr.DataArray(rng.random((500, subjects, 28)), dims=("time", "subject", "pair"))
    with pytest.warns(UserWarning, match="do not agree enough"):
        table = evaluate(rng.random(28), data, resample="subjects")
    assert_rate(table.ceiling_upper.notnull(), 0, 0.05)
    assert (table.p_ceiling.isnull() == table.ceiling_lower.isnull()).all()
    assert_rate(table.p_zero < 0.05, 0.05)


def test_subjects_who_hardly_agree_have_no_ceiling():
    """So many pairs put a faint agreement beyond chance."""
    rng = np.random.default_rng(0)
    truth, noise = rng.normal(size=3003), rng.normal(size=(15, 3003))
    with pytest.warns(UserWarning, match="reliability of 0.1"):
        assert np.isnan(analysis.noise_ceiling(0.1 * truth + noise)).all()
    assert analysis.noise_ceiling(0.3 * truth + noise).lower > 0.15
