"""Small questions that rules ask about values."""

from planish.ir.graph import Value
from planish.operators.sources import Constant


def number(x: Value) -> float | int | None:
    """The one value that all of a small constant holds."""
    op = x.op(Constant)
    return op.array.flat[0].item() if op and op.is_uniform else None


def other_operand(x: Value, name: str, wanted: float) -> Value | None:
    """y, if x is name(y, wanted) in either order."""
    operands = x.operands(name)
    return next((a for a, b in zip(operands, reversed(operands)) if number(b) == wanted), None)


def is_shared(*values: Value) -> bool:
    """Whether something else reads one of these inner values of a pattern, which would then be computed twice."""
    return any(value.use_count > 1 for value in values)
