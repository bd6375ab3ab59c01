"""Operators that only move elements."""

import math

from planish import operators as ops
from planish.base.dtypes import F32, I32
from planish.base.errors import ModelError
from planish.frontends.tflite.converters.layers import check_positive, check_rank
from planish.frontends.tflite.quantisation import activate, rounded_steps
from planish.frontends.tflite.registry import Operation, converter
from planish.frontends.tflite.structure import Tensor
from planish.ir.graph import Value
from planish.operators.library.borders import tile
from planish.symbolic import Size, is_equal, select


@converter("RESHAPE")
def reshape(op: Operation, x: Value, shape: Value | None = None) -> Value:
    if shape is not None and shape.rank == 1:
        return ops.reshape(x, ops.read_sizes(shape))
    stated = [int(extent) for extent in op.get("new_shape", op.output.shape)]
    return ops.reshape(x, [] if stated == [0] else stated)  # old files write a scalar's shape so


def number(x: Value, what: str) -> int:
    """The one element of a tensor that decides an axis or a count."""
    if not x.dtype.is_integer:
        raise ModelError(f"{what} is {x.dtype}, but must be an integer")
    return int(ops.static_values(ops.reshape(x, ()), what)[0])


def _pairs(amounts: Value, count: int) -> tuple[list[Size], list[Size]]:
    """What comes before each axis, and what comes after."""
    flat = ops.read_shape(ops.reshape(ops.match_shape(amounts, (count, 2), "the list of amounts"), (-1,)))
    return flat[::2], flat[1::2]


@converter("SHAPE")
def shape_of(op: Operation, x: Value) -> Value:
    return ops.sizes(list(x.shape), op.output.dtype)


@converter("RANK")
def rank_of(op: Operation, x: Value) -> Value:
    return ops.constant(x.rank, I32)


@converter("SQUEEZE")
def squeeze(op: Operation, x: Value) -> Value:
    axes = [int(axis) for axis in op.get("squeeze_dims", [])]
    return ops.squeeze(x, axes or [d for d, extent in enumerate(x.shape) if ops.static_size(extent, "the rank") == 1])


@converter("EXPAND_DIMS")
def expand_dims(op: Operation, x: Value, axis: Value) -> Value:
    return ops.unsqueeze(x, number(axis, "the axis"))


@converter("TRANSPOSE")
def transpose(op: Operation, x: Value, order: Value) -> Value:
    return ops.transpose(x, ops.static_values(order, "the order of the axes"))


@converter("CONCATENATION")
def concatenation(op: Operation, *parts: Value) -> Value:
    if not op.output.is_quantised:
        return activate(op, ops.concat(parts, op.get("axis")))
    op.refuse("fused_activation_function")
    return ops.concat([_on_scale(x, op.input(at), op.output) for at, x in enumerate(parts)], op.get("axis"))


def _on_scale(x: Value, source: Tensor, wanted: Tensor) -> Value:
    if (source.scale, source.zero) == (wanted.scale, wanted.zero):
        return x
    factor = source.scale * (1 / wanted.scale)
    return rounded_steps(ops.cast(x, F32) * float(factor) + float(-source.zero * factor), wanted)


@converter("PACK")
def pack(op: Operation, *parts: Value) -> Value:
    return ops.stack(parts, op.get("axis"))


@converter("UNPACK")
def unpack(op: Operation, x: Value) -> list[Value]:
    return [ops.squeeze(part, op.get("axis")) for part in ops.split(x, op.get("axis"), [1] * len(op.outputs))]


