import numpy as np
import pytest
from helpers import reference

from featjax.datasets import Task, hierarchy


def test_the_default_tree_is_the_papers(tree):
    np.testing.assert_array_equal(tree.targets, reference()["targets"])
    np.testing.assert_array_equal(tree.inputs, np.eye(8))
    has = [name for name, value in zip(tree.properties, tree.targets[2], strict=True) if value]
    assert has == ["all", "plant", "flower", "rose"]


@pytest.mark.parametrize("inputs", ["one_hot", "orthonormal"])
def test_each_mode_contrasts_the_children_of_one_node(inputs):
    task = hierarchy(inputs=inputs)
    signs = np.sign(np.round(task.inputs @ task.modes.v, 9)).T
    expected = [
        [1] * 8,
        [1] * 4 + [-1] * 4,
        *np.kron(np.eye(2), [1, 1, -1, -1]),
        *np.kron(np.eye(4), [1, -1]),
    ]
    np.testing.assert_array_equal(signs, expected)


def test_singular_values_of_any_tree():
    task = hierarchy(3, (3, 2, 4))
    # A mode's s² adds up the leaves under one node of each level, from its own level down.
    expected = [24 + 8 + 4 + 1] + [8 + 4 + 1] * 2 + [4 + 1] * 3 + [1] * 18
    np.testing.assert_allclose(task.modes.s**2, expected)
    assert [len(level) for level in task.modes.levels] == [1, 2, 3, 18]
    assert task.items[-1] == "3.2.4"


def test_a_task_keeps_its_own_copy():
    targets = np.eye(2)
    task = Task(np.eye(2), targets)
    targets[0, 0] = 5
    assert task.targets[0, 0] == 1
    with pytest.raises(ValueError, match="read-only"):
        task.targets[0, 0] = 5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Task(np.eye(2), [[1, np.nan], [0, 1]]), r"targets holds NaN at index \[0, 1\]"),
        (lambda: Task(np.eye(3), np.eye(2)), "inputs has 3 rows and targets has 2"),
        (lambda: Task([1, 2], np.eye(2)), "2 dimensions"),
        (lambda: Task([[1, 2], [3]], np.eye(2)), "equal length"),
        (lambda: Task(np.eye(2), np.eye(2), items=["a"]), "1 names"),
        (lambda: Task(np.eye(2), np.eye(2), items=["a", "a"]), "'a' twice"),
        (lambda: hierarchy(0), "depth"),
        (lambda: hierarchy(3, (2, 2)), "depth is 3"),
        (lambda: hierarchy(40), "limit"),
    ],
)
def test_bad_tasks(make, message):
    with pytest.raises(ValueError, match=message):
        make()
