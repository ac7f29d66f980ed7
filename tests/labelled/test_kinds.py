"""Every function decides alike what an array is."""

import numpy as np
import pandas as pd
import pytest
from helpers import run
from scipy.spatial.distance import pdist, squareform

import featjax
from featjax import analysis

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(2, 10, 6))
RDM_A, RDM_B, NAMES = pdist(A, "correlation"), pdist(B, "correlation"), list("abcdefghij")
OF_RDMS = {
    "rsa": lambda x: analysis.rsa(x, B),
    "compare_rdms": lambda x: analysis.compare_rdms(x, RDM_B),
    "pairwise": lambda x: analysis.pairwise([x, B]).values[0, 1],
    "bootstrap_stimuli": lambda x: analysis.bootstrap_stimuli(x, B, resamples=2).value,
    "evaluate": lambda x: analysis.evaluate(x, [RDM_B, RDM_B], "pearson").score.values[0, 0],
}
OF_ACTIVATIONS = {
    "cka": lambda x: analysis.cka(x, B),
    "procrustes": lambda x: analysis.procrustes(x, B),
    "encode": lambda x: analysis.encode(x, B, folds=2),
    "decode": lambda x: analysis.decode(x, np.arange(10) % 2),
    "variance_explained": lambda x: analysis.variance_explained(x, np.arange(10) % 2),
    "rdm": analysis.rdm,
    "mds": analysis.mds,
}


@pytest.mark.parametrize("name", OF_RDMS | OF_ACTIVATIONS)
def test_a_matrix_of_similarities_is_asked_about(name):
    with pytest.raises(ValueError, match="suggests similarities"):
        (OF_RDMS | OF_ACTIVATIONS)[name](np.corrcoef(A))


@pytest.mark.parametrize("name", OF_RDMS)
def test_an_rdm_in_any_form_gives_one_value(name):
    expected = np.corrcoef(RDM_A, RDM_B)[0, 1]
    for x in RDM_A, squareform(RDM_A), featjax.label(np.corrcoef(A), "similarities"):
        assert OF_RDMS[name](x) == pytest.approx(expected)


@pytest.mark.parametrize("name", OF_ACTIVATIONS)
def test_an_rdm_is_never_taken_for_activations(name):
    with pytest.raises(ValueError, match=r"RDM|distances"):
        OF_ACTIVATIONS[name](squareform(RDM_A))


@pytest.mark.parametrize("part", [np.s_[1:, :-1], np.s_[:-1, 1:]], ids=["lower", "upper"])
def test_a_triangle_without_its_diagonal_keeps_every_stimulus(part, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    whole = pd.DataFrame(squareform(RDM_A), NAMES, NAMES)
    whole.to_csv("whole.csv")
    kept = np.tri(10, k=-1, dtype=bool)
    whole.where(kept if part[0].start else kept.T).iloc[part].to_csv("part.csv")
    (found,) = featjax.read("part.csv", "distances")
    assert found.stimuli == NAMES
    np.testing.assert_allclose(found.values, RDM_A)
    assert float(
        run("compare", "whole.csv", "part.csv", "--kind=distances")[0]["pearson"]
    ) == pytest.approx(1)
