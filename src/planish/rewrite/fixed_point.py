"""Cheaper forms of fixed-point arithmetic, for a processor that has no instructions for it. Every one is exact.

The general forms must not overflow on any i32. A layer's sums are far smaller, and that is what these rules use.
"""

import numpy as np

from planish import operators as ops
from planish.base.dtypes import I32, Array
from planish.ir.graph import Graph, Value
from planish.ir.types import Shape
from planish.operators.library.fixed_point import compact
from planish.operators.primitives.contractions import Contract, Conv
from planish.operators.primitives.view_ops import Transpose
from planish.rewrite.byte_sums import fit_one_rounding
from planish.rewrite.engine import Rule, rewrite
from planish.rewrite.matching import is_shared, number, same_axis

_SEARCHED = 10  # ops, back from a value. A layer's sum or a byte is never further
_ANY = 1 << 31
_ROOMY = 1 << 30


def magnitude(x: Value, depth: int = _SEARCHED) -> int:
    """No element of these integers is further from 0."""
    limit = max(-int(x.dtype.lowest), int(x.dtype.highest)) if x.dtype.is_integer else _ANY
    if x.constant is not None and x.dtype.is_integer:
        return max(-int(x.constant.min(initial=0)), int(x.constant.max(initial=0)))
    if x.node is None or x.dtype is not I32 or not depth:
        return limit
    name = x.node.op.name
    if name == "cast":
        return min(magnitude(x.source, 0), limit)
    if name in ("reshape", "transpose", "mul_q31", "shr_round", "shr_within"):
        return magnitude(x.source, depth - 1)
    if name in ("add", "sub", "mul"):
        a, b = (magnitude(operand, depth - 1) for operand in x.node.inputs)
        return min(a * b if name == "mul" else a + b, limit)
    product = x.op(Contract)
    if x.op(Conv) or (product and product.is_matmul):
        left, w = x.node.inputs
        if w.constant is not None and w.dtype.bits == 8 and left.dtype.bits <= 16:
            sums = np.abs(w.constant, dtype=np.int16).sum(-2 if product else tuple(range(2, w.rank)), np.int64)
            return min(int(sums.max(initial=0)) * magnitude(left), limit)
    return limit


def _wide(x: Value) -> Array | None:
    return None if x.constant is None else x.constant.astype(np.int64)


def round_by_adding(y: Value, x: Value, amount: Value) -> Value | None:
    """shr_round(x, s)  ->  (x + half - (x < 0)) >> s"""
    shift = _wide(amount)
    if shift is None or magnitude(x) > _ROOMY - 1:
        return None
    sign = ops.elementwise("shr_within", x, 31)
    if not shift.all():
        sign &= compact(-np.sign(shift))
    return ops.elementwise("shr_within", x + compact(1 << shift >> 1) + sign, amount)


def _unbiased(x: Value, most: int = 1) -> tuple[Value, Array]:
    """x as something, plus a constant of at most so many elements. A larger one is cheaper to add than to widen."""
    operands = x.operands("add")
    bias = _wide(operands[1]) if operands and not is_shared(x) else None
    return (x, np.zeros((), np.int64)) if bias is None or bias.size > most else (operands[0], bias)


def _high_word(x: Value, mantissa: Value, addend: Array) -> Value:
    """(x * mantissa + addend) >> 32"""
    return ops.elementwise("mul_add_high", x, mantissa, compact(addend.astype(np.int32)), compact(addend >> 32))


def round_once_before_relu(y: Value, x: Value, low: Value) -> Value | None:
    """max(shr_round(mul_q31(x + bias, m), s) + zero, zero)  ->  max((x * m + c) >> (31 + s), zero)

    The two roundings are one addition where the product is not negative, and no other shows.
    """
    rounded, zero = _unbiased(x)
    bound = number(low)
    if zero.ndim or bound is None or bound < zero or not rounded.operands("shr_round"):
        return None
    product, amount = rounded.operands("shr_round")
    if not product.operands("mul_q31") or is_shared(x, rounded, product):
        return None
    total, mantissa = product.operands("mul_q31")
    m = _wide(mantissa)
    shift = _wide(amount)
    if m is None or shift is None or magnitude(total) >= _ROOMY:
        return None
    # With a greater shift nothing is left of the product, and the zero point would not fit beside it.
    is_lost = shift > magnitude(total).bit_length()
    m = np.where(is_lost, 0, m)
    shift = np.where(is_lost, 1, shift)
    if shift.min() < 1 or (abs(int(zero)) + 1 << int(shift.max()) - 1) + magnitude(total) // 2 + 2 >= _ANY:
        return None
    total, bias = _unbiased(total, m.size)
    high = _high_word(total, compact(m), bias * m + (1 << 30) + (2 * zero + 1 << 30 + shift))
    return ops.maximum(ops.elementwise("shr_within", high, compact(shift - 1)), low)


