"""Sparse products and solves. Each can be traced, or called on arrays as it is."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from planish import operators, ops
from planish.base.dtypes import integer_type
from planish.base.errors import InputError
from planish.frontends.trace.calls import traced
from planish.frontends.trace.control import bounded_while_loop
from planish.frontends.trace.promotion import is_python_number
from planish.frontends.trace.recording import TraceError, is_tracing
from planish.frontends.trace.spmv import Matrix, matrix_for
from planish.frontends.trace.tracer import Tracer
from planish.ir.graph import Value
from planish.tracing import jit, scope

__all__ = ["Solution", "pcg", "spmv"]

_MOST_ITERATIONS = 2**31 - 1
_MOST_DRIFT = 10  # of the true residual above the one that the iteration updates


class Solution(NamedTuple):
    x: Any
    converged: Any
    """Whether the iteration met `rtol`, and `residual` bears it out within a factor of ten."""
    iterations: Any
    residual: Any
    """|b - A x| / |b|, computed afresh from x."""


class _State(NamedTuple):
    iterations: Any
    x: Any
    r: Any
    direction: Any
    rz: Any
    rr: Any
    is_definite: Any


def spmv(A: Any, x: Any) -> Any:
    """A @ x, for a SciPy sparse matrix and a vector or a matrix."""
    if not is_tracing():
        return _compiled_spmv(A, np.asarray(x))
    return matrix_for(A, x).times(x)


def pcg(A: Any, b: Any, *, x0: Any = None, rtol: Any = 1e-5, max_iterations: Any = None) -> Solution:
    """Solves A x = b for a symmetric positive definite A, by conjugate gradients with a Jacobi preconditioner.

    It stops when |r| <= rtol |b|, after `max_iterations` (by default 10 n), or where A proves not to be definite.
    """
    for name, limit in (("rtol", rtol), ("max_iterations", max_iterations)):
        if is_python_number(limit) and not limit >= 0:
            raise InputError(f"{name} cannot be {limit}")
    if not is_tracing():
        start = None if x0 is None else np.asarray(x0)
        return _compiled_pcg(A, np.asarray(b), x0=start, rtol=rtol, max_iterations=max_iterations)
    with scope("PCG"):
        with scope("set-up"):
            matrix = matrix_for(A, b, inexact=True)
            if matrix.shape[0] != matrix.shape[1]:
                raise TraceError("pcg needs a square matrix, not one of {} x {}".format(*matrix.shape))
            if matrix.dtype.bits < 32:
                raise TraceError(f"pcg works in f32 or f64, not {matrix.dtype}")
            b = _vector(b, matrix, "b")
            x0 = None if x0 is None else _vector(x0, matrix, "x0")
            limit = 10 * matrix.shape[0] if max_iterations is None else max_iterations
            most_trips = int(min(float(limit), _MOST_ITERATIONS)) if isinstance(limit, Real) else None
            limit = ops.astype(ops.minimum(limit, _MOST_ITERATIONS), np.int32)
        return _solve(matrix, b, x0, rtol, limit, most_trips)


def _solve(matrix: Matrix, b: Tracer, x0: Tracer | None, rtol: Any, limit: Tracer, most_trips: int | None) -> Solution:
    with scope("set-up"):
        scale = _power_of_two_near(b)  # so that squares neither overflow nor vanish; the scaling itself is exact
        b = b / scale
        bb = _dot(b, b)
        diagonal = abs(matrix.diagonal())
        inverse = ops.where(diagonal > 0, 1 / diagonal, 1)
        x = ops.zeros_like(b) if x0 is None else ops.where(bb == 0, 0, x0 / scale)
        r = b if x0 is None else b - matrix.times(x)
        enough = ops.square(ops.astype(rtol, b.dtype)) * bb
        start = _State(np.int32(0), x, r, inverse * r, _dot(r, inverse * r), _dot(r, r), True)

    @scope("iteration")
    def iterate(s: _State) -> _State:
        q = matrix.times(s.direction)
        curvature = _dot(s.direction, q)
        with scope("update"):
            is_definite = (curvature > 0) & (curvature < math.inf)
            step = s.rz / ops.where(is_definite, curvature, 1)
            x = ops.where(is_definite, s.x + step * s.direction, s.x)
            r = ops.where(is_definite, s.r - step * q, s.r)
            z = inverse * r
        rz = _dot(r, z)
        rr = _dot(r, r)
        with scope("update"):
            direction = z + rz / ops.where(s.rz > 0, s.rz, 1) * s.direction
            return _State(s.iterations + is_definite, x, r, direction, rz, rr, is_definite)

    @scope("stopping test")
    def goes_on(s: _State) -> Tracer:
        return s.is_definite & (s.rr > enough) & (s.iterations < limit)

    end = bounded_while_loop(goes_on, iterate, start, most_trips)
    with scope("residual"):
        left = b - matrix.times(end.x)
        residual = ops.sqrt(_dot(left, left) / ops.where(bb == 0, 1, bb))
        converged = (end.rr <= enough) & (residual <= _MOST_DRIFT * ops.astype(rtol, b.dtype))
        return Solution(end.x * scale, converged, end.iterations, residual)


def _dot(a: Tracer, b: Tracer) -> Tracer:
    with scope("dot"):
        return ops.sum(a * b)


def _as_vector(x: Any, matrix: Matrix, name: str) -> Value:
    return operators.match_shape(ops.asarray(x, matrix.dtype.numpy).value, matrix.shape[:1], name)


def _leading_bit(x: Tracer) -> Value:
    dtype = x.value.dtype
    bits = integer_type(dtype.bits)
    peak = operators.reduce("max", abs(x).value)
    exponent = np.array(np.inf, dtype.numpy).view(bits.numpy)
    power = operators.bitcast(operators.bitcast(peak, bits) & exponent, dtype)
    return operators.where(power > 0, power, 1)


_vector = traced(_as_vector, "vector")
_power_of_two_near = traced(_leading_bit, "scale")
_compiled_spmv = jit(spmv)
_compiled_pcg = jit(pcg)
