"""The functions that LLVM calls on Arm where there is no instruction, so that an object needs no library."""

from collections.abc import Callable
from functools import partial

from planish.base.dtypes import F32, I64, U64
from planish.ir.kernel import Function
from planish.targets.cpu.device import helpers
from planish.targets.cpu.device.soft_floats import SOFT_F64

HELPERS: dict[str, Callable[[], Function]] = {
    **SOFT_F64,
    "memcpy": helpers.memcpy,
    "__divdi3": partial(helpers.divide, I64),
    "__udivdi3": partial(helpers.divide, U64),
    "__moddi3": partial(helpers.divide, I64, remainder=True),
    "__umoddi3": partial(helpers.divide, U64, remainder=True),
    "__floatdisf": partial(helpers.long_to_f32, I64),
    "__floatundisf": partial(helpers.long_to_f32, U64),
    "__fixsfdi": partial(helpers.f32_to_long, I64),
    "__fixunssfdi": partial(helpers.f32_to_long, U64),
    "floorf": partial(helpers.rounding, "floor", F32),
    "ceilf": partial(helpers.rounding, "ceil", F32),
    "truncf": partial(helpers.rounding, "trunc", F32),
    "roundevenf": partial(helpers.rounding, "round", F32),
}
