"""Walks down decision trees, without a branch that depends on a single comparison."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce

from planish.codegen.builder import Builder
from planish.ir import loops
from planish.ir.kernel import Reg
from planish.ir.scalars import Scalar
from planish.ir.types import Axis
from planish.symbolic import Size, Symbol

_STEPS_PER_TEST = 2  # a test for the end costs a third of a step, and a step too many does no harm
_UNROLLED_DEPTH = 6  # shallower trees are walked to the bottom, with no test for the end

Point = Mapping[Symbol, Size]


def placed(place: Size, value: Size) -> dict[Symbol, Size]:
    """The substitution of a value for an axis, which is the number 0 where it has one element."""
    return {place: value} if isinstance(place, Axis) else {}


def emit_walks(
    b: Builder, core: loops.Forest, evaluate: Callable[[Scalar], Reg], starts: Sequence[Point]
) -> list[dict[Symbol, Size]]:
    """Walks from several rows or roots side by side, so that their loads overlap. Adds its leaf to each point."""
    places = core.places
    index_type = b.size(0).dtype

    def read(expression: Scalar, at: Point) -> Reg:
        return evaluate(expression.substitute(at))

    def known(place: Size, value: Reg) -> dict[Symbol, Size]:
        return placed(place, b.name(b.cast(value, index_type), 0, loops.extent_of(place) - 1))

    def step(start: Point, node: Reg) -> Reg:
        at = {**start, **known(places.node, node)}
        at |= known(places.column, read(core.column, at))
        at |= known(places.side, read(core.key, at) > read(core.threshold, at))
        return b.cast(read(core.child, at), index_type)

    def advance(nodes: list[Reg], steps: int) -> list[Reg]:
        for _ in range(steps):
            nodes = list(map(step, starts, nodes))
        return nodes

    nodes = [b.cast(read(core.root, start), index_type) for start in starts]
    if core.depth <= _UNROLLED_DEPTH:
        nodes = advance(nodes, core.depth)
    else:
        walks = list(map(b.variable, nodes))
        with b.forever():
            nodes = advance([walk.get() for walk in walks], _STEPS_PER_TEST)
            for walk, node in zip(walks, nodes):
                walk.set(node)
            b.leave_if(reduce(lambda x, y: b.op("max", x, y), nodes) < b.size(loops.extent_of(places.leaf)))
        nodes = [walk.get() for walk in walks]
    return [{**start, **known(places.leaf, node)} for start, node in zip(starts, nodes)]
