"""The routines of Winograd's inner product, which all kernels share.

Balanced rows lie as [tile][segment][row][term], so that a register tile reads them as one stream. Beside them, each
row has two numbers: the sum of its own products, and what its results are to be multiplied by.
"""

from itertools import cycle

from planish.base.dtypes import BOOL, F32, I32, I64
from planish.ir.kernel import POINTER, Function, Reg
from planish.kernels.builder import Builder, Variable
from planish.symbolic import Size, ceil_div
from planish.targets.cpu.pairs import COLUMN_SCALES, COLUMN_SUMS, FEWEST_LARGE, HEADER_ROWS, PAIRS, SEGMENT, TILE
from planish.targets.cpu.prefetching import CACHE_LINE, Prefetcher

BALANCE, MULTIPLY, STREAM, MEND, RESTORE = (
    f"planish_pairs_{name}" for name in ("balance", "multiply", "stream", "mend", "restore")
)

_ENERGY_RANGE = 2.0**100  # of a row's mean square, either way, within which no square that matters is lost
_BIAS, _MANTISSA_BITS = 127, 23


def scales_for(b: Builder, energy: Reg) -> tuple[Reg, Reg]:
    """A power of two that brings a mean square near 1, and its reciprocal. Both are 0 where that is out of range."""
    is_usual = (energy > 1 / _ENERGY_RANGE) & (energy < _ENERGY_RANGE)
    exponent = ((b.bitcast(energy, I32) >> _MANTISSA_BITS) - (_BIAS - 1)) >> 1
    down, up = (b.select(is_usual, b.bitcast((_BIAS + e) << _MANTISSA_BITS, F32), 0) for e in (-exponent, exponent))
    return down, up


