"""Labels travel from the file to the probe: what is read, what is refused, and what is kept."""

from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import xarray as xr
from helpers import refusal, run, text
from scipy.spatial.distance import pdist, squareform
from scipy.stats import pearsonr

import featjax
from featjax import analysis, read
from featjax.datasets import Task, read_task
from featjax.files import rows
from featjax.files.label_sets import read_labels
from featjax.files.limits import Limit
from featjax.files.rows import Layout

RNG = np.random.default_rng(1)
A, B = RNG.standard_normal((2, 12, 5))
NAMES = np.array([*"abcdefghij", "NA", "é"])
RDM_A, RDM_B = pdist(A, "correlation"), pdist(B, "correlation")
PEARSON = pearsonr(RDM_A, RDM_B).statistic
KINDS = np.arange(12) % 3


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("b.npz", acts=B, stimuli=NAMES)


def h5(**datasets):
    with h5py.File("x.h5", "w") as file:
        for name, values in datasets.items():
            values = np.asarray(values)
            file[name.replace("__", "/")] = (
                np.char.encode(values) if values.dtype.kind == "U" else values
            )
    return "x.h5"


def saved(name, write):
    write(name)
    return name


def square(x, names):
    return pd.DataFrame(squareform(pdist(x, "correlation")), names, names)


# Each takes A's rows and their names, in some order.
FILES = {
    "csv": lambda x, n: saved("x.csv", pd.DataFrame(x, n, [*"vwxyz"]).to_csv),
    "xlsx": lambda x, n: saved("x.xlsx", pd.DataFrame(x, n, [*"vwxyz"]).to_excel),
    "square tsv": lambda x, n: saved(
        "x.tsv", lambda f: square(x, n).iloc[:, ::-1].to_csv(f, sep="\t")
    ),
    "npz": lambda x, n: saved("x.npz", lambda f: np.savez(f, acts=x, images=n)),
    "mat": lambda x, n: saved(
        "x.mat", lambda f: scipy.io.savemat(f, {"x": x, "items": n.astype("O")})
    ),
    "Net2Brain": lambda x, n: saved(
        "x.npz", lambda f: np.savez(f, rdm=pdist(x, "correlation"), stimuli_name=n, layer_name="a")
    ),
    "Meadows": lambda x, n: saved(
        "x.mat", lambda f: scipy.io.savemat(f, {"rdmutv": pdist(x, "correlation"), "stimuli": n})
    ),
    "rsatoolbox RDMs": lambda x, n: h5(
        dissimilarities=[pdist(x, "correlation")],
        pattern_descriptors__index=range(12),
        pattern_descriptors__image=np.char.add(n, ".png"),
        pattern_descriptors__label=n,
    ),
    "rsatoolbox dataset": lambda x, n: h5(measurements=x, obs_descriptors__conds=n),
    "write_rdms": lambda x, n: saved(
        "x.h5", lambda f: featjax.write_rdms(f, {"x": analysis.rdm(pd.DataFrame(x, n))})
    ),
}
VALUES = {
    "DataFrame": pd.DataFrame,
    "square DataFrame": square,
    "DataArray": lambda x, n: xr.DataArray(x.T, {"stimulus": n}, ("unit", "stimulus")),
    "a coordinate": lambda x, n: xr.DataArray(x, {"image": ("trial", n)}, ("trial", "voxel")),
    "square DataArray": lambda x, n: xr.DataArray(square(x, n).iloc[:, ::-1]),
    "rdm": lambda x, n: analysis.rdm(pd.DataFrame(x, n)),
    "similarities": lambda x, n: featjax.label(np.corrcoef(x), "similarities", stimuli=n),
    **{f"read {k}": lambda x, n, write=write: read(write(x, n))[0] for k, write in FILES.items()},
}


