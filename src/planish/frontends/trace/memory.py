"""NumPy's shared memory, in a graph whose values never change.

A write gives a `Memory` new contents. A `View` lists the ops that lead from those contents to its own elements: it
applies them again after a write, and undoes them to make one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from planish import operators as ops
from planish.base.errors import ModelError
from planish.frontends.trace import strides
from planish.frontends.trace.recording import TraceError
from planish.frontends.trace.windows import Window
from planish.ir.graph import Graph, Node, Value
from planish.operators.primitives.indexing import Gather
from planish.operators.primitives.view_ops import Reshape, Slice


class LayoutError(TraceError):
    """The result depends on whether NumPy would have made a view or a copy, and the trace cannot tell."""


@dataclass(eq=False)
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
        self.contents = ops.capture(contents)
        self.is_written = True
        self.counter.writes += 1
        self.writes_seen = self.counter.writes


@contextmanager
def carried_into(memories: Sequence[Memory], contents: Sequence[Value]) -> Iterator[None]:
    """Lets the body of a loop change these memories, which start with its state. Afterwards they are as they were."""
    before = [(dict(vars(memory)), memory.counter.writes) for memory in memories]
    for memory, value in zip(memories, contents):
        memory.contents = value
        memory.graph = value.graph
    try:
        yield
    finally:
        for memory, (fields, writes) in zip(memories, before):
            vars(memory).update(fields)
            memory.counter.writes = writes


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
        self._contents_seen = self.memory.contents
        self._graph = ops.current()
        self._origins = self._graph.origins

    @cached_property
    def strides(self) -> strides.Strides:
        """Those of a whole memory. `through` sets those of a part."""
        return strides.row_major(self.type.shape) if self.is_ordered else strides.unknown(len(self.type.shape))

    def read(self) -> Value:
        self.memory.check_is_known()
        if self._contents_seen is not self.memory.contents:
            # The first reader may be in a branch, whose values no other reader can use.
            with ops.building(max(self._graph, self.memory.graph, key=_depth), self._origins):
                self._value = _replayed(self.memory.contents, self.steps)[-1]
            self._contents_seen = self.memory.contents
        return self._value

    def write(self, new: Value) -> None:
        """`new` has the type of this view."""
        if self.read_only:
            raise ModelError(f"{self.read_only}, so it cannot be changed: change a copy, which ops.array makes")
        self.memory.check_is_known()
        self.memory.replace(_written(self.memory.contents, self.steps, new))
        self._value = new
        self._contents_seen = self.memory.contents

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


def _depth(graph: Graph) -> int:
    return 0 if graph.parent is None else 1 + _depth(graph.parent)


def _written(contents: Value, steps: tuple[Node, ...], new: Value) -> Value:
    """The contents, with `new` in place of the elements that the steps lead to."""
    if not steps:
        return new
    window = Window(contents.shape)
    taken = window.follow(steps) or 1
    part = _written(_replayed(contents, steps[:taken])[-1], steps[taken:], new)
    return window.put_back(contents, part) if window.steps_taken else _put_back(steps[0], contents, part)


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
    if isinstance(op, Gather):
        return ops.scatter(source, step.inputs[1:], part, op.axis)
    if isinstance(op, Slice):
        return _put_slice(op, source, part)
    if op.name == "bitcast":
        return ops.bitcast(part, source.dtype)
    return ops.cast(part, source.dtype)  # the other views are read-only, so this step gave Python numbers a type


def _put_slice(op: Slice, source: Value, part: Value) -> Value:
    """For the slices that are no `Window`, as where a step is symbolic."""
    places = [
        ops.reshape(ops.iota(extent) * step + start, ops.replaced((1,) * part.rank, axis, extent))
        for axis, (start, step, extent) in enumerate(zip(op.starts, op.steps, op.shape))
    ]
    return ops.scatter(source, places, part)