@converter("SPLIT")
def split(op: Operation, axis: Value, x: Value) -> list[Value]:
    along = ops.normalise_axis(number(axis, "the axis"), x.rank)
    return ops.split(x, along, [x.shape[along] // len(op.outputs)] * len(op.outputs))


@converter("SPLIT_V")
def split_v(op: Operation, x: Value, lengths: Value, axis: Value) -> list[Value]:
    along = ops.normalise_axis(number(axis, "the axis"), x.rank)
    stated = ops.read_sizes(lengths)
    return ops.split(x, along, [x.shape[along] - sum(stated) - 1 if n == -1 else n for n in stated])


@converter("SLICE")
def slice_(op: Operation, x: Value, starts: Value, lengths: Value) -> Value:
    begun, taken = (ops.read_sizes(ops.match_shape(each, (x.rank,), "the list of sizes")) for each in (starts, lengths))
    for axis, (start, length) in enumerate(zip(begun, taken)):
        if not ops.is_known_nonnegative(length):
            length = select(is_equal(length, -1), x.shape[axis] - start, length)
        x = ops.narrow(x, axis, start, length)
    return x


@converter("STRIDED_SLICE")
def strided_slice(op: Operation, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    starts, stops, steps = (
        ops.read_sizes(ops.match_shape(each, begin.shape, "the list")) for each in (begin, end, strides)
    )

    def has(mask: str, at: int) -> bool:
        return bool(op.get(f"{mask}_mask") >> at & 1)

    axis = 0
    for at, (start, stop, step) in enumerate(zip(starts, stops, steps)):
        if has("ellipsis", at):
            axis = x.rank - sum(not has("new_axis", later) for later in range(at + 1, len(starts)))
        elif has("new_axis", at):
            x = ops.unsqueeze(x, axis)
            axis += 1
        elif has("shrink_axis", at):
            x = ops.gather(x, [ops.sizes(0 if has("begin", at) else start)], axis)
        else:
            stop = start + stop if op.get("offset") else stop
            x = ops.slice_axis(x, axis, None if has("begin", at) else start, None if has("end", at) else stop, step)
            axis += 1
    return x


@converter("PAD", "PADV2")
def pad(op: Operation, x: Value, amounts: Value, fill: Value | None = None) -> Value:
    default = op.output.zero if op.output.is_quantised else 0
    return ops.pad(x, *_pairs(amounts, x.rank), default if fill is None else fill)


@converter("MIRROR_PAD")
def mirror_pad(op: Operation, x: Value, amounts: Value) -> Value:
    skipped = 0 if op.get("mode") else 1  # a reflection does not repeat the edge
    for axis, (before, after) in enumerate(zip(*_pairs(amounts, x.rank))):
        if (before, after) != (0, 0):
            head = ops.narrow(x, axis, skipped, before)
            tail = ops.narrow(x, axis, x.shape[axis] - skipped - after, after)
            x = ops.concat([ops.flip(head, axis), x, ops.flip(tail, axis)], axis)
    return x


@converter("TILE")
def tile_(op: Operation, x: Value, counts: Value) -> Value:
    return tile(x, ops.read_shape(ops.match_shape(counts, (x.rank,), "the list of counts")))


@converter("REVERSE_V2")
def reverse(op: Operation, x: Value, axes: Value) -> Value:
    return ops.flip(x, ops.static_values(axes, "the list of axes"))


@converter("BROADCAST_TO")
def broadcast_to(op: Operation, x: Value, shape: Value) -> Value:
    return ops.broadcast_to(x, ops.read_shape(shape))


@converter("BROADCAST_ARGS")
def broadcast_args(op: Operation, a: Value, b: Value) -> Value:
    shape = ops.broadcast_shape(tuple(ops.read_shape(a)), tuple(ops.read_shape(b)))
    return ops.sizes(list(shape), op.output.dtype)


@converter("FILL")
def fill(op: Operation, shape: Value, element: Value) -> Value:
    return ops.full(ops.read_shape(shape), element, element.dtype)


@converter("ZEROS_LIKE")
def zeros_like(op: Operation, x: Value) -> Value:
    return ops.full(x.shape, 0, x.dtype)


@converter("RANGE")
def range_(op: Operation, start: Value, stop: Value, step: Value) -> Value:
    return ops.arange(start, stop, step)


@converter("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def exchange_depth_and_space(op: Operation, x: Value) -> Value:
    check_rank(4, x)
    block = op["block_size"]
    check_positive([block], "the block size")
    batch, height, width, depth = x.shape
    if op.kind == "DEPTH_TO_SPACE":
        x = ops.reshape(x, (batch, height, width, block, block, depth // block**2))
        shape = (batch, height * block, width * block, depth // block**2)
    else:
        x = ops.reshape(x, (batch, height // block, block, width // block, block, depth))
        shape = (batch, height // block, width // block, depth * block**2)
    return ops.reshape(ops.transpose(x, (0, 1, 3, 2, 4, 5)), shape)


def _blocks(block_shape: Value, x: Value) -> list[int]:
    blocks = ops.static_values(block_shape, "the shape of a block")
    check_positive(blocks, "the shape of a block")
    check_rank(len(blocks) + 2, x)
    return blocks


@converter("SPACE_TO_BATCH_ND")
def space_to_batch(op: Operation, x: Value, block_shape: Value, amounts: Value) -> Value:
    blocks = _blocks(block_shape, x)
    before, after = _pairs(amounts, len(blocks))
    x = ops.pad(x, (0, *before, 0), (0, *after, 0), op.output.zero if op.output.is_quantised else 0)
    batch, *space, depth = x.shape
    counts = [extent // block for extent, block in zip(space, blocks)]
    x = ops.reshape(x, (batch, *(extent for pair in zip(counts, blocks) for extent in pair), depth))
    x = ops.transpose(x, (*range(2, x.rank - 1, 2), 0, *range(1, x.rank, 2)))
    return ops.reshape(x, (batch * math.prod(blocks), *counts, depth))


@converter("BATCH_TO_SPACE_ND")
def batch_to_space(op: Operation, x: Value, block_shape: Value, crops: Value) -> Value:
    blocks = _blocks(block_shape, x)
    rank = len(blocks)
    before, after = _pairs(crops, rank)
    batch = x.shape[0] // math.prod(blocks)
    _, *counts, depth = x.shape
    x = ops.reshape(x, (*blocks, batch, *counts, depth))
    x = ops.transpose(x, (rank, *(axis for d in range(rank) for axis in (rank + 1 + d, d)), x.rank - 1))
    x = ops.reshape(x, (batch, *(count * block for count, block in zip(counts, blocks)), depth))
    for axis, (start, end) in enumerate(zip(before, after), 1):
        x = ops.narrow(x, axis, start, x.shape[axis] - start - end)
    return x
