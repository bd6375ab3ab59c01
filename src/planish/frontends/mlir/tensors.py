"""The tensor and bufferization dialects. A tensor is a value, so whatever changes one makes a copy."""

from collections.abc import Callable, Sequence
from typing import Any

from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.mlir.attributes import attribute, dtype_of, integers, segments
from planish.frontends.mlir.emitter import Emitter, Memref, handles
from planish.frontends.mlir.memory import allocate, static_or_dynamic, subview
from planish.ir.imperative.routines import Assign, If, integer
from planish.ir.scalars import Scalar, index_value, literal
from planish.operators.primitives.expressions import TRUE, compute

_VIEWS = ("tensor.extract_slice", "tensor.cast", "tensor.collapse_shape", "tensor.expand_shape", "tensor.reshape")
_READERS = ("affine.load", "memref.load", "memref.dim")


def new_result(e: Emitter, op: Any, shape: Sequence[Scalar]) -> Memref:
    """Room for the op's first result."""
    result = op.results[0]
    return e.allocate(e.module.name_of(result, "t"), dtype_of(result.type), shape)


def copied(e: Emitter, op: Any, source: Memref) -> Memref:
    """The op's first result, as a copy of `source`."""
    target = e.copy(source, new_result(e, op, source.shape))
    e.end_task(op)
    return target


def _fill(e: Emitter, op: Any, target: Memref, element: Callable[[list[Scalar]], Scalar]) -> Memref:
    e.each(target.shape, lambda index: e.store(target, index, element(index)))
    e.end_task(op)
    return target


def _window(whole: Memref, starts: Sequence[Scalar], shape: Sequence[Scalar]) -> Memref:
    return Memref(whole.buffer, whole.at(starts), tuple(shape), whole.strides)


def _is_done_with(e: Emitter, value: Any, op: Any) -> bool:
    """Whether nothing that runs after `op` can see this tensor, or a view of it."""
    pending = [use.operation for use in value.uses if (use.operation, use.index) != (op, 1)]
    while pending:
        user = pending.pop()
        is_earlier = user.parent_block() is op.parent_block() and e.module.precedes(user, op)
        if not is_earlier:
            return False
        if user.name in _VIEWS:
            pending += [use.operation for use in user.results[0].uses]
        elif not (user.name.startswith("linalg.") or user.name in ("tensor.extract", "tensor.dim", "tensor.pad")):
            return False
    return True


def _changeable(e: Emitter, op: Any, destination: Memref) -> Memref:
    """Memory for the result of an insertion. It takes over its destination's if it can, as a tiled loop needs."""
    value = op.operands[1]
    maker = value.owner
    if maker is op.parent_block():
        owns_memory = op.parent_op().name in ("scf.for", "affine.for")
    else:
        is_fresh = getattr(maker, "name", "") in ("tensor.insert", "tensor.insert_slice", "linalg.fill")
        owns_memory = is_fresh and maker.parent_block() is op.parent_block()
    return destination if owns_memory and _is_done_with(e, value, op) else copied(e, op, destination)


@handles("tensor.insert_slice", is_task=True)
def insert_slice(e: Emitter, op: Any, source: Memref, destination: Memref, *operands: Scalar) -> Memref:
    target = _changeable(e, op, destination)
    e.copy(source, subview(op, target, operands, op.operands[0].type))
    return target


@handles("tensor.insert", is_task=True)
def insert(e: Emitter, op: Any, value: Scalar, destination: Memref, *index: Scalar) -> Memref:
    target = _changeable(e, op, destination)
    e.store(target, index, value)
    return target


@handles("tensor.pad", is_task=True)
def pad(e: Emitter, op: Any, source: Memref, *operands: Scalar) -> Memref:
    dynamic = list(operands)
    low = static_or_dynamic(integers(attribute(op, "static_low")), dynamic)
    high = static_or_dynamic(integers(attribute(op, "static_high")), dynamic)
    if any((integer(n) or 0) < 0 for n in low + high):
        raise ModelError("the padding cannot be negative")
    shape = [compute("add", compute("add", a, n), b) for a, n, b in zip(low, source.shape, high, strict=True)]
    target = _fill(e, op, new_result(e, op, shape), lambda index: e.region(op.regions[0], index)[0])
    e.copy(source, _window(target, low, source.shape))
    return target


@handles("tensor.concat", is_task=True)
def concat(e: Emitter, op: Any, *parts: Memref) -> Memref:
    (axis,) = integers(attribute(op, "dim"))
    ends = [index_value(0)]
    for part in parts:
        ends.append(compute("add", ends[-1], part.shape[axis]))
    shape = list(parts[0].shape)
    shape[axis] = ends[-1]
    target = new_result(e, op, shape)
    for part, start in zip(parts, ends):
        shape[axis] = part.shape[axis]
        e.copy(part, _window(target, [start if d == axis else ends[0] for d in range(len(shape))], shape))
        e.end_task(op)
    return target


@handles("tensor.generate", is_task=True)
def generate(e: Emitter, op: Any, *sizes: Scalar) -> Memref:
    return _fill(e, op, allocate(e, op, *sizes), lambda index: e.region(op.regions[0], index)[0])


@handles("tensor.splat", is_task=True)
def splat(e: Emitter, op: Any, value: Scalar, *sizes: Scalar) -> Memref:
    return _fill(e, op, allocate(e, op, *sizes), lambda _: value)


