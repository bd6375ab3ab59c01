"""Cuts a contraction into tasks: a box of rows by a chunk of columns each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod

from planish.codegen.winograd import Filtering
from planish.ir.loops import Contraction, ScaledContraction, Window
from planish.ir.scalars import Load
from planish.ir.types import Axis, axis, flatten, typical, volume
from planish.symbolic import Size, Symbol, ceil_div, clamp, interval, maximum, minimum, product, round_up
from planish.targets.cpu.gemm.microkernel import Microkernel
from planish.targets.cpu.gemm.strategy import chunks_of
from planish.targets.cpu.kernel import KernelBuilder, Span, derived

# Measured on Zen 3, where halving or doubling any of these changed whole models by less than 3%.
_CHUNK_BYTES = 256  # of one row of results
_DIRECT_ROWS = 96, 192  # the fewest that make up for streaming the weights from afar, and the most
_WINOGRAD_ROWS = 48, 96  # the same, in tiles
_ROWS_PER_PACKING = 384  # where each box packs a large right operand again. On Zen 4, 15% faster than 96 in f64
_ROWS_OF_A_THREAD = 48
_TASKS_OF_A_THREAD = 8
_MOST_STAGED_BYTES = 4 << 20


@dataclass(frozen=True)
class Dimension:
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


def _tiles_in(extent: Size, tile: Size) -> Size:
    return derived(ceil_div(derived(extent), derived(tile)))


def _at_least(size: Size, floor: int) -> Size:
    return derived(maximum(derived(size), floor))


class Tiling:
    """The sizes of a contraction as its microkernel sees them, and this task's part of it."""

    def __init__(
        self,
        k: KernelBuilder,
        core: Contraction,
        dimensions: list[Dimension],
        tile: Microkernel,
        products: int,
        chunk_bytes: int = _CHUNK_BYTES,
        row_multiple: int = 1,
    ) -> None:
        """`products` are fused horizontally. A box is a multiple of `row_multiple` long, unless it is the last."""
        self.k = k
        self.core = core
        self.dimensions = dimensions
        self.tile = tile
        self.columns = volume(core.columns)
        self.depth = volume(core.depth)
        self.padded_depth = round_up(self.depth, tile.dot.terms)
        self.points = prod(d.filtering.points for d in dimensions)
        self.is_direct = self.points == 1
        self.taps = product(d.chunks for d in dimensions)

        ones = [1] * len(core.batch)
        extents = [*(a.extent for a in core.batch), *(d.extent for d in dimensions)]
        tiles = [*ones, *self._row_tiles()]
        if dimensions:
            tiles[-1] = derived(round_up(tiles[-1], row_multiple))
        units = [*ones, *(d.unit for d in dimensions)]
        boxes = product(_tiles_in(ceil_div(n, unit), size) for n, size, unit in zip(extents, tiles, units))
        panels = ceil_div(self.columns, tile.columns)
        most = max(2, chunk_bytes // (tile.columns * tile.dot.total.bytes))
        most = max(1, min(most, panels)) if isinstance(panels, int) else most
        # Narrower chunks where the threads would otherwise get only a task or two each.
        share = boxes * products * panels // derived(_TASKS_OF_A_THREAD * (self.k.threads - 1) + 1)
        chunk = derived(clamp(derived(share), 1, most))
        self._cuts = [*extents, products, self.columns], [*tiles, 1, chunk], [*units, 1, tile.columns]
        spans = k.spans(*self._cuts)
        self.batch, self.spans = self._box(spans)
        self.product_number = k.b.size(spans[-2].start)
        self.chunk = spans[-1]
        self.widest_chunk = most * tile.columns
        has_few_rows = interval(volume(core.rows))[0] <= tile.streaming.rows
        self.may_stream = self.is_direct and has_few_rows and most > 1
        self.batch_number = flatten(list(self.batch.values()), extents[: len(ones)])
        self.tasks_per_product = ceil_div(panels, chunk)
        self.tasks_per_box = products * self.tasks_per_product
        self.row_counts = self.counts(Dimension.products)

    def _box(self, spans: list[Span]) -> tuple[dict[Symbol, Size], list[Span]]:
        return {a: span.start for a, span in zip(self.core.batch, spans)}, spans[len(self.core.batch) : -2]

    def box_of(self, task: Size) -> tuple[dict[Symbol, Size], list[Span]]:
        """The `batch` and the `spans` of another task."""
        return self._box(self.k.spans(*self._cuts, task=task))

    def counts(self, size: Callable[[Dimension, Size], Size]) -> list[Size]:
        """One of `Dimension`'s sizes along each axis of this task's box."""
        return [self.k.b.define(size(d, span.count), 1) for d, span in zip(self.dimensions, self.spans)]

    def room(self, size: Callable[[Dimension, Size], Size]) -> list[Size]:
        """The same for the largest box."""
        return [derived(size(d, span.tile)) for d, span in zip(self.dimensions, self.spans)]

    def idle_taps(self, point: Size) -> Size:
        """Winograd's last point sees only a chunk's last tap, which is padding in a last chunk that is short."""
        windowed = [d for d in self.dimensions if d.window.taps != 1]
        is_short = len(windowed) == 1 and windowed[0].chunks * windowed[0].filtering.taps != windowed[0].window.taps
        return point // (self.points - 1) if is_short else 0

    def _row_tiles(self) -> list[Size]:
        """Boxes as tall as L2 holds, of about equal size, and enough of them for the threads."""
        cache = self.k.cpu.l2_bytes
        dot = self.tile.dot
        height = self.tile.rows
        stride = prod(d.window.stride for d in self.dimensions)
        row_bytes = _at_least(self.padded_depth * stride * dot.left.bytes * self.points, 1)
        weights = typical(self.columns * self.points * self.taps * self.depth) * self.tile.weights.stored.bytes
        fewest, most = _DIRECT_ROWS if self.is_direct else _WINOGRAD_ROWS
        if self.k.cpu.family.issues_packets:  # local memory holds a box's operand in one half, its sums in a quarter
            fewest = height
            most = max(cache // 4 // (2 * self.tile.columns * dot.total.bytes), height)
        is_constant = isinstance(self.core.right, Load) and self.core.right.tensor.constant is not None
        if (
            not is_constant
            and not self.core.windows
            and not isinstance(self.core, ScaledContraction)
            and weights > cache
        ):
            fewest = most = _ROWS_PER_PACKING
        stays_near = weights <= cache // 2 and is_constant
        budget = clamp(cache // 2 // row_bytes, 4 * height if stays_near else fewest, most)
        rows = product(derived(d.products(d.extent)) for d in self.dimensions)
        batch = volume(self.core.batch)
        boxes_wanted = _tiles_in(2 * self.k.threads - 1, batch * ceil_div(self.columns, self.tile.columns))
        for limit, floor in (
            (_MOST_STAGED_BYTES // row_bytes, height),
            (_tiles_in(rows, boxes_wanted), height),
            # A thread that keeps to its own rows finds the last layer's results in its own cache.
            (_tiles_in(rows, _tiles_in(self.k.threads, batch)), _ROWS_OF_A_THREAD),
        ):
            budget = derived(minimum(derived(budget), _at_least(limit, floor)))
        tiles: list[Size] = []
        for d in reversed(self.dimensions):
            units = ceil_div(d.extent, d.unit)
            each = d.products(d.unit)
            tiles.insert(0, _at_least(_tiles_in(units, _tiles_in(units, _at_least(budget // each, 1))), 1))
            budget = derived(budget // (tiles[0] * each))
        return tiles
