"""Reading and writing at positions that come from tensors. Each is checked; negative ones count from the end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from planish.base.dtypes import I64, Array
from planish.base.errors import ModelError
from planish.ir import loops, scalars
from planish.ir.graph import Kind, Node, Op, Value
from planish.ir.scalars import Scalar
from planish.ir.types import Index, Shape, TensorType, axes_in, broadcast_index, loop_index
from planish.operators.primitives.build import emit, is_known_nonnegative, require, size_array
from planish.operators.primitives.pointwise import cast, common_shape, evaluate_function
from planish.operators.primitives.reductions import positions
from planish.operators.primitives.view_ops import replaced
from planish.operators.primitives.views import align, broadcast_to, full, normalise_axis, reshape, window
from planish.symbolic import Opaque, Size, product

OUT_OF_RANGE = "index {} is out of range for an axis of {} elements"


def _selected_shape(shape: Shape, first: int, indices: Sequence[Any]) -> Shape:
    return shape[:first] + common_shape(*(i.shape for i in indices)) + shape[first + len(indices) :]


def _selected_index(node: Node, first: int, indices: Sequence[Value], index: Index) -> Index:
    """The place in the first operand that an element of the selection stands for."""
    end = first + max(i.rank for i in indices)
    looked_up = [
        scalars.checked_index(i.load(broadcast_index(index[first:end], i.shape)), extent, node.origins)
        for i, extent in zip(indices, node.inputs[0].shape[first:])
    ]
    return (*index[:first], *looked_up, *index[end:])


def _selection(x: Array, first: int, indices: Sequence[Array]) -> tuple[Any, ...]:
    for index, extent in zip(indices, x.shape[first:]):
        outside = index[(index < -extent) | (index >= extent)]
        if outside.size and np.broadcast(*indices).size:
            raise IndexError(OUT_OF_RANGE.format(outside[0], extent))
    return (*(slice(None),) * first, *indices, ...)


@dataclass(frozen=True)
class Gather(Op):
    """x[:, ..., i, j, ...]: the indices broadcast together, and stand for the axes from `axis` on."""

    axis: int
    kind = Kind.POINTWISE

    @property
    def cost(self) -> int:
        return 4

    @property
    def looks_up(self) -> bool:
        return True

    @property
    def is_exact(self) -> bool:
        return True

    def infer(self, x: TensorType, *indices: TensorType) -> TensorType:
        return TensorType(x.dtype, _selected_shape(x.shape, self.axis, indices))

    def evaluate(self, x: Array, *indices: Array) -> Array:
        return x[_selection(x, self.axis, indices)]

    def evaluate_sizes(self, *operands: Array) -> Array | None:
        x, *indices = operands
        if not all(isinstance(i, int) for index in indices for i in index.flat):
            return None
        return self.evaluate(x, *(index.astype(np.int64) for index in indices))

    def element(self, node: Node, index: Index) -> Scalar:
        place = _selected_index(node, self.axis, node.inputs[1:], index)
        found: Scalar = node.inputs[0].load(place)
        # Inlining may drop an index, as when the operand is a broadcast, but it must still be checked.
        for i in place[self.axis : self.axis + len(node.inputs) - 1]:
            found = scalars.after(scalars.index_value(i), found) if isinstance(i, Opaque) else found
        return found


@dataclass(frozen=True)
class Scatter(Op):
    """A copy of x with `updates` put where `Gather` would read them, one by one in row-major order."""

    axis: int
    combine: str | None
    kind = Kind.SEQUENTIAL

    @property
    def is_exact(self) -> bool:
        return self.combine in (None, "max", "min")

    def infer(self, x: TensorType, updates: TensorType, *indices: TensorType) -> TensorType:
        if x.dtype is not updates.dtype:
            raise ModelError(f"cannot put {updates} into {x}")
        return x

    def evaluate(self, x: Array, updates: Array, *indices: Array) -> Array:
        places = np.arange(x.size).reshape(x.shape)[_selection(x, self.axis, indices)]
        return scatter_flat(x.flatten(), places.ravel(), updates.ravel(), self.combine).reshape(x.shape)

    def core(self, node: Node, index: Index) -> loops.Core:
        _, updates, *indices = node.inputs
        inner = loop_index("r", updates.shape)
        place = node.output.load(_selected_index(node, self.axis, indices, inner))
        return loops.Scatter(self.combine, axes_in(inner), place, updates.load(inner))

    def element(self, node: Node, index: Index) -> Scalar:
        return node.inputs[0].load(index)

    def reads_per_element(self, node: Node, operand: Value) -> tuple[Size, Size]:
        return (1, 1) if operand is node.inputs[0] else (node.inputs[1].size, operand.size)


def scatter_flat(target: Array, places: Array, updates: Array, combine: str | None) -> Array:
    """Applies the updates in order, in rounds within which no place repeats."""
    by_place = np.argsort(places, kind="stable")
    sorted_places = places[by_place]
    rounds = np.arange(places.size) - np.searchsorted(sorted_places, sorted_places)
    by_round = by_place[np.argsort(rounds, kind="stable")]
    for members in np.split(by_round, np.bincount(rounds).cumsum()[:-1]):
        distinct = places[members]
        chosen = updates[members]
        target[distinct] = evaluate_function(combine, target[distinct], chosen) if combine else chosen
    return target


def _as_indices(x: Value, first: int, indices: Sequence[Value]) -> list[Value]:
    if not 0 < len(indices) <= x.rank - first or not all(index.dtype.is_integer for index in indices):
        raise ModelError(f"cannot index {x.type} with {', '.join(str(index.type) for index in indices) or 'nothing'}")
    return align(*(cast(index, I64) for index in indices))


def gather(x: Value, indices: Sequence[Value], axis: int = 0) -> Value:
    """As NumPy's x[:, ..., i, j]: the indices broadcast together, and stand for the axes from `axis` on."""
    axis = normalise_axis(axis, x.rank)
    indices = _as_indices(x, axis, indices)
    shape = _selected_shape(x.shape, axis, indices)
    if x.size == 0:
        require(-product(shape), "cannot take elements from an empty axis")
        return full(shape, 0, x.dtype)
    known = size_array(indices[0]) if len(indices) == 1 and indices[0].size == 1 else None
    if known is not None and size_array(x) is None:
        index = known.flat[0]
        extent = x.shape[axis]
        if is_known_nonnegative(index) or is_known_nonnegative(-1 - index):
            start = index if is_known_nonnegative(index) else index + extent
            for room in (start, extent - 1 - start):
                require(room, OUT_OF_RANGE, index, extent)
            return reshape(window(x, replaced((0,) * x.rank, axis, start), replaced(x.shape, axis, 1)), shape)
    return emit(Gather(axis), x, *indices)


def scatter(x: Value, indices: Sequence[Value], updates: Value, axis: int = 0, combine: str | None = None) -> Value:
    """A copy of x with `updates` where `gather` would read them.

    `combine` is add, mul, max or min; with none, the last update of a place wins.
    """
    axis = normalise_axis(axis, x.rank)
    indices = _as_indices(x, axis, indices)
    updates = broadcast_to(updates, _selected_shape(x.shape, axis, indices))
    if x.size == 0:
        require(-updates.size, "cannot put elements into an empty axis")
    return x if 0 in (x.size, updates.size) else emit(Scatter(axis, combine), x, updates, *indices)


def indices_along(x: Value, indices: Value, axis: int) -> list[Value]:
    """For `gather` and `scatter`: `indices` along one axis, and each element's own position along the others."""
    if indices.rank != x.rank:
        raise ModelError(f"indices {indices.type} must have the rank of {x.type}")
    axis = normalise_axis(axis, x.rank)
    return [indices if d == axis else positions(indices, d) for d in range(x.rank)]


def take_along(x: Value, indices: Value, axis: int) -> Value:
    """As NumPy's `take_along_axis`. The result has the shape of `indices`."""
    return gather(x, indices_along(x, indices, axis))
