"""Integer layers on HVX, which must be exact."""

import numpy as np
import pytest
from support import needs
from support.hexagon import need_emulator, on_hexagon, packets
from support.onnx_text import parse

NAMES = {np.int8: "int8", np.uint8: "uint8"}


def draw(shape, dtype, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max + 1, shape, dtype)


def product(rows, depth, columns, left, right):
    signature = f"({NAMES[left]}[{rows},{depth}] x) => (int32[{rows},{columns}] y)"
    return parse(signature, "y = MatMulInteger(x, w, zero)", w=draw((depth, columns), right), zero=np.array(3, left))


@pytest.mark.parametrize(
    ("sizes", "left", "right"),
    [((7, 37, 70), np.int8, np.int8), ((1, 64, 200), np.uint8, np.uint8), ((16, 10, 6), np.uint8, np.int8)],
)
def test_a_product_of_bytes_is_exact(sizes, left, right):
    _, (got,), (wanted,) = on_hexagon(product(*sizes, left, right), {"x": draw(sizes[:2], left, 1)})
    np.testing.assert_array_equal(got, wanted)


def test_a_large_product_keeps_the_multipliers_busy():
    feeds = {"x": draw((64, 384), np.int8)}
    program, (got,), (wanted,) = on_hexagon(product(64, 384, 128, np.int8, np.int8), feeds)
    np.testing.assert_array_equal(got, wanted)
    fewest = 64 * 384 * 128 // 256
    assert fewest <= packets(program, feeds) <= 1.45 * fewest


@pytest.mark.parametrize(
    ("inputs", "outputs", "groups", "stride", "dilation"),
    [(3, 8, 1, 2, 1), (8, 8, 8, 1, 2), (40, 40, 40, 2, 1), (4, 16, 2, 1, 1)],
    ids=["image", "narrow depthwise", "wide depthwise", "grouped"],
)
def test_a_convolution_of_bytes_is_exact(inputs, outputs, groups, stride, dilation):
    attributes = (
        f"group={groups}, strides=[{stride},{stride}], dilations=[1,{dilation}], pads=[1,{dilation},1,{dilation}]"
    )
    model = parse(
        f"(uint8[1,5,16,{inputs}] x) => (int32[?,?,?,?] y)",
        f"""first = Transpose <perm=[0,3,1,2]> (x)
            sums = ConvInteger <{attributes}> (first, w, zero)
            y = Transpose <perm=[0,2,3,1]> (sums)""",
        w=draw((outputs, inputs // groups, 3, 3), np.int8),
        zero=np.uint8(7),
    )
    program, (got,), (wanted,) = on_hexagon(model, {"x": draw((1, 5, 16, inputs), np.uint8, 1)})
    np.testing.assert_array_equal(got, wanted)
    assert ("outputs side by side" in str(program.report)) == (outputs <= 16)


@pytest.mark.parametrize("scale", [2.0**-9, 0.00173], ids=["ties", "no ties"])
def test_requantisation_by_float_scales_is_exact_and_in_vectors(scale):
    model = parse(
        "(uint8[24,16] x) => (uint8[24,64] y)",
        "y = QLinearMatMul(x, one, zero, w, scale, none, one, zero)",
        w=draw((16, 64), np.int8),
        one=1.0,
        scale=scale,
        zero=np.uint8(121),
        none=np.int8(0),
    )
    feeds = {"x": draw((24, 16), np.uint8, 1)}
    program, (got,), (wanted,) = on_hexagon(model, feeds)
    np.testing.assert_array_equal(got, wanted)
    assert packets(program, feeds) < 2.5 * got.size


def test_a_scalar_store_is_not_overwritten_by_the_vector_store_before_it():
    model = parse("(int32[32] x, int64[1] at, int32[1] update) => (int32[32] y)", "y = ScatterElements(x, at, update)")
    feeds = {"x": draw(32, np.int32), "at": np.array([5]), "update": np.int32([-1])}
    _, (got,), (wanted,) = on_hexagon(model, feeds)
    np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 12))])
def test_a_random_tflite_model_equals_tflite_micro(seed):
    need_emulator()
    needs.module("tflite_micro")
    from support.tflite_fuzzer import check

    check(seed, target="hexagon")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20, 32))
def test_a_random_graph_agrees_with_the_interpreter(seed):
    need_emulator()
    from fuzz.case import generate
    from fuzz.compare import compare

    verdict = compare(case := generate(seed), [f"hexagonv{(68, 73, 79)[seed % 3]}"])
    assert not verdict.engine, f"{verdict.detail}\n{case}"
