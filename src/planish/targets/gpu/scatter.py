"""Scatters, whose updates may meet in one place, in parallel."""

from dataclasses import replace

from planish.base.dtypes import I32
from planish.codegen.functions import convert
from planish.ir import loops
from planish.ir.kernel import Reg
from planish.ir.loops import Stage
from planish.ir.tensors import Tensor
from planish.ir.types import volume
from planish.symbolic import Size, ceil_div, minimum, substitute
from planish.targets.gpu.kernel import Evaluator, KernelBuilder, Plan, Point
from planish.targets.gpu.rows import schedule_pointwise

_SERIAL_UPDATES = 4096


def schedule_scatter(plan: Plan, stage: Stage) -> None:
    core = stage.core
    assert isinstance(core, loops.Scatter)
    schedule_pointwise(plan, replace(stage, core=None))
    if core.combine is None:
        _scatter_last(plan, stage.target, core)
    elif core.dtype.bits == 32:
        _scatter_atomically(plan, stage.target, core)
    else:
        _scatter_in_order(plan, stage.target, core)
        plan.notes.append(("scattered by one thread", f"there are no atomic operations on {core.dtype}"))


def _update(k: KernelBuilder, core: loops.Scatter, position: Size) -> tuple[Reg, Point]:
    """The offset that an update goes to, and its own place."""
    at = k.locate(position, core.axes)
    return Evaluator(k).size(substitute(core.place.sizes[0], at)), at


def _scatter_last(plan: Plan, target: Tensor, core: loops.Scatter) -> None:
    """Of the updates to one place the last has to win, so they first agree on which that is."""
    winners = plan.temporary(I32, target.type.size)
    count = volume(core.axes)
    with plan.each("scatter", count) as (k, position):
        k.store(winners, _update(k, core, position)[0], k.b.constant(0))
    with plan.each("scatter", count) as (k, position):
        k.b.atomic("max", k.pointer(winners, write=True), _update(k, core, position)[0], k.b.size(position))
    with plan.each("scatter", count) as (k, position):
        offset, at = _update(k, core, position)
        with k.b.when(k.load(winners, offset).equals(position)):
            k.store(target, offset, k.evaluate(core.update, at))


def _scatter_atomically(plan: Plan, target: Tensor, core: loops.Scatter) -> None:
    with plan.each("scatter", volume(core.axes)) as (k, position):
        b = k.b
        offset, at = _update(k, core, position)
        pointer = k.pointer(target, write=True)
        update = k.evaluate(core.update, at)
        with b.forever():
            old = b.atomic("load", pointer, offset)
            new = k.device.apply(b, core.combine, b.bitcast(old, core.dtype), update)
            b.leave_if(b.atomic("compare", pointer, offset, old, b.bitcast(new, I32)))


def _scatter_in_order(plan: Plan, target: Tensor, core: loops.Scatter) -> None:
    count = volume(core.axes)
    with plan.kernel("scatter", 1, ceil_div(count, _SERIAL_UPDATES)) as k:
        b = k.b
        start = k.group * _SERIAL_UPDATES
        k.in_order = True
        k.pointer(target, write=True)
        with b.loop(minimum(count - start, _SERIAL_UPDATES), most=_SERIAL_UPDATES) as step:
            offset, at = _update(k, core, start + step)
            wide = (convert(b, x, core.dtype.compute) for x in (k.load(target, offset), k.evaluate(core.update, at)))
            k.store(target, offset, convert(b, k.device.apply(b, core.combine, *wide), core.dtype))
