"""Normalisation layers. Layer normalisation itself is in `primitives/composites.py`, since rewrites keep it whole."""

from planish.ir.graph import Value
from planish.operators.primitives.build import require
from planish.operators.primitives.composites import layer_norm, mean
from planish.operators.primitives.pointwise import as_value, cast, elementwise, widen
from planish.operators.primitives.reductions import Axes, count_of, reduce
from planish.operators.primitives.views import reshape
from planish.symbolic import Size


def variance_of(x: Value, axes: Axes, correction: Size | float = 0, *, keepdims: bool = False) -> Value:
    """In the compute type. `correction` is taken off the count that the squares are divided by: it is NumPy's ddof."""
    centred = widen(x) - mean(widen(x), axes, keepdims=True)
    squares = centred * centred
    if correction == 0:
        return mean(squares, axes, keepdims=keepdims)
    freedom = elementwise("max", as_value(count_of(x, axes), squares.dtype) - correction, 0)
    return reduce("add", squares, axes, keepdims=keepdims) / freedom


def moments(x: Value, axes: Axes) -> tuple[Value, Value]:
    """The mean and the variance, in the compute type. The axes stay."""
    return mean(widen(x), axes, keepdims=True), variance_of(x, axes, keepdims=True)


def statistics(x: Value, axes: Axes, epsilon: float) -> tuple[Value, Value]:
    """The mean that a normalisation takes off, and the reciprocal of the deviation that it multiplies by."""
    average, variance = moments(x, axes)
    return average, elementwise("rsqrt", variance + epsilon)


def inverse_rms(x: Value, axes: Axes, epsilon: float) -> Value:
    """The reciprocal of the root mean square, in the compute type. The axes stay."""
    wide = widen(x)
    return elementwise("rsqrt", mean(wide * wide, axes, keepdims=True) + epsilon)


def rms_norm(x: Value, scale: Value | None, axes: Axes, epsilon: float) -> Value:
    """The result has the compute type of x."""
    y = widen(x) * inverse_rms(x, axes, epsilon)
    return y if scale is None else y * cast(scale, y.dtype)


def per_channel(parameter: Value, x: Value) -> Value:
    """A parameter whose axes are those of x from the second on, ready to broadcast with x and in its compute type."""
    trailing = (1,) * (x.rank - 1 - parameter.rank)
    return cast(reshape(parameter, parameter.shape + trailing), x.dtype.compute)


def batch_norm(
    x: Value, scale: Value | None, bias: Value | None, average: Value, variance: Value, epsilon: float
) -> Value:
    """Normalises [batch, channels, ...] by given statistics. The result has the compute type of x."""
    centred = widen(x) - per_channel(average, x)
    deviation = elementwise("sqrt", per_channel(variance, x) + epsilon)
    gain = 1 if scale is None else per_channel(scale, x)
    y = centred * (gain / deviation)
    return y if bias is None else y + per_channel(bias, x)


def channel_norm(x: Value, scale: Value | None, bias: Value | None, axes: Axes, epsilon: float) -> Value:
    """Normalises [batch, channels, ...] along `axes` by its own statistics, with a scale and a bias by channel."""
    if scale is not None:
        scale = per_channel(scale, x)
    if bias is not None:
        bias = per_channel(bias, x)
    return layer_norm(x, scale, bias, axes=axes, epsilon=epsilon)


def instance_norm(x: Value, scale: Value | None, bias: Value | None, epsilon: float) -> Value:
    return channel_norm(x, scale, bias, range(2, x.rank), epsilon)


def split_groups(x: Value, groups: int) -> Value:
    """[batch, channels, ...] as [batch, groups, channels of a group, ...]."""
    batch, channels, *space = x.shape
    require(-(channels % groups), f"{{}} channels do not divide into {groups} groups", channels)
    return reshape(x, (batch, groups, channels // groups, *space))


def group_norm(
    x: Value, scale: Value | None, bias: Value | None, groups: int, epsilon: float, *, per_group: bool = False
) -> Value:
    """The scale and the bias have an element for each channel, or with `per_group` for each group."""
    grouped = split_groups(x, groups)
    shape = (groups,) if per_group else grouped.shape[1:3]
    if scale is not None:
        scale = reshape(scale, shape)
    if bias is not None:
        bias = reshape(bias, shape)
    return reshape(instance_norm(grouped, scale, bias, epsilon), x.shape)
