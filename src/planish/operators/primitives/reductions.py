"""Ops that combine the elements along axes: totals, running totals and rankings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce as fold_left
from typing import Any

import numpy as np

from planish.base.dtypes import BOOL, F64, I64, Array, DType, dtype_of
from planish.base.errors import ModelError
from planish.ir import loops, scalars
from planish.ir.graph import Kind, Node, Op, Value
from planish.ir.scalars import Scalar
from planish.ir.types import Axis, Index, TensorType, axes_in, axis, loop_index
from planish.operators.primitives.build import emit, iota, require
from planish.operators.primitives.pointwise import FUNCTIONS, bitcast, cast, convert, elementwise, equal, where, widen
from planish.operators.primitives.sources import numbers
from planish.operators.primitives.view_ops import replaced
from planish.operators.primitives.views import full, normalise_axes, normalise_axis, reshape, squeeze
from planish.symbolic import Size, product

Axes = int | Sequence[int] | None
_UFUNCS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def identity_of(combine: str, dtype: DType) -> float | int:
    return {"add": 0, "mul": 1, "max": dtype.lowest, "min": dtype.highest}[combine]


def combine_along(combine: str, x: Array, axes: tuple[int, ...]) -> Array:
    """The oracle's reduction: in f64, and rounded once."""
    dtype = dtype_of(x.dtype)
    wide = convert(x, F64) if dtype.is_float else x
    found = _UFUNCS[combine].reduce(wide, axes, wide.dtype, keepdims=True, initial=identity_of(combine, dtype))
    return convert(np.asarray(found), dtype)


def accumulate_along(combine: str, x: Array, along: int) -> Array:
    dtype = dtype_of(x.dtype)
    wide = convert(x, F64) if dtype.is_float else x
    return convert(_UFUNCS[combine].accumulate(wide, along, wide.dtype), dtype)


@dataclass(frozen=True)
class Reduce(Op):
    """The reduced axes stay, with size 1."""

    combine: str
    axes: tuple[int, ...]
    kind = Kind.REDUCTION

    @property
    def is_exact(self) -> bool:
        return self.combine in ("max", "min")

    def infer(self, x: TensorType) -> TensorType:
        if x.dtype is BOOL and self.combine in ("add", "mul"):
            raise ModelError(f"cannot {self.combine} the elements of {x}")
        return TensorType(x.dtype, tuple(1 if d in self.axes else extent for d, extent in enumerate(x.shape)))

    def evaluate(self, x: Array) -> Array:
        return combine_along(self.combine, x, self.axes)

    def evaluate_sizes(self, *operands: Array) -> Array | None:
        combine: Any = FUNCTIONS[self.combine].on_sizes
        x = operands[0]
        if len(self.axes) != x.ndim:
            return None
        return np.array([fold_left(combine, x.flat)], object).reshape((1,) * x.ndim)

    def core(self, node: Node, index: Index) -> loops.Core:
        x = node.inputs[0]
        inner = loop_index("r", x.shape)
        term = x.load([inner[d] if d in self.axes else i for d, i in enumerate(index)])
        return loops.Reduction(self.combine, axes_in(inner[d] for d in self.axes), scalars.cast(term, x.dtype.compute))

    def element(self, node: Node, index: Index) -> Scalar:
        return scalars.cast(scalars.result(node.output.dtype.compute), node.output.dtype)

    def reads_per_element(self, node: Node, operand: Value) -> tuple[Size, Size]:
        return 1, 1


@dataclass(frozen=True)
class Cumulate(Op):
    """Running totals that include the element itself."""

    combine: str
    axis: int
    kind = Kind.SEQUENTIAL

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Array:
        return accumulate_along(self.combine, x, self.axis)

    def core(self, node: Node, index: Index) -> loops.Core:
        x = node.inputs[0]
        along = index[self.axis]
        assert isinstance(along, Axis)
        return loops.Scan(self.combine, along, scalars.cast(x.load(index), x.dtype.compute))

    def element(self, node: Node, index: Index) -> Scalar:
        return scalars.cast(scalars.result(node.output.dtype.compute), node.output.dtype)


