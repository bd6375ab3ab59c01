"""Vector loops along one axis of a stage, and what they cost."""

from collections.abc import Callable

from planish.codegen.axes import stage_sizes
from planish.codegen.evaluate import Evaluator, lane_axis, lanes_below
from planish.codegen.wrapping import Unwrapping
from planish.fusion.layout import typical_stride
from planish.ir import scalars
from planish.ir.loops import Stage
from planish.ir.scalars import Scalar
from planish.ir.types import Axis, typical
from planish.operators.primitives.pointwise import FUNCTIONS
from planish.symbolic import Size, Symbol, ceil_div, interval, linear_in, substitute, symbols_of
from planish.targets.cpu.kernel import KernelBuilder

GATHER_COST = 2.0  # for one element, where a whole vector instruction costs 1

_VECTOR = Axis("vector", 0, None)

Mapping = dict[Symbol, Size]
Step = Callable[[Mapping, Evaluator], None]


def cost_of(*expressions: Scalar) -> int:
    """Vector instructions for one evaluation, roughly."""
    total = 0
    for part in scalars.walk(*expressions):
        if isinstance(part, scalars.Apply) and part.function in FUNCTIONS:
            total += FUNCTIONS[part.function].cost
        elif not isinstance(part, scalars.Literal):
            total += 1
    return total


def vector_lanes(k: KernelBuilder, stage: Stage) -> int:
    suits_vectors = k.cpu.family.suits_vectors
    if suits_vectors and not suits_vectors(stage):
        return 1
    dtype = stage.core.dtype if stage.core else stage.target.type.dtype
    return k.cpu.lanes(dtype)


def lane_stride(offset: Size, along: Axis, lanes: int) -> Size | None:
    """The distance between the lanes of an aligned vector along an axis, if it is the same for all but a few."""
    if along not in symbols_of(offset):
        return 0
    lane = lane_axis(lanes)
    linear = linear_in(offset, along)
    if linear is None:
        in_vector = substitute(offset, {along: _VECTOR * lanes + lane})
        linear = linear_in(Unwrapping(lane).size(in_vector), lane)
    return None if linear is None else linear[0]


def scattered(offsets: list[Size], along: Axis, lanes: int) -> list[Size]:
    """The offsets for which a vector along this axis needs a gather or a scatter."""
    return [offset for offset in offsets if lane_stride(offset, along, lanes) not in (0, 1)]


def cost_along(along: Axis, lanes: int, instructions: int, accesses: float) -> float:
    """The cost of one element with vectors along an axis. Lanes past the end of a short axis are wasted."""
    extent = typical(along.extent) if isinstance(along.extent, int) else max(typical(along.extent), lanes)
    return (instructions * -(-extent // lanes) + 1) / extent + accesses


def unrolled(stage: Stage, along: Axis, lanes: int, most: int) -> int:
    """The widest vector whose accesses are as regular as those of a single one."""
    sizes = stage_sizes(stage)
    irregular = len(scattered(sizes, along, lanes))
    wide = lanes * (1 if irregular else most)
    while wide > lanes and (wide > interval(along.extent)[1] or len(scattered(sizes, along, wide)) > irregular):
        wide //= 2
    return wide


def vector_loop(k: KernelBuilder, along: Axis, lanes: int, wide: int, at: Mapping, step: Step) -> None:
    """Covers a non-empty axis with wide vectors, then single ones, of which the last may be masked."""
    b = k.b
    extent = along.extent

    def cover(first: Size, count: Size, width: int, *, masked: bool) -> None:
        if interval(count)[1] > 0:
            with b.loop(count, hoist_loads=True) as i:
                mask = lanes_below(b, b.size(extent - first - i * width), width) if masked else None
                for stream in k.streams:
                    stream.advance(width)
                lane = lane_axis(width) if width > 1 else 0
                step(at | {along: first + i * width + lane}, Evaluator(k, width, mask))

    whole = b.define(extent // wide)
    cover(0, whole, wide, masked=False)
    rest = extent % wide
    if isinstance(rest, int) or rest % lanes == 0:
        cover(whole * wide, b.define(rest // lanes), lanes, masked=False)
        cover(whole * wide + rest // lanes * lanes, ceil_div(rest % lanes, lanes), lanes, masked=True)
    else:
        cover(whole * wide, b.define(ceil_div(rest, lanes)), lanes, masked=True)


def outer_axes(stage: Stage, *inner: Axis) -> tuple[Axis, ...]:
    """The other axes of a stage, in the order in which its target lies in memory."""
    others = [a for a in stage.axes if a not in inner]
    return tuple(sorted(others, key=lambda a: -typical_stride(stage.index[0], a)))


def store_element(stage: Stage, at: Mapping, evaluate: Evaluator) -> None:
    """Computes and stores the stage's element, or vector of elements, at one position of its loops."""
    evaluate.store(stage.target, substitute(stage.index[0], at), evaluate(stage.body.substitute(at)))
