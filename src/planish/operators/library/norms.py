"""Norms, and sums of exponentials."""

from planish.base.errors import ModelError
from planish.ir.graph import Value
from planish.operators.primitives.pointwise import cast, elementwise, equal, power, where, widen
from planish.operators.primitives.reductions import Axes, reduce
from planish.operators.primitives.views import normalise_axes, squeeze


def _finite_or(x: Value, otherwise: float) -> Value:
    return where(elementwise("abs", x) < x.dtype.highest, x, otherwise)


def log_sum_exp(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    shift = _finite_or(reduce("max", widen(x), axes, keepdims=True), 0)  # keeps exp from overflowing
    total = reduce("add", elementwise("exp", widen(x) - shift), axes, keepdims=True)
    found = cast(elementwise("log", total) + shift, x.dtype)
    return found if keepdims else squeeze(found, normalise_axes(axes, x.rank))


def scaled_norm(x: Value, p: float, axes: Axes) -> tuple[Value, Value]:
    """The p-norm as two factors in the compute type, neither of which overflows or underflows. The axes stay."""
    if p <= 0:
        raise ModelError(f"the order of a norm cannot be {p}")
    magnitude = elementwise("abs", widen(x))
    largest = _finite_or(reduce("max", magnitude, axes, keepdims=True), 1)
    scale = where(equal(largest, 0), 1, largest)
    part = magnitude / scale
    total = reduce("add", part if p == 1 else part * part if p == 2 else power(part, float(p)), axes, keepdims=True)
    return scale, total if p == 1 else elementwise("sqrt", total) if p == 2 else power(total, 1 / p)


def norm(x: Value, p: float, axes: Axes = None, *, keepdims: bool = False) -> Value:
    scale, rest = scaled_norm(x, p, axes)
    found = cast(scale * rest, x.dtype)
    return found if keepdims else squeeze(found, normalise_axes(axes, x.rank))
