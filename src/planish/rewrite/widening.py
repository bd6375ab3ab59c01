"""Carries 16-bit floats in f32 between ops. They are rounded only where the model casts them or returns them.

Models are validated on runtimes that do the same, and rely on it: a sum of squares or an attention score often leaves
the range of f16 before a later op brings it back. A value that 16 bits hold exactly, such as an input, a weight or a
view of one, stays narrow in memory.
"""

from collections.abc import Sequence
from dataclasses import replace

from planish import operators as ops
from planish.base.dtypes import DType
from planish.ir.graph import Graph, Kind, Node, Value
from planish.ir.types import TensorType
from planish.operators.primitives.control import If, Loop
from planish.operators.primitives.indexing import Scatter
from planish.operators.primitives.pointwise import Bitcast, Cast
from planish.operators.primitives.routines import Run
from planish.operators.primitives.view_ops import Concat


def carry_halves_in_f32(graph: Graph) -> None:
    """This settles what an imported graph means, so it comes before any other pass, and before the interpreter."""
    values = (x for region in graph.with_regions() for node in region.nodes() for x in (*node.inputs, *node.outputs))
    if any(x.dtype.is_half for x in values):
        _Widening(graph).run([x.dtype for x in graph.inputs], [x.dtype for x in graph.outputs])


class _Widening:
    """Retypes one region in place. A value is *carried* if it was declared as a 16-bit float and is now f32."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.declared = {node: [x.dtype for x in node.inputs] for node in graph.prune()}
        self.replacements: dict[Value, Value] = {}
        self.returned_narrow: set[Value] = set()

    def run(self, inputs: Sequence[DType], outputs: Sequence[DType]) -> None:
        """Gives the region these element types at its two ends."""
        graph = self.graph
        self.returned_narrow = {y for y, dtype in zip(graph.outputs, outputs) if dtype.is_half}
        for x, dtype in zip(graph.inputs, inputs, strict=True):
            x.type = TensorType(dtype, x.shape)
        for node, declared in self.declared.items():
            node.inputs = [self.replacements.get(x, x) for x in node.inputs]
            if any(dtype.is_half for dtype in (*declared, *(y.dtype for y in node.outputs))):
                with ops.building(graph, node.origins):
                    self._retype(node, declared)
        for position, dtype in enumerate(outputs):
            y = graph.outputs[position]
            with ops.building(graph, graph.output_origins[position]):
                graph.set_output(position, ops.rounding_cast(self.replacements.get(y, y), dtype))
        graph.prune()

    def _retype(self, node: Node, declared: list[DType]) -> None:
        op = node.op
        if isinstance(op, If | Loop):
            _retype_control(node, op)
        elif isinstance(op, Bitcast | Run) or self._extends_cache(node):  # these see the bits
            node.inputs = list(map(ops.rounding_cast, node.inputs, declared))
        elif isinstance(op, Cast):
            self._retype_cast(node, op)
        elif op.kind is Kind.CONTRACTION:  # it widens its own operands, so no f32 copy of the weights is made
            node.op = op.in_f32()
        elif any(x.dtype is not dtype for x, dtype in zip(node.inputs, declared)) or not op.is_exact:
            node.inputs = list(map(ops.widen, node.inputs))
        types = node.op.infer(*(x.type for x in node.inputs))
        if isinstance(types, TensorType):
            types = [types]
        for y, type in zip(node.outputs, types, strict=True):
            y.type = type

    def _extends_cache(self, node: Node) -> bool:
        """Whether the node adds rows to a narrow tensor, or replaces some, and the result is returned as narrow."""
        op = node.op
        only_moves = isinstance(op, Concat) or (isinstance(op, Scatter) and not op.combine)
        return only_moves and node.inputs[0].dtype.is_half and node.output in self.returned_narrow

    def _retype_cast(self, node: Node, op: Cast) -> None:
        (x,) = node.inputs
        if not op.is_exact:
            op = op.in_f32()
            node.op = op
        if x.dtype is op.dtype:
            self.replacements[node.output] = x
            x.name = x.name or node.output.name
            self.graph.provenance.views.update(node.origins)


def _retype_control(node: Node, op: If | Loop) -> None:
    """The results of a region, and so the state of a loop, are always carried."""
    if isinstance(op, Loop):
        node.inputs[: op.carried] = map(ops.widen, node.inputs[: op.carried])
    else:
        node.op = replace(op, types=tuple(TensorType(type.dtype.compute, type.shape) for type in op.types))
    for region in op.regions:
        _Widening(region).run([x.dtype for x in node.inputs], [y.dtype.compute for y in region.outputs])