@pytest.mark.parametrize("form", VALUES)
def test_permuting_named_stimuli_changes_no_result(form):
    rng, other = np.random.default_rng(list(VALUES).index(form)), pd.DataFrame(B, NAMES)
    interval = analysis.bootstrap_stimuli(A[np.argsort(NAMES)], B[np.argsort(NAMES)], resamples=20)
    for order in rng.permuted(np.tile(np.arange(12), (3, 1)), axis=1):
        value = VALUES[form](A[order], NAMES[order])
        assert analysis.rsa(value, other) == pytest.approx(PEARSON)
        assert analysis.rsa(other, value, method="tau_a") == analysis.rsa(A, B, method="tau_a")
        assert analysis.pairwise({"x": value, "y": other})[0, 1] == pytest.approx(PEARSON)
        assert analysis.bootstrap_stimuli(value, other, resamples=20) == pytest.approx(interval)
        if featjax.label(value).is_rdm:
            assert analysis.compare_rdms(value, square(B, NAMES)) == pytest.approx(PEARSON)
            continue
        labels = pd.Series(KINDS, NAMES)
        assert analysis.cka(value, other) == pytest.approx(analysis.cka(A, B))
        expected = analysis.variance_explained(A, KINDS), analysis.behaviour_correlation(A, B)
        found = (
            analysis.variance_explained(value, labels),
            analysis.behaviour_correlation(value, other),
        )
        assert found == pytest.approx(expected)


@pytest.mark.parametrize("form", FILES)
def test_permuting_a_file_changes_no_commands_result(form):
    rows = []
    for order in np.random.default_rng(0).permuted(np.tile(np.arange(12), (2, 1)), axis=1):
        rows += run("compare", FILES[form](A[order], NAMES[order]), "b.npz", "--bootstrap=20")
    for column in ("pearson", "low"):
        assert float(rows[0][column]) == pytest.approx(float(rows[1][column]))
    assert float(rows[0]["pearson"]) == pytest.approx(PEARSON)


def test_permuting_changes_no_decoding_and_no_task():
    x, y = pd.DataFrame(A + KINDS[:, None], NAMES, [*"vwxyz"]), pd.Series(KINDS, NAMES)
    order, options = RNG.permutation(12), {"epochs": 3, "batch_size": 5}
    a, b = (each.rename(index="new {}".format) for each in (x, y))
    expected = analysis.decode(x, y, a, b, **options)
    found = analysis.decode(x.iloc[order], y[::-1], a.iloc[::-1, ::-1], b.iloc[order], **options)
    assert found.curves.equals(expected.curves)
    assert found.held_out_accuracy == expected.held_out_accuracy
    y.rename("kind").to_csv("y.csv")
    tables = [
        run("decode", saved("x.csv", each.to_csv), "y.csv", "--epochs=2", "--folds=3")
        for each in (x, x.iloc[order])
    ]
    assert tables[0] == tables[1]
    task = Task(x[::-1], x)
    assert np.array_equal(task.inputs, x) and task.items == tuple(NAMES)
    runs = pd.DataFrame(np.corrcoef(A), NAMES, NAMES)
    assert analysis.bootstrap_runs(runs.iloc[:, order]) == analysis.bootstrap_runs(runs)


def test_shared_stimuli_are_used_when_asked(capsys):
    first, second = pd.DataFrame(A, NAMES)[2:], pd.DataFrame(B, NAMES)[:-1][::-1]
    with pytest.raises(ValueError, match="use the 9 that both have, set shared=True"):
        analysis.rsa(first, second)
    expected = analysis.rsa(A[2:-1], B[2:-1])
    assert analysis.rsa(first, analysis.rdm(second), shared=True) == pytest.approx(expected)
    files = saved("x.csv", first.to_csv), saved("y.csv", second.to_csv)
    assert float(run("compare", *files, "--shared")[0]["pearson"]) == pytest.approx(expected)


