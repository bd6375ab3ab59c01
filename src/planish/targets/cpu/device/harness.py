"""The code that calls a program on an emulator, and counts. It is no part of the object that users get.

`planish_main` takes memory that starts with the arena. A *tally* of i64 comes after it: the words of `Tally`, and
then a count and a number of calls for each launch.
"""

from collections.abc import Callable
from enum import IntEnum
from fractions import Fraction

from planish.base.dtypes import I32, I64, U8, U32
from planish.codegen.builder import Builder
from planish.ir.kernel import POINTER, Function, Reg
from planish.runtime.cpu.abi import ENTRY
from planish.targets.cpu.device.driver import Caller, Code, launch_name

MAIN = "planish_main"
COUNTER = "planish_counter"
_COUNTED = "planish_counted"
_BY_LAUNCH = "planish_run_by_launch"
_NOTHING = "planish_nothing"


class Tally(IntEnum):
    BY_LAUNCH = 0  # the caller sets it, to have each launch counted
    STATUS = 1
    TOTAL = 2
    OVERHEAD = 4  # what is counted for a function that does nothing
    LAUNCHES = 6


def harness(
    driver: Callable[[str, Caller], Function], local_offset: int, tally_offset: int, units_per_tick: Fraction
) -> list[Function]:
    """`driver` builds the program's driver under another name, and with another way to call a launch."""

    def counted(b: Builder, name: str, arena: Reg, word: int) -> Reg:
        function = b.pure("function", POINTER, 1, callee=name)
        local = b.address(arena, local_offset, U8)
        return b.call(_COUNTED, function, arena, local, b.address(arena, tally_offset + 8 * word, U8), returns=I32)

    def call_launch(code: Code, id: int) -> Reg:
        return counted(code.b, launch_name(id), code.arena, Tally.LAUNCHES + 2 * id)

    b = Builder(MAIN, [POINTER])
    (arena,) = b.parameters
    tally = b.address(arena, tally_offset, U8)
    counted(b, _NOTHING, arena, Tally.OVERHEAD)
    with b.when(b.load(tally, int(Tally.BY_LAUNCH), I64).differs(0)) as statement:
        b.store(tally, int(Tally.STATUS), b.cast(counted(b, _BY_LAUNCH, arena, Tally.TOTAL), I64))
    with b.otherwise(statement):
        b.store(tally, int(Tally.STATUS), b.cast(counted(b, ENTRY, arena, Tally.TOTAL), I64))
    nothing = Builder(_NOTHING, [POINTER, POINTER], I32)
    nothing.finish(0)
    return [b.function, nothing.function, _counted(units_per_tick), driver(_BY_LAUNCH, call_launch)]


def _counted(units_per_tick: Fraction) -> Function:
    """function(function, arena, local memory, pair) calls the function, and adds its count and 1 to the pair."""
    b = Builder(_COUNTED, [POINTER] * 4, I32)
    function, arena, local, pair = b.parameters
    before = b.call(COUNTER, returns=U32)
    status = b.call(function, arena, local, returns=I32)
    ticks = b.cast(b.call(COUNTER, returns=U32) - before, I64)
    scaled = ticks * units_per_tick.numerator + units_per_tick.denominator // 2
    for word, more in enumerate([scaled >> (units_per_tick.denominator.bit_length() - 1), 1]):
        b.store(pair, word, b.load(pair, word, I64, changing=True) + more)
    b.finish(status)
    return b.function
