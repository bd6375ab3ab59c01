"""What this process may use: cores, memory, and thread pools."""

import math
import os
from functools import cache
from pathlib import Path

from planish.base.dtypes import Array
from planish.base.errors import InputError
from planish.base.memory import allocate_zeros, keep_forever
from planish.base.processes import in_forked_children
from planish.runtime.cpu.abi import MAX_THREADS, POOL_BYTES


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


def cache_sizes() -> list[str]:
    """As the system words them."""
    return [path.read_text() for path in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"))]


def check_threads(threads: object) -> None:
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise InputError(f"threads must be a whole number of at least 1, not {threads!r}")


@cache
def total_memory() -> int:
    return min(
        [
            os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
            *_limit("memory.max", "memory/memory.limit_in_bytes"),
        ]
    )


def new_pool() -> int:
    """The address of the state of a thread pool, which lasts as long as the process."""
    _pools.append(pool := allocate_zeros(POOL_BYTES))
    return pool.ctypes.data


def _forget_workers() -> None:
    """A forked child has no workers, so it starts its own."""
    for pool in _pools:
        pool.fill(0)


_pools: list[Array] = []
keep_forever(_pools)
in_forked_children(_forget_workers)
