"""Attention on 16-bit floats as one op. Other targets spell it out, having no instructions for it."""

from dataclasses import dataclass, replace

from planish.base.dtypes import BF16, F16, F32
from planish.ir import loops, scalars
from planish.ir.graph import Graph, Node
from planish.ir.scalars import Scalar
from planish.ir.types import Index, broadcast_index
from planish.operators.composites import Attention


@dataclass(frozen=True)
class NarrowAttention(Attention):
    """The scores are rounded to the operands' type after each step, as the source's own operations round them."""

    def core(self, node: Node, index: Index) -> loops.Core:
        core = Attention((), self.zero_undefined).core(node, index)
        assert isinstance(core, loops.Attention)
        place = (*index[:-1], core.keys)
        others = [scalars.load(x, broadcast_index(place, x.shape)) for x in node.inputs[3:]]
        score = self._score(scalars.apply, scalars.cast(core.score, node.output.dtype), others)
        return replace(core, score=score).map(lambda operand: scalars.cast(operand, F32))

    def element(self, node: Node, index: Index) -> Scalar:
        return scalars.cast(scalars.result(F32), node.output.dtype)


def keep_narrow_attention_whole(graph: Graph) -> None:
    for region in graph.with_regions():
        for node in region.nodes():
            if isinstance(node.op, Attention) and node.output.dtype in (F16, BF16):
                query, key, value = node.inputs[:3]
                if 1 not in (*query.shape[-2:], key.shape[-1], value.shape[-1]):
                    node.op = NarrowAttention(node.op.steps, node.op.zero_undefined)
