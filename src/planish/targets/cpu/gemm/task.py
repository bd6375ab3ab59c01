"""What the kernels of all contractions share: how their stages are cut into tasks, and their epilogues."""

from collections.abc import Sequence
from dataclasses import replace

from planish.codegen.axes import flatten_stage, simplified_axes, stage_sizes, substituted
from planish.codegen.winograd import Filtering
from planish.ir import scalars
from planish.ir.loops import Contraction, Stage, Window
from planish.ir.types import Axis, axis
from planish.targets.cpu.gemm.operands import spread_over
from planish.targets.cpu.gemm.tiling import Dimension, Tiling
from planish.targets.cpu.gemm.winograd import Grid
from planish.targets.cpu.loops.nests import emit_stage


def contraction_of(stage: Stage) -> Contraction:
    assert isinstance(stage.core, Contraction)
    return stage.core


def flatten_rows(stages: list[Stage], filterings: Sequence[Filtering] = ()) -> tuple[list[Stage], list[Dimension]]:
    """The stages with flat offsets and as few axes of rows as will do, and those axes."""
    core = contraction_of(stages[0])
    stages = [flatten_stage(stage) for stage in stages]
    windowed = {window.row for window in core.windows}
    sizes = [size for stage in stages for size in stage_sizes(stage)]
    plain, steps = simplified_axes(tuple(row for row in core.rows if row not in windowed), sizes)
    for step in steps:
        stages = [substituted(stage, stage.axes, step) for stage in stages]
    dimensions = [Dimension(Window(row, 0, row, 1, 1), Filtering()) for row in plain]
    dimensions += map(Dimension, core.windows, filterings)
    return stages, dimensions


def epilogue_in_task(t: Tiling, stage: Stage) -> Stage:
    """The epilogue, over this task's rows and columns."""
    rows = [axis(f"r{n}", span.count) for n, span in enumerate(t.spans)]
    column = axis("c", t.chunk.count)
    at = t.batch | spread_over(t.core.columns, t.chunk.start + column)
    for d, span, row in zip(t.dimensions, t.spans, rows):
        if isinstance(d.window.row, Axis):
            at[d.window.row] = span.start + row
    return substituted(replace(stage, core=None), (*rows, column), at)


def emit_epilogues(t: Tiling, epilogues: list[Stage], results: Grid) -> None:
    """Runs the one that belongs to this task's product."""
    for number, stage in enumerate(epilogues):
        with t.k.b.when(t.product_number.equals(number)):
            *rows, column = stage.axes
            total = scalars.load(results.tensor, [results.offset(rows) + column])
            body = scalars.replace_parts(stage.body, {scalars.result(total.dtype): total})
            emit_stage(t.k, replace(stage, body=body))
