"""The native thread pool, one for the process. Its state is a block of memory that starts out as zeros.

The caller publishes a job, works on it too, closes it, and waits only for the workers that joined. So a worker
that is asleep or descheduled stalls nobody. Each thread has its own range of tasks, and then helps with the others'.
"""

from enum import IntEnum
from functools import partial

from planish.base.dtypes import I32, I64, U8
from planish.codegen.builder import Builder
from planish.ir.kernel import POINTER, Function, Reg
from planish.runtime.cpu.abi import Cell
from planish.targets.cpu.machine.processor import Processor
from planish.targets.cpu.machine.triples import c_library

_SPINS = 1 << 14  # about half a millisecond: longer than the gaps between launches, and short for an idle core
_LINE = 16  # cells: what different threads write stays two cache lines apart


class _At(IntEnum):
    OWNED = 0
    STARTED = 1
    STATE = _LINE  # twice the number of jobs so far, less one while a job is open
    KERNEL, FRAME, ARGUMENTS, TASKS, WORKERS, SCRATCH, SCRATCH_BYTES = range(_LINE + 1, _LINE + 8)
    JOINED = 2 * _LINE
    SLEEPING = 3 * _LINE
    NUMBERED = 3 * _LINE + 1
    MUTEX = 4 * _LINE
    WAKE = 5 * _LINE
    RANGES = 6 * _LINE


_JOB = (_At.KERNEL, _At.FRAME, _At.ARGUMENTS, _At.TASKS, _At.WORKERS, _At.SCRATCH, _At.SCRATCH_BYTES)
_RANGE = 8  # cells for each thread: its next task, and the end of its range


class _Pool:
    def __init__(self, b: Builder, address: Reg, cpu: Processor) -> None:
        self.b = b
        self.address = address
        self.cpu = cpu
        self.libc = c_library(cpu.triple)

    def cell(self, at: int | Reg) -> Reg:
        return self.b.address(self.address, at if isinstance(at, Reg) else int(at), I64)

    def get(self, at: int | Reg) -> Reg:
        return self.b.load(self.cell(at), 0, I64, changing=True)

    def atomic(self, op: str, at: int | Reg, *values: int | Reg) -> Reg:
        operands = (self.b.coerce(value, I64) for value in values)
        return self.b.effect(
            "atomic", self.cell(at), *operands, operation=op, result=None if op == "store" else (I64, 1)
        )

    def call(self, function: str, *arguments: Reg) -> Reg:
        """Calls one of the system's functions for threads, which gives 0 or an error."""
        return self.b.call(function, *arguments, returns=I32)

    def relax(self) -> None:
        intrinsic, arguments = self.cpu.family.spin_hint
        self.b.call(intrinsic, *(self.b.constant(argument, I32) for argument in arguments))

    def work(self, thread: Reg) -> None:
        """Runs tasks of the open job until none is left: this thread's own range first, and then the others'."""
        b = self.b
        kernel, frame, arguments, _, workers, scratch, scratch_bytes = map(self.get, _JOB)
        own = b.cast(scratch + thread * scratch_bytes, POINTER)
        previous = b.variable(-1, I64)
        with b.loop(b.name(workers)) as turn:
            claims = b.op("rem", thread + turn, workers) * _RANGE + int(_At.RANGES)
            with b.forever():
                task = self.atomic("add", claims, 1)
                failed = b.load(b.cast(frame, POINTER), int(Cell.FAILED_CHECK), I64, changing=True)
                b.leave_if((task >= self.get(claims + 1)) | failed.differs(0))
                b.call(*(b.cast(x, POINTER) for x in (kernel, frame, arguments)), task, previous.get(), own)
                previous.set(task)


