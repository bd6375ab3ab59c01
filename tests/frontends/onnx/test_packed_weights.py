"""Tables and matrices of packed weights, and integers of under a byte, against onnxruntime and the standard."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support.graphs import assert_close
from support.onnx_peer import agree, drawn, fed, given, one_node
from support.onnx_text import matches_peer, normal, parse

import planish

GATHER = "com.microsoft.GatherBlockQuantized"
INDICES = np.array([[0, 5, -1], [-6, 6, -7], [3, 3, 1 << 30]])


def narrow(*shape, dtype):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(sum(shape)).integers(limits.min, limits.max + 1, shape).astype(dtype)


def weight_bytes(program):
    return program.whole().executable.artifact.weights.nbytes


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("inner", "depth", "target"), [((), 48, "cpu"), ((2, 3), 40, "reference")])
def test_rows_of_packed_bytes(bits, has_zeros, inner, depth, target):
    data = drawn(6, *inner, depth * bits // 8, dtype=np.uint8)
    zeros = drawn(6, *inner, -(-3 * bits // 8), dtype=np.uint8) if has_zeros else None
    layout = {"bits": bits, "block_size": 16, "quantize_axis": -1}
    agree(GATHER, data, given(INDICES), drawn(6, *inner, 3), zeros, target=target, **layout)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("shape", "blocks", "axis", "block_axis"),
    [((6, 40), (6, 3), 0, 1), ((40, 6), (3, 6), 1, 0), ((2, 6, 20), (2, 1, 20), -2, 1)],
)
def test_slices_of_four_bit_integers(dtype, has_zeros, shape, blocks, axis, block_axis):
    zeros = narrow(*blocks, dtype=dtype) if has_zeros else None
    operands = narrow(*shape, dtype=dtype), given(INDICES.astype(np.int32)), drawn(*blocks, dtype=np.float16), zeros
    agree(GATHER, *operands, block_size=16, gather_axis=axis, quantize_axis=block_axis)


def test_a_tied_head_is_held_once():
    model = parse(
        "(int64[N] ids) => (float[N, 512] y)",
        """table = Reshape(b, flat)
        x = com.microsoft.GatherBlockQuantized<block_size = 32>(table, ids, scales)
        y = com.microsoft.MatMulNBits<K = 256, N = 512, block_size = 32>(x, b, scales)""",
        b=drawn(512, 8, 16, dtype=np.uint8),
        scales=drawn(512, 8),
        flat=[512, 128],
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    program = planish.compile(model)
    ids = np.array([3, 511])
    assert_close(program(ids), planish.compile(model, target="reference")(ids))
    assert weight_bytes(program) < 1.05 * 512 * 8 * (16 + 4)


@pytest.mark.parametrize("quant_type", [0, 1], ids=["fp4", "nf4"])
@pytest.mark.parametrize(("depth", "block"), [(128, 64), (48, 32), (21, 16)])
def test_bitsandbytes_weights(quant_type, depth, block):
    weights = drawn(-(-depth * 33 // 2), dtype=np.uint8), drawn(-(-depth * 33 // block))
    layout = {"K": depth, "N": 33, "block_size": block, "quant_type": quant_type}
    agree("com.microsoft.MatMulBnb4", fed("M", depth), *weights, sizes=[{"M": 1}, {"M": 9}], **layout)


def test_bitsandbytes_weights_stay_packed():
    weights = drawn(256 * 128, dtype=np.uint8), drawn(256 * 4)
    program = agree("com.microsoft.MatMulBnb4", fed(1, 256), *weights, K=256, N=256, block_size=64, quant_type=1)
    assert weight_bytes(program) < 1.05 * sum(each.nbytes for each in weights)


@pytest.mark.parametrize("name", ["int4", "uint4", "int2", "uint2"])
@pytest.mark.parametrize(
    "body",
    [
        "q = QuantizeLinear(x, s, z) t = Transpose(q) y = DequantizeLinear(t, s, z)",
        "q = QuantizeLinear<output_dtype = {type}>(x, s) y = DequantizeLinear(q, s)",
        "w = Round(x) q = Cast<to = {type}>(w) y = Cast<to = 1>(q)",
    ],
    ids=["zero point", "output_dtype", "cast"],
)
def test_narrow_integers_between_ops(name, body):
    body = body.format(type=getattr(onnx.TensorProto, name.upper()))
    model = parse("(float[9, 9] x) => (float[9, 9] y)", body, opset=25, s=0.5, z=np.ones((), getattr(ml_dtypes, name)))
    x = normal(9, 9) * 4
    np.testing.assert_array_equal(planish.compile(model)(x), ReferenceEvaluator(model).run(None, {"x": x})[0])


def test_a_cast_to_four_bits_rounds_as_onnxruntime_does():
    model = parse("(float[9] x) => (float[9] y)", f"q = Cast<to = {onnx.TensorProto.INT4}>(x) y = Cast<to = 1>(q)")
    matches_peer(model, ([0.4, 0.49999997, 0.5, 0.6, 1.5, 2.5, -0.6, -2.5, 9.0],))


@pytest.mark.parametrize("last", ["y = Add(q, q)", "y = Identity(q)"], ids=["arithmetic", "output"])
def test_narrow_integers_are_refused_where_a_byte_would_show(last):
    model = parse("(float[4] x) => (y)", f"q = Cast<to = {onnx.TensorProto.INT4}>(x) {last}")
    with pytest.raises(planish.PlanishError, match="INT4 is not supported"):
        planish.compile(model)


BYTES = drawn(4, 32, dtype=np.uint8)
LAYOUT = {"K": 64, "N": 4, "block_size": 32}
MALFORMED = [
    ("com.microsoft.MatMulNBits", (fed(1, 64), BYTES, drawn(7)), LAYOUT, "scales 'x2' has 7 elements"),
    ("com.microsoft.MatMulNBits", (fed(1, 64), BYTES[1:], drawn(8)), LAYOUT, "B 'x1' has 96 elements"),
    ("com.microsoft.MatMulNBits", (fed(1, 64), BYTES, drawn(8), BYTES[0]), LAYOUT, "zero_points 'x3' has 32"),
    ("com.microsoft.MatMulNBits", (fed(1, 64), BYTES, drawn(8)), LAYOUT | {"block_size": 24}, "'x1': the block_size"),
    ("com.microsoft.MatMulBnb4", (fed(1, 64), BYTES, drawn(7)), LAYOUT | {"quant_type": 1}, "absmax 'x2' has 7"),
    (GATHER, (BYTES, given(INDICES), drawn(4, 1)), {"block_size": 32}, "axis 1 of scales 'x2' is 1, but must be 2"),
    (GATHER, (BYTES, given(INDICES), drawn(4, 2)), {"block_size": 0}, "'x0': the block_size is 0"),
    ("DequantizeLinear", (BYTES, drawn(4, 3)), {"block_size": 16}, "'x1' is 3, but must be 2"),
    ("DequantizeLinear", (BYTES, drawn(1, 1)), {"block_size": 16}, "'x1' is 1, but must be 4"),
    ("DequantizeLinear", (BYTES, drawn(31)), {}, "'x1' is 31, but must be 32"),
    ("DequantizeLinear", (BYTES, drawn(32)), {"block_size": -2}, "'x1': the block_size is -2"),
]


@pytest.mark.parametrize(("op", "operands", "attributes", "message"), MALFORMED)
def test_a_malformed_tensor_is_named(op, operands, attributes, message):
    with pytest.raises(planish.PlanishError, match=message):
        planish.compile(one_node(op, *operands, **attributes))
