"""The memref dialect, the few tensor ops that mirror it, and affine loads and stores."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.mlir.affine_maps import affine_map
from planish.frontends.mlir.attributes import DYNAMIC, attribute, dtype_of, integers, is_tensor
from planish.frontends.mlir.emitter import Emitter, Memref, handles
from planish.ir.imperative.routines import integer
from planish.ir.scalars import Scalar, index_value
from planish.operators.primitives.expressions import compute


def static_or_dynamic(numbers: Any, dynamic: list[Scalar]) -> list[Scalar]:
    """Takes a value from `dynamic` for each number that is left open."""
    return [dynamic.pop(0) if n == DYNAMIC else index_value(n) for n in numbers]


def _product(sizes: Any) -> Scalar:
    return reduce(lambda a, b: compute("mul", a, b), sizes, index_value(1))


@handles("memref.alloc", "memref.alloca", "tensor.empty")
def allocate(e: Emitter, op: Any, *sizes: Scalar) -> Memref:
    type = op.results[0].type
    shape = static_or_dynamic([DYNAMIC if n < 0 else n for n in type.get_shape()], list(sizes))
    return e.allocate(e.module.name_of(op.results[0], "local"), dtype_of(type), shape)


@handles("memref.dealloc", "memref.assume_alignment", "memref.cast", "tensor.cast")
def unchanged(e: Emitter, op: Any, memref: Memref) -> list[Memref]:
    return [memref] if op.results else []


@handles("memref.load", "tensor.extract")
def load(e: Emitter, op: Any, memref: Memref, *index: Scalar) -> Scalar:
    return e.load(memref, index)


@handles("memref.store")
def store(e: Emitter, op: Any, value: Scalar, memref: Memref, *index: Scalar) -> None:
    e.store(memref, index, value)


@handles("affine.load")
def affine_load(e: Emitter, op: Any, memref: Memref, *operands: Scalar) -> Scalar:
    return e.load(memref, affine_map(attribute(op, "map").data, operands))


@handles("affine.store")
def affine_store(e: Emitter, op: Any, value: Scalar, memref: Memref, *operands: Scalar) -> None:
    e.store(memref, affine_map(attribute(op, "map").data, operands), value)


@handles("memref.copy", is_task=True)
def copy(e: Emitter, op: Any, source: Memref, target: Memref) -> None:
    e.copy(source, target)


@handles("memref.dim", "tensor.dim")
def dim(e: Emitter, op: Any, memref: Memref, axis: Scalar) -> Scalar:
    number = integer(axis)
    if number is None or not 0 <= number < len(memref.shape):
        raise ModelError(f"the dimension must be a constant below {len(memref.shape)}")
    return memref.shape[number]


@handles("memref.subview", "tensor.extract_slice")
def extract_slice(e: Emitter, op: Any, source: Memref, *operands: Scalar) -> Memref:
    return subview(op, source, operands, op.results[0].type)


def subview(op: Any, source: Memref, operands: Sequence[Scalar], type: Any) -> Memref:
    """The part of `source` at the op's offsets, sizes and strides. `type` says which axes of size 1 it keeps."""
    dynamic = list(operands)
    starts = static_or_dynamic(integers(attribute(op, "static_offsets")), dynamic)
    sizes = static_or_dynamic(integers(attribute(op, "static_sizes")), dynamic)
    steps = static_or_dynamic(integers(attribute(op, "static_strides")), dynamic)
    kept = list(type.get_shape())
    shape = []
    strides = []
    for d, stated in enumerate(integers(attribute(op, "static_sizes"))):
        if stated == 1 and kept[:1] != [1]:  # the result drops this axis
            continue
        del kept[:1]
        shape.append(sizes[d])
        strides.append(compute("mul", source.strides[d], steps[d]))
    return Memref(source.buffer, source.at(starts), tuple(shape), tuple(strides))


@handles("memref.collapse_shape", "tensor.collapse_shape")
def collapse_shape(e: Emitter, op: Any, source: Memref) -> Memref:
    shape = []
    strides = []
    for group in map(integers, attribute(op, "reassociation").data):
        moving = [d for d in group if integer(source.shape[d]) != 1] or group[-1:]
        for outer, inner in pairwise(moving):
            if source.strides[outer] is compute("mul", source.strides[inner], source.shape[inner]):
                continue
            if not is_tensor(op.results[0].type):
                raise UnsupportedError("only dimensions that are contiguous in row-major order can be collapsed")
            dense = e.allocate(e.module.name_of(op.results[0], "t"), source.buffer.dtype, source.shape)
            return collapse_shape(e, op, e.copy(source, dense))
        shape.append(_product(source.shape[d] for d in group))
        strides.append(source.strides[moving[-1]])
    return Memref(source.buffer, source.offset, tuple(shape), tuple(strides))


@handles("memref.expand_shape", "tensor.expand_shape")
def expand_shape(e: Emitter, op: Any, source: Memref, *sizes: Scalar) -> Memref:
    stated = attribute(op, "static_output_shape")
    declared = op.results[0].type.get_shape()
    shape = static_or_dynamic([max(n, 0) for n in declared] if stated is None else integers(stated), list(sizes))
    strides = [index_value(1)] * len(shape)
    groups = map(integers, attribute(op, "reassociation").data)
    for size, stride, group in zip(source.shape, source.strides, groups, strict=True):
        for d in group:
            if stated is None and declared[d] < 0:  # it takes what the others of its group leave
                shape[d] = compute("div", size, _product(shape[other] for other in group if other != d))
        counts = {integer(size), integer(_product(shape[d] for d in group))}
        if len(counts - {None}) > 1:
            raise ModelError(f"cannot expand {size} elements to {' x '.join(str(shape[d]) for d in group)}")
        for d in group:
            strides[d] = _product([stride, *shape[d + 1 : group[-1] + 1]])
    return Memref(source.buffer, source.offset, tuple(shape), tuple(strides))
