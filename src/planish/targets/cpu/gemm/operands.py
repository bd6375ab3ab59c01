"""Brings a task's operands into the form that microkernels read."""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext

from planish.base.dtypes import I32, I64, integer_type
from planish.ir import scalars
from planish.ir.kernel import Reg
from planish.ir.loops import Stage
from planish.ir.scalars import Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, axis, flatten, unflatten
from planish.symbolic import Size, Symbol, ceil_div, linear_in, product, recombine, round_up, substitute
from planish.targets.cpu.gemm import winograd
from planish.targets.cpu.gemm.tiling import Dimension, Tiling
from planish.targets.cpu.gemm.winograd import Grid
from planish.targets.cpu.kernel import Packed
from planish.targets.cpu.loops.nests import emit_stage
from planish.targets.cpu.prefetching import CACHE_LINE

_FEW_CHANNELS = 64


def spread_over(axes: tuple[Axis, ...], position: Size) -> dict[Symbol, Size]:
    return dict(zip(axes, unflatten(position, [a.extent for a in axes])))


def _or_zero(conditions: list[Size], value: Scalar) -> Scalar:
    return scalars.guard(conditions, value, scalars.literal(0, value.dtype))


def _at_depth(t: Tiling, value: Scalar, position: Size) -> Scalar:
    """Zeros fill the depth up to whole groups."""
    return _or_zero([t.depth - 1 - position], value.substitute(spread_over(t.core.depth, position)))


def _as_word(fields: list[Scalar]) -> Scalar:
    """Narrow values side by side in 32 bits. The first one's guard stays outermost, where loops can be cut at it."""
    first = fields[0]
    if isinstance(first, scalars.Guard) and not first.lookups:
        is_alike = [isinstance(field, scalars.Guard) and field.sizes == first.sizes for field in fields]
        sides = ([f.args[side] if alike else f for f, alike in zip(fields, is_alike)] for side in (0, 1))
        return scalars.guard(first.sizes, *map(_as_word, sides))
    unsigned = integer_type(first.dtype.bits, signed=False)
    word: Scalar = scalars.literal(0, I32)
    for number, field in enumerate(fields):
        bits = scalars.cast(field if field.dtype is unsigned else scalars.bitcast(field, unsigned), I32)
        word = scalars.apply("or", word, scalars.apply("shl", bits, scalars.literal(number * unsigned.bits, I32)))
    return word


