"""Factors, inverses and determinants of matrices."""

from dataclasses import replace
from typing import Any

from planish import operators as ops
from planish.frontends.torch.registry import Call, converter
from planish.ir.graph import Value
from planish.operators.library import matrices
from planish.operators.library.searching import determinant

_SINGULAR = "the matrix is singular"
_INDEFINITE = "the matrix is not positive definite"


def _swapped(x: Value) -> Value:
    return ops.move_axis(x, -1, -2)


def _require_success(failure: Value, problem: str) -> None:
    column = ops.read_size(ops.maximum(ops.reduce("max", failure), 0), at_least_zero=True)
    ops.require(-column, problem + ": the factorisation stops at column {}", column)


def _checked(outcome: matrices.Outcome, problem: str, checks: bool) -> list[Value]:
    if checks:
        _require_success(outcome.failure, problem)
    return list(outcome)


@converter("_linalg_check_errors")
def check_errors(call: Call, failure: Value, function: str, *, is_matrix: bool) -> None:
    _require_success(failure, _INDEFINITE if "cholesky" in function else _SINGULAR)


@converter("linalg_cholesky_ex.default")
def cholesky_with_failure(call: Call, x: Value, *, upper: bool, check_errors: bool) -> list[Value]:
    lower, failure = _checked(matrices.cholesky(_swapped(x) if upper else x), _INDEFINITE, check_errors)
    return [_swapped(lower) if upper else lower, failure]


@converter("linalg_cholesky.default cholesky.default")
def cholesky(call: Call, x: Value, upper: bool = False) -> Value:
    return cholesky_with_failure(call, x, upper=upper, check_errors=True)[0]


@converter("cholesky_solve.default")
def cholesky_solve(call: Call, right: Value, factor: Value, upper: bool) -> Value:
    lower = _swapped(factor) if upper else factor
    return matrices.solve_triangular(_swapped(lower), matrices.solve_triangular(lower, right, upper=False), upper=True)


@converter("cholesky_inverse.default")
def cholesky_inverse(call: Call, factor: Value, upper: bool) -> Value:
    identity = ops.cast(ops.equal(ops.positions(factor, -2), ops.positions(factor, -1)), factor.dtype)
    return cholesky_solve(call, identity, factor, upper)


@converter("linalg_inv_ex.default")
def inverse_with_failure(call: Call, x: Value, *, check_errors: bool) -> list[Value]:
    return _checked(matrices.inverse(x), _SINGULAR, check_errors)


@converter("linalg_inv.default")
def inverse(call: Call, x: Value) -> Value:
    return inverse_with_failure(call, x, check_errors=True)[0]


@converter("_linalg_solve_ex.default")
def solve_with_failure(call: Call, a: Value, b: Value, *, left: bool, check_errors: bool) -> list[Value | None]:
    """Its other two results serve only gradients."""
    is_vector = b.rank == 1 or (b.rank == a.rank - 1 and call.result[0].ndim == b.rank)
    b = ops.unsqueeze(b, -1) if is_vector else b
    outcome = matrices.solve(a, b) if left else matrices.solve(_swapped(a), _swapped(b))
    found, failure = _checked(outcome, _SINGULAR, check_errors)
    found = found if left else _swapped(found)
    if failure.size != 0:  # there is one for each matrix of `a`, however often that is repeated
        failure = ops.window(failure, (0,) * failure.rank, ops.with_rank(a, failure.rank + 2).shape[:-2])
    failure = ops.reshape(failure, a.shape[:-2]) if failure.size != 0 else ops.full(a.shape[:-2], 0, failure.dtype)
    return [ops.squeeze(found, -1) if is_vector else found, None, None, failure]


@converter("linalg_solve.default")
def solve(call: Call, a: Value, b: Value, *, left: bool) -> Any:
    return solve_with_failure(replace(call, result=[call.result]), a, b, left=left, check_errors=True)[0]


@converter("linalg_solve_triangular.default")
def solve_triangular(call: Call, a: Value, b: Value, *, upper: bool, left: bool, unitriangular: bool) -> Value:
    if left:
        return matrices.solve_triangular(a, b, upper=upper, unit_diagonal=unitriangular)
    return _swapped(matrices.solve_triangular(_swapped(a), _swapped(b), upper=not upper, unit_diagonal=unitriangular))


@converter("_linalg_det.default")
def det(call: Call, x: Value) -> list[Value | None]:
    return [determinant(x), None, None]


@converter("_linalg_slogdet.default")
def log_det(call: Call, x: Value) -> list[Value | None]:
    return [*matrices.log_determinant(x), None, None]
