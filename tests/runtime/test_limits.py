"""One program under many threads, in a forked child, under Ctrl-C, and with sizes that cannot be had."""

import multiprocessing
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import needs
from support.graphs import Built, assert_close, random_feeds, weights

import planish
from planish import operators as ops
from planish.base.dtypes import F32

forks = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


@pytest.fixture(scope="module")
def program():
    """It uses the pool, the arena, scratch memory, a loop, and an output whose size comes from data."""

    def function(x):
        def body(i, state):
            return [ops.softmax(ops.matmul(state[0], weights(64, 64))) + state[0]], []

        (y,), _ = ops.loop(2, [x], body)
        positive = ops.reduce("add", ops.cast(ops.narrow(x, 1, 0, 1) > 0, F32))
        return y, ops.narrow(y, 0, 0, ops.read_size(positive))

    return planish.compile(Built(function, ["f32[T,64]"]), threads=2)


@pytest.fixture(scope="module")
def calls(program):
    feeds = [random_feeds(program, {"T": length}, seed=length) for length in (0, 1, 7, 33, 200, 400, 513, 900)]
    return [(each, program.run(each)) for each in feeds]


def repeats_exactly(program, calls):
    return all(np.array_equal(got, want[name]) for feeds, want in calls for name, got in program.run(feeds).items())


def test_eight_threads_give_the_values_of_one(program, calls):
    start = threading.Barrier(8)

    def work(number):
        start.wait()
        return repeats_exactly(program, (calls[number:] + calls[:number]) * 4)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


def test_threads_share_first_use_recompiling_and_errors():
    fresh, start = planish.compile(Built(lambda x, y: x + y, ["f32[A]", "f32[B]"])), threading.Barrier(8)

    def work(number):
        x, y = np.arange(5, dtype=np.float32), np.full((5, 1, 3)[number % 3], number, np.float32)
        start.wait()
        for _ in range(20):
            if len(y) == 3:
                with pytest.raises(planish.PlanishError, match="cannot broadcast"):
                    fresh(x, y)
            else:
                assert_close(fresh(x, y), x + y)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def succeeds_in_a_child(check):
    def main():
        assert check()

    child = multiprocessing.get_context("fork").Process(target=main, daemon=True)
    child.start()
    child.join(120)
    child.kill()
    return child.exitcode == 0


@forks
@needs.posix("fork")
def test_a_forked_child_gives_the_same_values(program, calls):
    assert succeeds_in_a_child(lambda: repeats_exactly(program, calls))
    assert repeats_exactly(program, calls)


@forks
@needs.posix("fork")
def test_a_child_forked_in_the_middle_of_a_call_works(program, calls):
    stop = threading.Event()

    def keep_busy():
        while not stop.is_set():
            program.run(calls[-1][0])

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        try:
            assert all(succeeds_in_a_child(lambda: repeats_exactly(program, calls)) for _ in range(3))
        finally:
            stop.set()
        busy.result()


@pytest.mark.parametrize("target", ["cpu", "reference"])
@pytest.mark.parametrize("nested", [False, True])
def test_ctrl_c_stops_a_long_loop_and_the_program_stays_usable(target, nested):
    def function(x, n):
        def count(state):
            return ops.loop(ops.read_size(n), state, lambda i, state: ([state[0] + 1], []))[0]

        return ops.loop(1, [x], lambda i, state: (count(state), []))[0] if nested else count([x])

    counting = planish.compile(Built(function, ["i64", "i64"]), target=target)
    assert counting(0, 3) == 3
    # Python drops an interrupt that lands in a finaliser or in a callback of the garbage collector, so press again.
    presses = [threading.Timer(seconds, signal.raise_signal, (signal.SIGINT,)) for seconds in (0.3, 10, 20, 40)]
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        with pytest.raises(KeyboardInterrupt):
            for press in presses:
                press.start()
            counting(0, 2**62)
    finally:
        for press in presses:
            press.cancel()
        signal.signal(signal.SIGINT, handler)
    assert counting(1, 4) == 5


def test_a_loop_that_pauses_for_signals_loses_no_iteration():
    model = Built(lambda x, n: ops.loop(ops.read_size(n), [x], lambda i, s: ([s[0] + i], []))[0], ["i64", "i64"])
    assert planish.compile(model)(0, 4_000_000) == 4_000_000 * 3_999_999 // 2


def _returned(x, n):
    return ops.broadcast_to(x, ops.read_shape(n))


def _inner(x, n):
    return ops.narrow(ops.narrow(ops.cumulate("add", _returned(x, n), 1), 0, 0, 1), 1, 1, 1) / 2


def _stacked(x, n):
    trips, width = ops.read_shape(n)
    return ops.loop(trips, [], lambda i, _: ([], [ops.broadcast_to(x, [width])]))[1]


@pytest.mark.parametrize("target", ["cpu", "reference"])
@pytest.mark.parametrize("function", [_returned, _inner, _stacked])
def test_sizes_beyond_memory_or_64_bits_are_refused(function, target):
    sized = planish.compile(Built(function, ["f32", "i64[2]"]), target=target)
    for shape in ([2**25, 2**25], [2**31, 2**31], [2**32, 2**32], [2**62, 4], [2**63 - 1, 2**63 - 1]):
        with pytest.raises(planish.PlanishError, match=r"fit in memory|overflows 64 bits"):
            sized(1.0, shape)
    assert (sized(1.0, [2, 2]) == 1).all()


def test_an_output_beyond_memory_is_refused_before_anything_runs():
    outer = planish.compile(Built(lambda x: ops.einsum("i,j,k->ijk", x, x, x), ["f32[T]"]))
    for length in (100_000, 3_000_000):
        with pytest.raises(planish.PlanishError, match=r"fit in memory|overflows 64 bits"):
            outer(np.zeros(length, np.float32))


def test_a_fixed_size_beyond_64_bits_is_refused():
    with pytest.raises(planish.PlanishError):
        planish.compile(Built(lambda x: ops.broadcast_to(x, [2**40, 2**40]) + 1, ["f32"]))(1.0)


@pytest.mark.parametrize("fusion", ["none", "full"])
def test_no_pass_recurses_on_the_depth_of_the_graph(fusion):
    def function(x):
        for number in range(1500):
            with ops.source_operation(f"step{number}", "Step"):
                x = ops.transpose(x) if number % 3 else x + 1
        return x

    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    assert_close(planish.compile(Built(function, ["i32[2,T]"]), fusion=fusion)(x), x + 500)


def test_a_compile_leaves_pythons_switch_interval_as_it_was():
    before = sys.getswitchinterval()
    planish.compile(Built(lambda x: x + 1, ["f32[3]"]))
    assert sys.getswitchinterval() == before > 0.001
