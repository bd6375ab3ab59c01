"""Branches, loops and sizes read from data, in the native host program."""

import numpy as np
import pytest
from support.graphs import Built, assert_close, random_array

import planish
from planish import operators as ops
from planish.base.dtypes import BOOL, F32, I64

pytestmark = pytest.mark.parametrize("fusion", ["none", "full"])


def floats(*shape):
    return random_array(np.random.default_rng(sum(shape)), shape, np.dtype(np.float32))


def agree(function, expected, types, calls, fusion):
    """Both the compiled program and the interpreter give what plain NumPy does."""
    model = Built(function, types)
    for program in planish.compile(model, fusion=fusion, threads=1), planish.compile(model, target="reference"):
        for arguments in calls:
            results = program.run(dict(zip(program.inputs, arguments))).values()
            for got, want in zip(results, expected(*arguments), strict=True):
                assert_close(got, np.asarray(want))


def test_size_read_from_data(fusion):
    def function(x, n):
        (length,) = ops.read_shape(n)
        return ops.narrow(x, 0, 0, length) * 2, ops.iota(length * 2 + 1)

    calls = [(floats(40), [n]) for n in (3, 0, 40, 1, 17)]
    agree(function, lambda x, n: (x[: n[0]] * 2, np.arange(n[0] * 2 + 1)), ["f32[T]", "i64[1]"], calls, fusion)


@pytest.mark.parametrize(("n", "message"), [(-1, "a size cannot be -1"), (5, "cannot take 5 elements")])
def test_bad_size_is_refused_and_the_program_stays_usable(fusion, n, message):
    model = Built(lambda x, n: ops.narrow(x, 0, 0, ops.read_shape(n)[0]), ["f32[T]", "i64[1]"])
    program = planish.compile(model, fusion=fusion)
    with pytest.raises(planish.PlanishError, match=message):
        program(floats(4), [n])
    assert_close(program(floats(4), [2]), floats(4)[:2])


def test_slice_with_every_bound_from_data(fusion):
    calls = [
        (floats(7), [a, b, c]) for a in (-9, -2, 0, 3, 2**63 - 1) for b in (-(2**63), -1, 5, 8) for c in (-2, 1, 3)
    ]
    agree(
        lambda x, p: ops.slice_axis(x, 0, *ops.read_sizes(p)),
        lambda x, p: [x[slice(*p)]],
        ["f32[T]", "i64[3]"],
        calls,
        fusion,
    )


def test_branches_of_different_sizes(fusion):
    def function(x, flag):
        a, b, c = ops.cond(flag, lambda: [ops.concat([x, x], 0), x, x], lambda: [x * 3, ops.full((2,), 1, F32), -x])
        return a + 1, b, c

    def expected(x, flag):
        return (np.concatenate([x, x]) + 1, x, x) if flag else (x * 3 + 1, np.ones(2, np.float32), -x)

    agree(function, expected, ["f32[T]", "bool"], [(floats(n), f) for n in (5, 0, 33) for f in (True, False)], fusion)


def test_branch_on_a_size_makes_no_check_for_the_side_not_taken(fusion):
    def function(x):
        return ops.cond(ops.sizes(x.shape[0]) > 3, lambda: [ops.narrow(x, 0, 2, 2)], lambda: [x + 1])

    agree(function, lambda x: [x[2:4] if len(x) > 3 else x + 1], ["f32[T]"], [(floats(n),) for n in (0, 4, 3)], fusion)


def test_size_read_inside_a_branch_leaves_it(fusion):
    def function(flag, n):
        (y,) = ops.cond(flag, lambda: [ops.iota(ops.read_size(n, at_least_zero=True))], lambda: [ops.iota(3)])
        return y, ops.reduce("add", y)

    def expected(flag, n):
        return (y := np.arange(n if flag else 3)), y.sum()

    agree(function, expected, ["bool", "i64"], [(True, 5), (False, 9), (True, -2), (True, 70)], fusion)


def test_counted_loop_with_state_items_and_captures(fusion):
    def function(x, n):
        def body(i, state):
            a, b = state
            return [b, a + b * x], [a * ops.cast(ops.sizes(i), F32), x]

        state, items = ops.loop(ops.read_size(n), [x, x * 2], body)
        return state + items

    def expected(x, n):
        a, b, items = x, x * 2, np.zeros((max(n, 0), len(x)), np.float32)
        for i in range(n):
            items[i], a, b = a * i, b, a + b * x
        return a, b, items, np.broadcast_to(x, items.shape)

    agree(function, expected, ["f32[T]", "i64"], [(floats(t), n) for t in (19, 0, 1) for n in (3, 0, -1, 6)], fusion)