@handles("tensor.from_elements")
def from_elements(e: Emitter, op: Any, *elements: Scalar) -> Memref:
    target = allocate(e, op)
    flat = Memref(target.buffer, target.offset, (index_value(target.buffer.size),), (index_value(1),))
    for n, element in enumerate(elements):
        e.store(flat, [index_value(n)], element)
    return target


@handles("tensor.reshape")
def reshape(e: Emitter, op: Any, source: Memref, sizes: Memref) -> Memref:
    maker = op.operands[1].owner
    if getattr(maker, "name", "") == "tensor.from_elements":
        shape = [integer(size) for size in e.operands(maker)]
    elif sizes.buffer.initial is not None and sizes == Memref.of(sizes.buffer):
        shape = sizes.buffer.initial.tolist()
    else:
        shape = [n if n >= 0 else None for n in op.results[0].type.get_shape()]
    known = [n for n in shape if n is not None]
    if len(known) < len(shape):
        raise UnsupportedError("the new shape must follow from constants and the arguments' sizes")
    whole = source if source == Memref.of(source.buffer) else copied(e, op, source)
    return Memref.of(whole.buffer, known)


class _Tiling:
    """Where the elements of a packed tensor lie in the plain one."""

    def __init__(self, op: Any, rank: int, dynamic: Sequence[Scalar]) -> None:
        order = attribute(op, "outer_dims_perm")
        self.outer = (integers(order) if order is not None else []) or list(range(rank))
        self.inner = integers(attribute(op, "inner_dims_pos"))
        self.tiles = static_or_dynamic(integers(attribute(op, "static_inner_tiles")), list(dynamic))

    def plain_index(self, packed: Sequence[Scalar]) -> list[Scalar]:
        index = [packed[self.outer.index(d)] for d in range(len(self.outer))]
        for d, tile, within in zip(self.inner, self.tiles, packed[len(index) :], strict=True):
            index[d] = compute("add", compute("mul", index[d], tile), within)
        return index

    def packed_index(self, plain: Sequence[Scalar]) -> list[Scalar]:
        blocks = list(plain)
        for d, tile in zip(self.inner, self.tiles, strict=True):
            blocks[d] = compute("div", plain[d], tile)
        within = [compute("rem", plain[d], tile) for d, tile in zip(self.inner, self.tiles)]
        return [blocks[d] for d in self.outer] + within


@handles("tensor.pack", "linalg.pack", is_task=True)
def pack(e: Emitter, op: Any, *operands: Any) -> Memref:
    (source,), (destination,), padding, dynamic = segments(op, operands)
    tiling = _Tiling(op, len(source.shape), dynamic)

    def element(packed: list[Scalar]) -> Scalar:
        index = tiling.plain_index(packed)
        if not padding:
            return e.load(source, index)
        is_inside = TRUE
        for d in tiling.inner:
            is_inside = compute("and", is_inside, compute("lt", index[d], source.shape[d]))
        found = e.variable("v", padding[0].dtype)
        with e.block() as body:
            body.append(Assign((found,), (e.load(source, index),)))
        e.statements.append(If(is_inside, tuple(body), (Assign((found,), (padding[0],)),)))
        return found

    return _fill(e, op, new_result(e, op, destination.shape), element)


@handles("tensor.unpack", "linalg.unpack", is_task=True)
def unpack(e: Emitter, op: Any, source: Memref, destination: Memref, *dynamic: Scalar) -> Memref:
    tiling = _Tiling(op, len(destination.shape), dynamic)
    return _fill(e, op, new_result(e, op, destination.shape), lambda index: e.load(source, tiling.packed_index(index)))


@handles("bufferization.alloc_tensor", is_task=True)
def alloc_tensor(e: Emitter, op: Any, *operands: Any) -> Memref:
    sizes, original, _ = segments(op, operands)
    return copied(e, op, original[0]) if original else allocate(e, op, *sizes)


@handles("bufferization.to_tensor", "bufferization.clone", is_task=True)
def snapshot(e: Emitter, op: Any, memref: Memref) -> Memref:
    return copied(e, op, memref)


@handles("bufferization.to_memref", "bufferization.to_buffer", is_task=True)
def to_buffer(e: Emitter, op: Any, tensor: Memref) -> Memref:
    uses = op.results[0].uses
    is_only_read = all(use.operation.name in _READERS for use in uses)
    return tensor if is_only_read else copied(e, op, tensor)


@handles("bufferization.materialize_in_destination", is_task=True)
def materialize(e: Emitter, op: Any, source: Memref, destination: Memref) -> Memref | None:
    if op.results:
        return source
    e.copy(source, destination)
    return None


@handles("llvm.mlir.undef", "llvm.mlir.poison", "ub.poison")
def undefined(e: Emitter, op: Any) -> Memref | Scalar:
    """Any value will do, so it is zero."""
    type = op.results[0].type
    return allocate(e, op) if hasattr(type, "get_shape") else literal(0, dtype_of(type))


def elementwise(e: Emitter, op: Any, operands: Sequence[Any], function: Callable[..., Scalar]) -> Memref:
    """An op of arith or math on whole tensors."""
    shapes = {x.shape for x in operands if isinstance(x, Memref)}
    if len(shapes) > 1:
        raise ModelError("the operands must have one shape")

    def element(index: list[Scalar]) -> Scalar:
        return function(*(e.load(x, index) if isinstance(x, Memref) else x for x in operands))

    return _fill(e, op, new_result(e, op, shapes.pop()), element)
