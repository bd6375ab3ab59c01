"""Ops that see how a tensor lies in its storage. An offset counts from the start of the storage."""

from collections.abc import Sequence

from planish import operators as ops
from planish.frontends.torch.arithmetic import typed
from planish.frontends.torch.registry import Call, converter
from planish.frontends.torch.storage import may_overlap, places, require_inside
from planish.ir.graph import Value
from planish.symbolic import Size


@converter("sym_stride.int")
def stride(call: Call, x: Value, axis: int) -> Size:
    return call.storages.size(call.examples[0].stride(axis))


@converter("sym_storage_offset")
def storage_offset(call: Call, x: Value) -> Size:
    return call.storages.offset(call.node.args[0])


def _view(storage: Value, shape: Sequence[Size], strides: list[Size], offset: Size) -> Value:
    require_inside(storage, shape, strides, offset)
    if 0 in shape:
        return ops.full(shape, 0, storage.dtype)
    return ops.reindex(storage, shape, lambda *at: (sum((i * step for i, step in zip(at, strides)), offset),))


@converter("as_strided as_strided_copy")
def as_strided(call: Call, x: Value, shape: list[Size], strides: list[Size], offset: Size | None) -> Value:
    offset = storage_offset(call, x) if offset is None else offset
    return _view(call.storages.of(call.node.args[0]), shape, strides, offset)


@converter("as_strided_scatter")
def as_strided_scatter(
    call: Call, x: Value, part: Value, shape: list[Size], strides: list[Size], offset: Size | None
) -> Value:
    offset = storage_offset(call, x) if offset is None else offset
    before = call.storages.of(call.node.args[0])
    part = typed(part, x.dtype)
    targets = places(before, shape, strides, offset)
    if may_overlap(*call.examples[2:4]):
        # A write through a part of such a view arrives as the whole view. Its stale elements go to a spare place.
        old = _view(before, shape, strides, offset)
        is_stale = ops.equal(part, old) | ~(ops.equal(part, part) | ops.equal(old, old))
        targets = ops.where(is_stale, ops.sizes(before.size), targets)
        after = ops.narrow(ops.scatter(ops.pad(before, [0], [1]), [targets], part), 0, 0, before.size)
    else:
        after = ops.scatter(before, [targets], part)
    call.storages.known[call.node] = after
    return _view(after, x.shape, *call.storages.geometry(call.examples[0]))
