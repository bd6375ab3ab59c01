"""The op that sends rows down decision trees, and combines the leaves that they reach."""

from dataclasses import dataclass

import numpy as np

from planish.base.dtypes import Array, dtype_of
from planish.ir import loops, scalars
from planish.ir.graph import Kind, Node, Op, Value
from planish.ir.scalars import Scalar
from planish.ir.types import Index, TensorType, loop_index
from planish.operators.primitives.pointwise import evaluate_function
from planish.operators.primitives.reductions import identity_of
from planish.symbolic import Size

COLUMN, THRESHOLD, CHILDREN = range(3)
"""The places in a node's record. The two children come last."""


@dataclass(frozen=True)
class Forest(Op):
    """Of keys [rows, columns], nodes [nodes, 4], roots [groups, trees] and weights [leaves, outputs].

    A row goes to a node's second child if its key is above the threshold, and else to the first. The first nodes are
    the leaves, which are their own children. The result is [rows, groups, outputs]: the weights of the leaves reached,
    combined tree by tree. Nothing is checked at run time, so whoever makes the tables vouches for them.
    """

    combine: str
    depth: int
    """No walk has more steps."""
    kind = Kind.SEQUENTIAL

    def infer(self, keys: TensorType, nodes: TensorType, roots: TensorType, weights: TensorType) -> TensorType:
        return TensorType(weights.dtype, (keys.shape[0], roots.shape[0], weights.shape[1]))

    def evaluate(self, keys: Array, nodes: Array, roots: Array, weights: Array) -> Array:
        rows = np.arange(len(keys))[:, None]
        start = identity_of(self.combine, dtype_of(weights.dtype))
        total = np.full((len(keys), len(roots), weights.shape[1]), start, weights.dtype)
        for root in roots.T:
            at = np.broadcast_to(root, total.shape[:2])
            while (at >= len(weights)).any():
                at = nodes[at, CHILDREN + (keys[rows, nodes[at, COLUMN]] > nodes[at, THRESHOLD])]
            total = evaluate_function(self.combine, total, weights[at])
        return total

    def core(self, node: Node, index: Index) -> loops.Core:
        keys, nodes, roots, weights = node.inputs
        row, group, output = index
        extents = roots.shape[1], nodes.shape[0], keys.shape[1], 2, weights.shape[0]
        tree, at, column, side, leaf = loop_index("r", extents)
        return loops.Forest(
            self.combine,
            self.depth,
            index,
            loops.ForestPlaces(tree, at, column, side, leaf),
            root=roots.load((group, tree)),
            column=nodes.load((at, COLUMN)),
            key=keys.load((row, column)),
            threshold=nodes.load((at, THRESHOLD)),
            child=nodes.load((at, CHILDREN + side)),
            weight=weights.load((leaf, output)),
        )

    def element(self, node: Node, index: Index) -> Scalar:
        return scalars.result(node.output.dtype)

    def reads_per_element(self, node: Node, operand: Value) -> tuple[Size, Size]:
        keys, _, roots, _ = node.inputs
        return keys.shape[0] * roots.size * self.depth, operand.size
