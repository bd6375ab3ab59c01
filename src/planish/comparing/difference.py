"""How far one array is from another."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from planish.base.dtypes import Array, dtype_of

# Masks stand for infinity with numbers such as 3e38, -1e9 or -10000, which must set no scale.
_HUGE = 1e30
_MILDEST_MASK = -9000


@dataclass(frozen=True)
class Difference:
    error: float
    """The largest, relative to the expected element's magnitude plus the mean one. Infinite for a plain mismatch."""
    description: str
    overall: float = 0.0
    """The norm of the differences over that of the expected values. Rounding moves it far less than a wrong factor."""


def difference(got: Array, want: Array) -> Difference:
    if got.shape != want.shape:
        return Difference(np.inf, f"its shape is {list(got.shape)}, where {list(want.shape)} is expected")
    overall = 0.0
    if not dtype_of(want.dtype).is_float:
        errors = np.where(got != want, np.inf, 0.0)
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
    if not errors.any():
        return Difference(0.0, "they are equal")
    worst = np.unravel_index(errors.argmax(), errors.shape)
    error = float(errors[worst])
    at = [int(i) for i in worst]
    size = f"relative error {error:.2g}" if np.isfinite(error) else f"{np.isinf(errors).sum()} of {want.size} differ"
    return Difference(error, f"{size}: element {at} is {got[worst]!s}, where {want[worst]!s} is expected", overall)


def _is_ordinary(values: Array) -> Array:
    """False for NaNs, infinities and masked elements."""
    is_finite = np.abs(values) < _HUGE
    lowest = values.min(initial=0, where=is_finite)
    return is_finite & (values > 0.99 * lowest) if lowest < _MILDEST_MASK else is_finite


def has_nan(array: Array) -> bool:
    return dtype_of(array.dtype).is_float and bool(np.isnan(array).any())
