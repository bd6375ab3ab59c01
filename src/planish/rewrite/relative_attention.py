"""Attention with a short table of relative positions, as in Glow-TTS and VITS, in memory that is linear in the length.

Models pad the table to 2T - 1 rows, and *skew* between columns by key and columns by distance with pads, reshapes and
slices. Whatever their spelling, the rules here follow an index through those views, and prove where it leads.
"""

from dataclasses import dataclass

import numpy as np

from planish import operators as ops
from planish.base.dtypes import BOOL, Array
from planish.ir import scalars
from planish.ir.graph import Graph, Value, ValueLoad
from planish.ir.scalars import Scalar
from planish.ir.types import Index, axis, loop_index, typical
from planish.operators.primitives.composites import Softmax
from planish.operators.primitives.sources import numbers
from planish.operators.primitives.view_ops import Pad, Reshape, Slice, Transpose
from planish.rewrite.attention import attention_of, is_matmul, score_chain, withdraw_refusal
from planish.rewrite.engine import Rule, rewrite
from planish.rewrite.matching import is_shared, number, same_axis
from planish.rewrite.padding import pads_a_product
from planish.symbolic import Size, Symbol, substitute, symbols_of

_MOST_VIEWS = 12  # in one skew
_LEAST_GROWTH = 3  # of the length over the table's. Below it, the padded table is hardly more work


@dataclass(frozen=True)
class _Table:
    """A constant, whose rows along `axis` belong to the keys at these `distances` from the query."""

    array: Array
    axis: int
    distances: range


def _table_in(padded: Value, length: Size) -> _Table | None:
    """The table, if `padded` is one with zeros around it, for all distances from 1 - `length` on."""
    if pad := padded.op(Pad):
        rows, fill = padded.operands("pad")
        along = pad.only_axis
        if along is None or rows.constant is None or number(fill) != 0:
            return None
        first = pad.before[along] - (length - 1)
        count = rows.constant.shape[along]
        if not isinstance(first, int) or not 0 < _LEAST_GROWTH * count <= typical(length):
            return None
        return _Table(rows.constant, along, range(first, first + count))
    transpose = padded.op(Transpose)
    table = _table_in(padded.source, length) if transpose or padded.op(Reshape) else None
    if table is None:
        return None
    if transpose:
        return _Table(table.array.transpose(transpose.order), transpose.order.index(table.axis), table.distances)
    moved = same_axis(padded.source.shape, table.axis, padded.shape)
    if moved is None:
        return None
    shape = ops.replaced(padded.shape, moved, len(table.distances))
    return None if symbols_of(*shape) else _Table(table.array.reshape(numbers(shape)), moved, table.distances)


class _Skew:
    """A chain of views from `source` to `result`, both of which have a row for each query."""

    def __init__(self, result: Value) -> None:
        self.result = result
        self.views: list[Value] = []
        self.source = result
        while len(self.views) < _MOST_VIEWS and any(map(self.source.op, (Pad, Reshape, Slice))):
            self.views.append(self.source)
            self.source = self.source.source
        # With no query there is nothing to prove. Saying so clears the clamps from the bounds of the slices.
        length = result.shape[-2]
        self._renaming: dict[Symbol, Size] = {}
        if isinstance(length, Symbol):
            self._renaming[length] = Symbol("@length", 1)
        self.length = substitute(length, self._renaming)
        self.batch = loop_index("b", result.shape[:-2])
        self.query = axis("q", self.length)
        self.key = axis("k", self.length)
        self.distance = self.key - self.query + self.length - 1

    def element(self, column: Size) -> Scalar:
        """What the result holds in the query's row."""
        return self._resolved(self.result.load(self._index(column)))

    def of_source(self, column: Size) -> Scalar:
        return self.source.load(self._index(column))

    def _index(self, column: Size) -> Index:
        return *self.batch, self.query, column

    def _resolved(self, expression: Scalar) -> Scalar:
        def resolve(_: Scalar, part: Scalar) -> Scalar:
            if not isinstance(part, ValueLoad) or part.value.node is None:
                return part
            node = part.value.node
            if part.value not in self.views and number(part.value) is None:
                return part
            return self._resolved(node.op.element(node, part.sizes).substitute(self._renaming))

        return scalars.transform(expression, resolve)


