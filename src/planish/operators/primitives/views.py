"""Functions that check sizes and add views to a graph: reshaping, slicing, padding and broadcasting."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from planish.base.dtypes import DType
from planish.base.errors import ModelError
from planish.ir.graph import Graph, Value
from planish.ir.types import Shape, loop_index
from planish.operators.primitives.build import (
    constant,
    current,
    emit,
    escaped,
    is_known_nonnegative,
    require,
    require_equal,
)
from planish.operators.primitives.view_ops import (
    Broadcast,
    Concat,
    Pad,
    Reindex,
    Reshape,
    Slice,
    Transpose,
    replaced,
)
from planish.symbolic import (
    Size,
    atoms_of,
    broadcast_extent,
    ceil_div,
    clamp,
    is_equal,
    is_less,
    maximum,
    minimum,
    product,
    proves_nonnegative,
    select,
    substitute,
)

_ENDLESS = 1 << 62  # exporters write "to the end" as the largest integer


def normalise_axis(axis: int, rank: int) -> int:
    """Checks an axis, and counts a negative one from the end."""
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def normalise_axes(axes: int | Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """Sorted and non-negative; None stands for every axis."""
    if axes is None:
        return tuple(range(rank))
    listed = [axes] if isinstance(axes, int) else axes
    found = sorted(normalise_axis(axis, rank) for axis in listed)
    if len(set(found)) < len(found):
        raise ModelError(f"axes {list(listed)} name one axis twice")
    return tuple(found)


def scalar(value: Any, dtype: DType) -> Value:
    return reshape(value, ()) if isinstance(value, Value) else constant(value, dtype)


def full(shape: Sequence[Size], value: Any, dtype: DType) -> Value:
    """One number, or a tensor of one element, in every place. It takes no memory."""
    return broadcast_to(scalar(value, dtype), shape)


def reshape(x: Value, shape: Sequence[Size]) -> Value:
    """One size may be the number -1, which stands for what is left."""
    shape = tuple(shape)
    message = f"cannot reshape [{','.join(['{}'] * x.rank)}] to [{','.join(['{}'] * len(shape))}]"
    shown = x.shape + shape
    if shape.count(-1) == 1:
        at = shape.index(-1)
        others = replaced(shape, at, 1)
        # A 0 on both sides cancels, as it would if it were a symbol.
        have, taken = (product(n for n in each if n != 0 or 0 not in others) for each in (x.shape, others))
        shape = replaced(shape, at, have // taken)
    for extent in shape:
        if not isinstance(extent, int):
            require(extent, message, *shown)
        elif extent < 0:
            raise ModelError(message.format(*shown))
    require_equal(x.size, product(shape), message, *shown)
    if shape == x.shape:
        return x
    return full(shape, 0, x.dtype) if x.size == 0 else emit(Reshape(shape), x)


def transpose(x: Value, order: Sequence[int] | None = None) -> Value:
    """Axis d of the result is axis order[d] of x. By default the axes are reversed."""
    order = tuple(reversed(range(x.rank))) if order is None else tuple(normalise_axis(d, x.rank) for d in order)
    if sorted(order) != list(range(x.rank)):
        raise ModelError(f"{list(order)} is not an order of the axes of {x.type}")
    return x if order == tuple(range(x.rank)) else emit(Transpose(order), x)


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.rank))
    order.insert(normalise_axis(destination, x.rank), order.pop(normalise_axis(source, x.rank)))
    return transpose(x, order)


def unsqueeze(x: Value, axes: int | Sequence[int]) -> Value:
    """Adds axes of size 1, at these places of the result."""
    shape = list(x.shape)
    for axis in normalise_axes(axes, x.rank + (1 if isinstance(axes, int) else len(axes))):
        shape.insert(axis, 1)
    return reshape(x, shape)


def squeeze(x: Value, axes: int | Sequence[int]) -> Value:
    """Drops these axes, whose sizes are required to be 1."""
    dropped = normalise_axes(axes, x.rank)
    for axis in dropped:
        require_equal(x.shape[axis], 1, f"cannot squeeze axis {axis}, whose size is {{}}", x.shape[axis])
    x = assume_shape(x, [1 if d in dropped else extent for d, extent in enumerate(x.shape)])
    return reshape(x, [extent for d, extent in enumerate(x.shape) if d not in dropped])


def with_rank(x: Value, rank: int) -> Value:
    """Adds axes of size 1 in front."""
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def assume_shape(x: Value, shape: Sequence[Size]) -> Value:
    """Renames the sizes of x, which the caller has required to equal these."""
    return window(x, (0,) * x.rank, shape)


def match_shape(x: Value, shape: Sequence[Size], what: str) -> Value:
    """Requires x to have this shape, and gives it in those terms. `what` names x in the error."""
    if x.rank != len(shape):
        raise ModelError(f"{what} is {x.type}, but must have rank {len(shape)}")
    for axis, (have, want) in enumerate(zip(x.shape, shape)):
        require_equal(have, want, f"axis {axis} of {what} is {{}}, but must be {{}}")
    return assume_shape(x, shape)


def window(x: Value, starts: Sequence[Size], shape: Sequence[Size], steps: Sequence[Size] | None = None) -> Value:
    """A slice that the caller knows to lie inside x."""
    steps = tuple(1 if extent == 1 else step for extent, step in zip(shape, steps or (1,) * x.rank))
    if tuple(shape) == x.shape and all(step == 1 for step in steps):
        return x
    return full(shape, 0, x.dtype) if x.size == 0 else emit(Slice(tuple(starts), steps, tuple(shape)), x)


def narrow(x: Value, axis: int, start: Size, length: Size) -> Value:
    """x[start : start + length] along an axis, which is required to hold all of that."""
    axis = normalise_axis(axis, x.rank)
    for room in (start, length, x.shape[axis] - start - length):
        require(
            room, f"cannot take {{}} elements from {{}} on of axis {axis}, which has {{}}", length, start, x.shape[axis]
        )
    return window(x, replaced((0,) * x.rank, axis, start), replaced(x.shape, axis, length))


def slice_axis(
    x: Value, axis: int, start: Size | None, stop: Size | None, step: Size = 1, *, clamp_start: bool = False
) -> Value:
    """x[start:stop:step] along an axis, with Python's meaning.

    Going backward from before the first element takes nothing; with `clamp_start` it starts at the first, as in ONNX.
    """
    axis = normalise_axis(axis, x.rank)
    extent = x.shape[axis]
    backward = is_less(step, 0)
    stride = select(backward, -step, step)
    require(stride - 1, "the step of a slice cannot be 0")
    low = -backward
    high = extent - backward

    def position(bound: Size | None, default: Size) -> Size:
        if bound is None:
            return default
        if isinstance(bound, int) and abs(bound) >= _ENDLESS:
            return high if bound > 0 else low
        if is_known_nonnegative(bound):
            return bound if is_known_nonnegative(high - bound) else minimum(bound, high)
        if is_known_nonnegative(-1 - bound):
            if is_known_nonnegative(bound + extent - low):
                return bound + extent
            return extent - minimum(-bound, extent - low)  # in this form x[:-1] and x[1:] have the same size
        bound = clamp(bound, -extent - 1, extent)
        return clamp(bound + is_less(bound, 0) * extent, low, high)

    first = position(start, select(backward, high, low))
    last = position(stop, select(backward, low, high))
    if clamp_start and backward != 0 and not (isinstance(start, int) and start >= -1):
        first = maximum(first, minimum(extent - 1, 0))
    span = select(backward, first - last, last - first)
    if backward == 0 and isinstance(start, int) and 0 < start < _ENDLESS:
        first = start  # past the end nothing is read, so the index needs no clamp
        if last != extent or step != 1:
            span = (extent + stop if isinstance(stop, int) and -_ENDLESS < stop < 0 else last) - start
    length = ceil_div(span if is_known_nonnegative(span) else maximum(span, 0), stride)
    origin = (0,) * x.rank
    return window(
        x, replaced(origin, axis, first), replaced(x.shape, axis, length), replaced((1,) * x.rank, axis, step)
    )


def flip(x: Value, axes: int | Sequence[int]) -> Value:
    for axis in normalise_axes(axes, x.rank):
        x = slice_axis(x, axis, None, None, -1)
    return x


def split(x: Value, axis: int, lengths: Sequence[Size]) -> list[Value]:
    """Consecutive parts along an axis, which their lengths are required to fill."""
    axis = normalise_axis(axis, x.rank)
    require_equal(sum(lengths), x.shape[axis], f"the parts add up to {{}}, but axis {axis} has {{}} elements")
    return [narrow(x, axis, start, length) for start, length in zip(accumulate(lengths, initial=0), lengths)]


def concat(parts: Sequence[Value], axis: int) -> Value:
    if not parts or len({(part.dtype, part.rank) for part in parts}) > 1:
        raise ModelError(f"cannot concatenate {' and '.join(str(part.type) for part in parts) or 'nothing'}")
    axis = normalise_axis(axis, parts[0].rank)
    kept = [part for part in parts if part.shape[axis] != 0] or [parts[0]]
    shape = [simplest(extents) for extents in zip(*(part.shape for part in kept))]
    kept = [match_shape(part, replaced(shape, axis, part.shape[axis]), "a part") for part in kept]
    return kept[0] if len(kept) == 1 else emit(Concat(axis), *kept)


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concat([unsqueeze(part, axis) for part in parts], axis)


def pad(x: Value, before: Sequence[Size], after: Sequence[Size], fill: Any = 0) -> Value:
    """Adds so many elements of `fill` before and after each axis. A negative amount cuts instead."""
    if len(before) != x.rank or len(after) != x.rank:
        raise ModelError(f"padding {x.type} takes {x.rank} pairs of amounts")
    if all(amount == 0 for amount in (*before, *after)):
        return x
    shape = [a + extent + b for a, extent, b in zip(before, x.shape, after)]
    for axis, extent in enumerate(shape):
        require(extent, f"padding leaves axis {axis} with {{}} elements", extent)
    if x.size == 0:
        return full(shape, fill, x.dtype)
    return emit(Pad(tuple(before), tuple(after)), x, scalar(fill, x.dtype))


def reindex(x: Value, shape: Sequence[Size], source: Callable[..., Sequence[Size]], fill: Any = None) -> Value:
    """Element i of the result is x[source(*i)], or `fill` where that is outside x.

    With no `fill`, the caller vouches that it never is.
    """
    if x.size == 0:
        return full(shape, 0 if fill is None else fill, x.dtype)
    places = Reindex.places(len(shape))
    index = tuple(source(*(0 if extent == 1 else place for place, extent in zip(places, shape))))
    bounded = dict(zip(places, loop_index("i", shape)))
    conditions: list[Size] = []
    for i, extent in zip(index, x.shape, strict=True):
        if fill is not None:
            conditions += [i, extent - 1 - i]
    needed = tuple(c for c in conditions if not proves_nonnegative(substitute(c, bounded)))
    return emit(Reindex(tuple(shape), index, needed), x, scalar(0 if fill is None else fill, x.dtype))


def dilate(x: Value, factors: Sequence[int]) -> Value:
    """Puts factor - 1 zeros between neighbours along each axis."""
    for axis, factor in enumerate(factors):
        if factor > 1:
            extent = x.shape[axis]
            others = (0,) * (x.rank + 1)
            spread = pad(unsqueeze(x, axis + 1), others, replaced(others, axis + 1, factor - 1))
            joined = reshape(spread, replaced(x.shape, axis, extent * factor))
            x = assume_shape(joined, replaced(x.shape, axis, maximum((extent - 1) * factor + 1, 0)))
    return x


def simplest(extents: Sequence[Size]) -> Size:
    """Of sizes that are required to be equal, the one to go on with."""
    return min(extents, key=lambda extent: len(atoms_of(extent, nested=True)))


def broadcast_to(x: Value, shape: Sequence[Size]) -> Value:
    shape = tuple(shape)
    if x.rank > len(shape):
        raise ModelError(f"cannot broadcast {x.type} to rank {len(shape)}")
    for extent in shape:
        require(extent, "a size cannot be {}", extent)
    x = _stretch(x, shape, f"[{','.join(map(str, shape))}]")
    return x if x.shape == shape else emit(Broadcast(shape), x)


def broadcast_shape(*shapes: Shape) -> Shape:
    """The shape that these broadcast to. `align` or `broadcast_to` checks that they do."""
    rank = max(map(len, shapes))
    found: list[Size] = []
    for extents in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)):
        distinct = list(dict.fromkeys(extent for extent in extents if extent != 1)) or [1]
        extent = simplest(distinct)
        is_general = _may_be_stretched(distinct)
        found.append(broadcast_extent(*distinct) if is_general and not isinstance(extent, int) else extent)
    return tuple(found)


def align(*values: Value) -> list[Value]:
    """Prepares operands for broadcasting: afterwards their sizes along an axis are the same, or the number 1."""
    if len({value.shape for value in values if value.rank}) <= 1:
        return list(values)
    shape = broadcast_shape(*(value.shape for value in values))
    return [_stretch(x, shape, " and ".join(str(v.type) for v in values if v is not x)) for x in values]


def _may_be_stretched(*meetings: Sequence[Size]) -> bool:
    """Whether the operation being built is to take its general form. Each of `meetings` lists sizes that it joins."""
    graph = current()
    if graph.may_differ and any(graph.may_differ(extents) for extents in meetings if len(set(extents)) > 1):
        outer: Graph | None = graph
        while outer:
            outer.general_broadcasts |= graph.origins
            outer = outer.parent
    return not graph.general_broadcasts.isdisjoint(graph.origins)


def _stretch(x: Value, shape: Shape, others: str) -> Value:
    """Sizes that differ only in name are taken to be equal, until a call shows one of them to be 1."""
    wanted = tuple(1 if have == 1 else want for have, want in zip(x.shape, shape[len(shape) - x.rank :]))
    if wanted == x.shape:
        return x
    general = _may_be_stretched(*zip(x.shape, wanted))
    for axis, (have, want) in enumerate(zip(x.shape, wanted), len(shape) - x.rank):
        described = escaped(f"cannot broadcast {x.type} with {others}")
        message = f"{described}: axis {axis} is {{}} in one and {{}} in the other"
        if general:
            require_equal(maximum(is_equal(have, want), is_equal(have, 1)), 1, message, have, want)
        else:
            require_equal(have, want, message, is_broadcast=not (isinstance(have, int) and isinstance(want, int)))
    if not general:
        return assume_shape(x, wanted)
    return reindex(x, wanted, lambda *at: [i if n == m else minimum(i, n - 1) for i, n, m in zip(at, x.shape, wanted)])
