"""The result of `compare_learners`, and the questions that can be put to it."""

import dataclasses
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from featjax.agents.catalogue import BASELINES
from featjax.agents.interface import Agent, Free
from featjax.agents.learner import Learner
from featjax.analysis.uncertainty import FEWEST_UNITS
from featjax.base import checks
from featjax.base.checks import InputError
from featjax.behaviour import accuracy, differences, fitting, parameters, shares
from featjax.behaviour.conclusions import Conclusions
from featjax.behaviour.fitting import Effort, Fit, Request
from featjax.behaviour.states import subject_states
from featjax.behaviour.store import Store
from featjax.behaviour.study import Study, simulate
from featjax.behaviour.tables import cohort_of
from featjax.datasets import Trials
from featjax.datasets.trial_order import matching
from featjax.datasets.trials import read_design
from featjax.families.contrastive_hebbian import ContrastiveHebbian
from featjax.files.trial_tables import Source
from featjax.kernels.online import LANES
from featjax.plots import learners as plots
from featjax.sweeps.progress import bar

# The simulated subjects behind a prediction for a new design.
_PREDICTED = 2048


class Fitted(NamedTuple):
    """An agent, its free parameters, and its fit."""

    agent: Agent
    free: Mapping[str, Free]
    fit: Fit


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """How well each learner predicts the subjects. Printing it gives the table and conclusions.

    Attributes:
      loss: (learner, subject): the held-out negative log-likelihood, summed over trials.
      trials: (subject,): how many were scored.
      draw_error: (learner,): how far the loss per trial may be from that of endless draws.
      differences: by (learner, other), the `difference` in loss per trial, the `low` and `high`
        ends of its 95% interval, its `p`, and `p_holm`, corrected for all pairs.
      parameters: (learner, subject, parameter): posterior means, taken on the unbounded scale. NaN
        for one that a learner lacks.
      edges: the limits at which many subjects lie.
      predictions: (learner, trial, choice) probabilities, or (learner, trial) mean responses. Each
        is from the subject's earlier trials, and from other subjects.
      trial_loss: (learner, trial); NaN where the response was missed.
      diverged: (learner,): the share of trials on which it had no finite evidence, and guessed.
      curves: by (condition, point), the score of the `people` with its `low` and `high`; by learner
        too, the `simulated` score and whether it is a `misfit`; and each learner's `verdict`.
      below_chance: the subjects whose accuracy ends below chance.
      recovery: by (true, fitted), the share of simulated studies in which the fitted learner
        `wins`, `beats_true` and `loses_to_true`, and its loss per trial `less_true`; each study's
        `loss`; and whether each true learner was `recovered`. None if it was left out.
    """

    loss: xr.DataArray
    trials: xr.DataArray
    draw_error: xr.DataArray
    differences: xr.Dataset
    parameters: xr.DataArray
    edges: pd.DataFrame
    predictions: xr.DataArray
    trial_loss: xr.DataArray
    diverged: xr.DataArray
    curves: xr.Dataset
    below_chance: tuple[str, ...]
    recovery: xr.Dataset | None
    _study: Study
    _fitted: Mapping[str, Fitted]
    _effort: Effort
    _store: Store

    @property
    def habit(self) -> bool:
        """Whether every learner had a habit for each stimulus."""
        return self._study.habit

    @property
    def ranked(self) -> list[str]:
        """The learners that these trials can recover, from the least loss to the greatest."""
        totals = self.loss.sum("subject").to_series().sort_values(kind="stable")
        if self.recovery is None or not self.recovery.recovered.any():
            return totals.index.tolist()
        return [name for name in totals.index if self.recovery.recovered.sel(true=name)]

    @property
    def best(self) -> str:
        """The first of those `ranked`, which need not differ from the next, or fit."""
        return self.ranked[0]

    @property
    def fits(self) -> xr.DataArray:
        """(learner,): whether its verdict is "fits", and not "misfits" or "undecided"."""
        return (self.curves.verdict == "fits").rename("fits")

    def table(self) -> pd.DataFrame:
        """A row for each learner, the best first, and last any that has no `rank`.

        It has the loss per trial and its `draw_error`; that loss `less_best`, with an interval and
        a corrected p; the curves' root mean square `gap`; and the `verdict` on them.
        """
        ranked = self.ranked
        against = self.differences.sel(other=self.best, drop=True)
        squares = ((self.curves.simulated - self.curves.people) ** 2).weighted(self.curves.subjects)
        columns = {
            "loss": self.loss.sum("subject") / self.trials.sum(),
            "draw_error": self.draw_error,
            "less_best": against.difference,
            **against[["low", "high", "p_holm"]].data_vars,
            "gap": squares.mean(["condition", "point"]) ** 0.5,
            "fits": self.fits,
            "verdict": self.curves.verdict,
        }
        rows = xr.Dataset(columns).to_dataframe()
        rows.insert(0, "rank", pd.Series(range(1, len(ranked) + 1), ranked, "Int64"))
        return rows.sort_values(["rank", "loss"]).reset_index()

    def conclusions(self) -> list[str]:
        """What the comparison shows and what it cannot show, in sentences."""
        return list(Conclusions(self))

    def _of(self, learner: str) -> Fitted:
        return self._fitted[checks.choice("learner", learner, self._fitted)]

    @property
    def _answered(self) -> np.ndarray:
        return self._study.scored > 0

    def intervals(self) -> xr.Dataset:
        """Each subject's parameters by (learner, subject, parameter): the `value`, and the `low`
        and `high` ends of its 95% credible interval."""
        by_learner = [
            parameters.subject_intervals(fit, self._answered) for _, _, fit in self._fitted.values()
        ]
        low, high = (
            _by_parameter(self._fitted, self._study.trials, z)
            for z in zip(*by_learner, strict=True)
        )
        return xr.Dataset({"value": self.parameters, "low": low, "high": high})

    def population(self, learner: str) -> pd.DataFrame:
        """A row for each parameter: its `typical` value in the population, with a 95% interval.

        `informed` is the share of its variance that the subjects' trials explain. Below 0.05 the
        data do not say what the parameter is, and the other columns are NaN.
        """
        _, free, fit = self._of(learner)
        return parameters.population_table(free, fit, self._answered)

    def effect(self, learner: str, of: str | Mapping[Any, Any] | pd.Series) -> pd.DataFrame:
        """Tests whether each of a learner's parameters differs between groups, or with a covariate.

        `of` is a column of the trials, or a value for each subject. Two values, or names, are
        groups, each of which is set against the first. Other numbers are a covariate, and give a
        slope. An `effect` is on the parameter's unbounded `scale`, so on "log" it is the logarithm
        of a ratio.
        """
        _, free, fit = self._of(learner)
        values = parameters.by_subject(self._study.trials, of)
        return parameters.effects(free, fit, self._answered, values)

    def parameter_recovery(self, learner: str, progress: bool = True) -> pd.DataFrame:
        """Simulates this study from the learner's fitted population, and fits it again.

        A row for each parameter has the `correlation` of true and fitted values, with its 95%
        interval, and the `coverage` of the true values by the subjects' 95% intervals.
        """
        agent, free, fit = self._of(learner)
        if self._answered.sum() <= FEWEST_UNITS:
            raise InputError(f"A correlation needs {FEWEST_UNITS + 1} subjects.")
        study = self._study
        subjects = np.arange(len(study.scored))
        rng = np.random.default_rng(self._effort.seed)
        simulator = study.runner(agent, simulating=True)
        made = simulate(simulator, study.written(agent)[2], fit.pool, LANES, rng)
        cohort = study.part(agent, subjects, [made.responses])
        request = Request(study.runner(agent), cohort, np.zeros_like(subjects), in_full=True)
        label = "recovery" if checks.flag("progress", progress) else None
        with bar(label, self._effort.repeats, 0, "fits") as counter:
            (repeats,) = fitting.run([request], self._effort, self._store, counter)
        self._store.trim()
        return parameters.recovery_table(
            free, made.z, fitting.combined(repeats, cohort), self._answered
        )

    def shares(self, learners: Sequence[str] | None = None) -> pd.DataFrame:
        """Each learner's share of the subjects, if each is one of them (Rigoux et al. 2014).

        A row has the `share` and its 95% interval; the probability that it is the largest, plain
        and protected; and the `omnibus_risk` that all shares are equal.

        Learners that are alike would split their subjects, and so make another seem the commonest.
        By default, each ranked learner therefore `stands_for` any worse ones that no subject tells
        from it. Those that are named are all kept.
        """
        if learners is None:
            kin = shares.alike({name: self._of(name).fit.log_likelihoods for name in self.ranked})
        else:
            checks.distinct("learners", checks.names("learners", learners))
            kin = {name: [] for name in learners}
            if len(kin) < 2:
                raise InputError("learners must name two or more, whose shares are compared.")
        logs = np.array([self._of(name).fit.log_likelihoods[:, self._answered] for name in kin])
        result = shares.cautious_shares(-fitting.loss_of(logs), differences.draw_error(logs).excess)
        rows = pd.DataFrame({"learner": list(kin), **result._asdict(), "subjects": logs.shape[-1]})
        rows["stands_for"] = [", ".join(others) for others in kin.values()]
        return rows.sort_values("share", ascending=False, ignore_index=True)

    def states(self, learner: str, subject: object) -> xr.Dataset:
        """A subject's fitted learner, as it was before each of their trials.

        It has each array of the state; the `evidence`; and any hidden activities for each of the
        subject's stimuli, as (trial, stimulus, unit). They are of the subject's likeliest draw of
        parameters and initial weights, and its parameters are the attributes.
        """
        agent, _, fit = self._of(learner)
        subjects = self._study.trials.subjects
        place = subjects.index(checks.choice("subject", str(subject), subjects))
        return subject_states(self._study, agent, fit, place)

    def predict(
        self, design: Source, learners: Sequence[str] | None = None, payoffs: Sequence[str] = ()
    ) -> xr.DataArray:
        """What the fitted populations would answer on new trials, laid out as `predictions` is.

        Args:
          design: a table with the study's columns and a row for each trial, in order. It needs no
            responses. Without the columns of subjects and sequences, it is one sequence.
          learners: their names; by default all.
          payoffs: with rewards, a column for each choice, in order, that has what it would earn.
            They can be left out if the right answers settled all of the study's rewards.
        """
        study = self._study
        names = list(self._fitted) if learners is None else list(checks.several(learners))
        chosen = [self._of(name) for name in names]
        columns = checks.names("payoffs", payoffs)
        trials = read_design(design, study.trials, columns)
        earned = _payoffs(study, trials, columns)
        means = []
        for agent, _, fit in chosen:
            rows, sequences = study.coder(agent).rows(trials, earned)
            rows = rows._replace(answered=np.ones(len(trials), bool))
            simulator = study.runner_for(agent, rows, sequences, simulating=True)
            rng = np.random.default_rng(self._effort.seed)
            cohort = cohort_of(trials, rows, sequences)
            means.append(simulate(simulator, cohort, fit.pool, _PREDICTED, rng).means)
        return _predictions(study, trials, dict(zip(names, means, strict=True)))

    def on_the_map(self) -> list[str]:
        """The learners whose γ or η is fitted, and so have a place on the map of those rules."""
        return [
            name
            for name, (agent, free, _) in self._fitted.items()
            if isinstance(network := getattr(agent, "network", agent), Learner)
            and isinstance(network.rule, ContrastiveHebbian)
            and {"gamma", "eta"} & set(free)
        ]

    def figures(self) -> dict[str, Figure]:
        """The "comparison" with every subject, and the "curves". Also the "recovery" if it was run,
        and the "map" of γ and η if a learner has both free."""
        table = self.table()
        order = table.learner.tolist()
        per_trial = self.loss.sel(learner=order) / self.trials.where(self.trials > 0)
        drawn = {
            "comparison": plots.comparison(per_trial, table, BASELINES),
            "curves": plots.curves(self.curves.sel(learner=order)),
        }
        if self.recovery is not None:
            drawn["recovery"] = plots.recovery(self.recovery.sel(true=order, fitted=order))
        both = ["gamma", "eta"]
        for name in self.on_the_map():
            if set(both) <= set(free := self._fitted[name].free):
                subjects = self.intervals().sel(learner=name, parameter=both)
                typical = self.population(name).set_index("parameter").loc[both]
                limits = [(free[x].low, free[x].high) for x in both]
                drawn["map"] = plots.rule_map(subjects, typical, limits)
                break
        return drawn

    def __repr__(self) -> str:
        table = self.table().drop(columns="fits").astype({"rank": object}).fillna({"rank": ""})
        text = table.to_string(index=False, float_format="{:z.4f}".format)
        return "\n".join([text, "", *(textwrap.fill(line, 100) for line in self.conclusions())])


