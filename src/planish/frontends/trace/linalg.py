"""The functions of `np.linalg` that need no iteration to converge, and the cross product."""

from typing import Any

from planish import operators as ops
from planish.base.errors import ModelError
from planish.frontends.trace import shapes
from planish.frontends.trace.calls import traced
from planish.frontends.trace.promotion import array, promote
from planish.frontends.trace.statistics import check
from planish.frontends.trace.tracer import LIBRARY, Tracer
from planish.ir.graph import Value
from planish.operators.library import matrices
from planish.operators.library.searching import determinant


@traced
def cross(a: Any, b: Any, *, axis: int = -1) -> Tracer:
    x, y = (ops.move_axis(each, axis, -1) for each in promote(a, b))
    u, v = (Tracer(ops.match_shape(each, (*each.shape[:-1], 3), "a vector")) for each in (x, y))
    return shapes.stack([u[..., i] * v[..., j] - u[..., j] * v[..., i] for i, j in ((1, 2), (2, 0), (0, 1))], axis)


def _matrix(x: Value) -> Value:
    if x.rank < 2:
        raise ModelError(f"{x.type} is not a matrix")
    return x


def _result(outcome: matrices.Outcome) -> Value:
    check(Tracer(outcome.failure) == 0, "the matrix is singular")
    return outcome.result


def solve(a: Any, b: Any) -> Value:
    matrix, right = promote(a, b, inexact=True)
    if right.rank == 1:
        return ops.squeeze(_result(matrices.solve(_matrix(matrix), ops.unsqueeze(right, 1))), -1)
    return _result(matrices.solve(_matrix(matrix), _matrix(right)))


def inv(a: Any) -> Value:
    return _result(matrices.inverse(_matrix(array(a, inexact=True))))


def det(a: Any) -> Value:
    return determinant(array(a, inexact=True))


def cholesky(a: Any, *, upper: bool = False) -> Tracer:
    matrix = Tracer(_matrix(array(a, inexact=True)))
    lower, failure = map(Tracer, matrices.cholesky((matrix.mT if upper else matrix).value))
    check(failure == 0, "the matrix is not positive definite")
    return lower.mT if upper else lower


traced(solve, "linalg.solve")
traced(inv, "linalg.inv")
traced(det, "linalg.det")
traced(cholesky, "linalg.cholesky")
LIBRARY["linalg.cross"] = cross
