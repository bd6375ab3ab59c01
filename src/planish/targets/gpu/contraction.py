"""Matrix products, einsums and convolutions, as one tiled product whose operands are computed as they are staged."""

import math
from dataclasses import replace

from planish.codegen.axes import flatten_stage
from planish.ir import loops, scalars
from planish.ir.loops import Stage
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, Index, axis, flatten, volume
from planish.symbolic import Size, Symbol, ceil_div, is_less, symbols_of
from planish.targets.gpu.device import Device
from planish.targets.gpu.kernel import Plan, power_of_two
from planish.targets.gpu.rows import schedule_reduction
from planish.targets.gpu.tiles import Side, Sums, direct_reader, fill_tile, follows_width, new_tile, tile_reader

_THINNEST = 4  # rows or columns below which a tile would be mostly padding
_MOST_DIRECT_PARTS = 4  # of an operand whose code is repeated for every term of a tile
_DEEPEST = 1 << 15  # terms that one register may sum


def schedule_contraction(plan: Plan, stage: Stage) -> None:
    core = stage.core
    assert isinstance(core, loops.Contraction)
    stage = flatten_contraction(plan, stage)
    rows = volume(core.rows)
    columns = volume(core.columns)
    tiled = fills_tiles(core)
    for _ in plan.when(tiled):
        _tiled(plan, stage)
    for _ in plan.when(1 - tiled):
        assert isinstance(stage.core, loops.Contraction)
        schedule_reduction(plan, replace(stage, core=stage.core.as_reduction()), "contraction as a reduction")
    if tiled == 0:
        shape = f"{rows} x {columns} results of {volume(core.inner_axes)} terms"
        plan.notes.append(("a reduction, not tiles", f"{shape} would not fill a tile, or overflow its depth"))


def fills_tiles(core: loops.Contraction) -> Size:
    """1 at the sizes for which tiles are better than a reduction, else 0."""
    is_shallow = is_less(volume(core.inner_axes), _DEEPEST + 1)
    return is_shallow * is_less(_THINNEST - 1, volume(core.rows)) * is_less(_THINNEST - 1, volume(core.columns))


def order_weights(plan: Plan, core: loops.Contraction, axes: tuple[Axis, ...]) -> None:
    """Stores the right operand's constants with these axes from outermost to innermost, unless they have an order."""
    rank: dict[Symbol, int] = {a: number for number, a in enumerate(axes)}
    for load in scalars.loads_in(core.right):
        if load.tensor.constant is not None:
            depths = [max((rank.get(s, -1) for s in symbols_of(i)), default=-1) for i in load.sizes]
            plan.orders.setdefault(load.tensor, tuple(sorted(range(len(depths)), key=depths.__getitem__)))


def flatten_contraction(plan: Plan, stage: Stage) -> Stage:
    """The stage with flat offsets, and with the constants of the right operand stored columns innermost."""
    core = stage.core
    assert isinstance(core, loops.Contraction)
    order_weights(plan, core, core.batch + core.inner_axes + core.columns)

    def offset(tensor: Tensor, index: Index) -> Size:
        order = plan.orders.get(tensor, tensor.dimensions)
        return flatten([index[d] for d in order], [tensor.type.shape[d] for d in order])

    return flatten_stage(stage, offset)


def _tiling(device: Device, rows: Size, columns: Size, element_bytes: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """Threads and registers, along rows and along columns.

    Where the columns allow, a wave lies along them. Its threads then share each row, and need not share columns.
    """
    tall, wide = (max(1, n * 4 // max(element_bytes, 4)) for n in device.tile_registers)
    across = device.wave
    if isinstance(columns, int):
        across = min(across, power_of_two(columns))
        spread = math.ceil(columns / across)
        fitted = math.ceil(spread / math.ceil(spread / wide))  # as many tiles, with the least padding
        tall = tall * min(2, wide // fitted) if across == device.wave else tall
        wide = fitted
    down = device.wave // across
    if isinstance(rows, int):
        tall = math.ceil(math.ceil(rows / down) / math.ceil(rows / (down * tall)))
    return (down, across), (tall, wide)


def _tiled(plan: Plan, stage: Stage) -> None:
    core = stage.core
    device = plan.device
    assert isinstance(core, loops.Contraction)
    left = core.left_by_taps()
    dtype = core.accumulator
    depth = volume(core.inner_axes)
    threads, registers = _tiling(device, volume(core.rows), volume(core.columns), dtype.bytes)
    height = threads[0] * registers[0]
    width = threads[1] * registers[1]
    deep = min(device.tile_depth, max(depth, 1)) if isinstance(depth, int) else device.tile_depth
    down = axis("down", ceil_div(volume(core.rows), height))
    along = axis("along", ceil_div(volume(core.columns), width))
    grid: list[Axis] = [*core.batch, down, along]
    with plan.kernel("contraction", threads[0] * threads[1], volume(grid)) as k:
        at = k.locate(k.group, grid)
        rows = Side(core.rows, at.pop(down) * height, height)
        columns = Side(core.columns, at.pop(along) * width, width)
        sums = Sums(k, dtype, threads, registers)
        right = scalars.cast(core.right, dtype)
        with k.b.loop(ceil_div(depth, deep)) as step:
            terms = Side(core.inner_axes, step * deep, deep)
            left_tile = new_tile(k, dtype, deep, height)
            fill_tile(k, left_tile, left, at, terms, rows)
            is_short = len(scalars.walk(right)) <= _MOST_DIRECT_PARTS
            if threads[0] == 1 and is_short and follows_width(right, terms, columns):
                read_right = direct_reader(k, right, at, terms, columns)
            else:
                right_tile = new_tile(k, dtype, deep, width)
                fill_tile(k, right_tile, right, at, terms, columns)
                read_right = tile_reader(k, right_tile)
            k.b.barrier()
            sums.add_product(tile_reader(k, left_tile), read_right, deep)
            k.b.barrier()
        for place, total in sums.results(rows, columns):
            k.finish_element(stage, at | place, total)
