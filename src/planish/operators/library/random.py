"""Random numbers, as a hash of the seed, the draw, the loops' counters and each element's position.

A draw can therefore be recomputed anywhere, and no two draws are the same expression.
"""

import math
from collections.abc import Sequence

import ml_dtypes

from planish import operators as ops
from planish.base.dtypes import F64, I32, I64, U64, DType
from planish.base.errors import ModelError
from planish.ir.graph import SEED, Graph, Value
from planish.symbolic import Size, product

_GOLDEN = 0x9E3779B97F4A7C15


def _mix(z: Value) -> Value:
    """The finaliser of splitmix64."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ ops.elementwise("shr", z, shift)) * ops.constant(multiplier, U64)
    return z ^ ops.elementwise("shr", z, 31)


def random_bits(shape: Sequence[Size], seed: int | None = None) -> Value:
    """A new draw of u64s. With a `seed` of its own, it is the same in every call."""
    graph: Graph | None = ops.current()
    counters: list[Size] = [SEED if seed is None else seed, next(ops.current().serials)]
    while graph:
        if graph.iteration is not None:
            counters.append(graph.iteration)
        graph = graph.parent
    golden = ops.constant(_GOLDEN, U64)
    key = ops.constant(0, U64)
    for counter in counters:
        key = _mix(key + golden + ops.cast(ops.sizes(counter), U64))
    return ops.reshape(_mix(ops.cast(ops.iota(product(shape)), U64) * golden + key), shape)


def _fraction(bits: Value, count: int, dtype: DType) -> Value:
    """The top `count` bits, as a number in [0, 1)."""
    if not dtype.is_float:
        raise ModelError(f"random numbers are floats, not {dtype}")
    top = ops.cast(ops.elementwise("shr", bits, 64 - count), I32 if count < 32 else I64)
    return ops.cast(top, dtype.compute) * 2.0**-count


def uniform(shape: Sequence[Size], dtype: DType, seed: int | None = None) -> Value:
    """Evenly spread over [0, 1), in steps that the type holds exactly."""
    digits = ml_dtypes.finfo(dtype.numpy).nmant + 1 if dtype.is_float else 0
    return ops.cast(_fraction(random_bits(shape, seed), digits, dtype), dtype)


def normal(shape: Sequence[Size], dtype: DType, seed: int | None = None) -> Value:
    """Mean 0 and variance 1, by Box and Muller's method. It is always finite."""
    bits = random_bits(shape, seed)
    count = 53 if dtype is F64 else 31
    others = random_bits(shape, seed) if dtype is F64 else ops.elementwise("shl", bits, 32)
    radius = ops.elementwise("sqrt", ops.elementwise("log", _fraction(bits, count, dtype) + 2.0**-count) * -2)
    return ops.cast(radius * ops.elementwise("cos", _fraction(others, count, dtype) * (2 * math.pi)), dtype)


def bernoulli(probability: Value, seed: int | None = None) -> Value:
    return uniform(probability.shape, probability.dtype.compute, seed) < ops.widen(probability)


def categorical(weights: Value, count: Size, seed: int | None = None) -> Value:
    """`count` draws of a place along the last axis, with replacement, in proportion to the weights."""
    ops.require(weights.shape[-1] - 1, "cannot draw from no classes")
    totals = ops.unsqueeze(ops.cumulate("add", ops.widen(weights), -1), -2)
    whole = ops.narrow(totals, -1, totals.shape[-1] - 1, 1)
    drawn = (1 - uniform((*weights.shape[:-1], count, 1), totals.dtype, seed)) * whole
    return ops.reduce("add", ops.cast(totals < drawn, I64), -1)
