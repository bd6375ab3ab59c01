"""Kernels for matrix products and convolutions.

A task makes one box of rows for one chunk of columns. The box's left operand is staged in scratch memory, with its
prologue and padding, and serves all the chunks that the same thread takes. Microkernels sum into a tile of results,
on which the epilogue runs. Winograd's method puts a transform on either side of the microkernels.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import product as combinations
from math import prod

from planish.base.dtypes import I64
from planish.ir import scalars
from planish.ir.kernel import Reg
from planish.ir.loops import Contraction, Stage, Tensor, Window
from planish.ir.types import Axis, axis, flatten, typical, unflatten, volume
from planish.kernels import winograd
from planish.kernels.axes import flatten_stage, simplified_axes, stage_sizes, substituted
from planish.kernels.winograd import Filtering
from planish.lower.canonical import byte_limit
from planish.symbolic import (
    Size,
    Symbol,
    ceil_div,
    clamp,
    interval,
    is_less,
    linear_in,
    maximum,
    minimum,
    product,
    recombine,
    round_up,
    select,
    substitute,
)
from planish.targets.cpu.kernel import THREADS, Kernel, KernelBuilder, derived
from planish.targets.cpu.microkernel import CACHE_LINE, Microkernel, dot_for
from planish.targets.cpu.nests import emit_stage
from planish.targets.cpu.packing import pack
from planish.targets.cpu.strategy import choose_algorithm, chunks_of, has_constant_right

_CHUNK_BYTES = 256  # of one row of results
_MOST_ROWS = 192
_FEWEST_ROWS = 128  # that make up for streaming weights which do not stay in the second cache
_ROWS_OF_A_THREAD = 48
_TASKS_OF_A_THREAD = 8
_MOST_STAGED_BYTES = 4 << 20
_WINOGRAD_ROWS = 48, 96  # the same two, in tiles
_BLOCKS_IN_CACHE = 4


@dataclass(frozen=True)
class _Dimension:
    """One axis of the rows, with its window. A plain axis is a window of one tap, and its own position."""

    window: Window
    filtering: Filtering

    @property
    def extent(self) -> Size:
        return self.window.row.extent if isinstance(self.window.row, Axis) else 1

    @property
    def is_transformed(self) -> bool:
        return self.filtering.points > 1

    @property
    def unit(self) -> int:
        """The rows that are made together: a dilated filter is an undilated one on each phase."""
        return self.filtering.outputs * self.window.dilation if self.is_transformed else 1

    @property
    def chunks(self) -> Size:
        return chunks_of(self.window, self.filtering)

    def products(self, rows: Size) -> Size:
        """The rows that the microkernels see."""
        return ceil_div(rows, self.unit) * self.window.dilation if self.is_transformed else rows

    def operands(self, rows: Size) -> Size:
        """The positions that the microkernels read."""
        return replace(self.window, tap=axis("chunk", self.chunks)).footprint(self.products(rows))

    def staged(self, rows: Size) -> Size:
        if not self.is_transformed:
            return self.window.footprint(rows)
        return round_up(rows, self.unit) + (self.chunks * self.filtering.taps - 1) * self.window.dilation


class TiledContraction:
    def __init__(self, k: KernelBuilder, stages: list[Stage]) -> None:
        """Several stages are siblings: they differ only in their weights and their epilogues."""
        core = stages[0].core
        assert isinstance(core, Contraction)
        self.k, self.b = k, k.b
        weighted = [s.core for s in stages if isinstance(s.core, Contraction) and has_constant_right(s.core)]
        limit = max((byte_limit(each.right.tag) for each in weighted), default=256)
        self.dot = dot_for(k.cpu, core.left.dtype, core.right.dtype, core.accumulator, limit)
        self.tile = Microkernel.choose(k.cpu, self.dot, typical(volume(core.columns)))
        algorithm = choose_algorithm(core, k.cpu, k.precision)
        self.is_direct = algorithm.is_direct
        if core.windows:
            k.notes.append((f"convolution: {algorithm}", algorithm.reason))
        k.notes.append(
            (
                f"register tile of {self.tile.rows} x {self.tile.columns}",
                f"the largest that fits {k.cpu.registers} vector registers",
            )
        )
        self.packed = [pack(each, self.tile, algorithm.filterings) for each in weighted]

        stages = [flatten_stage(stage) for stage in stages]
        sizes = [size for stage in stages for size in stage_sizes(stage)]
        windowed = {window.row for window in core.windows}
        plain, mapping = simplified_axes(tuple(row for row in core.rows if row not in windowed), sizes)
        self.stages = [substituted(stage, stage.axes, mapping) for stage in stages]
        assert isinstance(self.stages[0].core, Contraction)
        self.core = self.stages[0].core
        self.dimensions = [_Dimension(Window(row, 0, row, 1, 1), Filtering()) for row in plain]
        self.dimensions += map(_Dimension, core.windows, algorithm.filterings)
        self.columns, self.depth = volume(core.columns), volume(core.depth)
        self.points = prod(d.filtering.points for d in self.dimensions)
        self.taps = product(d.chunks for d in self.dimensions)
        self.padded_depth = round_up(self.depth, self.dot.group)
        self.pitch = self._pitch()
        self.row_in_place = self._row_in_place()

    def _row_in_place(self) -> Size | None:
        """The offset of a row of the left operand, if microkernels can read it where it lies."""
        core, depth = self.core, axis("k", self.depth)
        is_plain = isinstance(core.left, scalars.Load) and not core.left.lookups and core.left.dtype is self.dot.left
        if core.windows or not is_plain or self.dot.group > 1:
            return None
        at = dict(zip(core.depth, unflatten(depth, [a.extent for a in core.depth])))
        linear = linear_in(recombine(substitute(core.left.sizes[0], at)), depth)
        return linear[1] if linear and linear[0] == 1 else None

    def _pitch(self) -> Size:
        """The distance between staged positions. An odd number of cache lines spreads them over the cache's sets."""
        line = CACHE_LINE // self.dot.left.bytes
        if self._folds_taps():
            return self.padded_depth
        lines = ceil_div(self.padded_depth, line)
        return (lines if isinstance(lines, int) and lines % 4 else lines // 2 * 2 + 1) * line

    def _folds_taps(self) -> bool:
        """With few channels, the taps along the last axis are neighbours in one longer sum."""
        thin = isinstance(self.depth, int) and self.depth < 64
        return thin and self.is_direct and bool(self.core.windows) and self.core.windows[-1].dilation == 1

    def schedule(self) -> Kernel:
        k, b, core = self.k, self.b, self.core
        extents = [*(a.extent for a in core.batch), *(d.extent for d in self.dimensions)]
        tiles = [1] * len(core.batch) + self._row_tiles()
        units = [1] * len(core.batch) + [d.unit for d in self.dimensions]
        boxes = product(
            derived(ceil_div(derived(ceil_div(n, unit)), tile)) for n, tile, unit in zip(extents, tiles, units)
        )
        panels, siblings = ceil_div(self.columns, self.tile.columns), len(self.stages)
        most = max(2, _CHUNK_BYTES // (self.tile.columns * self.dot.accumulator.bytes))
        most = max(1, min(most, panels)) if isinstance(panels, int) else most
        # Narrower chunks where the threads would otherwise get only a task or two each.
        chunk = derived(
            clamp(derived(boxes * siblings * panels // derived(_TASKS_OF_A_THREAD * (THREADS - 1) + 1)), 1, most)
        )
        *spans, sibling, self.chunk = k.spans(
            [*extents, siblings, self.columns], [*tiles, 1, chunk], [*units, 1, self.tile.columns]
        )
        self.sibling = b.size(sibling.start)
        self.batch: dict[Symbol, Size] = {a: span.start for a, span in zip(core.batch, spans)}
        self.spans = spans[len(core.batch) :]
        self.out_pitch = most * self.tile.columns
        self._allocate()
        with b.when(k.is_new_tile(siblings * ceil_div(panels, chunk))), b.unless_empty(self.depth, self.taps):
            if self.row_in_place is None:
                self._stage_left()
            self._write_tables()
            if not self.is_direct:
                self._transform_left()
        with b.unless_empty(self.depth, self.taps) as has_terms:
            self._multiply()
        if has_terms.condition.constant is None:
            with b.otherwise(has_terms):
                everything = axis("e", self.sum_plane)
                emit_stage(k, Stage(self.sums, (everything,), (everything,), scalars.literal(0, self.dot.accumulator)))
        if not self.is_direct:
            self._transform_sums()
        for number, stage in enumerate(self.stages):
            with b.when(self.sibling.equals(number)):
                self._finish(stage)
        work = volume(self.stages[0].axes) * (volume(core.inner_axes) + 8) // self.tile.lanes
        weights = volume(core.batch + core.columns + core.inner_axes) // 2
        return k.finish("convolution" if core.windows else "matmul", siblings * (work + weights))

    def _row_tiles(self) -> list[Size]:
        """Boxes as tall as the second cache holds, of about equal size, and enough of them for the threads."""
        cache, size = self.k.cpu.second_cache, self.dot.left.bytes
        stride = prod(d.window.stride for d in self.dimensions)
        weights = typical(self.columns * self.points * self.taps * self.depth) * self.dot.right.bytes
        row_bytes = self.pitch * stride * size * self.points
        fewest = (
            (_FEWEST_ROWS if self.is_direct else _WINOGRAD_ROWS[0])
            if weights > cache // 2 or not self.packed
            else 4 * self.tile.rows
        )
        most = _MOST_ROWS if self.is_direct else _WINOGRAD_ROWS[1]
        rows = derived(product(derived(d.products(d.extent)) for d in self.dimensions))
        batch = derived(volume(self.core.batch))
        boxes_wanted = derived(ceil_div(2 * THREADS - 1, derived(batch * ceil_div(self.columns, self.tile.columns))))
        budget = clamp(cache // 2 // row_bytes, fewest, most)
        for limit, floor in (
            (_MOST_STAGED_BYTES // row_bytes, self.tile.rows),
            (ceil_div(rows, boxes_wanted), self.tile.rows),
            # A thread that keeps to its own rows finds the last layer's results in its own cache.
            (ceil_div(rows, derived(ceil_div(THREADS, batch))), _ROWS_OF_A_THREAD),
        ):
            budget = derived(minimum(budget, derived(maximum(derived(limit), floor))))
        tiles: list[Size] = []
        for d in reversed(self.dimensions):
            units, each = derived(ceil_div(d.extent, d.unit)), d.products(d.unit)
            boxes = derived(ceil_div(units, derived(maximum(derived(budget // each), 1))))
            tiles.insert(0, derived(maximum(derived(ceil_div(units, boxes)), 1)))
            budget = derived(budget // (tiles[0] * each))
        return tiles

    def _allocate(self) -> None:
        k, dot = self.k, self.dot
        largest = [span.tile for span in self.spans]

        def shape(size: Callable[[_Dimension, Size], Size]) -> tuple[Size, list[Size]]:
            sizes = [derived(size(d, rows)) for d, rows in zip(self.dimensions, largest)]
            return derived(product(sizes)), sizes

        def plane(elements: Size) -> Size:
            """Winograd's planes are visited side by side, so they must not share cache sets either."""
            return derived(elements if self.is_direct else (ceil_div(elements, 32) * 2 + 1) * 16)

        positions, self.staged_shape = shape(_Dimension.staged)
        in_place = self.row_in_place is not None
        self.staged = self.operands = self.core.left.tag if in_place else k.scratch(dot.left, positions * self.pitch)
        positions, self.operand_shape = shape(_Dimension.operands)
        rows, _ = shape(_Dimension.products)
        self.operand_plane, self.sum_plane = plane(positions * self.pitch), plane(rows * self.out_pitch)
        self.sums = self.results = k.scratch(dot.accumulator, self.points * self.sum_plane)
        self.row_table, self.tap_table = k.pointer(k.scratch(I64, rows)), k.pointer(k.scratch(I64, self.taps))
        self.row_counts = [self.b.define(d.products(span.count), 1) for d, span in zip(self.dimensions, self.spans)]
        self.result_shape = self.row_counts
        if not self.is_direct:
            self.operands = k.scratch(dot.left, self.points * self.operand_plane)
            rows, self.result_shape = shape(lambda d, rows: round_up(rows, d.unit))
            self.results = k.scratch(dot.accumulator, rows * self.out_pitch)

    def _along_depth(self, value: scalars.Scalar, at: Size) -> scalars.Scalar:
        """An operand at a position of the flattened depth, which zeros fill up to whole groups."""
        axes = self.core.depth
        inside = value.substitute(dict(zip(axes, unflatten(at, [a.extent for a in axes]))))
        return scalars.guard([self.depth - 1 - at], inside, scalars.literal(0, value.dtype))

    def _stage_left(self) -> None:
        b, depth = self.b, axis("k", self.padded_depth if self.is_direct else round_up(self.depth, self.tile.lanes))
        places = [
            axis(f"p{n}", b.define(d.staged(s.count), 1)) for n, (d, s) in enumerate(zip(self.dimensions, self.spans))
        ]
        at = {d.window.position: s.start * d.window.stride + p for d, s, p in zip(self.dimensions, self.spans, places)}
        value = self._along_depth(scalars.cast(self.core.left, self.dot.left), depth).substitute(self.batch | at)
        # Winograd reads whole tiles and chunks, which may reach past the input.
        overhangs = [d.window.position.extent - 1 - at[d.window.position] for d in self.dimensions if d.is_transformed]
        value = _inside(overhangs, value)
        place = flatten(places, self.staged_shape) * derived(self.pitch) + depth
        emit_stage(self.k, Stage(self.staged, (*places, depth), (place,), value))

    def _write_tables(self) -> None:
        windows = [d.window for d in self.dimensions]
        chunks = [d.chunks for d in self.dimensions]
        chunks[-1:] = [1] if self._folds_taps() else chunks[-1:]
        for table, counts, steps in (
            (self.row_table, self.row_counts, [w.stride for w in windows]),
            (self.tap_table, chunks, [w.dilation for w in windows]),
        ):
            with ExitStack() as stack:
                at = [stack.enter_context(self.b.loop(count)) for count in counts]
                offset = flatten([i * step for i, step in zip(at, steps)], self.operand_shape) * derived(self.pitch)
                if table is self.row_table and self.row_in_place is not None:
                    rows = {w.position: span.start + i for w, span, i in zip(windows, self.spans, at)}
                    offset = substitute(self.row_in_place, {**self.batch, **rows})
                self.b.store(table, flatten(at, counts), self.b.size(offset))

    def _transform(
        self,
        counts: Sequence[Size],
        width: Size,
        apply: Callable[..., list[Reg]],
        sizes: Sequence[int],
        read: Callable[[list[Size], list[Size], tuple[int, ...], Size], Reg],
        write: Callable[[list[Size], list[Size], tuple[int, ...], Size, Reg], None],
    ) -> None:
        """For each of `counts` tiles and each vector of `width`: reads a grid of `sizes`, and transforms every axis.

        `read` and `write` get the tile's number, its first position, the place in the grid, and the vector's.
        """
        b = self.b
        with ExitStack() as stack:
            numbers, firsts = [], []
            for d, count in zip(self.dimensions, counts):
                phases = d.window.dilation if d.is_transformed else 1
                group, phase = stack.enter_context(b.loop(count // phases)), stack.enter_context(b.loop(phases))
                numbers.append(group * phases + phase)
                firsts.append(group * d.unit + phase)
            vector = stack.enter_context(b.loop(ceil_div(width, self.tile.lanes))) * self.tile.lanes
            grid = {at: read(numbers, firsts, at, vector) for at in combinations(*map(range, sizes))}
            for n, d in enumerate(self.dimensions):
                if d.is_transformed:
                    lines = {
                        at: [grid[(*at[:n], i, *at[n + 1 :])] for i in range(sizes[n])] for at in grid if at[n] == 0
                    }
                    grid = {
                        (*at[:n], i, *at[n + 1 :]): x
                        for at, line in lines.items()
                        for i, x in enumerate(apply(b, d.filtering, line))
                    }
            for at, value in grid.items():
                write(numbers, firsts, at, vector, value)

    def _spatial(
        self, tensor: Tensor, shape: list[Size], pitch: Size, firsts: list[Size], at: tuple[int, ...], vector: Size
    ) -> tuple[Reg, Size]:
        base = self.b.address(self.k.pointer(tensor), flatten(firsts, shape) * pitch + vector, tensor.type.dtype)
        return base, flatten([i * d.window.dilation for i, d in zip(at, self.dimensions)], shape) * pitch

    def _planar(self, tensor: Tensor, plane: Size, place: Size, at: tuple[int, ...]) -> tuple[Reg, Size]:
        point = flatten(at, [d.filtering.points for d in self.dimensions])
        return self.b.address(self.k.pointer(tensor), place, tensor.type.dtype), point * plane

    def _transform_left(self) -> None:
        b, pitch, dtype = self.b, self.pitch, self.dot.left
        self._transform(
            [d.operands(span.count) for d, span in zip(self.dimensions, self.spans)],
            self.depth,
            winograd.spread,
            [d.filtering.points for d in self.dimensions],
            lambda _, firsts, at, v: b.load(
                *self._spatial(self.staged, self.staged_shape, pitch, firsts, at, v), dtype, self.tile.lanes
            ),
            lambda numbers, _, at, v, x: b.store(
                *self._planar(self.operands, self.operand_plane, flatten(numbers, self.operand_shape) * pitch + v, at),
                x,
            ),
        )

    def _transform_sums(self) -> None:
        b, pitch, dtype = self.b, self.out_pitch, self.dot.accumulator
        self._transform(
            [d.products(span.count) for d, span in zip(self.dimensions, self.spans)],
            self.chunk.count,
            winograd.finish,
            [d.filtering.points for d in self.dimensions],
            lambda numbers, _, at, v: b.load(
                *self._planar(self.sums, self.sum_plane, flatten(numbers, self.row_counts) * pitch + v, at),
                dtype,
                self.tile.lanes,
            ),
            lambda _, firsts, at, v, x: b.store(
                *self._spatial(self.results, self.result_shape, pitch, firsts, at, v), x
            ),
        )

    def _right_panels(self, panels: Size, panel_elements: Size) -> Reg:
        """The first of this chunk's panels: of the packed weights, or else packed now."""
        k, core, dot, width = self.k, self.core, self.dot, self.tile.columns
        if self.packed:
            weights = k.pointer(self.packed[0])
            for sibling, packed in enumerate(self.packed[1:], 1):
                weights = self.b.select(self.sibling.equals(sibling), k.pointer(packed), weights)
            number = flatten(list(self.batch.values()), [a.extent for a in core.batch]) * ceil_div(self.columns, width)
            return self.b.address(weights, (number + self.chunk.start // width) * panel_elements, dot.right)
        buffer = k.scratch(dot.right, self.out_pitch * self.taps * self.padded_depth)
        step, column, member = axis("s", self.padded_depth // dot.group), axis("c", width), axis("g", dot.group)
        with self.b.loop(panels) as panel:
            at = self.chunk.start + panel * width + column
            value = scalars.cast(core.right, dot.right).substitute(self.batch | self._column_index(at))
            value = _inside(
                [self.columns - 1 - at] * (self.columns % width != 0),
                self._along_depth(value, step * dot.group + member),
            )
            axes = (*core.taps, step, column, member)
            emit_stage(
                k, Stage(buffer, axes, (panel * panel_elements + flatten(axes, [a.extent for a in axes]),), value)
            )
        return k.pointer(buffer)

    def _column_index(self, at: Size) -> dict[Symbol, Size]:
        return dict(zip(self.core.columns, unflatten(at, [a.extent for a in self.core.columns])))

    def _multiply(self) -> None:
        k, b, dot, width = self.k, self.b, self.dot, self.tile.columns
        folded = self.dimensions[-1].chunks if self._folds_taps() else 1
        taps, steps = self.taps // folded, self.padded_depth // dot.group * folded
        step_elements = width * dot.group
        panel_elements = derived(self.points * taps * steps * step_elements)
        panels = b.define(ceil_div(self.chunk.count, width), 1)
        right = self._right_panels(panels, panel_elements)
        # A block of the right operand is some whole taps, or else a part of one.
        most = max(64, k.cpu.second_cache // _BLOCKS_IN_CACHE // (step_elements * dot.right.bytes))
        steps_at_once = derived(minimum(round_up(ceil_div(steps, ceil_div(steps, most)), 4), steps))
        taps_at_once = derived(ceil_div(taps, ceil_div(taps, maximum(most // steps, 1))))
        taps, steps = derived(taps), derived(steps)
        with ExitStack() as stack:
            point = stack.enter_context(b.loop(self.points))
            used = b.define(taps - self._idle_taps(point), 1)
            tap = stack.enter_context(b.loop(ceil_div(used, taps_at_once))) * taps_at_once
            step = stack.enter_context(b.loop(ceil_div(steps, steps_at_once))) * steps_at_once
            tap_count, step_count = (
                b.define(minimum(taps_at_once, used - tap), 1),
                b.define(minimum(steps_at_once, steps - step), 1),
            )
            first = b.define(((point * taps + tap) * steps + step) * step_elements)
            after = b.size(first + tap_count * step_count * step_elements)
            after = b.select(after < panel_elements, after, b.size(panels * panel_elements))
            rows = b.define(product(self.row_counts), 1)

            def start_of(panel: Size) -> Reg:
                return b.size(panel * panel_elements + first)

            def multiply(tile: Microkernel, panel: Size, upcoming: Reg) -> None:
                plane = point * self.operand_plane
                tile.call(
                    b,
                    left=b.address(k.pointer(self.operands), plane + step * dot.group, dot.left),
                    rows=(self.row_table, rows),
                    taps=(b.address(self.tap_table, tap, I64), tap_count),
                    steps=step_count,
                    right=b.address(right, start_of(panel), dot.right),
                    out=b.address(k.pointer(self.sums), point * self.sum_plane + panel * width, dot.accumulator),
                    out_stride=self.out_pitch,
                    accumulate=tap + step,
                    upcoming=b.address(right, upcoming, dot.right),
                )

            pairs: Size = 0
            if self.is_direct and interval(volume(self.core.rows))[0] <= 2 and self.out_pitch > width:
                pairs = b.define(select(is_less(rows, 3), panels // 2, 0))
                with b.loop(pairs) as pair:
                    multiply(self.tile.streaming, 2 * pair, start_of(2 * pair + 1))
            with b.loop(b.define(panels - 2 * pairs)) as number:
                panel = 2 * pairs + number
                multiply(self.tile, panel, b.select(b.size(panel + 1) < panels, start_of(panel + 1), after))

    def _idle_taps(self, point: Size) -> Size:
        """Winograd's last point sees only a chunk's last tap, which is padding in a last chunk that is short."""
        windowed = [d for d in self.dimensions if d.window.taps != 1]
        is_short = len(windowed) == 1 and windowed[0].chunks * windowed[0].filtering.taps != windowed[0].window.taps
        return point // (self.points - 1) if is_short else 0

    def _finish(self, stage: Stage) -> None:
        rows = [axis(f"r{n}", span.count) for n, span in enumerate(self.spans)]
        column = axis("c", self.chunk.count)
        at = {
            d.window.row: span.start + row
            for d, span, row in zip(self.dimensions, self.spans, rows)
            if isinstance(d.window.row, Axis)
        }
        total = scalars.load(self.results, [flatten(rows, self.result_shape) * self.out_pitch + column])
        stage = substituted(
            replace(stage, core=None),
            (*rows, column),
            self.batch | at | self._column_index(self.chunk.start + column),
        )
        emit_stage(self.k, replace(stage, body=scalars.replace_parts(stage.body, {scalars.result(total.dtype): total})))


def _inside(conditions: list[Size], value: scalars.Scalar) -> scalars.Scalar:
    return scalars.guard(conditions, value, scalars.literal(0, value.dtype))
