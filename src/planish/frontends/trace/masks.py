"""Work on `x[mask]` that needs no list of the chosen elements, as in `x[mask].sum()` and `x[mask] *= 2`.

Making that list is serial. So such work is done on all of x, and the mask then chooses among the results.
"""

from planish import operators as ops
from planish.frontends.trace.recording import active
from planish.ir.graph import Value
from planish.operators.primitives.pointwise import Cast, Elementwise
from planish.operators.primitives.reductions import identity_of

_DEEPEST = 8


def unselected(x: Value, depth: int = _DEEPEST) -> tuple[Value, Value] | None:
    """The array and the mask that x is selected from, if it is an elementwise function of selections by one mask."""
    if x in active().selections:
        return active().selections[x]
    if x.node is None or not isinstance(x.node.op, Elementwise | Cast) or x.rank != 1 or not depth:
        return None
    found = {operand: unselected(operand, depth - 1) for operand in x.node.inputs if operand.rank}
    pairs = {operand: pair for operand, pair in found.items() if pair}
    masks = {mask for _, mask in pairs.values()}
    if len(pairs) < len(found) or len(masks) != 1:
        return None
    return ops.emit(x.node.op, *(pairs[each][0] if each.rank else each for each in x.node.inputs)), masks.pop()


def terms(combine: str, x: Value) -> Value:
    """A vector with the same total as x: x itself, unless it is a selection."""
    if (found := unselected(x)) is None:
        return x
    whole, mask = found
    return ops.reshape(ops.where(mask, whole, ops.constant(identity_of(combine, x.dtype), x.dtype)), [whole.size])