def _payoffs(study: Study, design: Trials, columns: list[str]) -> np.ndarray | None:
    """What each choice earns on the trials of a new design."""
    choices = study.trials.choices
    if study.trials.reward is None:
        if columns:
            raise InputError("payoffs is for a study with rewards, but this one has targets.")
        return None
    earned = study.known_payoffs(design) if design.roles["correct"] else None
    if columns or earned is None:
        if len(columns) != len(choices):
            raise InputError(
                "Simulated subjects make their own choices, so payoffs must name a column for each "
                f"of {checks.listing(choices)}, with what it would earn."
            )
        earned = np.column_stack([design.table.numbers(x) for x in design.roles["payoffs"]])
    return np.where(matching(design.table, "feedback", design.feedback)[:, None], earned, np.nan)


def _by_trial(trials: Trials) -> dict[str, Any]:
    return {
        "subject": ("trial", np.array(trials.subjects)[trials.subject]),
        "row": ("trial", trials.table.cells.index.get_level_values(1).to_numpy()),
    }


def _predictions(study: Study, trials: Trials, means: Mapping[str, np.ndarray]) -> xr.DataArray:
    choices = {"choice": list(trials.choices)} if trials.choices else {}
    return xr.DataArray(
        np.array([study.responses.predictions(x) for x in means.values()]),
        {"learner": list(means)} | _by_trial(trials) | choices,
        ("learner", "trial", *choices),
        "predictions",
    )


