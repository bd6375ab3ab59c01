"""Fourier transforms, and the ways into and out of complex tensors."""

import math

from planish import operators as ops
from planish.frontends.torch.aten.complexes import joined
from planish.frontends.torch.registry import Call, converter
from planish.ir.graph import Value
from planish.operators.library.arithmetic import atan2
from planish.operators.library.fourier import dft
from planish.symbolic import Size


def _scaled(x: Value, count: Size, normalisation: int, *, is_inverse: bool) -> Value:
    """PyTorch divides by nothing (0), by the root of the count (1) or by the count (2); our inverse by the count."""
    exponent = (1 if is_inverse else 0) - normalisation / 2
    return x * ops.power(ops.as_value(count, x.dtype), exponent) if exponent else x


@converter("_fft_r2c", takes_complex=True)
def real_to_complex(call: Call, x: Value, axes: list[int], normalisation: int, onesided: bool) -> Value:
    y = dft(ops.unsqueeze(x, -1), axes[-1], onesided=onesided)
    for axis in axes[:-1]:
        y = dft(y, axis)
    return _scaled(y, ops.count_of(x, axes), normalisation, is_inverse=False)


@converter("_fft_c2c", takes_complex=True)
def complex_to_complex(call: Call, x: Value, axes: list[int], normalisation: int, forward: bool) -> Value:
    for axis in axes:
        x = dft(x, axis, inverse=not forward)
    return _scaled(x, ops.count_of(x, axes), normalisation, is_inverse=not forward)


@converter("_fft_c2r", takes_complex=True)
def complex_to_real(call: Call, x: Value, axes: list[int], normalisation: int, length: Size) -> Value:
    for axis in axes[:-1]:
        x = dft(x, axis, inverse=True)
    y = ops.squeeze(dft(x, axes[-1], length, inverse=True, onesided=True), -1)
    return _scaled(y, ops.count_of(y, axes), normalisation, is_inverse=True)


@converter("complex", takes_complex=True)
def from_parts(call: Call, real: Value, imaginary: Value) -> Value:
    return joined(real, imaginary)


@converter("polar", takes_complex=True)
def from_polar(call: Call, radius: Value, phase: Value) -> Value:
    return from_parts(call, radius * ops.elementwise("cos", phase), radius * ops.elementwise("sin", phase))


@converter("angle", takes_complex=True)
def angle(call: Call, x: Value) -> Value:
    if not call.examples[0].is_complex():
        return ops.where(x < 0, math.pi, ops.where(ops.equal(x, x), call.wide(0), call.wide(x)))
    real, imaginary = (ops.squeeze(part, -1) for part in ops.split(x, -1, (1, 1)))
    return atan2(call.wide(imaginary), call.wide(real))
