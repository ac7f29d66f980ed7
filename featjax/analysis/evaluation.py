"""Models against several subjects, with a noise ceiling and tests (Nili et al. 2014)."""

import functools
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from featjax.analysis import (
    ceiling,
    clusters,
    layouts,
    patterns,
    resampling,
    reweighting,
    score_tests,
    scoring,
    similarity,
    uncertainty,
)
from featjax.analysis import subjects as reading
from featjax.analysis.ceiling import Agreement
from featjax.analysis.encoding_scores import EncodingScores
from featjax.analysis.moments import RDM_METHODS, WHITENED_METHODS
from featjax.analysis.rdm_scores import SubjectRdms
from featjax.analysis.resampled_scores import Resamples
from featjax.analysis.resampling import Sampling
from featjax.analysis.score_tests import MOST_PAIRED, Results, Tests
from featjax.analysis.scoring import Measure
from featjax.base import checks, machine
from featjax.base.checks import InputError, Note
from featjax.labelled.matching import align, in_order_of_names, selection
from featjax.labelled.names import TIME, Names, is_numbering
from featjax.labelled.values import Labelled

One = ArrayLike | Labelled
Several = One | Mapping[str, One | Mapping[str, One] | Sequence[One]] | Sequence[One]
_ONE_SUBJECT = "The data have one subject, so there is no noise ceiling"
# The resampled scores that are held at once.
_BLOCK_VALUES = 2**22


class Ceiling(NamedTuple):
    """Numbers; or DataArrays, if the data have further axes."""

    lower: float | xr.DataArray
    upper: float | xr.DataArray


def noise_ceiling(
    data: Several,
    method: str = "rho_a",
    *,
    metric: str = "correlation",
    subjects: str | Sequence[str] | None = None,
    average: str | Sequence[str] | None = None,
    shared: bool = False,
    data_axes: Sequence[str] | None = None,
    standardize: bool = False,
) -> Ceiling:
    """The score that the true model could expect, given how far the subjects agree.

    It is each subject's similarity to the pooled RDM: of the others for the lower bound, and of all
    for the upper. Both are NaN, with a warning, if the subjects agree too little: the lower bound
    must be above chance, and at least a quarter of the upper. `evaluate` has the arguments.

    >>> np.round(noise_ceiling([[1, 2, 3, 4, 5, 6], [2, 1, 3, 4, 6, 5]]), 3)
    array([0.886, 0.943])
    """
    similarity.checked_metric(metric, checks.choice("method", method, RDM_METHODS), "error")
    how = layouts.Reading(metric, standardize, shared, _layout(subjects, average, data_axes))
    rdms, _, _ = how.rdms(data, None, None)
    if rdms.sizes["subject"] < 2:
        raise InputError(f"{_ONE_SUBJECT}. Give an RDM for each of at least two.")
    agreements = [Agreement.of(x, Measure(method)) for x in _cells(rdms)]
    bounds = np.reshape([x.bounds() for x in agreements], (*rdms.shape[:-2], 2))
    _warn_of_disagreement(np.array([x.reliability for x in agreements]), bounds[..., 0].ravel())
    like = rdms[..., 0, 0].reset_coords(drop=True).drop_attrs()
    return Ceiling(*(like.copy(data=x) if x.ndim else float(x) for x in np.moveaxis(bounds, -1, 0)))


