"""Builds and evaluates the expressions of routines. Constants fold as they meet, to the bits that a run would give."""

from collections.abc import Iterable, Mapping
from itertools import count

import numpy as np

from planish.base.dtypes import BOOL, I64, Array, DType
from planish.ir import scalars
from planish.ir.imperative.routines import Variable, integer
from planish.ir.scalars import Literal, Scalar, literal
from planish.operators.primitives.pointwise import convert, evaluate_function

TRUE: Scalar = literal(True, BOOL)
FALSE: Scalar = literal(False, BOOL)


class Variables:
    """Makes variables whose names differ. A `prefix` keeps them apart from another maker's."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._serials = count()

    def __call__(self, stem: str, dtype: DType = I64) -> Scalar:
        return Variable.make(dtype, f"{self._prefix}{stem}.{next(self._serials)}")


def evaluate_apply(expression: scalars.Apply, operands: list[Array]) -> Array:
    """What a function gives for these values of its arguments. Every interpreter of scalars asks here."""
    if expression.function == "after":
        return operands[1]
    if expression.function == "cast":
        return np.asarray(convert(operands[0], expression.dtype))
    if expression.function == "bitcast":
        return operands[0].view(expression.dtype.numpy)
    return evaluate_function(expression.function, *operands)


def evaluate(parts: Iterable[Scalar], values: Mapping[Scalar, Array]) -> dict[Scalar, Array]:
    """The value of each of `parts`, which come operands first. Variables may hold whole arrays."""
    found: dict[Scalar, Array] = {}
    with np.errstate(all="ignore"):
        for part in parts:
            if isinstance(part, scalars.Apply):
                found[part] = evaluate_apply(part, [found[x] for x in part.args])
            elif isinstance(part, Literal):
                found[part] = np.asarray(part.value)
            else:
                found[part] = values[part]
    return found


def _folded(expression: Scalar) -> Scalar:
    if expression.args and all(isinstance(x, Literal) or _is_widened(x) for x in expression.args):
        return literal(evaluate(scalars.walk(expression), {})[expression], expression.dtype)
    return expression


def _is_widened(x: Scalar) -> bool:
    return scalars.applies(x, "cast") and isinstance(x.args[0], Literal)


def compute(name: str, *operands: Scalar | int | float) -> Scalar:
    """Applies one of `FUNCTIONS`. Numbers take the type of the expression beside them."""
    dtype = next((x.dtype for x in reversed(operands[name == "select" :]) if isinstance(x, Scalar)), I64)
    args = [x if isinstance(x, Scalar) else literal(x, dtype) for x in operands]
    if name == "select" and (isinstance(args[0], Literal) or args[1] is args[2]):
        return args[2 if args[0] is FALSE else 1]
    if len(args) == 2 and not dtype.is_float:
        neutral = {"add": 0, "sub": 0, "or": 0, "xor": 0, "mul": 1, "div": 1, "and": 1 if dtype is BOOL else -1}
        for same, other in (args, args[::-1])[: 1 if name in ("sub", "div") else 2]:
            if name in neutral and integer(other) == neutral[name]:
                return same
            if (name in ("mul", "and") and integer(other) == 0) or (name == "or" and other is TRUE):
                return other
    return _folded(scalars.apply(name, *args))


def cast(x: Scalar, dtype: DType) -> Scalar:
    return x if x.dtype is dtype else _folded(scalars.Apply.make(dtype, "cast", (x,)))


def bitcast(x: Scalar, dtype: DType) -> Scalar:
    return x if x.dtype is dtype else _folded(scalars.bitcast(x, dtype))


def offset_of(start: Scalar | int, index: Iterable[Scalar], strides: Iterable[Scalar | int]) -> Scalar:
    total = start if isinstance(start, Scalar) else literal(start, I64)
    for i, stride in zip(index, strides, strict=True):
        total = compute("add", total, compute("mul", i, stride))
    return total


def floor_divide(a: Scalar, b: Scalar | int) -> Scalar:
    remainder = compute("rem", a, b)
    rounded_up = compute("and", compute("ne", remainder, 0), compute("lt", compute("xor", a, b), 0))
    if (b if isinstance(b, int) else integer(b) or 0) > 0:
        rounded_up = compute("lt", remainder, 0)
    return compute("sub", compute("div", a, b), cast(rounded_up, a.dtype))


def ceil_divide(a: Scalar, b: Scalar | int) -> Scalar:
    return compute("add", floor_divide(a, b), cast(compute("ne", compute("rem", a, b), 0), a.dtype))


def modulo(a: Scalar, b: Scalar | int) -> Scalar:
    """For a positive `b`; the result is never negative."""
    remainder = compute("rem", a, b)
    return compute("select", compute("lt", remainder, 0), compute("add", remainder, b), remainder)
