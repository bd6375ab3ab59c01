"""`quantize=`: which weights it narrows, what the program then computes, and what the report says."""

import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from support.graphs import Built, assert_close, random_feeds
from support.onnx_text import normal, parse

import planish
from planish import operators as ops
from planish.rewrite.compress import FORMATS

ERRORS = {"f16": (1e-4, 3e-4), "int8": (4e-3, 6e-3), "int4": (0.07, 0.086)}  # for normally distributed weights
BITS = {"f16": 16, "int8": 8.5, "int4": 4.5}
W = normal(96, 80)


def restored(matrix, name):
    """The weights that stand for a matrix [rows, depth]."""
    if name == "f16":
        return matrix.astype(np.float16).astype(np.float32)
    return FORMATS[name].decode(*FORMATS[name].encode(matrix))[:, : matrix.shape[1]]


def entries(program):
    return program.report.to_dict()["quantize"]


def weight_bytes(program):
    return program.whole().executable.artifact.weights.nbytes


def rows_of(w, ids):
    return ops.gather(w, [ops.cast(ids, ops.iota(1).dtype) & 63])


# Each takes the matrix [96 rows, 80 deep] and its inputs.
USES = {
    "transposed": (lambda w, x: ops.matmul(x, ops.transpose(w)), "f32[2,M,80]"),
    "on the left": (lambda w, x: ops.matmul(w, x), "f32[2,80,M]"),
    "a vector": (lambda w, x: ops.matmul(w, x), "f32[80]"),
    "broadcast": (lambda w, x: ops.matmul(x, ops.broadcast_to(ops.transpose(w), (3, 80, 96))), "f32[M,80]"),
    "heads": (lambda w, x: ops.einsum("bmij,hdij->hbdm", x, ops.reshape(w, (4, 24, 5, 16))), "f32[2,M,5,16]"),
    "rows": (rows_of, "i32[2,M]"),
    "columns": (
        lambda w, ids: ops.gather(ops.transpose(ops.reshape(w, (96, 8, 10)), (1, 0, 2)), [ids & 63], 1),
        "i32[M]",
    ),
    "in a branch": (
        lambda w, x: ops.cond(
            ops.sizes(x.shape[0]) > 1, lambda: [ops.matmul(x, ops.transpose(w))], lambda: [ops.pad(x, (0, 0), (0, 16))]
        ),
        "f32[M,80]",
    ),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(("name", "target"), [("int4", "cpu"), ("int8", "reference"), ("f16", "cpu")])
def test_a_program_computes_with_the_rounded_weights(use, name, target):
    function, type = USES[use]
    model = Built(lambda x: function(ops.constant(W), x), [type])
    program = planish.compile(model, quantize=name, precision="strict", target=target)
    expected = planish.compile(
        Built(lambda x: function(ops.constant(restored(W, name)), x), [type]), target="reference"
    )
    feeds = random_feeds(program, {"M": 5})
    assert_close(program(**feeds), expected(**feeds))
    (entry,) = entries(program)
    assert entry["error"] == pytest.approx(np.linalg.norm(restored(W, name) - W) / np.linalg.norm(W), rel=1e-3)
    assert ERRORS[name][0] < entry["error"] < ERRORS[name][1]


def tied_model(dtype="float"):
    table = normal(512, 128).astype(np.float16 if dtype == "float16" else np.float32)
    body = "x = Gather(table, ids) y = MatMul(x, head)"
    return parse(f"(int64[N] ids) => ({dtype}[N, 512] y)", body, table=table, head=table.T.copy())


@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize("name", ["int8", "int4"])
def test_a_tied_matrix_is_held_once(name, dtype):
    program = planish.compile(tied_model(dtype), quantize=name)
    assert [entry["names"] for entry in entries(program)] == [["table", "head"]]
    assert weight_bytes(program) < 1.05 * 512 * 128 * BITS[name] / 8
    ids = np.array([1, -1])
    assert_close(program(ids).astype(np.float32), planish.compile(tied_model())(ids), ERRORS[name][1])


def test_matrices_that_differ_in_one_weight_are_not_tied():
    other = W.copy()
    other[50, 3] += 1
    model = Built(lambda x: [ops.matmul(ops.constant(w), x) for w in (W, other)], ["f32[80]"])
    assert len(entries(planish.compile(model, quantize="int8", target="reference"))) == 2


def test_f16_narrows_a_convolution_and_int4_leaves_it():
    w = normal(64, 32, 3)

    def model(w):
        return Built(lambda x: ops.conv(x, ops.constant(w)), ["f32[1,32,9]"])

    program = planish.compile(model(w), quantize="f16")
    x = normal(1, 32, 9)
    assert_close(program(x), planish.compile(model(restored(w, "f16")), target="reference")(x))
    assert weight_bytes(program) < 0.6 * w.nbytes
    assert "only to f16" in entries(planish.compile(model(w), quantize="int4", target="reference"))[0]["reason"]


def with_one(value):
    w = W.copy()
    w[7, 7] = value
    return w


ANGLES = np.outer(np.arange(129), np.arange(256)) * 2 * np.pi / 256
LEFT = {
    "small": (W[:4, :64], "int4", "small"),
    "short rows": (normal(200, 8), "int8", "shorter than a block"),
    "NaN": (with_one(np.nan), "int4", "NaN or infinity"),
    "infinity": (with_one(-np.inf), "f16", "NaN or infinity"),
    "overflow": (with_one(7e4), "f16", "range of f16"),
    "underflow": (W * np.float32(1e-7), "f16", "range of f16"),
    "windowed Fourier basis": (np.float32(np.cos(ANGLES) * np.hanning(256)), "int4", "basis"),
    "short Fourier basis": (np.float32(np.cos(np.outer(range(50), range(48)) % 48 * np.pi / 24)), "int4", "basis"),
    "rotary table": (np.float32(np.sin(np.outer(np.arange(512), 1e4 ** -np.linspace(0, 1, 32)))), "f16", "basis"),
    "filter bank": (
        np.float32(np.maximum(1 - abs(np.arange(200) - np.arange(40)[:, None] * 5) / 3, 0)),
        "int8",
        "basis",
    ),
}


@pytest.mark.parametrize("case", LEFT)
def test_what_is_left_alone(case):
    w, name, reason = LEFT[case]
    model = Built(lambda x: ops.matmul(ops.constant(w), x), [f"f32[{w.shape[1]}]"])
    program = planish.compile(model, quantize=name, target="reference")
    x = normal(w.shape[1])
    np.testing.assert_array_equal(program(x), planish.compile(model, target="reference")(x))
    assert reason in entries(program)[0]["reason"] and reason in str(program.report)


def test_every_tensor_is_in_each_form_of_the_report():
    weights = {f"layer{n}.weight": normal(32, 32) + np.float32(n) / 100 for n in range(70)}
    body = " ".join(f'w{n} = Transpose("layer{n}.weight") x{n + 1} = MatMul(x{n}, w{n})' for n in range(70))
    model = parse("(float[1, 32] x0) => (float[1, 32] x70)", body, **weights)
    report = planish.compile(model, quantize="int8", target="reference").report
    listed = json.loads(json.dumps(report.to_dict()))["quantize"]
    assert [entry["names"] for entry in listed] == [[name] for name in weights]
    for form in (str(report), report.to_html()):
        assert all(f"{entry['error']:.3%}  int8  {entry['names'][0]}" in form for entry in listed)


@pytest.mark.parametrize("target", ["cpu", "reference"], ids=["code", "source"])
def test_the_cache_and_saved_files_keep_the_choice(target, tmp_path):
    onnx.save(tied_model(), tmp_path / "tied.onnx")
    ids = np.array([5])
    plain = planish.compile(tmp_path / "tied.onnx", target=target)
    program = planish.compile(tmp_path / "tied.onnx", target=target, quantize="int4")
    assert np.abs(program(ids) - plain(ids)).max() > 0.1
    program.save(tmp_path / "tied.planish")
    loaded = planish.load(tmp_path / "tied.planish")
    np.testing.assert_array_equal(loaded(ids), program(ids))
    assert entries(loaded) == entries(program)


def test_the_command_line(tmp_path):
    onnx.save(tied_model(), tmp_path / "tied.onnx")
    command = [sys.executable, "-m", "planish", "explain", tmp_path / "tied.onnx", "--quantize", "int4"]
    assert "int4  table = head" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_an_unknown_format_is_refused():
    with pytest.raises(planish.PlanishError, match=r"quantize cannot be 'int3'.*int"):
        planish.compile(tied_model(), quantize="int3")


def test_the_encoder_beats_a_scale_from_the_peak_alone():
    blocks = np.random.default_rng(0).standard_t(5, (2000, 32)).astype(np.float32)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -8
    plain = np.clip(np.rint(blocks / scales), -8, 7) * scales
    assert np.linalg.norm(restored(blocks, "int4") - blocks) < 0.97 * np.linalg.norm(plain - blocks)


@pytest.mark.parametrize("name", ["int8", "int4"])
@pytest.mark.parametrize("size", [0, 1e-30, 1, 1e30])
def test_the_encoder_takes_any_magnitude(name, size):
    w = W * np.float32(size)
    _, scales = FORMATS[name].encode(w)
    np.testing.assert_array_equal(scales.astype(ml_dtypes.bfloat16).astype(np.float32), scales)
    assert np.abs(restored(w, name) - w).max() <= np.abs(w).max() / (FORMATS[name].zero - 1)
