"""Arguments, caching, scopes, control flow and errors of traced functions."""

import inspect
import pickle
from collections import namedtuple

import numpy as np
import pytest

import planish
from planish import ops

X = np.arange(6, dtype=np.float32).reshape(2, 3)
Pair = namedtuple("Pair", "low high")


def counting(function, **keywords):
    traces = []

    def counted(x, k=1):
        traces.append(x.shape)
        return function(x, k)

    return planish.jit(counted, target="reference", **keywords), traces


def test_traces_again_only_for_new_shapes_types_and_static_values():
    function, traces = counting(lambda x, k: x * k, static_argnames="k")
    for x, k in [(X, 2), (X + 1, 2), (X.T, 2), (X, 3), (X.astype(int), 2), (X.astype(int), 2.0), (X, 2)]:
        np.testing.assert_array_equal(function(x, k), x * k)
    assert len(traces) == 5


def test_symbolic_sizes_and_python_numbers_trace_once():
    function, traces = counting(lambda x, k: x.sum(0) * k / x.shape[0], inputs={"x": "f32[N,3]"})
    for rows, k in ((1, 0.5), (2, 4.0)):
        np.testing.assert_allclose(function(X[:rows], k), X[:rows].mean(0) * k)
    assert len(traces) == 1
    with pytest.raises(planish.PlanishError, match=r"must be f32\[N,3\]"):
        function(X.T, 1.0)


def test_nested_arguments_and_results_survive_saving(tmp_path):
    @planish.jit
    def function(p, *rest, flag=None, gain=2, **named):
        return {"pair": Pair(p["w"][0].min(), p["w"][1] * gain), "all": [sum(rest) + named["z"], None]}

    args, kwargs = ({"w": (X, X + 1)}, X, 1.0), {"z": X}
    program = function.compile(*args, **kwargs)
    program.save(tmp_path / "f.planish")
    assert list(program.inputs) == ["p.w.0", "p.w.1", "rest.0", "rest.1", "z"]
    for call in (function, program, planish.load(tmp_path / "f.planish"), pickle.loads(pickle.dumps(program))):
        found = call(*args, **kwargs)
        np.testing.assert_equal(found, {"pair": (0, (X + 1) * 2), "all": [2 * X + 1, None]})
        assert found["pair"]._fields == ("low", "high")


def test_compile_takes_types_examples_weights_and_outputs():
    def function(x, p, gain=1.0):
        return ops.sin(x * p["w"]) * gain, x

    program = planish.compile(function, inputs={"x": "f32[N,3]"}, weights={"p": {"w": X[1]}, "gain": 2.0})
    assert list(program.inputs) == ["x"] and list(program.outputs) == ["output_0", "output_1"]
    np.testing.assert_allclose(program(X)[0], np.sin(X * X[1]) * 2, atol=1e-6)
    inner = planish.compile(function, inputs={"x": X, "p": {"w": "f32[3]"}}, outputs=["multiply_0"])
    np.testing.assert_array_equal(inner(X, {"w": X[0]}), X * X[0])
    with pytest.raises(planish.PlanishError, match="needs its argument 'p'"):
        planish.compile(function, inputs={"x": X})
    with pytest.raises(planish.PlanishError, match="did you mean 'gain'"):
        planish.compile(function, inputs={"x": X, "gian": "f32"})


def test_closed_over_arrays_are_copied_as_they_were_when_used():
    buffer = np.ones(2000, np.float32)

    @planish.jit
    def function(x):
        first = x * buffer
        buffer[:] = 2
        return first + x * buffer

    function(np.float32(1))
    buffer[:] = 0
    np.testing.assert_array_equal(function(np.float32(1)), 3)


def test_each_object_has_its_own_weights():
    class Layer:
        def __init__(self, gain):
            self.gain = gain

        @planish.jit(target="reference")
        def __call__(self, x):
            return x * self.gain

    np.testing.assert_array_equal([Layer(2)(X), Layer(X)(X)], [X * 2, X * X])


