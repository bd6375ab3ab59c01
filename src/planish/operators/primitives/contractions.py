"""Sums of products: matrix products, einsum and convolution."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product as combinations
from typing import Any

import numpy as np

from planish.base.dtypes import BOOL, F64, I64, Array, DType
from planish.base.errors import ModelError
from planish.ir import loops, scalars
from planish.ir.graph import Kind, Node, Op, Value
from planish.ir.scalars import Scalar
from planish.ir.types import Index, Shape, TensorType, axes_in, axis, loop_index
from planish.operators.primitives.build import emit, escaped, require, require_equal
from planish.operators.primitives.pointwise import cast, convert
from planish.operators.primitives.view_ops import replaced
from planish.operators.primitives.views import (
    align,
    assume_shape,
    full,
    match_shape,
    pad,
    reshape,
    simplest,
    squeeze,
    unsqueeze,
    with_rank,
)
from planish.symbolic import Size, maximum, product

Labels = tuple[int, ...]


class Product(Op):
    """The operands may be narrower than the result, as when 8-bit integers are summed in 32 bits."""

    kind = Kind.CONTRACTION
    dtype: DType

    def widened(self, x: Array) -> Array:
        return convert(x, F64 if self.dtype.is_float else I64)

    def element(self, node: Node, index: Index) -> Scalar:
        return scalars.cast(scalars.result(self.dtype.compute), self.dtype)

    def reads_per_element(self, node: Node, operand: Value) -> tuple[Size, Size]:
        return 1, 1  # each operand is staged once


@dataclass(frozen=True)
class Contract(Product):
    """A two-operand einsum. Both operands have every summed label; an axis of size 1 broadcasts."""

    left: Labels
    right: Labels
    result: Labels
    dtype: DType

    def extents(self, left: Shape, right: Shape) -> dict[int, Size]:
        pairs = [*zip(self.left, left), *zip(self.right, right)]
        return {label: 1 for label, _ in pairs} | {label: extent for label, extent in pairs if extent != 1}

    @property
    def is_matmul(self) -> bool:
        return (self.left, self.right, self.result) == _matmul_labels(len(self.result))

    def in_f32(self) -> Op:
        return replace(self, dtype=self.dtype.compute)

    def infer(self, left: TensorType, right: TensorType) -> TensorType:
        extents = self.extents(left.shape, right.shape)
        return TensorType(self.dtype, tuple(extents[label] for label in self.result))

    def evaluate(self, left: Array, right: Array) -> Array:
        left = self.widened(left)
        right = self.widened(right)
        if self.is_matmul:
            return convert(left @ right, self.dtype)
        return convert(np.asarray(np.einsum(left, self.left, right, self.right, self.result)), self.dtype)

    def core(self, node: Node, index: Index) -> loops.Core:
        left, right = node.inputs
        extents = self.extents(left.shape, right.shape)
        summed = [label for label in extents if label not in self.result]
        depth = loop_index("k", [extents[label] for label in summed])
        at = dict(zip((*self.result, *summed), index + depth))
        a = left.load([0 if n == 1 else at[label] for label, n in zip(self.left, left.shape)])
        b = right.load([0 if n == 1 else at[label] for label, n in zip(self.right, right.shape)])
        if left.constant is not None and right.constant is None:
            a, b = b, a  # the right operand is the one that is packed, which a constant can be ahead of time
        outer = axes_in(index)
        return loops.Contraction(
            batch=tuple(i for i in outer if i in a.sizes and i in b.sizes),
            rows=tuple(i for i in outer if i not in b.sizes),
            columns=tuple(i for i in outer if i not in a.sizes),
            depth=axes_in(depth),
            windows=(),
            left=a,
            right=b,
            accumulator=self.dtype.compute,
        )


@dataclass(frozen=True)
class Conv(Product):
    """Unpadded convolution of [batch, group, in, *space] with [group, out, in, *taps]."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    dtype: DType

    def infer(self, x: TensorType, w: TensorType) -> TensorType:
        space = map(window_count, x.shape[3:], w.shape[3:], self.strides, self.dilations)
        return TensorType(self.dtype, (x.shape[0], *w.shape[:2], *space))

    def evaluate(self, x: Array, w: Array) -> Array:
        x = self.widened(x)
        w = self.widened(w)
        space: list = list(map(window_count, x.shape[3:], w.shape[3:], self.strides, self.dilations))
        total = np.zeros((x.shape[0], *w.shape[:2], np.prod(space, dtype=int)), x.dtype)
        for tap in combinations(*map(range, w.shape[3:])):
            seen: list[Any] = [
                slice(t * d, t * d + n * s, s) for t, n, s, d in zip(tap, space, self.strides, self.dilations)
            ]
            total += w[_after_three(tap)] @ x[_after_three(seen)].reshape(*x.shape[:3], total.shape[-1])
        return convert(total.reshape(*total.shape[:3], *space), self.dtype)

    def core(self, node: Node, index: Index) -> loops.Core:
        x, w = node.inputs
        sample, group, feature, *space = index
        (channel,) = loop_index("k", w.shape[2:3])
        taps = loop_index("t", w.shape[3:])
        windows = []
        at = []
        for d, (row, tap, stride, dilation) in enumerate(zip(space, taps, self.strides, self.dilations)):
            if tap == 0:
                at.append(row * stride)
            else:
                windows.append(loops.Window(row, tap, axis(f"p{d}", x.shape[3 + d]), stride, dilation))
                at.append(windows[-1].position)
        return loops.Contraction(
            batch=axes_in([group]),
            rows=axes_in([sample, *space]),
            columns=axes_in([feature]),
            depth=axes_in([channel]),
            windows=tuple(windows),
            left=x.load([sample, group, channel, *at]),
            right=w.load([group, feature, channel, *taps]),
            accumulator=self.dtype.compute,
        )


