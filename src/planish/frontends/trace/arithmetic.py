"""NumPy's functions of single elements."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from planish import operators as ops
from planish.base.dtypes import BOOL, I64
from planish.base.errors import ModelError
from planish.frontends.trace import promotion
from planish.frontends.trace.calls import traced, traced_creation, traced_with_memory
from planish.frontends.trace.memory import View
from planish.frontends.trace.promotion import array, common_type, element_type, fits, lift, promote_weakly, truth
from planish.frontends.trace.tracer import LIBRARY, Tracer, is_ordered
from planish.frontends.trace.views import view_of
from planish.ir.graph import Value
from planish.operators.library.arithmetic import atan2, copy_sign, cube_root, is_infinite, round_to, sign_bit
from planish.operators.library.arithmetic import floor_divide as rounded_quotient

_apply = ops.elementwise


def elementwise(name: str, body: str | Callable[..., Value], arity: int = 1, *, inexact: bool = False) -> Any:
    """A traced function whose operands are promoted to one type. `body` may name a primitive."""
    compute = partial(_apply, body) if isinstance(body, str) else body

    def function(*operands: Any) -> Tracer:
        if len(operands) != arity:
            noun = "operand" if arity == 1 else "operands"
            raise ModelError(f"it takes {arity} {noun}, not {len(operands)}")
        values, weak = promote_weakly(*operands, inexact=inexact)
        if not inexact or isinstance(body, str):
            result = compute(*values)
        else:
            result = ops.cast(compute(*map(ops.widen, values)), values[0].dtype)
        return Tracer(result, weak and result.dtype is not BOOL)

    function.__doc__ = f"{name} of each element, with NumPy's broadcasting."
    return traced(function, name)


def _inexact(name: str, body: str | Callable[..., Value] | None = None, arity: int = 1) -> Any:
    """A function that computes in floats. Without a body it is the primitive of that name: `arcsin` is asin."""
    return elementwise(name, body or name.replace("arc", "a"), arity, inexact=True)


def _comparison(name: str, primitive: str, *, swapped: bool = False) -> Any:
    def function(a: Any, b: Any) -> Value:
        operands = [lift(a), lift(b)]
        dtype, _ = common_type(operands)
        may_not_fit = (
            dtype.is_integer and dtype.bits < 64 and any(x.weak and x.value.constant is None for x in operands)
        )
        if may_not_fit or not all(fits(x, dtype) for x in operands):
            dtype = I64
        if swapped:
            operands.reverse()
        return _apply(primitive, *(ops.rounding_cast(x.value, dtype) for x in operands))

    return traced(function, name)


def _logical(name: str, primitive: str) -> Any:
    return traced(lambda *operands: _apply(primitive, *map(truth, operands)), name)


def _of_floats(primitive: str) -> Callable[[Value], Value]:
    return lambda x: _apply(primitive, x) if x.dtype.is_float else x


def _hypot(a: Value, b: Value) -> Value:
    a = _apply("abs", a)
    b = _apply("abs", b)
    large = ops.maximum(a, b)
    ratio = ops.where(ops.equal(large, 0), 0, ops.minimum(a, b) / large)
    return ops.where(is_infinite(a) | is_infinite(b), math.inf, large * _apply("sqrt", 1 + ratio * ratio))


def _log_add_exp(a: Value, b: Value) -> Value:
    gap = ops.where(ops.equal(a, b), 0, _apply("abs", a - b))
    return ops.maximum(a, b) + _apply("log1p", _apply("exp", -gap))


def _ignoring_nan(primitive: str) -> Callable[[Value, Value], Value]:
    return lambda a, b: ops.where(_apply("ne", a, a), b, ops.where(_apply("ne", b, b), a, _apply(primitive, a, b)))


add = elementwise("add", lambda a, b: a | b if a.dtype is BOOL else a + b, 2)
multiply = elementwise("multiply", lambda a, b: a & b if a.dtype is BOOL else a * b, 2)
subtract = elementwise("subtract", "sub", 2)
divide = true_divide = _inexact("divide", "div", 2)
floor_divide = elementwise("floor_divide", rounded_quotient, 2)
remainder = mod = elementwise("remainder", ops.modulo, 2)
fmod = elementwise("fmod", "rem", 2)
power = elementwise("power", ops.power, 2)
maximum = elementwise("maximum", "max", 2)
minimum = elementwise("minimum", "min", 2)
fmax = elementwise("fmax", _ignoring_nan("max"), 2)
fmin = elementwise("fmin", _ignoring_nan("min"), 2)
negative = elementwise("negative", "neg")
positive = elementwise("positive", lambda x: x)
absolute = elementwise("absolute", lambda x: x if x.dtype is BOOL else _apply("abs", x))
sign = elementwise("sign", "sign")
square = elementwise("square", lambda x: x * x)
floor, ceil, trunc = (elementwise(name, _of_floats(name)) for name in ("floor", "ceil", "trunc"))
rint = _inexact("rint", "round")
fabs = _inexact("fabs", "abs")
sqrt, rsqrt, exp, expm1, log, log1p, erf = map(_inexact, ("sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "erf"))
sin, cos, tan, sinh, cosh, tanh = map(_inexact, ("sin", "cos", "tan", "sinh", "cosh", "tanh"))
arcsin, arccos, arctan = map(_inexact, ("arcsin", "arccos", "arctan"))
arcsinh, arccosh, arctanh = map(_inexact, ("arcsinh", "arccosh", "arctanh"))
reciprocal = _inexact("reciprocal", lambda x: 1 / x)
exp2, log2, log10 = map(_inexact, ("exp2", "log2", "log10"))
cbrt = _inexact("cbrt", cube_root)
deg2rad = _inexact("deg2rad", lambda x: x * (math.pi / 180))
rad2deg = _inexact("rad2deg", lambda x: x * (180 / math.pi))
arctan2 = _inexact("arctan2", atan2, 2)
hypot = _inexact("hypot", _hypot, 2)
logaddexp = _inexact("logaddexp", _log_add_exp, 2)
copysign = _inexact("copysign", copy_sign, 2)
signbit = elementwise("signbit", sign_bit)
isinf = elementwise("isinf", is_infinite)
isnan = elementwise("isnan", lambda x: _apply("ne", x, x))
isfinite = elementwise("isfinite", lambda x: ops.equal(x, x) & ~is_infinite(x))
bitwise_and, bitwise_or, bitwise_xor = (elementwise(f"bitwise_{name}", name, 2) for name in ("and", "or", "xor"))
invert = bitwise_not = elementwise("invert", "not")
left_shift = elementwise("left_shift", "shl", 2)
right_shift = elementwise("right_shift", "shr", 2)
logical_and, logical_or, logical_xor, logical_not = (_logical(f"logical_{n}", n) for n in ("and", "or", "xor", "not"))
equal = _comparison("equal", "eq")
not_equal = _comparison("not_equal", "ne")
less = _comparison("less", "lt")
less_equal = _comparison("less_equal", "le")
greater = _comparison("greater", "lt", swapped=True)
greater_equal = _comparison("greater_equal", "le", swapped=True)


@traced
def divmod(a: Any, b: Any) -> Any:
    return floor_divide(a, b), remainder(a, b)


@traced_creation
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return LIBRARY["nonzero"](condition)
    lifted = [lift(x), lift(y)]
    values, weak = promote_weakly(*lifted)
    if weak and values[0].dtype.is_float:
        values = promotion.promote(*lifted)
    return Tracer(ops.where(truth(condition), *values), weak)


@traced
def clip(x: Any, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None) -> Any:
    for function, limit in ((maximum, min), (maximum, a_min), (minimum, max), (minimum, a_max)):
        if limit is not None:
            x = function(x, limit)
    return lift(x)


@traced
def round(x: Any, decimals: int = 0) -> Value:
    value = array(x)
    if not value.dtype.is_float and decimals < 0:
        raise ModelError("integers cannot be rounded to tens: convert them to floats first")
    return round_to(value, decimals) if value.dtype.is_float else value


@traced
def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    a, b = map(Tracer, promotion.promote(a, b, inexact=True))
    return (a == b) | (isfinite(b) & (absolute(a - b) <= atol + rtol * absolute(b)))


@traced
def nan_to_num(x: Any, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Value:
    from ml_dtypes import finfo

    value = array(x)
    if not value.dtype.is_float:
        return value
    most = float(finfo(value.dtype.numpy).max)
    found = ops.where(ops.equal(value, np.inf), most if posinf is None else posinf, value)
    found = ops.where(ops.equal(value, -np.inf), -most if neginf is None else neginf, found)
    return ops.where(_apply("isnan", value), nan, found)


@traced_with_memory
def view(x: Tracer, dtype: Any = None) -> Tracer:
    """The same bits, as another type of the same size."""
    have = array(x).dtype
    wanted = element_type(dtype, have)
    if wanted is not have and (wanted.bits != have.bits or BOOL in (have, wanted)):
        raise ModelError(f"{have} can be viewed only as a number of the same size, and not as {wanted}: use astype")
    return view_of(x, lambda source: array(source) if wanted is have else ops.bitcast(array(source), wanted))


@traced_with_memory
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Tracer:
    given = lift(x)
    wanted = element_type(dtype)
    if not copy and given.value.dtype is wanted and not given.is_scalar:
        return view_of(x, lambda source: source.value)
    shown = View(ops.rounding_cast(given.value, wanted), is_ordered=is_ordered(x))
    return Tracer(shown, is_scalar=given.is_scalar)
