"""Rewrites before mapping: convolutions become products, and a product takes over the zero fill before it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from planish import operators as ops
from planish.base.origins import Provenance
from planish.fusion import lower
from planish.ir.graph import Graph, Value
from planish.ir.imperative.nests import SumOfProducts, sum_of_products, zero_filled
from planish.ir.imperative.routines import Body
from planish.ir.imperative.tasks import Convolution, Strided, Task, TaskGraph
from planish.ir.types import Index
from planish.operators.primitives.contractions import Conv, contract
from planish.rewrite import Rule, rewrite
from planish.symbolic import Size, product
from planish.targets.cgra.lowering.stages import StageReader


def im2col(y: Value, x: Value, w: Value) -> Value | None:
    """conv(x, w)  ->  matmul(patches(x), w), where each patch lists all that one output position reads."""
    conv = y.op(Conv)
    assert conv is not None
    space = y.shape[3:]
    rank = y.rank - 3

    def source(sample: int, group: int, *index: int) -> list[int]:
        steps = zip(index[:rank], conv.strides, index[rank + 1 :], conv.dilations)
        return [sample, group, index[rank], *(at * stride + tap * dilation for at, stride, tap, dilation in steps)]

    leading = (*x.shape[:2], *space)
    depth = product(w.shape[2:])
    patches = ops.reshape(ops.reindex(x, (*leading, *w.shape[2:]), source), (*leading, depth))
    positions = tuple(range(4, 4 + rank))  # after the labels of the sample, the group, the filter and the depth
    filters = ops.reshape(w, (*w.shape[:2], depth))
    return contract(patches, (0, 1, *positions, 3), filters, (1, 2, 3), (0, 1, 2, *positions), conv.dtype)


RULES = [Rule(im2col, ("conv",))]


def _offset(view: Strided, index: Index) -> Size:
    return view.offset + sum(i * stride for i, stride in zip(index, view.strides))


def _convolution_tasks(task: Task, conv: Convolution, provenance: Provenance, names: set[str]) -> list[Task]:
    """The tasks of im2col and a product, found by taking the convolution through a graph of its own."""
    views = [conv.x, conv.w, conv.y]
    strides = conv.strides
    dilations = conv.dilations
    if conv.sums_channels_first:  # as one more axis of space, the channels keep their place in the sum
        padded = [Strided(v.buffer, v.offset, (*v.shape, 1), (*v.strides, 0)) for v in views]
        rank = len(conv.x.shape)
        strides = (*strides, 1)
        dilations = (*dilations, 1)
        views = [*(v.select([0, 1, rank, *range(3, rank), 2]) for v in padded[:2]), padded[2]]
    with ops.building(Graph(provenance), task.origins) as graph:
        x, w = (graph.add_input(v.buffer.name, ops.full(v.shape, 0, v.buffer.dtype).type) for v in views[:2])
        y = ops.emit(Conv(strides, dilations, x.dtype), x, w)
        graph.add_output(conv.y.buffer.name, y)
    y.name = conv.y.buffer.name
    rewrite(graph, RULES)
    block = lower(graph, "full")
    reader = StageReader(names)
    for tensor, view in zip(block.inputs + block.outputs, views, strict=True):
        reader.homes[tensor] = view.buffer, partial(_offset, view)
    reader.accumulated.update(block.outputs)
    found = [each for group in block.groups() for stage in group.stages for each in reader.tasks(stage)]
    return [replace(each, name=f"{task.name}.{'product' if each.is_named_product else 'im2col'}") for each in found]


@dataclass(eq=False)
class Matched:
    task: Task
    gemm: SumOfProducts | None = None
    fill: Task | None = None
    """The zero fill that the product can stand in for."""


def as_gemm(body: Body, *, is_named: bool) -> SumOfProducts | None:
    """The matrix product that these loops are. One that the source names may also have a vector for an operand."""
    found = sum_of_products(body)
    if found is None:
        return None
    rows = found.axes(a=True, b=False, c=True)
    columns = found.axes(a=False, b=True, c=True)
    depth = found.axes(a=True, b=True, c=False)
    batch = found.axes(a=True, b=True, c=True)
    if len(depth) != 1 or len(rows + columns + depth + batch) != len(found.c.shape):
        return None
    if is_named:
        return found if rows or columns else None
    matrices = found.a.select(rows + depth + batch), found.b.select(columns + depth + batch)
    return found if rows and columns and all(matrix.is_distinct for matrix in matrices) else None


def _same_elements(a: Strided, b: Strided) -> bool:
    is_forward = min((*a.strides, *b.strides), default=0) >= 0
    return a.buffer is b.buffer and (
        (a.is_whole and b.is_whole) or (is_forward and (a.offset, a.moving) == (b.offset, b.moving))
    )


def _zero_fill(gemm: SumOfProducts, earlier: list[Matched]) -> Task | None:
    """The last task to touch the product's buffer, if all that it does is to clear the product's elements."""
    for match in reversed(earlier):
        task = match.task
        if gemm.c.buffer in task.reads + task.writes:
            filled = zero_filled(task.body)
            return task if filled and _same_elements(filled, gemm.result) else None
    return None


def match_patterns(graph: TaskGraph) -> list[Matched]:
    """The tasks to map, in order, each with the matrix product that it is, if it is one."""
    names = {buffer.name for buffer in graph.buffers()}
    matched: list[Matched] = []
    for source in graph.tasks:
        conv = source.convolution
        tasks = [source]
        if conv and conv.x.buffer.dtype.compute is source.writes[0].dtype and sum_of_products(source.body):
            tasks = _convolution_tasks(source, conv, graph.provenance, names)
        for task in tasks:
            gemm = as_gemm(task.body, is_named=task.is_named_product)
            fill = _zero_fill(gemm, matched) if gemm and not gemm.overwrites else None
            matched.append(Matched(task, gemm, fill))
    return matched
