"""Models from the other front ends."""

import numpy as np
import onnx.parser
import pytest
from support.mlir import lowerings, random_feeds

import planish


def model(signature, body):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {signature} {{ {body} }}')


def check_model(source):
    program = planish.compile(source, target="cgra")
    feeds = random_feeds(program, low=-2, high=2)
    expected = planish.compile(source, target="reference").run(feeds)
    for name, found in program.run(feeds).items():
        np.testing.assert_allclose(found, expected[name], rtol=1e-5, atol=1e-5, strict=True)
    return program


def test_conv_relu_dense(example):
    assert lowerings(check_model(example("conv_net.py")["network"]())).count("linalg-template") == 2


@pytest.mark.parametrize(
    ("signature", "body"),
    [
        ("(float[3,5] x) => (float[3,5] y)", "y = Softmax (x)"),
        ("(float[2,3,4] a, float[2,4,2] b) => (float[2,3,2] y)", "y = MatMul (a, b)"),
        ("(float[3,1] a, float[1,2] b) => (float[3,2] y)", "y = MatMul (a, b)"),
        ("(float16[3,4] a, float16[4,2] b) => (float16[3,2] y)", "y = MatMul (a, b)"),
        (
            "(float[1,4,7] x, float[2,2,2] w) => (float[1,2,3] y)",
            "y = Conv <group=2, strides=[2], dilations=[2]> (x, w)",
        ),
        (
            "(float[1,1,4,4] x) => (float[1,1,2,2] y)",
            "y = MaxPool <kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]> (x)",
        ),
        ("(int32[2,3] a, int32[3,2] b) => (int32[4,3] y)", "t = Transpose (b) y = Concat <axis=0> (a, t)"),
        ("(float[3,2] x, int64[4] i) => (float[3,4] y)", "y = Gather <axis=1> (x, i)"),
        ("(int32[2,4] x) => (int32[2,4] y)", "axis = Constant <value_int=1> () y = CumSum (x, axis)"),
        ("(int32[5] x) => (int32[3] y, int64[3] i)", "k = Constant <value_ints=[3]> () y, i = TopK (x, k)"),
        ("(int32[4] x, int64[3] i, int32[3] u) => (int32[4] y)", 'y = ScatterElements <reduction="add"> (x, i, u)'),
    ],
    ids=lambda text: text.split("= ")[-1].split()[0] if "=>" not in text else "",
)
def test_ops(signature, body):
    check_model(model(signature, body))


def test_open_sizes_are_fixed_by_each_call():
    program = planish.compile(model("(float[N] x) => (float[N] y)", "y = Relu (x)"), target="cgra")
    assert [program(np.float32(x)).tolist() for x in ([-1, 2], [3], [])] == [[0, 2], [3], []]


def test_a_bad_index_is_an_error_even_inside_the_buffer():
    program = planish.compile(
        model("(float[3,2] x, int64[1] i) => (float[3,1] y)", "y = Gather <axis=1> (x, i)"), target="cgra"
    )
    with pytest.raises(planish.PlanishError, match="index 2 is out of range for an axis of 2"):
        program(np.zeros((3, 2), np.float32), [2])
