"""Turns a graph into the kernel's programs: it fuses sums of products, and gives out the slots."""

import collections
import functools
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from featjax.kernels.graph import OPERATIONS, Graph, UntranslatableError

SLOT_BYTES = 128
# An operation, the slot of its result, and its operands' slots.
Instruction = tuple[str, int, tuple[int, ...]]
# A sum of products, as the nodes of each term's factors.
Terms = list[list[int]]


class Stage(NamedTuple):
    """The nodes that one of a loop's programs computes.

    Attributes:
      state: the next value of each input that is state.
      results: what is reported.
    """

    state: Sequence[int]
    results: Sequence[int] = ()


class Assembled(NamedTuple):
    """What the kernel needs to run a loop. See `request` in `online.c`."""

    constants: np.ndarray
    setup: np.ndarray
    opening: np.ndarray
    step: np.ndarray
    result_slots: np.ndarray
    slots: int


def assemble(
    graph: Graph,
    fixed: Sequence[int],
    state: Sequence[int],
    given: Sequence[int],
    opening: Stage,
    step: Stage,
) -> Assembled:
    """`fixed`, `state` and `given` are the inputs that never change, that a step changes, and that
    each step is given."""
    wanted = [*opening.state, *step.state, *step.results]
    for number in graph.needed(wanted):
        if (node := graph.nodes[number]).operation == "unknown":
            raise UntranslatableError(f"the kernel lacks {node.label}")
    fused = _fuse(graph, wanted, fixed)
    opening, step = (
        Stage(*([fused[x] for x in part] for part in stage)) for stage in (opening, step)
    )
    needed = graph.needed(fused[number] for number in wanted)
    invariant = _invariant(graph, needed, fixed)
    constants = [x for x in needed if graph.nodes[x].operation == "constant"]
    slots = {number: i for i, number in enumerate([*constants, *fixed, *state, *given])}

    setup = []
    for number in sorted(invariant - set(slots)):
        slots[number] = len(slots)
        operation, operands, _ = graph.nodes[number]
        setup.append((operation, slots[number], tuple(slots[x] for x in operands)))
    opening_code, _, opening_slots = _allocated(graph, opening, state, slots)
    step_code, result_slots, step_slots = _allocated(graph, step, state, slots)
    return Assembled(
        constants=np.array([graph.nodes[x].label for x in constants], f"u{graph.real.itemsize}"),
        setup=_encoded(setup),
        opening=_encoded(opening_code),
        step=_encoded(step_code),
        result_slots=np.array(result_slots, np.int32),
        slots=max(opening_slots, step_slots),
    )


def _invariant(graph: Graph, needed: Sequence[int], fixed: Collection[int]) -> set[int]:
    """The nodes that are the same at every step, which are computed once."""
    invariant = set(fixed)
    for number in needed:
        node = graph.nodes[number]
        if node.operation != "input" and invariant.issuperset(node.operands):
            invariant.add(number)
    return invariant


def _sums_of_products(
    graph: Graph, needed: Sequence[int], wanted: Sequence[int], invariant: Collection[int]
) -> dict[int, Terms | None]:
    """The nodes that remain if each sum and product absorbs those that only it uses.

    A sum or a product has its terms, and any other node has None.
    """
    nodes = graph.nodes
    uses = collections.Counter(itertools.chain(wanted, *(nodes[x].operands for x in needed)))
    # A difference is never absorbed, since it may cancel.
    absorbs = {"add": ("add", "mul"), "mul": ("mul",), "sub": ("mul",)}
    remaining: dict[int, Any] = {}
    for number in needed:
        operation, operands, _ = nodes[number]
        absorbed = {
            x
            for x in operands
            if nodes[x].operation in absorbs.get(operation, ())
            and uses[x] == 1
            and (x in invariant) == (number in invariant)
        }
        parts = [remaining.pop(x) if x in absorbed else [[x]] for x in operands]
        if operation == "add":
            remaining[number] = [term for terms in parts for term in terms]
        elif operation == "mul":
            remaining[number] = [[factor for (term,) in parts for factor in term]]
        elif operation == "sub" and absorbed:
            remaining[number] = [parts[0][0], [graph.minus_one, *parts[1][0]]]
        else:
            remaining[number] = None
    return remaining


