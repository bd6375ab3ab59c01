"""Recognises normalisation, softmax and GELU in the pieces that exporters ship."""

import math

import ml_dtypes
import numpy as np
from numpy.polynomial import polynomial

from planish import operators as ops
from planish.base.dtypes import Array
from planish.ir.graph import Value
from planish.operators.primitives.composites import Mean
from planish.operators.primitives.reductions import Reduce
from planish.rewrite.engine import Declined, Outcome, rule
from planish.rewrite.matching import is_shared, number, other_operand

_SHARED = Declined("a value inside the pattern is needed elsewhere")


@rule("div", "mul", commutative=True)
def recognise_normalisation(y: Value, centred: Value, spread: Value) -> Outcome:
    """(x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon)  ->  normalise(x)"""
    divides = y.operands("div") == [centred, spread] and spread.operands("sqrt")
    multiplies = y.operands("mul") and spread.operands("rsqrt")
    if not (divides or multiplies) or not centred.operands("sub"):
        return None
    x, mean = centred.operands("sub")
    averaged = mean.op(Mean)
    terms = spread.source.operands("add")
    for variance, floor in zip(terms, reversed(terms)):
        epsilon = number(floor)
        if averaged and mean.source is x and variance.op(Mean) == averaged and epsilon is not None:
            if variance.source.operands("mul") != [centred, centred]:
                return None
            if is_shared(mean, spread, spread.source, variance, variance.source) or centred.use_count > 2:
                return _SHARED
            return ops.normalise(x, averaged.axes, epsilon)
    return None


@rule("div", "mul", commutative=True)
def recognise_softmax(y: Value, e: Value, divisor: Value) -> Outcome:
    """exp(x - max(x)) / sum(exp(x - max(x)))  ->  softmax(x)"""
    total = divisor
    if y.operands("div") != [e, divisor]:
        quotient = divisor.operands("div")
        if not y.operands("mul") or not quotient or number(quotient[0]) != 1 or is_shared(divisor):
            return None
        total = quotient[1]
    summed = total.op(Reduce)
    if summed is None or summed.combine != "add" or total.source is not e:
        return None
    if not e.operands("exp") or not e.source.operands("sub"):
        return None
    x, peak = e.source.operands("sub")
    if peak.op(Reduce) != Reduce("max", summed.axes) or peak.source is not x:
        return None
    return _SHARED if is_shared(total, peak, e.source) or e.use_count > 2 else ops.softmax(x, summed.axes)


_GELU_ARGUMENTS = {
    "erf": np.array([0, 1 / math.sqrt(2)]),
    "tanh": np.array([0, 1, 0, 0.044715]) * math.sqrt(2 / math.pi),
}


@rule("mul", commutative=True)
def recognise_gelu(y: Value, product: Value, last: Value) -> Outcome:
    """x * (1 + erf(x / sqrt 2)) / 2  ->  gelu(x), and the same for its tanh form"""
    factors = [*product.operands("mul"), last]
    unknown = [factor for factor in factors if number(factor) != 0.5]
    if len(factors) != 3 or len(unknown) != 2:
        return None
    for x, gate in (unknown, unknown[::-1]):
        curve = other_operand(gate, "add", 1)
        for name, wanted in _GELU_ARGUMENTS.items():
            if curve and curve.operands(name) and _is_polynomial(curve.source, x, wanted):
                return _SHARED if is_shared(product, gate, curve) else ops.gelu(x, approximate=name == "tanh")
    return None


def _is_polynomial(y: Value, x: Value, coefficients: Array) -> bool:
    """Whether y is this polynomial of x, but for the rounding of its constants."""
    found = _as_polynomial(y, x)
    if found is None or found.shape != coefficients.shape:
        return False
    return np.allclose(found, coefficients, rtol=2 * ml_dtypes.finfo(x.dtype.compute.numpy).eps, atol=0)


def _as_polynomial(y: Value, x: Value, depth: int = 6) -> Array | None:
    """The coefficients of y in x, lowest first."""
    if y is x or number(y) is not None:
        return np.array([0.0, 1.0] if y is x else [number(y)], np.float64)
    name = y.node.op.name if y.node else ""
    if depth == 0 or name not in ("add", "mul", "div"):
        return None
    a, b = (_as_polynomial(operand, x, depth - 1) for operand in y.operands(name))
    if a is None or b is None or (name == "div" and (len(b) > 1 or b[0] == 0)):
        return None
    if name == "div":
        return a / b[0]
    return polynomial.polyadd(a, b) if name == "add" else polynomial.polymul(a, b)
