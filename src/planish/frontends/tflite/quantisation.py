"""What converters share: moving between a tensor's integers and what they stand for, and fused activations."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, I8, I32
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.tflite.registry import Operation
from planish.frontends.tflite.structure import Tensor
from planish.ir.graph import Value
from planish.operators.library import fixed_point
from planish.operators.library.activations import clip
from planish.operators.library.fixed_point import Multiplier
from planish.operators.primitives.quantisation import dequantise

Bounds = tuple[float | None, float | None]
UNBOUNDED: Bounds = (None, None)
_FUSED: dict[int, Bounds] = {0: UNBOUNDED, 1: (0, None), 2: (-1, 1), 3: (0, 6)}


def fused_bounds(op: Operation) -> Bounds:
    """Those of the activation that is fused into an operator."""
    code = op.get("fused_activation_function")
    if code not in _FUSED:
        raise UnsupportedError(f"the fused activation number {code} is not supported")
    return _FUSED[code]


def activate(op: Operation, y: Value) -> Value:
    """Applies the fused activation to numbers that are not quantised."""
    return clip(y, *fused_bounds(op))


def centred(x: Value, tensor: Tensor) -> Value:
    """Its integers less their zero point, as i32."""
    wide = ops.cast(x, I32)
    return wide - tensor.zero if tensor.zero else wide


def saturated(steps: Value, tensor: Tensor, bounds: Bounds = UNBOUNDED) -> Value:
    """The tensor's integers for so many steps from its zero point, within its type's range and the real `bounds`."""
    if not tensor.dtype.is_integer:
        raise ModelError(f"the tensor '{tensor.name}' is {tensor.dtype}, but must hold quantised integers")
    lowest = int(tensor.dtype.lowest)
    highest = int(tensor.dtype.highest)

    def level(bound: float) -> int:
        with np.errstate(over="ignore"):
            ratio = float(np.clip(np.float32(bound) / tensor.scale, -(2**20), 2**20))
        return min(max(tensor.zero + int(math.copysign(abs(ratio) + 0.5, ratio)), lowest), highest)

    low = lowest if bounds[0] is None else level(bounds[0])
    high = highest if bounds[1] is None else level(bounds[1])
    return fixed_point.clamp(steps + tensor.zero if tensor.zero else steps, low, high, tensor.dtype)


def requantised(total: Value, factor: Any, tensor: Tensor, bounds: Bounds = UNBOUNDED) -> Value:
    """`saturated`, of an i32 or an i64 times a real factor."""
    return saturated(Multiplier.of(factor).times(total), tensor, bounds)


def round_away(x: Value) -> Value:
    """As C's `round`: halves go away from zero."""
    below_half = float(np.nextafter(np.float32(0.5), np.float32(0)))
    return ops.elementwise("trunc", x + ops.where(x < 0, ops.constant(-below_half, x.dtype), below_half))


def quantised(x: Value, tensor: Tensor) -> Value:
    """The tensor's integers that are nearest to these floats."""
    return rounded_steps(x / float(tensor.scale), tensor)


def rounded_steps(steps: Value, tensor: Tensor) -> Value:
    """As `saturated`, for floats."""
    return ops.cast(round_away(steps) + tensor.zero, tensor.dtype)


def real(x: Value, tensor: Tensor) -> Value:
    """What a tensor stands for, in f32."""
    if x.dtype.is_float:
        return ops.cast(x, F32)
    if tensor.scales.size <= 1:
        return dequantise(x, ops.constant(tensor.scale), ops.constant(tensor.zero, I32))
    axis = tensor.quantised_axis if 0 <= tensor.quantised_axis < x.rank else 0
    scales, zeros = tensor.by_channel(axis)
    shape = (-1, *[1] * (x.rank - 1 - axis))
    return dequantise(x, ops.constant(scales.reshape(shape)), fixed_point.compact(zeros.reshape(shape)))


def quantised_by_range(x: Value, axes: Sequence[int], *, is_asymmetric: bool) -> tuple[Value, Value, Value]:
    """Bytes that cover the range of x along these axes, their scale, and their zero point in i32."""
    if not is_asymmetric:
        largest = ops.reduce("max", ops.elementwise("abs", x), axes, keepdims=True)
        largest = ops.where(ops.equal(largest, 0), 127, largest)
        return ops.cast(round_away(x * (127 / largest)), I8), largest / 127, ops.constant(0, I32)
    low = ops.minimum(ops.reduce("min", x, axes, keepdims=True), 0)
    high = ops.maximum(ops.reduce("max", x, axes, keepdims=True), 0)
    scale = ops.where(ops.equal(low, high), 1, (high - low) / 255)
    zero = ops.cast(round_away(-128 - low / scale), I8)
    return ops.cast(round_away(x * (1 / scale) + ops.cast(zero, F32)), I8), scale, ops.cast(zero, I32)


def tabulated(function: Callable[[Value], Value], x: Value) -> Value:
    """function(x). For bytes it is computed while compiling, for each of the 256."""
    if x.dtype.bits != 8:
        return function(x)
    return fixed_point.look_up(function(fixed_point.every_byte(x.dtype)), x)
