"""RSA and CKA from the moments of Gram matrices, in NumPy or JAX.

Let X hold n patterns, centred over stimuli, with K = XXᵀ and s = diag K. Correlation, cosine and
squared Euclidean distances are all proportional to sᵢ + sⱼ − 2Kᵢⱼ, for suitably normalised
patterns. Expanding the sums over pairs i ≠ j for two representations a and b leaves

    F − (Σsᵃ)(Σsᵇ)/(n − 1) + c · Σᵢ δᵃᵢ δᵇᵢ,    F = ⟨Kᵃ, Kᵇ⟩ = ‖XᵃᵀXᵇ‖²,  δ = s − mean s.

With c = n/2 this is proportional to the covariance of the two RDMs, and with c = −n/(n − 2) to
the unbiased HSIC of Song et al. (2012). F alone is the biased HSIC. No RDM is needed, and F can be
summed over units instead of stimuli.
"""

from types import ModuleType
from typing import TypeVar

import jax
import numpy as np

Values = TypeVar("Values", np.ndarray, jax.Array)
METRICS = ("correlation", "euclidean", "sqeuclidean", "cosine")
ANGULAR = ("correlation", "cosine")
RANK_METHODS = ("spearman", "rho_a", "tau_a")
UNCENTRED_METHODS = "cosine", "cosine_cov"
WHITENED_METHODS = "cosine_cov", "corr_cov"
RDM_METHODS = ("pearson", *RANK_METHODS, "cosine", *WHITENED_METHODS)
CKA_METHODS = ("cka", "cka_debiased")


def covariances(method: str, products: Values, norms: Values) -> Values:
    """The covariances of RDMs or kernels, from the module's F and s, one row a representation."""
    if method == "cka":
        return products
    stimuli = norms.shape[1]
    totals = norms.sum(axis=1)
    deviations = norms - totals[:, None] / stimuli
    weight = stimuli / 2 if method == "pearson" else -stimuli / (stimuli - 2)
    return products - totals[:, None] * totals / (stimuli - 1) + weight * deviations @ deviations.T


def correlations(xp: ModuleType, covariance: Values, floor: Values | float = 0.0) -> Values:
    """Covariances as correlations; NaN where a variance is no more than its rounding `floor`."""
    variance = xp.diagonal(covariance)
    deviation = xp.sqrt(xp.where(variance > floor, variance, xp.nan))
    return xp.clip(covariance / deviation[:, None] / deviation, -1, 1)


def from_products(xp: ModuleType, method: str, products: Values, norms: Values) -> Values:
    """Pearson RSA or CKA between every two representations."""
    floor = 64 * xp.finfo(products.dtype).eps * xp.diagonal(products)
    return correlations(xp, covariances(method, products, norms), floor)
