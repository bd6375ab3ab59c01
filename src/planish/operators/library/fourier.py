"""Discrete Fourier transforms. The last axis of a signal holds its real part and, if it has one, its imaginary part.

A short transform is one product with its basis. A long one is factored into short ones (Cooley and Tukey). A length
with a large prime factor, or one that is known only at run time, becomes a convolution (Bluestein).
"""

import math

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F64, I64, Array, DType
from planish.base.errors import ModelError
from planish.ir.graph import Value
from planish.symbolic import Size, minimum

DIRECT_LENGTH = 256  # up to here the basis stays in the L2 cache, and one product does it all


def dft(x: Value, axis: int, length: Size | None = None, *, inverse: bool = False, onesided: bool = False) -> Value:
    """Cuts or pads the axis to `length` first. With `onesided`, the signal is real and has half a spectrum."""
    axis = ops.normalise_axis(axis, x.rank)
    if axis == x.rank - 1 or ops.static_size(x.shape[-1], "whether the signal is complex") not in (1, 2):
        raise ModelError(f"cannot transform axis {axis} of {x.type}: the last axis must hold 1 or 2 parts of a number")
    to_real = inverse and onesided
    if length is None:
        length = 2 * (x.shape[axis] - 1) if to_real else x.shape[axis]
    ops.require(length - 1, "the length of a Fourier transform cannot be {}", length)
    half = length // 2 + 1
    y = ops.move_axis(ops.widen(x), axis, -2)
    if to_real:  # each bin between the first and the middle stands for its mirror image too
        y = _fit(y, half)
        twice = 2 * ops.positions(y, -2)
        y = ops.where((twice > 0) & (twice < length), y * 2, y)
    y = _transform(_fit(y, length), half if onesided and not inverse else length, 1 if inverse else -1)
    is_direct = isinstance(length, int) and length <= DIRECT_LENGTH
    if x.shape[-1] == 1 and not to_real and not is_direct:
        y = _with_real_ends(y, length)
    y = y / length if inverse else y
    return ops.cast(ops.move_axis(ops.narrow(y, -1, 0, 1) if to_real else y, -2, axis), x.dtype)


