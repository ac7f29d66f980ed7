"""Learning rules for `fit`, the simulator of the (γ, η) space, and inference of a learner's rule.

`FAMILIES` holds the built-in families under the names that commands and configs use. `NAMED` holds
the paper's rules by name, as (γ, η).
"""

from featjax.families.backprop import backprop
from featjax.families.catalogue import FAMILIES
from featjax.families.contrastive_hebbian import NAMED, contrastive_hebbian
from featjax.families.equilibrium_propagation import equilibrium_propagation
from featjax.families.interface import Batch, Loss, Rule
from featjax.families.kolen_pollack import kolen_pollack
from featjax.families.perturbation import node_perturbation, weight_perturbation
from featjax.families.predictive_coding import predictive_coding
from featjax.families.random_feedback import random_feedback
from featjax.families.sign_symmetry import sign_symmetry
from featjax.inference.infer import Inference, infer
from featjax.inference.recovery import Recovery
from featjax.linear.balanced import balanced, exact_dynamics
from featjax.linear.hallmarks import Hallmarks, hallmarks
from featjax.linear.pacing import Pace, pace
from featjax.linear.simulate import initial_weights, simulate
from featjax.linear.theory import gradient_descent_curves
from featjax.linear.trajectory import trajectory

__all__ = [
    "FAMILIES",
    "NAMED",
    "Batch",
    "Hallmarks",
    "Inference",
    "Loss",
    "Pace",
    "Recovery",
    "Rule",
    "backprop",
    "balanced",
    "contrastive_hebbian",
    "equilibrium_propagation",
    "exact_dynamics",
    "gradient_descent_curves",
    "hallmarks",
    "infer",
    "initial_weights",
    "kolen_pollack",
    "node_perturbation",
    "pace",
    "predictive_coding",
    "random_feedback",
    "sign_symmetry",
    "simulate",
    "trajectory",
    "weight_perturbation",
]