def test_names_on_one_side_only_are_pointed_out():
    with pytest.warns(UserWarning, match="by position, for lack of stimulus names: b"):
        assert analysis.rsa(pd.DataFrame(A, NAMES), B) == pytest.approx(PEARSON)
    assert analysis.rsa(pd.DataFrame(A), B) == pytest.approx(PEARSON)


def test_other_axes_are_kept(tree):
    curves = featjax.rules.simulate(tree, [0, 1.5], [0, -0.8], epochs=3000, snapshots=[3000])
    hidden = curves.activity_1.transpose("item", ...)
    rdms = analysis.rdm(hidden, "euclidean")
    assert rdms.dims == ("gamma", "eta", "seed", "snapshot", "pair")
    one = hidden.sel(gamma=1.5, eta=0).squeeze().values
    np.testing.assert_allclose(rdms.sel(gamma=1.5, eta=0).squeeze(), pdist(one), rtol=1e-6)
    assert rdms.sel(gamma=1.5, eta=-0.8).isnull().all()  # It diverged.

    people = np.stack([pdist(tree.targets[::-1]), pdist(A[:8])])
    people = featjax.label(people, "distances", stimuli=tree.items[::-1], axis=1)
    scores = analysis.compare_rdms(rdms.sel(eta=0), people)
    assert scores.sizes == {"gamma": 2, "seed": 1, "snapshot": 1, "values": 2}
    assert scores[1, 0, 0, 0] == pytest.approx(pearsonr(pdist(one), pdist(tree.targets))[0])
    paired = analysis.cka(hidden.sel(eta=0), hidden.sel(eta=0, gamma=[1.5, 0]))
    np.testing.assert_allclose(paired, 1)
    assert analysis.variance_explained(hidden.sel(eta=0), np.arange(8) // 4).dims[0] == "gamma"
    assert analysis.bootstrap_stimuli(rdms.sel(eta=0), people, resamples=5).low.shape == (
        2,
        1,
        1,
        2,
    )
    assert analysis.pairwise(hidden.sel(eta=0)).shape == (2, 2)


def test_decoding_keeps_other_axes():
    x = np.stack([RNG.normal(size=(60, 3)), np.eye(3)[np.arange(60) % 3]])
    x, y = (
        xr.DataArray(x, {"layer": ["noise", "signal"]}, ("layer", "trial", "unit")),
        np.arange(60) % 3,
    )
    found = analysis.decode(x[:, :30], y[:30], x[:, 30:], y[30:], epochs=20).held_out_accuracy
    assert found.sel(layer="noise") < 0.7 < 0.99 < found.sel(layer="signal")


def test_an_unclear_dimension_is_asked_for():
    x = xr.DataArray(np.stack([A, B]), dims=("animal", "sound", "probe"))
    with pytest.raises(ValueError, match=r"holds the stimuli\?.*axis="):
        analysis.rdm(x)
    np.testing.assert_allclose(analysis.rdm(featjax.label(x, axis="sound")), [RDM_A, RDM_B])


def test_masked_entries_are_missing():
    masked = np.ma.array(np.where(np.arange(66) < 9, 99, RDM_A), mask=np.arange(66) < 9)
    with pytest.warns(UserWarning, match="lacks 9"):
        assert analysis.compare_rdms(masked, RDM_A) == pytest.approx(1)
    columns = np.ma.array(A, mask=np.tile(np.arange(5) == 2, (12, 1)))
    np.testing.assert_allclose(analysis.rdm(columns), pdist(A[:, [0, 1, 3, 4]], "correlation"))
    with pytest.raises(ValueError, match="NaN at stimulus"):
        analysis.rdm(np.ma.masked_greater(A, 1.5))
    with pytest.raises(ValueError, match="labels is missing"):
        analysis.variance_explained(A, np.ma.masked_equal(KINDS, 1))


def test_an_rdm_is_not_taken_for_activations():
    assert analysis.bootstrap_stimuli(squareform(RDM_A), B, resamples=2).value == pytest.approx(
        PEARSON
    )
    assert analysis.rsa(B, RDM_A) == pytest.approx(PEARSON)
    with pytest.raises(ValueError, match="CKA needs activations"):
        analysis.cka(squareform(RDM_A), B)
    similar = pd.DataFrame(np.corrcoef(A), NAMES, NAMES)
    for value in (similar, xr.DataArray(similar)):
        with pytest.raises(ValueError, match="same names along two axes"):
            analysis.rsa(value, B)


def test_stacks_of_rdms():
    np.save("x.npy", np.stack([squareform(RDM_A), squareform(RDM_B)] * 6))
    assert str(read("x.npy")[0]) == "12 RDMs of 12 stimuli, unnamed"
    np.save("x.npy", np.tile(RDM_A, (10, 1, 1)) * RNG.uniform(1, 2, (10, 10, 1)))
    assert read("x.npy", "distances")[0].shape == (10, 10)
    with pytest.raises(ValueError, match="activations or condensed RDMs of 12"):
        read("x.npy")
    many = RNG.random((36, 28))
    featjax.write_rdms("x.h5", {f"model {i}": x for i, x in enumerate(many)})
    np.testing.assert_array_equal(read("x.h5")[0].values, many)
    np.save("x.npy", many)
    with pytest.raises(ValueError, match=r"9 stimuli \(axis=0\) or of 8 stimuli \(axis=1\)"):
        read("x.npy", "distances")
    assert read("x.npy", "distances", axis=1)[0].count == 8
    np.savez("x.npz", acts=np.stack([A, B]), stimuli=NAMES)
    assert str(read("x.npz")[0]) == "2 arrays of 12 stimuli x 5 units, named"


def test_rsatoolboxs_index_follows_a_reordering():
    def written(order):
        h5(dissimilarities=[pdist(A[order])], pattern_descriptors__index=order)
        return read("x.h5")[0]

    assert analysis.compare_rdms(
        written(np.arange(12)), written(np.arange(12)[::-1])
    ) == pytest.approx(1)


def test_names_show_that_stimuli_are_the_columns():
    scipy.io.savemat("x.mat", {"x": A.T, "stimuli": NAMES})
    np.testing.assert_array_equal(read("x.mat")[0].values, A)


def test_descriptors_that_disagree_are_listed():
    def written(images):
        h5(
            dissimilarities=[RDM_A],
            pattern_descriptors__image=images,
            pattern_descriptors__label=NAMES,
        )
        return read("x.h5")[0]

    files = np.char.add(NAMES, ".png")
    with pytest.raises(ValueError, match="'image', 'label', which match"):
        analysis.compare_rdms(written(files), written(files[::-1]))
    assert read("x.h5", names="label")[0].stimuli == NAMES.tolist()


def test_each_file_has_its_own_kind(capsys):
    pd.DataFrame(20 * np.corrcoef(A), NAMES, NAMES).to_csv("x.csv")
    assert "suggests similarities" in refusal(capsys, "compare", "x.csv", "b.npz")
    (row,) = run("compare", "x.csv", "b.npz", "--kind=x.csv=similarities")
    assert float(row["pearson"]) == pytest.approx(PEARSON)
    assert capsys.readouterr().err.splitlines() == [
        "x.csv: 1 similarity matrix of 12 stimuli, named",
        "b.npz: 1 array of 12 stimuli x 5 units, named",
    ]
    assert "not one of the files" in refusal(capsys, "compare", "x.csv", "--kind=y.csv=distances")


def test_a_diagonal_of_rounding_is_empty_and_one_of_ones_is_asked_about():
    np.save("x.npy", (squareform(RDM_A) + 5e-4 * np.eye(12)).astype("f4"))
    assert read("x.npy")[0].kind == "distances"
    np.save("x.npy", squareform(RDM_A) + np.eye(12))
    with pytest.raises(ValueError, match="with kind="):
        read("x.npy")
    np.testing.assert_array_equal(read("x.npy", "distances")[0].values, RDM_A)


def test_an_unreadable_entry_spoils_no_other():
    np.savez("x.npz", rdm=RDM_A, meta=np.array([{}]))
    with pytest.warns(UserWarning, match="skipped 'meta' .*never unpickles"):
        assert read("x.npz")[0].count == 12
    handle = scipy.io.matlab.MatlabObject(np.zeros((1, 1), [("a", "O")]), "inline")
    handle[0, 0] = (1.0,)
    scipy.io.savemat("x.mat", {"f": handle, "x": A})
    with pytest.warns(UserWarning, match=r"skipped 'f' \(a MATLAB inline\)"):
        np.testing.assert_array_equal(read("x.mat")[0].values, A)
    with h5py.File("x.mat", "w", userblock_size=512) as file:
        file["x"], file["stimuli"] = A.T, np.arange(6, dtype="u4")[None]
        file["stimuli"].attrs.update(MATLAB_class=np.bytes_("string"), MATLAB_object_decode=3)
    with pytest.warns(UserWarning, match="skipped 'stimuli' .*cellstr"):
        assert read("x.mat")[0].stimuli is None
    with h5py.File("x.mat", "w", userblock_size=512) as file:
        file["x"], file["zeros/jc"] = A.T, np.zeros(4, "u8")
        file["zeros"].attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=2)
    np.testing.assert_array_equal(read("x.mat:x")[0].values, A)
    np.save("x.npy", A.astype(ml_dtypes.bfloat16))
    with pytest.raises(ValueError, match=r"bfloat16.*convert to float32"):
        read("x.npy")


