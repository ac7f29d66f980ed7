"""Representational similarity: the public functions, which check arguments and pick a route.

Arrays are worked on in float64 on the host. Under `jit`, `vmap` or `grad` the same calls become
pure JAX, in the arrays' own precision.

On the host, arguments go through `featjax.label`. Stimuli are matched by name, an RDM may stand in
for activations, and other axes, such as subject or γ, are kept in a DataArray.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from featjax.analysis import over_axes, patterns, rdms, traced
from featjax.analysis.moments import CKA_METHODS, METRICS, RDM_METHODS
from featjax.analysis.patterns import Patterns
from featjax.base import checks, machine
from featjax.labelled.conversion import as_labelled
from featjax.labelled.matching import align
from featjax.labelled.values import Labelled, NamedRdm

METHODS = (*RDM_METHODS, *CKA_METHODS)
_FEWEST_STIMULI = {"cka": 2, "cka_debiased": 4}


def checked_metric(metric: str, method: str, constant: str) -> str:
    """The metric whose points `method` needs: CKA takes the patterns as they are."""
    checks.choice("metric", metric, METRICS)
    checks.choice("value of constant", constant, patterns.POLICIES)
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


def prepare(
    values: Mapping[str, ArrayLike | Labelled], metric: str, method: str, constant: str
) -> list[Patterns]:
    metric = checked_metric(metric, method, constant)
    prepared = [Patterns(name, value, metric, constant) for name, value in values.items()]
    _check_stimuli({source.name: source.stimuli for source in prepared}, method)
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
    return rdms.compare_all(
        [source.name for source in prepared], map(Patterns.rdm, prepared), method
    )


def require_defined(matrix: np.ndarray, names: Sequence[str], method: str) -> np.ndarray:
    """Refuses a matrix in which a comparison has no value, and otherwise returns it."""
    if flat := [
        name
        for name, with_itself in zip(names, np.diag(matrix), strict=True)
        if np.isnan(with_itself)
    ]:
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


def match_arguments(
    values: Mapping[str, Any], method: str, expected: str, shared: bool, standardize: bool
) -> list[Labelled]:
    """The arguments, labelled and in one order of stimuli. Bare arrays are of the `expected`
    kind."""
    sources = [as_labelled(name, value, expected) for name, value in values.items()]
    if method in CKA_METHODS and (given := [source.name for source in sources if source.is_rdm]):
        raise checks.InputError(
            f"CKA needs activations, but {given[0]} is an RDM. For RDMs, use "
            f"{checks.listing(RDM_METHODS)}; or say featjax.label(…, 'activations')."
        )
    # Beside an RDM, a vector with as many entries is one too, and not a single unit.
    pairs = {source.values.shape[-1] for source in sources if source.is_rdm}
    pairs |= {(source.count or 0) * ((source.count or 0) - 1) // 2 for source in sources}
    for i, (name, value) in enumerate(values.items()):
        bare = not sources[i].is_rdm and isinstance(value, np.ndarray | jax.Array | list)
        if bare and len(value) in pairs and method not in CKA_METHODS:
            sources[i] = as_labelled(name, value, pairs=len(value))
    sources = align(sources, checks.flag("shared", shared))
    return (
        list(map(patterns.standardized, sources))
        if checks.flag("standardize", standardize)
        else sources
    )


def distances(source: Labelled, index: over_axes.Index, metric: str, constant: str) -> np.ndarray:
    """One cell's condensed RDM."""
    if source.is_rdm:
        return source.at(index)
    prepared = Patterns(source.name, source.at(index), metric, constant)
    if prepared.stimuli < 2:
        raise checks.InputError(
            f"An RDM needs at least 2 stimuli, one a row, but {source.name} has 1."
        )
    require_rdms(prepared.stimuli, 1)
    return prepared.rdm()


def among_cells(
    named: Sequence[tuple[str, Labelled, over_axes.Index]], metric: str, method: str, constant: str
) -> np.ndarray:
    """The similarity of every two cells, of which some may be RDMs."""
    names = [name for name, _, _ in named]
    if any(source.is_rdm for _, source, _ in named):
        vectors = (distances(source, index, metric, constant) for _, source, index in named)
        return require_defined(rdms.compare_all(names, vectors, method), names, method)
    values = {name: source.at(index) for name, source, index in named}
    return require_defined(
        between_all(prepare(values, metric, method, constant), method), names, method
    )


