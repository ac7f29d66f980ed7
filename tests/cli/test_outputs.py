"""A command replaces only what it wrote, and leaves nothing of an earlier result."""

from pathlib import Path

import numpy as np
import pytest
from helpers import refusal, text

from featjax import cli

EVALUATE = ["evaluate", "a.npy", "--data=data.npz", "--out=study.csv"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    np.savez("data.npz", rdms=rng.random((4, 66)))
    for name in "ab":
        np.save(name, rng.normal(size=(12, 5)))
    text("labels.csv", "kind\n" + "p\nq\n" * 6)
    text("errors.csv", "epoch,error\n" + "".join(f"{i},{9 - i}\n" for i in range(9)))


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (EVALUATE, "study.csv"),
        (EVALUATE, "study.png"),
        (EVALUATE, "study_pairs.csv"),
        (["compare", "a.npy", "b.npy", "--out=mine.csv"], "mine.csv"),
        (["decode", "a.npy", "labels.csv", "--out=mine.csv"], "mine.csv"),
        (["infer", "errors.csv", "--task=rules.csv", "--out=."], "rules.csv"),
    ],
)
def test_a_users_file_is_kept(words, name, capsys):
    content = "item,a,b\nx,1,0\ny,0,1\nz,1,1\n"
    text(name, content)
    assert "would write over" in refusal(capsys, *words)
    assert Path(name).read_text() == content


def test_a_result_replaces_the_whole_of_the_last_unless_that_was_edited(capsys):
    cli.main([*EVALUATE[:2], "b.npy", *EVALUATE[2:]])
    assert Path("study_pairs.csv").exists()
    cli.main(EVALUATE)
    assert not Path("study_pairs.csv").exists()
    text("study.csv", Path("study.csv").read_text() + "My remark\n")
    assert "changed since" in refusal(capsys, *EVALUATE)
