"""Kernels for matrix products and convolutions.

A task makes one box of rows for one chunk of columns. The box's left operand is prepared once for all the chunks
that the same thread takes. Microkernels sum into a tile of results, on which the epilogue runs. Winograd's method
puts a transform on either side of the microkernels.
"""

from contextlib import ExitStack
from dataclasses import replace

from planish.base.dtypes import I64
from planish.ir import scalars
from planish.ir.kernel import Reg
from planish.ir.loops import Contraction, Stage, Window
from planish.ir.types import Axis, axis, typical, volume
from planish.kernels.axes import flatten_stage, simplified_axes, stage_sizes, substituted
from planish.kernels.winograd import Filtering
from planish.lower.canonical import byte_limit
from planish.symbolic import Size, ceil_div, is_less, maximum, minimum, product, round_up, select
from planish.targets.cpu import transforms
from planish.targets.cpu.kernel import Kernel, KernelBuilder, Packed, derived
from planish.targets.cpu.microkernel import Microkernel, dot_for
from planish.targets.cpu.nests import emit_stage
from planish.targets.cpu.operands import LeftOperand, pack_panels, packed_panels, spread_over
from planish.targets.cpu.packing import pack
from planish.targets.cpu.processor import Processor
from planish.targets.cpu.strategy import choose_algorithm, has_constant_right
from planish.targets.cpu.tiling import Dimension, Tiling
from planish.targets.cpu.transforms import Grid
from planish.targets.cpu.winograd_guard import Guard
from planish.targets.cpu.wishes import list_wishes

_BLOCKS_IN_CACHE = 4  # of the right operand, in the second cache


def _core(stage: Stage) -> Contraction:
    assert isinstance(stage.core, Contraction)
    return stage.core


def schedule_contraction(k: KernelBuilder, stages: list[Stage]) -> Kernel:
    """Several stages are siblings: they differ only in their weights and their epilogues."""
    core, weighted = _core(stages[0]), list(filter(has_constant_right, map(_core, stages)))
    limit = max((byte_limit(each.right.tag) for each in weighted), default=256)
    dot = dot_for(k.cpu, core.left.dtype, core.right.dtype, core.accumulator, limit)
    algorithm = choose_algorithm(list(map(_core, stages)), k.cpu, k.precision)
    tile = Microkernel.choose(k.cpu, dot, typical(volume(core.columns)))
    if core.windows:
        k.notes.append((f"convolution: {algorithm}", algorithm.reason))
    reason = f"it fits {k.cpu.registers} vector registers, and wastes the fewest columns"
    k.notes.append((f"register tile of {tile.rows} x {tile.columns}", reason))

    stages = [flatten_stage(stage) for stage in stages]
    windowed = {window.row for window in core.windows}
    sizes = [size for stage in stages for size in stage_sizes(stage)]
    plain, steps = simplified_axes(tuple(row for row in core.rows if row not in windowed), sizes)
    for step in steps:
        stages = [substituted(stage, stage.axes, step) for stage in stages]
    dimensions = [Dimension(Window(row, 0, row, 1, 1), Filtering()) for row in plain]
    dimensions += map(Dimension, core.windows, algorithm.filterings)
    tiling = Tiling(k, _core(stages[0]), dimensions, tile, len(stages))
    _emit_task(tiling, stages, [pack(each, tile, algorithm.filterings) for each in weighted])

    products = volume(stages[0].axes) * (volume(core.inner_axes) + 8) // tile.lanes
    streaming = volume(core.batch + core.columns + core.inner_axes) // 2
    return k.finish("convolution" if core.windows else "matmul", len(stages) * (products + streaming))


def _emit_task(t: Tiling, stages: list[Stage], weights: list[Packed]) -> None:
    k, b, dtype = t.k, t.k.b, t.tile.dot.accumulator
    left = LeftOperand(t)
    room = Grid.allocate(k, dtype, t.room(Dimension.products), t.widest_chunk, t.points)
    results = sums = replace(room, shape=t.row_counts)
    guard = None
    if not t.is_direct:
        results = Grid.allocate(k, dtype, t.room(lambda d, rows: round_up(rows, d.unit)), t.widest_chunk)
        guard = Guard(t, left.staged, results)
    epilogues = [_in_task(t, stage) for stage in stages]
    with b.unless_empty(t.depth, t.taps) as has_terms:
        with b.when(k.is_new_tile(t.tasks_per_box)):
            left.prepare()
            if guard:
                guard.find_exposed()
        wishes = list_wishes(t, epilogues) if k.cpu.has_slow_caches else None
        panel_elements = derived(t.points * t.taps * t.padded_depth * t.tile.columns)
        panels = b.define(ceil_div(t.chunk.count, t.tile.columns), 1)
        right = packed_panels(t, weights, panel_elements) if weights else pack_panels(t, panels, panel_elements)
        _multiply(t, left, right, panel_elements, sums, wishes)
        if guard:
            transforms.finish(t, sums, results)
            tile = replace(t.tile, has_taps=t.taps != 1)  # the routine that this kernel calls anyway
            guard.sum_exposed(tile, right, panel_elements, k.pointer(sums.tensor), wishes)
    if has_terms.condition.constant is None:
        with b.otherwise(has_terms):
            everything = axis("e", sums.plane)
            emit_stage(k, Stage(sums.tensor, (everything,), (everything,), scalars.literal(0, dtype)))
    for number, stage in enumerate(epilogues):
        with b.when(t.sibling.equals(number)):
            _emit_epilogue(t, stage, results)