def _by_parameter(
    fitted: Mapping[str, Fitted], trials: Trials, by_learner: Sequence[np.ndarray]
) -> xr.DataArray:
    """The values of each learner's unbounded (subject, parameter)."""
    names = list(dict.fromkeys(name for _, free, _ in fitted.values() for name in free))
    values = np.full((len(fitted), len(trials.subjects), len(names)), np.nan)
    for rows, (_, free, _), z in zip(values, fitted.values(), by_learner, strict=True):
        rows[:, list(map(names.index, free))] = parameters.values_of(free, z)
    coords = {"learner": list(fitted), "subject": list(trials.subjects), "parameter": names}
    return xr.DataArray(values, coords, name="parameters")


def summarise(
    study: Study,
    fitted: Mapping[str, Fitted],
    curves: xr.Dataset,
    recovery: xr.Dataset | None,
    effort: Effort,
    store: Store,
) -> Comparison:
    trials = study.trials
    learners = {"learner": list(fitted)}
    subjects = {"subject": list(trials.subjects)}
    forecasts = {name: fit.forecasts for name, (_, _, fit) in fitted.items()}
    logs = np.array([fit.log_likelihoods for _, _, fit in fitted.values()]) * (study.scored > 0)
    errors = differences.draw_error(logs).total() / study.scored.sum()
    pairs = differences.paired_differences(logs, study.scored)
    trial_loss = np.where(np.isnan(trials.response), np.nan, [x.loss for x in forecasts.values()])
    edges = [
        (name, *x) for name, (_, free, fit) in fitted.items() for x in parameters.edges(free, fit)
    ]
    return Comparison(
        loss=xr.DataArray(fitting.loss_of(logs), learners | subjects, name="loss"),
        trials=xr.DataArray(study.scored, subjects, name="trials"),
        draw_error=xr.DataArray(errors, learners, name="draw_error"),
        differences=xr.Dataset(
            {name: (("learner", "other"), x) for name, x in pairs.items()},
            learners | {"other": list(fitted)},
        ),
        parameters=_by_parameter(
            fitted, trials, [parameters.pooled_draws(x.fit).mean(axis=-1) for x in fitted.values()]
        ),
        edges=pd.DataFrame(edges, columns=["learner", *parameters.Edge._fields]),
        predictions=_predictions(study, trials, {name: x.means for name, x in forecasts.items()}),
        trial_loss=xr.DataArray(
            trial_loss, learners | _by_trial(trials), ("learner", "trial"), "trial_loss"
        ),
        diverged=xr.DataArray(
            [x.diverged.mean() for x in forecasts.values()], learners, name="diverged"
        ),
        curves=curves,
        below_chance=tuple(accuracy.below_chance(study)),
        recovery=recovery,
        _study=study,
        _fitted=fitted,
        _effort=effort,
        _store=store,
    )
