"""Representational similarity: the public functions, which check arguments and pick a route.

Arrays are worked on in float64 on the host. Under `jit`, `vmap` or `grad` the same calls become
pure JAX, in the arrays' own precision.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from featjax import checks, machine
from featjax.analysis import patterns, rdms, traced
from featjax.analysis.moments import CKA_METHODS, METRICS, RDM_METHODS
from featjax.analysis.patterns import Patterns

METHODS = (*RDM_METHODS, *CKA_METHODS)
_FEWEST_STIMULI = {"cka": 2, "cka_debiased": 4}


def _is_traced(*values: Any) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in values)


def checked_metric(metric: str, method: str, constant: str) -> str:
    """The metric whose points `method` needs: CKA takes the patterns as they are."""
    checks.choice("metric", metric, METRICS)
    checks.choice("policy for constant patterns", constant, patterns.POLICIES)
    return "sqeuclidean" if checks.choice("method", method, METHODS) in CKA_METHODS else metric


def _check_stimuli(counts: Mapping[str, int], method: str) -> None:
    (first, stimuli), *others = counts.items()
    for name, count in others:
        if count != stimuli:
            raise checks.InputError(
                f"{first} has {stimuli:,} rows and {name} has {count:,}. Each needs one row for "
                "each stimulus, in the same order."
            )
    if stimuli < (fewest := _FEWEST_STIMULI.get(method, 3)):
        raise checks.InputError(f"{method} needs at least {fewest} stimuli, not {stimuli}.")


def prepare(values: Mapping[str, Any], metric: str, method: str, constant: str) -> list[Patterns]:
    metric = checked_metric(metric, method, constant)
    prepared = [Patterns(name, value, metric, constant) for name, value in values.items()]
    _check_stimuli({each.name: each.stimuli for each in prepared}, method)
    return prepared


def require_rdms(stimuli: int, copies: float) -> None:
    machine.require_memory(
        4 * stimuli**2 * copies,
        f"Holding RDMs of {stimuli:,} stimuli",
        "Use fewer stimuli, or Pearson RSA or CKA, which need no RDM.",
    )


def between_all(prepared: Sequence[Patterns], method: str) -> np.ndarray:
    """Every two representations; NaN for one whose stimuli are all equally far apart."""
    if method in ("pearson", *CKA_METHODS):
        return patterns.correlate(prepared, method)
    require_rdms(prepared[0].stimuli, len(prepared) + 4)
    return rdms.compare_all([each.name for each in prepared], map(Patterns.rdm, prepared), method)


def defined(matrix: np.ndarray, names: Sequence[str], method: str) -> np.ndarray:
    """`matrix`, unless a comparison in it has no value."""
    if flat := [name for name, own in zip(names, np.diag(matrix), strict=True) if np.isnan(own)]:
        raise checks.InputError(
            f"In {checks.listing(flat)}, all stimuli are equally far apart, so {method} is "
            "undefined."
        )
    if np.isnan(matrix).any():
        first, second = (names[i] for i in np.argwhere(np.isnan(matrix))[0])
        raise checks.InputError(
            f"{first} and {second} share too few entries that differ, so {method} is undefined."
        )
    return matrix


def _between_two(a: Any, b: Any, metric: str, method: str, constant: str) -> Any:
    if not _is_traced(a, b):
        matrix = between_all(prepare({"a": a, "b": b}, metric, method, constant), method)
        return float(defined(matrix, "ab", method)[0, 1])
    metric = checked_metric(metric, method, constant)
    _check_stimuli({"a": len(a), "b": len(b)}, method)
    first, second = traced.points("a", a, metric, constant), traced.points("b", b, metric, constant)
    return traced.similarity(first, second, metric, method)


def rdm(a: Any, metric: str = "correlation", *, constant: str = "error") -> Any:
    """The distance between every two stimuli, condensed in the order of scipy's `pdist`.

    Args:
      a: (stimulus, unit); any later axes are flattened.
      metric: "correlation", "euclidean", "sqeuclidean" or "cosine".
      constant: a constant pattern has no correlation, and a zero one no cosine. "error" names the
        stimuli (under `jit`, in a warning, with NaN as the result). "uncorrelated" puts them at
        distance 1 from every other pattern, and 0 from each other.

    >>> rdm([[0, 0], [3, 4], [0, 4]], "euclidean")
    array([5., 4., 3.])
    """
    checked_metric(metric, "pearson", constant)
    if _is_traced(a):
        return traced.rdm(traced.points("a", a, metric, constant), metric)
    prepared = Patterns("a", a, metric, constant)
    if prepared.stimuli < 2:
        raise checks.InputError("An RDM needs at least 2 stimuli, one a row, but a has 1.")
    require_rdms(prepared.stimuli, 1)
    return prepared.rdm()


def rsa(
    a: Any, b: Any, metric: str = "correlation", method: str = "pearson", *, constant: str = "error"
) -> Any:
    """The correlation between the RDMs of two representations of the same stimuli.

    Pearson's holds no RDM. With few units it takes time linear in the stimuli, except for the
    "euclidean" metric.

    Args:
      a, b: (stimulus, unit); their numbers of units may differ.
      metric, constant: as for `rdm`.
      method: "pearson", "spearman", "rho_a" or "tau_a". The last two give no credit for ties.

    >>> a = np.random.default_rng(0).normal(size=(20, 5))
    >>> round(rsa(a, 3 * a[:, ::-1] + 1), 6)
    1.0
    """
    return _between_two(a, b, metric, checks.choice("method", method, RDM_METHODS), constant)


def cka(a: Any, b: Any, debiased: bool = False) -> Any:
    """Linear centred kernel alignment (Kornblith et al. 2019) of two (stimulus, unit) arrays.

    The usual estimate is near 1 for any two representations with many more units than stimuli.
    The `debiased` one is not; it needs 4 stimuli, and may be negative.

    >>> a, b = np.random.default_rng(0).normal(size=(2, 64, 4096))
    >>> round(cka(a, b), 2), abs(cka(a, b, debiased=True)) < 0.1
    (0.98, True)
    """
    return _between_two(a, b, "sqeuclidean", "cka_debiased" if debiased else "cka", "error")


def compare_rdms(a: Any, b: Any, method: str = "pearson") -> Any:
    """The correlation between two RDMs, each square or condensed.

    Entries that are NaN in either are left out, with a warning; under `jit` they give NaN.

    >>> round(compare_rdms([0, 1, 1, 1, 1, 0], [1, 2, 3, 4, 5, 0], "spearman"), 4)
    0.8281
    """
    checks.choice("method", method, RDM_METHODS)
    if not _is_traced(a, b):
        matrix = rdms.compare_all("ab", [rdms.condensed("a", a), rdms.condensed("b", b)], method)
        return float(defined(matrix, "ab", method)[0, 1])
    a, b = (
        x[jnp.triu_indices(len(x), 1)] if x.ndim == 2 and x.shape[0] == x.shape[1] else x
        for x in map(jnp.asarray, (a, b))
    )
    if a.ndim != 1 or a.shape != b.shape:
        raise checks.InputError(f"RDMs of shapes {a.shape} and {b.shape} cannot be compared.")
    return traced.compare(a, b, method)


def pairwise(
    representations: Mapping[Any, Any] | Sequence[Any],
    metric: str = "correlation",
    method: str = "pearson",
    *,
    are_rdms: bool = False,
    constant: str = "error",
) -> xr.DataArray:
    """The similarity of every two representations, with dimensions `a` and `b`.

    Each is prepared once, and memory does not grow with the number of pairs. Pearson RSA and CKA
    read the arrays in blocks, so they may be memory-mapped files.

    Args:
      representations: (stimulus, unit) arrays, by name or in a sequence.
      metric, constant: as for `rdm`.
      method: one of those of `rsa`, "cka" or "cka_debiased".
      are_rdms: whether they are RDMs already, square or condensed.
    """
    keyed = isinstance(representations, Mapping)
    named = dict(representations if keyed else enumerate(representations))
    if not named:
        raise checks.InputError("representations is empty; give at least one array.")
    values = {repr(key) if keyed else f"representation {key}": x for key, x in named.items()}
    if not are_rdms:
        matrix = between_all(prepare(values, metric, method, constant), method)
    elif method in CKA_METHODS:
        raise checks.InputError(
            f"CKA needs activations. For RDMs, use {checks.listing(RDM_METHODS)}."
        )
    else:
        vectors = (rdms.condensed(name, value) for name, value in values.items())
        matrix = rdms.compare_all(
            list(values), vectors, checks.choice("method", method, RDM_METHODS)
        )
    labels = [key if isinstance(key, str | int | float) else str(key) for key in named]
    matrix = defined(matrix, list(values), method)
    return xr.DataArray(matrix, {"a": labels, "b": labels}, ("a", "b"), name=method)


def variance_explained(a: Any, labels: Any) -> Any:
    """The share of a representation's variance, summed over units, that lies between classes.

    This is η². Labels unrelated to the patterns give (classes − 1) / (stimuli − 1) on average.

    Args:
      a: (stimulus, unit).
      labels: a feature's value for each stimulus.

    >>> variance_explained([[0, 0], [0, 2], [4, 0], [4, 2]], ["x", "x", "y", "y"])
    0.8
    """
    if _is_traced(labels):
        if labels.shape != (len(a),):
            raise checks.InputError(f"labels must have shape ({len(a)},), not {labels.shape}.")
        # A class is numbered by its first member, since the count of classes cannot be known.
        first = (labels[:, None] == labels).argmax(axis=1)
        return traced.variance_explained(a, jax.nn.one_hot(first, len(labels)))
    if _is_traced(a):
        names, codes = checks.classes("labels", labels, len(a))
        return traced.variance_explained(a, jax.nn.one_hot(codes, len(names)))
    prepared = Patterns("a", a, "sqeuclidean")
    share = prepared.share_between(checks.classes("labels", labels, prepared.stimuli)[1])
    if np.isnan(share):
        raise checks.InputError("Every stimulus has the same pattern in a, so it has no variance.")
    return share
