"""Turns a graph into the kernel's programs: it fuses sums of products, and gives out the slots."""

import collections
import functools
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from featjax.kernels.graph import OPERATIONS, Graph, UntranslatableError

SLOT_BYTES = 128
# An operation, the slot of its result, and its operands' slots.
Instruction = tuple[str, int, tuple[int, ...]]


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


def _fuse(graph: Graph, wanted: Sequence[int], fixed: Collection[int]) -> dict[int, int]:
    """Writes each tree of sums and products as one "dot". It maps each old node to its new one.

    Within a product, the factors that many others share are multiplied first. A weight's update
    w + rate · (x · δ) then becomes w + (rate · x) · δ, which is one instruction.
    """
    needed = graph.needed(wanted)
    nodes = list(graph.nodes)
    invariant = _invariant(graph, needed, fixed)
    uses = collections.Counter(itertools.chain(wanted, *(nodes[x].operands for x in needed)))
    absorbs = {"add": ("add", "mul"), "mul": ("mul",), "sub": ("mul",)}
    absorbed = {
        operand
        for number in needed
        for operand in nodes[number].operands
        if nodes[operand].operation in absorbs.get(nodes[number].operation, ())
        and uses[operand] == 1
        and (operand in invariant) == (number in invariant)
    }
    invariant.add(graph.minus_one)
    new = {graph.minus_one: graph.minus_one}
    # Each absorbed node, as a sum of products of old nodes.
    waiting: dict[int, list[list[int]]] = {}

    def terms_of(number: int) -> list[list[int]]:
        return waiting.pop(number) if number in absorbed else [[number]]

    def pair(factors: list[int]) -> tuple[int, int]:
        *first, last = (
            new[x] for x in sorted(factors, key=lambda x: (x not in invariant, -uses[x]))
        )
        return functools.reduce(functools.partial(graph.apply, "mul"), first, graph.one), last

    def written(terms: list[list[int]]) -> int:
        pairs = list(map(pair, terms))
        plain = [b for a, b in pairs if a == graph.one]
        if len(pairs) == 1:
            return graph.apply("mul", *pairs[0])
        if len(pairs) == len(plain) == 2:
            return graph.apply("add", *plain)
        if plain:
            pairs.remove((graph.one, plain[0]))
        return graph.apply("dot", plain[0] if plain else graph.zero, *itertools.chain(*pairs))

    for number in needed:
        operation, operands, _ = nodes[number]
        if operation == "add":
            terms = [term for x in operands for term in terms_of(x)]
        elif operation == "mul":
            terms = [[factor for x in operands for factor in terms_of(x)[0]]]
        elif operation == "sub" and absorbed.intersection(operands):
            terms = [*terms_of(operands[0]), [graph.minus_one, *terms_of(operands[1])[0]]]
        else:
            new[number] = (
                graph.apply(operation, *(new[x] for x in operands)) if operands else number
            )
            continue
        if number in absorbed:
            waiting[number] = terms
        else:
            new[number] = written(terms)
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
