"""Measures what this machine's processor and memory can do."""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import llvmlite.binding as llvm
import numpy as np

from planish.base.dtypes import F32
from planish.ir.kernel import POINTER, Function
from planish.kernels.builder import Builder
from planish.report.profile import Peak
from planish.targets.cpu import codegen
from planish.targets.cpu.processor import this_processor

_STEPS = 1 << 20
_BYTES = 1 << 26  # of each side of the copy, to outgrow the caches
_TRIES = 5


@cache
def cpu_peak(threads: int) -> Peak:
    with ThreadPoolExecutor(threads) as pool:

        def fastest(task: Callable[[int], object]) -> float:
            times = []
            for _ in range(_TRIES):
                start = time.perf_counter()
                list(pool.map(task, range(threads)))
                times.append(time.perf_counter() - start)
            return min(times)

        cpu = this_processor()
        lanes, chains = cpu.lanes(F32), cpu.registers * 3 // 4
        code = codegen.object_code([_multiply_adds(lanes, chains)], cpu)
        engine = llvm.create_lljit_compiler(use_jit_link=True)
        library = llvm.JITLibraryBuilder().add_object_img(code).export_symbol("peak").link(engine, "peak")
        kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["peak"])
        memory = np.zeros((threads, lanes * (chains + 1)), np.float32)
        flops = 2 * lanes * chains * _STEPS * threads / fastest(lambda thread: kernel(memory[thread].ctypes.data))
        source, target = np.ones((2, threads, _BYTES // threads), np.uint8)
        return Peak(flops, 2 * source.nbytes / fastest(lambda thread: np.copyto(target[thread], source[thread])))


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