def stft(signal: Value, step: Size, length: Size, window: Value | None = None, *, onesided: bool = True) -> Value:
    """[batch, samples, parts] gives [batch, frames, bins, 2]."""
    if signal.rank != 3:
        raise ModelError(f"the signal is {signal.type}, but must have rank 3")
    batch, samples, parts = signal.shape
    ops.require(step - 1, "the step between frames cannot be {}", step)
    ops.require(samples - length, "the signal has {} samples, but one frame takes {}", samples, length)
    shape = (batch, (samples - length) // step + 1, length, parts)
    frames = ops.reindex(ops.widen(signal), shape, lambda b, frame, i, part: (b, frame * step + i, part))
    if window is not None:
        frames *= ops.unsqueeze(ops.cast(ops.match_shape(window, (length,), "the window"), frames.dtype), 1)
    return ops.cast(dft(frames, 2, onesided=onesided), signal.dtype)


def cosine_window(length: Size, coefficients: tuple[float, ...], dtype: DType, *, periodic: bool) -> Value:
    """The sum of coefficients[k] * cos(2 pi k i / period): Hann's, Hamming's and Blackman's windows."""
    angle = ops.cast(_count(length), F64) * (2 * math.pi) / (length if periodic else length - 1)
    total = sum(ops.elementwise("cos", angle * k) * weight for k, weight in enumerate(coefficients) if k)
    return ops.cast(ops.as_value(total, F64) + coefficients[0], dtype)


def mel_weights(bands: Size, length: Size, rate: Value, low: Value, high: Value, dtype: DType) -> Value:
    """[bins, bands]: triangles with their corners on whole bins, evenly spaced on the mel scale."""
    start, end = (ops.elementwise("log1p", ops.cast(edge, F64) / 700) for edge in (low, high))
    hertz = ops.elementwise("expm1", ops.cast(_count(bands + 2), F64) * ((end - start) / (bands + 2)) + start) * 700
    corners = ops.elementwise("floor", hertz * (length + 1) / ops.cast(rate, F64))
    left, peak, right = (ops.narrow(corners, 0, offset, bands) for offset in range(3))
    at = ops.unsqueeze(ops.cast(_count(length // 2 + 1), F64), 1)
    slope = ops.where(at < peak, (at - left) / (peak - left), (right - at) / (right - peak))
    return ops.cast(ops.where(ops.equal(at, peak), 1, ops.maximum(slope, 0)), dtype)


def _with_real_ends(spectrum: Value, length: Size) -> Value:
    """A real signal's first and middle bins are real. A rounding error there would decide between pi and -pi."""
    twice = 2 * ops.positions(spectrum, -2)
    is_end = ops.equal(twice, 0) | ops.equal(twice, length)
    is_imaginary = ops.equal(ops.positions(spectrum, -1), 1)
    return ops.where(is_end & is_imaginary, 0, spectrum)


def _count(length: Size) -> Value:
    """An iota that folds, so that tables of a fixed size cost nothing at run time."""
    return ops.constant(np.arange(length), I64) if isinstance(length, int) and length < 1 << 16 else ops.iota(length)


def _fit(x: Value, length: Size) -> Value:
    axis = x.rank - 2
    x = ops.narrow(x, axis, 0, minimum(x.shape[axis], length))
    return ops.pad(x, (0,) * x.rank, ops.replaced((0,) * x.rank, axis, length - x.shape[axis]))


def _roots(rows: int, columns: int, length: int, sign: int) -> Array:
    """exp(sign 2 pi i jk / length) as [j, k, 2], with exact zeros."""
    angle = 2 * np.pi * (np.outer(np.arange(rows), np.arange(columns)) % length) / length
    roots = np.stack([np.cos(angle), sign * np.sin(angle)], -1)
    return np.where(np.abs(roots) < 1e-15, 0, roots)


def multiply_complex(a: Value, b: Value) -> Value:
    """The complex product. `a` may be real."""
    if a.shape[-1] == 1:
        return a * b
    real, imaginary = ops.split(a, -1, (1, 1))
    return real * b + imaginary * (ops.flip(b, -1) * ops.constant([-1, 1], b.dtype))


def _transform(x: Value, bins: Size, sign: int) -> Value:
    """The first `bins` bins of [..., length, parts]."""
    *outer, length, parts = x.shape
    if not isinstance(length, int):
        return _by_convolution(x, bins, sign)
    assert isinstance(bins, int) and isinstance(parts, int)
    if length <= DIRECT_LENGTH:
        roots = _roots(length, bins, length, sign)
        basis = np.stack([roots, roots[..., ::-1] * [-1, 1]], 1)[:, :parts].reshape(length * parts, 2 * bins)
        flat = ops.matmul(ops.reshape(x, (*outer, length * parts)), ops.constant(basis, x.dtype))
        return ops.reshape(flat, (*outer, bins, 2))
    second = max(n for n in range(1, min(math.isqrt(length), DIRECT_LENGTH) + 1) if length % n == 0)
    if second == 1:
        return _by_convolution(x, bins, sign)
    first = length // second
    rows = math.ceil(bins / first)
    y = _transform(ops.move_axis(ops.reshape(x, (*outer, first, second, parts)), -2, -3), first, sign)
    y = multiply_complex(y, ops.constant(_roots(second, first, length, sign), x.dtype))
    y = ops.move_axis(_transform(ops.move_axis(y, -2, -3), rows, sign), -2, -3)
    return ops.narrow(ops.reshape(y, (*outer, rows * first, 2)), -2, 0, bins)


def _turns(numerator: Value, denominator: Value | Size, sign: int) -> Value:
    """exp(sign pi i numerator / denominator), for integers."""
    period = ops.as_value(denominator, I64)
    angle = ops.cast(ops.elementwise("rem", numerator, period * 2), F64) / ops.cast(period, F64) * (sign * math.pi)
    return ops.stack([ops.elementwise("cos", angle), ops.elementwise("sin", angle)], -1)


def _by_convolution(x: Value, bins: Size, sign: int) -> Value:
    """jk = (j^2 + k^2 - (k - j)^2) / 2. It takes three long transforms, so f64 keeps their rounding out of sight."""
    length = x.shape[-2]
    exponent = ops.reduce("add", ops.cast(ops.constant(1 << np.arange(62)) < 2 * length - 1, I64))
    passes = ops.read_size(exponent, at_least_zero=True)
    padded = ops.read_size(ops.elementwise("shl", 1, exponent), at_least_zero=True)

    def power_of_two(signal: Value, direction: int) -> Value:
        return _transform(signal, padded, direction) if isinstance(padded, int) else _halving(signal, passes, direction)

    chirp = _turns(ops.iota(length) * ops.iota(length), length, sign)
    lag = ops.minimum(ops.iota(padded), ops.sizes(padded) - ops.iota(padded))
    response = power_of_two(_turns(lag * lag, length, -sign), -1)
    spectrum = power_of_two(_fit(multiply_complex(ops.cast(x, F64), chirp), padded), -1)
    convolved = ops.narrow(power_of_two(multiply_complex(spectrum, response), 1), -2, 0, bins)
    return ops.cast(multiply_complex(convolved, ops.narrow(chirp, 0, 0, bins)) / padded, x.dtype)


def _halving(x: Value, passes: Size, sign: int) -> Value:
    """Stockham's radix-2 transform of 2 ** passes complex numbers, whose every pass has the same shape."""
    length = x.shape[-2]

    def butterflies(number: Size, state: list[Value]) -> tuple[list[Value], list[Value]]:
        place = ops.iota(length)
        span = ops.elementwise("shl", 1, ops.sizes(number))
        source = (ops.elementwise("shr", place, 1) & -span) + (place & (span - 1))
        even, odd = (ops.gather(state[0], [source + offset], -2) for offset in (0, length // 2))
        return [even + multiply_complex(odd, _turns(place, span, sign))], []

    (transformed,), _ = ops.loop(passes, [x], butterflies)
    return transformed
