import pickle

import numpy as np
import pytest
from support.text_onnx import parsed

import planish
from planish.compilation.shared_weights import difference, rebuilt

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def test_a_dummy_that_the_branch_does_not_read_needs_no_compilation(compilations):
    text = """g (float[T,4] memory, float[T,4] past, bool[1] cached) => (float[T,4] y) { y = If(cached) <
        then_branch = t () => (float[T,4] a) { a = Add(past, memory) },
        else_branch = e () => (float[T,4] b) { b = Neg(memory) }> }"""
    program = planish.compile(parsed(text))
    for dummy in (X[:0], X[:1]):
        np.testing.assert_array_equal(program(X, dummy, [False]), -X)
    np.testing.assert_array_equal(program(X, X, [True]), 2 * X)
    assert len(compilations) == 1
    np.testing.assert_array_equal(program(X, X[1:2], [True]), X + X[1])  # it is read, so it is no dummy


def test_a_saved_file_serves_sizes_that_differ_with_one_copy_of_its_weights(tmp_path, compilations):
    w = np.random.default_rng(0).standard_normal((4, 1 << 16), np.float32)
    text = """g (float[N,4] x, float[N,4] shift, float[N] other) => (float[N,?] y, float total) {
        moved = Add(x, shift)  y = MatMul(moved, w)  total = ReduceSum<keepdims=0>(other) }"""
    live = planish.compile(parsed(text, w=w))
    live.save(path := tmp_path / "m.planish")
    assert path.stat().st_size < 1.2 * w.nbytes
    for program in (live, planish.load(path)):
        compilations.clear()
        for x, shift, count in ((X, X, 5), (X, X, 7), (X[:1], X, 3)):
            y, total = program(x, shift, np.ones(count, np.float32))
            np.testing.assert_allclose(y, (x + shift) @ w, atol=1e-4)
            assert total == count
        assert len(compilations) == (2 if program is live else 0)
        with pytest.raises(planish.PlanishError, match=r"as N is in 'x'.*cannot broadcast"):
            program(X, X[:2], np.ones(3, np.float32))


def test_names_that_the_caller_chose_are_held_to():
    model = parsed("g (float[?] a, float[?] b) => (float[?] y) { y = Concat<axis=0>(a, b) }")
    with pytest.raises(planish.PlanishError, match="as L is in 'a'"):
        planish.compile(model, inputs={"a": "f32[L]", "b": "f32[L]"})([1.0], [1.0, 2.0])


def test_a_size_of_one_that_every_layer_broadcasts_is_not_found_layer_by_layer(compilations):
    layers = "".join(f"t{n} = Mul(row, k{n})  a{n} = Add(x{n}, t{n})  x{n + 1} = Relu(a{n}) " for n in range(6))
    factors = {f"k{n}": np.float32(n + 2) for n in range(6)}
    program = planish.compile(parsed(f"g (float[A,4] x0, float[B,4] row) => (float[?,4] x6) {{ {layers} }}", **factors))
    np.testing.assert_array_equal(program(X, X[1:2]), X + 27 * X[1])
    assert len(compilations) <= 3


@pytest.mark.parametrize("size", [0, 64, 5000 * 64])
def test_weights_are_rebuilt_from_their_difference(size):
    rng = np.random.default_rng(size)
    base = rng.integers(0, 256, size, np.uint8)
    block = np.concatenate([base[size // 128 * 64 :], rng.integers(0, 256, 192, np.uint8), base[: size // 2]])
    offsets, rest = difference(block, base)
    np.testing.assert_array_equal(rebuilt(offsets, rest, base), block)
    assert len(rest) < 4096


def test_general_code_is_not_made_where_each_layer_would_have_sizes_of_its_own(monkeypatch):
    monkeypatch.setattr("planish.compilation.request._SMALL_MODEL", 0)
    layer = """a{n} = Add(x{n}, shift)  f{n} = Reshape(a{n}, shape)  p{n} = Softmax<axis=1>(f{n})
        x{m} = Add(x{n}, p{n}) """
    text = f"""g (float[B,T,4] x0, float[B,1,4] shift, float[B] other) => (float[?,?,4] x16, float[B] negated) {{
        batch = Shape<end=1>(x0)  shape = Concat<axis=0>(batch, rest)  negated = Neg(other)
        {"".join(layer.format(n=n, m=n + 1) for n in range(16))} }}"""
    live = planish.compile(parsed(text, rest=np.int64([-1, 4])))
    copy = pickle.loads(pickle.dumps(live))
    x = np.stack([X, -X])
    y, negated = copy(x, x[:, :1], np.ones(5, np.float32))
    np.testing.assert_allclose(y, live(x, x[:, :1], np.ones(2, np.float32))[0], atol=1e-5)
    assert negated.tolist() == [-1] * 5
    with pytest.raises(planish.PlanishError, match="holds no code for a size of 1"):
        copy(x, x[:1, :1], np.ones(2, np.float32))
