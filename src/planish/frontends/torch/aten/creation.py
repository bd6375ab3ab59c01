"""Tensors made from numbers, and numbers read from tensors."""

from typing import Any

import torch

from planish import operators as ops
from planish.base.dtypes import BOOL, F64, I64
from planish.frontends.torch.arithmetic import typed
from planish.frontends.torch.registry import Call, converter
from planish.ir.graph import Value
from planish.operators.library import random
from planish.operators.library.selection import arange
from planish.symbolic import Size


@converter("full")
def full(call: Call, shape: list[Size], value: Any) -> Value:
    return ops.full(shape, typed(value, call.dtype), call.dtype)


@converter("full_like fill")
def full_like(call: Call, x: Value, value: Any) -> Value:
    return full(call, list(x.shape), value)


@converter("empty.memory_format empty_strided empty_permuted")
def empty(call: Call, shape: list[Size], layout: Any = None) -> Value:
    return full(call, shape, 0)


@converter("scalar_tensor")
def scalar_tensor(call: Call, value: Any) -> Value:
    return typed(value, call.dtype)


@converter("arange")
def counted(call: Call, *bounds: Any) -> Value:
    """Its overloads take (stop), (start, stop) or (start, stop, step)."""
    start, stop = (0, bounds[0]) if len(bounds) == 1 else bounds[:2]
    step = bounds[2] if len(bounds) == 3 else 1
    dtype = F64 if any(isinstance(x, float | Value) for x in bounds) else I64
    return arange(*(typed(x, dtype) for x in (start, stop, step)))


@converter("rand.default randn.default rand_like.default randn_like.default")
def drawn(call: Call, like: Any) -> Value:
    draw = random.normal if call.name.startswith("randn") else random.uniform
    return draw(like.shape if isinstance(like, Value) else like, call.dtype)


@converter("randint.default randint.low")
def random_integers(call: Call, *arguments: Any) -> Value:
    low = arguments[0] if len(arguments) == 3 else 0
    high, shape = arguments[-2:]
    bits = ops.cast(ops.elementwise("shr", random.random_bits(shape), 1), I64)
    return ops.elementwise("rem", bits, high - low) + low


@converter("randperm.default")
def permutation(call: Call, count: Size) -> Value:
    return ops.argsort(random.random_bits([count]), 0)


@converter("bernoulli.default bernoulli.p")
def bernoulli(call: Call, x: Value, chance: float | None = None, *, generator: None = None) -> Value:
    return random.bernoulli(x if chance is None else ops.full(x.shape, chance, F64))


@converter("multinomial")
def multinomial(call: Call, weights: Value, count: Size, replacement: bool, *, generator: None) -> Value:
    if replacement or count == 1:
        return random.categorical(weights, count)
    waits = -ops.elementwise("log", random.uniform(weights.shape, weights.dtype.compute)) / ops.widen(weights)
    return ops.argsort(waits, -1, count)


@converter("native_dropout")
def dropout(call: Call, x: Value, chance: float, train: bool | None) -> list[Value]:
    if train is False:
        return [x, ops.full(x.shape, True, BOOL)]
    kept = random.uniform(x.shape, x.dtype.compute) >= chance
    return [call.wide(x) * call.wide(kept) * (0 if chance == 1 else 1 / (1 - chance)), kept]


@converter("_local_scalar_dense item")
def item(call: Call, x: Value) -> Any:
    x = ops.reshape(x, ())
    return ops.cast(x, F64) if x.dtype.is_float else ops.read_size(x, at_least_zero=x.dtype is BOOL)


@converter("sym_size.int", takes_complex=True)
def extent(call: Call, x: Value, axis: int) -> Size:
    return x.shape[axis % call.examples[0].ndim]


@converter("sym_numel")
def count(call: Call, x: Value) -> Size:
    return x.size


@converter("_assert_scalar _assert_async")
def assertion(call: Call, holds: Any, message: str = "an assertion failed") -> None:
    holds = ops.read_size(ops.cast(holds, BOOL), at_least_zero=True) if isinstance(holds, Value) else holds
    ops.require(holds - 1, ops.escaped(message))


@converter("sym_constrain_range sym_constrain_range_for_size")
def constrain(call: Call, size: Size, *, min: int | None, max: int | None) -> None:
    message = f"the size {{}} lies outside the range {min} to {max}"
    if min is not None and min > 2:  # PyTorch gives most sizes the range from 2, and lets 0 and 1 through
        ops.require(size - min, message, size)
    if max is not None:
        ops.require(max - size, message, size)


@converter("_assert_tensor_metadata", takes_complex=True)
def traced_metadata(call: Call, x: Value, *stated: torch.dtype) -> None:
    """The types of the inputs already settle this."""
