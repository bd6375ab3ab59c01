"""Sorts, and the choice of the least or the greatest elements."""

from planish.base.dtypes import I32, I64
from planish.ir import loops
from planish.ir.kernel import Reg
from planish.ir.loops import Stage
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, flatten, volume
from planish.symbolic import is_less
from planish.targets.gpu.commands import INDEX_LIMIT
from planish.targets.gpu.kernel import Plan
from planish.targets.gpu.rows import other_axes, schedule_pointwise

_FIRST_RUN = 32  # candidates that are ranked by comparing each with all the others
_MERGED_RUNS = 8


def schedule_ranking(plan: Plan, stage: Stage) -> None:
    """A merge sort. In each pass a candidate finds its place by bisecting the runs that its own is merged with."""
    core = stage.core
    assert isinstance(core, loops.Ranking)
    axes = (*other_axes(stage, core.along), core.candidates)
    count = core.candidates.extent
    keys = plan.temporary(core.key.dtype, volume(axes))
    schedule_pointwise(plan, Stage(keys, axes, (flatten(axes, [a.extent for a in axes]),), core.key), "ranking keys")
    orders = [plan.temporary(I32, volume(axes) * is_less(_FIRST_RUN, count)) for _ in range(2)]
    run = 1
    runs = _FIRST_RUN
    while run * runs < INDEX_LIMIT:
        for _ in plan.when(1 if run == 1 else is_less(run, count)):
            _merge(plan, stage, axes, keys, orders, run, runs)
        run = run * runs
        runs = _MERGED_RUNS
        orders.reverse()


def _merge(
    plan: Plan, stage: Stage, axes: tuple[Axis, ...], keys: Tensor, orders: list[Tensor], run: int, runs: int
) -> None:
    core = stage.core
    assert isinstance(core, loops.Ranking)
    count = core.candidates.extent
    wanted = core.along.extent if isinstance(core.along, Axis) else 1
    with plan.each("ranking", volume(axes)) as (k, position):
        b = k.b
        at = k.locate(position, axes)
        own = at.pop(core.candidates)
        row = b.size(position - own)
        first = b.size(own // (run * runs) * (run * runs))

        def entry(place: Reg) -> tuple[Reg, Reg]:
            candidate = place if run == 1 else k.load(orders[0], row + place)
            return k.load(keys, row + candidate), candidate

        key, candidate = entry(b.size(own))
        rank = b.variable(first)
        with b.loop(runs) as number:
            start = b.op("min", first + b.size(number) * run, count)
            low = b.variable(start)
            high = b.variable(b.op("min", start + run, count))
            with b.forever():
                b.leave_if(low.get() >= high.get())
                middle = (low.get() + high.get()) >> 1
                other_key, other = entry(middle)
                precedes = (other_key < key) | (other_key.equals(key) & (other < candidate))
                low.set(b.select(precedes, middle + 1, low.get()))
                high.set(b.select(precedes, high.get(), middle))
            rank.set(rank.get() + low.get() - start)
        found = rank.get()
        is_last = is_less(count, run * runs + 1)
        if is_last != 1:
            with b.when(b.holds(-is_last)):
                k.store(orders[1], row + found, candidate)
        if is_last != 0:
            with b.when(b.holds(is_last - 1) & (found < wanted)):
                if wanted != 0:
                    if isinstance(core.along, Axis):
                        at[core.along] = b.name(found, 0, wanted - 1)
                    k.finish_element(stage, at, b.cast(candidate, I64))
