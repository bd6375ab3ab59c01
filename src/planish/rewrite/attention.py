"""Recognises attention, so that its scores are never stored."""

from itertools import pairwise

from planish import operators as ops
from planish.ir.graph import Value
from planish.operators.primitives.composites import Attention, ScoreStep, Softmax
from planish.operators.primitives.contractions import Contract
from planish.operators.primitives.pointwise import Elementwise
from planish.rewrite.engine import Declined, Outcome, rule
from planish.rewrite.matching import is_shared, number

_MAX_STEPS = 8


def _is_matmul(y: Value) -> bool:
    op = y.op(Contract)
    return op is not None and op.is_matmul and all(x.dtype.compute is y.dtype for x in y.operands("contract"))


def _score_chain(score: Value, depth: int = _MAX_STEPS) -> list[Value] | None:
    """The values from a matrix product to `score`, each an elementwise function of the one before."""
    if _is_matmul(score):
        return [score]
    op = score.op(Elementwise)
    operands = score.operands(op.name) if op and depth else []
    for x in operands:
        if x.type == score.type and operands.count(x) == 1 and (chain := _score_chain(x, depth - 1)):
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
    if not _is_matmul(y) or probabilities.op(Softmax) != Softmax((y.rank - 1,)):
        return None
    chain = _score_chain(probabilities.source)
    if chain is None:
        return None
    if is_shared(*inner, *chain) or probabilities.use_count > len(inner):
        return Declined("the scores or the weights are needed elsewhere")
    query, key = chain[0].operands("contract")
    while len(chain) > 1 and (scaled := _scale_query(query, *chain[:2])):
        query = scaled
        chain = chain[1:]
    steps = []
    others = []
    for before, after in pairwise(chain):
        assert after.node is not None
        steps.append(ScoreStep(after.node.op.name, len(after.node.inputs), after.node.inputs.index(before)))
        others += [ops.with_rank(x, y.rank) for x in after.node.inputs if x is not before]
    return ops.emit(Attention(tuple(steps), bool(chosen)), *map(ops.widen, (query, key, value)), *others)
