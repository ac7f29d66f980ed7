"""Fits the seven studies of `docs/behaviour-results.md`, without the habit and with it.

    python -m benchmarks.behaviour_studies FOLDER [STUDY ...]

FOLDER has a table for each study, under the names below. featjax does not include them.
"""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import featjax
from featjax import Learner, rules

LEARNERS = {
    "backprop": Learner(rules.backprop()),
    "contrastive Hebbian": Learner(rules.contrastive_hebbian([-1, 1], [-0.02, 0.02])),
    "gated network": featjax.agents.GatedNetwork(Learner(rules.backprop())),
}


class Published(NamedTuple):
    """The arguments of `read_trials`, and those of the check of fit."""

    columns: dict[str, Any]
    curves: dict[str, Any]


STUDIES = {
    "nosofsky1994": Published(
        {"subject": "person", "sequence": "problem", "inputs": ["d1", "d2", "d3"]}
        | {"target": "category", "response": "response"},
        {"by": "type"},
    ),
    "flesch2018": Published(
        {"subject": "subject", "inputs": ["branch", "leaf", "context"], "kind": "accept"}
        | {"target": "reward", "response": "choice", "feedback": {"phase": "train"}}
        | {"select": {"experiment": "1a", "subject": range(1, 176, 2)}},
        {"by": "curriculum", "along": "phase"},
    ),
    "holton2025": Published(
        {"subject": "participant", "inputs": "stimID", "categories": "stimID", "kind": "radians"}
        | {"output": "feature_idx", "target": "noisy_feedback_value", "correct": "feat_val"}
        | {"response": "dial_resp"}
        | {"select": {"included": 1, "study": 1, "task_section": ["A1", "B", "A2"]}},
        {"by": ["condition", "feature_idx"], "along": "block"},
    ),
    "weather2010": Published(
        {"subject": "subject", "sequence": "session", "inputs": ["c1", "c2", "c3", "c4"]}
        | {"target": "outcome", "response": "response"},
        {},
    ),
    "collins2012": Published(
        {"subject": "subject", "sequence": "block", "inputs": "stim", "categories": "stim"}
        | {"reward": "reward", "response": "choice", "correct": "correct_action"},
        {"by": "ns", "along": "iter"},
    ),
    "speekenbrink2015": Published(
        {"subject": "subject", "reward": "reward", "response": "choice"}, {"by": "condition"}
    ),
    "liebana_mice": Published(
        {"subject": "mouse", "inputs": ["cL", "cR"], "reward": "reward", "response": "choice"}
        | {"correct": "side", "select": {"trial": range(1, 3001)}},
        {},
    ),
}


def compared(folder: Path, name: str, habit: bool) -> featjax.Comparison:
    columns, curves = STUDIES[name]
    trials = featjax.datasets.read_trials(folder / f"{name}.csv.gz", **columns)
    return featjax.compare_learners(trials, LEARNERS, habit=habit, **curves)


def main() -> None:
    for name in sys.argv[2:] or STUDIES:
        for habit in False, True:
            print(f"\n{name}\n{compared(Path(sys.argv[1]), name, habit)}", flush=True)


if __name__ == "__main__":
    main()
