"""Finds what a schedule may know of a constant's values."""

import numpy as np

from planish.base.dtypes import BF16, F16, F32, I8, Array, DType, dtype_of
from planish.ir.tensors import ConstantTraits

_FINEST_FRACTION = 256
_LARGE = 1 << 16  # elements


def traits_of(constant: Array) -> ConstantTraits:
    dtype = dtype_of(constant.dtype)
    if dtype is I8 and constant.size:
        return ConstantTraits(fits_seven_bits=bool(constant.min() >= -64 and constant.max() <= 64))
    if dtype.is_float and constant.ndim > 3 and constant.size:
        return ConstantTraits(is_exact_filter=_has_a_counting_filter(constant) or _has_an_unused_tap(constant))
    if dtype is F32 and constant.size >= _LARGE and constant.squeeze().ndim == 2:
        return ConstantTraits(exact_half=exact_half(constant))
    return ConstantTraits()


def exact_half(array: Array) -> DType | None:
    """A 16-bit float that holds every element of an f32 array exactly, if there is one."""
    flat = array.ravel("K")
    # The first few rule out nearly every array, so trained weights are not read through.
    pieces = [flat[:64], *np.split(flat, range(_LARGE, flat.size, _LARGE))]
    if not any((piece.view(np.uint32) << 16).any() for piece in pieces):
        return BF16
    with np.errstate(all="ignore"):
        return F16 if all(np.array_equal(piece.astype(np.float16), piece) for piece in pieces) else None


def _has_a_counting_filter(weights: Array) -> bool:
    """Whether some output channel of [group, out, in, *taps] has only whole weights, or fractions such as 1/4."""

    def is_simple(part: Array) -> Array:
        scaled = part.astype(np.float64) * _FINEST_FRACTION
        return (scaled == np.trunc(scaled)).all(tuple(range(2, part.ndim)))

    # The first input channel rules out nearly every filter, so trained weights are not read through.
    candidates = (weights[group, out] for group, out in np.argwhere(is_simple(weights[:, :, :1])))
    return any(each.any() and is_simple(each[None, None]).item() for each in candidates)


def _has_an_unused_tap(weights: Array) -> bool:
    """Whether a tap is 0 in every filter, as in a causal convolution that is made by a mask."""
    return any(not weights[..., *tap].any() for tap in np.argwhere(weights[0, 0, 0] == 0))
