"""Functions of 16-bit integers, by linear interpolation in a table, with TFLite's tables and rounding.

Operands and results are held in i32.
"""

from collections.abc import Callable

import numpy as np

from planish import operators as ops
from planish.base.dtypes import I16, I32, I64, U8, Array
from planish.ir.graph import Value
from planish.operators.library.fixed_point import Multiplier, normalise

_STEPS = 512
_HUGE = 2**20  # far beyond an i16, but finite
_SIGMOID_STEP = 1 / 24


def _shift_right(x: Value, amount: Value | int) -> Value:
    return ops.elementwise("shr", x, amount)


def _round(x: Array) -> Array:
    return (np.sign(x) * np.floor(np.abs(x).astype(np.float64) + 0.5)).astype(x.dtype)


def table_of(function: Callable[[Array], Array], scale: float, zero: int, result_scale: float) -> Array:
    """513 samples across an i16's range. Each is moved by half the error in the middle of its segment."""
    low, high = np.float32(scale) * np.array([-32768 - zero, 32767 - zero], np.float32)
    step = (high - low) / _STEPS
    gain = np.float32(65536) / (np.float32(result_scale) * 32767 - np.float32(result_scale) * -32768)

    def sampled(places: Array) -> Array:
        return np.clip(function(places.astype(np.float64)).astype(np.float32) * gain, -_HUGE, _HUGE)

    with np.errstate(all="ignore"):
        places = low + np.arange(_STEPS + 1, dtype=np.float32) * step
        samples = sampled(places)
        starts = _round(samples[:-1])
        errors = _round((samples[1:] + starts) / 2) - _round(sampled(places[:-1] + step / 2))
        table = np.append(starts - np.nan_to_num(_round(errors / 2)), _round(sampled(high)))
    return np.clip(np.nan_to_num(table), -32768, 32767).astype(np.int32)


def interpolate(table: Array, x: Value) -> Value:
    """The function that `table_of` sampled, at x."""
    segment = _shift_right(x, 7) + _STEPS // 2
    start = ops.gather(ops.constant(table[:-1], I16), [segment])
    slope = ops.gather(ops.constant(np.diff(table).astype(np.int16)), [segment])
    return ops.cast(start, I32) + _shift_right(ops.cast(slope, I32) * (x & 127) + 64, 7)


def _upper_sigmoid(magnitude: Value, bits: int, limit: int) -> Value:
    """With 16 + `bits` fractional bits. The table has 256 entries, 2 ** bits apart, and `limit` stands beyond it."""
    places = np.arange(256) * _SIGMOID_STEP
    here, middle, beyond = (65536 / (1 + np.exp(-places - part * _SIGMOID_STEP)) for part in (0, 0.5, 1))
    table = np.round(here + (middle - (here + beyond) / 2) / 2).astype(np.int32)
    table[-1] = 65535
    starts = np.append(table[:-1] << bits, limit)
    # One lookup serves for both: no slope reaches 2 ** 10, and starts are multiples of 2 ** bits.
    entries = (starts >> bits << 10) + np.append(np.diff(table), 0)
    entry = ops.gather(ops.constant(entries, I32), [ops.cast(ops.minimum(_shift_right(magnitude, bits), 255), U8)])
    return _shift_right(entry, 10) * (1 << bits) + (entry & 1023) * (magnitude & ((1 << bits) - 1))


def sigmoid(x: Value) -> Value:
    """In steps of 2 ** -15, for x in steps of 2 ** -12 / 3."""
    upper = _upper_sigmoid(ops.elementwise("abs", x), 9, 0x7FFF << 10)
    return _shift_right(ops.where(x >= 0, upper, (1 << 25) - 1 - upper) + (1 << 9), 10)


def tanh(x: Value) -> Value:
    """As `sigmoid`."""
    upper = _upper_sigmoid(ops.elementwise("abs", x), 8, 0xFFFF << 8) - (1 << 23)
    return _shift_right(ops.where(x >= 0, upper, -1 - upper) + (1 << 7), 8)


def in_sigmoid_steps(x: Value, multiplier: int, shift: int) -> Value:
    """x * multiplier / 2 ** shift, with halves going up."""
    return _shift_right(x * multiplier + (1 << shift >> 1), shift) if shift else x * multiplier


def softmax(x: Value, scale: float) -> Value:
    """Along the last axis of numbers that are `scale` apart, in steps of 2 ** -15."""
    powers = table_of(np.exp, 10 / 65535, 32767, 2 / 65535)
    inverses = table_of(lambda t: 1 / (1 + t), 1 / 65535, -32768, 2 / 65535)
    distance = Multiplier.of(scale / (10 / 65535)).times(x - ops.reduce("max", x, -1, keepdims=True))
    power = interpolate(powers, _saturated(distance + 32767))
    total = ops.reduce("add", power, -1, keepdims=True)
    headroom = normalise(total)[1]
    fraction = _shift_right(ops.cast(ops.elementwise("shl", total, headroom - 1), I64) + (1 << 13), 14)
    inverse = interpolate(inverses, _saturated(ops.cast(fraction, I32) - (3 << 15)))
    share = _shift_right(power * inverse + ops.elementwise("shl", 1, 30 - headroom), 31 - headroom)
    return ops.minimum(ops.maximum(share, 0), 32767)


def _saturated(x: Value) -> Value:
    return ops.minimum(ops.maximum(x, -32768), 32767)
