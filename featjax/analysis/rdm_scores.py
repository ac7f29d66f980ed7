"""Models' RDMs against one cell of subjects: scores, ceiling, chance and the partition."""

import warnings

import numpy as np

from featjax.analysis import resampled_scores, reweighting, scoring, uncertainty
from featjax.analysis.ceiling import Agreement
from featjax.analysis.moments import UNCENTRED_METHODS
from featjax.analysis.resampled_scores import Resamples
from featjax.analysis.resampling import Scores
from featjax.analysis.score_tests import Results, Tests
from featjax.analysis.scoring import Measure


class SubjectRdms:
    """The subjects of one cell, such as a region at a time, and how models are scored against them.

    Args:
      data: (subject, pair).
      controls: (control, pair), to hold constant.
      draws: of the stimuli; None if those are not resampled.
      folds: each stimulus's, if the last axis of the models is to be reweighted.
    """

    def __init__(
        self,
        data: np.ndarray,
        method: str,
        controls: np.ndarray,
        draws: Resamples | None,
        folds: np.ndarray | None,
    ) -> None:
        self._data = data
        self._controls = controls
        self._draws = draws
        self._folds = folds
        self._measure = scoring.holding_constant(method, controls, data)
        self._agreement = Agreement.of(data, self._measure)
        others, _ = scoring.pools(data, self._measure.method)
        self._lower = Scores(self._agreement.lower, self._own_moves(others, data))

    def _scores(self, models: np.ndarray, data: np.ndarray, measure: Measure) -> Scores:
        values = scoring.scores(models, data, measure)[0]
        if self._draws is None:
            return Scores(values, np.empty((0, *values.shape), np.float32))
        return Scores(values, resampled_scores.moves(models, data, measure, self._draws))

    def _own_moves(self, models: np.ndarray, data: np.ndarray) -> np.ndarray:
        if self._draws is None:
            return np.empty((0, len(data)), np.float32)
        return resampled_scores.own_moves(models, data, self._measure, self._draws)

    def _own_scores(self, models: np.ndarray, data: np.ndarray) -> Scores:
        values = scoring.own_scores(models, data, self._measure)[0]
        return Scores(values, self._own_moves(models, data))

    def results(self, stack: np.ndarray, tests: Tests) -> Results:
        """Scores and tests the RDMs of `stack` that `tests.rows` names."""
        flat = np.where(np.isnan(self._data), np.nan, 1.0)
        has_chance = self._measure.method in UNCENTRED_METHODS
        targets = [self._data, flat] if has_chance else [self._data]
        results: Results = {}
        if self._folds is None:
            scores = self._of_fixed_models(stack, tests.rows.values, targets)
        else:
            scores, results["weights"] = self._reweighted(stack, tests.rows.values, targets)
        results |= tests.of_scores(scores[0]) | self._against_ceiling(scores[0], tests)
        if has_chance:
            # The mean score over every order of the stimuli is the product of the flat parts.
            chance = scores[1].times(self._own_scores(flat, self._data))
            results["chance"] = chance.values
            results |= tests.above_zero("p_chance", scores[0].minus(chance))
        return results

    def _against_ceiling(self, scores: Scores, tests: Tests) -> Results:
        agreement = self._agreement
        gaps = self._lower.minus(scores)
        shortfall = tests.sampling.estimate(gaps, agreement.over_subjects(gaps.values))
        lower, upper = agreement.bounds()
        return {
            "p_ceiling": np.where(agreement.suffices, shortfall.p_above_zero(), np.nan),
            "ceiling_lower": lower,
            "ceiling_upper": upper,
            "reliability": agreement.reliability,
        }

    def _of_fixed_models(
        self, stack: np.ndarray, rows: np.ndarray, targets: list[np.ndarray]
    ) -> list[Scores]:
        """The scores against each of the `targets`, as (model, ..., subject)."""
        used, places = np.unique(np.maximum(rows, 0), return_inverse=True)
        models = stack if len(used) == len(stack) else stack[used]
        by_target = [self._scores(models, target, self._measure) for target in targets]
        _warn_of_constants(by_target[0].values, models)
        places = places.reshape(rows.shape)
        absent = (rows < 0)[..., None]
        return [
            Scores(
                np.where(absent, np.nan, values[places]), np.where(absent, np.nan, moves[:, places])
            )
            for values, moves in by_target
        ]

    def _reweighted(
        self, stack: np.ndarray, rows: np.ndarray, targets: list[np.ndarray]
    ) -> tuple[list[Scores], np.ndarray]:
        """Scores weighted sums over the last axis of `rows`, and gives the weights too."""
        assert self._folds is not None
        data = self._data
        shape = *rows.shape[:-1], len(self._data)
        resamples = 0 if self._draws is None else self._draws.size
        by_target = [
            Scores(np.full(shape, np.nan), np.full((resamples, *shape), np.nan, np.float32))
            for _ in targets
        ]
        weights = np.full(rows.shape, np.nan)
        present = ~np.isnan(data).all(axis=0)
        for cell in np.ndindex(rows.shape[:-1]):
            usable = (rows[cell] >= 0) & ~np.isnan(stack[rows[cell]][:, present]).any(axis=1)
            distinct, places = np.unique(rows[cell][usable], return_inverse=True)
            if not len(distinct):
                continue
            parts = stack[distinct]
            predicted = np.broadcast_to(parts[0], data.shape)
            widening = 1.0
            if len(parts) > 1:
                predicted, shares = reweighting.predictions(parts, data, self._measure, self._folds)
                weights[cell][usable] = shares[places]
                widening = reweighting.VARIANCE_FACTOR**0.5
            for scores, target in zip(by_target, targets, strict=True):
                scored = self._own_scores(predicted, target)
                scores.values[cell] = scored.values
                scores.moves[:, *cell] = widening * scored.moves
        return by_target, weights

    def partition(self, models: np.ndarray, tests: Tests) -> Results:
        """What each of (model, pair) adds, once the others and the controls are held constant."""
        method = self._measure.as_correlation().method
        by_model = []
        for i, model in enumerate(models):
            others = np.delete(models, i, axis=0)
            others = others[~np.isnan(others).all(axis=1)]
            given = scoring.holding_constant(
                method, np.vstack([self._controls, others]), self._data
            )
            by_model.append(self._scores(model[None], self._data, given))
        unique = Scores(
            np.vstack([x.values for x in by_model]), np.hstack([x.moves for x in by_model])
        )
        results = self._shares_of_variance(models) | tests.above_zero("p_unique", unique)
        return results | {"unique_score": unique.values}

    def _shares_of_variance(self, models: np.ndarray) -> Results:
        """Divides the variance of a linear fit. 1 − R² is the product of each model's 1 − r², given
        those before it."""
        measure = self._measure.as_correlation()
        present = ~np.isnan(self._data)
        terms = scoring.pooled_scores(np.where(present.any(axis=0), models, np.nan), measure.method)
        data = np.where(present, scoring.pooled_scores(self._data, measure.method), np.nan)
        fixed = terms[:0] if measure.terms is None else measure.terms

        def squared(model: int, others: list[int]) -> np.ndarray:
            given = Measure(measure.linear().method, np.vstack([fixed, terms[others]]))
            return scoring.scores(terms[[model]], data, given)[0, 0] ** 2

        every = list(range(len(models)))
        alone = np.array([squared(i, []) for i in every])
        # A model that the others span adds nothing, and has no partial correlation.
        partial = np.nan_to_num([squared(i, every[:i] + every[i + 1 :]) for i in every])
        left = np.prod([1 - np.nan_to_num(squared(i, every[:i])) for i in every], axis=0)
        unique = np.where(np.isnan(alone), np.nan, left * partial / np.maximum(1 - partial, 1e-12))
        total = np.where(np.isnan(alone).all(axis=0), np.nan, 1 - left)
        shares = {"unique": unique, "shared": alone - unique, "total": total}
        return {f"{name}_variance": uncertainty.over_units(x).mean for name, x in shares.items()}


def _warn_of_constants(scores: np.ndarray, models: np.ndarray) -> None:
    if flat := int((np.isnan(scores).all(axis=1) & ~np.isnan(models).all(axis=1)).sum()):
        warnings.warn(
            f"{flat:,} model RDMs are constant, or the same as the controls, so their scores are "
            "NaN.",
            stacklevel=6,
        )
    if flat := int((np.isnan(scores).all(axis=0) & ~np.isnan(scores).all()).sum()):
        warnings.warn(
            f"{flat:,} subjects' RDMs are constant or empty, and are left out.", stacklevel=6
        )