def evaluate(
    models: Several,
    data: Several,
    method: str = "rho_a",
    *,
    metric: str = "correlation",
    resample: str | None = None,
    resamples: int = 1000,
    correction: str | None = None,
    subjects: str | Sequence[str] | None = None,
    average: str | Sequence[str] | None = None,
    shared: bool = False,
    seed: int = 0,
    data_axes: Sequence[str] | None = None,
    model_axes: Sequence[str] | None = None,
    standardize: bool = False,
    controls: Several | None = None,
    partition: bool = False,
    reweight: str | None = None,
    encoder: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Scores each model against each subject, and tests the mean scores.

    Args:
      models: RDMs, similarities or activations: by name, in a list, or in one stack. Their other
        axes, such as layer, γ or epoch, are kept. A model that is a dict gains an axis of its keys.
        What `featjax.read` gives of a probe's folder has the axes `state` and `layer`.
      data: an RDM for each subject, in the same forms. Other axes, such as region or time, are
        kept; one that a model has too is paired with it. Similarities need `featjax.label`.
      method: "rho_a", "spearman", "pearson", "tau_a", "cosine", or the whitened "cosine_cov" and
        "corr_cov". "rho_a" is Spearman's correlation where there are no ties; Spearman's own would
        reward a model for its ties. Or "encoding", if the data are responses: a subject's score is
        then the mean of `encode`'s `correlation` over their responses.
      metric: the distance between activations.
      resample: what the intervals and tests generalise over: "subjects", which is a t-test that
        holds for these stimuli only; "stimuli"; or "both". By default it is both; or stimuli, with
        one subject; or subjects, with under 8 stimuli.
      resamples, seed: how many samples of stimuli, or flips of signs, and what draws them.
      correction: "holm", "bonferroni", "fdr", "cluster" or "none". Each kind of test is corrected
        over all the models or pairs of models, at every layer, region and time. By default it is
        "cluster" if there are six subjects or more whose data have a time axis, and else "holm".
      subjects: the name of their axis; or whose each RDM is, to average those of one subject.
        Descriptors, and names such as "IT | BE | Session: 1" or "sub-01_ses-1", say so themselves.
      average: the axes to average within a subject; by default any named scan, session or run.
      shared: use the stimuli that all name, instead of refusing any that one lacks.
      data_axes, model_axes: names for the axes, as in ("subject", "time"). If `data_axes` has one
        name more, the first is that of the list itself, as in ("region", "subject") for a stack
        for each region. A "cohort" holds further subjects.
      standardize: whether each unit of any activations first gets a mean of 0 and an SD of 1.
      controls: other models, of which any smooth or monotone function is taken out of both sides.
        Scores and ceilings are then partial correlations.
      partition: whether to divide the variance that the models explain into unique and shared.
      reweight: an axis of the models, such as "layer", or else "units". Each model becomes the sum
        of those RDMs, with non-negative weights that were fitted to other subjects and stimuli.
      encoder: options for `encode`, such as `groups`.

    Returns:
      `score` (model, subject). By model: `mean_score`, its `standard_error` and 95% interval, `low`
      to `high`, and the one-sided `p_zero`, that it is above 0, and `p_ceiling`, that it is below
      `ceiling_lower`. Every such test has a corrected one beside it, as in `p_zero_corrected`.
      By (model, other_model), for 2 to 200 models: `difference`, the two-sided
      `p_uncorrected`, and `p_difference`. And the `reliability` of the subjects' mean RDM, with
      `ceiling_lower` and `ceiling_upper`, which are NaN where `noise_ceiling`'s are.

      Where they apply, there are also each layer's `depth`, from 0 to 1; `over_untrained` and
      `p_untrained`; a cosine's `chance` and `p_chance`; `unique_variance`, `shared_variance`,
      `total_variance`, and the partial correlation `unique_score` with its `p_unique`; the mean
      `weights`; and an encoder's `response_score`.
    """
    if models is None:
        raise InputError("models must be RDMs or activations, not None.")
    encoding = checks.choice("method", method, (*RDM_METHODS, "encoding")) == "encoding"
    similarity.checked_metric(metric, "pearson", "error")
    resamples = checks.integer("resamples", resamples, 20)
    seed = checks.integer("seed", seed, 0)
    checks.instance("reweight", reweight, str | None, "the name of an axis, or 'units'")
    checks.instance("encoder", encoder, Mapping | None, "a dict of options for encode")
    adjusted = checks.flag("partition", partition) or controls is not None or reweight is not None
    if adjusted and method in ("tau_a", "encoding"):
        raise InputError(f"controls, partition and reweight do not go with {method}. Use rho_a.")
    if encoder and not encoding:
        raise InputError("encoder is for method='encoding'.")
    how = layouts.Reading(
        metric, standardize, shared, _layout(subjects, average, data_axes), model_axes
    )
    request = _Request(method, resample, resamples, correction, seed)
    if encoding:
        table, time = _of_encoding(how, data, models, request, encoder or {})
    else:
        table, time = _of_rdms(how, data, models, request, controls, partition, reweight)
    about: dict[str, object] = {"standardize": 1} if standardize else {}
    if isinstance(data, xr.DataArray) and time in data.coords and "units" in data[time].attrs:
        about["time_unit"] = str(data[time].attrs["units"])
    return table.assign_attrs(about)


class _Request(NamedTuple):
    """The arguments of `evaluate` that both of its paths use."""

    method: str
    resample: str | None
    resamples: int
    correction: str | None
    seed: int


class _Design:
    """What is tested against what, and how. Making one refuses tests that the data do not allow.

    Args:
      subjects: any array with the data's axes, and the subjects last.
      reweighted: the models' axis that is summed over.
    """

    def __init__(
        self,
        request: _Request,
        subjects: xr.DataArray,
        rows: xr.DataArray,
        sampling: Sampling,
        reweighted: str | None = None,
    ) -> None:
        self._request = request
        self._subjects = subjects
        self._reweighted = reweighted
        self.sampling = sampling
        self.rows = rows.transpose(..., reweighted) if reweighted else rows
        self.outer = subjects[..., 0].reset_coords(drop=True)
        self.inner = [str(dim) for dim in rows.dims if dim not in (*self.outer.dims, reweighted)]
        self.time = next((str(dim) for dim in subjects.dims if TIME.fullmatch(str(dim))), None)
        count = subjects.sizes["subject"]
        self._correction = _checked_correction(request.correction, self.time, sampling.over, count)
        models = rows.sizes["model"]
        self.paired = 2 <= models <= MOST_PAIRED
        if models > MOST_PAIRED:
            warnings.warn(f"Pairs are tested only among up to {MOST_PAIRED} models.", stacklevel=4)
        if self._correction == "cluster":
            tested = rows.size * self.outer.size * (3 + models * self.paired)
            size = 12 * tested * (sampling.resamples + count)
            machine.require_memory(
                size, "The cluster test", "Use fewer models, times or resamples."
            )

    def table(self, results: Callable[[Tests, tuple[int, ...]], Results]) -> xr.Dataset:
        """Makes the whole table. `results(tests, index)` scores one cell of the data's own axes."""
        request = self._request
        cells = []
        for index in np.ndindex(self.outer.shape):
            cell = dict(zip(self.outer.dims, index, strict=True))
            rows = self.rows.isel(cell, missing_dims="ignore")
            tests = Tests(rows, self.sampling, self.paired, self._correction == "cluster")
            cells.append(results(tests, index))
        table = score_tests.table_of(cells, self.outer, self.inner, self._reweighted)
        table = table.assign_coords({**self.rows.coords, **self._subjects.coords})
        table = score_tests.with_corrections(
            table, self._correction, self.time, request.resamples, request.seed
        )
        order = "model", "other_model", *self.inner[1:], *self.outer.dims, "subject", ...
        return table.transpose(*order, missing_dims="ignore").assign_attrs(
            method=request.method,
            stimuli=self.sampling.stimuli,
            resample=self.sampling.over,
            correction=self._correction,
            **self._subjects.attrs,
        )


def _of_rdms(
    how: layouts.Reading,
    data: Several,
    models: Several,
    request: _Request,
    controls: Several | None,
    partition: bool,
    reweight: str | None,
) -> tuple[xr.Dataset, str | None]:
    """The table, and the name of any axis of time."""
    rdms, sources, held = how.rdms(data, models, controls, reweight == "units")
    count = rdms.sizes["subject"]
    stimuli = sources[0].count or 0
    sampling = _sampling(request, count, stimuli, stimuli >= resampling.FEWEST_STIMULI)
    if count == 1:
        warnings.warn(f"{_ONE_SUBJECT}, and tests hold for that subject alone.", stacklevel=3)
    if sampling.resamples:
        if stimuli < (fewest := resampling.FEWEST_STIMULI):
            raise InputError(f"Resampling needs {fewest} stimuli, and there are {stimuli}.")
        resampling.require_distinct(sources[0])
    rows = layouts.model_rows(sources, rdms)
    axis = None if reweight is None else _checked_axis(reweight, rows, rdms, stimuli)
    design = _Design(request, rdms[..., 0], rows, sampling, axis)
    if partition and (axis or len(design.inner) > 1 or len(sources) < 2):
        raise InputError(
            "partition needs two models or more, each one RDM. Choose a layer of each."
        )

    stack = layouts.stack_models(sources, how.metric)
    fixed = layouts.stack_controls(held, how.metric, stack.shape[1])
    rdms = layouts.without_gaps(rdms, np.vstack([stack, fixed]) if len(fixed) else stack)
    draws = Resamples.of(stimuli, request.resamples, request.seed) if sampling.resamples else None
    folds = np.random.default_rng(request.seed).permutation(stimuli) % reweighting.FOLDS
    uncut = {"state", axis, "model" if design.paired or partition else None}

    def results(tests: Tests, index: tuple[int, ...]) -> Results:
        subjects = rdms.values[index].astype(np.float64, copy=False)
        comparison = SubjectRdms(subjects, request.method, fixed, draws, folds if axis else None)
        of_block = functools.partial(comparison.results, stack)
        scored = _in_blocks(of_block, tests, uncut, count * sampling.resamples)
        return (
            scored | comparison.partition(stack[tests.rows.values], tests) if partition else scored
        )

    table = design.table(results)
    _warn_of_disagreement(table.reliability.values, table.ceiling_lower.values, stacklevel=4)
    if held:
        table.attrs["controls"] = ", ".join(control.name for control in held)
    if axis:
        table.attrs["reweight"] = reweight
    return table, design.time


def _of_encoding(
    how: layouts.Reading,
    data: Several,
    models: Several,
    request: _Request,
    encoder: Mapping[str, Any],
) -> tuple[xr.Dataset, str | None]:
    """The table, and the name of any axis of time."""
    responses, sources = how.activations(data, models)
    # The units are counted as each encoder is fitted. Its folds need more than resampling does.
    sampling = _sampling(request, responses.sizes["subject"], stimuli=0, has_enough=True)
    design = _Design(request, responses, layouts.model_rows(sources, responses), sampling)
    scorer = EncodingScores(
        np.concatenate([source.values.ravel() for source in sources]).tolist(),
        [subject for subject in responses.values.flat if subject is not None],
        checks.flag("standardize", how.standardize),
        {"seed": request.seed, "shared": how.shared, **encoder},
        sampling.resamples,
    )

    def results(tests: Tests, index: tuple[int, ...]) -> Results:
        scores, by_response, units = scorer(tests.rows.values, responses.values[index].tolist())
        tests = tests._replace(sampling=sampling._replace(stimuli=units))
        no_ceiling: Results = {"ceiling_lower": np.nan, "ceiling_upper": np.nan}
        return tests.of_scores(scores) | no_ceiling | {"response_score": by_response}

    return design.table(results).assign_attrs(scorer.about), design.time


def _layout(
    subjects: str | Sequence[str] | None,
    average: str | Sequence[str] | None,
    axes: Sequence[str] | None,
) -> reading.SubjectLayout:
    return reading.SubjectLayout(
        subjects, average, None if axes is None else checks.names("data_axes", axes)
    )


def _cells(rdms: xr.DataArray) -> np.ndarray:
    return rdms.values.reshape(-1, *rdms.shape[-2:]).astype(np.float64, copy=False)


def _sampling(request: _Request, subjects: int, stimuli: int, has_enough: bool) -> Sampling:
    """Chooses what the tests generalise over.

    `has_enough` says whether there are enough stimuli to resample them by default.
    """
    usual = "stimuli" if subjects == 1 else "both" if has_enough else "subjects"
    given = usual if request.resample is None else request.resample
    over = checks.choice("value of resample", given, resampling.RESAMPLED)
    if subjects == 1 and over != "stimuli":
        raise InputError("One subject cannot be resampled. Set resample='stimuli'.")
    return Sampling(over, stimuli, 0 if over == "subjects" else request.resamples)


def _checked_correction(given: str | None, time: str | None, resample: str, subjects: int) -> str:
    able = time and resample != "stimuli" and subjects >= clusters.FEWEST_SUBJECTS
    if given is None:
        return "cluster" if able else "holm"
    if (
        checks.choice("correction", given, (*uncertainty.CORRECTIONS, "cluster")) == "cluster"
        and not able
    ):
        raise InputError(
            f"The cluster correction needs tests over {clusters.FEWEST_SUBJECTS} subjects or more, "
            "whose data have an axis called time."
        )
    return given


def _checked_axis(reweight: str, rows: xr.DataArray, rdms: xr.DataArray, stimuli: int) -> str:
    axes = [str(dim) for dim in rows.dims[1:] if dim not in rdms.dims]
    axis = "unit" if reweight == "units" else reweight
    if axis not in axes:
        raise InputError(
            f"reweight={reweight!r} must be an axis of the models, or 'units' for activations. "
            f"Their axes are: {checks.listing(axes) or 'none'}. Name them with model_axes."
        )
    if stimuli < reweighting.FEWEST_STIMULI:
        raise InputError(f"reweight needs {reweighting.FEWEST_STIMULI} stimuli, not {stimuli}.")
    if rows.sizes[axis] > (most := reweighting.MOST_PARTS):
        raise InputError(f"reweight takes up to {most:,} RDMs a model, not {rows.sizes[axis]:,}.")
    return axis


def _in_blocks(
    results: Callable[[Tests], Results], tests: Tests, whole: Collection[str | None], size: int
) -> Results:
    """Scores a block of models at a time, if each has `size` resampled scores.

    The axes in `whole` are compared within themselves, and so are not cut.
    """
    rows = tests.rows
    dim = max((x for x in rows.dims if x not in whole), key=rows.sizes.__getitem__, default=None)
    if dim is None or rows.size * size <= _BLOCK_VALUES:
        return results(tests)
    length = rows.sizes[dim]
    parts = patterns.blocks(length, length * _BLOCK_VALUES // (rows.size * size))
    blocks = [results(tests._replace(rows=rows.isel({dim: part}))) for part in parts]
    return score_tests.joined(blocks, rows.get_axis_num(dim))


def _warn_of_disagreement(reliability: np.ndarray, lower: np.ndarray, stacklevel: int = 3) -> None:
    measured = ~np.isnan(reliability)
    if (lacking := measured & np.isnan(lower)).any():
        where = (
            f"In {lacking.sum():,} of {measured.sum():,} cells, the" if lower.size > 1 else "The"
        )
        warnings.warn(
            f"{where} subjects do not agree enough for a noise ceiling, so no model is tested "
            f"against one. Their mean RDM has a reliability of {reliability[lacking].mean():.2f}. "
            f"It must be {ceiling.LEAST_RELIABILITY} or more, and above chance.",
            Note,
            stacklevel=stacklevel,
        )


class Subjects:
    """Subjects' RDMs, read as `evaluate` reads them, for scoring thousands of models without tests.

    Args:
      data: a list of `Labelled` RDMs, as `featjax.read` gives; or an array, (subject, pair).
      method: as for `evaluate`, but none that is whitened.
      stimuli: the names of the models' stimuli, of which the subjects may have rated only some.

    Attributes:
      rdms: (subject, pair), with each subject's scans averaged.
      rows: the place among `stimuli` of each stimulus that was rated.

    Its methods take `subsets`, booleans over (subset, rated stimulus), and score within each.
    """

    def __init__(
        self,
        data: Sequence[Labelled] | np.ndarray,
        method: str = "rho_a",
        stimuli: Sequence[str] | None = None,
    ) -> None:
        # Whitening depends on all the stimuli, so it cannot be shared between subsets.
        self.method = checks.choice(
            "method", method, [x for x in RDM_METHODS if x not in WHITENED_METHODS]
        )
        self._measure = Measure(method)
        aligned = align(
            [x for parts in reading.sources("data", data, "distances").values() for x in parts]
        )
        names = aligned[0].stimuli
        rows = list(range(aligned[0].count or 0))
        if stimuli is not None:
            stimuli = Names(checks.names("stimuli", stimuli))
            if not names or is_numbering(names) or is_numbering(stimuli):
                models = Labelled("the models", "activations", np.zeros((len(stimuli), 1)), stimuli)
                aligned = align([models, *aligned])[1:]
            else:
                aligned = in_order_of_names(aligned)
                rows = selection("the models", stimuli, "The ratings", aligned[0].stimuli or ())
        rdms = reading.by_subject(aligned, "correlation", reading.SubjectLayout())
        if rdms.ndim > 2:
            raise InputError(f"data must have one RDM for each subject, not {rdms.dims[0]}s too.")
        self.rdms = rdms.values.astype(np.float64)
        self.rows = np.array(rows)

    def scores(self, models: np.ndarray, subsets: np.ndarray) -> np.ndarray:
        """Scores (model, pair) RDMs, as (model, subset, subject). A model with any NaN scores
        NaN."""
        return scoring.scores(models, self.rdms, self._measure, _pairs_in(subsets)).swapaxes(0, 1)

    def ceiling(self, subsets: np.ndarray) -> np.ndarray:
        """Each subject's score against the pooled others, and against all: (bound, subset,
        subject)."""
        pools = scoring.pools(self.rdms, self.method)
        counts = _pairs_in(subsets)
        return np.array([scoring.own_scores(x, self.rdms, self._measure, counts) for x in pools])

    def have_a_ceiling(self) -> bool:
        """Whether they agree enough for one, as `noise_ceiling` judges it."""
        return Agreement.of(self.rdms, self._measure).suffices

    def ceiling_influence(self) -> np.ndarray:
        """How far each subject moves the others' lower ceilings. Add it to the subjects' gaps from
        the ceiling, so that an interval over them counts what they share."""
        influence, _ = ceiling.dependence(self.rdms, self._measure)
        return influence - np.nanmean(influence)


def _pairs_in(subsets: np.ndarray) -> np.ndarray:
    rows, columns = np.triu_indices(subsets.shape[1], 1)
    return (subsets[:, rows] & subsets[:, columns]).astype(np.uint8)
