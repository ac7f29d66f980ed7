"""Which stimulus is which: matched rightly, or refused with advice that works."""

import numpy as np
import pandas as pd
import pytest
from helpers import refusal, text
from scipy.spatial.distance import pdist, squareform

import featjax
from featjax import analysis, cli

A = np.random.default_rng(0).normal(size=(12, 6))
RDM, NUMBERS = pdist(A, "correlation"), list(range(1, 13))


def named(names, rows=slice(None)):
    return featjax.label(A[rows], "activations", stimuli=np.array(names)[rows])


@pytest.mark.parametrize(
    "spelling", ["image_{:02}.jpg", "IMAGE_{:02}", "faces/image_{}.PNG", " image_{:03} "]
)
def test_other_spellings_of_a_file_name_match(spelling):
    order = np.random.default_rng(1).permutation(12)
    own, other = ([x.format(i) for i in NUMBERS] for x in ("image_{:02}", spelling))
    assert analysis.rsa(named(own), named(other, order)) == pytest.approx(1)


def test_a_spelling_that_tells_stimuli_apart_is_kept():
    letters = list("abcdefABCDEF")
    assert analysis.rsa(named(letters), named(letters, slice(None, None, -1))) == pytest.approx(1)


def test_row_numbers_from_0_never_shift_names_from_1():
    saved = pd.DataFrame(squareform(RDM), *[list(map(str, range(12)))] * 2)
    with pytest.raises(ValueError, match="counts its stimuli from 0"):
        analysis.rsa(named(NUMBERS), saved, shared=True)
    assert analysis.rsa(named(NUMBERS), saved) == pytest.approx(1)


def test_numbered_stimuli_in_another_order_need_names_on_both_sides(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = np.array([f"{'ab'[i % 2]}/{i}" for i in NUMBERS])
    order = np.argsort(names)
    np.savez("layer.npz", activations=A[order], stimuli=names[order])
    np.savez("brain.npz", rdms=np.stack([RDM, RDM**2]))
    words = ["evaluate", "layer.npz", "--data=brain.npz"]
    assert "--stimuli=FILE=NAMES.txt" in refusal(capsys, *words)
    cli.main([*words, "--stimuli=brain.npz=" + text("names.txt", "\n".join(names))])
    assert pd.read_csv("evaluation.csv").mean_score[0] == pytest.approx(1)


def test_an_order_that_is_assumed_is_shown():
    with pytest.warns(UserWarning, match="The order is p1, p2, p3, p4, …, p12"):
        assert analysis.rsa(named([f"p{i}" for i in NUMBERS]), RDM) == pytest.approx(1)
