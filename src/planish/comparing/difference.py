"""How far one array is from another."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from planish.base.dtypes import Array, dtype_of

_MASK_VALUE = 1e30  # magnitudes above this stand for infinity in attention masks, and set no scale


@dataclass(frozen=True)
class Difference:
    error: float
    """The largest, relative to the expected element's magnitude plus the mean one. Infinite for a plain mismatch."""
    description: str


def difference(got: Array, want: Array) -> Difference:
    if got.shape != want.shape:
        return Difference(np.inf, f"its shape is {list(got.shape)}, where {list(want.shape)} is expected")
    if not dtype_of(want.dtype).is_float:
        errors = np.where(got != want, np.inf, 0.0)
    else:
        wide: Any = np.float64 if want.dtype == np.float64 else np.float32
        x, y = got.astype(wide, copy=False), want.astype(wide, copy=False)
        with np.errstate(all="ignore"):
            magnitudes = np.abs(y)
            ordinary = magnitudes[magnitudes < _MASK_VALUE]
            scale = float(ordinary.mean(dtype=np.float64)) if ordinary.size else 0.0
            errors = np.abs(x - y) / (magnitudes + scale)
        errors = np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.where(np.isnan(errors), np.inf, errors))
    if not errors.any():
        return Difference(0.0, "they are equal")
    worst = np.unravel_index(errors.argmax(), errors.shape)
    error, at = float(errors[worst]), [int(i) for i in worst]
    size = f"relative error {error:.2g}" if np.isfinite(error) else f"{np.isinf(errors).sum()} of {want.size} differ"
    return Difference(error, f"{size}: element {at} is {got[worst]!s}, where {want[worst]!s} is expected")


def has_nan(array: Array) -> bool:
    return dtype_of(array.dtype).is_float and bool(np.isnan(array).any())
