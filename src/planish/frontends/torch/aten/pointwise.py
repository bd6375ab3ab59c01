"""Arithmetic, logic and activations. Operands take the type of the result, as PyTorch's promotion has it."""

import math
from typing import Any

import torch

from planish import operators as ops
from planish.base.dtypes import BOOL, DType
from planish.frontends.torch.registry import Call, converter, typed
from planish.frontends.torch.tensors import element_type
from planish.ir.graph import Value
from planish.operators.library.fourier import multiply_complex

_RENAMED = {"maximum": "max", "minimum": "min", "fmod": "rem", "clamp_min": "max", "clamp_max": "min"}
_RENAMED |= {f"bitwise_{name}": name for name in ("and", "or", "xor", "not")}
_RENAMED |= {"bitwise_left_shift": "shl", "bitwise_right_shift": "shr", "__lshift__": "shl", "__rshift__": "shr"}


@converter("acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log1p rsqrt sigmoid sin sinh sqrt tan tanh")
@converter(" ".join(_RENAMED))
def function(call: Call, *operands: Any) -> Value:
    return ops.elementwise(_RENAMED.get(call.name, call.name), *map(call.wide, operands))


@converter("neg", takes_complex=True)
def negate(call: Call, x: Value) -> Value:
    return -x


@converter("abs", takes_complex=True)
def magnitude(call: Call, x: Value) -> Value:
    return ops.norm(x, 2, -1) if call.examples[0].is_complex() else x if x.dtype is BOOL else ops.elementwise("abs", x)


@converter("sign")
def sign(call: Call, x: Value) -> Value:
    """That of NaN is 0."""
    return x if x.dtype is BOOL else ops.cast(x > 0, x.dtype) - ops.cast(x < 0, x.dtype)


@converter("floor ceil trunc round")
def rounded(call: Call, x: Value, *, decimals: int = 0) -> Value:
    if not x.dtype.is_float or not decimals:
        return ops.elementwise(call.name, x) if x.dtype.is_float else x
    x = ops.widen(x)
    scale = 10.0 ** abs(decimals)
    return ops.elementwise("round", x * scale) / scale if decimals > 0 else ops.elementwise("round", x / scale) * scale


@converter("log2 log10")
def logarithm(call: Call, x: Value) -> Value:
    """In f64, so that a whole result is exact."""
    base = ops.constant(math.log(int(call.name[3:])))
    return ops.elementwise("log", ops.cast(x, base.dtype)) / base


@converter("reciprocal")
def reciprocal(call: Call, x: Value) -> Value:
    return 1 / call.wide(x)


def _complex(call: Call, x: Any, example: Any) -> Value:
    if isinstance(x, complex):
        return ops.constant([x.real, x.imag], call.dtype)
    x = call.wide(x)
    is_complex = isinstance(example, torch.Tensor) and example.is_complex()
    return x if is_complex else ops.pad(ops.unsqueeze(x, -1), [0] * (x.rank + 1), [0] * x.rank + [1])


@converter("add.Tensor add.Scalar sub.Tensor sub.Scalar", takes_complex=True)
def add(call: Call, a: Any, b: Any, alpha: Any = 1) -> Value:
    if call.result.is_complex():
        a = _complex(call, a, call.examples[0])
        b = _complex(call, b, call.examples[1])
        b = b if alpha == 1 else multiply_complex(b, _complex(call, alpha, None))
        return a - b if call.name == "sub" else a + b
    a = call.wide(a)
    b = call.wide(b) if alpha == 1 else multiply(call, b, alpha)
    return a - b if call.name == "sub" else a | b if call.dtype is BOOL else a + b


@converter("mul.Tensor mul.Scalar", takes_complex=True)
def multiply(call: Call, a: Any, b: Any) -> Value:
    if call.result.is_complex():
        return multiply_complex(_complex(call, a, call.examples[0]), _complex(call, b, call.examples[1]))
    if not isinstance(b, Value) and b == 1:  # PyTorch writes 1 / x as reciprocal(x) * 1
        return call.wide(a)
    return ops.elementwise("and" if call.dtype is BOOL else "mul", call.wide(a), call.wide(b))


