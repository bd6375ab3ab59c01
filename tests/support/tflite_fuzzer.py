"""Draws quantised TFLite models at random. Their results must equal TFLite Micro's, bit for bit.

PYTHONPATH=tests python -m support.tflite_fuzzer --seeds 200 [--first N] [--target cortex-m --cpu cortex-m4]
"""

import argparse

import numpy as np

import planish
from support.tflite_models import SAME, VALID, Model, assert_agrees, draw, micro, weighted


def _result(m, rng, x, shape, scale):
    return m.tensor(shape, x.dtype, float(scale), 0 if x.dtype == "int16" else int(rng.integers(-128, 60)))


def _pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _windows(rng, x, dilates):
    """Taps, options, and the size of the result."""
    taps = [_pick(rng, 1, 3, 3, 2, 5)] * 2 if rng.random() < 0.7 else rng.integers(1, 5, 2).tolist()
    strides = [_pick(rng, 1, 1, 2)] * 2 if rng.random() < 0.8 else rng.integers(1, 4, 2).tolist()
    dilation = _pick(rng, 1, 1, 1, 2) if dilates else 1
    reach = [(count - 1) * dilation + 1 for count in taps]
    is_valid = rng.random() < 0.3 and all(np.less_equal(reach, x.shape[1:3]))
    space = [-((is_valid * (span - 1) - n) // step) for n, span, step in zip(x.shape[1:3], reach, strides)]
    options = {"padding": VALID if is_valid else SAME, "stride_h": strides[0], "stride_w": strides[1]}
    options |= {"dilation_h_factor": dilation, "dilation_w_factor": dilation} if dilates else {}
    return taps, options | {"fused_activation_function": _pick(rng, 0, 0, 1, 3)}, (x.shape[0], *space)


def _conv(m, rng, x, earlier):
    taps, options, outer = _windows(rng, x, True)
    features = _pick(rng, 1, 3, 8, 8, 16, 16, 24, 32, 37, 64, 80)
    w, bias, scale = weighted(m, rng, x, (features, *taps, x.shape[3]), per_channel=rng.random() < 0.8)
    return m.op("CONV_2D", [x, w, bias], _result(m, rng, x, (*outer, features), scale), "Conv2D", **options)


def _depthwise(m, rng, x, earlier):
    taps, options, outer = _windows(rng, x, True)
    multiplier = _pick(rng, 1, 1, 1, 2) if x.shape[3] > 1 else 8
    w, bias, scale = weighted(m, rng, x, (1, *taps, x.shape[3] * multiplier), 3)
    y = _result(m, rng, x, (*outer, w.shape[3]), scale)
    return m.op("DEPTHWISE_CONV_2D", [x, w, bias], y, "DepthwiseConv2D", depth_multiplier=multiplier, **options)


def _pool(m, rng, x, earlier):
    taps, options, outer = _windows(rng, x, False)
    kind, y = _pick(rng, "MAX_POOL_2D", "AVERAGE_POOL_2D"), m.like(x, (*outer, x.shape[3]))
    return m.op(kind, [x], y, "Pool2D", filter_height=taps[0], filter_width=taps[1], **options)


def _combine(m, rng, x, earlier):
    other = _pick(rng, *(each for each in earlier if each.shape == x.shape))
    kind = _pick(rng, "Add", "Add", "Sub", "Mul")
    product = x.scale * other.scale * np.iinfo(x.dtype).max
    y = _result(m, rng, x, x.shape, (product if kind == "Mul" else x.scale + other.scale) * rng.uniform(0.5, 1.5))
    return m.op(kind.upper(), [x, other], y, kind, fused_activation_function=_pick(rng, 0, 1))


def _pad(m, rng, x, earlier):
    amounts = np.array([[0, 0], rng.integers(0, 3, 2), rng.integers(0, 3, 2), [0, 0]], np.int32)
    return m.op("PAD", [x, amounts], m.like(x, tuple(x.shape + amounts.sum(1))))


def _mean(m, rng, x, earlier):
    y = _result(m, rng, x, (x.shape[0], 1, 1, x.shape[3]), x.scale * rng.uniform(0.4, 1))
    return m.op("MEAN", [x, [1, 2]], y, "Reducer", keep_dims=True)


def _requantise(m, rng, x, earlier):
    return m.op("QUANTIZE", [x], _result(m, rng, x, x.shape, x.scale * rng.uniform(0.4, 2)))


def _classify(m, rng, x):
    x = m.op("RESHAPE", [x, [x.shape[0], -1]], m.like(x, (x.shape[0], int(np.prod(x.shape[1:])))))
    for _ in range(rng.integers(1, 3)):
        w, bias, scale = weighted(m, rng, x, (_pick(rng, 2, 10, 16, 33, 128), x.shape[1]), 0, rng.random() < 0.5)
        x = m.op("FULLY_CONNECTED", [x, w, bias], _result(m, rng, x, (x.shape[0], w.shape[0]), scale), "FullyConnected")
    shares = m.tensor(x.shape, x.dtype, *((1 / 256, -128) if x.dtype == "int8" else (2**-15, 0)))
    return [
        x,
        m.op("SOFTMAX", [x], shares, "Softmax", beta=float(0.05 / x.scale * (x.dtype == "int8") or 1e-4 / x.scale)),
    ]


def drawn(seed):
    """A model's bytes, and inputs for it."""
    rng, m = np.random.default_rng(seed), Model()
    shape = (_pick(rng, 1, 1, 1, 2), *rng.integers(1, 20, 2).tolist(), _pick(rng, 1, 3, 4, 8, 16, 19, 32))
    is_wide = rng.random() < 0.15
    tensors = [m.input(shape, *(("int16", 1e-4, 0) if is_wide else ("int8", 0.02, int(rng.integers(-128, 128)))))]
    for _ in range(rng.integers(1, 6)):
        layer = _pick(rng, *[_conv] * 5, *[_depthwise] * 3, _pool, _combine, _combine, _pad, _mean, _requantise)
        tensors.append(layer(m, rng, tensors[-1], tensors))
    outputs = _classify(m, rng, tensors[-1]) if rng.random() < 0.4 else tensors[-1:]
    return m.bytes(*outputs), [draw(rng, shape, tensors[0].dtype) for _ in range(2)]


def check(seed, **options):
    data, inputs = drawn(seed)
    program, peer = planish.compile(data, cache=False, **options), micro(data)
    for x in inputs:
        assert_agrees(program, peer, [x])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--cpu")
    asked = parser.parse_args()
    failed = []
    for number in range(asked.first, asked.first + asked.seeds):
        try:
            check(number, target=asked.target, cpu=asked.cpu)
        except Exception as error:
            print(f"seed {number}: {type(error).__name__}: {' '.join(str(error).split())[:200]}", flush=True)
            failed.append(number)
    print(f"{asked.seeds - len(failed)} of {asked.seeds} models agree")
    raise SystemExit(bool(failed))
