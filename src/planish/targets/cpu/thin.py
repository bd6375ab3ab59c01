"""Contractions with too few columns for a register tile, such as depthwise convolutions: plain reductions serve."""

from dataclasses import replace

from planish.ir import scalars
from planish.ir.loops import Contraction, Group, Stage
from planish.ir.types import Axis, axis, flatten, volume
from planish.kernels.axes import flatten_stage, substituted
from planish.symbolic import Size, Symbol, maximum, product
from planish.targets.cpu.groups import box, schedule_group
from planish.targets.cpu.kernel import Kernel, KernelBuilder, within
from planish.targets.cpu.nests import emit_stage

_CHANNEL_VECTORS = 8


def schedule_thin(k: KernelBuilder, stage: Stage) -> Kernel:
    core = stage.core
    assert isinstance(core, Contraction)
    if core.windows:
        return _schedule_windowed(k, flatten_stage(stage))
    return replace(schedule_group(k, Group([replace(stage, core=core.as_reduction())], [stage.axes])), kind="matmul")


def _schedule_windowed(k: KernelBuilder, stage: Stage) -> Kernel:
    """The input is staged for each box, so that its prologue and its padding are not repeated for every tap."""
    core, lanes = stage.core, k.cpu.vector_bytes // 4
    assert isinstance(core, Contraction)
    outer = core.rows + core.batch
    extents = [a.extent for a in outer]
    units = [1] * len(core.rows) + [_CHANNEL_VECTORS * lanes] * len(core.batch)
    budget = k.cpu.second_cache // 16 // maximum(volume(core.depth) * product(w.stride for w in core.windows), 1)
    channels = product(units)
    tiles = box(extents[: len(core.rows)], units[: len(core.rows)], budget // channels) + [1] * len(core.batch)
    spans = dict(zip(outer, k.spans(extents, tiles, units)))
    inner, mapping = within(outer, list(spans.values()))

    windows = {w.position: w for w in core.windows}
    staged_axes = [a for a in core.left_axes if a not in core.batch + core.depth] + [*core.batch, *core.depth]
    starts: list[Size] = []
    counts: list[Size] = []
    shape: list[Size] = []
    for a in staged_axes:
        window = windows.get(a)
        span = spans.get(window.row if window else a)  # type: ignore[call-overload]
        start, count, tile = (span.start, span.count, span.tile) if span else (0, *(1 if window else a.extent,) * 2)
        starts.append(start * window.stride if window else start)
        counts.append(window.footprint(count) if window else count)
        shape.append(window.footprint(tile) if window else tile)
    staged = k.scratch(core.left.dtype, product(shape))
    shape = [k.parameter(extent) for extent in shape]
    places: list[Axis] = [axis(f"s{n}", count) for n, count in enumerate(counts)]
    at: dict[Symbol, Size] = {a: start + place for a, start, place in zip(staged_axes, starts, places)}
    emit_stage(k, Stage(staged, tuple(places), (flatten(places, shape),), core.left.substitute(at)))

    left = scalars.load(staged, [flatten([a - start for a, start in zip(staged_axes, starts)], shape)])
    emit_stage(
        k, substituted(replace(stage, core=replace(core, left=left).as_reduction()), inner + core.columns, mapping)
    )
    return k.finish("convolution", volume(stage.axes) * (2 * volume(core.inner_axes) + 8) // lanes)
