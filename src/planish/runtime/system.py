"""What this process may use: cores, memory, and the one thread pool."""

import math
import os
from functools import cache
from pathlib import Path

from planish.base.memory import allocate_zeros
from planish.runtime.abi import MAX_THREADS, POOL_BYTES


def _limit(*names: str) -> list[int]:
    """The numbers in the first of these control-group files that exists; none if there is no limit."""
    for name in names:
        try:
            return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
        except OSError:
            continue
        except ValueError:
            break
    return []


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _limit("cpu.max") or _limit("cpu/cpu.cfs_quota_us") + _limit("cpu/cpu.cfs_period_us")
    if len(quota) == 2 and quota[0] > 0:
        cores = min(cores, math.ceil(quota[0] / quota[1]))
    return min(cores, MAX_THREADS)


@cache
def total_memory() -> int:
    return min(
        [
            os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
            *_limit("memory.max", "memory/memory.limit_in_bytes"),
        ]
    )


_pool = allocate_zeros(POOL_BYTES)
POOL_ADDRESS = _pool.ctypes.data
os.register_at_fork(after_in_child=lambda: _pool.fill(0))  # a child has no workers, so it starts its own
