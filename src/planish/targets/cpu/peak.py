"""Measures what this machine's processor and memory can do."""

import ctypes
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache, partial

import numpy as np

from planish.base.background import Background
from planish.base.dtypes import F32
from planish.codegen.builder import Builder
from planish.ir.kernel import POINTER, Function
from planish.report.profile import Peak
from planish.runtime.cpu.linker import Library
from planish.targets.cpu.machine import llvm
from planish.targets.cpu.machine.processor import this_processor

_STEPS = 1 << 20
_BYTES = 1 << 26  # of each side of the copy, to outgrow the caches
_TRIES = 5


@cache
def cpu_peak(threads: int) -> Peak:
    with ExitStack() as stack:
        workers = [stack.enter_context(closing(Background("planish-peak"))) for _ in range(threads)]
        return Peak(_flops_per_second(workers), _bytes_per_second(workers))


def _flops_per_second(workers: list[Background]) -> float:
    cpu = this_processor()
    lanes = cpu.lanes(F32)
    chains = cpu.registers * 3 // 4
    code = llvm.object_code([_multiply_adds(lanes, chains)], cpu)
    library = Library([code], ["peak"])
    kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["peak"])
    memory = np.zeros((len(workers), lanes * (chains + 1)), np.float32)
    seconds = _fastest(workers, lambda thread: kernel(memory[thread].ctypes.data))
    return 2 * lanes * chains * _STEPS * len(workers) / seconds


def _bytes_per_second(workers: list[Background]) -> float:
    source, target = np.ones((2, len(workers), _BYTES // len(workers)), np.uint8)
    seconds = _fastest(workers, lambda thread: np.copyto(target[thread], source[thread]))
    return (source.nbytes + target.nbytes) / seconds


def _fastest(workers: list[Background], task: Callable[[int], object]) -> float:
    """The least time in which all the workers do the task, each given its own number."""
    times = []
    for _ in range(_TRIES):
        start = time.perf_counter()
        jobs = [worker.submit(partial(task, number)) for number, worker in enumerate(workers)]
        for job in jobs:
            job.result()
        times.append(time.perf_counter() - start)
    return min(times)


def _multiply_adds(lanes: int, chains: int) -> Function:
    """Independent chains, enough to hide the latency of each multiply-add."""
    b = Builder("peak", [POINTER])
    memory = b.parameters[0]
    factor, *starts = (b.load(memory, lanes * n, F32, lanes, changing=True) for n in range(chains + 1))
    sums = [b.variable(start) for start in starts]
    with b.loop(_STEPS):
        for each in sums:
            each.set(b.fma(factor, factor, each.get()))
    for n, each in enumerate(sums):
        b.store(memory, lanes * n, each.get())
    return b.function
