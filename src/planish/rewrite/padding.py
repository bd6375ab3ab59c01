"""Products with an operand that is mostly padding, as a table of relative positions is on a long input."""

from dataclasses import dataclass, replace

from planish import operators as ops
from planish.base.dtypes import BOOL
from planish.ir.graph import Graph, Value
from planish.ir.types import typical
from planish.operators.primitives.contractions import Contract
from planish.operators.primitives.view_ops import Pad, Reshape, Transpose
from planish.rewrite.engine import Rule, rewrite
from planish.rewrite.matching import number, same_axis
from planish.symbolic import Size, maximum, minimum

_LEAST_GROWTH = 4  # of the padded axis
_LEAST_PADDING = 48  # less is multiplied sooner than the other operand is read again


@dataclass(frozen=True)
class _Padding:
    """Along `axis`, the first `before` elements and the last `after` are `fill`."""

    axis: int
    before: Size
    after: Size
    fill: Value

    def stripped(self, x: Value, axis: int) -> Value:
        starts = ops.replaced((0,) * x.rank, axis, self.before)
        return ops.window(x, starts, ops.replaced(x.shape, axis, x.shape[axis] - self.before - self.after))

    def restored(self, x: Value, axis: int) -> Value:
        none = (0,) * x.rank
        return ops.pad(x, ops.replaced(none, axis, self.before), ops.replaced(none, axis, self.after))

    def is_content(self, x: Value, axis: int) -> Value:
        everywhere = ops.full(ops.replaced((1,) * x.rank, axis, x.shape[axis]), True, BOOL)
        return self.restored(self.stripped(everywhere, axis), axis)


def _padding_of(x: Value) -> _Padding | None:
    if pad := x.op(Pad):
        source, fill = x.operands("pad")
        axis = pad.only_axis
        if axis is None:
            return None
        content = source.shape[axis]
        extent = x.shape[axis]
        if not isinstance(content, int) or typical(extent) < max(_LEAST_GROWTH * content, content + _LEAST_PADDING):
            return None
        # An amount may be negative, and may cut more than the content.
        before = minimum(maximum(pad.before[axis], 0), extent)
        return _Padding(axis, before, minimum(maximum(pad.after[axis], 0), extent - before), fill)
    transpose = x.op(Transpose)
    if (transpose or x.op(Reshape)) and (found := _padding_of(x.source)):
        moved = transpose.order.index(found.axis) if transpose else same_axis(x.source.shape, found.axis, x.shape)
        return None if moved is None else replace(found, axis=moved)
    return None


def skip_padding(y: Value, *operands: Value) -> Value | None:
    """x @ pad(w)  ->  x @ w, and one column for all the padding, which keeps every NaN that it would make"""
    op = y.op(Contract)
    assert op is not None
    for side in (1, 0):
        w = operands[side]
        x = operands[1 - side]
        own, others = (op.right, op.left) if side else (op.left, op.right)
        padding = _padding_of(w)
        if padding is None:
            continue

        def times(x: Value, w: Value, side: int = side) -> Value:
            return ops.emit(op, x, w) if side else ops.emit(op, w, x)

        label = own[padding.axis]
        content = padding.stripped(w, padding.axis)
        if label not in others:
            axis = op.result.index(label)
            outside = times(x, ops.full(ops.replaced(w.shape, padding.axis, 1), padding.fill, w.dtype))
            return ops.where(padding.is_content(y, axis), padding.restored(times(x, content), axis), outside)
        axis = others.index(label)
        if label not in op.result and number(padding.fill) == 0 and x.shape[axis] == w.shape[padding.axis]:
            zeros = ops.full([1 if each in op.result else n for each, n in zip(own, w.shape)], 0, w.dtype)
            inside = times(padding.stripped(x, axis), content)
            if not y.dtype.is_float:
                return inside
            return inside + times(ops.where(padding.is_content(x, axis), 0, x), zeros)
    return None


def pads_a_product(graph: Graph) -> bool:
    nodes = (node for region in graph.with_regions() for node in region.nodes())
    return any(isinstance(node.op, Contract) and any(map(_padding_of, node.inputs)) for node in nodes)


def skip_padding_in_products(graph: Graph) -> None:
    if pads_a_product(graph):
        rewrite(graph, [Rule(skip_padding, ("contract",))])
