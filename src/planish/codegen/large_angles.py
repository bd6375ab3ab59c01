"""Exact reduction of huge angles, by multiplying with as many bits of 1 / (2 pi) as matter (Payne and Hanek)."""

import math
from itertools import pairwise

import numpy as np

from planish.base.dtypes import F64, I64, U64
from planish.codegen.builder import Builder
from planish.codegen.coefficients import TURN_BITS
from planish.ir.kernel import POINTER, Function, Reg

_NAME = "planish_reduce_angles"


def reduce_large_angles(b: Builder, x: Reg, reduced: Reg, large: Reg, quarter_turns: int) -> Reg:
    """`reduced`, except where `large`: there, an angle within a quarter turn whose sine is that of x, turned on."""
    found = b.variable(reduced)
    with b.when(b.any(large), rare=True):
        angles = b.array(F64, x.lanes)
        b.store(angles, 0, b.cast(x, F64))
        b.call(b.routine(_NAME, _routine), angles, x.lanes, quarter_turns)
        found.set(b.select(large, b.cast(b.load(angles, 0, F64, x.lanes, changing=True), x.dtype), reduced))
    return found.get()


def _routine() -> Function:
    b = Builder(_NAME, [POINTER, I64, I64])
    angles, count, quarter_turns = b.parameters
    table = b.table(np.array(TURN_BITS, np.uint64))
    with b.loop(b.name(count)) as lane:
        x = b.load(angles, lane, F64, changing=True)
        bits = b.bitcast(abs(x), U64)
        mantissa = bits & (2**52 - 1) | 2**52
        # |x| = mantissa * 2^e. The table's bits before the e-th only add whole turns.
        start = b.op("max", b.bitcast(bits >> 52, I64) - 1075 + 64, 0)
        words = [b.load(table, (start >> 6) + i, U64) for i in range(4)]
        shift = b.bitcast(start & 63, U64)
        first, second, third = (high << shift | low >> 1 >> (63 - shift) for high, low in pairwise(words))
        low = mantissa * second + b.op("mulhi", mantissa, third)
        high = mantissa * first + b.op("mulhi", mantissa, second) + b.cast(low < mantissa * second, U64)
        high += b.bitcast(quarter_turns, U64) << 62
        # Half turns go into the sign. What is left is a signed fraction of a half turn.
        rest_high = b.bitcast(high << 1 | low >> 63, I64)
        rest_low = b.bitcast(low << 1, I64)
        half_turns = (
            b.fma(b.cast(rest_low, F64), 2.0**-64, b.cast(rest_high, F64) + b.cast(rest_low < 0, F64)) * 2.0**-64
        )
        negated = (b.bitcast(high + 2**62, I64) < 0) ^ ((x < 0) & quarter_turns.equals(0))
        angle = b.select(negated, -half_turns, half_turns) * math.pi
        b.store(angles, lane, b.select(abs(x) < math.inf, angle, math.nan))
    return b.function
