"""Branches and loops that the device decides."""

import numpy as np
import pytest
from support.graphs import Built, assert_close

import planish
from planish import operators as ops
from planish.base.dtypes import F32, I64
from planish.targets.webgpu.queue import WgpuQueue


@pytest.fixture
def reads(gpu, monkeypatch):
    """One entry for each time that the host waits for the device."""
    found, read = [], WgpuQueue.read
    monkeypatch.setattr(WgpuQueue, "read", lambda self, ranges: (found.append(ranges), read(self, ranges))[1])
    return found


@pytest.fixture
def batches(gpu, monkeypatch):
    found, submit = [], WgpuQueue.submit
    monkeypatch.setattr(WgpuQueue, "submit", lambda self, batch: (found.append((self, batch)), submit(self, batch))[1])
    return found


def compiled(function, *types):
    """The program, as a function that also checks each result against the interpreter's."""
    program, reference = (planish.compile(Built(function, types), target=t) for t in ("webgpu", "reference"))

    def call(*arguments):
        feeds = dict(zip(program.inputs, arguments))
        results = list(program.run(feeds).values())
        for got, want in zip(results, reference.run(feeds).values(), strict=True):
            assert_close(got, want)
        return results

    call.program = program
    return call


def ramp(size):
    return np.linspace(-1, 2, size, dtype=np.float32)


@pytest.mark.parametrize("flag", [True, False])
def test_one_predicate_gates_three_nodes_of_different_geometry(flag, reads, batches):
    def function(flag, *xs):
        return ops.cond(flag, lambda: [x * 2 for x in xs], lambda: [-x for x in xs])

    call = compiled(function, "bool", "f32[A]", "f32[B]", "f32[C]")
    call(flag, ramp(10), ramp(700), ramp(5000))
    assert len(reads) == 1  # the outputs
    ((queue, batch),) = batches
    written = [queue.read([(d.indirect, 12)])[0].view(np.int32).tolist() for d in batch if d.indirect]
    own, none = [[1, 1, 1], [3, 1, 1], [20, 1, 1]], [[0, 0, 0]] * 3
    assert written == (own + none if flag else none + own)
    launches = call.program.report.to_dict()["launches"]
    assert [bool(x["condition"]) for x in launches if x["geometry"]["dispatch"] == "indirect"] == [True] * 6


def test_nested_predicates_combine(reads):
    def function(a, b, x):
        def inner():
            (y,) = ops.cond(b, lambda: [x + 1], lambda: [x + 2])
            return [ops.cumulate("add", y, 0)]

        (y,) = ops.cond(a, inner, lambda: ops.cond(b, lambda: [x * 3], lambda: [x * 4]))
        return ops.cond(a, lambda: [y + y], lambda: [y])

    call = compiled(function, "bool", "bool", "f32[9]")
    for a, b in np.ndindex(2, 2):
        call(bool(a), bool(b), ramp(9))
    assert len(reads) == 4


def counting(limit, items=False):
    def function(n, x):
        def body(i, state):
            _, count, a, b = state
            return [count + 1 < n, count + 1, b, a * 0.5 + x], [a] * items

        state, stacked = ops.loop(limit, [n > 0, ops.constant(0, I64), x, -x], body, conditional=True)
        return state[1:] + stacked

    return compiled(function, "i64", "f32[T]")


def test_a_short_loop_is_never_read(reads):
    call = counting(9)
    for n in (0, 1, 2, 5, 8, 9, 20):
        assert call(n, ramp(300))[0] == min(n, 9)
    assert len(reads) == 7


@pytest.mark.parametrize(("n", "chunks"), [(0, 1), (15, 1), (16, 1), (17, 2), (200, 4)])
def test_a_long_loop_is_read_once_a_chunk(n, chunks, reads):
    assert counting(None)(n, ramp(3))[0] == n
    assert len(reads) == chunks + 1


@pytest.mark.parametrize("limit", [7, None])
def test_a_loop_that_stacks_reads_how_often_it_ran(limit, gpu):
    call = counting(limit, items=True)
    for n in (0, 3, 4, 7, 40):
        call(n, ramp(70))


def test_a_loop_and_a_branch_in_a_loop(reads):
    def function(n, x):
        def halve(i, state):
            y = state[1] * 0.5
            return [ops.reduce("max", y) > 1, y], []

        def body(i, state):
            y = state[1] * 3 + 1
            (y,) = ops.cond(
                ops.reduce("max", y) > 9, lambda: ops.loop(6, [n > 0, y], halve, conditional=True)[0][1:], lambda: [y]
            )
            return [ops.sizes(i + 1) < n, y], []

        return ops.loop(8, [n > 0, x], body, conditional=True)[0][1]

    call = compiled(function, "i64", "f32[5]")
    for n in range(7):
        call(n, ramp(5))
    assert len(reads) == 7


def test_a_region_that_does_not_run_raises_nothing(gpu):
    def function(flag, x, n):
        def risky():
            head = ops.narrow(x, 0, 0, ops.read_size(n, at_least_zero=True))
            return [ops.reduce("add", head) + ops.reduce("add", ops.narrow(x, 0, 2, 2)) + ops.gather(x, [n])]

        return ops.cond(flag, risky, lambda: [ops.full((), 7, F32)])

    call = compiled(function, "bool", "f32[T]", "i64")
    call(True, ramp(5), 3)
    for size, n, message in [(2, 1, "cannot take 2"), (5, 9, "cannot take 9"), (5, 5, "index 5 is out of range")]:
        assert call(False, ramp(size), n) == [7]
        with pytest.raises(planish.PlanishError, match=message):
            call.program(True, ramp(size), n)


def test_sizes_that_depend_on_the_predicate_are_read(gpu):
    def function(x, limit):
        def body(i, state):
            longer = ops.concat([state[1], state[1] + 1], 0)
            return [ops.sizes(longer.shape[0]) < limit, longer], [ops.reduce("add", longer)]

        state, items = ops.loop(None, [limit > 0, x], body, conditional=True)
        return *ops.cond(limit > 20, lambda: [state[1]], lambda: [x]), items[0]

    call = compiled(function, "f32[T]", "i64")
    for limit in (0, 1, 500):
        call(ramp(3), limit)
    assert "the host reads the predicate" in str(call.program.report.to_dict()["decisions"])


def test_a_counted_loop_stacks_narrow_items(reads):
    def function(x):
        return ops.loop(5, [x], lambda i, state: ([state[0] - 0.4], [state[0] > 0]))[1]

    compiled(function, "f32[3]")(ramp(3))
    assert len(reads) == 1
