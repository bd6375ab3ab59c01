"""Linear quantisation, in which an integer q stands for (q - zero) * scale."""

from dataclasses import dataclass

import numpy as np

from planish.base.dtypes import F32, F64, I32, DType
from planish.base.errors import ModelError
from planish.ir.graph import Kind, Op, Value
from planish.ir.types import TensorType
from planish.operators.primitives.build import constant, emit
from planish.operators.primitives.pointwise import cast, common_shape, elementwise, widen
from planish.operators.primitives.view_ops import replaced
from planish.operators.primitives.views import match_shape, normalise_axis, reindex, reshape
from planish.symbolic import ceil_div


def named(x: Value, role: str) -> str:
    """What an error about its shape calls a tensor. Braces are doubled, since sizes are put into the message."""
    name = x.name.replace("{", "{{").replace("}", "}}")
    return f"{role} '{name}'" if name else role


def spread_over(parameter: Value, x: Value, axis: int, block: int = 0) -> Value:
    """A scale or zero point for the whole of x, for each place along an axis, or for each block of them."""
    if block < 0:
        raise ModelError(f"{named(parameter, 'the scale').format()}: the block_size is {block}, but cannot be negative")
    if parameter.size == 1 and (not block or parameter.rank < 2):
        return reshape(parameter, ())
    axis = normalise_axis(axis, x.rank)
    if not block:
        parameter = match_shape(parameter, (x.shape[axis],), named(parameter, "the scale or zero point"))
        return reshape(parameter, (x.shape[axis], *(1,) * (x.rank - 1 - axis)))
    blocks = replaced(x.shape, axis, ceil_div(x.shape[axis], block))
    parameter = match_shape(parameter, blocks, named(parameter, "the scale or zero point"))
    return reindex(parameter, x.shape, lambda *at: replaced(at, axis, at[axis] // block))


@dataclass(frozen=True)
class Quantise(Op):
    """saturate(x / scale, zero). It stays whole while the graph is rewritten. Its parameters are constants."""

    dtype: DType
    kind = Kind.COMPOSITE

    def infer(self, x: TensorType, scale: TensorType, zero: TensorType) -> TensorType:
        return TensorType(self.dtype, common_shape(x.shape, scale.shape, zero.shape))

    def expand(self, x: Value, scale: Value, zero: Value) -> Value:
        return saturate(x / scale, zero, self.dtype)


@dataclass(frozen=True)
class Dequantise(Op):
    """(q - zero) * scale in f32. It stays whole while the graph is rewritten. Its parameters are constants.

    They broadcast; or, with a `block`, they have one element for so many along `axis`.
    """

    block: int = 0
    axis: int = 0
    kind = Kind.COMPOSITE

    def infer(self, q: TensorType, scale: TensorType, zero: TensorType) -> TensorType:
        return TensorType(F32, q.shape)

    def expand(self, q: Value, scale: Value, zero: Value) -> Value:
        if self.block:
            scale, zero = (_by_element(parameter, q, self.axis, self.block) for parameter in (scale, zero))
        return _centred_and_scaled(q, scale, zero, F32)


def _by_element(parameter: Value, x: Value, axis: int, block: int) -> Value:
    if parameter.constant is None or x.constant is None or not parameter.rank:
        return spread_over(parameter, x, axis, block)
    return constant(parameter.constant.take(np.arange(x.constant.shape[axis]) // block, axis))  # so that it folds


def saturate(x: Value, zero: Value | None, dtype: DType) -> Value:
    """Rounds halves to even and adds the zero point. The cast stops at the ends of the range."""
    rounded = widen(elementwise("round", x))
    return cast(rounded if zero is None or is_zero(zero) else rounded + cast(zero, rounded.dtype), dtype)


def _centred_and_scaled(q: Value, scale: Value, zero: Value | None, dtype: DType) -> Value:
    centred = q if zero is None or is_zero(zero) else cast(q, I32) - cast(zero, I32)
    return cast(centred, dtype) * cast(scale, dtype)


def _constant_parameters(scale: Value, zero: Value | None) -> tuple[Value, Value] | None:
    """The scale in f32 and the zero point in i32, if they are constants."""
    zero = constant(0, I32) if zero is None or is_zero(zero) else zero
    if scale.constant is None or zero.constant is None or scale.dtype is F64 or zero.dtype.bits > 32:
        return None
    return cast(scale, F32), cast(zero, I32)


def _broadcasts_over(x: Value, *parameters: Value) -> bool:
    pairs = (pair for parameter in parameters for pair in zip(reversed(parameter.shape), reversed(x.shape)))
    return all(parameter.rank <= x.rank for parameter in parameters) and all(n in (1, m) for n, m in pairs)


def quantise(x: Value, scale: Value, zero: Value | None, dtype: DType) -> Value:
    """The integers of this type that stand for x. The scale and the zero point broadcast."""
    parameters = _constant_parameters(scale, zero)
    if parameters and _broadcasts_over(x, *parameters) and x.constant is None and x.dtype.compute is F32:
        return emit(Quantise(dtype), widen(x), *parameters)
    return saturate(cast(x, scale.dtype) / scale, zero, dtype)


def dequantise(q: Value, scale: Value, zero: Value | None = None, dtype: DType | None = None) -> Value:
    """What q stands for, in `dtype` or else the scale's type. The scale and the zero point broadcast."""
    dtype = dtype or scale.dtype
    parameters = _constant_parameters(scale, zero)
    is_bias = q.constant is not None and q.rank < 2  # it folds at once
    if parameters and _broadcasts_over(q, *parameters) and dtype is not F64 and q.dtype.is_integer and not is_bias:
        return cast(emit(Dequantise(), q, *parameters), dtype)
    return cast(_centred_and_scaled(q, scale, zero, F64 if F64 in (dtype, scale.dtype) else F32), dtype)


def dequantise_blocks(
    q: Value, scale: Value, zero: Value | None, axis: int, block: int, dtype: DType | None = None
) -> Value:
    """As `dequantise`, with parameters as `spread_over` takes them."""
    spread = spread_over(scale, q, axis, block), zero and spread_over(zero, q, axis, block)
    parameters = _constant_parameters(scale, zero)
    if block <= 0 or scale.size == 1 or q.constant is None or q.rank < 2 or not parameters or dtype is F64:
        return dequantise(q, *spread, dtype)
    op = Dequantise(block, normalise_axis(axis, q.rank))
    return cast(emit(op, q, *parameters), dtype or scale.dtype)


def is_zero(zero: Value) -> bool:
    return zero.constant is not None and not zero.constant.any()