@pytest.mark.parametrize("heading", ["trial", "No", "Trial_Nr"])
def test_a_counting_column_names_the_rows(heading):
    pd.DataFrame(A, pd.RangeIndex(12, 0, -1, name=heading), [*"vwxyz"]).to_csv("x.csv")
    (found,) = read("x.csv")
    assert (found.stimuli[0], found.values.shape) == ("12", (12, 5))


def test_tables_with_two_readings_name_the_option():
    pd.DataFrame(A, pd.RangeIndex(1, 13, name="code"), [*"vwxyz"]).to_csv("x.csv")
    with pytest.raises(ValueError, match="names='code' or names=False"):
        read("x.csv")
    assert [read("x.csv", names=x)[0].values.shape[1] for x in ("code", False)] == [5, 6]
    np.savetxt("x.txt", np.c_[np.arange(12), A])
    with pytest.raises(ValueError, match="names='1' or names=False"):
        read("x.txt")
    assert read("x.txt", names="1")[0].stimuli[:2] == ["0", "1"]
    np.savetxt("x.txt", abs(np.arange(5) - np.arange(5)[:, None]), "%d")  # Its first row counts.
    assert str(read("x.txt")[0]) == "1 RDM of 5 stimuli, unnamed"
    pd.DataFrame(A[:, :2]).to_csv("x.csv", index=False)
    assert read("x.csv")[0].count == 12
    pd.DataFrame(A > 0, dtype=int).iloc[:, :2].to_csv("x.csv", index=False)
    with pytest.raises(ValueError, match="header=True or header=False"):
        read("x.csv")
    assert [len(read_task("x.csv", header=x).items) for x in (True, False)] == [12, 13]


