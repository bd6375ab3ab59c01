"""Layers as wide as those of real models, which get schedules that small tensors never do."""

import numpy as np

from fuzz.contents import padded
from fuzz.draft import BOOL, F16, F32, fixed


def _weights(d, *shape):
    array = d.numbers.standard_normal(shape) / np.sqrt(np.prod(shape) / shape[0])
    if d.chance(0.3):  # a column that is not dense
        array[d.rng.randrange(shape[0]), 1:] = 0
    return array


def _frames(d, axis):
    """A filler for a signal whose last frames are padding. What does not read them must not notice them."""
    fill = d.one_of(-1e9, -1e9, np.nan, -np.inf, 1e5, 0)
    return lambda shape: padded(d.numbers, d.numbers.standard_normal(shape), fill, axis)


def _product(d):
    depth, columns = d.one_of(96, 128, 400, 784), d.one_of(64, 70, 130)
    rows = d.one_of(8, 13, 24), d.one_of(0, 1, 2), d.one_of(3, 7, 21)
    dtype = d.one_of(F32, F32, F32, F16)
    x = d.fresh(dtype, [rows, fixed(depth)], 0, _frames(d, 0) if dtype == F32 and d.chance(0.3) else None)
    return [d.add("MatMul", x, d.constant(_weights(d, columns, depth).T, dtype)) for _ in range(d.one_of(1, 1, 3))]


def _convolve(d, x, w):
    taps = w.shape[2:]
    stride, dilation = d.one_of((1, 1), (1, 1), (1, 1), (2, 1), (1, 3))
    attributes = {"strides": [stride] * len(taps), "dilations": [dilation] * len(taps)}
    return d.add("Conv", x, d.constant(w, F32), pads=[n // 2 * dilation for n in taps] * 2, **attributes)


def _signal_shape(d):
    """The shapes of an input and of its weights, which are wide enough for Winograd's method."""
    channels, taps = d.one_of((96, [3]), (48, [7]), (64, [11]), (16, [10]), (96, [3, 3]), (128, [1, 1]))
    space = [(d.one_of(9, 13) * (6 if len(taps) == 1 else 1), 1, d.one_of(5, 11)) for _ in taps]
    return [fixed(1), fixed(channels), *space], (d.one_of(64, 72), channels, *taps)


def _convolution(d):
    shape, filters = _signal_shape(d)
    fill = _frames(d, d.rng.randrange(2, len(shape))) if d.chance(0.6) else None
    return [_convolve(d, d.fresh(F32, shape, 0, fill), _weights(d, *filters))]


def _mask_arithmetic(d):
    """Counts the valid positions of each window, and tests the count, as a partial convolution does."""
    shape, filters = _signal_shape(d)
    mask = d.fresh(F32, shape, 0, lambda shape: padded(d.numbers, np.ones(shape), 0, -1))
    counts = _convolve(d, mask, np.ones(filters) if d.chance(0.5) else d.numbers.integers(-2, 3, filters))
    return [counts, d.add("Greater", counts, d.constant(0, F32)), d.add("Floor", counts)]


def _masked(d, scores):
    queries, keys = scores.shape
    hidden = d.one_of(-np.inf, -1e9, np.finfo(F32).min, -1e4, -30)
    is_causal = d.chance(0.5)

    def visible(shape):
        return np.tri(*shape) > 0 if is_causal else padded(d.numbers, np.ones(shape, bool), False, 1)

    shape = [queries if is_causal else fixed(1), keys]
    if d.chance(0.5):
        return d.add("Where", d.fresh(BOOL, shape, 0, visible), scores, d.constant(hidden, F32))
    return d.add("Add", scores, d.fresh(F32, shape, 0, lambda shape: np.where(visible(shape), 0, hidden)))


def _attention(d):
    depth, keys = fixed(d.one_of(64, 80)), (d.one_of(7, 131, 140), 1, d.one_of(9, 70))
    query = d.fresh(F32, [d.one_of((128, 3, 129), (135, 3, 129), fixed(270)), depth], 0)
    scores = d.add("Mul", d.add("MatMul", query, d.fresh(F32, [depth, keys], 0)), d.constant(0.125, F32))
    weights = d.add("Softmax", _masked(d, scores) if d.chance(0.7) else scores, axis=-1)
    if d.chance(0.3):
        weights = d.add("Where", d.add("IsNaN", weights), d.constant(0, F32), weights)
    values = d.fresh(F32, [keys, fixed(d.one_of(5, 32))], 0, _frames(d, 0) if d.chance(0.4) else None)
    return [d.add("MatMul", weights, values)]


def add_layer(draft):
    layers = {_product: 3, _convolution: 4, _mask_arithmetic: 1, _attention: 3}
    draft.values += draft.rng.choices(list(layers), layers.values())[0](draft)
