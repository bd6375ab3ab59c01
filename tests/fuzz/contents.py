"""What the tensors of a random graph hold."""

import ml_dtypes
import numpy as np

_STYLES = {"plain": 12, "ties": 4, "extremes": 2, "zeros": 2, "mask": 1, "padded": 1}


def draw_style(rng, dtype):
    is_narrow_float = dtype.kind not in "iub" and dtype.itemsize == 2
    styles = _STYLES | ({"large": 8, "small": 3} if is_narrow_float else {})
    return rng.choices(list(styles), styles.values())[0]


def contents(numbers, style, dtype, shape):
    if dtype.kind == "b":
        array = np.asarray(numbers.random(shape) < 0.5)
        return padded(numbers, np.ones_like(array), False) if style in ("mask", "padded") else array
    return (_integers if dtype.kind in "iu" else _floats)(numbers, style, dtype, shape)


def padded(numbers, array, fill, axis=None):
    """Overwrites the last frames along an axis, as in the shorter items of a batch, or now and then the first."""
    if array.ndim:
        frames = np.moveaxis(array, numbers.integers(array.ndim) if axis is None else axis, 0)
        frames = frames[::-1] if numbers.random() < 0.25 else frames
        frames[numbers.integers(len(frames) + 1) :] = fill
    return array


def _sprinkled(numbers, array, values, share):
    chosen = numbers.choice(np.array(values).astype(array.dtype), array.shape)
    return np.where(numbers.random(array.shape) < share, chosen, array)


def _integers(numbers, style, dtype, shape):
    limits = np.iinfo(dtype)
    reach = 3 if style in ("ties", "zeros", "mask") else 100
    array = np.asarray(numbers.integers(max(limits.min, -reach), reach, shape, dtype))
    extremes = np.array([limits.min, limits.max, limits.max // 2 + 1, 0], dtype)
    return _sprinkled(numbers, array, extremes, 0.1) if style == "extremes" else array


def _floats(numbers, style, dtype, shape):
    normal = np.asarray(numbers.standard_normal(shape))
    array = normal.astype(dtype)
    half = ml_dtypes.finfo(np.float16)
    match style:
        case "ties":
            return np.asarray(np.rint(normal * 2) / 2).astype(dtype)
        case "extremes":
            return _sprinkled(numbers, array, [np.nan, np.inf, -np.inf, 0.0, -0.0, 200, -200], 0.1)
        case "zeros":
            return _sprinkled(numbers, array, [0.0, -0.0], 0.6)
        case "mask":
            return padded(numbers, np.ones(shape, dtype), 0)
        case "padded":
            return padded(numbers, array, numbers.choice([0, np.nan, half.min if dtype == np.float16 else -1e9]))
        case "large":  # in f16 their squares overflow, or even their sums
            return np.asarray(np.clip(normal * numbers.choice([300, 30_000]), half.min, half.max)).astype(dtype)
        case "small":  # in f16 their squares vanish, or they are subnormal themselves
            return np.asarray(normal * numbers.choice([1e-3, 1e-5])).astype(dtype)
    return array
