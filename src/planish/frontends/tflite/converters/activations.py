"""Functions of one tensor. On bytes, most of them become a table of 256 results."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, I8, I16, I32, I64, Array
from planish.frontends.tflite.quantisation import (
    Bounds,
    centred,
    quantised,
    real,
    requantised,
    rounded_steps,
    saturated,
    tabulated,
)
from planish.frontends.tflite.registry import Operation, converter
from planish.ir.graph import Value
from planish.operators.library import activations, fixed_point, interpolated
from planish.operators.library.fixed_point import Multiplier
from planish.operators.primitives.composites import Gelu

_SAME_NAME = ("ceil", "cos", "exp", "floor", "log", "neg", "round", "rsqrt", "sign", "sin", "sqrt", "tanh")
_PLAIN: dict[str, Callable[[Value], Value]] = {
    **{name.upper(): partial(ops.elementwise, name) for name in _SAME_NAME},
    "LOGISTIC": activations.sigmoid,
    "LOGICAL_NOT": lambda x: ~x,
    "SQUARE": lambda x: x * x,
    "ELU": lambda x: activations.elu(x, 1),
}
_CLIPS: dict[str, Bounds] = {"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


def _through_floats(op: Operation, function: Callable[[Value], Value], x: Value) -> Value:
    """On integers it becomes a table, as in TFLite. `function` must fold on constants."""
    source = op.input()
    if not source.is_quantised:
        return function(x)
    if op.output.dtype is not x.dtype:
        raise op.unsupported_types()
    if x.dtype is I16:
        lowest = float(op.output.scale * I16.lowest) if op.kind == "LOG" else 0  # for where the function has no value

        def sampled(places: Array) -> Array:
            found = function(ops.constant(places, F32)).constant
            assert found is not None
            return np.nan_to_num(found, nan=lowest, neginf=lowest)

        table = interpolated.table_of(sampled, float(source.scale), source.zero, float(op.output.scale))
        return ops.cast(interpolated.interpolate(table, ops.cast(x, I32)), I16)

    def on_bytes(q: Value) -> Value:
        y = function(ops.cast(centred(q, source), F32) * float(source.scale))
        return rounded_steps(y * float(1 / op.output.scale), op.output)

    return tabulated(on_bytes, x)


@converter(*_PLAIN)
def plain(op: Operation, x: Value) -> Value:
    if op.input().is_quantised:
        if op.kind in ("LOGISTIC", "TANH") and x.dtype in (I8, I16):
            return tabulated(partial(_sigmoid_of_bytes, op), x) if x.dtype is I8 else _sigmoid_of_halves(op, x)
        if op.kind == "RSQRT":
            return tabulated(partial(_inverse_root, op), x)
        if op.kind == "SQRT":
            return tabulated(partial(_root, op), x)
    return _through_floats(op, _PLAIN[op.kind], x)


def _sigmoid_of_bytes(op: Operation, x: Value) -> Value:
    integer_bits = 4
    fraction, exponent = math.frexp(float(op.input().scale) * 2 ** (31 - integer_bits))
    radius = min(math.floor((2**integer_bits - 1) * 2.0 ** (31 - integer_bits - exponent)), 256)
    steps = centred(x, op.input())
    argument = Multiplier(np.array(min(round(fraction * 2**31), fixed_point.ONE)), np.clip(exponent, -31, 30)).times(
        steps
    )
    if op.kind == "TANH":
        y = fixed_point.shift_right(fixed_point.tanh(argument, integer_bits), 24)
    else:
        y = fixed_point.shift_right(fixed_point.sigmoid(argument, integer_bits), 23) - 128
    return fixed_point.clamp(ops.where(steps <= -radius, -128, ops.where(steps >= radius, 127, y)), -128, 127, I8)


def _sigmoid_of_halves(op: Operation, x: Value) -> Value:
    scale = float(op.input().scale)
    power = round(math.log2(scale))
    if abs(math.log2(scale) - power) < 1e-3 and power in ((-12, -11) if op.kind == "TANH" else (-12,)):
        scale = 2.0**power
    multiplier = scale * 4096 * 3
    shift = 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier *= 2
        shift += 1
    argument = interpolated.in_sigmoid_steps(ops.cast(x, I32), min(int(multiplier), 65535), shift)
    return ops.cast(interpolated.tanh(argument) if op.kind == "TANH" else interpolated.sigmoid(argument), I16)


def _root(op: Operation, x: Value) -> Value:
    """TFLite rounds this one down."""
    root = ops.elementwise("sqrt", ops.cast(centred(x, op.input()), F32) * float(op.input().scale))
    return rounded_steps(ops.elementwise("floor", root / float(op.output.scale)), op.output)


def _inverse_root(op: Operation, x: Value) -> Value:
    kept_bits = 20
    steps = centred(x, op.input())
    mantissa, shift = fixed_point.inverse_root(steps)
    root = fixed_point.scaled(ops.constant(1, I32), mantissa, kept_bits - shift)
    factor = 1 / (math.sqrt(op.input().scale) * float(op.output.scale)) / 2**kept_bits
    return ops.where(steps <= 0, op.output.dtype.highest, requantised(root, factor, op.output))


@converter("GELU")
def gelu(op: Operation, x: Value) -> Value:
    composite = Gelu(bool(op.get("approximate")))
    if op.input().is_quantised:
        return _through_floats(op, composite.expand, x)  # a composite does not fold
    return ops.gelu(x, approximate=bool(op.get("approximate")))


def _ratio(op: Operation) -> float:
    """Of the input's scale to the output's."""
    return float(op.input().scale) / float(op.output.scale)


@converter(*_CLIPS)
def relu(op: Operation, x: Value) -> Value:
    if not op.input().is_quantised:
        return activations.clip(x, *_CLIPS[op.kind])
    steps = centred(x, op.input())
    return saturated(steps if _ratio(op) == 1 else Multiplier.of(_ratio(op)).times(steps), op.output, _CLIPS[op.kind])


@converter("ABS")
def absolute(op: Operation, x: Value) -> Value:
    if not op.input().is_quantised:
        return ops.elementwise("abs", x)
    return requantised(ops.elementwise("abs", centred(x, op.input())), _ratio(op), op.output)


@converter("LEAKY_RELU")
def leaky_relu(op: Operation, x: Value) -> Value:
    if not op.input().is_quantised:
        return activations.leaky_relu(x, op["alpha"])
    steps = centred(x, op.input())
    scale = float(op.input().scale)
    result_scale = float(op.output.scale)
    below = Multiplier.of(scale * abs(op["alpha"]) / result_scale).times(steps)
    below = -below if op["alpha"] < 0 else below
    return saturated(ops.where(steps >= 0, Multiplier.of(scale / result_scale).times(steps), below), op.output)


@converter("PRELU")
def prelu(op: Operation, x: Value, slope: Value) -> Value:
    if not op.input().is_quantised:
        return activations.leaky_relu(x, slope)
    steps = centred(x, op.input())
    scale, slope_scale, result_scale = (float(each.scale) for each in (op.input(0), op.input(1), op.output))
    below = Multiplier.of(scale * slope_scale / result_scale).times(steps * centred(slope, op.input(1)))
    return saturated(ops.where(steps >= 0, Multiplier.of(scale / result_scale).times(steps), below), op.output)


@converter("HARD_SWISH")
def hard_swish(op: Operation, x: Value) -> Value:
    if op.input().is_quantised and x.dtype.bits == 8:
        return tabulated(partial(_hard_swish_of_bytes, op), x)
    return _through_floats(op, lambda y: y * activations.clip(y + 3, 0, 6) / 6, x)


def _hard_swish_of_bytes(op: Operation, x: Value) -> Value:
    """TFLite does this in 16-bit fixed point."""
    fine = centred(x, op.input()) * 128
    fine_scale = op.input().scale / np.float32(128)

    def split(factor: np.float32) -> tuple[int, int]:
        found = Multiplier.of(factor)
        return min(int(found.mantissa) + (1 << 15) >> 16, 32767), int(found.exponent)

    def times(y: Value, mantissa: int) -> Value:
        return ops.elementwise("shr", y * mantissa + (1 << 14), 15)

    def doubled(y: Value, count: int) -> Value:
        return fixed_point.clamp(ops.cast(y, I64) * (1 << count), -32768, 32767, I32)

    mantissa, exponent = split(fine_scale / np.float32(3 / 32768))
    if exponent > 0:
        ramp = doubled(times(doubled(fine, exponent - 1), mantissa), 1)
    else:
        ramp = fixed_point.shift_right(times(fine, mantissa), -exponent)
    mantissa, exponent = split(fine_scale / op.output.scale)
    if exponent > 0:
        raise op.unsupported_types()
    product = ops.elementwise("shr", ramp + (1 << 15), 1) * times(fine, mantissa) / (1 << 15)
    return saturated(fixed_point.shift_right(product, -exponent), op.output)


@converter("SOFTMAX")
def softmax(op: Operation, x: Value) -> Value:
    if not op.input().is_quantised:
        return ops.softmax(x if op["beta"] == 1 else x * op["beta"], -1)
    scale = op["beta"] * float(op.input().scale)
    if not op.output.is_quantised or not 0 < scale < math.inf:
        raise op.unsupported_types()
    if x.dtype is I16:
        return ops.cast(interpolated.softmax(ops.cast(x, I32), scale), I16)
    return fixed_point.softmax(x, scale, op.output.dtype)


@converter("LOG_SOFTMAX")
def log_softmax(op: Operation, x: Value) -> Value:
    if not op.input().is_quantised:
        return ops.log_softmax(x, -1)
    return quantised(ops.log_softmax(real(x, op.input()), -1), op.output)


@converter("QUANTIZE")
def quantize(op: Operation, x: Value) -> Value:
    if x.dtype.is_float:
        return quantised(x, op.output)
    steps = centred(x, op.input())
    return saturated(steps, op.output) if _ratio(op) == 1 else requantised(steps, _ratio(op), op.output)


@converter("DEQUANTIZE")
def dequantize(op: Operation, x: Value) -> Value:
    return real(x, op.input())


@converter("CAST")
def cast(op: Operation, x: Value) -> Value:
    return ops.rounding_cast(x, op.output.dtype)


@converter("BITCAST")
def bitcast(op: Operation, x: Value) -> Value:
    if x.dtype.bits != op.output.dtype.bits:
        raise op.unsupported_types()
    return ops.bitcast(x, op.output.dtype)
