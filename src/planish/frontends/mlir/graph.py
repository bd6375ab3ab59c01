"""Turns tasks into graph ops, with each buffer's contents as an SSA value.

Products, convolutions and independent iterations become ordinary ops, which fuse and vectorise. The rest run in order.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from planish import operators as ops
from planish.base.dtypes import BOOL
from planish.ir import scalars
from planish.ir.graph import Value
from planish.ir.imperative.nests import Loops, SumOfProducts, linear, perfect_nest, strided, sum_of_products
from planish.ir.imperative.routines import (
    Body,
    Buffer,
    For,
    Read,
    Write,
    buffers_of,
    expressions_of,
    has_loop,
    nest,
    statements,
)
from planish.ir.imperative.tasks import Convolution, Strided, Task, TaskGraph
from planish.ir.scalars import Apply, Literal, Scalar
from planish.operators.imperative.dependences import parallel_loops
from planish.operators.imperative.distribution import distribute
from planish.operators.imperative.factors import with_plain_factors
from planish.operators.primitives.contractions import Conv, contract
from planish.operators.primitives.routines import run_routine

ROUNDED_AS_WRITTEN = 1 << 18
"""Float arithmetic of up to this many iterations, a fraction of a millisecond, is neither reordered nor fused."""

_WORTH_CUTTING = 1 << 12  # iterations; fewer take microseconds as they are
_EXACT = {"select", "bitcast", "eq", "ne", "lt", "le", "isnan", "min", "max", "abs"}


def add_tasks(tasks: TaskGraph, arguments: Mapping[Buffer, Value], *, runs_routines: bool) -> None:
    """Adds the tasks and their outputs to the graph that is being built. `arguments` are the buffers at the start.

    For a target that runs no routines, small float tasks become ordinary ops as large ones do.
    """
    graph = ops.current()
    memory = _Memory(arguments)
    for task in tasks.tasks:
        with ops.building(graph, task.origins):
            for reason in memory.run(task, runs_routines=runs_routines):
                graph.provenance.decide(task.origins, "run in order, on one thread", reason)
        for assertion in tasks.assertions_of(task):
            with ops.building(graph, assertion.origins):
                has_failed = ops.read_size(ops.window(memory[assertion.flags], (0,), (1,)))
                ops.require(-has_failed, ops.escaped(assertion.message))
    for name, buffer in tasks.outputs.items():
        writers = [task.origins for task in tasks.tasks if buffer in task.writes]
        with ops.building(graph, writers[-1] if writers else None):
            graph.add_output(name, ops.reshape(memory[buffer], buffer.shape))


def _iterations(body: Body) -> int:
    """How often an innermost body runs. A loop whose count varies is taken to run once."""
    return sum((s.trips or 1) * _iterations(s.body) for s in body if isinstance(s, For)) or 1


def _along_rows(body: Body) -> Body:
    """Moves a loop that walks along the result innermost, where it can be vectorised. Each sum keeps its order."""
    loops, inner = perfect_nest(body)
    if not inner or not isinstance(inner[-1], Write) or has_loop(inner):
        return body
    strides, _ = linear(inner[-1].offset)
    along = next((counter for counter in loops if strides.get(counter) == 1 and loops[counter] > 1), None)
    if along is None or along not in parallel_loops(inner, {}, loops):
        return body
    return nest(sorted(loops.items(), key=lambda loop: loop[0] is along), inner)


def _rounds(body: Body) -> bool:
    parts = scalars.walk(*(e for s in statements(body) for e in expressions_of(s)))
    return any(isinstance(part, Apply) and part.dtype.is_float and part.function not in _EXACT for part in parts)


class _Memory:
    def __init__(self, arguments: Mapping[Buffer, Value]) -> None:
        self.contents = dict(arguments)

    def __getitem__(self, buffer: Buffer) -> Value:
        if buffer not in self.contents:
            if buffer.initial is None:
                self.contents[buffer] = ops.full(buffer.shape, 0, buffer.dtype)
            else:
                self.contents[buffer] = ops.constant(buffer.initial)
        return ops.reshape(self.contents[buffer], (buffer.size,))

    def read(self, view: Strided) -> Value:
        """An axis that does not move gets one element."""
        shape = [extent if stride else 1 for extent, stride in zip(view.shape, view.strides)]
        if replace(view, shape=tuple(shape)).is_whole:
            order = sorted(range(len(shape)), key=lambda d: -view.strides[d])
            return ops.transpose(ops.reshape(self[view.buffer], [shape[d] for d in order]), np.argsort(order).tolist())
        return ops.reindex(
            self[view.buffer], shape, lambda *i: [view.offset + sum(a * b for a, b in zip(i, view.strides))]
        )

    def write(self, view: Strided, value: Value) -> None:
        order = sorted(range(len(view.shape)), key=lambda d: -view.strides[d])
        value = ops.transpose(ops.broadcast_to(value, view.shape), order)
        view = view.select(order)
        if view.is_whole:
            self.contents[view.buffer] = value
            return
        if box := view.as_box():
            starts, shape = box
            whole = ops.reshape(self[view.buffer], view.buffer.shape)
            self.contents[view.buffer] = ops.update(whole, ops.reshape(value, shape), starts, (1,) * len(shape))
            return
        places = view.offset + sum(i * stride for i, stride in zip(np.indices(view.shape), view.strides))
        self.contents[view.buffer] = ops.scatter(self[view.buffer], [ops.constant(np.int64(places))], value)

    def run(self, task: Task, *, runs_routines: bool) -> list[str]:
        """Adds the ops of a task. Gives the reasons for which parts of it run as routines."""
        iterations = _iterations(task.body)
        is_as_written = runs_routines and iterations <= ROUNDED_AS_WRITTEN and _rounds(task.body)
        pieces = [task.body]
        if iterations >= _WORTH_CUTTING or not runs_routines:
            pieces = distribute(task.body)
            if not is_as_written:
                pieces = [each for piece in pieces for each in with_plain_factors(piece, Buffer)]
        if is_as_written:
            self._routine(sum(map(_along_rows, pieces), ()))
            return ["its float arithmetic then rounds exactly as written"]
        reasons = []
        for piece in pieces:
            if reason := self._as_ops(piece, task.convolution if len(pieces) == 1 else None):
                self._routine(piece)
                reasons.append(reason)
        return reasons

    def _routine(self, body: Body) -> None:
        self.contents |= run_routine(body, {buffer: self[buffer] for buffer in buffers_of(body)})

    def _as_ops(self, body: Body, conv: Convolution | None) -> str | None:
        """Adds ordinary ops for a nest, or says why there are none."""
        product = sum_of_products(body)
        if product and product.c.buffer.dtype is not BOOL:
            if conv:
                x, w = (ops.broadcast_to(self.read(view), view.shape) for view in (conv.x, conv.w))
                y = ops.emit(Conv(conv.strides, conv.dilations, x.dtype), x, w)
                self.write(conv.y, self.read(conv.y) + y)
                return None
            if self._contract(product):
                return None
        return self._elementwise(*perfect_nest(body))

    def _elementwise(self, loops: Loops, body: Body) -> str | None:
        """For a nest whose iterations are independent."""
        if not all(isinstance(s, Read | Write) for s in body):
            return "it is not a perfect nest of loads and stores"
        views = [(s, strided(s.buffer, s.offset, loops)) for s in body if isinstance(s, Read | Write)]
        for s, view in views:
            if view is None:
                return f"an index of {s.buffer.name} is not linear, or may be out of range"
            if isinstance(s, Read):
                continue
            has_one_view = all(other_view == view for other, other_view in views if other.buffer is s.buffer)
            if not (view.is_distinct and has_one_view):
                return f"its iterations may depend on each other through {s.buffer.name}"
        values = {
            counter: ops.reshape(ops.iota(extent), [extent if other is counter else 1 for other in loops])
            for counter, extent in loops.items()
        }
        for s, view in views:
            assert view is not None
            if isinstance(s, Read):
                values[s.variable] = self.read(view)
            else:
                self.write(view, _as_value(s.value, values))
        return None

    def _contract(self, product: SumOfProducts) -> bool:
        labels = [tuple(d for d, stride in enumerate(x.strides) if stride) for x in (product.a, product.b, product.c)]
        left, right, result = labels
        summed = set(range(len(product.c.shape))) - set(result)
        if not (summed and summed <= set(left) & set(right) and set(result) <= {*left, *right}):
            return False
        a = self.read(product.a.select(list(left)))
        b = self.read(product.b.select(list(right)))
        total = _rounded(contract(a, left, b, right, result))
        self.write(product.result, total if product.overwrites else _rounded(self.read(product.result) + total))
        return True


def _as_value(expression: Scalar, values: dict[Scalar, Value]) -> Value:
    for part in scalars.walk(expression):
        if isinstance(part, Literal):
            values[part] = ops.constant(part.value, part.dtype)
        elif part not in values:
            assert isinstance(part, Apply)
            operands = [values[x] for x in part.args]
            convert = {"cast": ops.cast, "bitcast": ops.bitcast}.get(part.function)
            result = convert(operands[0], part.dtype) if convert else ops.elementwise(part.function, *operands)
            values[part] = _rounded(result)
    return values[expression]


def _rounded(result: Value) -> Value:
    """In MLIR, the type of an op says how its result is rounded, so no 16-bit float is carried in f32."""
    return ops.rounding_cast(ops.widen(result), result.dtype)
