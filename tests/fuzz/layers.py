"""Layers as wide as those of real models, which get schedules that small tensors never do."""

import numpy as np

from fuzz.draft import F32, fixed


def _weights(d, *shape):
    array = d.numbers.standard_normal(shape) / np.sqrt(np.prod(shape) / shape[0])
    if d.chance(0.3):  # a column that is not dense
        array[d.rng.randrange(shape[0]), 1:] = 0
    return array


def _product(d):
    depth, columns = d.one_of(96, 128, 400, 784), d.one_of(64, 70, 130)
    x = d.fresh(F32, [(d.one_of(8, 13, 24), d.one_of(0, 1, 2), d.one_of(3, 7, 21)), fixed(depth)], 0)
    return [d.add("MatMul", x, d.constant(_weights(d, columns, depth).T, F32)) for _ in range(d.one_of(1, 1, 3))]


def _convolution(d):
    channels, taps = d.one_of((96, [3]), (48, [7]), (64, [11]), (16, [10]), (96, [3, 3]), (128, [1, 1]))
    space = [(d.one_of(9, 13) * (6 if len(taps) == 1 else 1), 1, 5) for _ in taps]
    stride, dilation = d.one_of((1, 1), (1, 1), (2, 1), (1, 3))
    attributes = {"strides": [stride] * len(taps), "dilations": [dilation] * len(taps)}
    x, w = d.fresh(F32, [fixed(1), fixed(channels), *space], 0), _weights(d, d.one_of(64, 72), channels, *taps)
    return [d.add("Conv", x, d.constant(w, F32), pads=[n // 2 * dilation for n in taps] * 2, **attributes)]


def _attention(d):
    depth, keys = fixed(d.one_of(64, 80)), (d.one_of(7, 131, 140), 1, 9)
    query = d.fresh(F32, [d.one_of((128, 3, 129), (135, 3, 129), fixed(270)), depth], 0)
    scores = d.add("Mul", d.add("MatMul", query, d.fresh(F32, [depth, keys], 0)), d.constant(0.125, F32))
    return [d.add("MatMul", d.add("Softmax", scores, axis=-1), d.fresh(F32, [keys, fixed(d.one_of(5, 32))], 0))]


def add_layer(draft):
    draft.values += draft.one_of(_product, _product, _convolution, _convolution, _attention)(draft)