@dataclass(frozen=True)
class Rank(Op):
    """The positions of the `count` least integers along an axis, in order. Equal ones keep theirs."""

    axis: int
    count: Size
    kind = Kind.SEQUENTIAL

    def infer(self, keys: TensorType) -> TensorType:
        return TensorType(I64, replaced(keys.shape, self.axis, self.count))

    def evaluate(self, keys: Array) -> Array:
        return np.argsort(keys, self.axis, kind="stable").take(np.arange(*numbers([self.count])), self.axis)

    def core(self, node: Node, index: Index) -> loops.Core:
        keys = node.inputs[0]
        candidates = axis("r", keys.shape[self.axis])
        return loops.Ranking(index[self.axis], candidates, keys.load(replaced(index, self.axis, candidates)))

    def element(self, node: Node, index: Index) -> Scalar:
        return scalars.result(I64)

    def reads_per_element(self, node: Node, operand: Value) -> tuple[Size, Size]:
        return 1, 1


def reduce(combine: str, x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    """`combine` is add, mul, max or min. A NaN wins every maximum and minimum."""
    reduced = normalise_axes(axes, x.rank)
    needed = tuple(d for d in reduced if x.shape[d] != 1)
    if x.size == 0:
        x = full([1 if d in reduced else n for d, n in enumerate(x.shape)], identity_of(combine, x.dtype), x.dtype)
    elif needed:
        x = emit(Reduce(combine, needed), x)
    return x if keepdims else squeeze(x, reduced)


def count_of(x: Value, axes: Axes) -> Size:
    """How many elements a reduction along these axes combines into each result."""
    return product(x.shape[d] for d in normalise_axes(axes, x.rank))


def cumulate(combine: str, x: Value, along: int) -> Value:
    """Running totals that include the element itself. `combine` is as for `reduce`."""
    along = normalise_axis(along, x.rank)
    return x if x.shape[along] in (0, 1) else emit(Cumulate(combine, along), x)


def positions(x: Value, along: int) -> Value:
    """0, 1, 2, ... along an axis of x, ready to broadcast with it."""
    along = normalise_axis(along, x.rank)
    return reshape(iota(x.shape[along]), replaced((1,) * x.rank, along, x.shape[along]))


def arg_extreme(
    combine: str, x: Value, along: int, *, keepdims: bool = False, last: bool = False, may_be_empty: bool = False
) -> Value:
    """The position of the first, or last, maximum or minimum. A NaN counts as both."""
    extent = x.shape[normalise_axis(along, x.rank)]
    if not may_be_empty:
        require(extent - 1, "an empty axis has no " + {"max": "maximum", "min": "minimum"}[combine])
    hit = equal(x, reduce(combine, x, along, keepdims=True))
    if x.dtype.is_float:
        hit |= elementwise("isnan", x)
    if last:
        return reduce("max", where(hit, positions(x, along), 0), along, keepdims=keepdims)
    return reduce("min", where(hit, positions(x, along), extent), along, keepdims=keepdims)


def argsort(x: Value, along: int, count: Size | None = None, *, descending: bool = False) -> Value:
    """A stable order, cut to the first `count`. NaN counts as the greatest value, and the two zeros as equal."""
    along = normalise_axis(along, x.rank)
    extent = x.shape[along]
    count = extent if count is None else count
    for room in (count, extent - count):
        require(room, "cannot take the first {} of {} elements", count, extent)
    if extent == 0:
        return full(replaced(x.shape, along, 0), 0, I64)
    if x.dtype.is_float:
        keys = ordered_bits(widen(x))
    elif x.dtype is BOOL:
        keys = cast(x, I64)
    else:
        keys = x
    return emit(Rank(along, count), ~keys if descending else keys)


def ordered_bits(x: Value) -> Value:
    """Integers that sort as these floats do."""
    integer = dtype_of(np.dtype(f"int{x.dtype.bits}"))
    bits = bitcast(x, integer)  # its sign is read from these, since some processors compare a subnormal as 0
    magnitude = bits & integer.highest
    return where(elementwise("isnan", x), integer.highest, where(bits < 0, -magnitude, magnitude))
