"""Sizes at their edges: empty tensors, names that the compiler uses too, and a 1 that turns out to be broadcast."""

import numpy as np
import pytest
from support.graphs import Built, check

import planish
from planish import operators as ops
from planish.base.dtypes import I64


@pytest.mark.parametrize("name", ["row", "vector", "lane", "threads", "seed", "i0", "block"])
def test_a_size_may_have_any_name(name):
    types = f"f32[24,{name}]", f"f32[{name},24]"
    check(lambda x, y: ops.transpose(x) * y, *types, sizes=[{name: 19}, {name: 40}])


@pytest.mark.parametrize(("given", "wanted", "shape"), [([0, 3, 4], [0, -1], (0, 12)), ([2, 0], [-1, 0], (2, 0))])
def test_what_is_left_of_an_empty_tensor_follows_from_its_other_sizes(given, wanted, shape):
    program = planish.compile(Built(lambda x: ops.reshape(x, wanted), [f"f32{given}"]))
    assert program(np.zeros(given, np.float32)).shape == shape


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_a_one_is_broadcast_to_a_size_from_data_before_later_checks_see_it(target):
    def function(x, n):
        with ops.source_operation("range", "Range"):
            counted = ops.iota(ops.read_size(n, at_least_zero=True))
        with ops.source_operation("sum", "Add"):
            total = x + counted
        with ops.source_operation("pairs", "Reshape"):
            return ops.reshape(ops.concat([total, total], 0), (3, 4))

    program = planish.compile(Built(function, ["i64[A]", "i64"]), target=target)
    np.testing.assert_array_equal(program([10], 6), np.tile(np.arange(10, 16), 2).reshape(3, 4))
    with pytest.raises(planish.PlanishError, match="cannot reshape"):
        program([10], 5)


def add_in_branch(x, other, flag):
    return ops.cond(flag, lambda: [x + other()], lambda: [x])[0]


def add_in_nested_branch(x, other, flag):
    return ops.cond(flag, lambda: [add_in_branch(x, other, ops.cast(flag, I64) > 0)], lambda: [x])[0]


def add_in_loop(x, other, flag):
    return ops.loop(1, [x], lambda _, state: ([state[0] + other()], []))[0][0]


@pytest.mark.parametrize("target", ["cpu", "reference"])
@pytest.mark.parametrize("add", [add_in_branch, add_in_nested_branch, add_in_loop])
@pytest.mark.parametrize("is_from_data", [False, True])
@pytest.mark.parametrize(
    ("use", "want"),
    [
        (lambda total: ops.reshape(total, (2, 3)), [[10, 11, 12], [13, 14, 15]]),
        (lambda total: ops.sizes(total.size), 6),
    ],
    ids=["checked", "measured"],
)
def test_a_one_that_a_region_broadcasts_is_not_trusted_after_it(use, want, add, is_from_data, target):
    def function(x, y, n, flag):
        with ops.source_operation("sum", "Add"):
            total = add(x, lambda: ops.iota(ops.read_size(n, at_least_zero=True)) if is_from_data else y, flag)
        with ops.source_operation("use", "Reshape"):
            return use(total)

    program = planish.compile(Built(function, ["i64[A]", "i64[B]", "i64", "bool"]), target=target)
    np.testing.assert_array_equal(program([10], np.arange(6), 6, True), want)


def test_a_region_that_broadcasts_nothing_needs_no_other_program(tmp_path):
    def function(x, n, flag):
        def body(_, state):
            return [], [add_in_branch(x, lambda: ops.iota(ops.read_size(n, at_least_zero=True)), flag)]

        with ops.source_operation("sums", "Loop"):
            return ops.loop(2, [], body)[1]

    planish.compile(Built(function, ["i64[A]", "i64", "bool"])).save(tmp_path / "sums.planish")
    program = planish.load(tmp_path / "sums.planish")
    for n, flag in ((6, False), (1, True)):
        np.testing.assert_array_equal(program([10], n, flag), [[10], [10]])


def test_sizes_divide_as_integers_do():
    def function(x, y):
        a, b = ops.sizes(x.shape[0] - 4), ops.sizes(y.shape[0])
        return a / b, (a + 4) / b, ops.elementwise("rem", a, b), ops.modulo(a, b), a / -2

    program = planish.compile(Built(function, ["f32[A]", "f32[B]"]))
    for n, b in ((0, 3), (1, 2), (4, 1), (11, 3)):
        a = n - 4
        assert program(np.zeros(n, "f"), np.zeros(b, "f")) == (int(a / b), n // b, np.fmod(a, b), a % b, int(a / -2))


def test_a_backward_slice_from_before_the_start_is_empty_unless_it_is_clamped():
    def function(x):
        return [ops.slice_axis(x, 0, -3, None, -1, clamp_start=clamped) for clamped in (False, True)]

    program = planish.compile(Built(function, ["i64[T]"]))
    for length, python, onnx in ((0, [], []), (2, [], [0]), (4, [1, 0], [1, 0])):
        assert [y.tolist() for y in program(np.arange(length))] == [python, onnx]


def test_every_slice_of_a_symbolic_axis_is_pythons():
    bounds = (None, -(2**63), -4, -1, 0, 1, 3, 2**31, 2**63 - 1)
    slices = [(start, stop, step) for start in bounds for stop in bounds for step in (1, 2, -1, -3)]
    program = planish.compile(
        Built(lambda x: [ops.slice_axis(x, 0, *s) for s in slices], ["i64[T]"]), target="reference"
    )
    for length in range(7):
        x = np.arange(length)
        assert [y.tolist() for y in program(x)] == [x[slice(*s)].tolist() for s in slices]


def test_sizes_of_slices_add_up_and_match_without_a_check():
    def function(x):
        head, tail, front = (ops.slice_axis(x, 0, *bounds) for bounds in ((None, 1), (1, None), (None, -1)))
        assert tail.shape == front.shape and ops.concat([head, tail], 0).shape == x.shape
        return tail - front

    check(function, "f32[T]", sizes=[{"T": n} for n in (0, 1, 2, 19)])


def test_a_size_that_uses_itself_twice_at_every_level_still_compiles():
    def function(x):
        for _ in range(30):
            x = ops.concat([ops.slice_axis(x, 0, 1, None, 2), ops.slice_axis(x, 0, None, -1, 2)], 0)
            x = ops.cumulate("max", x, 0)
        return x

    assert len(str(planish.compile(Built(function, ["i32[T]"]), target="reference").outputs)) < 2000


def test_unravelling_a_position_in_a_slice_with_a_bound_from_data_compiles():
    def model(x, stops):
        rows, columns = ops.read_sizes(stops)
        part = ops.slice_axis(ops.slice_axis(x, 1, -3, rows), 2, 0, columns)
        return ops.reshape(part, (-1,)) + 1

    program = planish.compile(Built(model, ["f32[8,A,B]", "i64[2]"]))
    x = np.arange(8 * 5 * 7, dtype=np.float32).reshape(8, 5, 7)
    np.testing.assert_array_equal(program(x, np.array([4, 6])), x[:, -3:4, :6].ravel() + 1)


@pytest.mark.parametrize("fusion", ["none", "full"])
def test_an_empty_tensor_can_be_joined_to_itself(fusion):
    check(lambda x: ops.concat([x, x], 0), "f32[A,0]", sizes=[{"A": 3}], fusion=fusion)
