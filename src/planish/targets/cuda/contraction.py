"""Matrix products, einsums and convolutions on Tensor Cores."""

import math

from planish.ir import loops
from planish.ir.loops import Stage
from planish.ir.types import axis, volume
from planish.symbolic import Size, ceil_div
from planish.targets.cuda.fragments import Operand, WarpSums, narrowest, staged_depth
from planish.targets.cuda.instructions import WARP, MatrixInstruction, instruction_for
from planish.targets.gpu import contraction as portable
from planish.targets.gpu.kernel import Plan
from planish.targets.gpu.tiles import Side

_WARP_TILE = 32  # along each side, which gives a lane 32 sums


def schedule_contraction(plan: Plan, stage: Stage) -> bool:
    """Whether it added kernels for the stage, which it does if a matrix instruction takes its types."""
    core = stage.core
    if not isinstance(core, loops.Contraction):
        return False
    left = narrowest(core.left).dtype
    right = narrowest(core.right).dtype
    instruction = instruction_for(left, right, core.accumulator, plan.precision)
    fits = portable.fills_tiles(core)
    if instruction is None or fits == 0:
        return False
    portable.order_weights(plan, core, core.batch + core.columns + core.inner_axes)
    for _ in plan.when(fits):
        _tiled(plan, portable.flatten_contraction(plan, stage), instruction)
    for _ in plan.when(1 - fits):
        portable.schedule_contraction(plan, stage)
    return True


def _along(extent: Size, unit: int) -> tuple[int, int]:
    """Warps, and the fragments of each, along one side: two full warps unless the side is known to be short."""
    if not isinstance(extent, int) or extent > _WARP_TILE:
        return 2, _WARP_TILE // unit
    return 1, math.ceil(extent / unit)


def _tiled(plan: Plan, stage: Stage, instruction: MatrixInstruction) -> None:
    core = stage.core
    assert isinstance(core, loops.Contraction)
    left = core.left_by_taps()
    warps, fragments = zip(
        _along(volume(core.rows), instruction.rows), _along(volume(core.columns), instruction.columns)
    )
    height = warps[0] * fragments[0] * instruction.rows
    width = warps[1] * fragments[1] * instruction.columns
    down = axis("down", ceil_div(volume(core.rows), height))
    along = axis("along", ceil_div(volume(core.columns), width))
    grid = [*core.batch, down, along]
    deep = staged_depth(instruction)
    with plan.kernel("mma contraction", WARP * warps[0] * warps[1], volume(grid)) as k:
        at = k.locate(k.group, grid)
        rows = Side(core.rows, at.pop(down) * height, height)
        columns = Side(core.columns, at.pop(along) * width, width)
        operands = Operand(k, instruction, height), Operand(k, instruction, width)
        sums = WarpSums(k, instruction, warps, fragments)
        with k.b.loop(ceil_div(volume(core.inner_axes), deep)) as step:
            terms = Side(core.inner_axes, step * deep, deep)
            operands[0].fill(narrowest(left), at, terms, rows)
            operands[1].fill(narrowest(core.right), at, terms, columns)
            k.b.barrier()
            sums.add_product(*operands)
            k.b.barrier()
        for place, total in sums.results(rows, columns):
            k.finish_element(stage, at | place, total)
    why = "precision is fast" if instruction.loses_precision else f"both operands are {instruction.title}"
    plan.notes.append((f"Tensor Cores in {instruction.title}, in tiles of {height} x {width}", why))