def test_formulas_without_values_are_refused():
    book = openpyxl.Workbook()
    for row in (["item", "a", None], ["x", 1, "=B2*2"], ["y", 2, "=B3*2"]):
        book.active.append(row)
    book.save("x.xlsx")
    with pytest.raises(ValueError, match="formulas without stored values, as in cell C2"):
        read_task("x.xlsx")


def test_a_table_past_the_limit_is_never_decoded(monkeypatch):
    Path("x.csv").write_text(("0," * 999 + "1\n") * 11_000)
    monkeypatch.setattr(rows, "_text", None)
    with pytest.raises(ValueError, match="too large"):
        rows.read_rows(Path("x.csv"), Limit(rows=20_000, columns=2_000, values=9_000_000))


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ("Bär", "Löwe")),
        ("cp1252", ("niño", "crème")),
        ("utf-8", ("é", "x")),
        ("utf-8", ("γ", "x")),
    ],
)
def test_encodings_are_found_among_many_numbers(encoding, names):
    rows = "".join(f"{name}{',0.125' * 200}\n" for name in ("item", *names))
    Path("x.csv").write_bytes(rows.replace("item,0.125", "item,a").encode(encoding))
    with pytest.raises(ValueError, match="twice"):  # Its headings repeat.
        read_task("x.csv")
    assert tuple(read("x.csv")[0].stimuli) == names


