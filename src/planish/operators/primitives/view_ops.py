"""Ops that only move elements. Each becomes index arithmetic in the kernel that reads it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from planish.base.dtypes import Array
from planish.ir import scalars
from planish.ir.graph import Kind, Node, Op, Value
from planish.ir.scalars import Scalar
from planish.ir.types import Axis, Index, Shape, TensorType, broadcast_index, reshape_index
from planish.operators.primitives.sources import numbers
from planish.symbolic import (
    Size,
    Symbol,
    evaluate,
    proves_nonnegative,
    substitute,
)


def replaced(items: Sequence[Size], at: int, item: Size) -> tuple[Size, ...]:
    """A shape or an index with one item exchanged."""
    return (*items[:at], item, *items[at + 1 :])


class View(Op):
    kind = Kind.VIEW

    def evaluate_sizes(self, *operands: Array) -> Array | None:
        return self.evaluate(*operands)


@dataclass(frozen=True)
class Reshape(View):
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.dtype, self.shape)

    def evaluate(self, x: Array) -> Array:
        return x.reshape(numbers(self.shape))

    def element(self, node: Node, index: Index) -> Scalar:
        return node.inputs[0].load(reshape_index(index, self.shape, node.inputs[0].shape))


@dataclass(frozen=True)
class Transpose(View):
    order: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.dtype, tuple(x.shape[d] for d in self.order))

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.order)

    def element(self, node: Node, index: Index) -> Scalar:
        return node.inputs[0].load([index[self.order.index(d)] for d in range(len(index))])


@dataclass(frozen=True)
class Broadcast(View):
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.dtype, self.shape)

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, numbers(self.shape))

    def element(self, node: Node, index: Index) -> Scalar:
        return node.inputs[0].load(broadcast_index(index, node.inputs[0].shape))


@dataclass(frozen=True)
class Slice(View):
    """Element i along each dimension is element start + i * step of the operand."""

    starts: Index
    steps: Index
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.dtype, self.shape)

    def evaluate(self, x: Array) -> Array:
        slices = []
        for start, step, count in zip(numbers(self.starts), numbers(self.steps), numbers(self.shape)):
            stop = start + count * step
            # Going backward to the first element has no stop, since a negative one would count from the end.
            slices.append(slice(start, stop if stop >= 0 else None, step or 1) if count else slice(0))
        return x[(*slices, ...)]

    def element(self, node: Node, index: Index) -> Scalar:
        return node.inputs[0].load([start + i * step for start, step, i in zip(self.starts, self.steps, index)])


@dataclass(frozen=True)
class Concat(View):
    axis: int

    def infer(self, *parts: TensorType) -> TensorType:
        return TensorType(parts[0].dtype, replaced(parts[0].shape, self.axis, sum(p.shape[self.axis] for p in parts)))

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def element(self, node: Node, index: Index) -> Scalar:
        along = index[self.axis]
        starts: list[Size] = [0, *accumulate(part.shape[self.axis] for part in node.inputs[:-1])]
        options = [
            part.load(replaced(index, self.axis, 0 if part.shape[self.axis] == 1 else along - start))
            for part, start in zip(node.inputs, starts)
        ]
        return scalars.choose(along, starts, options)

    def reads_per_element(self, node: Node, operand: Value) -> tuple[Size, Size]:
        return 1, 1


@dataclass(frozen=True)
class Pad(View):
    """Surrounds the first operand with the second, a scalar. Negative amounts cut instead."""

    before: Index
    after: Index

    @property
    def only_axis(self) -> int | None:
        """The axis that it changes, if there is just one."""
        changed = [d for d, amounts in enumerate(zip(self.before, self.after)) if amounts != (0, 0)]
        return changed[0] if len(changed) == 1 else None

    def infer(self, x: TensorType, fill: TensorType) -> TensorType:
        return TensorType(x.dtype, tuple(map(sum, zip(self.before, x.shape, self.after))))

    def evaluate(self, x: Array, fill: Array) -> Array:
        before = numbers(self.before)
        after = numbers(self.after)
        wide = np.full([max(a, 0) + n + max(b, 0) for a, n, b in zip(before, x.shape, after)], fill[()], x.dtype)
        wide[tuple(slice(max(a, 0), max(a, 0) + n) for a, n in zip(before, x.shape))] = x
        return wide[tuple(slice(max(-a, 0), n - max(-b, 0)) for a, n, b in zip(before, wide.shape, after))]

    def element(self, node: Node, index: Index) -> Scalar:
        x, fill = node.inputs
        inner = [i - before for i, before in zip(index, self.before)]
        conditions = [i for i, before in zip(inner, self.before) if not proves_nonnegative(-before)]
        conditions += [n - 1 - i for i, n, after in zip(inner, x.shape, self.after) if not proves_nonnegative(-after)]
        return scalars.guard(conditions, x.load(inner), fill.load(()))

    def reads_per_element(self, node: Node, operand: Value) -> tuple[Size, Size]:
        return (1, 1) if operand is node.inputs[0] else (node.output.size, 1)


@dataclass(frozen=True)
class Reindex(View):
    """The general view: the first operand at `source` where no condition is negative, and elsewhere the second.

    `source` and `conditions` are written in `places`, which stand for the index of the result.
    """

    shape: Shape
    source: Index
    conditions: tuple[Size, ...]

    @staticmethod
    def places(rank: int) -> tuple[Symbol, ...]:
        return tuple(Axis(f"@{d}", 0, None, 0) for d in range(rank))

    def infer(self, x: TensorType, fill: TensorType) -> TensorType:
        return TensorType(x.dtype, self.shape)

    def evaluate(self, x: Array, fill: Array) -> Array:
        shape = numbers(self.shape)
        grid = dict(zip(self.places(len(shape)), np.indices(shape, sparse=True)))
        if not self.conditions and 0 not in shape:
            return np.broadcast_to(x[tuple(evaluate(i, grid) for i in self.source)], shape).copy()
        inside = np.ones(shape, bool)
        for condition in self.conditions:
            inside &= evaluate(condition, grid) >= 0
        found = np.full(shape, fill[()], x.dtype)
        found[inside] = x[tuple(np.broadcast_to(evaluate(i, grid), shape)[inside] for i in self.source)]
        return found

    def element(self, node: Node, index: Index) -> Scalar:
        mapping = dict(zip(self.places(len(index)), index))
        inside = node.inputs[0].load([substitute(i, mapping) for i in self.source])
        return scalars.guard([substitute(c, mapping) for c in self.conditions], inside, node.inputs[1].load(()))
