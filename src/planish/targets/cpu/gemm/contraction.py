"""Kernels for matrix products and convolutions.

A task makes one box of rows for one chunk of columns. The box's left operand is prepared once for all the chunks
that the same thread takes. Microkernels sum into a tile of results, on which the epilogue runs. Winograd's method
puts a transform on either side of the microkernels.
"""

from contextlib import ExitStack
from dataclasses import replace

from planish.base.dtypes import BF16, I64
from planish.ir import scalars
from planish.ir.formats import WeightFormat
from planish.ir.kernel import Reg
from planish.ir.loops import Stage
from planish.ir.types import axis, typical, volume
from planish.symbolic import Size, ceil_div, is_less, maximum, minimum, product, round_up, select
from planish.targets.cpu.gemm import winograd
from planish.targets.cpu.gemm.microkernel import Microkernel
from planish.targets.cpu.gemm.operands import LeftOperand, pack_panels, packed_panels
from planish.targets.cpu.gemm.packing import pack
from planish.targets.cpu.gemm.prefetch_list import list_prefetches
from planish.targets.cpu.gemm.strategy import choose_dot, has_constant_right
from planish.targets.cpu.gemm.task import contraction_of, emit_epilogues, epilogue_in_task, flatten_rows
from planish.targets.cpu.gemm.tiling import Dimension, Tiling
from planish.targets.cpu.gemm.winograd import Grid
from planish.targets.cpu.gemm.winograd_choice import choose_algorithm
from planish.targets.cpu.gemm.winograd_guard import Guard
from planish.targets.cpu.kernel import Kernel, KernelBuilder, Packed, derived
from planish.targets.cpu.loops.nests import emit_stage
from planish.targets.cpu.machine.processor import Processor

_BLOCKS_IN_CACHE = 4  # of the right operand, in L2


def schedule_contraction(k: KernelBuilder, stages: list[Stage], tiles: type[Microkernel] = Microkernel) -> Kernel:
    """Several stages are fused horizontally: they differ only in their weights and their epilogues."""
    cores = [contraction_of(stage) for stage in stages]
    core = cores[0]
    algorithm = choose_algorithm(cores, k.cpu, k.precision)
    dot, format = choose_dot(cores, k.cpu, k.precision, algorithm)
    tile = tiles.choose(k.cpu, dot, typical(volume(core.columns)), format)
    if core.windows:
        k.notes.append((f"convolution: {algorithm}", algorithm.reason))
    reason = f"it fits {k.cpu.registers} vector registers, and wastes the fewest columns"
    k.notes.append((f"register tile of {tile.rows} x {tile.columns}", reason))
    if dot.left is BF16:
        k.notes.append(("multiplied in bf16", "precision is fast, and the processor has a dot product for it"))
    elif tile.weights.stored.is_half:
        k.notes.append((f"weights held in {tile.weights.stored}", "that type holds every one of them exactly"))

    stages, dimensions = flatten_rows(stages, algorithm.filterings)
    tiling = Tiling(k, contraction_of(stages[0]), dimensions, tile, len(stages))
    _emit_task(tiling, stages, [pack(each, tile, algorithm.filterings) for each in cores if has_constant_right(each)])
    products = volume(stages[0].axes) * (volume(core.inner_axes) + 8) // tile.lanes
    streaming = volume(core.batch + core.columns + core.inner_axes) // 2
    return k.finish("convolution" if core.windows else "matmul", len(stages) * (products + streaming))


