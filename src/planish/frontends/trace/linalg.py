"""The functions of `np.linalg` that need no iteration to converge, and the cross product."""

from typing import Any

from planish import operators as ops
from planish.base.errors import ModelError
from planish.frontends.trace import arithmetic, creation, indexing, shapes
from planish.frontends.trace.calls import traced
from planish.frontends.trace.control import fori_loop
from planish.frontends.trace.promotion import array, promote
from planish.frontends.trace.statistics import check
from planish.frontends.trace.tracer import LIBRARY, Tracer, length
from planish.ir.graph import Value
from planish.operators.library.searching import determinant
from planish.symbolic import minimum

_PANEL = 32  # columns that are factored one by one, after one matrix product has brought them up to date


@traced
def cross(a: Any, b: Any, *, axis: int = -1) -> Tracer:
    x, y = (ops.move_axis(each, axis, -1) for each in promote(a, b))
    u, v = (Tracer(ops.match_shape(each, (*each.shape[:-1], 3), "a vector")) for each in (x, y))
    return shapes.stack([u[..., i] * v[..., j] - u[..., j] * v[..., i] for i, j in ((1, 2), (2, 0), (0, 1))], axis)


def _square(x: Value) -> Value:
    if x.rank < 2:
        raise ModelError(f"{x.type} is not a matrix")
    return ops.match_shape(x, (*x.shape[:-2], x.shape[-1], x.shape[-1]), "the matrix")


def solve(a: Any, b: Any) -> Tracer:
    """By Gaussian elimination with partial pivoting."""
    matrix, right = promote(a, b, inexact=True)
    matrix = _square(matrix)
    columns = ops.unsqueeze(right, 1) if right.rank == 1 else right
    batch = ops.broadcast_shape(matrix.shape[:-2], columns.shape[:-2])
    order = length(matrix.shape[-1])
    both = shapes.concatenate([ops.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (matrix, columns)], -1)
    upper = fori_loop(0, order, _eliminate_column, both)
    check(shapes.diagonal(upper, 0, -2, -1) != 0, "the matrix is singular")

    def substitute(trip: Any, x: Tracer) -> Tracer:
        k = order - 1 - trip
        x[..., k, :] /= upper[..., k, k, None]
        x[..., :k, :] -= upper[..., :k, k, None] * x[..., k, None, :]
        return x

    found = fori_loop(0, order, substitute, upper[..., order:])
    return found[..., 0] if right.rank == 1 else found


def _eliminate_column(k: Any, rows: Tracer) -> Tracer:
    best = abs(rows[..., k:, k]).argmax(-1)[..., None, None] + k
    pivot = indexing.take_along_axis(rows[..., k:], best, -2)
    # The old row k takes the pivot's place.
    is_pivot = creation.arange(k + 1, rows.shape[-2])[:, None] == best
    below = arithmetic.where(is_pivot, rows[..., k, None, k:], rows[..., k + 1 :, k:])
    rows[..., k + 1 :, k:] = below - below[..., :1] / arithmetic.where(pivot == 0, 1, pivot)[..., :1] * pivot
    rows[..., k, None, k:] = pivot
    return rows


def inv(a: Any) -> Tracer:
    matrix = _square(array(a, inexact=True))
    return solve(matrix, creation.eye(length(matrix.shape[-1]), dtype=matrix.dtype.numpy))


def det(a: Any) -> Value:
    return determinant(array(a, inexact=True))


def cholesky(a: Any, *, upper: bool = False) -> Tracer:
    """It works on the upper factor, whose rows are contiguous."""
    matrix = Tracer(_square(array(a, inexact=True)))
    order = matrix.view.type.shape[-1]

    def factor_panel(number: Any, u: Tracer) -> Tracer:
        first = number * _PANEL
        height = minimum(_PANEL, order - first.expression)
        panel = u[..., first:, first:][..., : length(height), :]
        above = u[..., :first, first:]

        def factor_row(k: Any, rows: Tracer) -> Tracer:
            row = rows[..., k, k:] - (rows[..., None, :k, k] @ rows[..., :k, k:])[..., 0, :]
            rows[..., k, k:] = row / arithmetic.sqrt(row[..., :1])
            return rows

        panel[...] = fori_loop(0, length(height), factor_row, panel - above[..., : length(height)].mT @ above)
        return u

    found = creation.triu(
        fori_loop(0, length((order + _PANEL - 1) // _PANEL), factor_panel, matrix if upper else matrix.mT)
    )
    has_nan = arithmetic.isnan(matrix).any((-2, -1))[..., None]
    check((shapes.diagonal(found, 0, -2, -1) > 0) | has_nan, "the matrix is not positive definite")
    return found if upper else found.mT


for _function in (solve, inv, det, cholesky):
    traced(_function, f"linalg.{_function.__name__}")
LIBRARY["linalg.cross"] = cross
