"""Replacing a window of a tensor, as `x[1:-1, j] = part` does."""

from collections.abc import Sequence
from dataclasses import dataclass

from planish.base.dtypes import Array
from planish.ir import loops, scalars
from planish.ir.graph import Kind, Node, Op, Value
from planish.ir.scalars import Scalar
from planish.ir.types import Index, TensorType, axes_in, loop_index
from planish.operators.primitives.build import emit
from planish.operators.primitives.view_ops import Slice
from planish.symbolic import Size


@dataclass(frozen=True)
class Update(Op):
    """A copy of x, with `part` where a `Slice` would read it. It is a choice for each element, so it fuses."""

    starts: Index
    steps: tuple[int, ...]
    kind = Kind.VIEW

    @property
    def is_exact(self) -> bool:
        return True

    def infer(self, x: TensorType, part: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array, part: Array) -> Array:
        found = x.copy()
        Slice(self.starts, self.steps, part.shape).evaluate(found)[...] = part
        return found

    def element(self, node: Node, index: Index) -> Scalar:
        x, part = node.inputs
        conditions: list[Size] = []
        inner: list[Size] = []
        for i, start, step, count in zip(index, self.starts, self.steps, part.shape):
            distance = i - start if step > 0 else start - i
            conditions += [distance, (count - 1) * abs(step) - distance, -(distance % abs(step))]
            inner.append(0 if count == 1 else distance // abs(step))
        return scalars.guard(conditions, part.load(inner), x.load(index))

    def reads_per_element(self, node: Node, operand: Value) -> tuple[Size, Size]:
        return 1, 1


@dataclass(frozen=True)
class Patch(Update):
    """An `Update` that visits only its window. Fusion makes it, where x can be overwritten."""

    kind = Kind.SEQUENTIAL

    def core(self, node: Node, index: Index) -> loops.Core:
        part = node.inputs[1]
        inner = loop_index("r", part.shape)
        place = node.output.load(start + i * step for start, step, i in zip(self.starts, self.steps, inner))
        return loops.Patch(None, axes_in(inner), place, part.load(inner))

    def element(self, node: Node, index: Index) -> Scalar:
        return node.inputs[0].load(index)


def update(x: Value, part: Value, starts: Sequence[Size], steps: Sequence[int]) -> Value:
    """The reverse of `window`: the caller knows that `part` lies inside x, and has its rank and its type."""
    if 0 in (x.size, part.size):
        return x
    if part.shape == x.shape and all(step == 1 for step in steps):
        return part
    return emit(Update(tuple(starts), tuple(steps)), x, part)