def look_up_relative_scores(y: Value, *_: Value) -> Value | None:
    """skew(q @ pad(table))[i, j]  ->  (q @ table)[i, j - i], or q @ 0 past the table's ends"""
    if y.rank < 2 or y.shape[-2] != y.shape[-1]:
        return None
    length = y.shape[-1]
    skew = _Skew(y)
    if not is_matmul(skew.source) or skew.source.shape != (*y.shape[:-1], 2 * length - 1):
        return None
    query, padded = skew.source.operands("contract")
    table = _table_in(padded, length)
    if table is None or table.axis != y.rank - 1 or skew.element(skew.key) is not skew.of_source(skew.distance):
        return None
    count = len(table.distances)
    first = table.distances[0]
    with_zeros = np.pad(table.array, [(0, 0)] * table.axis + [(0, 1)])
    scores = ops.matmul(query, ops.constant(with_zeros), y.dtype)
    near, far = ops.narrow(scores, -1, 0, count), ops.narrow(scores, -1, count, 1)
    is_near = ops.reindex(ops.full((count,), True, BOOL), y.shape, lambda *i: [i[-1] - i[-2] - first], False)
    return ops.where(is_near, ops.reindex(near, y.shape, lambda *i: [*i[:-1], i[-1] - i[-2] - first], 0), far)


def recognise_relative_attention(y: Value, attended: Value, relative: Value) -> Value | None:
    """p @ v + skew(p) @ pad(table)  ->  attention, which also gives the weights near each query, + those @ table"""
    if not is_matmul(attended) or not is_matmul(relative) or attended.shape != relative.shape:
        return None
    weights, value = attended.operands("contract")
    skewed, padded = relative.operands("contract")
    length = weights.shape[-2]
    if weights.op(Softmax) != Softmax((y.rank - 1,)) or weights.shape != (*y.shape[:-1], length):
        return None
    skew = _Skew(skewed)
    chain = score_chain(weights.source)
    if skew.source is not weights or skewed.shape != (*y.shape[:-1], 2 * length - 1) or chain is None:
        return None
    if weights.use_count > 2 or is_shared(attended, relative, *skew.views, *chain) or not _only_moves(skew):
        return None
    table = _table_in(padded, length)
    # A row that a short input cuts off is now multiplied by 0, so it must be finite.
    if table is None or table.axis != y.rank - 2 or not np.isfinite(table.array).all():
        return None
    both = attention_of(chain, value, band=table.distances)
    features = y.shape[-1]
    band = ops.narrow(both, -1, features, len(table.distances))
    withdraw_refusal(attended)
    return ops.narrow(both, -1, 0, features) + ops.matmul(band, ops.widen(ops.constant(table.array)), y.dtype)


def _only_moves(skew: _Skew) -> bool:
    """Whether each weight goes to the column of its distance, and all other columns hold 0."""
    zero = scalars.literal(0, skew.source.dtype)
    before = axis("column", skew.length - 1 - skew.query)
    after = 2 * skew.length - 1 - skew.query + axis("column", skew.query)
    is_moved = skew.element(skew.distance) is skew.of_source(skew.key)
    return is_moved and skew.element(before) is zero and skew.element(after) is zero


def shorten_relative_attention(graph: Graph) -> None:
    """It must come before `skip_padding_in_products`, which would take its patterns apart."""
    if pads_a_product(graph):
        scores = Rule(look_up_relative_scores, ("slice", "reshape"))
        rewrite(graph, [scores, Rule(recognise_relative_attention, ("add",), commutative=True)])
