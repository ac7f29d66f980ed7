"""A computation as a graph of scalar operations, in which nothing is computed twice."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

# What the kernel can do, in the order of its own list. Those from "erf_inv" on need 32-bit words.
OPERATIONS = (
    *("end", "copy", "dot", "add", "sub", "mul", "div", "max", "min", "lt", "le", "eq"),
    *(
        "select",
        "and",
        "or",
        "xor",
        "abs",
        "sqrt",
        "exp",
        "expm1",
        "tanh",
        "log",
        "sin",
        "cos",
        "floor",
    ),
    *("erf_inv", "integer_add", "integer_sub", "integer_mul", "integer_lt", "integer_eq"),
    *("shift_right", "to_real", "threefry_first", "threefry_second", "threefry_both"),
)
# A larger graph would take longer to make than JAX takes to compile.
MOST_NODES = 150_000


class UntranslatableError(Exception):
    """The kernel cannot do this work, so JAX must."""


class Node(NamedTuple):
    """One number.

    Attributes:
      operation: one of `OPERATIONS`; "constant" or "input"; "key", which pairs two words; or
        "unknown", for what the kernel cannot compute. An "add" may have any number of operands.
      operands: the numbers of earlier nodes.
      label: a constant's bits, an input's number, or the name of what is unknown.
    """

    operation: str
    operands: tuple[int, ...] = ()
    label: int | str = 0


def as_words(values: ArrayLike, real: np.dtype) -> np.ndarray:
    """Values as the kernel holds them: unsigned words as wide as `real`. True has all bits set."""
    values = np.asarray(values)
    word = np.dtype(f"u{real.itemsize}")
    if values.dtype.kind == "f":
        return values.astype(real, copy=False).view(word)
    return (-values.astype(int) if values.dtype.kind == "b" else values).astype(word)


def from_words(words: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The inverse of `as_words`."""
    if dtype.kind == "f":
        return words.view(f"f{words.itemsize}").astype(dtype, copy=False)
    return words.astype(dtype)


class Graph:
    """Nodes, each after its operands. An array of values is an array of their nodes' numbers."""

    def __init__(self, real: np.dtype) -> None:
        self.real = real
        self.nodes: list[Node] = []
        self._numbers: dict[Node, int] = {}
        self._inputs = 0
        self.zero, self.one, self.minus_one = self.constants([0.0, 1.0, -1.0]).tolist()
        self.true = self.constants(True).item()

    def number(self, node: Node) -> int:
        """The node's number. It is added if it is new."""
        number = self._numbers.setdefault(node, len(self.nodes))
        if number == len(self.nodes):
            self.require_room(1)
            self.nodes.append(node)
        return number

    def require_room(self, nodes: int) -> None:
        if len(self.nodes) + nodes > MOST_NODES:
            raise UntranslatableError("it is too large")

    def constants(self, values: ArrayLike) -> np.ndarray:
        self.require_room(np.size(values))
        words = as_words(values, self.real)
        numbers = [self.number(Node("constant", (), bits)) for bits in words.ravel().tolist()]
        return np.array(numbers, int).reshape(words.shape)

    def inputs(self, count: int) -> np.ndarray:
        """So many new inputs."""
        self.require_room(count)
        labels = range(self._inputs, self._inputs + count)
        self._inputs += count
        return np.array([self.number(Node("input", (), label)) for label in labels], int)

    def apply(self, operation: str, *operands: int) -> int:
        """The node of an operation, or an operand that is sure to equal it."""
        if operation in ("add", "mul"):
            neutral = self.zero if operation == "add" else self.one
            operands = tuple(x for x in operands if x != neutral) or (neutral,)
            if len(operands) == 1:
                return operands[0]
        elif (operation, operands[-1]) in (("sub", self.zero), ("div", self.one)):
            return operands[0]
        elif operation == "select" and operands[0] in (self.true, self.zero):
            return operands[1 if operands[0] == self.true else 2]
        return self.number(Node(operation, operands))

    def each(self, operation: str, *arrays: ArrayLike) -> np.ndarray:
        """Applies an operation to arrays, element by element."""
        broadcast = np.broadcast_arrays(*arrays)
        self.require_room(broadcast[0].size)
        columns = (array.ravel().tolist() for array in broadcast)
        numbers = [self.apply(operation, *operands) for operands in zip(*columns, strict=True)]
        return np.array(numbers, int).reshape(broadcast[0].shape)

    def needed(self, results: Iterable[int]) -> list[int]:
        """The nodes on which these depend, and themselves, in order."""
        seen = set(results)
        waiting = list(seen)
        while waiting:
            for operand in self.nodes[waiting.pop()].operands:
                if operand not in seen:
                    seen.add(operand)
                    waiting.append(operand)
        return sorted(seen)
