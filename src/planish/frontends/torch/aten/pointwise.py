"""Arithmetic, logic and activations. Operands take the type of the result, as PyTorch's promotion has it."""

import math
from typing import Any

import torch

from planish import operators as ops
from planish.base.dtypes import BOOL, DType
from planish.frontends.torch.arithmetic import typed
from planish.frontends.torch.aten.complexes import joined
from planish.frontends.torch.registry import Call, converter
from planish.frontends.torch.tensors import element_type
from planish.ir.graph import Value
from planish.operators.library import activations, arithmetic
from planish.operators.library.fourier import multiply_complex

_RENAMED = {"maximum": "max", "minimum": "min", "fmod": "rem", "clamp_min": "max", "clamp_max": "min"}
_RENAMED |= {f"bitwise_{name}": name for name in ("and", "or", "xor", "not")}
_RENAMED |= {"bitwise_left_shift": "shl", "bitwise_right_shift": "shr", "__lshift__": "shl", "__rshift__": "shr"}
_MIRRORED = {"gt": "lt", "ge": "le"}


@converter("acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log1p rsqrt sigmoid sin sinh sqrt tan tanh")
@converter("exp2 log2 log10")
@converter(" ".join(_RENAMED))
def function(call: Call, *operands: Any) -> Value:
    return ops.elementwise(_RENAMED.get(call.name, call.name), *map(call.wide, operands))


@converter("neg _neg_view", takes_complex=True)
def negate(call: Call, x: Value) -> Value:
    return -x


@converter("abs", takes_complex=True)
def magnitude(call: Call, x: Value) -> Value:
    if call.examples[0].is_complex():
        return ops.norm(x, 2, -1)
    return x if x.dtype is BOOL else ops.elementwise("abs", x)


@converter("sign sgn")
def sign(call: Call, x: Value) -> Value:
    """That of NaN is 0."""
    return x if x.dtype is BOOL else ops.cast(x > 0, x.dtype) - ops.cast(x < 0, x.dtype)


@converter("floor ceil trunc round")
def rounded(call: Call, x: Value, *, decimals: int = 0) -> Value:
    if not x.dtype.is_float:
        return x
    return arithmetic.round_to(x, decimals) if call.name == "round" else ops.elementwise(call.name, x)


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
    if call.name == "sub":
        return a - b
    return a | b if call.dtype is BOOL else a + b


@converter("mul.Tensor mul.Scalar", takes_complex=True)
def multiply(call: Call, a: Any, b: Any) -> Value:
    if call.result.is_complex():
        return multiply_complex(_complex(call, a, call.examples[0]), _complex(call, b, call.examples[1]))
    if not isinstance(b, Value) and b == 1:  # PyTorch writes 1 / x as reciprocal(x) * 1
        return call.wide(a)
    return ops.elementwise("and" if call.dtype is BOOL else "mul", call.wide(a), call.wide(b))


@converter("div true_divide floor_divide")
def divide(call: Call, a: Any, b: Any, *, rounding_mode: str | None = None) -> Value:
    a = call.wide(a)
    b = call.wide(b)
    if rounding_mode == "floor" or call.name == "floor_divide":
        return arithmetic.floor_divide(a, b)
    return ops.elementwise("trunc", a / b) if rounding_mode and a.dtype.is_float else a / b


@converter("fmax fmin")
def extreme_number(call: Call, a: Value, b: Value) -> Value:
    """A NaN loses to any number."""
    a, b = call.wide(a), call.wide(b)
    found = ops.elementwise(call.name.removeprefix("f"), a, b)
    return ops.where(is_nan(call, a), b, ops.where(is_nan(call, b), a, found))


@converter("hypot")
def hypotenuse(call: Call, a: Value, b: Value) -> Value:
    a, b = call.wide(a), call.wide(b)
    is_infinite = arithmetic.is_infinite(a) | arithmetic.is_infinite(b)  # even beside a NaN
    return ops.where(is_infinite, math.inf, ops.norm(joined(a, b), 2, -1))


@converter("logaddexp2")
def log_add_exp2(call: Call, a: Value, b: Value) -> Value:
    a, b = call.wide(a), call.wide(b)
    top = ops.maximum(a, b)
    rest = ops.elementwise("log1p", ops.elementwise("exp2", ops.minimum(a, b) - top)) / math.log(2)
    return ops.where(arithmetic.is_infinite(top), top, top + rest)


@converter("remainder")
def remainder(call: Call, a: Any, b: Any) -> Value:
    return ops.modulo(call.wide(a), call.wide(b))


@converter("pow")
def power(call: Call, base: Any, exponent: Any) -> Value:
    if isinstance(exponent, float) and abs(exponent) == 0.5:
        return ops.elementwise("sqrt" if exponent > 0 else "rsqrt", call.wide(base))
    return ops.power(call.wide(base), call.wide(exponent))


@converter("atan2")
def arctangent(call: Call, y: Any, x: Any) -> Value:
    return arithmetic.atan2(call.wide(y), call.wide(x))


@converter("signbit")
def sign_bit(call: Call, x: Value) -> Value:
    return arithmetic.sign_bit(ops.widen(x))


def _stand_in(example: Any) -> Any:
    """A number of its type for a symbolic one, which `torch.result_type` does not take."""
    if isinstance(example, torch.SymInt):
        return 0
    return 0.0 if isinstance(example, torch.SymFloat) else example


def _common_type(a: Any, b: Any) -> DType:
    return element_type(torch.result_type(_stand_in(a), _stand_in(b)))


@converter("eq ne lt le gt ge")
def compare(call: Call, a: Any, b: Any) -> Value:
    dtype = _common_type(*call.examples)
    if call.name in _MIRRORED:
        return ops.elementwise(_MIRRORED[call.name], typed(b, dtype), typed(a, dtype))
    return ops.elementwise(call.name, typed(a, dtype), typed(b, dtype))


@converter("logical_and logical_or logical_xor logical_not")
def logical(call: Call, *operands: Value) -> Value:
    return ops.elementwise(call.name.removeprefix("logical_"), *(ops.cast(x, BOOL) for x in operands))


@converter("isnan")
def is_nan(call: Call, x: Value) -> Value:
    return ops.elementwise("isnan", x) if x.dtype.is_float else ops.full(x.shape, False, BOOL)


@converter("isinf")
def is_infinite(call: Call, x: Value) -> Value:
    return arithmetic.is_infinite(x)


@converter("where.self")
def where(call: Call, condition: Value, a: Any, b: Any) -> Value:
    return ops.where(ops.cast(condition, BOOL), typed(a, call.dtype), typed(b, call.dtype))


@converter("clamp hardtanh")
def clamp(call: Call, x: Value, low: Any, high: Any) -> Value:
    low, high = (None if limit is None else call.wide(limit) for limit in (low, high))
    return activations.clip(call.wide(x), low, high)


@converter("relu")
def relu(call: Call, x: Value) -> Value:
    return activations.relu(x)


@converter("leaky_relu")
def leaky_relu(call: Call, x: Value, slope: Any) -> Value:
    return activations.leaky_relu(call.wide(x), call.wide(slope) if isinstance(slope, Value) else slope)


@converter("elu")
def elu(call: Call, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    y = activations.elu(call.wide(x), alpha, input_scale)
    return y if scale == 1 else y * scale


@converter("gelu")
def gelu(call: Call, x: Value, *, approximate: str) -> Value:
    return ops.gelu(x, approximate=approximate == "tanh")
