"""Reading an image between its pixels, at positions that come from tensors."""

from collections.abc import Iterator, Sequence
from functools import reduce as fold_left
from itertools import product as combinations

from planish.base.dtypes import I64
from planish.base.errors import ModelError
from planish.ir.graph import Value
from planish.operators.primitives.build import iota
from planish.operators.primitives.contractions import matmul, window_count
from planish.operators.primitives.control import read_size
from planish.operators.primitives.indexing import gather
from planish.operators.primitives.pointwise import as_value, cast, elementwise, equal, maximum, minimum, where, widen
from planish.operators.primitives.reductions import positions, reduce
from planish.operators.primitives.views import match_shape, move_axis, narrow, reshape, squeeze, transpose, unsqueeze
from planish.symbolic import Size, product

Tap = tuple[Value, Value]  # a whole position, still as a float, and its weight
_CUBIC = -0.75


def _taps(position: Value, mode: str) -> list[Tap]:
    if mode == "nearest":
        return [(elementwise("round", position), as_value(1, position.dtype))]
    low = elementwise("floor", position)
    t = position - low
    if mode == "linear":
        return [(low, 1 - t), (low + 1, t)]
    near = [((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1 for d in (t, 1 - t)]
    far = [(((d - 5) * d + 8) * d - 4) * _CUBIC for d in (t + 1, 2 - t)]
    return [(low - 1, far[0]), (low, near[0]), (low + 1, near[1]), (low + 2, far[1])]


def _terms(x: Value, leading: Sequence[Value], taps: Sequence[Sequence[Tap]]) -> Iterator[Value]:
    """The weighted pixels around each position, for x of [*leading, *space, channels]. Those outside are 0."""
    space = x.shape[len(leading) : -1]
    for corner in combinations(*taps):
        places = [minimum(maximum(cast(at, I64), 0), extent - 1) for (at, _), extent in zip(corner, space)]
        inside = fold_left(Value.__and__, ((at >= 0) & (at < extent) for (at, _), extent in zip(corner, space)))
        weight = fold_left(Value.__mul__, (weight for _, weight in corner))
        yield where(unsqueeze(inside, -1), widen(gather(x, [*leading, *places])) * unsqueeze(weight, -1), 0)


def _part(x: Value, axis: int, at: int) -> Value:
    return squeeze(narrow(x, axis, at, 1), axis)


def _reflected(position: Value, extent: Size, align_corners: bool) -> Value:
    low = 0.0 if align_corners else -0.5
    span = extent - 1 if align_corners else extent
    period = maximum(as_value(2 * span, position.dtype), 1)
    distance = elementwise("abs", position - low)
    distance = distance - elementwise("floor", distance / period) * period
    return minimum(distance, period - distance) + low


def grid_sample(x: Value, grid: Value, *, mode: str = "linear", padding: str = "zeros", align_corners: bool) -> Value:
    """Samples [batch, channels, *space] at [batch, *places, axes], given from -1 to 1 with the last axis first.

    `mode` is nearest, linear or cubic, and `padding` is zeros, border or reflection.
    """
    if x.rank < 3 or grid.rank != x.rank:
        raise ModelError(f"cannot sample {x.type} at {grid.type}")
    grid = cast(match_shape(grid, (x.shape[0], *grid.shape[1:-1], x.rank - 2), "the grid"), x.dtype.compute)

    def confined(position: Value, extent: Size) -> Value:
        position = _reflected(position, extent, align_corners) if padding == "reflection" else position
        return position if padding == "zeros" else minimum(maximum(position, 0), extent - 1)

    taps = []
    for axis, extent in enumerate(x.shape[2:]):
        unit = _part(grid, -1, x.rank - 3 - axis) + 1
        position = unit / 2 * (extent - 1) if align_corners else (unit * extent - 1) / 2
        if mode == "cubic":
            taps.append([(confined(at, extent), weight) for at, weight in _taps(position, mode)])
        else:
            taps.append(_taps(confined(position, extent), mode))
    total = fold_left(Value.__add__, _terms(move_axis(x, 1, -1), [positions(_part(grid, -1, 0), 0)], taps))
    return cast(move_axis(total, -1, 1), x.dtype)


def roi_align(
    x: Value, boxes: Value, samples: Value, bins: Sequence[int], *, ratio: int, half_pixel: bool, combine: str
) -> Value:
    """Pools [x1, y1, x2, y2] boxes, in pixels of the images `samples`, to [boxes, channels, *bins].

    A bin combines `ratio` points along each axis; with 0, about one for each pixel that it covers.
    """
    count = boxes.shape[0]
    shift = 0.5 if half_pixel else 0.0
    taps = []
    counts = []
    valid = []
    for axis, (extent, parts) in enumerate(zip(x.shape[2:], bins, strict=True)):
        start = reshape(_part(boxes, 1, 1 - axis), (count, 1, 1, 1, 1)) - shift
        end = reshape(_part(boxes, 1, 3 - axis), (count, 1, 1, 1, 1)) - shift
        size = (end - start if half_pixel else maximum(end - start, 1)) / parts
        points = as_value(ratio, size.dtype) if ratio > 0 else elementwise("ceil", size)
        most = ratio if ratio > 0 else read_size(reduce("max", cast(points, I64)), at_least_zero=True)
        # The axes are [box, bin's row, bin's column, point's row, point's column].
        part = reshape(cast(iota(parts), size.dtype), (parts, *(1,) * (3 - axis)))
        point = reshape(cast(iota(most), size.dtype), (most, *(1,) * (1 - axis)))
        position = start + part * size + (point + 0.5) * size / points
        is_near = (position >= -1) & (position <= extent)
        taps.append(_taps(where(is_near, minimum(maximum(position, 0), extent - 1), -2), "linear"))
        counts.append(points)
        valid.append(point < points)
    terms = _terms(move_axis(x, 1, -1), [reshape(samples, (count, 1, 1, 1, 1))], taps)
    counted = unsqueeze(valid[0] & valid[1], -1)
    total = reshape(counts[0] * counts[1], (count, 1, 1, 1) if ratio <= 0 else ())
    if combine == "max":
        found = reduce("max", where(counted, fold_left(maximum, terms), x.dtype.lowest), (3, 4))
        found = where(equal(total, 0), 0, found)
    else:
        found = reduce("add", where(counted, fold_left(Value.__add__, terms), 0), (3, 4)) / maximum(total, 1)
    return cast(move_axis(found, -1, 1), x.dtype)


def deformable_conv(
    x: Value,
    w: Value,
    offsets: Value,
    mask: Value | None,
    windows: tuple[Sequence[int], Sequence[int], Sequence[tuple[Size, Size]]],
    *,
    groups: int,
    offset_groups: int,
) -> Value:
    """A convolution whose every tap is moved by its own offset. `windows` holds strides, dilations and pads."""
    batch, channels = x.shape[:2]
    kernel = w.shape[2:]
    rank = x.rank - 2
    places = [window_count(n + sum(pad), k, s, d) for n, k, s, d, pad in zip(x.shape[2:], kernel, *windows)]
    grid = (batch, offset_groups, *kernel, *places)
    offsets = match_shape(offsets, (batch, offset_groups * product(kernel) * rank, *places), "the offsets")
    offsets = reshape(widen(offsets), (batch, offset_groups, *kernel, rank, *places))
    taps = []
    for axis, (stride, dilation, (before, _)) in enumerate(zip(*windows)):
        offset = _part(offsets, 2 + rank, axis)
        regular = positions(offset, 2 + rank + axis) * stride + positions(offset, 2 + axis) * dilation - before
        taps.append(_taps(cast(regular, offset.dtype) + offset, "linear"))
    image = move_axis(reshape(x, (batch, offset_groups, channels // offset_groups, *x.shape[2:])), 2, -1)
    columns = fold_left(Value.__add__, _terms(image, [positions(offset, 0), positions(offset, 1)], taps))
    if mask is not None:
        columns *= reshape(widen(mask), (*grid, 1))
    columns = transpose(columns, (0, 1, columns.rank - 1, *range(2, columns.rank - 1)))
    depth = product(w.shape[1:])
    y = matmul(
        reshape(widen(w), (groups, w.shape[0] // groups, depth)),
        reshape(columns, (batch, groups, depth, product(places))),
    )
    return reshape(y, (batch, w.shape[0], *places))