class LeftOperand:
    """A box's rows, with tables of where each row and each tap begins.

    Unless they can be read in place, they are staged in scratch memory, with their prologue and their padding.
    """

    def __init__(self, t: Tiling) -> None:
        self.t = t
        k = t.k
        dtype = t.tile.dot.left
        windows = t.core.windows
        has_few_channels = isinstance(t.depth, int) and t.depth < _FEW_CHANNELS
        self.folds_taps = has_few_channels and t.is_direct and bool(windows) and windows[-1].dilation == 1
        """With few channels, the taps along the last axis are neighbours in one longer sum."""
        self.folded_taps = t.dimensions[-1].chunks if self.folds_taps else 1
        self.rows = k.pointer(k.scratch(I64, product(t.room(Dimension.products))))
        self.taps = k.pointer(k.scratch(I64, t.taps))
        self._row_in_place = self._find_row_in_place()
        if self._row_in_place is not None:
            self.grid = self.staged = Grid(scalars.as_load(t.core.left).tensor, [1] * len(t.dimensions), 0)
            return
        # An odd number of cache lines between positions spreads them over the cache's sets.
        line = CACHE_LINE // dtype.bytes
        lines = ceil_div(t.padded_depth, line)
        lines = lines if isinstance(lines, int) and lines % 4 else lines // 2 * 2 + 1
        is_dense = self.folds_taps or k.cpu.family.issues_packets
        pitch = t.padded_depth if is_dense else lines * line
        self.grid = self.staged = Grid.allocate(k, dtype, t.room(Dimension.staged), pitch)
        if not t.is_direct:
            self.grid = Grid.allocate(k, dtype, t.room(Dimension.operands), pitch, t.points)

    def _find_row_in_place(self) -> Size | None:
        core = self.t.core
        dot = self.t.tile.dot
        depth = axis("k", self.t.depth)
        is_plain = isinstance(core.left, scalars.Load) and not core.left.lookups and core.left.dtype is dot.left
        if core.windows or not is_plain or self.t.depth % dot.terms != 0:
            return None
        linear = linear_in(recombine(substitute(core.left.sizes[0], spread_over(core.depth, depth))), depth)
        if not linear or linear[0] != 1 or (dot.takes_scalar and linear[1] % dot.terms != 0):
            return None
        return linear[1]

    def prepare(self) -> None:
        if self._row_in_place is None:
            self._stage()
        if not self.t.is_direct:
            winograd.spread(self.t, self.staged, self.grid)
        self._write_tables()

    def _stage(self) -> None:
        t = self.t
        depth = axis("k", t.padded_depth if t.is_direct else round_up(t.depth, t.tile.lanes))
        places = [axis(f"p{n}", count) for n, count in enumerate(t.counts(Dimension.staged))]
        at: dict[Symbol, Size] = {
            d.window.position: span.start * d.window.stride + p for d, span, p in zip(t.dimensions, t.spans, places)
        }
        value = _at_depth(t, scalars.cast(t.core.left, t.tile.dot.left), depth).substitute({**t.batch, **at})
        # Winograd reads whole tiles and chunks, which may reach past the input.
        reaching = [d.window.position for d in t.dimensions if d.is_transformed]
        value = _or_zero([position.extent - 1 - at[position] for position in reaching], value)
        offset = self.staged.offset(places)
        terms = t.tile.dot.terms
        if terms > 1 and t.padded_depth == terms and self.folds_taps:
            # So few channels, as of an image, fill one word. Vectors then run along the positions.
            words = t.k.view(t.k.pointer(self.staged.tensor), I32)
            word = _as_word([value.substitute({depth: term}) for term in range(terms)])
            emit_stage(t.k, Stage(words, tuple(places), (offset // terms,), word))
        else:
            emit_stage(t.k, Stage(self.staged.tensor, (*places, depth), (offset + depth,), value))

    def _write_tables(self) -> None:
        t = self.t
        b = self.t.k.b
        windows = [d.window for d in t.dimensions]
        chunks = [d.chunks for d in t.dimensions]
        with ExitStack() as stack:
            at = [stack.enter_context(b.loop(count)) for count in t.row_counts]
            if self._row_in_place is None:
                offset = self.grid.offset([i * w.stride for i, w in zip(at, windows)])
            else:
                rows: dict[Symbol, Size] = {w.position: span.start + i for w, span, i in zip(windows, t.spans, at)}
                offset = substitute(self._row_in_place, {**t.batch, **rows})
            b.store(self.rows, flatten(at, t.row_counts), b.size(offset))
        with ExitStack() as stack:
            counts = [*chunks[:-1], 1] if self.folds_taps else chunks
            at = [stack.enter_context(b.loop(count)) for count in counts]
            offset = self.grid.offset([i * w.dilation for i, w in zip(at, windows)])
            b.store(self.taps, flatten(at, counts), b.size(offset))


def own_pointer(t: Tiling, weights: Sequence[Tensor]) -> Reg:
    """Given a tensor for each of the products that are fused horizontally, the one for this task's."""
    pointer = t.k.pointer(weights[0])
    for number, packed in enumerate(weights[1:], 1):
        pointer = t.k.b.select(t.product_number.equals(number), t.k.pointer(packed), pointer)
    return pointer


def packed_panels(t: Tiling, weights: list[Packed], panel_elements: Size) -> Reg:
    """The first panel of this task's chunk, among weights that were packed at compile time."""
    panel = t.batch_number * ceil_div(t.columns, t.tile.columns) + t.chunk.start // t.tile.columns
    return t.k.b.address(own_pointer(t, weights), panel * panel_elements, t.tile.weights.stored)


def pack_panels(t: Tiling, operands: Sequence[Scalar], panels: Size, panel_elements: Size) -> Reg:
    """Packs this task's chunk of a right operand as the program runs. There is an operand for each fused product."""
    k = t.k
    core = t.core
    terms = t.tile.dot.terms
    width = t.tile.columns
    stored = t.tile.weights.stored
    buffer = k.scratch(stored, t.widest_chunk * t.taps * t.padded_depth)
    step = axis("s", t.padded_depth // terms)
    column = axis("c", width)
    member = axis("g", terms)
    axes = (*core.taps, step, column, member)
    for number, operand in enumerate(operands):
        is_own = k.b.when(t.product_number.equals(number)) if len(operands) > 1 else nullcontext()
        with is_own, k.b.loop(panels) as panel:
            at = t.chunk.start + panel * width + column
            value = scalars.cast(operand, stored).substitute(t.batch | spread_over(core.columns, at))
            inside = [] if t.columns % width == 0 else [t.columns - 1 - at]
            value = _or_zero(inside, _at_depth(t, value, step * terms + member))
            place = panel * panel_elements + flatten(axes, [a.extent for a in axes])
            emit_stage(k, Stage(buffer, axes, (place,), value))
    return k.pointer(buffer)
