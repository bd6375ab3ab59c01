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


def unscaled_norm(magnitudes: Value, p: float, axes: Axes, *, keepdims: bool) -> Value:
    """The p-norm of elements that are not negative, by its plain formula, whose powers may overflow."""
    if p == 1:
        return reduce("add", magnitudes, axes, keepdims=keepdims)
    if p == 2:
        return elementwise("sqrt", reduce("add", magnitudes * magnitudes, axes, keepdims=keepdims))
    return power(reduce("add", power(magnitudes, float(p)), axes, keepdims=keepdims), 1 / p)


def scaled_norm(x: Value, p: float, axes: Axes) -> tuple[Value, Value]:
    """The p-norm as two factors in the compute type, neither of which overflows or underflows. The axes stay."""
    if p <= 0:
        raise ModelError(f"the order of a norm cannot be {p}")
    magnitude = elementwise("abs", widen(x))
    largest = _finite_or(reduce("max", magnitude, axes, keepdims=True), 1)
    scale = where(equal(largest, 0), 1, largest)
    part = magnitude / scale
    return scale, unscaled_norm(part, p, axes, keepdims=True)


def norm(x: Value, p: float, axes: Axes = None, *, keepdims: bool = False) -> Value:
    """The p-norm. It overflows only where the result does."""
    scale, rest = scaled_norm(x, p, axes)
    found = cast(scale * rest, x.dtype)
    return found if keepdims else squeeze(found, normalise_axes(axes, x.rank))