def _after_three(index: Sequence[Any]) -> tuple[Any, ...]:
    return (slice(None),) * 3 + tuple(index)


def window_count(extent: Size, taps: Size, stride: int, dilation: int) -> Size:
    """How many windows of a convolution fit along an axis that is padded already."""
    return maximum((extent - (taps - 1) * dilation - 1) // stride + 1, 0)


def _matmul_labels(rank: int) -> tuple[Labels, Labels, Labels]:
    batch = tuple(range(rank - 2))
    return (*batch, rank - 2, rank), (*batch, rank, rank - 1), (*batch, rank - 2, rank - 1)


def _result_type(a: Value, b: Value, dtype: DType | None) -> DType:
    if (dtype is None and a.dtype is not b.dtype) or BOOL in (a.dtype, b.dtype):
        raise ModelError(f"cannot multiply {a.type} by {b.type}")
    return dtype or a.dtype


def contract(a: Value, left: Labels, b: Value, right: Labels, result: Labels, dtype: DType | None = None) -> Value:
    """The sizes of a label must be the same, or the number 1."""
    op = Contract(left, right, result, _result_type(a, b, dtype))
    return full(op.infer(a.type, b.type).shape, 0, op.dtype) if 0 in (a.size, b.size) else emit(op, a, b)


def matmul(a: Value, b: Value, dtype: DType | None = None) -> Value:
    """NumPy's matrix product. `dtype` is the type of the sums, where it is wider than the operands."""
    if 0 in (a.rank, b.rank):
        raise ModelError(f"cannot multiply {a.type} by {b.type}: a matrix product takes no scalars")
    if a.rank == 1:
        return squeeze(matmul(unsqueeze(a, 0), b, dtype), -2 if b.rank > 1 else -1)
    if b.rank == 1:
        return squeeze(matmul(a, unsqueeze(b, 1), dtype), -1)
    described = escaped(f"cannot multiply {a.type} by {b.type}")
    require_equal(a.shape[-1], b.shape[-2], described + ": the inner sizes are {} and {}")
    rank = max(a.rank, b.rank)
    depth = simplest([a.shape[-1], b.shape[-2]])
    a = with_rank(a, rank)
    b = with_rank(b, rank)
    a = assume_shape(a, replaced(a.shape, rank - 1, depth))
    b = assume_shape(b, replaced(b.shape, rank - 2, depth))
    if any(m != n and 1 not in (m, n) for m, n in zip(a.shape[:-2], b.shape[:-2])):
        wide_a, wide_b = align(unsqueeze(a, -1), unsqueeze(b, -3))
        a = squeeze(wide_a, -1)
        b = squeeze(wide_b, -3)
    left, right, result = _matmul_labels(rank)
    return contract(a, left, b, right, result, dtype)


def conv_attributes(
    x: Value,
    w: Value,
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[tuple[Size, Size]] | None,
    groups: int,
) -> tuple[tuple[int, ...], tuple[int, ...], Sequence[tuple[Size, Size]]]:
    """The strides, dilations and pads of a convolution, transposed or not: checked, and with their defaults."""
    rank = x.rank - 2
    strides = tuple(strides or (1,) * rank)
    dilations = tuple(dilations or (1,) * rank)
    pads = pads or ((0, 0),) * rank
    if rank < 1 or w.rank != x.rank or not len(strides) == len(dilations) == len(pads) == rank:
        raise ModelError(f"cannot convolve {x.type} with {w.type}: the ranks, strides, dilations and pads disagree")
    if min(*strides, *dilations, groups) < 1 or 0 in w.shape[2:]:
        raise ModelError("the taps, strides, dilations and groups of a convolution must be at least 1")
    return strides, dilations, pads


def conv(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[tuple[Size, Size]] | None = None,
    groups: int = 1,
    dtype: DType | None = None,
) -> Value:
    """Convolves [batch, in, *space] with [out, in / groups, *taps]; `pads` are zeros before and after each axis."""
    rank = x.rank - 2
    strides, dilations, pads = conv_attributes(x, w, strides, dilations, pads, groups)
    features, channels = w.shape[:2]
    require_equal(x.shape[1], channels * groups, "the input has {} channels, but the weights take {}")
    require(-(features % groups), f"{{}} output channels do not divide into {groups} groups", features)
    x = assume_shape(x, replaced(x.shape, 1, channels * groups))
    x = pad(x, (0, 0, *(before for before, _ in pads)), (0, 0, *(after for _, after in pads)))
    for extent, taps, dilation in zip(x.shape[2:], w.shape[2:], dilations):
        reach = (taps - 1) * dilation + 1
        require(extent - reach + 1, "the padded input has {} elements, but the kernel spans {}", extent, reach)
    result = _result_type(x, w, dtype)
    op = Conv(strides, dilations, result.compute)
    x = reshape(x, (x.shape[0], groups, channels, *x.shape[2:]))
    w = reshape(w, (groups, features // groups, *w.shape[1:]))
    shape = op.infer(x.type, w.type).shape
    y = full(shape, 0, op.dtype) if 0 in (x.size, w.size) else emit(op, x, w)
    y = reshape(y, (shape[0], product(shape[1:3]), *shape[3:]))
    if bias is not None:
        y += reshape(cast(match_shape(bias, y.shape[1:2], "the bias"), y.dtype), (y.shape[1], *(1,) * rank))
    return cast(y, result)
