"""Reductions, and normalisations."""

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, I8
from planish.base.errors import ModelError
from planish.frontends.tflite.converters.shapes import number
from planish.frontends.tflite.quantisation import centred, saturated
from planish.frontends.tflite.registry import Operation, converter
from planish.ir.graph import Value
from planish.operators.library import fixed_point
from planish.operators.library.fixed_point import Multiplier
from planish.operators.library.pooling import Pool

_COMBINED = {"SUM": "add", "MEAN": "add", "REDUCE_PROD": "mul", "REDUCE_MAX": "max", "REDUCE_MIN": "min"}
_COMBINED |= {"REDUCE_ANY": "max", "REDUCE_ALL": "min"}


@converter(*_COMBINED)
def reduce(op: Operation, x: Value, listed: Value) -> Value:
    axes = sorted({ops.normalise_axis(axis, x.rank) for axis in ops.static_values(listed, "the axes") if x.rank})
    combine = _COMBINED[op.kind]
    keepdims = bool(op.get("keep_dims"))
    if op.input().is_quantised and combine in ("add", "mul"):
        if combine == "mul":
            raise op.unsupported_types()
        return _sum_of_integers(op, x, axes, keepdims)
    if op.kind == "MEAN" and x.dtype.is_float:
        return ops.mean(x, axes, keepdims=keepdims)
    total = ops.reduce(combine, x, axes, keepdims=keepdims)
    return total / ops.count_of(x, axes) if op.kind == "MEAN" else total


def _sum_of_integers(op: Operation, x: Value, axes: list[int], keepdims: bool) -> Value:
    factor = Multiplier.of(float(op.input().scale) / float(op.output.scale))
    if op.kind == "MEAN":
        count = max(ops.static_size(ops.count_of(x, axes), "the rounding of a quantised mean"), 1)
        shift = min(count.bit_length() - 1, 32, 31 + int(factor.exponent))
        factor = Multiplier(np.array((int(factor.mantissa) << shift) // count), factor.exponent - shift)
    total = ops.reduce("add", centred(x, op.input()), axes, keepdims=keepdims)
    return saturated(factor.times(total), op.output)


@converter("ARG_MAX", "ARG_MIN")
def arg_extreme(op: Operation, x: Value, axis: Value) -> Value:
    return ops.cast(ops.arg_extreme(op.kind[4:].lower(), x, number(axis, "the axis")), op.output.dtype)


@converter("CUMSUM")
def cumulative_sum(op: Operation, x: Value, axis: Value) -> Value:
    if op.input().is_quantised:
        raise op.unsupported_types()
    return ops.running("add", x, number(axis, "the axis"), exclusive=op.get("exclusive"), reverse=op.get("reverse"))


@converter("L2_NORMALIZATION")
def l2_normalisation(op: Operation, x: Value) -> Value:
    op.refuse("fused_activation_function")
    if x.dtype is F32:
        return x / ops.maximum(ops.elementwise("sqrt", ops.reduce("add", x * x, -1, keepdims=True)), 1e-6)
    if x.dtype.bits != 8:
        raise op.unsupported_types()
    steps = centred(x, op.input())
    mantissa, shift = fixed_point.inverse_root(ops.reduce("add", steps * steps, -1, keepdims=True))
    if x.dtype is I8:
        return saturated(fixed_point.scaled(steps, mantissa, 7 - shift), op.output)
    return saturated(fixed_point.scaled(steps * 128, mantissa, -shift), op.output)


@converter("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalisation(op: Operation, x: Value) -> Value:
    radius = op["radius"]
    if radius < 0:
        raise ModelError(f"the radius is {radius}, but cannot be negative")
    neighbours = Pool([2 * radius + 1], [1], [1], [(radius, radius)]).windows(x * x, 0)
    return x * ops.power(ops.reduce("add", neighbours, -1) * op["alpha"] + op["bias"], -op["beta"])
