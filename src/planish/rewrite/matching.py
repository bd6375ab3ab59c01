"""Small questions that rules ask about values."""

from planish.ir.graph import Value
from planish.ir.types import Shape
from planish.operators.primitives.sources import Constant
from planish.symbolic import product


def number(x: Value) -> float | int | None:
    """The one value that all of a small constant holds."""
    op = x.op(Constant)
    return op.array.flat[0].item() if op and op.is_uniform else None


def other_operand(x: Value, name: str, wanted: float) -> Value | None:
    """y, if x is name(y, wanted) in either order."""
    operands = x.operands(name)
    return next((a for a, b in zip(operands, reversed(operands)) if number(b) == wanted), None)


def same_axis(shape: Shape, axis: int, reshaped: Shape) -> int | None:
    """Where an axis stands after a reshape that neither splits it nor joins it to another."""
    before = product(shape[:axis])
    return next((d for d, n in enumerate(reshaped) if n == shape[axis] and product(reshaped[:d]) == before), None)


def is_shared(*values: Value) -> bool:
    """Whether something else reads one of these inner values of a pattern, which would then be computed twice."""
    return any(value.use_count > 1 for value in values)
