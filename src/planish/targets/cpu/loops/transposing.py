"""Pointwise loops whose tensors are contiguous along different axes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from planish.base.dtypes import DType
from planish.codegen.builder import Builder
from planish.codegen.evaluate import Evaluator, lane_axis, lanes_below
from planish.fusion.layout import typical_stride
from planish.ir import loops, scalars
from planish.ir.kernel import Reg
from planish.ir.loops import Stage
from planish.ir.scalars import Scalar
from planish.ir.types import Axis, axis
from planish.symbolic import Size, ceil_div, minimum
from planish.targets.cpu.kernel import KernelBuilder
from planish.targets.cpu.loops.vectors import Mapping, lane_stride, store_element


def unconditional_loads(expression: Scalar) -> list[scalars.Load]:
    """The loads under no guard and with no index from data, which are safe to make ahead of their use."""
    found: dict[Scalar, None] = {}
    pending = [expression]
    while pending:
        part = pending.pop()
        if part not in found and not isinstance(part, scalars.Guard):
            found[part] = None
            pending += part.args
    return [part for part in found if isinstance(part, scalars.Load) and not part.lookups]


def transposed(b: Builder, rows: list[Reg]) -> list[Reg]:
    """Exchanges ever smaller squares across the diagonal, in the shuffles that processors do fastest."""
    lanes = len(rows)

    def interleave(run: int, half: int) -> list[int]:
        group = min(max(4, 2 * run), lanes)
        starts = [g + half * group // 2 + i for g in range(0, lanes, group) for i in range(0, group // 2, run)]
        return [source + start + i for start in starts for source in (0, lanes) for i in range(run)]

    order = list(range(lanes))
    places = [[(r, c) for c in order] for r in order]  # where each element came from
    run = 1
    while run < lanes:
        pairs = [(r, r + run) for r in order if not r & run]
        for low, high in pairs:
            both = places[low] + places[high]
            x = rows[low]
            y = rows[high]
            for target, half in ((low, 0), (high, 1)):
                rows[target] = b.shuffle(x, y, interleave(run, half))
                places[target] = [both[i] for i in interleave(run, half)]
        run *= 2
    # Each row now holds one column, but not in order.
    by_column = {origins[0][1]: row for origins, row in zip(places, rows)}
    return [by_column[column] for column in order]


def emit_transposing(k: KernelBuilder, stage: Stage, along: Axis, across: Axis, lanes: int, at: Mapping) -> None:
    """Computes along one axis, while what is contiguous across it is transposed in square blocks."""
    b = k.b
    lane = lane_axis(lanes)

    def needs_transposing(offset: Size) -> bool:
        return lane_stride(offset, along, lanes) not in (0, 1) and lane_stride(offset, across, lanes) == 1

    def new_block(dtype: DType) -> loops.Tensor:
        return k.view(b.array(dtype, lanes * lanes), dtype)

    def transpose(block: loops.Tensor) -> None:
        pointer = k.pointer(block)
        dtype = block.type.dtype
        rows = [b.load(pointer, r * lanes, dtype, lanes, changing=True) for r in range(lanes)]
        for r, row in enumerate(transposed(b, rows)):
            b.store(pointer, r * lanes, row)

    blocks = {
        load: new_block(load.dtype) for load in unconditional_loads(stage.body) if needs_transposing(load.sizes[0])
    }
    result = new_block(stage.target.type.dtype) if needs_transposing(stage.index[0]) else None
    row = axis("row", lanes)
    body = scalars.replace_parts(
        stage.body, {load: scalars.load(block, [row * lanes + lane]) for load, block in blocks.items()}
    )
    order = sorted((along, across), key=lambda a: -typical_stride(stage.index[0], a))
    with b.loop(ceil_div(order[0].extent, lanes)) as first, b.loop(ceil_div(order[1].extent, lanes)) as second:
        starts = {order[0]: first * lanes, order[1]: second * lanes}
        counts = {
            a: lanes if a.extent % lanes == 0 else b.define(minimum(lanes, a.extent - starts[a]), 1) for a in order
        }

        def each_row(vector: Axis, other: Axis, step: Callable[[Size, Mapping, Evaluator], None]) -> None:
            def rows(mask: Reg | None) -> None:
                def one_row(r: Size) -> None:
                    position = at | {vector: starts[vector] + lane, other: starts[other] + r, row: r}
                    step(r, position, Evaluator(k, lanes, mask))

                count = counts[other]
                # With no reordering to overlap the rows, they go in pairs, and share what does not vary.
                in_pairs = k.cpu.family.issues_packets
                with b.loop(ceil_div(count, 2) if in_pairs else count, hoist_loads=in_pairs) as r:
                    for each in (2 * r, b.define(minimum(2 * r + 1, count - 1))) if in_pairs else (r,):
                        one_row(each)

            if isinstance(counts[vector], int):
                rows(None if counts[vector] == lanes else lanes_below(b, b.size(counts[vector]), lanes))
                return
            with b.when(b.size(counts[vector]).equals(lanes)) as is_whole:
                rows(None)
            with b.otherwise(is_whole):
                rows(lanes_below(b, b.size(vector.extent % lanes), lanes))

        def compute(r: Size, at: Mapping, evaluate: Evaluator) -> None:
            if result is None:
                store_element(replace(stage, body=body), at, evaluate)
            else:
                b.store(k.pointer(result), r * lanes, evaluate.vector(body.substitute(at)))

        def fetch(load: Scalar, block: loops.Tensor, r: Size, at: Mapping, evaluate: Evaluator) -> None:
            b.store(k.pointer(block), r * lanes, evaluate(load.substitute(at)))

        for load, block in blocks.items():
            each_row(across, along, partial(fetch, load, block))
            transpose(block)
        each_row(along, across, compute)
        if result is not None:
            transpose(result)
            storing = replace(stage, body=scalars.load(result, [row * lanes + lane]))
            each_row(across, along, lambda r, at, evaluate: store_element(storing, at, evaluate))