def _fuse(graph: Graph, wanted: Sequence[int], fixed: Collection[int]) -> dict[int, int]:
    """Writes each tree of sums and products as one "dot". It maps each old node to its new one.

    Within a product, the factors that most other products share are multiplied first. A weight's
    update w + rate · (x · δ) then becomes w + (rate · x) · δ, which is one instruction.
    """
    needed = graph.needed(wanted)
    invariant = _invariant(graph, needed, fixed) | {graph.minus_one}
    remaining = _sums_of_products(graph, needed, wanted, invariant)
    new = {graph.minus_one: graph.minus_one}

    def splits(factors: list[int]) -> list[tuple[tuple[int, ...], int]]:
        """Each way to take one factor last."""
        ordered = sorted(factors, key=lambda x: (x not in invariant, x))
        return [((*ordered[:i], *ordered[i + 1 :]), last) for i, last in enumerate(ordered)]

    products = (term for terms in remaining.values() for term in terms or () if len(term) > 2)
    shared = collections.Counter(first for term in products for first, _ in splits(term))

    def pair(factors: list[int]) -> tuple[int, int]:
        first, last = max(splits(factors), key=lambda x: (invariant.issuperset(x[0]), shared[x[0]]))
        multiply = functools.partial(graph.apply, "mul")
        return functools.reduce(multiply, (new[x] for x in first), graph.one), new[last]

    def written(terms: Terms) -> int:
        pairs = list(map(pair, terms))
        plain = [b for a, b in pairs if a == graph.one]
        if len(pairs) == 1:
            return graph.apply("mul", *pairs[0])
        if len(pairs) == len(plain) == 2:
            return graph.apply("add", *plain)
        if plain:
            pairs.remove((graph.one, plain[0]))
        return graph.apply("dot", plain[0] if plain else graph.zero, *itertools.chain(*pairs))

    for number, terms in remaining.items():
        operation, operands, _ = graph.nodes[number]
        if terms:
            new[number] = written(terms)
        elif operands:
            new[number] = graph.apply(operation, *(new[x] for x in operands))
        else:
            new[number] = number
    return new


def _allocated(
    graph: Graph, stage: Stage, state: Sequence[int], lasting: Mapping[int, int]
) -> tuple[list[Instruction], list[int], int]:
    """A stage's instructions, the slots of its results, and how many slots there then are.

    A new value of the state overwrites the old one if nothing reads that later. Otherwise it is
    copied there at the end.
    """
    slots = dict(lasting)
    order = [x for x in graph.needed([*stage.state, *stage.results]) if x not in slots]
    last_use = {operand: x for x in order for operand in graph.nodes[x].operands}
    moved = [new for new, old in zip(stage.state, state, strict=True) if new != old]
    last_use |= dict.fromkeys([*moved, *stage.results], len(graph.nodes))
    replaces = dict(zip(stage.state, state, strict=True))
    spare: list[int] = []
    unused = itertools.count(len(slots))
    code: list[Instruction] = []

    def free_slot() -> int:
        return spare.pop() if spare else next(unused)

    for number in order:
        operation, operands, _ = graph.nodes[number]
        spare += [
            slots[x] for x in dict.fromkeys(operands) if last_use[x] == number and x not in lasting
        ]
        old = replaces.get(number)
        in_place = old is not None and last_use.get(old, 0) <= number
        slots[number] = lasting[replaces[number]] if in_place else free_slot()
        code.append((operation, slots[number], tuple(slots[x] for x in operands)))
    # An old value that is still wanted is set aside before any copy overwrites it.
    for number in sorted({*moved, *stage.results}.intersection(state)):
        slots[number] = free_slot()
        code.append(("copy", slots[number], (lasting[number],)))
    for new, old in zip(stage.state, state, strict=True):
        if new != old and slots[new] != lasting[old]:
            code.append(("copy", lasting[old], (slots[new],)))
    return code, [slots[x] for x in stage.results], next(unused)


def _encoded(instructions: Sequence[Instruction]) -> np.ndarray:
    def numbers() -> Iterator[int]:
        for (operation, width), run in itertools.groupby(instructions, lambda x: (x[0], len(x[2]))):
            series = list(run)
            yield from (OPERATIONS.index(operation), len(series), width)
            for _, target, operands in series:
                yield from (SLOT_BYTES * slot for slot in (target, *operands))
        yield OPERATIONS.index("end")

    return np.fromiter(numbers(), np.int32)
