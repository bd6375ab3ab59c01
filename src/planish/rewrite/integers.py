"""Runs the ops between DequantizeLinear and QuantizeLinear in integers, for a target that is quick at them.

Sums of bytes are exact. The scales on either side are joined into one factor, so a value that is within a rounding
error of a step may fall on its other side. Every scale becomes data, so that layers share their kernels.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, I32, Array, DType
from planish.ir.graph import Graph, Value
from planish.operators.library.quantised import integer_conv, integer_matmul
from planish.operators.primitives.contractions import Contract, Conv
from planish.operators.primitives.quantisation import Dequantise, Quantise, dequantise
from planish.operators.primitives.sources import Constant
from planish.operators.primitives.view_ops import Reshape
from planish.rewrite.engine import Declined, Outcome, Rule, rewrite
from planish.rewrite.matching import number
from planish.rewrite.quantised import bytes_behind, weights_of_product
from planish.rewrite.views import merge_reshapes
from planish.symbolic import product, proves_at_most

_MOST_TERMS = I32.highest // (255 * 255)
_ROUNDER = 1.5 * 2**23  # adding it leaves a whole number in the low bits
_LARGEST_FACTOR = 1e20  # so that no sum overflows
_MOST_CANCELLED = 2**12  # steps: f32 then still holds a thousandth of one


def multiply_bytes(y: Value, x: Value, w: Value) -> Outcome:
    """dequantise(x) @ dequantise(w)  ->  dequantise(x @ w), summed exactly in 32 bits"""
    op = y.op(Contract)
    left = bytes_behind(x) if op and op.is_matmul and y.dtype is F32 else None
    if left is None:
        return None
    if weights := weights_of_product(y, w):
        if weights.block:
            return None
        codes = ops.constant(weights.codes.T)
        zero = ops.constant(_one_if_equal(weights.zeros), codes.dtype)
        scale = ops.constant(_one_if_equal(weights.scales))
    elif right := bytes_behind(w):
        codes = right.q
        scale = right.scale
        zero = right.zero
    else:
        return None
    if not proves_at_most(x.shape[-1], int(_MOST_TERMS)):
        return Declined("its sums might not fit in 32 bits")
    return dequantise(integer_matmul(left.q, codes, left.zero, zero), left.scale * scale)


def _one_if_equal(column: Array) -> Array:
    return column[0, 0] if (column == column[0]).all() else column[:, 0]


def convolve_bytes(y: Value, x: Value, w: Value) -> Outcome:
    """conv(dequantise(x), dequantise(w))  ->  dequantise(conv(x, w)), summed exactly in 32 bits"""
    op = y.op(Conv)
    stored = w.source if w.op(Reshape) else w
    if op is None or stored.op(Dequantise) != Dequantise() or stored.shape[1:] != w.shape[2:]:
        return None
    codes, scale, zero = stored.operands("dequantise")
    is_by_filter = all(each.size == 1 or each.shape == (each.size, *[1] * (codes.rank - 1)) for each in (scale, zero))
    left = bytes_behind(x)
    if left is None or codes.constant is None or codes.dtype.bits != 8 or not is_by_filter:
        return None
    groups, filters = w.shape[:2]
    if not isinstance(groups, int) or proves_at_most(filters, 3):
        return Declined("with so few filters in a group, floats are faster")
    if not proves_at_most(product(w.shape[2:]), int(_MOST_TERMS)):
        return Declined("its sums might not fit in 32 bits")
    total = integer_conv(
        ops.reshape(left.q, (x.shape[0], product(x.shape[1:3]), *x.shape[3:])),
        codes,
        left.zero,
        ops.cast(ops.reshape(zero, (-1,)), codes.dtype),
        strides=op.strides,
        dilations=op.dilations,
        pads=[(0, 0)] * len(op.strides),
        groups=groups,
    )
    by_filter = ops.reshape(left.scale * scale, (scale.size, *[1] * len(op.strides)))
    return ops.reshape(dequantise(total, by_filter), y.shape)


@dataclass(frozen=True)
class _Affine:
    """The sum of some integer tensors, each times its factor, and an offset. These are in f32, and broadcast."""

    terms: list[tuple[Value, Array]]
    offset: Array
    cancelled: float = 0
    """The most that zero points put into the offset. Terms cancel that much, but not its rounding error."""

    def __add__(self, other: "_Affine") -> "_Affine":
        return _Affine(self.terms + other.terms, self.offset + other.offset, self.cancelled + other.cancelled)

    def __truediv__(self, scale: float) -> "_Affine":
        terms = [(q, factor / scale) for q, factor in self.terms]
        return _Affine(terms, self.offset / scale, self.cancelled / scale)


def _affine(x: Value, depth: int = 2) -> _Affine | None:
    if x.constant is not None:
        return _Affine([], x.constant)
    if x.operands("broadcast") and x.source.constant is not None:
        return _Affine([], x.source.constant)
    if x.op(Dequantise) == Dequantise():
        q, scale, zero = x.operands("dequantise")
        assert scale.constant is not None and zero.constant is not None
        offset = -zero.constant.astype(np.float32) * scale.constant
        return _Affine([(q, scale.constant)], offset, float(np.abs(offset).max()))
    parts = [_affine(term, depth - 1) for term in x.operands("add")] if depth else []
    return parts[0] + parts[1] if parts and parts[0] and parts[1] else None


def _unclipped(x: Value) -> tuple[Value, float, float]:
    """What x is before any ReLU or Clip, and their bounds."""
    low = -math.inf
    high = math.inf
    if (operands := x.operands("min")) and (bound := number(operands[1])) is not None:
        x = operands[0]
        high = bound
    if (operands := x.operands("max")) and (bound := number(operands[1])) is not None:
        x = operands[0]
        low = bound
    return x, low, high


def join_scales(y: Value, x: Value, scale: Value, zero: Value) -> Value | None:
    """quantise(dequantise(a) + dequantise(b) + bias)  ->  round(a * f + b * g + h), with the scales joined"""
    assert y.op(Quantise)
    step = number(scale)
    centre = number(zero)
    inner, low, high = _unclipped(x)
    affine = _affine(inner)
    if not affine or not affine.terms or not step or centre is None or y.dtype.bits > 16 or step < 0:
        return None
    with np.errstate(all="ignore"):
        affine = affine / step
        low, high = np.clip(np.rint(np.array([low, high], np.float32) / step) + centre, y.dtype.lowest, y.dtype.highest)
    factors = [affine.offset, *(factor for _, factor in affine.terms)]
    if not low <= high or not all((np.abs(factor) < _LARGEST_FACTOR).all() for factor in factors):
        return None
    if affine.cancelled > _MOST_CANCELLED:
        return None
    # Only an even part of the zero point may be added before rounding, or halves would go the other way.
    odd = int(centre) % 2
    total = _data(affine.offset + (centre - odd), F32)
    for q, factor in affine.terms:
        total = ops.cast(q, F32) * _data(factor, F32) + total
    clipped = ops.minimum(ops.maximum(total, float(low) - odd), float(high) - odd)
    return ops.broadcast_to(ops.cast(ops.bitcast(clipped + _ROUNDER, I32) + odd, y.dtype), y.shape)


def _data(array: Array, dtype: DType) -> Value:
    return ops.emit(Constant(np.asarray(array, dtype.numpy), is_data=True))


def _scales_as_data(graph: Graph) -> None:
    """Those of the ops that are left, and the zero points that bytes are padded with."""
    for node in graph.prune():
        is_padding = node.op.name == "pad" and node.output.dtype.bits == 8 and node.output.dtype.is_integer
        if isinstance(node.op, Quantise | Dequantise) or is_padding:
            for position, x in enumerate(node.inputs[1:], 1):
                if (op := x.op(Constant)) and op.array.any():
                    with ops.building(graph, node.origins):
                        node.inputs[position] = ops.emit(replace(op, is_data=True))
    graph.prune()


def run_in_integers(graph: Graph) -> None:
    if graph.may_hold(Dequantise):
        products = [Rule(multiply_bytes, ("contract",)), Rule(convolve_bytes, ("conv",))]
        rewrite(graph, [*products, merge_reshapes])
        rewrite(graph, [Rule(join_scales, ("quantise",))])
        for region in graph.with_regions():
            _scales_as_data(region)
