"""The built-in agents, and what an `Agent` is shown.

`Agent`, `Free` and `Learner` are at the top of the package.
"""

from featjax.agents.alcove import Alcove
from featjax.agents.chance import Chance
from featjax.agents.gated_network import GatedNetwork
from featjax.agents.interface import Design, Trial
from featjax.agents.learning_curve import LearningCurve
from featjax.agents.logistic import Logistic
from featjax.agents.q_learning import QLearning

__all__ = [
    "Alcove",
    "Chance",
    "Design",
    "GatedNetwork",
    "LearningCurve",
    "Logistic",
    "QLearning",
    "Trial",
]