@converter("div floor_divide")
def divide(call: Call, a: Any, b: Any, *, rounding_mode: str | None = None) -> Value:
    a = call.wide(a)
    b = call.wide(b)
    if rounding_mode != "floor" and call.name == "div":
        return ops.elementwise("trunc", a / b) if rounding_mode and a.dtype.is_float else a / b
    left = ops.elementwise("rem", a, b)
    whole = ops.where(ops.equal(b, 0), a / b, ops.elementwise("round", (a - left) / b)) if a.dtype.is_float else a / b
    is_over = ops.elementwise("ne", b, 0) & ops.elementwise("ne", left, 0) & ((left < 0) ^ (b < 0))
    return ops.where(is_over, whole - 1, whole)


@converter("remainder")
def remainder(call: Call, a: Any, b: Any) -> Value:
    return ops.modulo(call.wide(a), call.wide(b))


@converter("pow")
def power(call: Call, base: Any, exponent: Any) -> Value:
    if isinstance(exponent, float) and abs(exponent) == 0.5:
        return ops.elementwise("sqrt" if exponent > 0 else "rsqrt", call.wide(base))
    return ops.power(call.wide(base), call.wide(exponent))


def _is_negative(x: Value) -> Value:
    """True for -0 too."""
    return (x < 0) | (1 / x < 0)


@converter("atan2")
def arctangent(call: Call, y: Any, x: Any) -> Value:
    y = call.wide(y)
    x = call.wide(x)
    rise = ops.elementwise("abs", y)
    run = ops.elementwise("abs", x)
    acute = ops.elementwise("atan", ops.where(ops.equal(rise, run), ops.elementwise("sign", rise), rise / run))
    angle = ops.where(_is_negative(x), math.pi - acute, acute)
    return ops.where(_is_negative(y), -angle, angle)


@converter("signbit")
def sign_bit(call: Call, x: Value) -> Value:
    return _is_negative(ops.widen(x)) if x.dtype.is_float else x < 0


def _common_type(a: Any, b: Any) -> DType:
    plain = (0 if isinstance(x, torch.SymInt) else 0.0 if isinstance(x, torch.SymFloat) else x for x in (a, b))
    return element_type(torch.result_type(*plain))


@converter("eq ne lt le gt ge")
def compare(call: Call, a: Any, b: Any) -> Value:
    dtype = _common_type(*call.examples)
    if call.name in ("gt", "ge"):
        a, b = b, a
    return ops.elementwise(call.name.replace("g", "l"), typed(a, dtype), typed(b, dtype))


@converter("logical_and logical_or logical_xor logical_not")
def logical(call: Call, *operands: Value) -> Value:
    return ops.elementwise(call.name.removeprefix("logical_"), *(ops.cast(x, BOOL) for x in operands))


@converter("isnan isinf")
def classify(call: Call, x: Value) -> Value:
    if not x.dtype.is_float:
        return ops.full(x.shape, False, BOOL)
    return ops.elementwise("isnan", x) if call.name == "isnan" else ops.equal(ops.elementwise("abs", x), math.inf)


@converter("where.self")
def where(call: Call, condition: Value, a: Any, b: Any) -> Value:
    return ops.where(ops.cast(condition, BOOL), typed(a, call.dtype), typed(b, call.dtype))


@converter("clamp hardtanh")
def clamp(call: Call, x: Value, low: Any, high: Any) -> Value:
    x = call.wide(x) if low is None else ops.maximum(call.wide(x), call.wide(low))
    return x if high is None else ops.minimum(x, call.wide(high))


@converter("relu")
def relu(call: Call, x: Value) -> Value:
    return ops.maximum(x, 0)


@converter("leaky_relu")
def leaky_relu(call: Call, x: Value, slope: Any) -> Value:
    return ops.where(x < 0, call.wide(x) * slope, call.wide(x))


@converter("elu")
def elu(call: Call, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    x = call.wide(x)
    return ops.where(x < 0, ops.elementwise("expm1", x * input_scale) * (alpha * scale), x * scale)


@converter("gelu")
def gelu(call: Call, x: Value, *, approximate: str) -> Value:
    return ops.gelu(x, approximate=approximate == "tanh")