def _worker(cpu: Processor) -> Function:
    """A thread's life: it spins for a job, and sleeps if none comes."""
    b = Builder("planish_worker", [POINTER], POINTER)
    pool = _Pool(b, b.parameters[0], cpu)
    thread = pool.atomic("add", _At.NUMBERED, 1) + 1
    seen = b.variable(0, I64)
    idle = b.variable(0, I64)
    with b.forever():
        state = pool.atomic("load", _At.STATE)
        with b.when(state.differs(seen.get()) & (state & 1).equals(1)) as has_job:
            seen.set(state)
            pool.atomic("add", _At.JOINED, 1)
            with b.when(pool.atomic("load", _At.STATE).equals(state)), b.when(thread < pool.get(_At.WORKERS)):
                pool.work(thread)
                idle.set(0)
            pool.atomic("add", _At.JOINED, -1)
        with b.otherwise(has_job):
            pool.relax()
            idle.set(idle.get() + 1)
            with b.when(idle.get() > _SPINS):
                pool.call(pool.libc.lock, pool.cell(_At.MUTEX))
                pool.atomic("add", _At.SLEEPING, 1)
                with b.when(pool.atomic("load", _At.STATE).equals(state)):
                    pool.call(pool.libc.wait, pool.cell(_At.WAKE), pool.cell(_At.MUTEX))
                pool.atomic("add", _At.SLEEPING, -1)
                pool.call(pool.libc.unlock, pool.cell(_At.MUTEX))
                idle.set(0)
    return b.function


def _start_workers(pool: _Pool, wanted: Reg) -> None:
    b = pool.b
    null = b.constant(0, POINTER)
    with b.when(pool.get(_At.STARTED).equals(0)):
        pool.call(pool.libc.init_mutex, pool.cell(_At.MUTEX), null)
        pool.call(pool.libc.init_condition, pool.cell(_At.WAKE), null)
    entry = b.pure("function", POINTER, 1, callee=b.routine("planish_worker", partial(_worker, pool.cpu)))
    with b.forever():
        b.leave_if(pool.get(_At.STARTED) >= wanted)
        # If no thread can be had, those that exist take over its range.
        b.leave_if(pool.call(pool.libc.start_thread, b.array(U8, 16), null, entry, pool.address).differs(0))
        b.store(pool.cell(_At.STARTED), 0, pool.get(_At.STARTED) + 1)


def share_out(cpu: Processor) -> Function:
    """function(pool, *job) runs a job on the pool and gives 1; or gives 0 if another call is using the pool."""
    b = Builder("planish_share_out", [POINTER] + [I64] * len(_JOB), I64)
    pool = _Pool(b, b.parameters[0], cpu)
    job = dict(zip(_JOB, b.parameters[1:]))
    tasks = job[_At.TASKS]
    workers = job[_At.WORKERS]
    with b.when(pool.atomic("swap", _At.OWNED, 1).differs(0)):
        b.finish(0)
    with b.when(pool.get(_At.STARTED) < workers - 1, rare=True):
        _start_workers(pool, workers - 1)
    for at, value in job.items():
        b.store(pool.cell(at), 0, value)
    with b.loop(b.name(workers)) as thread:
        for end in (0, 1):
            b.store(pool.cell(_At.RANGES + end), thread * _RANGE, tasks * (thread + end) / workers)
    pool.atomic("add", _At.STATE, 1)
    with b.when(pool.atomic("load", _At.SLEEPING) > 0, rare=True):
        pool.call(pool.libc.lock, pool.cell(_At.MUTEX))
        pool.call(pool.libc.wake_all, pool.cell(_At.WAKE))
        pool.call(pool.libc.unlock, pool.cell(_At.MUTEX))
    pool.work(b.constant(0))
    pool.atomic("add", _At.STATE, 1)
    with b.forever() as spins:
        b.leave_if(pool.atomic("load", _At.JOINED).equals(0))
        pool.relax()
        with b.when(spins > _SPINS, rare=True):
            pool.call(pool.libc.yield_thread)
    pool.atomic("store", _At.OWNED, 0)
    b.finish(1)
    return b.function