def test_the_user_may_name_the_encoding():
    Path("x.csv").write_bytes("item,a\nżółw,1\nłoś,0\n".encode("cp1250"))
    assert read_task("x.csv", encoding="cp1250").items == ("żółw", "łoś")
    with pytest.raises(ValueError, match="does not have the encoding 'utf-8'"):
        read_task("x.csv", encoding="utf-8")


def test_repeated_stimuli_get_their_own_label():
    shown = [*"aaabbbcccddd"]
    text("y.csv", "stimulus,kind\n" + "a,x\nc,y\nb,x\nd,y\n" * 3)
    assert read_labels("y.csv", 12, shown, None).sets == {"kind": [*"xxxxxxyyyyyy"]}
    text("y.csv", "stimulus\n" + "a\nc\nb\nd\n" * 3)
    assert read_labels("y.csv", 12, shown, None).sets == {"stimulus": shown}
    text("y.csv", "stimulus,kind\nd,y\na,x\nc,y\nb,x\n")
    assert read_labels("y.csv", 12, shown, None).sets == {"kind": [*"xxxxxxyyyyyy"]}
    text("y.csv", "stimulus,kind\n" + "a,x\nc,y\nb,x\nd,y\n" * 2 + "a,y\nc,y\nb,x\nd,y\n")
    with pytest.raises(ValueError, match="gives 'a' more than one label"):
        read_labels("y.csv", 12, shown, None)


def test_label_tables_as_other_tools_write_them():
    text("y.txt", "labels chunks\nface 1\nhouse 1\nface 2\nhouse 2\n")
    assert read_labels("y.txt", 4, None, "chunks")[:2] == (
        {"labels": ["face", "house"] * 2},
        [*"1122"],
    )
    text("y.txt", "animal kind\nbig cat\nsmall dog\nbig cat\nsmall dog\n")
    with pytest.raises(ValueError, match="--separator=space"):
        read_labels("y.txt", 4, None, None)
    assert len(read_labels("y.txt", 4, None, None, Layout(separator="comma")).sets) == 1
    text("y.csv", "code\n1.1\n1.10\n1.1\n1.10\n")
    assert len(set(read_labels("y.csv", 4, None, None).sets["code"])) == 2
    text("y.tsv", "onset\ttrial_type\trt\n0.5\ta\t0.61\n2.5\tb\tn/a\n4.5\ta\t0.73\n6.5\tb\t0.55\n")
    assert read_labels("y.tsv:trial_type", 4, [*"wxyz"], None).sets == {"trial_type": [*"abab"]}
    for missing in ("NA", "n/a"):
        with pytest.raises(ValueError, match="NA or NaN for stimulus 2"):
            read_labels(text("y.csv", f"kind\na\n{missing}\nb\na\n"), 4, None, None)


@pytest.mark.parametrize("labels", [A[:, 0], np.arange(12), NAMES])
def test_a_continuous_label_explains_nothing(labels):
    with pytest.raises(ValueError, match="looks continuous"):
        analysis.variance_explained(A, labels)
