"""The parts of attention, which every front end puts together in the order that its own definition gives.

Operands are [..., heads, tokens, size], and scores are [..., heads, queries, keys]. Between `scores_of` and the softmax
each part is elementwise, which is the form that `rewrite/attention.py` fuses into one kernel.
"""

import math

from planish.base.dtypes import BOOL
from planish.base.errors import ModelError
from planish.ir.graph import Value
from planish.operators.primitives.build import constant, iota, require
from planish.operators.primitives.composites import softmax
from planish.operators.primitives.contractions import matmul
from planish.operators.primitives.indexing import scatter
from planish.operators.primitives.pointwise import as_value, cast, elementwise, where, widen
from planish.operators.primitives.reductions import count_of, positions, reduce
from planish.operators.primitives.views import (
    broadcast_to,
    concat,
    flip,
    match_shape,
    move_axis,
    narrow,
    pad,
    reshape,
    split,
    transpose,
    unsqueeze,
)
from planish.symbolic import Size, maximum


def split_heads(x: Value, heads: Size) -> Value:
    """[batch, tokens, heads * size] as [batch, heads, tokens, size]."""
    if x.rank != 3 or (isinstance(heads, int) and heads < 1):
        raise ModelError(f"cannot divide {x.type} among {heads} heads")
    batch, tokens, width = x.shape
    return transpose(reshape(x, (batch, tokens, heads, width // heads)), (0, 2, 1, 3))


def join_heads(x: Value) -> Value:
    """[batch, heads, tokens, size] as [batch, tokens, heads * size]."""
    batch, heads, tokens, size = x.shape
    return reshape(transpose(x, (0, 2, 1, 3)), (batch, tokens, heads * size))


def repeat_heads(x: Value, heads: Size) -> Value:
    """Keys or values for so many heads of queries, where neighbours share one. A single head is left to broadcast."""
    *batch, shared, tokens, size = x.shape
    if shared in (heads, 1):
        return x
    require(-(heads % shared), "{} heads cannot share {} heads of keys", heads, shared)
    repeated = broadcast_to(unsqueeze(x, -3), (*batch, shared, heads // shared, tokens, size))
    return reshape(repeated, (*batch, heads, tokens, size))


def scores_of(query: Value, key: Value, scale: Value | float | None = None) -> Value:
    """Each query's product with each key, times `scale`. The default scale is 1 / sqrt(size)."""
    products = matmul(query, move_axis(key, -1, -2))
    if scale is None:
        size = query.shape[-1]
        if isinstance(size, int) and size > 0:
            return products * (1 / math.sqrt(size))
        scale = cast(elementwise("rsqrt", as_value(size, products.dtype.compute)), products.dtype)
    return products * scale


def soft_cap(scores: Value, cap: float) -> Value:
    """Squeezes the scores smoothly into (-cap, cap). A cap that is not positive stands for none."""
    return elementwise("tanh", scores / cap) * cap if cap > 0 else scores


def query_positions(queries: Size, first: Value | Size = 0) -> Value:
    """The number of the key at which each query stands, as [..., queries, 1], if the first stands at `first`."""
    own = unsqueeze(iota(queries), 1)
    return own + first if isinstance(first, Value) or first != 0 else own


def visible_keys(
    at: Value, keys: Size, *, behind: int | None = None, ahead: int | None = None, key_counts: Value | None = None
) -> Value | None:
    """A boolean mask of the keys that queries see from the `query_positions` `at`, or None if they see them all.

    A query sees its own key, `behind` keys before it and `ahead` keys after it, so a causal mask has `ahead=0`.
    Keys from `key_counts` on are padding.
    """
    key = iota(keys)
    visible = None if key_counts is None else key < key_counts
    if ahead is not None:
        visible = both(visible, key <= (at + ahead if ahead else at))
    if behind is not None:
        visible = both(visible, key >= at - behind)
    return visible


def causal_mask(scores: Value, first: Size = 0) -> Value:
    """True where a key is not ahead of the query. The first query stands at the key numbered `first`."""
    at = query_positions(count_of(scores, -2), first)
    visible = visible_keys(at, count_of(scores, -1), ahead=0)
    assert visible is not None
    return visible


def both(earlier: Value | None, mask: Value) -> Value:
    """The keys that two boolean masks let a query see."""
    return mask if earlier is None else earlier & mask


def apply_mask(scores: Value, mask: Value | None) -> Value:
    """A boolean mask is true where a query may look. Any other is added to the scores."""
    if mask is None:
        return scores
    if mask.dtype is BOOL:
        return where(mask, scores, -math.inf)
    return scores + cast(mask, scores.dtype)


def zero_where_blind(x: Value, mask: Value) -> Value:
    """Zeros in the rows of those queries from which the mask hides every key. The softmax leaves NaN there."""
    return where(reduce("max", as_boolean(mask), -1, keepdims=True), x, 0)


def as_boolean(mask: Value) -> Value:
    """A mask that is added to the scores hides a key with -inf."""
    return mask if mask.dtype is BOOL else elementwise("ne", mask, -math.inf)


def softmax_with_sink(scores: Value, sink: Value) -> Value:
    """The weights, where one more key without a value competes for them. `sink` is its score."""
    column = broadcast_to(cast(sink, scores.dtype), (*scores.shape[:-1], 1))
    return narrow(softmax(concat([scores, column], -1)), -1, 0, scores.shape[-1])


def write_cache(past: Value, new: Value, rows: Value, length: Size) -> Value:
    """The cache `past`, grown to at least `length` tokens, with the tokens of `new` at `rows`, [batch, 1, tokens].

    `fusion/caches.py` recognises this form, and then a donated cache is written in place.
    """
    batch, heads, _, size = new.shape
    past = match_shape(past, (batch, heads, past.shape[-2], size), "the cache")
    grown = pad(past, (0, 0, 0, 0), (0, 0, maximum(length - past.shape[2], 0), 0))
    return scatter(grown, [reshape(iota(batch), (batch, 1, 1)), reshape(iota(heads), (heads, 1)), rows], new)


def without_padding(value: Value, key_counts: Value) -> Value:
    """Zeros for the values from `key_counts` on. They may hold NaN, which even a weight of 0 would spread."""
    return where(positions(value, -2) < key_counts, value, 0)


def rotate(x: Value, cos: Value, sin: Value, *, interleaved: bool = False) -> Value:
    """Rotary position embedding: turns pairs of elements of the last axis, each pair by its own angle.

    `cos` and `sin` broadcast to [..., pairs], and elements beyond the pairs stay as they are. A pair is two neighbours
    if `interleaved`, and otherwise an element of the first half with its like in the second.
    """
    *outer, size = x.shape
    pairs = cos.shape[-1]
    require(size - 2 * pairs, "cannot rotate {} pairs in a head of {} elements", pairs, size)
    turned, kept = split(widen(x), -1, (2 * pairs, size - 2 * pairs))
    within_pair = -1 if interleaved else -2
    paired = reshape(turned, (*outer, pairs, 2) if interleaved else (*outer, 2, pairs))
    signs = constant([-1, 1] if interleaved else [[-1], [1]], paired.dtype)
    cos = unsqueeze(cast(cos, paired.dtype), within_pair)
    sin = unsqueeze(cast(sin, paired.dtype), within_pair) * signs
    rotated = paired * cos + flip(paired, within_pair) * sin
    return cast(concat([reshape(rotated, turned.shape), kept], -1), x.dtype)