def _emit_task(t: Tiling, stages: list[Stage], weights: list[Packed]) -> None:
    k = t.k
    b = t.k.b
    dtype = t.tile.dot.total
    left = LeftOperand(t)
    room = Grid.allocate(k, dtype, t.room(Dimension.products), t.widest_chunk, t.points)
    results = sums = replace(room, shape=t.row_counts)
    guard = None
    if not t.is_direct:
        results = Grid.allocate(k, dtype, t.room(lambda d, rows: round_up(rows, d.unit)), t.widest_chunk)
        guard = Guard(t, left.staged, results)
    epilogues = [epilogue_in_task(t, stage) for stage in stages]
    with b.unless_empty(t.depth, t.taps) as has_terms:
        with b.when(k.is_new_tile(t.tasks_per_box)):
            left.prepare()
            if guard:
                guard.find_exposed()
        prefetch_list = list_prefetches(t, epilogues) if k.cpu.has_slow_caches else None
        panel_elements = derived(t.points * t.taps * t.padded_depth * t.tile.columns)
        panels = b.define(ceil_div(t.chunk.count, t.tile.columns), 1)
        if weights:
            right = packed_panels(t, weights, panel_elements)
        else:
            right = pack_panels(t, [t.core.right], panels, panel_elements)
        multiply(t, left, right, panel_elements, sums, prefetch_list)
        if guard:
            winograd.finish(t, sums, results)
            tile = replace(t.tile, has_taps=t.taps != 1)  # the routine that this kernel calls anyway
            guard.sum_exposed(tile, right, panel_elements, k.pointer(sums.tensor), prefetch_list)
    if has_terms.condition.constant is None:
        with b.otherwise(has_terms):
            everything = axis("e", sums.plane)
            emit_stage(k, Stage(sums.tensor, (everything,), (everything,), scalars.literal(0, dtype)))
    emit_epilogues(t, epilogues, results)


def _block_bytes(cpu: Processor) -> int:
    """How much of the right operand every tile of rows reads in turn."""
    return cpu.l1_bytes * 2 // 3 if cpu.outruns_l2 else cpu.l2_bytes // _BLOCKS_IN_CACHE


def multiply(
    t: Tiling, left: LeftOperand, right: Reg, panel_elements: Size, sums: Grid, prefetch_list: Reg | None = None
) -> None:
    """Calls the microkernels for this task's box and chunk. `right` is the chunk's first panel."""
    k = t.k
    b = t.k.b
    dot = t.tile.dot
    width = t.tile.columns
    folded = left.folded_taps
    taps = derived(t.taps // folded)
    steps = derived(t.padded_depth // dot.terms * folded)
    step_elements = width * dot.terms
    panels = b.define(ceil_div(t.chunk.count, width), 1)
    rows = b.define(product(t.row_counts), 1)
    # A block of the right operand is some whole taps, or else a part of one.
    stored = t.tile.weights.stored
    widens = stored.is_half and stored is not dot.right
    most = max(64, _block_bytes(k.cpu) // (step_elements * (dot.right if widens else stored).bytes))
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

        def widened_block(panel: Size) -> Reg:
            element = axis("e", tap_count * step_count * step_elements)
            buffer = k.scratch(dot.right, taps_at_once * steps_at_once * step_elements)
            narrow = scalars.load(k.view(b.address(right, start_of(panel), stored), stored), [element])
            emit_stage(k, Stage(buffer, (element,), (element,), scalars.cast(narrow, dot.right)))
            return k.pointer(buffer)

        def call(tile: Microkernel, panel: Size, upcoming: Reg) -> None:
            block = None if tile.weights.stored is stored else widened_block(panel)
            replace(tile, has_taps=taps != 1).call(
                b,
                left=b.address(k.pointer(left.grid.tensor), point * left.grid.plane + step * dot.terms, dot.left),
                rows=(left.rows, rows),
                taps=(b.address(left.taps, tap, I64), tap_count),
                steps=step_count,
                right=b.address(right, start_of(panel), stored) if block is None else block,
                out=b.address(k.pointer(sums.tensor), point * sums.plane + panel * width, dot.total),
                out_stride=sums.pitch,
                accumulate=tap + step,
                upcoming=b.address(right, upcoming, stored),
                prefetch_list=prefetch_list if tile.panels == 1 else None,
            )

        twins: Size = 0
        if t.may_stream:
            twins = b.define(select(is_less(t.tile.streaming.rows, rows), 0, panels // 2))
            with b.loop(twins) as twin:
                call(t.tile.streaming, 2 * twin, start_of(2 * twin + 1))
        with b.loop(b.define(panels - 2 * twins)) as number:
            panel = 2 * twins + number
            upcoming = b.select(b.size(panel + 1) < panels, start_of(panel + 1), next_block)
            if widens:
                # Converting in the tile would take from its multiply-adds, so many rows share one conversion.
                with b.when(b.size(rows) <= t.tile.streaming.rows) as has_few_rows:
                    call(replace(t.tile, rows=t.tile.streaming.rows), panel, upcoming)
                with b.otherwise(has_few_rows):
                    call(replace(t.tile, weights=WeightFormat(dot.right)), panel, upcoming)
            else:
                call(t.tile, panel, upcoming)
