"""Spells composites out in primitives, once no rule needs them whole."""

from planish.ir.graph import Graph, Value
from planish.operators.primitives.composites import Attention
from planish.rewrite.engine import Rule, rewrite


def expand_composites(graph: Graph, *, tiled_attention: bool, single_queries: bool = False) -> None:
    """Attention stays whole for a target with `tiled_attention`; for one query, only with `single_queries` too."""

    def expand(y: Value, *operands: Value) -> Value | None:
        assert y.node is not None
        op = y.node.op
        if (
            isinstance(op, Attention)
            and tiled_attention
            and op.can_be_tiled(y.node)
            and (single_queries or y.shape[-2] != 1)
        ):
            return None
        return op.expand(*operands)

    composites = ("mean", "softmax", "normalise", "gelu", "attention", "quantise", "dequantise")
    rewrite(graph, [Rule(expand, composites, reported=False)])
