"""Each operator beside TFLite Micro, or beside LiteRT's reference kernels where TFLite Micro lacks it."""

from functools import partial

import numpy as np
import pytest
from support import needs, tflite_fuzzer
from support.tflite_models import RELU6, SAME, VALID, Model, assert_agrees, draw, litert, micro, weighted

import planish
from planish.frontends.tflite.registry import CONVERTERS

F32, I8, U8, I16, I32 = "float32", "int8", "uint8", "int16", "int32"
optimised = partial(litert, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES")
SOURCE = {I8: (0.047, -9), U8: (0.047, 119), I16: (0.00019, 0)}
OTHER = {I8: (0.031, 21), U8: (0.031, 140), I16: (0.00011, 0)}
RESULT = {I8: (0.063, 5), U8: (0.063, 131), I16: (0.00026, 0)}
IMAGE = (2, 6, 8, 4)
CASES = {}


def case(name, build, by_micro=(), by_litert=(), steps=0):
    """build(model, rng, dtype) gives the outputs."""
    for peer, dtypes in ((micro, by_micro), (litert, by_litert)):
        CASES.update({f"{name}-{dtype}": (build, dtype, peer, steps) for dtype in dtypes})


def source(m, dtype, shape=IMAGE, table=SOURCE):
    return m.input(shape, dtype, *table.get(dtype, ()))


def result(m, dtype, shape=IMAGE, table=RESULT):
    return m.tensor(shape, dtype, *table.get(dtype, ()))


def unary(kind, options=None, into=RESULT, **fields):
    return lambda m, rng, t: m.op(kind, [source(m, t)], result(m, t, IMAGE, into), options, **fields)


def binary(kind, options=None, dtype=None, **fields):
    def build(m, rng, t):
        return m.op(kind, [source(m, t), source(m, t, (8, 1), OTHER)], result(m, dtype or t), options, **fields)

    return build


def moved(kind, shape, *constants, options=None, **fields):
    return lambda m, rng, t: m.op(kind, [source(m, t), *constants], result(m, t, shape, SOURCE), options, **fields)


SHARES = {I8: (1 / 256, -128), U8: (1 / 256, 0), I16: (2**-15, 0)}
SIGNED_SHARES = {I8: (1 / 128, 0), U8: (1 / 128, 128), I16: (2**-15, 0)}
for kind in ("CEIL", "COS", "FLOOR", "NEG", "ROUND", "SIGN", "SIN", "SQUARE"):
    case(kind, unary(kind), by_litert=[F32])
for kind in ("LOG", "SQRT", "ELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"):
    case(kind, unary(kind), by_litert=[F32, I8] if kind not in ("LOG", "SQRT") else [F32])
case("EXP", unary("EXP"), by_litert=[F32, I8, I16])
case("ABS", unary("ABS"), [F32, I8, I16])
case("RELU", unary("RELU"), [F32, I8, I16], [U8])
case("LOGISTIC", unary("LOGISTIC", into=SHARES), [F32, I8, I16], [U8])
case("TANH", unary("TANH", into=SIGNED_SHARES), [F32, I8, I16], [U8])
case("SOFTMAX", unary("SOFTMAX", "Softmax", SHARES, beta=0.7), [F32, I8, I16], [U8])
case("LOG_SOFTMAX", unary("LOG_SOFTMAX", into={I8: (1 / 16, 127)}), [F32, I8], steps=1)
case("GELU", unary("GELU", "Gelu"), by_litert=[F32, I8, I16])
case("GELU-tanh", unary("GELU", "Gelu", approximate=True), by_litert=[F32])
case("HARD_SWISH", unary("HARD_SWISH"), [F32, I8], [U8])
case("LEAKY_RELU", unary("LEAKY_RELU", "LeakyRelu", alpha=0.3), [F32, I8, I16])
case("LEAKY_RELU-negative", unary("LEAKY_RELU", "LeakyRelu", alpha=-0.75, into=SOURCE), [I8, I16])
case("L2_NORMALIZATION", unary("L2_NORMALIZATION", "L2Norm", SIGNED_SHARES), [F32, I8], [U8])
LRN = {"radius": 1, "bias": 1.5, "alpha": 0.2, "beta": 0.6}
# The reference kernel leaves the last neighbour out, unlike TensorFlow and the kernel that LiteRT runs.
CASES["LRN"] = unary("LOCAL_RESPONSE_NORMALIZATION", "LocalResponseNormalization", **LRN), F32, optimised, 0
case("LOGICAL_NOT", unary("LOGICAL_NOT"), ["bool"])
case("ZEROS_LIKE", unary("ZEROS_LIKE"), [F32])
case("QUANTIZE", lambda m, rng, t: m.op("QUANTIZE", [source(m, t)], result(m, I8)), [F32, I8, U8, I16])
case("QUANTIZE-wide", lambda m, rng, t: m.op("QUANTIZE", [source(m, t)], result(m, I16)), [F32, I8])
case("DEQUANTIZE", lambda m, rng, t: m.op("DEQUANTIZE", [source(m, t)], result(m, F32)), [I8, U8, I16])
case("CAST", lambda m, rng, t: m.op("CAST", [source(m, t)], result(m, I32)), by_litert=[F32, I8, "bool"])
case("BITCAST", lambda m, rng, t: m.op("BITCAST", [source(m, t)], result(m, I32)), by_litert=[F32])
POSITIVE = {I8: (0.05, -128)}
case(
    "RSQRT", lambda m, rng, t: m.op("RSQRT", [source(m, t, IMAGE, POSITIVE)], result(m, t, IMAGE, SHARES)), [I8], [F32]
)
case("LOG", lambda m, rng, t: m.op("LOG", [source(m, t, IMAGE, POSITIVE)], result(m, t)), by_litert=[I8])
case("SQRT", lambda m, rng, t: m.op("SQRT", [source(m, t, IMAGE, POSITIVE)], result(m, t)), by_litert=[I8])

for kind in ("Add", "Sub", "Mul"):
    case(kind, binary(kind.upper(), kind, fused_activation_function=RELU6), [F32, I8, I16], [U8])
    case(kind, binary(kind.upper(), kind), by_litert=[I32])
case("SQUARED_DIFFERENCE", binary("SQUARED_DIFFERENCE"), [F32, I8, I16])
case("PRELU", binary("PRELU"), [F32, I8])
for kind in ("MAXIMUM", "MINIMUM", "POW"):
    case(kind, binary(kind), by_litert=[F32])
for kind in ("LOGICAL_AND", "LOGICAL_OR"):
    case(kind, binary(kind), ["bool"])
case("ATAN2", lambda m, rng, t: m.op("ATAN2", [source(m, t), source(m, t)], result(m, t)), by_litert=[F32])
case("BITWISE_XOR", binary("BITWISE_XOR"), by_litert=[I32])
case("RIGHT_SHIFT", binary("RIGHT_SHIFT"), by_litert=[I32])
for kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
    case(kind, binary(kind, dtype="bool"), [I32, I8])


def by_constant(kind, options=None):
    def build(m, rng, t):
        divisors = m.constant(np.array([-3, 13, 24, 30], t), *OTHER.get(t, ()))
        return m.op(kind, [source(m, t), divisors], result(m, t), options)

    return build


case("DIV", by_constant("DIV", "Div"), [F32, I8], [I32])
case("FLOOR_DIV", by_constant("FLOOR_DIV"), by_litert=[F32, I32])
case("FLOOR_MOD", by_constant("FLOOR_MOD"), by_litert=[F32, I32])
case("ADD_N", lambda m, rng, t: m.op("ADD_N", [source(m, t) for _ in range(3)], result(m, t)), [F32])

for kind in ("MEAN", "SUM"):
    case(
        kind,
        lambda m, rng, t, k=kind: m.op(k, [source(m, t), [1, -1]], result(m, t, (2, 8)), "Reducer"),
        [F32, I8, I16],
    )
for kind, dtypes in {"MAX": [F32, I8], "MIN": [I16], "PROD": [F32], "ANY": ["bool"], "ALL": ["bool"]}.items():
    case(kind, moved(f"REDUCE_{kind}", (2, 6, 8, 1), [3, 3], options="Reducer", keep_dims=True), by_litert=dtypes)
for kind in ("Max", "Min"):

    def arg_extreme(m, rng, t, kind=kind):
        return m.op(f"ARG_{kind.upper()}", [source(m, t), [1]], result(m, I32, (2, 8, 4)), f"Arg{kind}", output_type=2)

    case(f"ARG_{kind}", arg_extreme, [F32, I8])
case("CUMSUM", moved("CUMSUM", IMAGE, 2, options="Cumsum", exclusive=True, reverse=True), [F32])

WINDOW = {"stride_h": 2, "stride_w": 3, "filter_height": 3, "filter_width": 4}
for kind in ("AVERAGE", "MAX"):
    case(f"{kind}_POOL", moved(f"{kind}_POOL_2D", (2, 3, 3, 4), options="Pool2D", **WINDOW), [F32, I8, I16], [U8])
case("L2_POOL", moved("L2_POOL_2D", (2, 2, 2, 4), options="Pool2D", padding=VALID, **WINDOW), [F32])
for flag in ("align_corners", "half_pixel_centers", None):
    flags = {flag: True} if flag else {}
    bilinear = moved("RESIZE_BILINEAR", (2, 13, 5, 4), [13, 5], options="ResizeBilinear", **flags)
    case(f"RESIZE_BILINEAR-{flag}", bilinear, [F32, I8], [I16])
    nearest = moved("RESIZE_NEAREST_NEIGHBOR", (2, 11, 5, 4), [11, 5], options="ResizeNearestNeighbor", **flags)
    case(f"RESIZE_NEAREST-{flag}", nearest, by_litert=[I8])

MOVES = {
    "RESHAPE": moved("RESHAPE", (12, 32), [-1, 32]),
    "RESHAPE-option": moved("RESHAPE", (12, 32), options="Reshape", new_shape=[12, -1]),
    "EXPAND_DIMS": moved("EXPAND_DIMS", (2, 6, 8, 1, 4), -2),
    "TRANSPOSE": moved("TRANSPOSE", (8, 2, 4, 6), [2, 0, 3, 1]),
    "SLICE": moved("SLICE", (1, 4, 3, 4), [1, 2, 3, 0], [1, -1, 3, -1]),
    "PAD": moved("PAD", (2, 9, 9, 4), [[0, 0], [1, 2], [0, 1], [0, 0]]),
    "TILE": moved("TILE", (2, 12, 8, 12), [1, 2, 1, 3]),
    "REVERSE_V2": moved("REVERSE_V2", IMAGE, [2]),
    "BROADCAST_TO": moved("BROADCAST_TO", (3, *IMAGE), [3, *IMAGE]),
    "DEPTH_TO_SPACE": moved("DEPTH_TO_SPACE", (2, 12, 16, 1), options="DepthToSpace", block_size=2),
    "SPACE_TO_DEPTH": moved("SPACE_TO_DEPTH", (2, 3, 4, 16), options="SpaceToDepth", block_size=2),
    "SPACE_TO_BATCH_ND": moved("SPACE_TO_BATCH_ND", (12, 4, 3, 4), [2, 3], [[1, 1], [0, 1]]),
    "BATCH_TO_SPACE_ND": moved("BATCH_TO_SPACE_ND", (1, 5, 13, 4), [1, 2], [[1, 0], [1, 2]]),
    "GATHER": moved("GATHER", (2, 6, 1, 3, 4), [[7, 0, 3]], options="Gather", axis=2),
    "GATHER-batched": moved("GATHER", (2, 6, 3, 4), [[7, 0, 3], [1, 1, 2]], options="Gather", axis=2, batch_dims=1),
    "GATHER_ND": moved("GATHER_ND", (3, 8, 4), [[1, 5], [0, 2], [1, 0]]),
}
for mode in (0, 1):
    amounts = [[0, 0], [2, 1], [0, 3], [0, 0]]
    MOVES[f"MIRROR_PAD-{mode}"] = moved("MIRROR_PAD", (2, 9, 11, 4), amounts, options="MirrorPad", mode=mode)
for name, masks in {
    "plain": {},
    "ends": {"begin_mask": 2, "end_mask": 6},
    "shrink": {"shrink_axis_mask": 1},
    "ellipsis": {"ellipsis_mask": 1, "new_axis_mask": 2},
}.items():
    ranges = [-1, 1, -1], [2, 99, 0], [1, 2, -3]
    MOVES[f"STRIDED_SLICE-{name}"] = moved("STRIDED_SLICE", (1,), *ranges, options="StridedSlice", **masks)
for name, build in MOVES.items():
    case(name, build, by_litert=[I8])
case("PADV2", moved("PADV2", (2, 9, 8, 4), [[0, 0], [1, 2], [0, 0], [0, 0]], 2.5), [F32])
case("REVERSE_SEQUENCE", moved("REVERSE_SEQUENCE", IMAGE, [3, 8], options="ReverseSequence", seq_dim=2), (), [F32])
case("DYNAMIC_UPDATE_SLICE", moved("DYNAMIC_UPDATE_SLICE", IMAGE, np.ones((1, 2, 3, 4), F32), [1, 5, 2, 0]), (), [F32])


def joins(m, rng, t):
    a, b = source(m, t), source(m, t, IMAGE, OTHER if t == U8 else SOURCE)
    joined = m.op("CONCATENATION", [a, b], m.like(a, (2, 6, 16, 4)), "Concatenation", axis=-2)
    halves = m.op("SPLIT", [1, a], [m.like(a), m.like(a)], "Split", num_splits=2)
    parts = m.op("SPLIT_V", [a, [3, -1], 2], [m.like(a), m.like(a)], "SplitV", num_splits=2)
    rows = m.op("UNPACK", [a], [m.like(a), m.like(a)], "Unpack", num=2)
    packed = m.op("PACK", rows[:1], m.like(a), "Pack", values_count=1, axis=1)
    return [joined, *halves, *parts, rows[1], packed, m.op("SQUEEZE", [packed], m.like(a), "Squeeze")]


def sizes(m, rng, t):
    x = source(m, t)
    shape = m.op("SHAPE", [x], result(m, I32, (4,)), "Shape", out_type=2)
    rank = m.op("RANK", [x], result(m, I32, ()))
    wide = m.op("BROADCAST_ARGS", [shape, [3, 1, 1, 1, 1]], result(m, I32, (5,)))
    return [m.op("FILL", [shape, 1.5], m.like(x)), m.op("RANGE", [-3, rank, 2], result(m, I32, (4,))), wide]


def choices(m, rng, t):
    x, y, rows, mask = source(m, t), source(m, t), m.input((2,), "bool"), m.input((8, 1), "bool")
    return [
        m.op("SELECT", [rows, x, y], m.like(x)),
        m.op("SELECT_V2", [mask, x, 0.5], m.like(x)),
        m.op("WHERE", [mask], result(m, "int64", (-1, 2))),
        m.op("ONE_HOT", [[[0, -1, 2, 9]], 3, 2.0, -1.0], m.like(x), "OneHot", axis=1),
        m.op("SCATTER_ND", [[[2], [0]], x, [3, 6, 8, 4]], m.like(x)),
        *m.op("TOPK_V2", [x, 3], [m.like(x), result(m, I32)]),
    ]


def embedding(m, rng, t):
    table = m.constant(draw(rng, (5, 6), t), *([rng.uniform(0.1, 1, 5)] if t == I8 else []))
    return m.op("EMBEDDING_LOOKUP", [[4, 0, 4], table], result(m, F32, (3, 6)))


case("joins", joins, by_litert=[F32, I8, U8])
case("sizes", sizes, by_litert=[F32])
case("choices", choices, by_litert=[F32])
case("EMBEDDING_LOOKUP", embedding, by_litert=[F32, I8])

STEPS = {"padding": SAME, "stride_h": 2, "stride_w": 1}
LAYERS = {
    "CONV_2D": ((5, 3, 2, 4), 0, (2, 3, 8, 5), "Conv2D", STEPS | {"dilation_w_factor": 2}),
    "CONV_2D-grouped": ((6, 3, 3, 2), 0, (2, 3, 8, 6), "Conv2D", STEPS),
    "DEPTHWISE_CONV_2D": ((1, 3, 3, 8), 3, (2, 3, 8, 8), "DepthwiseConv2D", STEPS | {"depth_multiplier": 2}),
    "FULLY_CONNECTED": ((7, 32), 0, (12, 7), "FullyConnected", {"fused_activation_function": RELU6}),
    "FULLY_CONNECTED-kept": ((7, 4), 0, (2, 6, 8, 7), "FullyConnected", {"keep_num_dims": True}),
    "TRANSPOSE_CONV": ((5, 3, 4, 4), 0, (2, 12, 8, 5), "TransposeConv", STEPS),
    "TRANSPOSE_CONV-valid": ((3, 2, 2, 4), 0, (2, 13, 9, 3), "TransposeConv", STEPS | {"padding": VALID}),
}


def layer(name, per_channel=True, is_hybrid=False, has_bias=True, **more):
    shape, axis, result_shape, options, fields = LAYERS[name]

    def build(m, rng, t):
        x = source(m, t)
        w, bias, scale = weighted(m, rng, x, shape, axis, per_channel, has_bias)
        if is_hybrid:
            scales = rng.uniform(0.002, 0.01, shape[axis] if per_channel else 1)
            w = m.constant(np.maximum(draw(rng, shape, I8), -127), scales, 0, axis)
        inputs = [list(result_shape), w, x, bias] if "TRANSPOSE" in name else [x, w, bias]
        y = m.tensor(result_shape, t, scale, RESULT.get(t, (0, 0))[1])
        return m.op(name.partition("-")[0], inputs, y, options, **fields, **more)

    return build


for name in LAYERS:
    case(name, layer(name), [I8, I16], [F32])
for name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
    case(f"{name}-one-scale", layer(name, False), [I8], [U8])
    case(f"{name}-hybrid", layer(name, is_hybrid=True), by_litert=[F32])
case("FULLY_CONNECTED-no-bias", layer("FULLY_CONNECTED", False, has_bias=False), [I8, I16])
case("FULLY_CONNECTED-asymmetric", layer("FULLY_CONNECTED", False, True, asymmetric_quantize_inputs=True), (), [F32])
case("CONV_2D-symmetric", layer("CONV_2D", False, True), by_litert=[F32])


def conv_3d(m, rng, t):
    x = source(m, t, (1, 5, 6, 4, 3))
    w, bias, _ = weighted(m, rng, x, (2, 3, 1, 3, 4), 4)
    return m.op("CONV_3D", [x, w, bias], result(m, t, (1, 3, 3, 4, 4)), "Conv3D", stride_d=2, **STEPS)


def batch_matmul(m, rng, t):
    a, b = source(m, t, (2, 1, 9, 4)), source(m, t, (3, 5, 9), OTHER)
    y = result(m, t, (2, 3, 4, 5), {I8: (0.4, 3), I16: (0.002, 0)})
    return m.op("BATCH_MATMUL", [a, b], y, "BatchMatMul", adj_x=True, adj_y=True)


case("CONV_3D", conv_3d, by_litert=[F32])
case("BATCH_MATMUL", batch_matmul, [F32, I8, I16])


def built(name):
    build, dtype, peer, steps = CASES[name]
    m, rng = Model(), np.random.default_rng(0)
    outputs = build(m, rng, dtype)
    return m, m.bytes(*(outputs if isinstance(outputs, list) else [outputs])), rng, peer, steps


@pytest.mark.parametrize("target", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_an_operator_agrees_with_tflite(name, target):
    m, data, rng, peer, steps = built(name)
    program, run = planish.compile(data, target=target, cache=False), peer(data)
    for _ in range(2):
        assert_agrees(program, run, [draw(rng, x.shape, x.dtype) for x in m.inputs], steps)


def test_every_operator_has_a_case():
    stateful = {"RNN", "LSTM", "SVDF", "UNIDIRECTIONAL_SEQUENCE_RNN", "UNIDIRECTIONAL_SEQUENCE_LSTM"}
    control = {"IF", "WHILE", "STABLEHLO_COMPOSITE", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"}
    builtins = set(filter(str.isupper, CONVERTERS))
    assert builtins - {kind for name in CASES for kind in built(name)[0].kinds} == stateful | control


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 40))])
def test_random_quantised_models_are_bit_exact(seed):
    tflite_fuzzer.check(seed)


@pytest.mark.parametrize("seed", range(3))
def test_the_rounding_is_exact_on_webgpu(seed):
    needs.module("wgpu")
    tflite_fuzzer.check(seed, target="webgpu")
