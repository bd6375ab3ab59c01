"""Activation functions. They compute in the type of x, so a caller widens 16-bit floats to have them rounded once."""

from planish.ir.graph import Value
from planish.operators.primitives.pointwise import elementwise, maximum, minimum, where

Number = Value | float


def clip(x: Value, low: Number | None, high: Number | None) -> Value:
    """None stands for no limit. Where the limits cross, `high` wins."""
    if low is not None:
        x = maximum(x, low)
    if high is not None:
        x = minimum(x, high)
    return x


def relu(x: Value) -> Value:
    return maximum(x, 0)


def leaky_relu(x: Value, slope: Number) -> Value:
    return where(x < 0, x * slope, x)


def thresholded_relu(x: Value, threshold: Number) -> Value:
    return where(x > threshold, x, 0)


def elu(x: Value, alpha: float, input_scale: float = 1) -> Value:
    """Below 0, alpha * (exp(x * input_scale) - 1)."""
    return where(x < 0, elementwise("expm1", _scaled(x, input_scale)) * alpha, x)


def celu(x: Value, alpha: float) -> Value:
    """Below 0, alpha * (exp(x / alpha) - 1)."""
    return where(x < 0, elementwise("expm1", x / alpha) * alpha, x)


def sigmoid(x: Value) -> Value:
    return elementwise("sigmoid", x)


def tanh(x: Value) -> Value:
    return elementwise("tanh", x)


def hard_sigmoid(x: Value, slope: float, offset: float) -> Value:
    return clip(x * slope + offset, 0, 1)


def swish(x: Value, sharpness: float = 1) -> Value:
    """x * sigmoid(x * sharpness). With a sharpness of 1 it is SiLU."""
    return x * sigmoid(_scaled(x, sharpness))


def softplus(x: Value) -> Value:
    """log(1 + exp(x)), in a form that neither overflows nor loses small results."""
    return maximum(x, 0) + elementwise("log1p", elementwise("exp", -elementwise("abs", x)))


def softsign(x: Value) -> Value:
    return x / (elementwise("abs", x) + 1)


def _scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor
