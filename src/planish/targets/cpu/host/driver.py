"""The native function that steps through a host program's table, so that one call runs a whole model."""

from collections.abc import Callable
from functools import partial

from planish.base.dtypes import I32, I64, U8
from planish.codegen.builder import Builder
from planish.ir.kernel import POINTER, Function, Reg
from planish.runtime.cpu.abi import ALIGNMENT, ENTRY, SCRATCH_SLOT, Cell, Op, Record, Status
from planish.system.posix import HUGE_PAGE
from planish.targets.cpu.host.pool import share_out
from planish.targets.cpu.machine.processor import Processor
from planish.targets.cpu.machine.triples import c_library

_PAUSE_NANOSECONDS = 100_000_000


class _Frame:
    """An array of i64 cells. Indexing it emits a load or a store."""

    def __init__(self, b: Builder, address: Reg) -> None:
        self.b = b
        self.address = address

    def __getitem__(self, cell: int | Reg) -> Reg:
        return self.b.load(self.address, cell if isinstance(cell, Reg) else int(cell), I64, changing=True)

    def __setitem__(self, cell: int | Reg, value: int | Reg) -> None:
        self.b.store(self.address, cell if isinstance(cell, Reg) else int(cell), self.b.coerce(value, I64))

    def pointer(self, cell: int | Reg) -> Reg:
        return self.b.cast(self[cell], POINTER)


def _grow(cpu: Processor) -> Function:
    """function(frame, slot, bytes, keep) gives a slot more memory, and gives 0 if there is none."""
    b = Builder("planish_grow", [POINTER, I64, I64, I64], I64)
    libc = c_library(cpu.triple)
    frame = _Frame(b, b.parameters[0])
    slot, needed, keep = b.parameters[1:]
    old = frame.pointer(slot)
    held = frame[slot + 1]
    available = frame[Cell.MEMORY_LEFT] + held
    frame[Cell.FAILED_EXTENT] = needed
    with b.when(needed > available):
        b.finish(0)
    with b.when(frame[Cell.ALLOCATOR].differs(0)):
        b.finish(b.call(frame.pointer(Cell.ALLOCATOR), b.address(frame.address, slot, I64), needed, keep, returns=I64))
    # A slot that grows again is likely to go on growing, as a cache of past tokens does.
    size = b.op("max", needed, b.op("min", held + (held >> 1), available))
    is_huge = size >= HUGE_PAGE
    with b.when(keep.equals(0)):
        b.call(libc.free, old)
        frame[slot] = 0
        frame[slot + 1] = 0
        frame[Cell.MEMORY_LEFT] = available
    place = b.array(POINTER, 1)
    alignment = b.select(is_huge, HUGE_PAGE, b.constant(ALIGNMENT))
    error = b.call(libc.allocate_aligned, place, alignment, size, returns=I32)
    with b.when(error.differs(0)):
        b.finish(0)
    new = b.load(place, 0, POINTER, changing=True)
    if libc.huge_page_advice is not None:
        with b.when(is_huge):
            b.call(libc.advise, new, size & -HUGE_PAGE, b.constant(libc.huge_page_advice, I32), returns=I32)
    with b.when(keep.differs(0)):
        b.call(libc.copy, new, old, held, returns=POINTER)
        b.call(libc.free, old)
    address = b.cast(new, I64)
    left = available - size
    frame[slot] = address
    frame[slot + 1] = size
    frame[Cell.MEMORY_LEFT] = left
    b.finish(1)
    return b.function


def driver(cpu: Processor) -> Function:
    """function(frame, table, first instruction) gives a `Status`."""
    return _Driver(cpu).b.function


