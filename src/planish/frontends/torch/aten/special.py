"""Special functions, windows, and functions of a number's bits."""

from typing import Any

from planish import operators as ops
from planish.base.dtypes import F32, F64
from planish.frontends.torch.arithmetic import typed
from planish.frontends.torch.registry import Call, converter
from planish.ir.graph import Value
from planish.operators.library import arithmetic, special
from planish.operators.library.fourier import cosine_window
from planish.symbolic import Size

_FUNCTIONS = {
    "erfc": special.erfc,
    "erfinv": special.erfinv,
    "special_ndtri": special.normal_quantile,
    "lgamma": special.log_gamma,
    "digamma": special.digamma,
}


@converter(" ".join(_FUNCTIONS))
def function(call: Call, x: Value) -> Value:
    return _FUNCTIONS[call.name](call.wide(x))


@converter("i0 special_i0e special_i1 special_i1e special_modified_bessel_i0 special_modified_bessel_i1")
def bessel(call: Call, x: Value) -> Value:
    return special.bessel_i(call.wide(x), int("i1" in call.name), scaled=call.name.endswith("e"))


@converter("copysign")
def copy_sign(call: Call, magnitude: Any, sign: Any) -> Value:
    return arithmetic.copy_sign(call.wide(magnitude), call.wide(sign))


@converter("frexp.Tensor")
def frexp(call: Call, x: Value) -> list[Value]:
    return list(special.frexp(x))


@converter("ldexp.Tensor")
def ldexp(call: Call, x: Value, exponent: Value) -> Value:
    if exponent.dtype.is_float:
        return call.wide(x) * ops.elementwise("exp2", call.wide(exponent))
    return special.ldexp(call.wide(x), exponent)


@converter("nextafter")
def next_after(call: Call, x: Value, toward: Value) -> Value:
    return special.next_after(typed(x, call.dtype), typed(toward, call.dtype))


@converter("gcd lcm")
def divisors(call: Call, a: Value, b: Value) -> Value:
    a, b = call.wide(a), call.wide(b)
    divisor = special.gcd(a, b)
    return divisor if call.name == "gcd" else ops.elementwise("abs", a / ops.maximum(divisor, 1) * b)


def _window_shape(length: Size, window: Value) -> Value:
    """A window of one sample is 1."""
    return ops.where(ops.sizes(length) > 1, window, 1)


@converter("hamming_window")
def hamming(call: Call, length: Size, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46) -> Value:
    return _window_shape(length, cosine_window(length, (alpha, -beta), call.dtype, periodic=periodic))


@converter("hann_window")
def hann(call: Call, length: Size, periodic: bool = True) -> Value:
    return hamming(call, length, periodic, 0.5, 0.5)


@converter("blackman_window")
def blackman(call: Call, length: Size, periodic: bool = True) -> Value:
    return _window_shape(length, cosine_window(length, (0.42, -0.5, 0.08), call.dtype, periodic=periodic))


def _from_centre(length: Size, periodic: bool) -> Value:
    """From -1 at the window's first sample to 1 at its last."""
    return 2 * ops.cast(ops.counting(length), F64) / typed(length if periodic else length - 1, F64) - 1


@converter("bartlett_window")
def bartlett(call: Call, length: Size, periodic: bool = True) -> Value:
    return _window_shape(length, 1 - ops.elementwise("abs", _from_centre(length, periodic)))


@converter("kaiser_window")
def kaiser(call: Call, length: Size, periodic: bool = True, beta: Any = 12.0) -> Value:
    place = _from_centre(length, periodic)
    beta = typed(beta, F64)
    height = ops.elementwise("sqrt", ops.maximum(1 - place * place, 0))
    return _window_shape(length, special.bessel_i(beta * height, 0) / special.bessel_i(beta, 0))


def _fake_quantised(x: Value, scale: Value, zero: Value, low: int, high: int) -> list[Value]:
    """The values, and whether each was in range."""
    steps = ops.elementwise("round", ops.widen(x) * (1 / scale)) + zero
    return [(ops.minimum(ops.maximum(steps, low), high) - zero) * scale, (steps >= low) & (steps <= high)]


@converter("fake_quantize_per_tensor_affine_cachemask")
def fake_quantise(call: Call, x: Value, scale: Any, zero: Any, low: int, high: int) -> list[Value]:
    return _fake_quantised(x, call.wide(typed(scale, F32)), call.wide(zero), low, high)


@converter("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def fake_quantise_by_tensors(
    call: Call, x: Value, scale: Value, zero: Value, is_on: Value, *limits: int
) -> list[Value]:
    scale, zero, is_on = (ops.reshape(each, ()) for each in (scale, zero, is_on))
    values, is_inside = fake_quantise(call, x, scale, zero, *limits)
    return [ops.where(is_on > 0, values, call.wide(x)), is_inside | ~(is_on > 0)]


@converter("fake_quantize_per_channel_affine_cachemask")
def fake_quantise_channels(call: Call, x: Value, scale: Value, zero: Value, axis: int, *limits: int) -> list[Value]:
    shape = ops.positions(x, axis).shape
    return _fake_quantised(x, ops.reshape(call.wide(scale), shape), ops.reshape(call.wide(zero), shape), *limits)
