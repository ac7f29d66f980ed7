import gzip

import numpy as np
import pandas as pd
import pytest

from featjax import InputError
from featjax.datasets import read_trials

CLEAN = """\
id,problem,trial,size,colour,answer,key
p10,1,1,0.5,red,left,left
p10,1,2,1.5,blue,right,
p2,1,1,0.5,blue,left,right
p2,1,2,2.5,red,,left
p2,1,3,2.5,red,,
p2,1,4,0.5,blue,,left
p10,2,1,1.5,red,right,right
"""
ROLES = {"subject": "id", "sequence": "problem", "inputs": ("size", "colour")}
ROLES |= {"target": "answer", "response": "key", "quiet": True}
FIELDS = "subjects", "subject", "starts", "inputs", "target", "correct", "response", "choices"


@pytest.fixture
def read(tmp_path):
    def read(text=CLEAN, name="trials.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_trials(tmp_path / name, **ROLES | options)

    return read


def assert_same(a, b):
    for field in FIELDS:
        np.testing.assert_array_equal(getattr(a, field), getattr(b, field), field)


def test_what_is_read(read, capsys):
    trials, nan = read(quiet=False), np.nan
    assert (trials.subjects, trials.choices) == (("p2", "p10"), ("left", "right"))
    assert trials.starts.tolist() == [0, 3, 5, 6]
    assert trials.subject.tolist() == [0, 0, 0, 1, 1, 1]
    assert trials.inputs[:2].tolist() == [[0.5, 1, 0], [2.5, 0, 1]]
    np.testing.assert_array_equal(trials.target, [0, nan, nan, 0, 1, 1])
    np.testing.assert_array_equal(trials.correct, [0, nan, 0, 0, 1, 1])
    np.testing.assert_array_equal(trials.response, [1, 0, 0, 0, nan, 1])
    said = capsys.readouterr().err
    assert "6 trials from 7 rows" in said
    assert "Missed: 1. Without feedback: 2." in said


def as_r(text):
    header, *rows = (line.split(",") for line in text.splitlines())
    rows = [[f'"{i}"', *(x or "NA" for x in row)] for i, row in enumerate(rows, 1)]
    return "\n".join(map(" ".join, [header, *rows])).replace(" ", "\t")


@pytest.mark.parametrize(
    "saved",
    [
        lambda x: x.replace(",", ";").replace(".", ","),
        lambda x: "\ufeff" + x.replace("\n", ",\r\n").replace("right,,", "right,None,"),  # PsychoPy
        lambda x: x.replace("right,\n", "right,null\n") + ",,,,,,\n",  # jsPsych
        lambda x: "My study\n\n" + x.replace("id,", "ID,").replace(",left\n", ",LEFT\n"),
        lambda x: x.replace("p2,1,1,", f"{x.splitlines()[0]}\np2,1,1,"),
        lambda x: x.encode("utf-16"),
        as_r,
    ],
)
def test_a_file_as_people_save_it(read, saved):
    assert_same(read(saved(CLEAN)), read())


def test_other_sources(read, tmp_path):
    clean, frame = read(), pd.read_csv(tmp_path / "trials.csv")
    assert_same(read(gzip.compress(CLEAN.encode()), "trials.csv.gz"), clean)
    assert_same(read_trials(frame.sample(frac=1, random_state=0), order="trial", **ROLES), clean)
    frame.to_excel(tmp_path / "trials.xlsx", index=False)
    assert_same(read_trials(tmp_path / "trials.xlsx", **ROLES), clean)
    (tmp_path / "each").mkdir()
    for name, rows in frame.groupby("id"):
        rows.to_csv(tmp_path / f"each/{name}.csv", index=False)
    assert_same(read_trials(tmp_path / "each", **ROLES), clean)


def test_rows_can_be_selected_or_lose_their_feedback(read):
    assert read(select={"id": "P10", "trial": range(1, 9)}).starts.tolist() == [0, 2, 3]
    hidden = read(feedback={"trial": 1})
    np.testing.assert_array_equal(hidden.target[3:], [0, np.nan, 1])
    assert hidden.correct[4] == 1


def test_angles_numbers_and_rewards():
    frame = pd.DataFrame(
        {"id": 1, "x": [1.5, 2], "y": [90.5, -180], "r": [45, 0], "go": ["y", "n"]}
    )
    roles = {"subject": "id", "inputs": "x", "target": "y", "quiet": True}
    assert read_trials(frame, **roles, response="r", kind="degrees").response[0] == np.pi / 4
    assert read_trials(frame, **roles, response="r", kind="numbers").response[0] == 45
    assert read_trials(frame, **roles, response="go", kind="accept").response.tolist() == [1, 0]
    for kind, cause in (None, "Say what they are"), ("radians", "unlike radians"):
        with pytest.raises(InputError, match=cause):
            read_trials(frame, **roles, response="r", kind=kind)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (CLEAN, {"response": "keys"}, "keys"),
        (CLEAN, {"inputs": ("size", "key")}, "predict itself"),
        (CLEAN, {"sequence": ()}, "order is unclear.*row 8"),
        (CLEAN, {"sequence": (), "order": "trial"}, "order is unclear.*same trial"),
        (CLEAN.replace("p2,1,2", "p2,1,9"), {}, "'trial' goes back"),
        (CLEAN.replace("left,right", "left,space"), {}, "row 4.*'space', which is no target"),
        (CLEAN.replace("0.5,red", ",red"), {}, "row 2, column 'size' is empty"),
        (CLEAN.replace("0.5,red", "big,red"), {}, "row 2.*'big'"),
        (CLEAN.replace(".5", "").replace("size", "stim"), {"inputs": "stim"}, "may name stimuli"),
        (CLEAN, {"select": {"id": "p3"}}, "p3"),
        (gzip.compress(CLEAN.encode())[:-9], {"name": "x.csv.gz"}, "not a whole gzip"),
    ],
)
def test_mistakes_are_named(read, text, options, cause):
    with pytest.raises(InputError, match=cause):
        read(text, **options)


