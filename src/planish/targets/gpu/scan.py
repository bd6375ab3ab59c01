"""Running totals, which are defined one element at a time, in parallel."""

from planish.ir import loops, scalars
from planish.ir.kernel import Reg
from planish.ir.loops import Stage
from planish.ir.types import axis, flatten, volume
from planish.operators.primitives.reductions import identity_of
from planish.symbolic import Size, ceil_div, is_less, minimum
from planish.targets.gpu.kernel import KernelBuilder, Plan, Point
from planish.targets.gpu.rows import in_pieces, other_axes, schedule_reduction

_SCAN_PIECE = 1024


def schedule_scan(plan: Plan, stage: Stage) -> None:
    """A thread scans a piece. Where a row has several, each starts from a scan of the totals of those before it."""
    core = stage.core
    assert isinstance(core, loops.Scan)
    long = is_less(_SCAN_PIECE, core.along.extent)
    for _ in plan.when(1 - long):
        _scan_whole_rows(plan, stage)
    for _ in plan.when(long):
        outer = other_axes(stage, core.along)
        piece = axis("piece", ceil_div(core.along.extent, _SCAN_PIECE))
        axes = (piece, *outer)
        place = flatten(axes, [a.extent for a in axes])
        totals, running = (plan.temporary(core.dtype, volume(axes)) for _ in range(2))
        part = in_pieces(core.combine, [core.along], core.term, piece, _SCAN_PIECE)
        result = scalars.result(core.dtype)
        schedule_reduction(plan, Stage(totals, axes, (place,), result, part), "scan totals")
        over_pieces = loops.Scan(core.combine, piece, scalars.load(totals, [place]))
        _scan_whole_rows(plan, Stage(running, axes, (place,), result, over_pieces))
        with plan.each("scan", volume(axes)) as (k, position):
            at = k.locate(position, axes)
            before = scalars.load(running, [place - volume(outer)])
            initial = k.evaluate(scalars.guard([piece - 1], before, _start_of(core)), at)
            start = at[piece] * _SCAN_PIECE
            _scan(k, stage, at, initial, start, minimum(core.along.extent - start, _SCAN_PIECE), _SCAN_PIECE)


def _start_of(core: loops.Scan) -> scalars.Scalar:
    is_float_sum = core.dtype.is_float and core.combine == "add"
    return scalars.literal(-0.0 if is_float_sum else identity_of(core.combine, core.dtype), core.dtype)


def _scan_whole_rows(plan: Plan, stage: Stage) -> None:
    core = stage.core
    assert isinstance(core, loops.Scan)
    outer = other_axes(stage, core.along)
    with plan.each("scan", volume(outer)) as (k, position):
        length = core.along.extent
        _scan(k, stage, k.locate(position, outer), k.evaluate(_start_of(core), {}), 0, length, length)


def _scan(k: KernelBuilder, stage: Stage, at: Point, initial: Reg, start: Size, count: Size, most: Size) -> None:
    core = stage.core
    total = k.b.variable(initial)
    assert isinstance(core, loops.Scan)
    with k.b.loop(count, most=most) as step:
        at = at | {core.along: k.b.below(start + step, core.along.extent)}
        total.set(k.device.apply(k.b, core.combine, total.get(), k.evaluate(core.term, at)))
        k.finish_element(stage, at, total.get())
