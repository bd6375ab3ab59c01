"""How far one array is from another."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from planish.base.dtypes import Array, dtype_of

# Masks stand for infinity with numbers such as 3e38, -1e9 or -10000, which must set no scale.
_HUGE = 1e30
_MILDEST_MASK = -9000
# A tanh or a softmax shrinks the largest value, but not the largest error.
_WEIGHT_OF_WORST = 0.2


@dataclass(frozen=True)
class Difference:
    error: float
    """The largest, relative to the expected element's magnitude plus the mean one. Infinite for a plain mismatch."""
    description: str
    overall: float = 0.0
    """The norm of the differences over that of the expected values. Rounding moves it far less than a wrong factor."""
    noise: float = 0.0
    """`overall`, or a fifth of the largest difference over the largest magnitude if that is more. For values that were
    rounded to 8 bits, which moves small elements as far as large ones. Integers are measured from their mean."""
    is_one_step: bool = False
    """Whether they are integers, and at most half of them, or a single one, are off by one."""


def difference(got: Array, want: Array) -> Difference:
    if got.shape != want.shape:
        return Difference(np.inf, f"its shape is {list(got.shape)}, where {list(want.shape)} is expected", noise=np.inf)
    overall = 0.0
    noise = np.inf
    is_one_step = False
    if not dtype_of(want.dtype).is_float:
        errors = np.where(got != want, np.inf, 0.0)
        # Wider integers are indices, which are right or wrong.
        if errors.any() and dtype_of(want.dtype).is_integer and want.itemsize <= 4:
            steps = np.abs(got.astype(np.float64) - want)
            noise = _noise(steps, want - want.mean())
            is_one_step = bool(steps.max() == 1 and steps.sum() <= max(1, want.size // 2))
    else:
        wide: Any = np.float64 if want.dtype == np.float64 else np.float32
        x = got.astype(wide, copy=False)
        y = want.astype(wide, copy=False)
        with np.errstate(all="ignore"):
            magnitudes = np.abs(y)
            gaps = np.abs(x - y)
            is_ordinary = _is_ordinary(y)
            scale = float(magnitudes[is_ordinary].mean(dtype=np.float64)) if is_ordinary.any() else 0.0
            errors = gaps / (magnitudes + scale)
            if scale:
                overall = float(np.linalg.norm(gaps[is_ordinary] / scale) / np.linalg.norm(y[is_ordinary] / scale))
        errors = np.where(np.isnan(errors), np.inf, errors)
        is_same = (x == y) | (np.isnan(x) & np.isnan(y))
        errors = np.where(is_same, 0, errors)
        if scale and np.isfinite(errors).all():
            noise = max(_noise(gaps[is_ordinary], y[is_ordinary]), float(errors.max(initial=0, where=~is_ordinary)))
    if not errors.any():
        return Difference(0.0, "they are equal")
    worst = np.unravel_index(errors.argmax(), errors.shape)
    error = float(errors[worst])
    at = [int(i) for i in worst]
    size = f"relative error {error:.2g}" if np.isfinite(error) else f"{np.isinf(errors).sum()} of {want.size} differ"
    description = f"{size}: element {at} is {got[worst]!s}, where {want[worst]!s} is expected"
    return Difference(error, description, overall, noise, is_one_step)


def _noise(gaps: Array, values: Array) -> float:
    peak = np.abs(values).max()
    if not peak:
        return np.inf
    with np.errstate(over="ignore"):
        worst = _WEIGHT_OF_WORST * gaps.max() / peak
        return float(max(worst, np.linalg.norm(gaps / peak) / np.linalg.norm(values / peak)))


def _is_ordinary(values: Array) -> Array:
    """False for NaNs, infinities and masked elements."""
    is_finite = np.abs(values) < _HUGE
    lowest = values.min(initial=0, where=is_finite)
    return is_finite & (values > 0.99 * lowest) if lowest < _MILDEST_MASK else is_finite


def has_nan(array: Array) -> bool:
    return dtype_of(array.dtype).is_float and bool(np.isnan(array).any())