def _between_two(
    a: Any,
    b: Any,
    metric: str,
    method: str,
    constant: str,
    shared: bool,
    standardize: bool,
    expected: str = "activations",
) -> Any:
    checked_metric(metric, method, constant)
    if not traced.is_traced(a, b):
        first, second = match_arguments({"a": a, "b": b}, method, expected, shared, standardize)

        def measure(i: over_axes.Index, j: over_axes.Index) -> float:
            return float(
                among_cells([("a", first, i), ("b", second, j)], metric, method, constant)[0, 1]
            )

        return over_axes.for_each_cell(measure, [first, second])
    metric = checked_metric(metric, method, constant)
    _check_stimuli({"a": len(a), "b": len(b)}, method)
    if checks.flag("standardize", standardize):
        a = traced.standardized(a)
        b = traced.standardized(b)
    x = traced.points(a, metric, constant)
    y = traced.points(b, metric, constant)
    return traced.similarity(x, y, metric, method)


def rdm(
    a: ArrayLike | Labelled,
    metric: str = "correlation",
    *,
    constant: str = "error",
    standardize: bool = False,
) -> Any:
    """The distance between every two stimuli, condensed in the order of scipy's `pdist`.

    Args:
      a: (stimulus, unit); any later axes are flattened. With other axes, such as those of
        `simulate`, the result is a DataArray over them and `pair`. It remembers the stimuli.
      metric: "correlation", "euclidean", "sqeuclidean" or "cosine".
      constant: a constant pattern has no correlation, and a zero one no cosine. "error" names the
        stimuli (under `jit`, which cannot raise, the result is NaN). "uncorrelated" puts them at
        distance 1 from every other pattern, and 0 from each other.
      standardize: whether each unit first gets a mean of 0 and an SD of 1 over the stimuli. A few
        large units otherwise decide the distances.

    >>> rdm([[0, 0], [3, 4], [0, 4]], "euclidean")
    array([5., 4., 3.])
    """
    checked_metric(metric, "pearson", constant)
    standardize = checks.flag("standardize", standardize)
    if traced.is_traced(a):
        a = traced.standardized(a) if standardize else a
        return traced.rdm(traced.points(a, metric, constant), metric)
    source = as_labelled("a", a)
    if source.is_rdm:
        raise checks.InputError(
            "a is an RDM already. If it holds activations, say featjax.label(a, 'activations')."
        )
    source = patterns.standardized(source) if standardize else source
    if source.axes:
        require_rdms(source.count or 0, math.prod(source.shape) + 1)
    condensed = over_axes.for_each_cell(
        lambda index: distances(source, index, metric, constant), [source], pair=None
    )
    if source.axes:
        names = {"stimuli": list(source.stimuli)} if source.stimuli else {}
        described = {
            key: (axis, list(x))
            for axis in source.axes
            for key, x in source.descriptors.get(axis, {}).items()
        }
        return condensed.assign_coords(described).assign_attrs(kind="distances", **names)
    if source.stimuli:
        condensed = condensed.view(NamedRdm)
        condensed.stimuli = source.stimuli
    return condensed


def rsa(
    a: ArrayLike | Labelled,
    b: ArrayLike | Labelled,
    metric: str = "correlation",
    method: str = "pearson",
    *,
    constant: str = "error",
    shared: bool = False,
    standardize: bool = False,
) -> Any:
    """The correlation between the RDMs of two representations of the same stimuli.

    Pearson's holds no RDM. With few units it takes time linear in the stimuli, except for the
    "euclidean" metric.

    Args:
      a, b: (stimulus, unit); their numbers of units may differ.
      metric, constant, standardize: as for `rdm`.
      method: "pearson", "spearman", "rho_a" or "tau_a", of which the last two give no credit for
        ties; "cosine"; or the whitened "cosine_cov" and "corr_cov".
      shared: use the stimuli that both name, instead of refusing any that one lacks.

    >>> a = np.random.default_rng(0).normal(size=(20, 5))
    >>> round(rsa(a, 3 * a[:, ::-1] + 1), 6)
    1.0
    """
    return _between_two(
        a, b, metric, checks.choice("method", method, RDM_METHODS), constant, shared, standardize
    )


