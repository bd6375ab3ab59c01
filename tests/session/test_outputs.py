"""Outputs that are sequences, and calls that ask for only some outputs."""

import numpy as np
import onnx
import pytest
from support.text_onnx import parsed

import planish

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def test_a_sequence_comes_back_as_a_list():
    text = """g (float[N,4] x, int64[K] sizes) => (seq(float[?,4]) parts, float[N,4] y, seq(float[4]) rows) {
        parts = SplitToSequence(x, sizes)  y = Neg(x)  rows = SplitToSequence<keepdims=0>(x) }"""
    session = planish.InferenceSession(parsed(text))
    assert [(output.name, output.type) for output in session.get_outputs()][:2] == [
        ("parts", "seq(tensor(float))"),
        ("y", "tensor(float)"),
    ]
    feeds = {"x": X, "sizes": np.int64([1, 0, 2])}
    np.testing.assert_equal(session.run(None, feeds), [[X[:1], X[:0], X[1:]], -X, list(X)])
    np.testing.assert_equal(session.run(["rows", "y"], feeds), [list(X), -X])
    assert session.run(["rows"], {"x": X[:0], "sizes": np.int64([0])}) == [[]]


def test_the_keys_of_a_classifier_s_dicts_are_in_order_as_in_onnxruntime():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 18, "ai.onnx.ml" : 3]>
        g (float[N,4] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s = [9,5,7,8]>(x) }""")
    (rows,) = planish.InferenceSession(model).run(None, {"x": X})
    assert list(rows[0].items()) == [(5, 1), (7, 2), (8, 3), (9, 0)]


BRANCHING = """g (float[3,4] x, int64[2] picks, bool c, int64 n) => (float[3,4] a, float[2,4] b, float[?,4] looped) {
    s = Softmax(x)
    a, b = If(c) <
        then_branch = t () => (float[3,4] a1, float[2,4] b1) { a1 = Neg(s)  b1 = Gather(s, picks) },
        else_branch = e () => (float[3,4] a0, float[2,4] b0) { a0 = Exp(s)  b0 = Gather(x, picks) }>
    m = MatMul(x, w)
    looped = Loop(n, , m) <body = l (int64 i, bool go, float[3,4] v) => (bool again, float[3,4] u) {
        again = Identity(go)  u = Add(v, s) }> }"""


def test_work_that_only_other_outputs_need_is_skipped(tmp_path):
    planish.compile(parsed(BRANCHING, w=np.eye(4, dtype=np.float32))).save(tmp_path / "m.planish")
    session = planish.InferenceSession(tmp_path / "m.planish")
    for step, name in enumerate(["a", "b", "looped"] * 2):
        x = X * (step + 1) / 9  # new each time, so that nothing left in memory passes for a result
        s = np.exp(x) / np.exp(x).sum(1, keepdims=True)
        want = {"a": np.exp(s) if step % 2 else -s, "b": (x if step % 2 else s)[[2, 0]], "looped": x + 2 * s}
        feeds = {"x": x, "picks": np.int64([2, 0]), "c": np.array(step % 2 == 0), "n": np.array(2)}
        np.testing.assert_allclose(session.run([name], feeds)[0], want[name], rtol=1e-5)
    feeds["picks"] = np.int64([2, 99])  # which shows whether the Gather runs
    np.testing.assert_allclose(session.run(["looped", "a"], feeds)[1], want["a"], rtol=1e-5)
    for names in (["b"], None):
        with pytest.raises(planish.PlanishError, match="index 99"):
            session.run(names, feeds)