def test_operations_keep_their_scope_and_line():
    @planish.jit
    def inner(x):
        return ops.softmax(x)

    def outer(x):
        with planish.scope("block"):
            return inner(x + 1)

    operations = planish.compile(outer, inputs={"x": X}).report.to_dict()["operations"]
    first = inspect.getsourcelines(outer)[1]
    assert [(op["kind"], op["path"][:-1], op["source"]) for op in operations] == [
        ("add", ["outer", "block"], {"file": __file__, "line": first + 2}),
        ("softmax", ["outer", "block", "inner"], {"file": __file__, "line": first - 2}),
    ]


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_loops_and_branches_nest(target):
    def collatz(n):
        def step(s):
            after = planish.cond(s["n"] % 2, lambda n: 3 * n + 1, lambda n: n // 2, s["n"])
            return {"steps": s["steps"] + 1, "n": after, "peak": ops.maximum(s["peak"], after)}

        return planish.while_loop(lambda s: s["n"] != 1, step, {"n": n, "steps": 0, "peak": 0})

    function = planish.jit(collatz, target=target)
    assert function(np.int32(1)) == {"n": 1, "steps": 0, "peak": 0}
    assert function(np.int32(27)) == {"n": 1, "steps": 111, "peak": 9232}


def test_python_numbers_in_control_flow_take_the_type_that_they_meet():
    @planish.jit
    def function(x):
        total = planish.while_loop(lambda s: s[0] < x.size, lambda s: (s[0] + 1, s[1] + x[s[0]]), (0, 0))[1]
        return total, planish.cond(total > 0, lambda: 1, lambda: x[0])

    for found, expected in zip(function(np.array([0.5, -2], np.float16)), (-1.5, 0.5)):
        np.testing.assert_array_equal(found, np.float16(expected), strict=True)


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda x: x if x.sum() > 0 else -x, "planish.cond"),
        (lambda x: x if x.shape[0] > 1 else -x, "planish.cond"),
        (lambda x: [x for _ in range(x.shape[0])], "the size N is symbolic"),
        (lambda x: float(x[0, 0]), "static_argnames"),
        (lambda x: X.__setitem__(0, x[0]), "ops.zeros or ops.array"),
        (lambda x: np.asanyarray(x), "a NumPy array"),
        (lambda x: np.linalg.svd(x), "svd cannot be traced"),
        (lambda x: x + np.ones(4), r"add: cannot broadcast"),
        (lambda x: x.sum(0.5), "an axis is an integer"),
        (lambda x: setattr(x, "shape", -1), "x = x.reshape"),
        (lambda x: setattr(x * 1j, "shape", -1), "cannot be assigned to"),
        (lambda x: x.strides, "no attribute 'strides'"),
        (lambda x: x[0.5], "an index is"),
        (lambda x: x[0, 3], "out of range"),
        (lambda x: x.astype("int8") + 300, "does not fit in i8"),
        (lambda x: ops.sum(x, dim=1), "it takes x, axis"),
        (lambda x: planish.cond(x > 0, lambda: x, lambda: x), "a condition is one value"),
        (lambda x: planish.cond(x[0, 0], lambda: (x, x), lambda: x), r"one branch gives \(array, array\)"),
        (lambda x: planish.while_loop(lambda s: s < 3, lambda s: s + x[0, 0], np.int32(0)), "starts with i32"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_errors_name_the_line(function, said):
    with pytest.raises(planish.PlanishError, match=said) as raised:
        planish.compile(function, inputs={"x": "f32[N,3]"}, target="reference")
    assert str(raised.value).startswith(f"{__file__}:{function.__code__.co_firstlineno}: ")


def test_a_value_cannot_leave_its_trace():
    kept = []
    planish.jit(lambda x: kept.append(x) or x, target="reference")(X)
    with pytest.raises(planish.PlanishError, match="only inside a function"):
        kept[0] + 1
    with pytest.raises(planish.PlanishError, match="used outside"):
        planish.jit(lambda x: x + kept[0])(X)


def test_compiling_a_jitted_function_keeps_its_declared_inputs():
    program = planish.compile(planish.jit(lambda x: x * 2, inputs={"x": "f32[T]"}))
    for size in (1, 5):
        np.testing.assert_array_equal(program(np.ones(size, np.float32)), np.full(size, 2))