def cka(
    a: ArrayLike | Labelled,
    b: ArrayLike | Labelled,
    debiased: bool = False,
    *,
    shared: bool = False,
    standardize: bool = False,
) -> Any:
    """Linear centred kernel alignment (Kornblith et al. 2019) of two (stimulus, unit) arrays.

    The usual estimate is near 1 for any two representations with many more units than stimuli.
    The `debiased` one is not; it needs 4 stimuli, and may be negative.

    >>> a, b = np.random.default_rng(0).normal(size=(2, 64, 4096))
    >>> round(cka(a, b), 2), abs(cka(a, b, debiased=True)) < 0.1
    (0.98, True)
    """
    return _between_two(
        a,
        b,
        "sqeuclidean",
        "cka_debiased" if checks.flag("debiased", debiased) else "cka",
        "error",
        shared,
        standardize,
    )


def compare_rdms(
    a: ArrayLike | Labelled,
    b: ArrayLike | Labelled,
    method: str = "pearson",
    *,
    shared: bool = False,
) -> Any:
    """The correlation between two RDMs, each square or condensed.

    Entries that are NaN in either are left out, with a warning; under `jit` they give NaN.

    >>> round(compare_rdms([0, 1, 1, 1, 1, 0], [1, 2, 3, 4, 5, 0], "spearman"), 4)
    0.8281
    """
    checks.choice("method", method, RDM_METHODS)
    if not traced.is_traced(a, b):
        return _between_two(a, b, "correlation", method, "error", shared, False, "distances")
    a, b = (
        x[jnp.triu_indices(len(x), 1)] if x.ndim == 2 and x.shape[0] == x.shape[1] else x
        for x in map(jnp.asarray, (a, b))
    )
    if a.ndim != 1 or a.shape != b.shape:
        raise checks.InputError(f"RDMs of shapes {a.shape} and {b.shape} cannot be compared.")
    return traced.compare(a, b, method)


def pairwise(
    representations: Mapping[str, ArrayLike | Labelled] | Sequence[ArrayLike | Labelled],
    metric: str = "correlation",
    method: str = "pearson",
    *,
    constant: str = "error",
    shared: bool = False,
    standardize: bool = False,
) -> xr.DataArray:
    """The similarity of every two representations, with dimensions `a` and `b`.

    Each is prepared once, and memory does not grow with the number of pairs. Pearson RSA and CKA
    read the arrays in blocks, so they may be memory-mapped files.

    Args:
      representations: (stimulus, unit) arrays or RDMs, by name or in a sequence. Give a condensed
        RDM as `featjax.label(x, "distances")`.
      metric, constant, standardize: as for `rdm`.
      method: one of those of `rsa`, "cka" or "cka_debiased".
      shared: as for `rsa`.
    """
    checked_metric(metric, method, constant)
    keyed = isinstance(representations, Mapping | xr.Dataset)
    if isinstance(representations, Labelled | xr.DataArray | str):
        representations = [representations] if _has_axes(representations) else representations
    if isinstance(representations, str) or not np.iterable(representations):
        raise checks.InputError("representations must be a dict or a list of arrays.")
    given = dict(cast(Any, representations if keyed else enumerate(representations)))
    if not given:
        raise checks.InputError("representations is empty; give at least one array.")
    titles = [x.name if not keyed and isinstance(x, Labelled) else key for key, x in given.items()]
    titles = titles if len(set(titles)) == len(titles) else list(given)
    names = [repr(key) if isinstance(key, str) else f"representations[{key!r}]" for key in titles]
    sources = match_arguments(
        dict(zip(names, given.values(), strict=True)), method, "activations", shared, standardize
    )
    named = []
    labels = []
    for title, source in zip(titles, sources, strict=True):
        for index in np.ndindex(source.shape):
            cell = [
                f"{axis}={x[i]}" for (axis, x), i in zip(source.axes.items(), index, strict=True)
            ]
            labels.append(" ".join([str(title)] * (len(sources) > 1) + cell) if cell else title)
            named.append((" ".join([source.name, *cell]), source, index))
    labels = [key if isinstance(key, str | int | float) else str(key) for key in labels]
    matrix = among_cells(named, metric, method, constant)
    return xr.DataArray(matrix, {"a": labels, "b": labels}, ("a", "b"), name=method)


def _has_axes(value: object) -> bool:
    """Whether it is one labelled stack, and not a sequence of arrays along its first axis."""
    try:
        return bool(as_labelled("representations", value).axes)
    except checks.InputError:
        return False
