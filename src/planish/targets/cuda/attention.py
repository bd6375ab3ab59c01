"""Attention on Tensor Cores, with a running softmax. Each warp has queries of its own, and four lanes share each."""

import math
from collections.abc import Sequence
from functools import reduce

from planish.base.dtypes import F32
from planish.codegen.axes import flatten_stage
from planish.codegen.functions import convert
from planish.ir import loops, scalars
from planish.ir.kernel import Reg
from planish.ir.loops import Stage
from planish.ir.types import axis, volume
from planish.symbolic import ceil_div
from planish.targets.cuda.fragments import Operand, WarpSums, narrowest, staged_depth
from planish.targets.cuda.instructions import WARP, MatrixInstruction, instruction_for
from planish.targets.gpu.kernel import KernelBuilder, Plan, Point
from planish.targets.gpu.softmax import divisor_of, score_of, weight_of
from planish.targets.gpu.tiles import Side

_WARPS = (4, 1)
_MOST_FEATURES = 64  # wider heads take several workgroups, each of which computes the scores


def schedule_attention(plan: Plan, stage: Stage) -> bool:
    if not isinstance(stage.core, loops.Attention):
        return False
    stage = flatten_stage(stage)
    core = stage.core
    assert isinstance(core, loops.Attention)
    dtype, *others = {narrowest(operand).dtype for operand in (core.query, core.key, core.value)}
    instruction = None if others else instruction_for(dtype, dtype, F32, plan.precision)
    if instruction is None:
        return False
    extent = core.features.extent
    most = min(max(extent, 1), _MOST_FEATURES) if isinstance(extent, int) else _MOST_FEATURES
    fragments = math.ceil(most / instruction.columns)
    height = _WARPS[0] * instruction.rows
    width = fragments * instruction.columns
    count = staged_depth(instruction)
    down = axis("down", ceil_div(core.queries.extent, height))
    along = axis("along", ceil_div(extent, width))
    grid = [*core.batch, down, along]
    with plan.kernel("mma attention", WARP * _WARPS[0], volume(grid)) as k:
        b = k.b
        at = k.locate(k.group, grid)
        queries = Side([core.queries], at.pop(down) * height, height)
        features = Side([core.features], at.pop(along) * width, width)
        output = WarpSums(k, instruction, _WARPS, (1, fragments))
        softmax = _RunningSoftmax(k, core, output)
        values = Operand(k, instruction, width)
        with b.loop(ceil_div(core.keys.extent, count)) as step:
            keys = Side([core.keys], step * count, count)
            softmax.take(_scores(k, instruction, core, at, queries, keys))
            values.fill(narrowest(core.value), at, keys, features)
            b.barrier()
            output.add_product(softmax.weights, values)
            b.barrier()
        softmax.divide()
        for place, total in output.results(queries, features):
            k.finish_element(stage, at | place, total)
    reason = f"scores are made {count} keys at a time, and never stored"
    plan.notes.append((f"tiled attention on Tensor Cores in {instruction.title}", reason))
    return True


def _scores(
    k: KernelBuilder, instruction: MatrixInstruction, core: loops.Attention, at: Point, queries: Side, keys: Side
) -> WarpSums:
    """Past the last key they are -inf."""
    b = k.b
    deep = staged_depth(instruction)
    scores = WarpSums(k, instruction, _WARPS, (1, keys.count // instruction.columns))
    operands = Operand(k, instruction, queries.count), Operand(k, instruction, keys.count)
    with b.loop(ceil_div(core.depth.extent, deep)) as step:
        depth = Side([core.depth], step * deep, deep)
        operands[0].fill(narrowest(core.query), at, depth, queries)
        operands[1].fill(narrowest(core.key), at, depth, keys)
        b.barrier()
        scores.add_product(*operands)
        b.barrier()
    for (down, along), value in scores.values.items():
        row = scores.first_row + down
        column = scores.first_column + along
        known: dict[scalars.Scalar, Reg] = {scalars.result(F32, "product"): value.get()}
        value.set(-math.inf)
        with b.when(b.holds(queries.room(row), keys.room(column))):
            place = k.locate(queries.start + row, queries.axes) | k.locate(keys.start + column, keys.axes)
            value.set(score_of(k, core, k.evaluate(core.score, at | place, known)))
    return scores


class _RunningSoftmax:
    """The lanes of a row agree on its peak after each tile of keys, but add up their totals only at the end."""

    def __init__(self, k: KernelBuilder, core: loops.Attention, output: WarpSums) -> None:
        self.k = k
        self.b = k.b
        self.core = core
        self.output = output
        rows = sorted({row for row, _ in output.values})
        self.peaks = {row: k.b.variable(-math.inf, F32) for row in rows}
        self.totals = {row: k.b.variable(0, F32) for row in rows}
        self.weights = Operand(k, output.instruction, output.height)

    def _fold(self, combine: str, values: Sequence[Reg]) -> Reg:
        return reduce(lambda x, y: self.b.op(combine, x, y), values)

    def _across_row(self, combine: str, value: Reg) -> Reg:
        for distance in (1, 2):
            value = self.b.op(combine, value, self.b.effect("butterfly", value, number=distance, result=(F32, 1)))
        return value

    def take(self, scores: WarpSums) -> None:
        k = self.k
        b = self.b
        instruction = scores.instruction
        factors = {}
        for row, peak in self.peaks.items():
            own = {column: value.get() for (down, column), value in scores.values.items() if down == row}
            # A NaN may or may not become the peak; either way it reaches the total through its own weight.
            new = b.op("max", self._across_row("max", self._fold("max", list(own.values()))), peak.get())
            factors[row] = weight_of(k, self.core, peak.get(), new)
            weights = {column: weight_of(k, self.core, x, new) for column, x in own.items()}
            for column in list(weights)[:: instruction.packed]:
                word = [convert(b, weights[column + n], instruction.left) for n in range(instruction.packed)]
                self.weights.store(scores.first_row + row, (scores.first_column + column) // len(word), word)
            total = self.totals[row]
            total.set(b.fma(total.get(), factors[row], self._fold("add", list(weights.values()))))
            peak.set(new)
        self.output.update(lambda row, value: value * factors[row])

    def divide(self) -> None:
        totals = {row: self._across_row("add", total.get()) for row, total in self.totals.items()}
        self.output.update(lambda row, value: value / divisor_of(self.k, self.core, totals[row]))
