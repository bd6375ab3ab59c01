"""Chooses how a contraction is computed."""

from dataclasses import dataclass
from itertools import product as combinations
from math import ceil, prod

from planish.base.dtypes import BF16, F32, I32, DType
from planish.codegen.winograd import MAX_POINTS, Filtering
from planish.ir import scalars
from planish.ir.formats import WeightFormat
from planish.ir.loops import Contraction, Window
from planish.ir.types import Axis, typical, volume
from planish.symbolic import Size, interval
from planish.targets.cpu.machine.instructions import DotProduct, multiply_add
from planish.targets.cpu.machine.processor import Processor, values_of

_STREAMED_BYTES_PER_CYCLE = 4  # from memory, by one core: about 12 GB/s on Zen 3 and Ice Lake
_TRANSFORM_CYCLES = 2.5  # for each vector that a Winograd transform reads or writes
_MOST_EXTRA_BYTES = 8 << 20  # that transforming one layer's weights may add to a program
_TYPICAL_ROWS = 1024  # along a window whose length is not known


def has_constant_right(core: Contraction) -> bool:
    """Whether the right operand can be packed at compile time."""
    right = core.right
    return (
        isinstance(right, scalars.Load)
        and right.tensor.constant is not None
        and all(i == 0 or isinstance(i, Axis) for i in right.sizes)
        and right.symbols == {*core.batch, *core.columns, *core.inner_axes}
        and len(right.symbols) == sum(i != 0 for i in right.sizes)
        and tuple(i.extent if isinstance(i, Axis) else 1 for i in right.sizes) == right.tensor.type.shape
    )


def reason_not_to_tile(core: Contraction) -> str | None:
    """Why plain vector loops serve better than packed panels and register tiles, if they do."""
    columns = volume(core.columns)
    rows = volume(core.rows)
    depth = volume(core.inner_axes)
    if isinstance(columns, int) and columns < 4:
        return f"{columns} column{'s' * (columns != 1)} would leave a register tile almost empty"
    if isinstance(depth, int) and depth < 4:
        return f"each sum has only {depth} term{'s' * (depth != 1)}"
    if isinstance(rows, int) and rows < 3 and not has_constant_right(core):
        return "packing the right operand would cost more than the product"
    return None


def choose_dot(
    cores: list[Contraction], cpu: Processor, precision: str, algorithm: "Algorithm"
) -> tuple[DotProduct, WeightFormat]:
    """The instruction that multiplies, and how the panels of the right operand hold their elements."""
    core = cores[0]
    if core.accumulator is I32 and core.left.dtype.bits == core.right.dtype.bits == 8:
        weights = max(map(_values_of_right, cores), key=len)
        return cpu.integer_dot(values_of(core.left.dtype), weights), WeightFormat(core.right.dtype)
    dot = multiply_add(core.accumulator)
    if core.accumulator is not F32 or not algorithm.is_direct:
        return dot, WeightFormat(core.accumulator)
    if precision == "fast" and (in_bf16 := [each for each in cpu.dot_products if each.left is BF16]):
        return in_bf16[0], WeightFormat(BF16)
    narrowest = {_narrowest_float(each) for each in cores}
    return dot, WeightFormat(narrowest.pop() if len(narrowest) == 1 else F32)


def _narrowest_float(core: Contraction) -> DType:
    """That holds the right operand exactly. Narrowing f32 pays only with a row or two, when memory sets the pace."""
    if not has_constant_right(core):
        return F32
    if core.right.dtype.is_half:
        return core.right.dtype
    may_stream = not core.windows and interval(volume(core.rows))[0] <= 2
    return (may_stream and scalars.as_load(core.right).tensor.traits.exact_half) or F32


def _values_of_right(core: Contraction) -> range:
    if has_constant_right(core) and scalars.as_load(core.right).tensor.traits.fits_seven_bits:
        return range(-64, 65)
    return values_of(core.right.dtype)


