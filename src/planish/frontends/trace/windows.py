"""Joins the steps of a view such as `x[i, 1:-1].T` into one window, so that a write to it is one update."""

from collections.abc import Sequence

from planish import operators as ops
from planish.frontends.trace.recording import active
from planish.ir.graph import Node, Value
from planish.ir.types import Shape
from planish.operators.primitives.indexing import OUT_OF_RANGE, Gather
from planish.operators.primitives.view_ops import Reshape, Slice, Transpose
from planish.symbolic import Size, is_less


class Window:
    """Evenly spaced elements along each axis of an array. At first it is the whole array."""

    def __init__(self, shape: Shape) -> None:
        self.starts: list[Size] = [0] * len(shape)
        self.strides = [1] * len(shape)
        self.counts = list(shape)
        self.axes: list[int | None] = list(range(len(shape)))
        """For each axis of the view, the array's own. None for one of size 1 that the view has added."""
        self.steps_taken = 0

    def follow(self, steps: Sequence[Node]) -> int:
        """Narrows the window by as many of the first steps as it can, and gives their number."""
        # A traced position has to be read by the host. That pays where the rest of the array can then stay in place.
        reads_positions = len(steps) > 1 and active().keeps_loops
        while self.steps_taken < len(steps) and self._take(steps[self.steps_taken], reads_positions):
            self.steps_taken += 1
        return self.steps_taken

    def _take(self, step: Node, reads_positions: bool) -> bool:
        op = step.op
        if isinstance(op, Gather):
            return reads_positions and self._take_position(op.axis, step.inputs[1])
        if isinstance(op, Transpose):
            self.axes = [self.axes[d] for d in op.order]
            return True
        if isinstance(op, Reshape):
            long = [axis for axis in self.axes if axis is not None and self.counts[axis] != 1]
            if [self.counts[axis] for axis in long] != [n for n in op.shape if n != 1]:
                return False
            self.axes = [None if n == 1 else long.pop(0) for n in op.shape]
            return True
        return isinstance(op, Slice) and self._take_slice(op)

    def _take_position(self, along: int, index: Value) -> bool:
        axis = self.axes[along]
        if axis is None:
            return False
        position = ops.read_size(index)
        extent = self.counts[axis]
        for room in (position + extent, extent - 1 - position):
            ops.require(room, OUT_OF_RANGE, position, extent)
        self.starts[axis] += (position + is_less(position, 0) * extent) * self.strides[axis]
        self.strides[axis] = 1
        self.counts[axis] = 1
        del self.axes[along]
        return True

    def _take_slice(self, op: Slice) -> bool:
        strides = [stride for stride in op.steps if isinstance(stride, int)]
        if len(strides) < len(op.steps) or any(axis is None and n != 1 for axis, n in zip(self.axes, op.shape)):
            return False
        for axis, start, stride, count in zip(self.axes, op.starts, strides, op.shape):
            if axis is not None:
                self.starts[axis] += start * self.strides[axis]
                self.strides[axis] = 1 if count == 1 else self.strides[axis] * stride
                self.counts[axis] = count
        return True

    def put_back(self, array: Value, part: Value) -> Value:
        """The array, with `part` in the window. `part` has the shape of the view."""
        order = sorted(range(part.rank), key=lambda d: self.axes[d] or 0)
        if [d for d in order if part.shape[d] != 1] != [d for d in range(part.rank) if part.shape[d] != 1]:
            part = ops.transpose(part, order)
        return ops.update(array, ops.reshape(part, self.counts), self.starts, self.strides)
