"""Factors and solutions of square matrices, which are the last two axes. Each takes one trip of a loop per column."""

from typing import NamedTuple

from planish.base.dtypes import I64
from planish.ir.graph import Value
from planish.operators.library.selection import triangle
from planish.operators.primitives.build import sizes
from planish.operators.primitives.control import loop
from planish.operators.primitives.indexing import take_along
from planish.operators.primitives.pointwise import cast, elementwise, equal, where, widen
from planish.operators.primitives.reductions import arg_extreme, positions, reduce
from planish.operators.primitives.views import (
    broadcast_shape,
    broadcast_to,
    concat,
    flip,
    full,
    match_shape,
    move_axis,
    narrow,
    reindex,
    squeeze,
)
from planish.symbolic import Size

Trip = tuple[list[Value], list[Value]]


class Outcome(NamedTuple):
    result: Value
    failure: Value
    """For each matrix, 0 or the number of the first column that has no pivot, counted from 1 as in LAPACK."""


def _square(x: Value) -> Value:
    return widen(match_shape(x, (*x.shape[:-2], x.shape[-1], x.shape[-1]), "the matrix"))


def _paired(matrix: Value, right: Value) -> tuple[Value, Value]:
    """Both with the same batch axes."""
    matrix = _square(matrix)
    right = match_shape(right, (*right.shape[:-2], matrix.shape[-1], right.shape[-1]), "the right-hand side")
    batch = broadcast_shape(matrix.shape[:-2], right.shape[:-2])
    return broadcast_to(matrix, (*batch, *matrix.shape[-2:])), broadcast_to(widen(right), (*batch, *right.shape[-2:]))


def _no_failure(x: Value) -> Value:
    return full((*x.shape[:-2], 1, 1), 0, I64)


def _noted(failure: Value, fails: Value, step: Size) -> Value:
    return where(fails & equal(failure, 0), sizes(step + 1), failure)


def cholesky(x: Value) -> Outcome:
    """The lower triangle L with L @ L.T = x. Only the lower triangle of x is read."""
    start = _square(x)
    row = positions(start, -2)
    column = positions(start, -1)

    def eliminate(step: Size, state: list[Value]) -> Trip:
        matrix, failure = state
        pivot = narrow(narrow(matrix, -1, step, 1), -2, step, 1)
        root = elementwise("sqrt", pivot)
        down = narrow(matrix, -1, step, 1) / root
        across = narrow(matrix, -2, step, 1) / root
        matrix = where(column > step, matrix - down * across, where(equal(column, step), down, matrix))
        return [matrix, _noted(failure, ~(pivot > 0), step)], []

    if start.shape[-1] == 0:
        return Outcome(x, squeeze(_no_failure(x), (-2, -1)))
    symmetric = where(row >= column, start, move_axis(start, -1, -2))
    (found, failure), _ = loop(start.shape[-1], [symmetric, _no_failure(x)], eliminate)
    return Outcome(cast(triangle(found, upper=False), x.dtype), squeeze(failure, (-2, -1)))


def solve_triangular(matrix: Value, right: Value, *, upper: bool, unit_diagonal: bool = False) -> Value:
    """The x with matrix @ x = right, by substitution. Only one triangle of the matrix is read."""
    dtype = right.dtype
    matrix, right = _paired(matrix, right)
    if right.size == 0:
        return cast(right, dtype)
    if upper:
        matrix = flip(matrix, (-2, -1))
        right = flip(right, -2)
    row = positions(right, -2)

    def substitute(step: Size, state: list[Value]) -> Trip:
        (rest,) = state
        factors = narrow(matrix, -1, step, 1)
        known = narrow(rest, -2, step, 1)
        known = known if unit_diagonal else known / narrow(factors, -2, step, 1)
        return [where(row > step, rest - factors * known, where(equal(row, step), known, rest))], []

    (found,), _ = loop(matrix.shape[-1], [right], substitute)
    return cast(flip(found, -2) if upper else found, dtype)


def _eliminated(x: Value) -> tuple[Value, Value, Value]:
    """Gaussian elimination with partial pivoting: the upper triangle, the sign of the permutation, and the failure.

    x may have more columns than rows.
    """
    row = positions(x, -2)

    def eliminate(step: Size, state: list[Value]) -> Trip:
        matrix, sign, failure = state
        candidates = where(row >= step, elementwise("abs", narrow(matrix, -1, step, 1)), -1)
        best = arg_extreme("max", candidates, -2, keepdims=True, may_be_empty=True)
        pivot_row = take_along(matrix, broadcast_to(best, (*x.shape[:-2], 1, x.shape[-1])), -2)
        matrix = where(equal(row, best), narrow(matrix, -2, step, 1), matrix)
        pivot = narrow(pivot_row, -1, step, 1)
        factor = where(equal(pivot, 0), 0, narrow(matrix, -1, step, 1) / pivot)
        matrix = where(row > step, matrix - factor * pivot_row, where(equal(row, step), pivot_row, matrix))
        return [matrix, where(equal(best, step), sign, -sign), _noted(failure, equal(pivot, 0), step)], []

    state = [x, full((*x.shape[:-2], 1, 1), 1, x.dtype), _no_failure(x)]
    if x.shape[-2] != 0:
        state, _ = loop(x.shape[-2], state, eliminate)
    return state[0], squeeze(state[1], (-2, -1)), squeeze(state[2], (-2, -1))


def solve(matrix: Value, right: Value) -> Outcome:
    """The x with matrix @ x = right."""
    dtype = right.dtype
    matrix, right = _paired(matrix, right)
    order = matrix.shape[-1]
    both, _, failure = _eliminated(concat([matrix, right], -1))
    found = solve_triangular(narrow(both, -1, 0, order), narrow(both, -1, order, right.shape[-1]), upper=True)
    return Outcome(cast(found, dtype), failure)


def inverse(x: Value) -> Outcome:
    return solve(x, cast(equal(positions(x, -2), positions(x, -1)), x.dtype))


def log_determinant(x: Value) -> tuple[Value, Value]:
    """The sign of the determinant, and the logarithm of its magnitude."""
    upper, sign, _ = _eliminated(_square(x))
    pivots = reindex(upper, upper.shape[:-1], lambda *at: (*at, at[-1]))
    sign = sign * reduce("mul", elementwise("sign", pivots), -1)
    return cast(sign, x.dtype), cast(reduce("add", elementwise("log", elementwise("abs", pivots)), -1), x.dtype)