def study(rows=400, seed=0):
    """Subjects who press 1 for one cue and 0 for the other, and are right four times in five."""
    rng = np.random.default_rng(seed)
    right = rng.integers(2, size=rows)
    key = right ^ (rng.random(rows) < 0.2)
    columns = {"id": np.arange(rows) // 100, "cue": np.array(["x", "y"])[right], "right": right}
    return pd.DataFrame(columns | {"key": key, "hit": 1 * (key == right)})


STUDY = study()
COLUMNS = {"subject": "id", "inputs": "cue", "target": "right", "response": "key", "quiet": True}
REWARD = {"target": None, "reward": "hit"}
SOME = STUDY.index % 9 == 0
NOISY = STUDY.assign(shown=STUDY.right ^ (study(seed=1).hit == 0))
RATINGS = STUDY.assign(right=1.5 + 5 * STUDY.right, key=1 + STUDY.index % 7)
ANGLES = STUDY.assign(right=30.5 + 90 * STUDY.right, key=STUDY.index * 7 % 180)
GO = STUDY.replace({"right": {0: "None", 1: "space"}, "key": {0: "None", 1: "space"}})
SIDES = STUDY.replace({"right": {0: "f", 1: "j"}, "key": {0: "f", 1: "j"}})
NO_GO = {"choices": [None, "space"]}


def screens(table, *blanked):
    """A row for each of several screens, in which these columns are empty."""
    parts = [table.assign(screen=i, **dict.fromkeys(names)) for i, names in enumerate(blanked)]
    return pd.concat(parts).sort_index(kind="stable")


@pytest.mark.parametrize(
    ("table", "options", "cause", "advice"),
    [
        (STUDY, {"target": "hit"}, "give it as reward", REWARD),
        (
            STUDY.assign(Reward=STUDY.right),
            {"target": "Reward"},
            "kind='choices'",
            {"kind": "choices"},
        ),
        (STUDY, {"correct": "hit"}, "response == target", {"correct": "right"}),
        (SIDES, {"correct": "hit"}, "response == target", {"correct": None}),
        (
            NOISY,
            {"target": "shown", "correct": "hit"},
            "each response was right",
            {"correct": "right"},
        ),
        (
            STUDY.assign(acc=STUDY.hit),
            REWARD | {"correct": "acc"},
            "each response",
            {"correct": "right"},
        ),
        (screens(STUDY, ["key"], []), {}, "with select", {"select": {"screen": 1}}),
        (screens(STUDY, [], ["key"], ["key"]), {}, "with select", {"select": {"screen": 0}}),
        (
            screens(STUDY, [], []),
            {"select": {"id": range(9)}},
            "repeated.*with select",
            {"select": {"screen": 0}},
        ),
        (screens(STUDY, ["key"], []), REWARD, "use select", {"select": {"screen": 1}}),
        (GO, {}, "with None among them", NO_GO),
        (GO.replace("None", ""), {}, "with None among them", NO_GO),
        (GO.replace({"right": {"None": "none"}}), {}, "with None for it", NO_GO),
        (GO, REWARD, "with None among them", NO_GO),
        (GO, {"missing": -999}, "with None among them", NO_GO),
        (GO, REWARD | {"missing": "timeout"}, "with None among them", NO_GO),
    ],
)
def test_a_table_that_would_mislead_is_refused_and_the_advice_mends_it(
    table, options, cause, advice
):
    with pytest.raises(InputError, match=cause):
        read_trials(table, **COLUMNS | options)
    trials = read_trials(table, **COLUMNS | options | advice)
    np.testing.assert_array_equal(trials.response, STUDY.key)
    if trials.reward is None:
        np.testing.assert_array_equal(trials.correct, STUDY.right)
    else:
        np.testing.assert_array_equal(trials.reward, STUDY.hit)


@pytest.mark.parametrize(
    ("table", "options", "code"),
    [
        (SIDES, {}, "-"),
        (SIDES.assign(right=SIDES.right.mask(SOME, "-")), {}, "-"),
        (SIDES, REWARD, "timeout"),
        (STUDY.assign(key=STUDY.key + 1), REWARD, -1),
        (STUDY.assign(key=STUDY.key + 1, hit=STUDY.hit.mask(SOME, 0)), REWARD, 0),
        (RATINGS, {"kind": "numbers"}, -999),
        (RATINGS, {"kind": "numbers"}, 99),
        (RATINGS, {"kind": "numbers"}, "-"),
        (RATINGS, {"kind": "numbers"}, -1),
        (ANGLES, {"period": 180}, 999),
    ],
)
def test_a_code_for_no_response_must_be_named(table, options, code):
    table = table.assign(key=table.key.astype(object).mask(SOME, code))
    with pytest.raises(InputError, match="list it in missing"):
        read_trials(table, **COLUMNS | options)
    trials = read_trials(table, **COLUMNS | options, missing=code)
    assert np.count_nonzero(~np.isnan(trials.response)) == np.count_nonzero(~SOME)


@pytest.mark.parametrize("seed", range(5))
def test_sound_tables_of_those_kinds_are_read(seed):
    table = study(seed=seed)
    rng = np.random.default_rng(seed)
    reversing = table.index // 20 % 2
    sound = [
        table.assign(right=table.right ^ reversing, key=table.key ^ reversing),
        table.assign(right=rng.random(400) < 0.8, key=rng.random(400) < 0.5),
        table.assign(right=rng.random(400) < 0.8, key=rng.random(400) < 0.8),
        table.assign(key=table.key.mask(rng.random(400) < 0.3)),
        table.assign(key=table.key.mask(table.index % 100 < 60)),
        table.assign(key=table.right),
    ]
    for rows in sound:
        assert len(read_trials(rows.assign(truth=rows.right), **COLUMNS, correct="truth")) == 400


def test_foils_and_orientations():
    foils = SIDES.assign(key=SIDES.key.mask(SOME, "k"))
    with pytest.raises(InputError, match="list all that could in choices"):
        read_trials(foils, **COLUMNS)
    assert read_trials(foils, **COLUMNS, choices=["F", "J", "K"]).response[0] == 2
    with pytest.raises(InputError, match="period=180"):
        read_trials(ANGLES, **COLUMNS, kind="degrees")
    np.testing.assert_allclose(
        read_trials(ANGLES, **COLUMNS, period=180).response, np.radians(2 * ANGLES.key)
    )


def test_a_bandit_has_no_stimulus():
    trials = read_trials(STUDY, subject="id", reward="hit", response="key", quiet=True)
    assert trials.inputs.tolist() == [[1]] * 400
    assert np.isnan(trials.target).all()


def test_subjects_may_be_named_only_by_their_files(tmp_path):
    for name, rows in STUDY.groupby("id"):
        folder = tmp_path / f"sub-0{name}/beh"
        folder.mkdir(parents=True)
        rows = rows.drop(columns="id").assign(page="x" * 200_000 if name else "")[:20]
        rows.loc[rows.index[1:], "page"] = ""
        rows.to_csv(folder / f"sub-0{name}_task-a_events.tsv", sep="\t", index=False)
        rows.to_csv(tmp_path / f"sub-00/p{name}.csv", index=False)
    for stray in "participants.tsv", "sub-00/p0.psydat", "sub-00/task.py", "sub-00/face.jpg":
        (tmp_path / stray).write_text("x")
    bids = read_trials(tmp_path, **COLUMNS | {"subject": "sub"})
    plain = read_trials(tmp_path / "sub-00", **COLUMNS | {"subject": "file"})
    assert (bids.subjects, plain.subjects) == (("00", "01", "02", "03"), ("p0", "p1", "p2", "p3"))
    np.testing.assert_array_equal(bids.response, plain.response)
    with pytest.raises(InputError, match="subject='file'"):
        read_trials(tmp_path, **COLUMNS)
    (tmp_path / "sub-00/p9.xls").write_text("x")
    with pytest.raises(InputError, match=r"p9\.xls"):
        read_trials(tmp_path / "sub-00", **COLUMNS | {"subject": "file"})


def test_too_many_categories_are_refused_before_they_are_coded():
    table = study(24_000).assign(cue=lambda x: [f"thing {i % 1854}" for i in x.index])
    with pytest.raises(InputError, match="1,854 inputs"):
        read_trials(table, **COLUMNS)
