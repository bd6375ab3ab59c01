"""A few vectors times a large matrix that is not packed, as in a step of a decoder whose weights are inputs.

Memory sets the pace. So the matrix is read several rows at a time, each from end to end, which is what the processor's
prefetchers follow. A few columns at a time would touch a new page for every few cache lines.
"""

from contextlib import ExitStack
from dataclasses import replace

from planish.codegen.axes import flatten_stage, substituted
from planish.codegen.evaluate import Evaluator, lane_axis
from planish.codegen.sequential import open_loops
from planish.ir import scalars
from planish.ir.loops import Contraction, Stage
from planish.ir.types import axis, flatten, typical, volume
from planish.symbolic import Size, ceil_div, maximum, product, substitute
from planish.targets.cpu.kernel import THREADS, Kernel, KernelBuilder, derived, within
from planish.targets.cpu.loops.nests import emit_stage
from planish.targets.cpu.loops.vectors import Mapping, lane_stride, vector_loop

_ROWS_AT_ONCE = 8
_WIDEST_CHUNK = 4096  # columns, whose sums stay in L1
_MOST_VECTORS = 8  # on Zen 4, 8 x 30,000 x 2,000 then took half the time of register tiles
_UNCACHED_BYTES = 16 << 20
_FEWEST_COLUMNS = 256  # with fewer, all the sums of a task fit in registers


def is_streamed(k: KernelBuilder, stage: Stage) -> bool:
    """Whether the right operand is a large matrix of floats whose columns are neighbours in memory."""
    core = flatten_stage(stage).core
    assert isinstance(core, Contraction)
    if core.windows or len(core.depth) != 1 or len(core.columns) != 1 or not core.accumulator.is_float:
        return False
    (column,) = core.columns
    lanes = k.cpu.lanes(core.accumulator)
    strides = {lane_stride(load.sizes[0], column, lanes) for load in scalars.loads_in(core.right)}
    is_large = typical(column.extent) >= _FEWEST_COLUMNS and typical(volume(core.depth)) >= 4 * _ROWS_AT_ONCE
    return is_large and strides - {0} == {1} and volume(core.rows) in range(1, _most_vectors(core) + 1)


def _most_vectors(core: Contraction) -> int:
    """Packing a matrix that no cache holds takes longer than streaming it past a few more vectors."""
    size = typical(volume(core.depth + core.columns)) * core.right.dtype.bytes
    return _MOST_VECTORS if size >= _UNCACHED_BYTES else 2


def schedule_streamed(k: KernelBuilder, stage: Stage) -> Kernel:
    """A task sums a wide chunk of columns into scratch memory, on which the epilogue then runs."""
    b = k.b
    stage = flatten_stage(stage)
    core = stage.core
    assert isinstance(core, Contraction)
    (column,) = core.columns
    (depth,) = core.depth
    dtype = core.accumulator
    lanes = k.cpu.lanes(dtype)
    k.notes.append(("streamed rows", f"the matrix is read where it lies, {_ROWS_AT_ONCE} whole rows at a time"))

    vectors = ceil_div(column.extent, lanes)
    chunks = THREADS * derived(ceil_div(column.extent, THREADS * _WIDEST_CHUNK))
    shared = (*core.batch, column)
    ones = [1] * len(core.batch)
    tile = maximum(derived(ceil_div(vectors, maximum(derived(chunks), 1))), 4)
    spans = k.spans([a.extent for a in shared], [*ones, tile], [*ones, lanes])
    inner, mapping = within(shared, spans)
    outer = (*core.rows, inner[-1])
    shape = [*(a.extent for a in core.rows), spans[-1].tile]
    sums = k.scratch(dtype, product(shape))
    place = flatten(outer, shape)
    mapping |= {a: span.start for a, span in zip(core.batch, spans)}
    term = core.as_reduction().term.substitute(mapping)

    def add_rows(first: Size, count: int) -> None:
        def step(at: Mapping, evaluate: Evaluator) -> None:
            terms = [term.substitute(at | {depth: first + n}) for n in range(count)]
            total = terms[0]
            for each in terms[1:]:
                total = scalars.apply("add", each, total)
            offset = substitute(place, at)
            start = substitute(offset, {lane_axis(lanes): 0})
            before = b.load(k.pointer(sums), start, dtype, lanes, evaluate.mask, changing=True)
            evaluate.store(sums, offset, before + evaluate(total))

        with ExitStack() as stack:
            vector_loop(k, inner[-1], lanes, lanes, open_loops(stack, b, core.rows), step)

    everything = axis("e", product(shape))
    emit_stage(k, Stage(sums, (everything,), (everything,), scalars.literal(0, dtype)))
    blocks = b.define(depth.extent // _ROWS_AT_ONCE)
    with b.loop(blocks) as block:
        add_rows(block * _ROWS_AT_ONCE, _ROWS_AT_ONCE)
    if depth.extent % _ROWS_AT_ONCE != 0:
        with b.loop(b.define(depth.extent % _ROWS_AT_ONCE)) as row:
            add_rows(blocks * _ROWS_AT_ONCE + row, 1)
    body = scalars.replace_parts(stage.body, {scalars.result(core.dtype): scalars.load(sums, [place])})
    emit_stage(k, substituted(replace(stage, body=body, core=None), outer, mapping))
    return k.finish("matmul", volume(stage.axes) * (depth.extent + 8) // 2)