def _block_bytes(cpu: Processor) -> int:
    """How much of the right operand every tile of rows reads in turn."""
    return cpu.first_cache * 2 // 3 if cpu.outruns_second_cache else cpu.second_cache // _BLOCKS_IN_CACHE


def _multiply(t: Tiling, left: LeftOperand, right: Reg, panel_elements: Size, sums: Grid, wishes: Reg | None) -> None:
    k, b, dot, width = t.k, t.k.b, t.tile.dot, t.tile.columns
    folded = left.folded_taps
    taps, steps = derived(t.taps // folded), derived(t.padded_depth // dot.group * folded)
    step_elements = width * dot.group
    panels, rows = b.define(ceil_div(t.chunk.count, width), 1), b.define(product(t.row_counts), 1)
    # A block of the right operand is some whole taps, or else a part of one.
    most = max(64, _block_bytes(k.cpu) // (step_elements * dot.right.bytes))
    steps_at_once = derived(minimum(round_up(ceil_div(steps, ceil_div(steps, most)), 8), steps))
    taps_at_once = derived(ceil_div(taps, ceil_div(taps, maximum(most // steps, 1))))
    with ExitStack() as stack:
        point = stack.enter_context(b.loop(t.points))
        used = b.define(taps - t.idle_taps(point), 1)
        tap = stack.enter_context(b.loop(ceil_div(used, taps_at_once))) * taps_at_once
        step = stack.enter_context(b.loop(ceil_div(steps, steps_at_once))) * steps_at_once
        tap_count = b.define(minimum(taps_at_once, used - tap), 1)
        step_count = b.define(minimum(steps_at_once, steps - step), 1)
        first = b.define(((point * taps + tap) * steps + step) * step_elements)
        next_block = b.size(first + tap_count * step_count * step_elements)
        next_block = b.select(next_block < panel_elements, next_block, b.size(panels * panel_elements))

        def start_of(panel: Size) -> Reg:
            return b.size(panel * panel_elements + first)

        def call(tile: Microkernel, panel: Size, upcoming: Reg) -> None:
            replace(tile, has_taps=taps != 1).call(
                b,
                left=b.address(k.pointer(left.grid.tensor), point * left.grid.plane + step * dot.group, dot.left),
                rows=(left.rows, rows),
                taps=(b.address(left.taps, tap, I64), tap_count),
                steps=step_count,
                right=b.address(right, start_of(panel), dot.right),
                out=b.address(k.pointer(sums.tensor), point * sums.plane + panel * width, dot.accumulator),
                out_stride=sums.pitch,
                accumulate=tap + step,
                upcoming=b.address(right, upcoming, dot.right),
                wishes=wishes if tile.panels == 1 else None,
            )

        twins: Size = 0
        if t.may_stream:
            twins = b.define(select(is_less(t.tile.streaming.rows, rows), 0, panels // 2))
            with b.loop(twins) as twin:
                call(t.tile.streaming, 2 * twin, start_of(2 * twin + 1))
        with b.loop(b.define(panels - 2 * twins)) as number:
            panel = 2 * twins + number
            call(t.tile, panel, b.select(b.size(panel + 1) < panels, start_of(panel + 1), next_block))


def _in_task(t: Tiling, stage: Stage) -> Stage:
    """The epilogue, over this task's rows and columns."""
    rows, column = [axis(f"r{n}", span.count) for n, span in enumerate(t.spans)], axis("c", t.chunk.count)
    at = t.batch | spread_over(t.core.columns, t.chunk.start + column)
    for d, span, row in zip(t.dimensions, t.spans, rows):
        if isinstance(d.window.row, Axis):
            at[d.window.row] = span.start + row
    return substituted(replace(stage, core=None), (*rows, column), at)


def _emit_epilogue(t: Tiling, stage: Stage, results: Grid) -> None:
    *rows, column = stage.axes
    total = scalars.load(results.tensor, [results.offset(rows) + column])
    emit_stage(t.k, replace(stage, body=scalars.replace_parts(stage.body, {scalars.result(total.dtype): total})))
