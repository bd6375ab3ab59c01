"""What a caller may rely on: whose the results are, threads, and forks."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import needs
from support.text_onnx import layer, layer_feeds, parsed, two_lengths

import planish

LARGE = 50_000


@pytest.fixture(scope="module")
def negate():
    return planish.compile(parsed("g (float[N] x) => (float[N] y) { y = Neg(x) }"))


def test_large_results_are_aligned_and_their_memory_is_used_again(negate):
    addresses = set()
    for _ in range(10):
        result = negate(np.ones(LARGE, np.float32))
        addresses.add(result.ctypes.data)
    assert len(addresses) == 2 and not any(address % 64 for address in addresses)
    assert result.flags.writeable and result.flags.c_contiguous


@pytest.mark.parametrize("keep", [lambda y: y, lambda y: y[5:].reshape(-1, 5).T, memoryview, np.from_dlpack])
def test_no_call_changes_what_is_still_held(negate, keep):
    held = [keep(negate(np.full(LARGE, number, np.float32))) for number in range(6)]
    assert [np.unique(part).tolist() for part in held] == [[-number] for number in range(6)]


def test_a_result_may_be_fed_back_as_it_grows(negate):
    x = np.ones(LARGE, np.float32)
    for step in range(1, 9):
        x = negate(negate(negate(np.resize(x, LARGE + 3000 * step))))
        assert x.shape == (LARGE + 3000 * step,) and (x == (-1) ** step).all()


def test_threads_share_one_program():
    program = planish.compile(layer(width=512), threads=2)
    feeds = [layer_feeds(rows) for rows in (1, 7, 300, 1000)] * 20
    wanted = [program(**each) for each in feeds]
    with ThreadPoolExecutor(8) as pool:
        for found, want in zip(pool.map(lambda each: program(**each), feeds), wanted):
            np.testing.assert_array_equal(found, want)


@needs.posix("fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_it_too():
    program, feeds = planish.compile(layer(width=512), threads=2), layer_feeds(1000)
    wanted = program(**feeds)
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            os._exit(int(not np.array_equal(program(**feeds), wanted)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_size_that_turns_out_to_be_one(compilations):
    program = planish.compile(two_lengths())
    for a, b in [(3, 3), (1, 4), (5, 1), (2, 2)]:
        assert program(np.ones(a, np.float32), np.ones(b, np.float32)).tolist() == [2] * max(a, b)
    assert len(compilations) == 2
    with pytest.raises(planish.PlanishError, match="cannot broadcast"):
        program(np.ones(2, np.float32), np.ones(3, np.float32))


def test_a_wrong_guess_of_rank_costs_only_the_calls_that_break_it(compilations):
    program = planish.compile(parsed("g (float[1,T] x) => (float[T] y) { y = Squeeze(x) }"))
    assert [program(np.ones((1, size), np.float32)).shape for size in (5, 1)] == [(5,), ()]
    compilations.clear()
    assert [program(np.ones((1, size), np.float32)).shape for size in (7, 1)] == [(7,), ()]
    assert not compilations
