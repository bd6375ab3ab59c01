"""Computes only the part of a tensor that is read: the last layer of a model that keeps one token, for instance."""

from collections import defaultdict
from dataclasses import dataclass, replace

from planish import operators as ops
from planish.ir.graph import Graph, Kind, Node, Value
from planish.ir.types import typical
from planish.operators.primitives.composites import Attention, Gelu, Mean, Normalise, Softmax
from planish.operators.primitives.contractions import Contract
from planish.operators.primitives.pointwise import Cast, Elementwise
from planish.operators.primitives.quantisation import Dequantise, Quantise
from planish.operators.primitives.reductions import Reduce
from planish.operators.primitives.scaled import ScaledProduct
from planish.operators.primitives.view_ops import Reshape, Slice, Transpose
from planish.rewrite.matching import same_axis
from planish.symbolic import Size


@dataclass(frozen=True)
class _Part:
    axis: int
    start: Size
    length: Size

    def of(self, x: Value) -> Value:
        starts = ops.replaced((0,) * x.rank, self.axis, self.start)
        return ops.window(x, starts, ops.replaced(x.shape, self.axis, self.length))


def narrow_to_what_is_read(graph: Graph) -> None:
    for region in graph.with_regions():
        nodes = region.prune()
        plans = _plan(nodes)
        products = [node for node in plans if node.op.kind is Kind.CONTRACTION or isinstance(node.op, Attention)]
        for node in products:
            graph.provenance.decide(node.origins, "computed in part", "only a slice of its result is ever read")
        if products:  # inlining does as much for pointwise work
            _rebuild(region, nodes, plans)


def _plan(nodes: list[Node]) -> dict[Node, tuple[_Part, list[_Part | None]]]:
    """For each node whose readers all want the same part: that, and the part of each operand that it takes."""
    wanted: dict[Value, list[_Part | None]] = defaultdict(list)
    plans = {}
    for node in reversed(nodes):
        parts: list[_Part | None] = [None] * len(node.inputs)
        if isinstance(node.op, Slice):
            parts = [_sliced_part(node.op, node.inputs[0])]
        elif node.op.kind is not Kind.HOST and not node.output.is_output and len(set(wanted[node.output])) == 1:
            part = wanted[node.output][0]
            if part and (axes := _operand_axes(node, part.axis)):
                parts = [None if axis is None else replace(part, axis=axis) for axis in axes]
                plans[node] = part, parts
        for x, part in zip(node.inputs, parts):
            wanted[x].append(part)
    return plans


def _sliced_part(op: Slice, x: Value) -> _Part | None:
    changed = [d for d, (old, new, step) in enumerate(zip(x.shape, op.shape, op.steps)) if old != new or step != 1]
    if len(changed) != 1:
        return None
    (d,) = changed
    if op.steps[d] != 1 or 2 * typical(op.shape[d]) > typical(x.shape[d]):
        return None
    return _Part(d, op.starts[d], op.shape[d])


def _operand_axes(node: Node, axis: int) -> list[int | None] | None:
    """The axis of each operand that goes with this one of the result, if the op works along it element by element."""
    op = node.op
    y = node.output

    def aligned(x: Value) -> int | None:
        own = axis - y.rank + x.rank
        return own if own >= 0 and x.shape[own] != 1 else None

    if isinstance(op, Elementwise | Cast | Gelu | Quantise) or op == Dequantise():
        return list(map(aligned, node.inputs))
    if isinstance(op, Reduce | Mean | Softmax | Normalise):
        return None if axis in op.axes else [axis]
    if isinstance(op, Transpose):
        return [op.order[axis]]
    if isinstance(op, Reshape):
        same = same_axis(y.shape, axis, node.inputs[0].shape)
        return None if same is None else [same]
    if isinstance(op, Contract):
        label = op.result[axis]
        places = [own.index(label) if label in own else None for own in (op.left, op.right)]
        return [None if d is None or x.shape[d] == 1 else d for x, d in zip(node.inputs, places)]
    if isinstance(op, ScaledProduct) and axis != y.rank - 1:
        return [axis, *[None] * (len(node.inputs) - 1)]
    if isinstance(op, Attention) and not op.band and axis == y.rank - 2:
        return [axis, None, None, *map(aligned, node.inputs[3:])]
    return None


def _rebuild(graph: Graph, nodes: list[Node], plans: dict[Node, tuple[_Part, list[_Part | None]]]) -> None:
    narrowed: dict[Value, Value] = {}
    for node in nodes:
        if node in plans:
            part, parts = plans[node]
            op = node.op
            if isinstance(op, Reshape):
                op = Reshape(ops.replaced(op.shape, part.axis, part.length))
            with ops.building(graph, node.origins):
                operands = [x if own is None else narrowed.get(x) or own.of(x) for x, own in zip(node.inputs, parts)]
                narrowed[node.output] = ops.emit(op, *operands)
        elif isinstance(node.op, Slice) and node.inputs[0] in narrowed:
            graph.provenance.views.update(node.origins)
            graph.replace(node.output, narrowed[node.inputs[0]])
