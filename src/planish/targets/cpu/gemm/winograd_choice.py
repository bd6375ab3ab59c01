"""Chooses between direct convolution and Winograd's forms, by an estimate of their cycles."""

import itertools
from math import ceil, prod

from planish.base.dtypes import F32
from planish.codegen.winograd import MAX_POINTS, Filtering
from planish.ir import scalars
from planish.ir.loops import Contraction, Window
from planish.ir.types import Axis, typical, volume
from planish.targets.cpu.gemm.strategy import Algorithm, chunks_of, has_constant_right
from planish.targets.cpu.machine.processor import Processor

_STREAMED_BYTES_PER_CYCLE = 4  # from memory, by one core: about 12 GB/s on Zen 3 and Ice Lake
_TRANSFORM_CYCLES = 2.5  # for each vector that a Winograd transform reads or writes
_MOST_EXTRA_BYTES = 8 << 20  # that transforming one layer's weights may add to a program
_TYPICAL_ROWS = 1024  # along a window whose length is not known


def choose_algorithm(cores: list[Contraction], cpu: Processor, precision: str) -> Algorithm:
    """One algorithm for contractions that differ only in their weights."""
    core = cores[0]
    direct = (Filtering(),) * len(core.windows)
    if precision == "strict":
        return Algorithm(direct, "precision is strict")
    if not cpu.family.gains_by_winograd:
        return Algorithm(direct, "Winograd's method would magnify this processor's coarser rounding")
    if core.accumulator is not F32 or not has_constant_right(core) or len(core.windows) > 2:
        return Algorithm(direct, "Winograd needs constant f32 weights, and one or two spatial axes")
    if any(scalars.as_load(each.right).tensor.traits.is_exact_filter for each in cores):
        return Algorithm(direct, "these weights count, shift or mask, which Winograd would not do exactly")
    most = _weights(core, direct) + _MOST_EXTRA_BYTES // F32.bytes
    options = itertools.product(*map(_filterings, core.windows))
    cycles = {option: _cycles(core, option, cpu) for option in options if _weights(core, option) <= most}
    best = min(cycles, key=cycles.__getitem__)
    if cycles[best] > 0.9 * cycles[direct]:
        return Algorithm(direct, "no Winograd form is estimated to be faster")
    return Algorithm(best, f"estimated to take {cycles[best] / cycles[direct]:.0%} of the direct form's time")


def _filterings(window: Window) -> list[Filtering]:
    taps = window.taps
    if window.stride != 1 or not isinstance(window.row, Axis) or not isinstance(taps, int):
        return [Filtering()]
    found = [Filtering()]
    found += [Filtering(outputs, taps) for outputs in (2, 4) if outputs + taps - 1 <= MAX_POINTS]
    if taps > 4:
        found.append(Filtering(4, 4))  # in chunks of four taps
    return found


def _weights(core: Contraction, filterings: tuple[Filtering, ...]) -> int:
    """How many weights there are once they are transformed."""
    slices = prod(f.points * typical(chunks_of(window, f)) for window, f in zip(core.windows, filterings))
    return slices * typical(volume(core.depth + core.columns))


def _typical_rows(window: Window, rank: int) -> int:
    extent = window.row.extent if isinstance(window.row, Axis) else 1
    if isinstance(extent, int):
        return extent
    return _TYPICAL_ROWS if rank == 1 else max(typical(extent), 16)


def _cycles(core: Contraction, filterings: tuple[Filtering, ...], cpu: Processor) -> float:
    lanes = cpu.lanes(F32)
    depth = typical(volume(core.depth))
    columns = typical(volume(core.columns))
    windowed = {window.row for window in core.windows}
    tiles = typical(volume(row for row in core.rows if row not in windowed))
    for window, filtering in zip(core.windows, filterings):
        rows = _typical_rows(window, len(filterings))
        phases = window.dilation if filtering.points > 1 else 1
        tiles *= ceil(rows / (filtering.outputs * phases)) * phases
    points = prod(filtering.points for filtering in filterings)
    weights = _weights(core, filterings)
    multiplying = tiles * (weights / lanes / 2 + points * columns / lanes * 4)
    streaming = 4 * weights / _STREAMED_BYTES_PER_CYCLE
    transformed = sum(filtering.points > 1 for filtering in filterings)
    cycles = max(multiplying, streaming) + 0.2 * streaming
    if transformed:
        vectors = tiles * points * (ceil(depth / lanes) + ceil(columns / lanes))
        cycles += vectors * _TRANSFORM_CYCLES * (transformed + 1) / 2
    return cycles
