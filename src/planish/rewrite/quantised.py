"""Finds the quantised tensors behind floats. Weights that are dequantised only to be multiplied stay packed."""

import math
from dataclasses import dataclass

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, Array
from planish.ir.graph import Value
from planish.operators.primitives.contractions import Contract
from planish.operators.primitives.indexing import Gather
from planish.operators.primitives.quantisation import Dequantise, dequantise
from planish.operators.primitives.reductions import Reduce
from planish.operators.primitives.scaled import QuantisedMatrix
from planish.operators.primitives.view_ops import Broadcast, Pad, Reindex, Reshape, Slice, Transpose
from planish.rewrite.engine import rule
from planish.rewrite.matching import number, same_axis

_LEAST_SCALE = 2.0**-60  # so that no product of two overflows or vanishes


@dataclass(frozen=True)
class Bytes:
    """A tensor that is (q - zero) * scale, with one scale and one zero point."""

    q: Value
    scale: Value
    zero: Value


def bytes_behind(x: Value) -> Bytes | None:
    """Looks through views of a dequantised tensor, and builds the same views of its bytes."""
    views = []
    while x.node and isinstance(x.node.op, Reshape | Transpose | Slice | Broadcast | Pad):
        if x.op(Pad) and number(x.node.inputs[1]) != 0:
            return None
        views.append(x.node.op)
        x = x.source
    if x.op(Dequantise) != Dequantise():
        return None
    q, scale, zero = x.operands("dequantise")
    if q.dtype.bits != 8 or scale.rank or zero.rank or not _LEAST_SCALE < (number(scale) or 0) < 1 / _LEAST_SCALE:
        return None
    zero = ops.cast(zero, q.dtype)
    for view in reversed(views):
        q = ops.emit(view, q, zero) if isinstance(view, Pad) else ops.emit(view, q)
    return Bytes(q, scale, zero)


@dataclass(frozen=True)
class Weights:
    """A constant matrix [rows, depth] of bytes, with a scale and a zero point for each `block` of a row."""

    codes: Array
    scales: Array
    zeros: Array
    block: int
    """0 where they hold for whole rows, and so have one column."""

    def packed(self) -> QuantisedMatrix | None:
        return None if self.block % 16 else QuantisedMatrix.of_integers(self.codes, self.scales, self.zeros, self.block)


def weights_behind(w: Value, depth_axis: int) -> Weights | None:
    """If w is a dequantised constant with one more axis than `depth_axis` that is longer than 1."""
    while (transpose := w.op(Transpose)) or w.op(Reshape):
        earlier = transpose.order[depth_axis] if transpose else same_axis(w.shape, depth_axis, w.source.shape)
        if earlier is None or not _is_matrix(w):  # with more axes, a transpose could put the rows in another order
            return None
        depth_axis = earlier
        w = w.source
    op = w.op(Dequantise)
    if op is None or w.source.constant is None or w.source.dtype.bits != 8 or not _is_matrix(w):
        return None
    if w.shape[depth_axis] == 1 or (op.block and op.axis != depth_axis):
        return None
    q, scales, zeros = (x.constant for x in w.operands("dequantise"))
    assert q is not None and scales is not None and zeros is not None
    rows = q.size // q.shape[depth_axis]

    def by_row(array: Array) -> Array:
        array = array.reshape((1,) * (q.ndim - array.ndim) + array.shape)
        matrix = np.moveaxis(array, depth_axis, -1).reshape(-1, array.shape[depth_axis])
        return np.broadcast_to(matrix, (rows, matrix.shape[1]))

    block = op.block if op.block < q.shape[depth_axis] else 0  # a longer one would only be filled up
    found = Weights(by_row(q), by_row(scales), by_row(zeros), block)
    return found if block or found.scales.shape[1] == found.zeros.shape[1] == 1 else None


def _is_matrix(w: Value) -> bool:
    return sum(n != 1 for n in w.shape) == 2


def weights_of_product(y: Value, w: Value) -> Weights | None:
    """The quantised right operand of a plain matrix product in f32."""
    op = y.op(Contract)
    is_plain = op is not None and op.is_matmul and y.dtype is F32 and all(n == 1 for n in w.shape[:-2])
    return weights_behind(w, w.rank - 2) if is_plain else None


@rule("contract")
def keep_weights_packed(y: Value, x: Value, w: Value) -> Value | None:
    """x @ dequantise(w)  ->  a product that unpacks the weights as it reads them"""
    weights = weights_of_product(y, w)
    matrix = weights.packed() if weights else None
    if weights is None or matrix is None:
        return None
    if matrix.format.bits == 8 and not weights.block and bytes_behind(x):
        return None  # a product of bytes, which a target may run in integers
    return matrix.product(x)


@rule("gather")
def look_up_before_dequantising(y: Value, table: Value, *indices: Value) -> Value | None:
    """gather(dequantise(table))  ->  dequantise(gather(table))"""
    op = y.op(Gather)
    if op is None or not table.op(Dequantise) or table.source.constant is None:
        return None
    is_by_rows = op.axis == 0 and len(indices) == 1 and table.rank == 2
    weights = weights_behind(table, 1) if is_by_rows else None
    if weights and (matrix := weights.packed()):
        return matrix.rows(indices[0])
    found = bytes_behind(table)
    return dequantise(ops.emit(op, found.q, *indices), found.scale, found.zero) if found else None


@rule("quantise")
def keep_bytes(y: Value, x: Value, scale: Value, zero: Value) -> Value | None:
    """quantise(f(dequantise(q)))  ->  f(q), where f moves elements or takes maxima, with one scale and zero point"""
    maxima = x.source if x.op(Reshape) else x
    pool = maxima.op(Reduce)
    windows = maxima.source.op(Reindex) if pool and pool.combine == "max" else None
    if windows and windows.conditions and number(maxima.source.operands("reindex")[1]) != -math.inf:
        return None
    found = bytes_behind(maxima.source.source if windows else x)
    if found is None or found.q.dtype is not y.dtype or found.scale is not scale or number(found.zero) != number(zero):
        return None
    if not (pool and windows):
        return found.q
    lowest = ops.constant(y.dtype.lowest, y.dtype)
    return ops.reshape(ops.emit(pool, ops.emit(windows, found.q, lowest)), y.shape)