def multiply_in_words(y: Value, x: Value, mantissa: Value) -> Value | None:
    """mul_q31(x * 2 ** n, m)  ->  x * (m >> (31 - n)) + ((x * the rest of m + half) >> (31 - n)), for a small x"""
    operands = x.operands("mul")
    factor = number(operands[1]) if operands else None
    m = _wide(mantissa)
    if m is None or not factor or not 0 < factor < _ROOMY or int(factor).bit_count() != 1 or magnitude(x) >= _ANY:
        return None
    small = operands[0]
    shift = 32 - int(factor).bit_length()
    if magnitude(small) + 1 << shift >= _ANY:
        return None
    rest = m & (1 << shift) - 1
    whole = small * compact(m >> shift)
    if not rest.any():
        return whole
    return whole + ops.elementwise("shr_within", small * compact(rest) + (1 << shift - 1), shift)


def take_high_word(y: Value, x: Value, mantissa: Value) -> Value | None:
    """mul_q31(x + bias, m)  ->  ((x + x) * m + c) >> 32"""
    m = _wide(mantissa)
    if m is None or magnitude(x) >= _ROOMY:
        return None
    x, bias = _unbiased(x, m.size)
    return _high_word(x + x, mantissa, 2 * bias * m + (1 << 31))


def join_offsets(y: Value, x: Value, offset: Value) -> Value | None:
    """(x + a) + b  ->  x + (a + b), through any views"""
    if y.dtype is not I32 or offset.constant is None:
        return None
    views: list[Value] = []
    while x.node and x.node.op.name in ("reshape", "transpose") and not is_shared(x) and len(views) < _SEARCHED:
        views.append(x)
        x = x.source
    inner = x.operands("add")
    if not inner or inner[1].constant is None or is_shared(x) or inner[0].shape != x.shape:
        return None
    first = _through(inner[1].constant, x.shape, views[::-1])
    if first is None:
        return None
    x = inner[0]
    for view in reversed(views):
        assert view.node is not None
        x = ops.emit(view.node.op, x)
    return x + ops.constant(first + offset.constant)


def _through(constant: Array, shape: Shape, views: list[Value]) -> Array | None:
    """A constant that broadcasts over `shape`, ready to broadcast over the last view. It may vary along one axis."""
    if constant.size == 1:
        return constant.reshape(())
    if constant.size not in constant.shape:
        return None
    axis: int | None = len(shape) - constant.ndim + constant.shape.index(constant.size)
    for view in views:
        assert axis is not None
        transpose = view.op(Transpose)
        axis = transpose.order.index(axis) if transpose else same_axis(shape, axis, view.shape)
        shape = view.shape
        if axis is None:
            return None
    assert axis is not None
    return constant.reshape(-1, *[1] * (len(shape) - 1 - axis))


def simplify_fixed_point(graph: Graph) -> None:
    """Each step needs the bounds that the next ones hide."""
    if not any(node.op.name == "mul_q31" for region in graph.with_regions() for node in region.nodes()):
        return
    rewrite(graph, [Rule(join_offsets, ("add",), reported=False), Rule(fit_one_rounding, ("cast",))])
    rewrite(graph, [Rule(round_once_before_relu, ("max",), reported=False)])
    rewrite(graph, [Rule(round_by_adding, ("shr_round",), reported=False)])
    rewrite(graph, [Rule(each, ("mul_q31",), reported=False) for each in (multiply_in_words, take_high_word)])


def multiply_by_halves(y: Value, x: Value, m: Value) -> Value:
    """mul_q31(x, m)  ->  four products of 16-bit halves, none of which passes 32 bits"""
    x_high, m_high = (ops.elementwise("shr", each, 16) for each in (x, m))
    x_low, m_low = (each & 0xFFFF for each in (x, m))
    middle = x_high * m_low + (ops.elementwise("shr", x_low * m_low, 16) & 0xFFFF)
    other = x_low * m_high + (middle & 0x7FFF) + (1 << 14)
    return x_high * m_high * 2 + ops.elementwise("shr", middle, 15) + ops.elementwise("shr", other, 15)


def round_by_comparing(y: Value, x: Value, amount: Value) -> Value:
    """shr_round(x, s)  ->  (x >> s) + (what is shifted out > a half)"""
    mask = ops.elementwise("shl", 1, amount) - 1
    threshold = ops.elementwise("shr", mask, 1) - ops.elementwise("shr", x, 31)
    return ops.elementwise("shr", x, amount) + ops.cast((x & mask) > threshold, I32)


IN_PLAIN_INTEGERS = [
    Rule(multiply_by_halves, ("mul_q31",), reported=False),
    Rule(round_by_comparing, ("shr_round",), reported=False),
]
"""For a target that has only the usual operations on 32 bits."""