def test_while_loop_whose_state_grows(fusion):
    def function(x, limit):
        def body(i, state):
            longer = ops.concat([state[1], state[1] + 1], 0)
            return [ops.sizes(longer.shape[0]) < limit, longer], [ops.reduce("add", longer)]

        state, items = ops.loop(None, [limit > 0, x], body, conditional=True)
        return state[1], items[0]

    def expected(x, limit):
        sums, going = [], limit > 0
        while going:
            x = np.concatenate([x, x + 1])
            sums.append(x.sum())
            going = len(x) < limit
        return x, np.array(sums, np.float32)

    agree(function, expected, ["f32[T]", "i64"], [(floats(t), n) for t in (1, 3) for n in (100, 0, 1, 5000)], fusion)


def test_states_that_exchange_their_sizes(fusion):
    def function(x, y, n):
        return ops.loop(ops.read_size(n), [x, y], lambda i, state: ([state[1], state[0] + 1], []))[0]

    def expected(x, y, n):
        for _ in range(n):
            x, y = y, x + 1
        return x, y

    agree(function, expected, ["f32[A]", "f32[B]", "i64"], [(floats(2), floats(90), n) for n in range(4)], fusion)


def test_nested_loops_and_a_branch(fusion):
    def function(x):
        def outer(i, state):
            def inner(j, total):
                row = ops.gather(x, [ops.sizes(j)])
                return ops.cond(ops.reduce("add", row) > 0, lambda: [total[0] + row], lambda: [total[0] * 0.5]), []

            (total,), _ = ops.loop(i + 1, state, inner)
            return [total], [total]

        return ops.loop(x.shape[0], [ops.full((3,), 0, F32)], outer)[1]

    def expected(x):
        total, rows = np.zeros(3, np.float32), np.zeros_like(x)
        for i in range(len(x)):
            for row in x[: i + 1]:
                total = total + row if row.sum() > 0 else total * 0.5
            rows[i] = total
        return [rows]

    agree(function, expected, ["f32[T,3]"], [(floats(t, 3),) for t in (5, 0, 1, 8)], fusion)


def test_loop_inside_a_branch_inside_a_loop_gives_its_result_straight_on(fusion):
    def function(x, n):
        def outer(i, state):
            def doubling():
                last, items = ops.loop(3, state, lambda j, s: ([s[0] * 2], [s[0]]))
                return last + items

            y, rows = ops.cond(ops.sizes(i % 2, BOOL), doubling, lambda: [state[0] + 1, ops.stack(state * 3, 0)])
            return [y], [rows]

        state, items = ops.loop(ops.read_size(n), [x], outer)
        return state + items

    def expected(x, n):
        rows = np.zeros((n, 3, len(x)), np.float32)
        for i in range(n):
            rows[i], x = ([x, x * 2, x * 4], x * 8) if i % 2 else ([x] * 3, x + 1)
        return x, rows

    agree(function, expected, ["f32[T]", "i64"], [(floats(5), n) for n in (4, 0, 1, 5)], fusion)


def test_unchanged_state_and_a_result_that_nothing_reads(fusion):
    def function(x, n):
        state, _ = ops.loop(ops.read_size(n), [x, x, ops.constant(0, I64)], lambda i, s: ([s[0], -s[1], s[2] + 2], [x]))
        return state[0], state[2]

    agree(function, lambda x, n: (x, np.int64(2 * n)), ["f32[T]", "i64"], [(floats(4), n) for n in (0, 1, 4)], fusion)


def test_bad_index_inside_a_loop_is_refused(fusion):
    def function(x, n):
        return ops.loop(ops.read_size(n), [], lambda i, _: ([], [ops.gather(x, [ops.sizes(i)])]))[1]

    program = planish.compile(Built(function, ["f32[T]", "i64"]), fusion=fusion)
    with pytest.raises(planish.PlanishError, match="index 3 is out of range"):
        program(floats(3), 4)
    assert_close(program(floats(3), 2), floats(3)[:2])
