"""What a response is scored against, and which subjects end below chance."""

import numpy as np
import pandas as pd
import scipy.special

from featjax.analysis import uncertainty
from featjax.behaviour.study import Study

_LEVEL = 0.01


def standard_of(study: Study) -> tuple[np.ndarray, str]:
    """The answer that counts as right on each trial, or NaN; and the name of the mean score."""
    trials = study.trials
    responses = study.responses
    if trials.roles["correct"]:
        return trials.correct, responses.measure
    if trials.reward is not None:
        return _best_so_far(study), "share of choices of the option that last paid most"
    varies = pd.Series(trials.correct).groupby(trials.series).nunique().max() > 1
    if varies and trials.kind == "choices":
        return trials.correct, "share that match the feedback"
    return trials.correct, responses.measure


def _best_so_far(study: Study) -> np.ndarray:
    """The choice whose last reward for this stimulus was the largest; NaN if there is a tie.

    A choice that has not been tried counts as the middle of the rewards.
    """
    trials = study.trials
    reward = np.asarray(trials.reward)
    chosen = study.responses.code(trials.response) > 0
    series = trials.series
    earned = pd.DataFrame(np.where(chosen, reward[:, None], np.nan))
    last = earned.groupby(series).shift().groupby(series).ffill()
    values = last.fillna((np.nanmin(reward) + np.nanmax(reward)) / 2).to_numpy()
    alone = np.sum(values == values.max(axis=1, keepdims=True), axis=1) == 1
    return np.where(alone, values.argmax(axis=1), np.nan)


def below_chance(study: Study) -> list[str]:
    """The subjects who surely do worse than chance in the second halves of their sequences.

    Chance is the score of their own responses on the wrong trials, so a side bias does not count.
    """
    trials = study.trials
    responses = study.responses
    correct, _ = standard_of(study)
    features = responses.features(np.nan_to_num(trials.response))
    sign = -1 if trials.kind == "numbers" else 1
    scores = sign * responses.score(features, correct)
    late = 2 * trials.position >= np.repeat(trials.lengths, trials.lengths)
    counted = late & ~np.isnan(trials.response + scores)
    if not counted.any():
        return []
    subject = trials.subject[counted]
    usual = pd.DataFrame(features[counted]).groupby(subject).transform("mean").to_numpy()
    gains = pd.Series(scores[counted] - sign * responses.score(usual, correct[counted]))
    by_subject = gains.groupby(subject)
    # The test is of sums against their own size, so that a subject who is always wrong is found.
    z = by_subject.sum() / np.sqrt((gains**2).groupby(subject).sum()).clip(lower=1e-9)
    below = uncertainty.corrected(scipy.special.ndtr(z.to_numpy()), "fdr") < _LEVEL
    # Where all do a little worse, the group shows what no one subject can.
    if (
        len(z) >= uncertainty.FEWEST_UNITS
        and uncertainty.over_units(-z.to_numpy()).p_above_zero() < _LEVEL
    ):
        below = z.to_numpy() < 0
    return [trials.subjects[i] for i in z.index[below]]
