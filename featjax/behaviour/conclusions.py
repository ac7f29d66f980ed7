"""What a comparison allows one to say, in sentences."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from featjax.agents.catalogue import BASELINES
from featjax.analysis.uncertainty import FEWEST_UNITS
from featjax.base import checks
from featjax.behaviour.curve_check import MARGIN

if TYPE_CHECKING:
    from featjax.behaviour.comparison import Comparison

# A learner is told from another if it beats that one in at least this share of its own studies.
_TOLD = 0.75
# The error of a loss, a trial, above which more draws are advised.
_AIM = 0.002
_DIVERGED = 0.05


def _all(names: Iterable[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


class Conclusions:
    """It yields the sentences in turn."""

    def __init__(self, found: "Comparison") -> None:
        self._found = found
        self._table = found.table().set_index("learner")
        self._ranked = self._table.index[self._table["rank"].notna()].tolist()
        # The best learner, and the best that is no baseline.
        proper = [name for name in self._ranked if name not in BASELINES]
        self._leaders = list(dict.fromkeys([found.best, *proper[:1]]))

    def __iter__(self) -> Iterator[str]:
        found = self._found
        subjects = int((found.trials > 0).sum())
        habit = "with" if found.habit else "without"
        yield (
            f"n = {subjects:,} subjects, with {found.trials.sum().item():,} scored trials. Every "
            f"learner has a bias and a trace of past responses, {habit} a habit for each stimulus."
        )
        if below := found.below_chance:
            yield (
                f"Accuracy ends below chance for {len(below):,} of the {subjects:,} subjects: "
                f"{checks.listing(below, 20)}. Check whether their keys were reversed, since no "
                "learner from feedback can explain that."
            )
        if subjects < FEWEST_UNITS:
            yield "Tests and the check of fit need three subjects, so none was made."
            return
        yield from self._on_ranks()
        yield from self._on_fit()
        yield from self._on_recovery()
        yield from self._on_draws()
        yield from self._on_the_map()
        yield from self._on_edges()

    def _beats(self, learner: str, other: str) -> bool:
        pair = self._found.differences.sel(learner=learner, other=other)
        return bool(pair.difference < 0 and pair.p_holm < 0.05)

    def _on_ranks(self) -> Iterator[str]:
        if not any(self._beats(name, "chance") for name in self._table.index):
            yield "No learner predicts the responses better than chance."
            return
        for leader in self._leaders:
            first = leader == self._found.best
            rivals = [x for x in self._ranked if x != leader and (first or x not in BASELINES)]
            tied = [x for x in rivals if not self._beats(leader, x)]
            line = f"The best {'learner' if first else 'apart from the baselines'} is {leader}"
            if rivals:
                line += f"; it cannot be told from {_all(tied)}" if tied else "; it beats the rest"
            yield f"{line}."
            if above := [x for x in self._table.index if self._beats(x, leader)]:
                yield f"It loses to {_all(above)}."

    def _on_fit(self) -> Iterator[str]:
        if not (self._found.curves.subjects >= FEWEST_UNITS).any():
            yield "The fit was not checked: no point of the curves has three subjects."
            return
        verdicts = self._table.verdict
        if (verdicts == "misfits").all():
            yield "Every learner misfits: its simulated curves surely differ from the subjects'."
            return
        if fitting := verdicts.index[verdicts == "fits"].tolist():
            yield f"The curves of {_all(fitting)} fit: every gap is surely below {MARGIN}."
        if unsure := verdicts.index[verdicts == "undecided"].tolist():
            yield f"These subjects cannot decide whether the curves of {_all(unsure)} fit."
        if verdicts[self._found.best] == "misfits":
            yield f"The curves of {self._found.best}, the best learner, misfit the subjects'."

    def _on_recovery(self) -> Iterator[str]:
        recovery = self._found.recovery
        if recovery is None:
            return
        count = recovery.sizes["study"]
        studies = "a study" if count == 1 else f"{count} studies"
        studies += f" of {recovery.sizes['subject']} subjects"
        for leader in self._leaders:
            told = recovery.loses_to_true.sel(true=leader)
            alike = [x for x in self._table.index if x != leader and told.sel(fitted=x) < _TOLD]
            result = f"does not surely beat {_all(alike)}" if alike else "beats all the others"
            yield f"In {studies} simulated from {leader}, it {result}."
        if lost := [x for x in self._table.index if x not in self._ranked]:
            yield (
                f"These trials cannot recover {_all(lost)}: another learner wins on responses that "
                "were simulated from them. So they are not ranked, and their loss is no evidence "
                "against them."
            )

    def _on_draws(self) -> Iterator[str]:
        errors = self._table.draw_error
        if errors.max() > _AIM:
            yield (
                f"Finite draws leave an error above {_AIM} a trial in {np.sum(errors > _AIM)} of "
                f"the {len(errors)} losses, and up to {errors.max():.3f}. It is part of every "
                "test, and more draws reduce it."
            )
        diverged = self._found.diverged.to_series()
        for learner, share in diverged[diverged > _DIVERGED].items():
            yield f"On {share:.0%} of trials, {learner} had no finite evidence, and so guessed."

    def _on_the_map(self) -> Iterator[str]:
        for learner in self._found.on_the_map():
            rows = self._found.population(learner).set_index("parameter")
            said = []
            for name, symbol in ("gamma", "γ"), ("eta", "η"):
                if name in rows.index:
                    typical, low, high = rows.loc[name, ["typical", "low", "high"]]
                    known = f"the typical {symbol} is {typical:.2g} [{low:.2g}, {high:.2g}]"
                    said.append(f"the data do not say what {symbol} is" if np.isnan(low) else known)
            yield f"If subjects learn by {learner}, {_all(said)}."

    def _on_edges(self) -> Iterator[str]:
        edges = self._found.edges
        for learner, rows in edges.groupby("learner", sort=False):
            if learner in self._leaders:
                ends = [f"the {x.end} {x.parameter} ({x.share:.0%})" for x in rows.itertuples()]
                yield f"For {learner}, many subjects lie at the edge of a range: {_all(ends)}."
        if others := [x for x in edges.learner.unique() if x not in self._leaders]:
            yield f"A range's edge is reached by {_all(others)}; see the edges."
