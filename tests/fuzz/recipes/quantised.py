"""Quantised graphs. They start a case of their own, since other recipes would seldom leave a pattern whole."""

import math

import ml_dtypes
import numpy as np

from fuzz.draft import F16, F32, I64, fixed, need, volume

MICROSOFT = "com.microsoft"
U8, I8, U16, I16, U4, I4 = map(np.dtype, ("uint8", "int8", "uint16", "int16", ml_dtypes.uint4, ml_dtypes.int4))


def _integers(d, dtype, shape, bits=16):
    limits = ml_dtypes.iinfo(dtype)
    low = max(limits.min, -(1 << bits - 1))
    return d.constant(d.numbers.integers(low, min(limits.max, low + (1 << bits) - 1), shape, endpoint=True), dtype)


def _scales(d, shape, around, dtype=F32):
    """Powers of two put many values exactly halfway between two steps."""
    exponents = d.numbers.uniform(-1.5, 1.5, shape) + math.log2(around)
    return d.constant(2 ** (np.rint(exponents) if d.chance(0.3) else exponents), dtype)


def _parameters(d, around):
    dtype = d.one_of(U8, U8, U8, I8, I8, d.one_of(U16, I16, U4, I4))
    around *= 256 / (ml_dtypes.iinfo(dtype).max - ml_dtypes.iinfo(dtype).min)
    return _scales(d, (), around), d.constant(0, dtype) if d.chance(0.3) else _integers(d, dtype, ())


def _rounded(d, x, parameters):
    return d.add("DequantizeLinear", d.add("QuantizeLinear", x, *parameters), *parameters)


def _weights(d, shape, axis, block=0):
    """Dequantised constants, with a scale for all, for each place along an axis, or for each block of them."""
    dtype = d.one_of(I8, I8, U8, U4, I4)
    blocks = [-(-n // block) if block and at == axis else n for at, n in enumerate(shape)]
    each = blocks if block else d.one_of((), (shape[axis],))
    zero = _integers(d, dtype, each) if d.chance(0.5) else None
    scale = _scales(d, each, 0.5 / ml_dtypes.iinfo(dtype).max)
    return d.add("DequantizeLinear", _integers(d, dtype, shape), scale, zero, axis=axis, block_size=block or None)


def _matrix(d, depth, block=0):
    """[depth, columns], perhaps stored the other way round or with its columns in another order."""
    columns = d.extent()
    if d.chance(0.3):
        w = d.add("Transpose", _weights(d, [columns, depth], int(bool(block) or d.chance(0.1)), block))
    else:
        w = _weights(d, [depth, columns], int(not block and d.chance(0.9)), block)
    if columns % 2 == 0 and d.chance(0.2):
        pairs = d.add("Transpose", d.add("Reshape", w, d.constant([depth, -1, 2])), perm=[0, 2, 1])
        w = d.add("Reshape", pairs, d.constant([depth, columns]))
    return w


def _rows(d, dtype=F32):
    depth = d.one_of(d.extent(), 32, 64, 96, 200)
    return d.fresh(dtype, [*(d.size() for _ in range(d.one_of(1, 1, 2))), fixed(depth)], 0), depth


def _layer(d, x):
    """One op of a QDQ graph on an image."""
    channels = x.shape[1][0]
    match d.one_of("Conv", "Conv", "Conv", "MatMul", "Add", "MaxPool", "AveragePool", "Transpose"):
        case "Conv":
            groups = d.rng.choice([g for g in (1, 1, 1, 2, channels) if channels % g == 0])
            features = groups * d.one_of(1, 4, *[8, 33] * (groups < 3))
            taps = d.one_of(1, 3)
            w = _weights(d, [features, channels // groups, taps, taps], 0)
            bias = d.fresh(F32, [fixed(features)], 1) if d.chance(0.6) else None
            y = d.add("Conv", x, w, bias, pads=[taps // 2] * 4, strides=[d.one_of(1, 1, 2)] * 2, group=groups)
            return d.add("Relu", y) if d.chance(0.4) else y
        case "MatMul":
            return d.add("MatMul", x, _matrix(d, x.shape[3][0]))
        case "Add":
            y = d.add("Add", x, _rounded(d, d.partner(x.shape, F32), _parameters(d, 0.03)))
            return d.add("Clip", y, d.constant(-1, F32), d.constant(2.5, F32)) if d.chance(0.3) else y
        case "Transpose":
            return d.add("Transpose", x, perm=[0, 3, 2, 1])
        case pool:
            return d.add(pool, x, kernel_shape=[3, 3], pads=[1] * 4, strides=[d.one_of(1, 2)] * 2)


def qdq_chain(d):
    shape = [d.one_of(fixed(1), (1, 3, 2)), fixed(d.one_of(3, 8, 20)), d.size(), fixed(d.one_of(1, 5, 16))]
    need(0 not in volume(shape))
    parameters = _parameters(d, 0.03)
    x = _rounded(d, d.fresh(F32, shape, 0), parameters)
    for _ in range(d.one_of(1, 2, 3)):
        parameters = parameters if d.chance(0.3) else _parameters(d, 0.05)
        x = _rounded(d, _layer(d, x), parameters)
    return x


def blocked_product(d):
    x, depth = _rows(d)
    return d.add("MatMul", x, _matrix(d, depth, d.one_of(2, 16, 32, 32, 48, 128)))


def blocked_table(d):
    rows = d.extent()
    table = _weights(d, [rows, d.extent()], d.one_of(0, 1, 1), d.one_of(0, 16, 32))
    return d.add("Gather", table, d.fresh(I64, [d.size()], 0, lambda shape: d.numbers.integers(-rows, rows, shape)))


def packed_product(d):
    x, depth = _rows(d, d.one_of(F32, F32, F32, F16))
    columns = d.extent()
    bits = d.one_of(4, 4, 4, 8, 2)
    block = d.one_of(16, 32, 32, 64, 128)
    blocks = -(-depth // block)
    packed = _integers(d, U8, [columns, blocks, block * bits // 8])
    scales = _scales(d, [columns, blocks], d.one_of(1, 0.1) / 2**bits, x.dtype)
    zeros = _integers(d, U8, [columns, -(-blocks * bits // 8)]) if d.chance(0.5) else None
    bias = d.fresh(x.dtype, [fixed(columns)], 1) if d.chance(0.3) else None
    layout = {"K": depth, "N": columns, "bits": bits, "block_size": block, "accuracy_level": d.one_of(0, 4)}
    result = x.dtype, [*x.shape[:-1], fixed(columns)]
    return d.add_all("MatMulNBits", [x, packed, scales, zeros, None, bias], [result], domain=MICROSOFT, **layout)[0]


def dynamic_product(d):
    x, depth = _rows(d)
    need(0 not in volume(x.shape))
    columns = d.extent()
    q, scale, zero = d.add_all("DynamicQuantizeLinear", [x], 3)
    dtype = d.one_of(I8, U8)
    # Weights of seven bits, since onnxruntime's sums of pairs saturate on some processors.
    total = d.add("MatMulInteger", q, _integers(d, dtype, [depth, columns], 7), zero, _integers(d, dtype, (), 7))
    return d.add("Mul", d.cast(total, F32), d.add("Mul", scale, _scales(d, d.one_of((), [columns]), 0.01)))


QUANTISED = {qdq_chain: 5, packed_product: 4, blocked_product: 2, blocked_table: 1, dynamic_product: 1}
