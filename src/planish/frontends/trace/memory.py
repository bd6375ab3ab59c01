"""NumPy's shared memory, in a graph whose values never change.

A write gives a `Memory` new contents. A `View` lists the ops that lead from those contents to its own elements: it
applies them again after a write, and undoes them to make one.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from planish import operators as ops
from planish.base.dtypes import BOOL
from planish.base.errors import ModelError
from planish.frontends.trace import strides
from planish.frontends.trace.recording import TraceError
from planish.ir.graph import Graph, Node, Value
from planish.operators.primitives.indexing import Gather
from planish.operators.primitives.views import Reshape, Slice, Transpose
from planish.symbolic import Size


class LayoutError(TraceError):
    """The result depends on whether NumPy would have made a view or a copy, and the trace cannot tell."""


@dataclass
class _Counter:
    writes: int = 0


class Memory:
    """The elements of an array and of all its views."""

    def __init__(self, contents: Value, *, may_be: Memory | None = None) -> None:
        """`may_be` is a memory of which NumPy would have made either a view or a copy."""
        self.contents = contents
        self.is_written = False
        self.graph: Graph = may_be.graph if may_be else ops.current()
        # Memories that may be one count their writes together, so each can tell when it has missed one.
        self.counter: _Counter = may_be.counter if may_be else _Counter()
        self.writes_seen = self.counter.writes

    def check_is_known(self) -> None:
        if self.writes_seen != self.counter.writes:
            raise LayoutError(
                "this array may or may not share memory with one that was changed, since NumPy's reshape, ravel and "
                "einsum give a view or a copy by layout: call .copy() on the result of that call, or on its operand"
            )

    def replace(self, contents: Value) -> None:
        if ops.current() is not self.graph:
            raise ModelError("a branch or a loop cannot change an array from outside it: return the new value")
        self.contents = contents
        self.is_written = True
        self.counter.writes += 1
        self.writes_seen = self.counter.writes


class View:
    """The part of a memory that one array shows."""

    def __init__(self, value: Value, memory: Memory | None = None, *, is_ordered: bool = False) -> None:
        self.type = value.type
        self.memory = memory or Memory(value)
        self.steps: tuple[Node, ...] = ()
        self.is_ordered = is_ordered
        """Whether its axes are known to lie in row-major order, which NumPy passes on to what is computed from it."""
        self.read_only: str | None = None
        """Why it cannot be changed."""
        self._value = value
        self._writes_seen = self.memory.writes_seen
        self._graph = ops.current()
        self._origins = self._graph.origins

    @cached_property
    def strides(self) -> strides.Strides:
        """Those of a whole memory. `through` sets those of a part."""
        return strides.row_major(self.type.shape) if self.is_ordered else strides.unknown(len(self.type.shape))

    def read(self) -> Value:
        self.memory.check_is_known()
        if self._writes_seen != self.memory.writes_seen:
            with ops.building(self._graph, self._origins):  # the first reader may be in a branch
                self._value = _replayed(self.memory.contents, self.steps)[-1]
            self._writes_seen = self.memory.writes_seen
        return self._value

    def write(self, new: Value) -> None:
        """`new` has the type of this view."""
        if self.read_only:
            raise ModelError(f"{self.read_only}, so it cannot be changed: change a copy, which ops.array makes")
        self.memory.check_is_known()
        sources = _replayed(self.memory.contents, self.steps)[:-1]
        contents = new
        for step, source in zip(reversed(self.steps), reversed(sources)):
            contents = _put_back(step, source, contents)
        self.memory.replace(contents)
        self._value = new
        self._writes_seen = self.memory.writes_seen

    def shows_the_same_as(self, other: View) -> bool:
        def path(view: View) -> list[object]:
            return [(step.op, step.inputs[1:]) for step in view.steps]

        return self.memory is other.memory and path(self) == path(other)

    def through(self, steps: list[Node], *, needs_contiguous: bool = False) -> View:
        """What NumPy gives for these ops: a view, or a copy where strides cannot express it."""
        value = _replayed(self.read(), tuple(steps))[-1]
        found: strides.Strides | None = self.strides
        if needs_contiguous and not strides.is_contiguous(self.type.shape, self.strides):
            found = None
        for step in steps:
            found = None if found is None else strides.after(step, found)
        if found is None:
            is_certain = all(isinstance(n, int) for n in (*self.type.shape, *self.strides, *value.shape))
            return View(value, is_ordered=True) if is_certain else self.view_or_copy(value)
        keeps_order = all(isinstance(step.op, Reshape | Slice | Gather) for step in steps)
        view = View(value, self.memory, is_ordered=self.is_ordered and keeps_order)
        view.steps = (*self.steps, *steps)
        view.strides = found
        view.read_only = self.read_only
        return view

    def view_or_copy(self, value: Value) -> View:
        """Which of the two it is matters only once one side is changed and the other is read. That is refused."""
        view = View(value, Memory(value, may_be=self.memory))
        view.read_only = self.read_only and "this array may or may not share memory with one that is read-only"
        return view


def _replayed(contents: Value, steps: tuple[Node, ...]) -> list[Value]:
    """The contents, and the value after each step."""
    values = [contents]
    for step in steps:
        values.append(ops.emit(step.op, values[-1], *step.inputs[1:]))
    return values


def _put_back(step: Node, source: Value, part: Value) -> Value:
    """`source`, with `part` in place of the elements that `step` takes from it."""
    op = step.op
    if isinstance(op, Reshape):
        return ops.reshape(part, source.shape)
    if isinstance(op, Transpose):
        return ops.transpose(part, [op.order.index(axis) for axis in range(part.rank)])
    if isinstance(op, Gather):
        return ops.scatter(source, step.inputs[1:], part, op.axis)
    if isinstance(op, Slice):
        return _put_slice(op, source, part)
    return ops.cast(part, source.dtype)  # the other views are read-only, so this step gave Python numbers a type


def _put_slice(op: Slice, source: Value, part: Value) -> Value:
    """A choice for each element, which fuses and runs in parallel, as a scatter would not."""

    def in_part(*at: Size) -> list[Size]:
        return [(i - start) * step for i, start, step in zip(at, op.starts, op.steps)]

    if all(step in (1, -1) for step in op.steps):
        is_inside = ops.reindex(ops.full(part.shape, True, BOOL), source.shape, in_part, False)
        return ops.where(is_inside, ops.reindex(part, source.shape, in_part, 0), source)
    places = [
        ops.reshape(ops.iota(extent) * step + start, ops.replaced((1,) * part.rank, axis, extent))
        for axis, (start, step, extent) in enumerate(zip(op.starts, op.steps, op.shape))
    ]
    return ops.scatter(source, places, part)
