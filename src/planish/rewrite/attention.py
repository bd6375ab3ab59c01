"""Recognises attention, so that its scores are never stored."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from planish import operators as ops
from planish.base.origins import Decision
from planish.ir.graph import Value
from planish.ir.types import typical
from planish.operators.primitives.composites import Attention, ScoreStep, Softmax
from planish.operators.primitives.contractions import Contract
from planish.operators.primitives.pointwise import Elementwise
from planish.operators.primitives.view_ops import Reshape
from planish.rewrite.engine import Declined, Outcome, rule
from planish.rewrite.matching import is_shared, number
from planish.symbolic import product

_MAX_STEPS = 8
_NEEDED_ELSEWHERE = "the scores or the weights are needed elsewhere"


def is_matmul(y: Value) -> bool:
    op = y.op(Contract)
    return op is not None and op.is_matmul and all(x.dtype.compute is y.dtype for x in y.operands("contract"))


def _is_product(y: Value) -> bool:
    return y.op(Contract) is not None and all(x.dtype.compute is y.dtype for x in y.operands("contract"))


def score_chain(
    score: Value, is_start: Callable[[Value], bool] = is_matmul, depth: int = _MAX_STEPS
) -> list[Value] | None:
    """The values from a matrix product to `score`, each an elementwise function of the one before."""
    if is_start(score):
        return [score]
    op = score.op(Elementwise)
    operands = score.operands(op.name) if op and depth else []
    for x in operands:
        if x.type == score.type and operands.count(x) == 1 and (chain := score_chain(x, is_start, depth - 1)):
            return [*chain, score]
    return None


def _scale_query(query: Value, before: Value, after: Value) -> Value | None:
    """A constant factor that shrinks the scores can shrink the queries instead, of which there are far fewer."""
    if query.dtype.is_half:
        return None  # scaled, they would no longer fit the instructions that take 16-bit floats
    if after.operands("mul"):
        left, right = after.operands("mul")
        factor = number(right if left is before else left)
        if factor is not None and 2**-12 <= factor <= 1:
            return ops.elementwise("mul", query, factor)
    elif after.operands("div"):
        left, right = after.operands("div")
        divisor = number(right)
        if left is before and divisor is not None and 1 <= divisor <= 2**12:
            return ops.elementwise("div", query, divisor)
    return None


@rule("contract")
def recognise_attention(y: Value, weights: Value, value: Value) -> Outcome:
    """softmax(f(query @ key)) @ value  ->  attention(query, key, value), for any elementwise f"""
    inner = [weights]
    probabilities = weights
    if chosen := weights.operands("select"):
        undefined, zero, probabilities = chosen
        if undefined.operands("isnan") != [probabilities] or number(zero) != 0:
            return None
        inner.append(undefined)
    if not is_matmul(y) or probabilities.op(Softmax) != Softmax((y.rank - 1,)):
        return None
    chain = score_chain(probabilities.source)
    if chain is None:
        return None
    if is_shared(*inner, *chain) or probabilities.use_count > len(inner):
        return Declined(_NEEDED_ELSEWHERE)
    return attention_of(chain, value, zero_undefined=bool(chosen))


def withdraw_refusal(y: Value) -> None:
    """For a product that `recognise_attention` declined, once another rule has made attention of it after all."""
    assert y.node is not None
    refusal = Decision(y.node.origins, recognise_attention.refusal, _NEEDED_ELSEWHERE)
    y.graph.provenance.decisions.pop(refusal, None)


def attention_of(chain: list[Value], value: Value, *, zero_undefined: bool = False, band: range = range(0)) -> Value:
    """`chain` is a `score_chain`."""
    query, key = chain[0].operands("contract")
    while len(chain) > 1 and (scaled := _scale_query(query, *chain[:2])):
        query = scaled
        chain = chain[1:]
    steps = []
    others = []
    for before, after in pairwise(chain):
        assert after.node is not None
        steps.append(ScoreStep(after.node.op.name, len(after.node.inputs), after.node.inputs.index(before)))
        others += [ops.with_rank(x, after.rank) for x in after.node.inputs if x is not before]
    return ops.emit(Attention(tuple(steps), zero_undefined, band), *map(ops.widen, (query, key, value)), *others)


@rule("reshape")
def mask_scores_in_their_own_shape(y: Value, masked: Value) -> Value | None:
    """softmax(reshape(f(reshape(s), mask)))  ->  softmax(f(s, reshape(mask))), where only the batch is split up"""
    if y.rank < 3 or masked.shape[-2:] != y.shape[-2:] or not any(isinstance(user.op, Softmax) for user in y.users):
        return None
    if product(masked.shape[:-2]) != product(y.shape[:-2]):
        return None
    chain = score_chain(masked, lambda x: bool(x.op(Reshape)) and x.source.shape == y.shape)
    if chain is None or is_shared(*chain) or score_chain(chain[0].source) is None:
        return None

    def regrouped(x: Value) -> Value:
        own = ops.with_rank(x, masked.rank).shape[-2:]
        if all(extent == 1 for extent in x.shape[:-2]):
            return ops.reshape(x, own)
        return ops.emit(Reshape((*y.shape[:-2], *own)), ops.broadcast_to(x, (*masked.shape[:-2], *own)))

    score = chain[0].source
    for before, after in pairwise(chain):
        assert after.node is not None
        score = ops.emit(after.node.op, *(score if x is before else regrouped(x) for x in after.node.inputs))
    return score


@rule("contract", commutative=True)
def spell_attention_with_matmuls(y: Value, weights: Value, value: Value) -> Outcome:
    """einsum(softmax(f(einsum(query, key))), value)  ->  the same with matrix products, between transposes"""
    softmax = weights.op(Softmax)
    if softmax is None or len(softmax.axes) != 1 or not _is_product(y) or weights is value:
        return None
    chain = score_chain(weights.source, _is_product)
    if chain is None or is_shared(weights, *chain):
        return None
    is_usual = is_matmul(y) and is_matmul(chain[0]) and softmax.axes == (y.rank - 1,)
    if is_usual and weights is y.source:
        return None

    # Every axis is named by its number among those of the scores. The summed one and the values' own get the next two.
    (keys,) = softmax.axes
    depth = weights.rank
    features = weights.rank + 1
    first = chain[0].op(Contract)
    second = y.op(Contract)
    assert first is not None and second is not None
    own, other = (second.left, second.right) if weights is y.source else (second.right, second.left)
    query, key = chain[0].operands("contract")
    query_axes, key_axes = (_numbered(side, first.result, depth) for side in (first.left, first.right))
    if keys in query_axes:
        query, key, query_axes, key_axes = key, query, key_axes, query_axes
    value_axes = _numbered(other, own, features)
    result_axes = _numbered(second.result, own, features)
    batch = [d for d in range(weights.rank) if d != keys]
    if keys in query_axes or keys not in value_axes or sorted(result_axes) != [*batch, features]:
        return None
    if query_axes.count(depth) != 1 or key_axes.count(depth) != 1 or value_axes.count(features) != 1:
        return None
    if (
        key.shape[key_axes.index(keys)] != weights.shape[keys]
        or value.shape[value_axes.index(keys)] != weights.shape[keys]
    ):
        return None
    # Of the axes that only the query has, such as heads that share their keys, the longest stands for the queries.
    free = [d for d in batch if d not in key_axes and d not in value_axes]
    queries = max(reversed(free), key=lambda d: typical(weights.shape[d]), default=-1)
    batch = [d for d in batch if d != queries]

    score = ops.matmul(
        _arranged(query, query_axes, [*batch, queries, depth]), _arranged(key, key_axes, [*batch, depth, keys]), y.dtype
    )
    for before, after in pairwise(chain):
        assert after.node is not None
        others = (
            _arranged(x, range(weights.rank - x.rank, weights.rank), [*batch, queries, keys]) for x in after.node.inputs
        )
        score = ops.emit(
            after.node.op, *(score if x is before else arranged for x, arranged in zip(after.node.inputs, others))
        )
    found = ops.matmul(ops.softmax(score), _arranged(value, value_axes, [*batch, keys, features]), y.dtype)
    if queries == -1:
        return _arranged(ops.squeeze(found, -2), [*batch, features], result_axes)
    return _arranged(found, [*batch, queries, features], result_axes)


def _numbered(labels: Sequence[int], known: Sequence[int], otherwise: int) -> list[int]:
    return [known.index(label) if label in known else otherwise for label in labels]


def _arranged(x: Value, axes: Sequence[int], wanted: Sequence[int]) -> Value:
    """x with its named axes in this order. One that it lacks has size 1."""
    if not x.rank:
        return x
    ordered = ops.transpose(x, [axes.index(name) for name in wanted if name in axes])
    return ops.unsqueeze(ordered, [d for d, name in enumerate(wanted) if name not in axes])
