"""Scans, rankings and scatters, which are defined one element at a time, in parallel."""

from dataclasses import replace

from planish.base.dtypes import I32, I64
from planish.codegen.functions import convert
from planish.ir import loops, scalars
from planish.ir.kernel import Reg
from planish.ir.loops import Stage, Tensor
from planish.ir.types import Axis, axis, flatten, volume
from planish.operators.primitives.reductions import identity_of
from planish.symbolic import Size, ceil_div, is_less, minimum, substitute
from planish.targets.gpu.commands import INDEX_LIMIT
from planish.targets.gpu.kernel import Evaluator, KernelBuilder, Plan, Point
from planish.targets.gpu.rows import by_stride, in_pieces, schedule_pointwise, schedule_reduction

_SCAN_PIECE = 1024
_FIRST_RUN = 32  # candidates that are ranked by comparing each with all the others
_MERGED_RUNS = 8
_SERIAL_UPDATES = 4096


def schedule_scan(plan: Plan, stage: Stage) -> None:
    """A thread scans a piece. Where a row has several, each starts from a scan of the totals of those before it."""
    core = stage.core
    assert isinstance(core, loops.Scan)
    long = is_less(_SCAN_PIECE, core.along.extent)
    for _ in plan.when(1 - long):
        _scan_whole_rows(plan, stage)
    for _ in plan.when(long):
        outer = _other_axes(stage, core.along)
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


def _other_axes(stage: Stage, along: Size) -> list[Axis]:
    return by_stride([a for a in stage.axes if a is not along], stage.index[0])


def _start_of(core: loops.Scan) -> scalars.Scalar:
    is_float_sum = core.dtype.is_float and core.combine == "add"
    return scalars.literal(-0.0 if is_float_sum else identity_of(core.combine, core.dtype), core.dtype)


def _scan_whole_rows(plan: Plan, stage: Stage) -> None:
    core = stage.core
    assert isinstance(core, loops.Scan)
    outer = _other_axes(stage, core.along)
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


def schedule_ranking(plan: Plan, stage: Stage) -> None:
    """A merge sort. In each pass a candidate finds its place by bisecting the runs that its own is merged with."""
    core = stage.core
    assert isinstance(core, loops.Ranking)
    axes = (*_other_axes(stage, core.along), core.candidates)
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

        (key, candidate) = entry(b.size(own))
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
                place = (
                    {core.along: b.name(found, 0, wanted - 1)} if isinstance(core.along, Axis) and wanted != 0 else {}
                )
                if wanted != 0:
                    k.finish_element(stage, at | place, b.cast(candidate, I64))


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
        (offset, at) = _update(k, core, position)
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
