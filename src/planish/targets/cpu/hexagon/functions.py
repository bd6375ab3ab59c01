"""The scalar functions that have their own code on HVX, and the stages that HVX must leave to the scalar unit."""

from collections.abc import Callable
from functools import partial

from planish.base.dtypes import F32, I32
from planish.codegen.builder import Builder
from planish.ir import scalars
from planish.ir.kernel import Reg
from planish.ir.loops import Stage
from planish.ir.scalars import Scalar
from planish.operators.primitives.pointwise import FUNCTIONS
from planish.targets.cpu.hexagon import hvx
from planish.targets.cpu.hexagon.conversions import shifted_down
from planish.targets.cpu.hexagon.maths import VECTOR_FUNCTIONS

FUNCTION_PREFIX = "planish.function."
"""Of a call that stands for a scalar function until its vectors are registers."""

_SCALAR_ONLY = frozenset({"rem", "pow"})
_OFTEN_WHOLE = frozenset({"sqrt", "rsqrt", "log2", "log10"})
_STEPS = frozenset({"floor", "ceil", "trunc", "round", "eq", "ne"})


def _shift_rounding(b: Builder, x: Reg, amount: Reg) -> Reg:
    magnitude = shifted_down(b, abs(x) + shifted_down(b, b.constant(1, I32) << amount, 1), amount)
    return b.select(x < 0, -magnitude, magnitude)


INTEGER_FUNCTIONS: dict[str, Callable[..., Reg]] = {"mul_q31": hvx.multiply_q31, "shr_round": _shift_rounding}


def _whole(name: str, b: Builder, *operands: Reg) -> Reg | None:
    lanes = max(x.lanes for x in operands)
    dtype = operands[0].dtype
    if lanes == 1 or dtype not in (F32, I32):
        return None
    return b.pure("call", dtype, lanes, *(b.splat(x, lanes) for x in operands), callee=FUNCTION_PREFIX + name)


def watch(b: Builder, x: Reg) -> None:
    """Has the kernel run again in its exact form if a lane of x is not finite."""
    b.call(FUNCTION_PREFIX + "watch", x, returns=F32, lanes=x.lanes)


def as_finite(b: Builder, x: Reg) -> Reg:
    """x, which has been given to `watch` before."""
    return b.call(FUNCTION_PREFIX + "as_finite", x, returns=F32, lanes=x.lanes)


OWN_FUNCTIONS = {name: partial(_whole, name) for name in (*VECTOR_FUNCTIONS, *INTEGER_FUNCTIONS)}


def suits_hvx(stage: Stage) -> bool:
    """False if scalar code is quicker, or if it alone gives the right result."""
    is_wide = [part.dtype.bytes > 4 for part in _data(stage) if isinstance(part, scalars.Load | scalars.Apply)]
    if stage.target.type.dtype.bytes > 4 or any(is_wide):
        return False
    axes = {a for a in (*stage.axes, *(stage.core.inner_axes if stage.core else ())) if a.extent != 1}
    nearly_whole: set[Scalar] = set()
    for part in scalars.walk(*stage.expressions()):
        if isinstance(part, scalars.Checked) and axes <= part.symbols:  # each element has an index of its own
            return False
        if not isinstance(part, scalars.Apply) or not any(x.dtype.is_float for x in part.args):
            continue
        name = part.function
        is_transcendental = name in FUNCTIONS and FUNCTIONS[name].is_approximated
        if name in _SCALAR_ONLY or (is_transcendental and name not in VECTOR_FUNCTIONS):
            return False
        if name in _OFTEN_WHOLE or not nearly_whole.isdisjoint(part.args):
            if name in _STEPS or part.dtype.is_integer:
                return False
            nearly_whole.add(part)
    return True


def _data(stage: Stage) -> set[Scalar]:
    """The parts that are values, and not only indices."""
    found: set[Scalar] = set()
    pending = stage.expressions()
    while pending:
        part = pending.pop()
        if part not in found:
            found.add(part)
            pending += part.args
    return found
