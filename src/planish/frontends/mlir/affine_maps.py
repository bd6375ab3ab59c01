"""Affine expressions and maps, as scalar expressions."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir.affine import AffineBinaryOpExpr, AffineConstantExpr, AffineDimExpr

from planish.base.errors import ModelError
from planish.ir.scalars import Scalar, index_value
from planish.operators.primitives.expressions import (
    ceil_divide,
    compute,
    floor_divide,
    modulo,
)


def affine(expression: Any, operands: Sequence[Scalar], dimensions: int) -> Scalar:
    """An affine expression whose first `dimensions` operands are its dimensions, and the rest its symbols."""
    if isinstance(expression, AffineConstantExpr):
        return index_value(expression.value)
    if isinstance(expression, AffineDimExpr):
        return operands[expression.position]
    if not isinstance(expression, AffineBinaryOpExpr):
        return operands[dimensions + expression.position]
    a, b = (affine(side, operands, dimensions) for side in (expression.lhs, expression.rhs))
    kind = expression.kind.name.lower()
    divisions: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
        "floordiv": floor_divide,
        "ceildiv": ceil_divide,
        "mod": modulo,
    }
    return divisions[kind](a, b) if kind in divisions else compute(kind, a, b)


def affine_map(map: Any, operands: Sequence[Scalar]) -> list[Scalar]:
    if len(operands) != map.num_dims + map.num_symbols:
        raise ModelError(f"the map takes {map.num_dims + map.num_symbols} operands, not {len(operands)}")
    return [affine(result, operands, map.num_dims) for result in map.results]