def chunks_of(window: Window, filtering: Filtering) -> Size:
    """A long filter is a sum of short ones, which share their transformed inputs."""
    return -(-window.taps // filtering.taps) if filtering.taps > 1 else window.taps


@dataclass(frozen=True)
class Algorithm:
    filterings: tuple[Filtering, ...]
    reason: str

    @property
    def is_direct(self) -> bool:
        return all(filtering.points == 1 for filtering in self.filterings)

    def __str__(self) -> str:
        return "direct" if self.is_direct else "Winograd " + " x ".join(map(str, self.filterings))


def choose_algorithm(cores: list[Contraction], cpu: Processor, precision: str) -> Algorithm:
    """One algorithm for contractions that differ only in their weights."""
    core = cores[0]
    direct = (Filtering(),) * len(core.windows)
    if precision == "strict":
        return Algorithm(direct, "precision is strict")
    if core.accumulator is not F32 or not has_constant_right(core) or len(core.windows) > 2:
        return Algorithm(direct, "Winograd needs constant f32 weights, and one or two spatial axes")
    if any(scalars.as_load(each.right).tensor.traits.is_exact_filter for each in cores):
        return Algorithm(direct, "these weights count, shift or mask, which Winograd would not do exactly")
    most = _weights(core, direct) + _MOST_EXTRA_BYTES // F32.bytes
    options = (option for option in combinations(*map(_filterings, core.windows)) if _weights(core, option) <= most)
    cycles = {option: _cycles(core, option, cpu) for option in options}
    best = min(cycles, key=cycles.__getitem__)
    if cycles[best] > 0.9 * cycles[direct]:
        return Algorithm(direct, "no Winograd form is estimated to be faster")
    return Algorithm(best, f"estimated to take {cycles[best] / cycles[direct]:.0%} of the direct form's time")


def _filterings(window: Window) -> list[Filtering]:
    taps = window.taps
    if window.stride != 1 or not isinstance(window.row, Axis) or not isinstance(taps, int):
        return [Filtering()]
    whole = [Filtering(outputs, taps) for outputs in (2, 4) if outputs + taps - 1 <= MAX_POINTS]
    return [Filtering(), *whole, *[Filtering(4, 4)] * (taps > 4)]


def _weights(core: Contraction, filterings: tuple[Filtering, ...]) -> int:
    slices = prod(f.points * typical(chunks_of(window, f)) for window, f in zip(core.windows, filterings))
    return slices * typical(volume(core.depth + core.columns))


def _cycles(core: Contraction, filterings: tuple[Filtering, ...], cpu: Processor) -> float:
    lanes = cpu.lanes(F32)
    depth = typical(volume(core.depth))
    columns = typical(volume(core.columns))
    windowed = {window.row for window in core.windows}
    tiles = typical(volume(row for row in core.rows if row not in windowed))
    for window, filtering in zip(core.windows, filterings):
        extent = window.row.extent if isinstance(window.row, Axis) else 1
        rows = (
            extent if isinstance(extent, int) else _TYPICAL_ROWS if len(filterings) == 1 else max(typical(extent), 16)
        )
        phases = window.dilation if filtering.points > 1 else 1
        tiles *= ceil(rows / (filtering.outputs * phases)) * phases
    points = prod(filtering.points for filtering in filterings)
    weights = _weights(core, filterings)
    multiplying = tiles * (weights / lanes / 2 + points * columns / lanes * 4)
    streaming = 4 * weights / _STREAMED_BYTES_PER_CYCLE
    transformed = sum(filtering.points > 1 for filtering in filterings)
    transforming = (
        tiles * points * (ceil(depth / lanes) + ceil(columns / lanes)) * _TRANSFORM_CYCLES * (transformed + 1) / 2
    )
    return max(multiplying, streaming) + 0.2 * streaming + (transforming if transformed else 0)
