"""What a trace cannot see by itself: sizes of 0 and 1, later changes to the module, state and seeds."""

import gc
import os
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.torch_peer import Calls, agree, assert_same, normal, torch

import planish
from planish.frontends.torch import modules
from planish.frontends.torch.backend import backend

nn = torch.nn


class Holder(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body
        self.weight = nn.Parameter(normal(4))
        self.register_buffer("total", torch.zeros(4))
        self.count = 0
        self.table = None
        self.eval()

    def forward(self, x):
        return self.body(self, x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.shape[0] == 1 else x - x.sum(0),
        lambda x: x.sum(0) if x.numel() else x.new_full((4,), -1.0),
        lambda x: x.squeeze() + x[:2].shape[0],
    ],
    ids=["one", "zero", "squeeze and slice"],
)
def test_sizes_0_and_1_take_their_own_path(function):
    agree(Calls(function), ["f32[N,4]"], [normal(5, 4)], [normal(1, 4)], [normal(0, 4)])


def test_a_retrace_sees_the_module_as_it_was():
    tables = {"bias": torch.ones(4)}
    model = Holder(lambda self, x: x * self.weight + self.count + tables["bias"] if len(x) < 9 else x)
    program = planish.compile(model, inputs=["f32[N,4]"])
    model.weight.data.fill_(7)
    model.count = 5
    tables["bias"].fill_(3)
    assert_same(program(normal(3, 4)), normal(3, 4) * normal(4) + 1)
    tables["bias"] = torch.zeros(4)
    with pytest.raises(planish.PlanishError, match=r"tables\['bias'\].* has changed"):
        program(normal(2, 4))


def test_a_retrace_serves_all_the_sizes_that_take_its_path(monkeypatch):
    builds, build = [], modules.Exported.run
    monkeypatch.setattr(modules.Exported, "run", lambda *arguments: builds.append(1) or build(*arguments))
    model = Calls(lambda x, y: x[:, ::2] + y if x.shape[1] > 100 else x - y)
    agree(model, ["f32[B,T]", "f32[B,1]"], *([normal(3, length), normal(3, 1)] for length in (101, 7, 150, 100, 333)))
    assert len(builds) == 2


def test_retraces_share_the_weights_and_are_dropped(monkeypatch):
    traces, places = [], set()

    class Noted(modules.Exported):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            traces.append(weakref.ref(self))
            places.add(self._weights["model.weight"].ctypes.data)

    monkeypatch.setattr(modules, "Exported", Noted)
    model = Holder(lambda self, x: x * self.weight * len(x))
    program = agree(model, ["f32[N,4]"], *([normal(rows, 4)] for rows in (2, 3, 4)))
    gc.collect()
    assert [trace() is not None for trace in traces] == [True, False, False, False, False]  # one tried to keep N
    assert len(places) == 1 and program.report


def assign(self, x):
    self.total = self.total + x
    return self.total * 2


def count(self, x):
    self.count += 1
    return x * self.count


def keep_the_first(self, x):
    if self.table is None:
        self.table = x * 2
    return x + self.table


@pytest.mark.parametrize("body", [assign, count, keep_the_first, lambda self, x: self.total.add_(x) * 2])
def test_state_is_refused(body):
    model = Holder(body)
    with pytest.raises(planish.PlanishError, match="keeps no state"):
        planish.compile(model, inputs=["f32[4]"])
    assert not model.total.any() and model.count == 0 and model.table is None


def test_state_outside_the_module_is_refused_and_left_as_it_was():
    totals = {"sum": torch.zeros(4)}

    def accumulate(x):
        totals["sum"] = totals["sum"] + x
        return totals["sum"]

    with pytest.raises(planish.PlanishError, match=r"totals\['sum'\].*keeps no state"):
        planish.compile(Calls(accumulate), inputs=["f32[4]"])
    assert totals["sum"].tolist() == [0] * 4


def test_a_cached_table_is_no_state():
    def body(self, x):
        if self.table is None:
            self.table = torch.arange(4.0)
        self.total = x * self.table
        return self.total + 1

    agree(Holder(body), ["f32[4]"], [normal(4)], [-normal(4)])


@pytest.mark.parametrize("route", ["backend", "module"])
def test_manual_seed_repeats_the_random_numbers(route):
    model, x = Calls(lambda x: x + torch.randn_like(x)), torch.zeros(64)
    noisy = torch.compile(model, backend=backend) if route == "backend" else planish.compile(model, inputs=[x])

    def two_draws(seed):
        torch.manual_seed(seed)
        return torch.stack([noisy(x), noisy(x)])

    first = two_draws(1)
    assert torch.equal(two_draws(1), first)
    assert not torch.equal(first[0], first[1]) and not torch.equal(two_draws(2), first)


def test_threads_compile_at_once():
    together = threading.Barrier(3)

    def compile_one(width):
        together.wait()
        agree(nn.Linear(4, width), ["f32[N,4]"], [normal(3, 4)])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(compile_one, (2, 3, 4)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_child_forked_during_a_trace_can_compile():
    is_tracing = threading.Event()

    def slow(x):
        is_tracing.set()
        time.sleep(0.2)
        return -x

    with ThreadPoolExecutor(1) as pool:
        compiling = pool.submit(planish.compile, Calls(slow), inputs=["f32[2]"], threads=1)
        assert is_tracing.wait(120)
        if not (child := os.fork()):
            status = 1
            try:
                signal.alarm(120)
                agree(Calls(lambda x: x + 1), [normal(2)], threads=1)
                status = 0
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        assert_same(compiling.result()(normal(2)), -normal(2))
