"""Operators whose data decides which elements they read or write."""

from planish import operators as ops
from planish.base.dtypes import BOOL, I32, I64
from planish.base.errors import ModelError
from planish.frontends.tflite.quantisation import real
from planish.frontends.tflite.registry import Operation, converter
from planish.ir.graph import Value
from planish.symbolic import maximum, minimum


def _from_start(indices: Value) -> Value:
    """TFLite does not count from the end. This makes a negative index one that is out of range."""
    wide = ops.cast(indices, I64)
    known = ops.size_array(wide)
    if known is not None and all(map(ops.is_known_nonnegative, known.flat)):
        return wide
    return ops.where(wide < 0, int(I32.lowest), wide)


@converter("GATHER")
def gather(op: Operation, x: Value, indices: Value) -> Value:
    axis = ops.normalise_axis(op.get("axis"), x.rank)
    shared = op.get("batch_dims") + (indices.rank if op.get("batch_dims") < 0 else 0)
    if not 0 <= shared <= min(axis, indices.rank):
        raise ModelError(f"batch_dims is {op.get('batch_dims')}, which does not fit {indices.type} and the axis {axis}")
    indices = _from_start(indices)
    if not shared:
        return ops.gather(x, [indices], axis)
    indices = ops.unsqueeze(indices, range(shared, axis))
    outer = [ops.reshape(ops.iota(n), (n, *[1] * (indices.rank - 1 - d))) for d, n in enumerate(x.shape[:axis])]
    return ops.gather(x, [*outer, indices])


def _coordinates(indices: Value) -> list[Value]:
    """Those that lie along the last axis."""
    count = ops.static_size(indices.shape[ops.normalise_axis(-1, indices.rank)], "the length of an index")
    return [ops.squeeze(part, -1) for part in ops.split(_from_start(indices), -1, [1] * min(count, 64))]


@converter("GATHER_ND")
def gather_nd(op: Operation, x: Value, indices: Value) -> Value:
    return ops.gather(x, _coordinates(indices))


@converter("SCATTER_ND")
def scatter_nd(op: Operation, indices: Value, updates: Value, shape: Value) -> Value:
    empty = ops.full(ops.read_shape(shape), 0, updates.dtype)
    return ops.scatter(empty, _coordinates(indices), updates, 0, "max" if updates.dtype is BOOL else "add")


@converter("EMBEDDING_LOOKUP")
def embedding_lookup(op: Operation, indices: Value, table: Value) -> Value:
    return ops.gather(real(table, op.input(1)) if op.output.dtype.is_float else table, [_from_start(indices)])


@converter("SELECT", "SELECT_V2")
def select(op: Operation, condition: Value, a: Value, b: Value) -> Value:
    if op.kind == "SELECT" and condition.rank == 1:  # it chooses whole rows
        condition = ops.unsqueeze(condition, range(1, a.rank))
    return ops.where(condition, a, b)


@converter("WHERE")
def where(op: Operation, x: Value) -> Value:
    return ops.transpose(ops.nonzero(x))


@converter("ONE_HOT")
def one_hot(op: Operation, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    hits = ops.one_hot(indices, ops.read_size(depth, at_least_zero=True), op.get("axis"))
    return ops.where(hits, ops.reshape(on, ()), ops.reshape(off, ()))


@converter("TOPK_V2")
def top_k(op: Operation, x: Value, count: Value) -> list[Value]:
    values, places = ops.top_k(x, ops.read_size(count))
    return [values, ops.cast(places, op.outputs[-1].dtype)]


@converter("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(op: Operation, x: Value, update: Value, starts: Value) -> Value:
    asked = ops.read_sizes(ops.match_shape(starts, (x.rank,), "the list of starts"))
    update = ops.match_shape(update, (*update.shape, *[1] * x.rank)[: x.rank], "the update")
    rooms = [extent - length for extent, length in zip(x.shape, update.shape)]
    for room in rooms:
        ops.require(room, "the update is larger than the tensor")
    before = [minimum(maximum(start, 0), room) for start, room in zip(asked, rooms)]
    after = [room - start for room, start in zip(rooms, before)]
    inside = ops.pad(ops.full(update.shape, True, BOOL), before, after, False)
    return ops.where(inside, ops.pad(update, before, after), x)


@converter("REVERSE_SEQUENCE")
def reverse_sequence(op: Operation, x: Value, lengths: Value) -> Value:
    time, batch = (ops.normalise_axis(op.get(name), x.rank) for name in ("seq_dim", "batch_dim"))
    lengths = ops.reshape(ops.cast(lengths, I64), ops.replaced((1,) * x.rank, batch, x.shape[batch]))
    places = ops.positions(x, time)
    sources = ops.where(places < lengths, lengths - 1 - places, places)
    return ops.take_along(x, ops.broadcast_to(sources, x.shape), time)