def build_balance() -> Function:
    """Gathers one block of some rows, and scales it. Lists the *odd* rows, which are left as zeros, and counts them.

    A row is odd if it is out of range, or has too few large terms.
    """
    b = Builder(BALANCE, [POINTER, POINTER, I64, POINTER, I64, POINTER, POINTER, POINTER, POINTER], I64)
    left, row_table, row_count, segment_table, segment_count, term_scales, balanced, row_numbers, odd_rows = (
        b.parameters
    )
    segments, odd_count = b.name(segment_count, 1), b.variable(0, I64)
    share = 1 / b.cast(b.size(segments * SEGMENT), F32)
    signs = b.constant(tuple(PAIRS.get(term, 0) for term in range(SEGMENT)), F32, SEGMENT)

    def read(row: Size, segment: Size) -> Reg:
        origin = b.address(left, b.load(row_table, row, I64), F32)
        return b.load(origin, b.load(segment_table, segment, I64), F32, SEGMENT)

    with b.loop((b.name(row_count, 1) + TILE.rows - 1) // TILE.rows) as tile:
        # Rows go side by side, to hide the latency of their sums. The last one fills up its tile.
        rows = [b.name(b.op("min", b.size(tile * TILE.rows + r), row_count - 1)) for r in range(TILE.rows)]
        places = [b.address(balanced, (tile * segments * TILE.rows + r) * SEGMENT, F32) for r in range(TILE.rows)]
        origins = [b.address(left, b.load(row_table, row, I64), F32) for row in rows]
        squares, products, magnitudes = ([b.variable(0, F32, SEGMENT) for _ in rows] for _ in range(3))
        with b.loop(segments) as segment:
            shift, scale = b.load(segment_table, segment, I64), b.load(term_scales, segment * SEGMENT, F32, SEGMENT)
            for origin, place, square, product, magnitude in zip(origins, places, squares, products, magnitudes):
                x = b.load(origin, shift, F32, SEGMENT) * scale
                b.store(place, segment * TILE.rows * SEGMENT, x)
                square.set(b.fma(x, x, square.get()))
                magnitude.set(magnitude.get() + abs(x))
                product.set(b.fma(x, b.shuffle(x, x, range(1, SEGMENT + 1)), product.get()))
        energy, size = (_totals(b, [total.get() for total in totals]) for totals in (squares, magnitudes))
        sums = _totals(b, [product.get() * signs for product in products])
        # Where both terms of a pair are large, their product would swamp the results unless the row is made smaller.
        down, up = scales_for(b, b.op("max", abs(sums) * b.op("sqrt", share), energy * share))
        down, up = (b.select(size * size >= FEWEST_LARGE * energy, scale, 0) for scale in (down, up))
        with b.when(b.any(up.equals(0))), b.loop(TILE.rows) as r:
            row, is_odd = tile * TILE.rows + r, b.variable(False, BOOL)
            with b.when(b.pure("extract", F32, 1, up, b.size(r)).equals(0) & (b.size(row) < row_count)):
                with b.loop(segments) as segment:
                    is_odd.set(is_odd.get() | b.any(read(row, segment).differs(0)))  # zeros need no mending
                    start = ((tile * segments + segment) * TILE.rows + r) * SEGMENT
                    b.store(balanced, start, b.constant(0, F32, SEGMENT))
                b.store(odd_rows, odd_count.get(), b.size(row))
                odd_count.set(odd_count.get() + b.cast(is_odd.get(), I64))
        b.store(row_numbers, 2 * tile * TILE.rows, b.select(up > 0, sums * down * down, 0))
        b.store(row_numbers, (2 * tile + 1) * TILE.rows, up)
        factors = [b.splat(b.part(down, r, 1), SEGMENT) for r in range(TILE.rows)]
        with b.loop(segments) as segment:
            for place, factor in zip(places, factors):
                at = segment * TILE.rows * SEGMENT
                b.store(place, at, b.load(place, at, F32, SEGMENT, changing=True) * factor)
    b.finish(odd_count.get())
    return b.function


def _totals(b: Builder, vectors: list[Reg]) -> Reg:
    """The sum of each vector, in a lane of its own."""
    count = len(vectors)
    while len(vectors) > 1 or vectors[0].lanes > count:
        both = list(zip(vectors[::2], vectors[1::2])) or [(vectors[0], vectors[0])]
        lanes = range(vectors[0].lanes * min(len(vectors), 2))
        vectors = [b.shuffle(x, y, lanes[::2]) + b.shuffle(x, y, lanes[1::2]) for x, y in both]
    return vectors[0]


def build_multiply(panels: int = 1) -> Function:
    """Multiplies balanced rows by one block of a panel, as a microkernel does; or a row or two by two panels.

    The rows are passed once for each vector of columns. LLVM then cannot share their loads, and folds each into its
    instruction; on Zen 4 a broadcast on its own would take an adder's turn.
    """
    operands = [*[POINTER] * TILE.vectors, POINTER, I64, I64, POINTER, I64, I64, *[POINTER] * 4]
    b = Builder(MULTIPLY if panels == 1 else STREAM, operands)
    *lefts, row_numbers, row_count, segment_count, out, out_stride, accumulate = b.parameters[:-4]
    headers, rights = b.parameters[-4::2], b.parameters[-3::2]  # of this panel, and of the upcoming or second one
    rows, segments, lanes = b.name(row_count, 1), b.name(segment_count, 1), TILE.lanes
    vectors = [(panel, v) for panel in range(panels) for v in range(TILE.vectors)]
    segment_bytes = SEGMENT * TILE.columns * F32.bytes
    prefetcher = Prefetcher(b, rights[1], b.define(ceil_div(rows, TILE.rows), 1), segment_bytes)
    for line in range(0, HEADER_ROWS * TILE.columns, CACHE_LINE // F32.bytes):
        b.effect("prefetch", b.address(headers[1], line, F32))

    def multiply(tile: Size, first: Size, height: int) -> None:
        starts = [b.address(left, (tile * segments * TILE.rows + first) * SEGMENT, F32) for left in lefts]
        sums = [[b.variable(0, F32, lanes) for _ in vectors] for _ in range(height)]
        with b.loop(segments) as segment:
            if panels == 1:
                prefetcher.advance(1)
            terms = [b.address(starts[v], segment * TILE.rows * SEGMENT, F32) for _, v in vectors]
            weights = [b.address(rights[p], segment * SEGMENT * TILE.columns + v * lanes, F32) for p, v in vectors]
            _add_segment(b, sums, terms, weights)
        results = []
        for r, totals in enumerate(sums):
            row_sum, row_scale = (b.load(row_numbers, (2 * tile + n) * TILE.rows + first + r, F32) for n in range(2))
            for (panel, v), total in zip(vectors, totals):
                column_sum, column_scale = (
                    b.load(headers[panel], n * TILE.columns + v * lanes, F32, lanes)
                    for n in (COLUMN_SUMS, COLUMN_SCALES)
                )
                place = (tile * TILE.rows + first + r) * b.name(out_stride) + panel * TILE.columns + v * lanes
                results.append((place, (total.get() - column_sum - row_sum) * row_scale, column_scale))
        with b.when(accumulate.differs(0)) as adding:
            for place, value, scale in results:
                b.store(out, place, b.fma(value, scale, b.load(out, place, F32, lanes, changing=True)))
        with b.otherwise(adding):
            for place, value, scale in results:
                b.store(out, place, b.fma(value, scale, 0))

    if panels == 1:
        with b.loop(rows // TILE.rows) as tile:
            multiply(tile, 0, TILE.rows)
    for height in (4, 2, 1) if panels == 1 else (2, 1):
        with b.when((row_count & height).differs(0)):
            multiply(rows // TILE.rows, b.name(row_count & (TILE.rows - 2 * height)), height)
    return b.function


def _add_segment(b: Builder, sums: list[list[Variable]], lefts: list[Reg], rights: list[Reg]) -> None:
    for first in range(0, SEGMENT, 3):
        terms = range(first, min(first + 3, SEGMENT))
        for r, totals in enumerate(sums):
            for left, right, total in zip(lefts, rights, totals):
                x = [b.load(left, r * SEGMENT + term, F32) for term in terms]
                w = [b.load(right, term * TILE.columns, F32, TILE.lanes) for term in terms]
                if first in PAIRS:
                    factors = (w[0] + x[1], w[1] + x[0]) if PAIRS[first] > 0 else (-(w[0] - x[1]), w[1] - x[0])
                    total.set(b.fma(*factors, total.get()))
                total.set(b.fma(x[-1], w[-1], total.get()))


def build_mend() -> Function:
    """Adds the direct product of each odd row with one block of a panel."""
    b = Builder(MEND, [POINTER, POINTER, POINTER, I64, POINTER, POINTER, I64, POINTER, POINTER, POINTER, I64])
    left, row_table, segment_table, segment_count, term_scales, odd_rows, odd_count = b.parameters[:7]
    header, right, out, out_stride = b.parameters[7:]
    column_scales = b.load(header, COLUMN_SCALES * TILE.columns, F32, TILE.columns)
    with b.loop(b.name(odd_count)) as number:
        row = b.load(odd_rows, number, I64)
        origin, terms = b.address(left, b.load(row_table, row, I64), F32), b.array(F32, SEGMENT)
        sums = [b.variable(0, F32, TILE.columns) for _ in range(2)]
        with b.loop(b.name(segment_count, 1)) as segment:
            inputs = b.load(origin, b.load(segment_table, segment, I64), F32, SEGMENT)
            b.store(terms, 0, inputs * b.load(term_scales, segment * SEGMENT, F32, SEGMENT))
            for term, total in zip(range(SEGMENT), cycle(sums)):
                weights = b.load(right, (segment * SEGMENT + term) * TILE.columns, F32, TILE.columns) * column_scales
                total.set(b.fma(b.load(terms, term, F32, changing=True), weights, total.get()))
        before = b.load(out, row * out_stride, F32, TILE.columns, changing=True)
        b.store(out, row * out_stride, before + (sums[0].get() + sums[1].get()))
    return b.function


def build_restore() -> Function:
    """Copies one block of a panel as it was before it was balanced."""
    b = Builder(RESTORE, [POINTER, POINTER, POINTER, I64, POINTER])
    right, header, term_scales, term_count, out = b.parameters
    column_scales = b.load(header, COLUMN_SCALES * TILE.columns, F32, TILE.columns)
    with b.loop(b.name(term_count, 1)) as term:
        weights = b.load(right, term * TILE.columns, F32, TILE.columns)
        b.store(out, term * TILE.columns, weights * column_scales * b.load(term_scales, term, F32))
    return b.function
