"""What the compiler, the native host and Python agree on.

A call works on a *frame*: an array of i64 cells that holds sizes, addresses and constants. The host program is a
table of i32: four for each instruction (an `Op` and three operands, which name cells unless noted), followed by
the records of the launches.

A saved program carries its own driver, so `Op` and `Record` may change. What Python relies on may not: `ENTRY`,
`Status`, and the cells before `SLOTS`. A new cell goes just before `SLOTS`, and must mean nothing while it is 0.
"""

from enum import IntEnum

ENTRY = "planish_run"  # status = planish_run(frame, table, first instruction)
ALIGNMENT = 64
POOL_BYTES = 1 << 17
MAX_THREADS = 1024


class Cell(IntEnum):
    """The first cells of every frame."""

    STOPPED_AT = 0  # the instruction that failed, or that a paused call goes on with
    FAILED_CHECK = 1  # one more than the number of the kernel's index check that failed, or 0
    FAILED_INDEX = 2
    FAILED_EXTENT = 3  # or the bytes that could not be had
    THREADS = 4
    SEED = 5
    POOL = 6
    WEIGHTS = 7
    TIMES = 8  # if not 0, the address of a pair of i64 for each launch: nanoseconds, and calls
    ALLOCATOR = 9  # if not 0, a function(slot, bytes) that gives every tensor fresh memory, for debugging
    MEMORY_LEFT = 10
    SLOTS = 11  # from here, each slot of the arena has two cells: its address and its capacity


SCRATCH_SLOT = Cell.SLOTS  # the first slot holds the threads' private memory


class Op(IntEnum):
    ADD = 0  # a = b + c
    MULTIPLY = 1
    DIVIDE = 2  # rounds down, and divides by at least 1
    MODULO = 3
    MINIMUM = 4
    MAXIMUM = 5
    LAUNCH = 6  # a is the position of a `Record` in the table
    ALLOCATE = 7  # a = the address of slot b, grown to c bytes
    EXTEND = 8  # the same, keeping what the slot held
    MOVE = 9  # a = b
    LOAD = 10  # a = the i64 at address b
    LOAD_FLAG = 11  # a = the byte at address b
    COPY = 12  # c bytes from address b to address a
    CHECK = 13  # fails if a is negative
    JUMP_UNLESS = 14  # to the instruction numbered b, unless a is positive
    REPEAT = 15  # back to the instruction numbered b, pausing now and then
    STOP = 16


class Record(IntEnum):
    """The words of a launch. A kernel is function(frame, arguments, task, the thread's last task or -1, scratch)."""

    NUMBER = 0  # not a cell
    KERNEL = 1
    TASKS = 2
    WORKERS = 3
    SCRATCH_BYTES = 4
    ARGUMENTS = 5


class Status(IntEnum):
    DONE = 0
    PAUSED = 1  # a loop has run for a while: Python handles its signals, and calls again
    REFUSED = 2
    OVERFLOW = 3
    NO_MEMORY = 4
    BAD_INDEX = 5
