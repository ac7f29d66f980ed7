"""How often `compare_learners`' tests and intervals err, on subjects from plain NumPy loops.

Two groups of 15 delta learners have the same rates, but one chooses twice as sharply.
"""

import tempfile

import numpy as np
import pandas as pd
from scipy.special import expit

import featjax
from tests.behaviour import people

STUDIES = 60
SUBJECTS = 30
TRUE = {"learning_rate": expit(-0.5), "side_bias": 0, "repetition": 0, "trace": 0}


def main() -> None:
    group = np.arange(SUBJECTS) % 2
    effects = []
    typical = []
    covered = []
    verdicts = []
    for seed in range(2000, 2000 + STUDIES):
        rng = np.random.default_rng(seed)
        rates = expit(rng.normal(-0.5, 0.7, SUBJECTS))
        table = people.bandit(rates, 3 * 2.0**group * rng.lognormal(0, 0.3, SUBJECTS), seed=seed)
        trials = featjax.datasets.read_trials(table, **people.BANDIT, quiet=True)
        with tempfile.TemporaryDirectory() as cache:
            found = featjax.compare_learners(
                trials, {}, recovery=0, seed=seed, cache_dir=cache, progress=False
            )
        effects.append(found.effect("Q-learning", dict(enumerate(group))))
        typical.append(found.population("Q-learning"))
        ends = found.intervals().sel(learner="Q-learning", parameter="learning_rate")
        covered.append(np.mean((ends.low < rates) & (rates < ends.high)))
        verdicts.append(found.curves.verdict.sel(learner="Q-learning").item())

    tests = pd.concat(effects).set_index("parameter").p
    print("Groups differ at p < 0.05:", (tests < 0.05).groupby("parameter").mean(), sep="\n")
    rows = pd.concat(typical).query("parameter in @TRUE")
    true = rows.parameter.map(TRUE)
    missed = (true < rows.low) | (rows.high < true)
    print("The typical value's interval misses:", missed.groupby(rows.parameter).mean(), sep="\n")
    print(f"Subjects' intervals cover their rates: {np.mean(covered):.3f}")
    print(pd.Series(verdicts).value_counts())


if __name__ == "__main__":
    main()