class _Driver:
    def __init__(self, cpu: Processor) -> None:
        b = Builder(ENTRY, [POINTER, POINTER, I64], I64)
        self.b = b
        self.cpu = cpu
        self.libc = c_library(cpu.triple)
        self.frame = _Frame(b, b.parameters[0])
        self.table = b.parameters[1]
        self.next = b.variable(b.parameters[2])
        self.deadline = b.variable(0, I64)
        with b.forever():
            self.at = self.next.get()
            self.next.set(self.at + 1)
            op, *operands = (self.word(self.at * 4 + i) for i in range(4))
            self.dispatch(op, list(Op), operands)

    def word(self, position: Reg) -> Reg:
        return self.b.cast(self.b.load(self.table, position, I32), I64)

    def dispatch(self, op: Reg, choices: list[Op], operands: list[Reg]) -> None:
        """A binary search for the instruction's code."""
        if len(choices) == 1:
            return self.execute(choices[0], *operands)
        half = len(choices) // 2
        with self.b.when(op < int(choices[half])) as statement:
            self.dispatch(op, choices[:half], operands)
        with self.b.otherwise(statement):
            self.dispatch(op, choices[half:], operands)

    def stop_if(self, condition: Reg, status: Status, at: Reg | None = None) -> None:
        with self.b.when(condition, rare=True):
            self.frame[Cell.STOPPED_AT] = self.at if at is None else at
            self.b.finish(int(status))

    def now(self) -> Reg:
        """In nanoseconds."""
        b = self.b
        time = b.array(I64, 2)
        b.call(self.libc.read_clock, b.constant(self.libc.monotonic_clock, I32), time, returns=I32)
        return b.load(time, 0, I64, changing=True) * 10**9 + b.load(time, 1, I64, changing=True)

    def execute(self, op: Op, x: Reg, y: Reg, z: Reg) -> None:
        b = self.b
        frame = self.frame
        if op <= Op.MAXIMUM:
            frame[x] = self.calculate(op, frame[y], frame[z])
        elif op is Op.LAUNCH:
            self.launch(x)
        elif op in (Op.ALLOCATE, Op.EXTEND):
            frame[x] = self.reserve(y, frame[z], keep=op is Op.EXTEND)
        elif op is Op.MOVE:
            frame[x] = frame[y]
        elif op in (Op.LOAD, Op.LOAD_FLAG):
            frame[x] = b.cast(b.load(frame.pointer(y), 0, I64 if op is Op.LOAD else U8, changing=True), I64)
        elif op is Op.COPY:
            b.call(self.libc.copy, frame.pointer(x), frame.pointer(y), frame[z], returns=POINTER)
        elif op is Op.CHECK:
            self.stop_if(frame[x] < 0, Status.REFUSED)
        elif op is Op.JUMP_UNLESS:
            self.next.set(b.select(frame[x] > 0, self.next.get(), y))
        elif op is Op.REPEAT:
            self.next.set(y)
            now = self.now()
            self.deadline.set(b.select(self.deadline.get().equals(0), now + _PAUSE_NANOSECONDS, self.deadline.get()))
            self.stop_if(now > self.deadline.get(), Status.PAUSED, y)
        else:
            b.finish(int(Status.DONE))

    def calculate(self, op: Op, left: Reg, right: Reg) -> Reg:
        b = self.b
        if op in (Op.DIVIDE, Op.MODULO):
            dividend = b.name(left, None)
            divisor = b.name(right, None)
            return b.size(dividend // divisor if op is Op.DIVIDE else dividend % divisor)
        name = op.name[:3].lower()
        if op in (Op.ADD, Op.MULTIPLY):
            self.stop_if(b.op("overflows", left, right, operation=name), Status.OVERFLOW)
        return b.op(name, left, right)

    def reserve(self, slot: Reg, size: Reg, *, keep: bool = False) -> Reg:
        """The address of a slot, grown to this size if need be."""
        b = self.b
        frame = self.frame
        with b.when((size > frame[slot + 1]) | frame[Cell.ALLOCATOR].differs(0), rare=True):
            grow = b.routine("planish_grow", partial(_grow, self.cpu))
            self.stop_if(b.call(grow, frame.address, slot, size, int(keep), returns=I64).equals(0), Status.NO_MEMORY)
        return frame[slot]

    def launch(self, record: Reg) -> None:
        b = self.b
        frame = self.frame
        fields = (Record.KERNEL, Record.TASKS, Record.WORKERS, Record.SCRATCH_BYTES)
        kernel, tasks, workers, scratch_bytes = (frame[self.word(record + int(field))] for field in fields)
        arguments = b.address(self.table, record + int(Record.ARGUMENTS), I32)
        scratch = self.reserve(b.constant(int(SCRATCH_SLOT)), self.calculate(Op.MULTIPLY, workers, scratch_bytes))
        started = b.variable(0, I64)
        shared = b.variable(0, I64)
        self.if_timed(lambda: started.set(self.now()))
        with b.when(workers > 1):
            job = kernel, b.cast(frame.address, I64), b.cast(arguments, I64), tasks, workers, scratch, scratch_bytes
            routine = b.routine("planish_share_out", partial(share_out, self.cpu))
            shared.set(b.call(routine, frame.pointer(Cell.POOL), *job, returns=I64))
        with b.when(shared.get().equals(0)), b.loop(b.name(tasks)) as task:
            b.call(b.cast(kernel, POINTER), frame.address, arguments, task, task - 1, b.cast(scratch, POINTER))
            b.leave_if(frame[Cell.FAILED_CHECK].differs(0))  # the next task may count on what this one left undone

        def record_time() -> None:
            times = _Frame(b, frame.pointer(Cell.TIMES))
            first = self.word(record + int(Record.NUMBER)) * 2
            nanoseconds = times[first] + self.now() - started.get()
            calls = times[first + 1] + 1
            times[first] = nanoseconds
            times[first + 1] = calls

        self.if_timed(record_time)
        self.stop_if(frame[Cell.FAILED_CHECK].differs(0), Status.BAD_INDEX)

    def if_timed(self, build: Callable[[], None]) -> None:
        with self.b.when(self.frame[Cell.TIMES].differs(0), rare=True):
            build()
