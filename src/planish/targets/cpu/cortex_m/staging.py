"""Copies a band's input to scratch memory, with its padding and its prologue."""

from dataclasses import replace
from functools import partial
from itertools import groupby

from planish.base.dtypes import I32, DType
from planish.codegen.axes import simplify, substituted
from planish.codegen.evaluate import Evaluator, lane_axis
from planish.ir import scalars
from planish.ir.loops import Stage
from planish.ir.scalars import Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, TensorType, axis
from planish.operators.primitives.sources import numbers
from planish.symbolic import Size, Symbol, linear_in, substitute, symbols_of
from planish.targets.cpu.cortex_m.microkernel import in_blocks
from planish.targets.cpu.kernel import KernelBuilder
from planish.targets.cpu.loops.nests import emit_stage

WORD = 4
_MOST_UNROLLED = 12  # copies


def band_memory(k: KernelBuilder, dtype: DType, elements: int) -> Tensor:
    elements += -elements % WORD
    return k.scratch(dtype, elements, Tensor("band", TensorType(dtype, (elements,))))


def is_word_aligned(tensor: Tensor, offset: Size) -> bool:
    """A tensor starts at a word, unless it is one of a loop's stacked items and those are not whole words."""
    return tensor.type.bytes % WORD == 0 and (offset * tensor.type.dtype.bytes) % WORD == 0


def stage_line(k: KernelBuilder, target: Tensor, x: Axis, channel: Axis, place: Size, value: Scalar) -> None:
    """Stores `value` for each position and channel. What its padding asks of the whole line is tested once."""
    b = k.b
    line = Stage(target, (x, channel), (place,), value)
    uniform = []
    if isinstance(value, scalars.Guard) and not value.lookups:
        uniform = [condition for condition in value.sizes if symbols_of(condition).isdisjoint(line.axes)]
    if not uniform:
        _emit_pieces(k, line)
        return
    inside = scalars.guard([condition for condition in value.sizes if condition not in uniform], *value.args)
    holds = b.size(uniform[0]) >= 0
    for condition in uniform[1:]:
        holds &= b.size(condition) >= 0
    with b.when(holds) as statement:
        _emit_pieces(k, replace(line, body=inside))
    with b.otherwise(statement):
        _emit_pieces(k, replace(line, body=value.args[1]))


def _emit_pieces(k: KernelBuilder, line: Stage) -> None:
    """Cuts a line where its padding starts and ends, if that is known now."""
    x, channel = line.axes
    value = line.body
    if not isinstance(value, scalars.Guard) or value.lookups or symbols_of(*value.sizes) != {x}:
        _emit_piece(k, line)
        return

    def is_inside(position: int) -> bool:
        return min(numbers(substitute(condition, {x: position}) for condition in value.sizes)) >= 0

    for inside, run in groupby(range(*numbers([x.extent])), is_inside):
        positions = list(run)
        part = axis(x.name, len(positions))
        piece = replace(line, body=value.args[0 if inside else 1])
        _emit_piece(k, substituted(piece, (part, channel), {x: positions[0] + part}))


def _emit_piece(k: KernelBuilder, piece: Stage) -> None:
    """A plain copy is unrolled, and moves whole registers where it can."""
    source = piece.body.args[0] if scalars.applies(piece.body, "cast") else piece.body
    is_plain = isinstance(source, scalars.Load | scalars.Literal) and not source.lookups
    stage = simplify(piece)
    if not is_plain or len(stage.axes) not in (1, 2):
        emit_stage(k, piece)
        return
    stage = _in_words(k, stage)
    *outer, inner = stage.axes
    is_dense = source is piece.body and all(_stride(offset, inner) == 1 for _, offset in _accesses(stage))
    most_lanes = max(k.cpu.vector_bytes // stage.body.dtype.bytes, 1) if is_dense else 1
    (extent,) = numbers([inner.extent])
    lines = outer[0] if outer else axis("line", 1)

    def copy(line: Size, first: Size, count: int) -> None:
        done = 0
        while done < count:
            lanes = min(most_lanes, 1 << (count - done).bit_length() - 1)
            at: dict[Symbol, Size] = {lines: line, inner: first + done + (lane_axis(lanes) if lanes > 1 else 0)}
            evaluate = Evaluator(k, lanes)
            evaluate.store(stage.target, substitute(stage.index[0], at), evaluate(stage.body.substitute(at)))
            done += lanes

    def copy_lines(first_line: Size, count: int) -> None:
        for line in range(count):
            in_blocks(k.b, extent, most_lanes * _MOST_UNROLLED, partial(copy, first_line + line))

    (line_count,) = numbers([lines.extent])
    in_blocks(k.b, line_count, max(4 * most_lanes // extent, 1), copy_lines)


def _accesses(stage: Stage) -> list[tuple[Tensor, Size]]:
    return [(stage.target, stage.index[0]), *((load.tensor, load.sizes[0]) for load in stage.loads())]


def _stride(offset: Size, along: Axis) -> Size | None:
    linear = linear_in(offset, along)
    return linear[0] if linear else None


def _in_words(k: KernelBuilder, stage: Stage) -> Stage:
    """A copy of narrow elements as one of words, if they lie so."""
    inner = stage.axes[-1]
    body = stage.body
    count = WORD // body.dtype.bytes
    if count < 2 or inner.extent % count != 0 or not isinstance(body, scalars.Load | scalars.Literal):
        return stage
    for tensor, offset in _accesses(stage):
        if _stride(offset, inner) != 1 or not is_word_aligned(tensor, substitute(offset, {inner: 0})):
            return stage
    word = axis("word", inner.extent // count)

    def in_words(offset: Size) -> Size:
        return substitute(offset, {inner: word * count}) // count

    if isinstance(body, scalars.Load):
        body = scalars.load(k.view(k.pointer(body.tensor), I32), [in_words(body.sizes[0])])
    else:
        body = scalars.Literal.make(I32, body.bits * count)
    return Stage(k.view(k.pointer(stage.target), I32), (*stage.axes[:-1], word), (in_words(stage.index[0]),), body)
