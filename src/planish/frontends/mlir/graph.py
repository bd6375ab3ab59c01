"""Turns tasks into graph ops, with each buffer's contents as an SSA value.

Products, convolutions and independent iterations become ordinary ops, which fuse and vectorise. The rest run in order.
"""

from collections.abc import Mapping
from dataclasses import replace
from math import prod

import numpy as np

from planish import operators as ops
from planish.base.dtypes import BOOL
from planish.ir import scalars
from planish.ir.graph import Value
from planish.ir.imperative.nests import Loops, SumOfProducts, perfect_nest, strided, sum_of_products
from planish.ir.imperative.routines import Body, Buffer, Read, Write, expressions_of, statements
from planish.ir.imperative.tasks import Strided, Task, TaskGraph
from planish.ir.scalars import Apply, Literal, Scalar
from planish.operators.primitives.contractions import Conv, contract
from planish.operators.primitives.routines import run_routine

ROUNDED_AS_WRITTEN = 1 << 18
"""Float arithmetic of up to this many iterations, a fraction of a millisecond, is neither reordered nor fused."""

_EXACT = {"select", "bitcast", "eq", "ne", "lt", "le", "isnan", "min", "max", "abs"}


def add_tasks(tasks: TaskGraph, arguments: Mapping[Buffer, Value]) -> None:
    """Adds the tasks and their outputs to the graph that is being built. `arguments` are the buffers at the start."""
    graph = ops.current()
    memory = _Memory(arguments)
    for task in tasks.tasks:
        with ops.building(graph, task.origins):
            reason = memory.as_ops(task)
            if reason is not None:
                graph.provenance.decide(task.origins, "run in order, on one thread", reason)
                memory.contents |= run_routine(task.body, {b: memory[b] for b in (*task.reads, *task.writes)})
    for name, buffer in tasks.outputs.items():
        writers = [task.origins for task in tasks.tasks if buffer in task.writes]
        with ops.building(graph, writers[-1] if writers else None):
            graph.add_output(name, ops.reshape(memory[buffer], buffer.shape))


def _rounds(task: Task) -> bool:
    parts = scalars.walk(*(e for s in statements(task.body) for e in expressions_of(s)))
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
        places = view.offset + sum(i * stride for i, stride in zip(np.indices(view.shape), view.strides))
        self.contents[view.buffer] = ops.scatter(self[view.buffer], [ops.constant(np.int64(places))], value)

    def as_ops(self, task: Task) -> str | None:
        """Adds ordinary ops for a task, or says why there are none."""
        product = sum_of_products(task.body)
        loops, body = perfect_nest(task.body)
        iterations = product.work if product else prod(loops.values())
        if _rounds(task) and iterations <= ROUNDED_AS_WRITTEN:
            return "its float arithmetic then rounds exactly as written"
        if product and product.c.buffer.dtype is not BOOL:
            if conv := task.convolution:
                x, w = (ops.broadcast_to(self.read(view), view.shape) for view in (conv.x, conv.w))
                y = ops.emit(Conv(conv.strides, conv.dilations, x.dtype), x, w)
                self.write(conv.y, self.read(conv.y) + y)
                return None
            if self._contract(product):
                return None
        return self._elementwise(loops, body)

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
