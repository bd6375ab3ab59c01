"""Arithmetic on two tensors."""

from collections.abc import Callable
from functools import reduce

from planish import operators as ops
from planish.base.dtypes import I8, I16, I32
from planish.frontends.tflite.quantisation import activate, centred, fused_bounds, requantised, saturated
from planish.frontends.tflite.registry import Operation, converter
from planish.ir.graph import Value
from planish.operators.library import arithmetic, fixed_point
from planish.operators.library.fixed_point import Multiplier


def _on_one_scale(op: Operation, a: Value, b: Value, headroom: int) -> tuple[Value, Value, float]:
    """Both operands in i32, and the size of their steps. `headroom` is in bits."""
    common = 2 * float(max(op.input(0).scale, op.input(1).scale))
    a, b = (
        Multiplier.of(float(tensor.scale) / common).times(centred(x, tensor) * (1 << headroom))
        for x, tensor in ((a, op.input(0)), (b, op.input(1)))
    )
    return a, b, common / (1 << headroom)


@converter("ADD", "SUB")
def add(op: Operation, a: Value, b: Value) -> Value:
    function = op.kind.lower()
    if not op.output.is_quantised:
        return activate(op, ops.elementwise(function, a, b))
    a, b, step = _on_one_scale(op, a, b, 15 if a.dtype is I16 else 20)
    return requantised(ops.elementwise(function, a, b), step / float(op.output.scale), op.output, fused_bounds(op))


@converter("ADD_N")
def add_n(op: Operation, *terms: Value) -> Value:
    if op.input().is_quantised:
        raise op.unsupported_types()
    return reduce(lambda a, b: a + b, terms)


@converter("MUL")
def multiply(op: Operation, a: Value, b: Value) -> Value:
    if not op.output.is_quantised:
        return activate(op, a * b)
    factor = float(op.input(0).scale) * float(op.input(1).scale) / float(op.output.scale)
    return requantised(centred(a, op.input(0)) * centred(b, op.input(1)), factor, op.output, fused_bounds(op))


@converter("DIV")
def divide(op: Operation, a: Value, b: Value) -> Value:
    if not op.output.is_quantised:
        return activate(op, a / b)
    a = centred(a, op.input(0))
    b = centred(b, op.input(1))
    a = ops.where(b < 0, -a, a)
    inverse, shift = fixed_point.reciprocal(ops.maximum(ops.elementwise("abs", b), 1), 31)
    headroom = fixed_point.normalise(ops.where(a < 0, -a * 2 - 1, a * 2 + 1))[1]
    quotient = fixed_point.multiply(ops.elementwise("shl", a, headroom), inverse)
    factor = Multiplier.of(op.input(0).scale / (op.input(1).scale * op.output.scale))
    steps = fixed_point.scaled(quotient, ops.constant(factor.mantissa, I32), int(factor.exponent) - shift - headroom)
    return saturated(steps, op.output, fused_bounds(op))


@converter("SQUARED_DIFFERENCE")
def squared_difference(op: Operation, a: Value, b: Value) -> Value:
    if not op.output.is_quantised:
        return (a - b) * (a - b)
    a, b, step = _on_one_scale(op, a, b, 7 if a.dtype is I8 else 0)
    return requantised((a - b) * (a - b), step * step / float(op.output.scale), op.output)


_ON_STORED_NUMBERS: dict[str, Callable[[Value, Value], Value]] = {
    "MAXIMUM": ops.maximum,
    "MINIMUM": ops.minimum,
    "POW": ops.power,
    "FLOOR_DIV": lambda a, b: ops.elementwise("floor", a / b) if a.dtype.is_float else arithmetic.floor_divide(a, b),
    "FLOOR_MOD": ops.modulo,
    "ATAN2": arithmetic.atan2,
    "LOGICAL_AND": lambda a, b: a & b,
    "LOGICAL_OR": lambda a, b: a | b,
    "BITWISE_XOR": lambda a, b: a ^ b,
    "RIGHT_SHIFT": lambda a, b: ops.elementwise("shr", a, ops.minimum(ops.maximum(b, 0), a.dtype.bits - 1)),
}


@converter(*_ON_STORED_NUMBERS)
def on_stored_numbers(op: Operation, a: Value, b: Value) -> Value:
    if op.input().is_quantised and op.kind not in ("MAXIMUM", "MINIMUM"):
        raise op.unsupported_types()
    return _ON_STORED_NUMBERS[op.kind](a, b)


_COMPARISONS = {"EQUAL": "eq", "NOT_EQUAL": "ne", "LESS": "lt", "LESS_EQUAL": "le"}
_COMPARISONS |= {"GREATER": "lt", "GREATER_EQUAL": "le"}


@converter(*_COMPARISONS)
def compare(op: Operation, a: Value, b: Value) -> Value:
    if op.input().is_quantised:
        a, b = (
            Multiplier.of(tensor.scale).times(centred(x, tensor) * 256)
            for x, tensor in ((a, op.input(0)), (b, op.input(1)))
        )
    return ops.elementwise(_COMPARISONS[op.kind], *((b, a) if op.kind.startswith("GREATER") else (a, b)))
