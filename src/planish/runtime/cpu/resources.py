"""What the native code of this process may use: cores, memory, and thread pools."""

from functools import cache

from planish.base.dtypes import Array
from planish.base.errors import InputError
from planish.runtime.cpu.abi import MAX_THREADS, POOL_BYTES
from planish.system import HOST
from planish.system.forks import in_forked_children
from planish.system.memory import allocate_zeros, keep_forever


def available_cores() -> int:
    return min(HOST.cores(), MAX_THREADS)


def check_threads(threads: object) -> None:
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise InputError(f"threads must be a whole number of at least 1, not {threads!r}")


@cache
def total_memory() -> int:
    return HOST.memory_bytes()


def new_pool() -> int:
    """The address of the state of a thread pool, which lasts as long as the process."""
    pool = allocate_zeros(POOL_BYTES)
    _pools.append(pool)
    return pool.ctypes.data


def _forget_workers() -> None:
    """A forked child has no workers, so it starts its own."""
    for pool in _pools:
        pool.fill(0)


_pools: list[Array] = []
keep_forever(_pools)
in_forked_children(_forget_workers)
