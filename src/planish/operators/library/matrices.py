"""Factors and solutions of square matrices, which are the last two axes. Each takes one trip of a loop per column."""

from typing import NamedTuple

from planish.base.dtypes import I64
from planish.ir.graph import Value
from planish.operators.library.selection import triangle
from planish.operators.primitives.build import sizes
from planish.operators.primitives.contractions import matmul
from planish.operators.primitives.control import loop
from planish.operators.primitives.indexing import take_along
from planish.operators.primitives.pointwise import cast, elementwise, equal, where, widen
from planish.operators.primitives.reductions import arg_extreme, positions, reduce
from planish.operators.primitives.updates import update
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
    window,
)
from planish.symbolic import Size, ceil_div, minimum

Trip = tuple[list[Value], list[Value]]
_PANEL = 32  # rows that are factored one by one, after one matrix product has brought them up to date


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


def _part(x: Value, top: Size, left: Size, height: Size, width: Size) -> Value:
    return window(x, (*(0,) * (x.rank - 2), top, left), (*x.shape[:-2], height, width))


def _with_part(x: Value, top: Size, left: Size, part: Value) -> Value:
    return update(x, part, (*(0,) * (x.rank - 2), top, left), (1,) * x.rank)


def cholesky(x: Value) -> Outcome:
    """The lower triangle L with L @ L.T = x. Only the lower triangle of x is read.

    It makes L.T, whose rows are contiguous, a panel of rows at a time. So most of the work is matrix products.
    """
    order = x.shape[-1]

    def factor_panel(number: Size, state: list[Value]) -> Trip:
        (upper,) = state
        first = number * _PANEL
        height = minimum(_PANEL, order - first)
        width = order - first
        done = matmul(move_axis(_part(upper, 0, first, first, height), -1, -2), _part(upper, 0, first, first, width))
        (panel,), _ = loop(height, [_part(upper, first, first, height, width) - done], _factor_row)
        return [_with_part(upper, first, first, panel)], []

    if order == 0:
        return Outcome(x, squeeze(_no_failure(x), (-2, -1)))
    (found,), _ = loop(ceil_div(order, _PANEL), [move_axis(_square(x), -1, -2)], factor_panel)
    fails = ~(reindex(found, found.shape[:-1], lambda *at: (*at, at[-1])) > 0)
    failure = where(reduce("max", fails, -1), arg_extreme("max", cast(fails, I64), -1, may_be_empty=True) + 1, 0)
    return Outcome(cast(triangle(move_axis(found, -1, -2), upper=False), x.dtype), failure)


def _factor_row(step: Size, state: list[Value]) -> Trip:
    (panel,) = state
    width = panel.shape[-1] - step
    done = matmul(move_axis(_part(panel, 0, step, step, 1), -1, -2), _part(panel, 0, step, step, width))
    row = _part(panel, step, step, 1, width) - done
    return [_with_part(panel, step, step, row / elementwise("sqrt", _part(row, 0, 0, 1, 1)))], []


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
