"""Gathers, scatters, and ops that pick elements by value."""

from planish import operators as ops
from planish.base.dtypes import F64, I64, U64
from planish.base.errors import ModelError
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.graph import Value
from planish.ir.types import MAX_RANK
from planish.operators.library.arithmetic import floor_divide
from planish.operators.library.searching import unique


@converter("Gather")
def gather(node: OnnxNode, x: Value, indices: Value) -> Value:
    return ops.gather(x, [indices], node["axis"])


@converter("GatherElements")
def gather_elements(node: OnnxNode, x: Value, indices: Value) -> Value:
    return ops.take_along(x, indices, node["axis"])


def _coordinates(indices: Value) -> list[Value]:
    """One tensor for each position along the last axis."""
    if indices.rank == 0:
        raise ModelError("the indices cannot be a scalar")
    count = ops.static_size(indices.shape[-1], "the number of axes indexed")
    if count > MAX_RANK:
        raise ModelError(f"the indices are {indices.type}, but no tensor has {count} axes")
    return [ops.squeeze(ops.narrow(indices, -1, i, 1), -1) for i in range(count)]


@converter("GatherND")
def gather_nd(node: OnnxNode, x: Value, indices: Value) -> Value:
    batch = node.get("batch_dims", 0)
    if not 0 <= batch < min(x.rank, indices.rank):
        raise ModelError(f"{x.type} and {indices.type} do not have {batch} batch axes")
    indices = ops.match_shape(indices, x.shape[:batch] + indices.shape[batch:], "the indices")
    coordinates = _coordinates(indices)
    if not coordinates:
        raise ModelError("the last axis of the indices is empty")
    return ops.gather(x, [*(ops.positions(coordinates[0], d) for d in range(batch)), *coordinates])


def _scatter(node: OnnxNode, x: Value, indices: list[Value], updates: Value) -> Value:
    reduction = node.choice("reduction", "none", "add", "mul", "max", "min", "mean")
    if reduction != "mean":
        return ops.scatter(x, indices, updates, combine=None if reduction == "none" else reduction)
    integer = I64 if x.dtype.is_signed else U64
    wide = F64 if x.dtype.is_float else integer
    total = ops.scatter(ops.cast(x, wide), indices, ops.cast(updates, wide), combine="add")
    count = ops.scatter(ops.full(x.shape, 1, wide), indices, ops.constant(1, wide), combine="add")
    return ops.cast(total / count if x.dtype.is_float else floor_divide(total, count), x.dtype)


@converter("Scatter", "ScatterElements")
def scatter_elements(node: OnnxNode, x: Value, indices: Value, updates: Value) -> Value:
    updates = ops.match_shape(updates, indices.shape, "the updates")
    return _scatter(node, x, ops.indices_along(x, indices, node["axis"]), updates)


@converter("ScatterND")
def scatter_nd(node: OnnxNode, x: Value, indices: Value, updates: Value) -> Value:
    coordinates = _coordinates(indices)
    updates = ops.match_shape(updates, indices.shape[:-1] + x.shape[len(coordinates) :], "the updates")
    if not coordinates:
        return ops.squeeze(_scatter(node, ops.unsqueeze(x, 0), [ops.full(indices.shape[:-1], 0, I64)], updates), 0)
    return _scatter(node, x, coordinates, updates)


@converter("NonZero")
def nonzero(node: OnnxNode, x: Value) -> Value:
    return ops.nonzero(x)


@converter("Compress")
def compress(node: OnnxNode, x: Value, keep: Value) -> Value:
    axis = node.get("axis")
    return ops.compress(ops.reshape(x, (x.size,)) if axis is None else x, keep, axis or 0)


@converter("TopK")
def top_k(node: OnnxNode, x: Value, k: Value | None = None) -> list[Value]:
    count = node["k"] if k is None else ops.read_shape(ops.reshape(k, (1,)))[0]
    return list(ops.top_k(x, count, node["axis"], largest=bool(node.get("largest", 1))))


@converter("Trilu")
def trilu(node: OnnxNode, x: Value, k: Value | None = None) -> Value:
    return ops.triangle(x, 0 if k is None else ops.reshape(k, ()), upper=bool(node["upper"]))


@converter("OneHot")
def one_hot(node: OnnxNode, indices: Value, depth: Value, values: Value) -> Value:
    (count,) = ops.read_shape(ops.reshape(ops.cast(depth, I64), (1,)))
    off, on = ops.split(ops.reshape(values, (2,)), 0, (1, 1))
    indices = ops.cast(indices, I64)
    return ops.where(ops.one_hot(ops.where(indices < 0, indices + count, indices), count, node["axis"]), on, off)


@converter("ReverseSequence")
def reverse_sequence(node: OnnxNode, x: Value, lengths: Value) -> Value:
    batch, time = (ops.normalise_axis(node[name], x.rank) for name in ("batch_axis", "time_axis"))
    if batch == time:
        raise ModelError("the batch and the time cannot lie along one axis")
    lengths = ops.match_shape(lengths, (x.shape[batch],), "the lengths")
    lengths = ops.reshape(lengths, ops.positions(x, batch).shape)
    step = ops.positions(x, time)
    return ops.take_along(x, ops.broadcast_to(ops.where(step < lengths, lengths - 1 - step, step), x.shape), time)


@converter("Unique")
def unique_(node: OnnxNode, x: Value) -> list[Value]:
    axis = node.get("axis")
    x = ops.reshape(x, (x.size,)) if axis is None else x
    return list(unique(x, axis or 0, in_order_of_appearance=not node["sorted"]))
