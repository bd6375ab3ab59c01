"""Chooses how a contraction is computed: by register tiles or not, and with which instruction."""

from dataclasses import dataclass
from math import prod

from planish.base.dtypes import BF16, F32, I32, DType
from planish.codegen.winograd import Filtering
from planish.ir import scalars
from planish.ir.formats import WeightFormat
from planish.ir.loops import Contraction, Window
from planish.ir.types import Axis, volume
from planish.symbolic import Size, interval
from planish.targets.cpu.machine.instructions import DotProduct, multiply_add
from planish.targets.cpu.machine.processor import Processor, values_of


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
        noun = "column" if columns == 1 else "columns"
        return f"{columns} {noun} would leave a register tile almost empty"
    if isinstance(depth, int) and depth < 4:
        noun = "term" if depth == 1 else "terms"
        return f"each sum has only {depth} {noun}"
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
    in_bf16 = [each for each in cpu.dot_products if each.left is BF16]
    if precision == "fast" and in_bf16:
        return in_bf16[0], WeightFormat(BF16)
    narrowest = {_narrowest_float(each) for each in cores}
    return dot, WeightFormat(narrowest.pop() if len(narrowest) == 1 else F32)


def _narrowest_float(core: Contraction) -> DType:
    """That holds the right operand exactly. Narrowing f32 pays only with a row or two, when memory sets the pace."""
    if not has_constant_right(core):
        return F32
    if core.right.dtype.is_half:
        return core.right.dtype
    fewest_rows = prod(max(interval(row.extent)[0], 1) for row in core.rows)
    if core.windows or fewest_rows > 2:
        return F32
    return scalars.as_load(core.right).tensor.traits.exact_half or F32


def _values_of_right(core: Contraction) -> range:
    if has_constant_right(core) and scalars.as_load(core.right).tensor.traits.fits_seven_bits:
        return range(-64, 65)
    return values_of(core.right.dtype)


def chunks_of(window: Window, filtering: Filtering) -> Size:
    """A long filter is a sum of short ones, which share their transformed inputs."""
    return -(-window.taps // filtering.taps) if filtering.taps > 1 else window.taps


@dataclass(frozen=True)
class Algorithm:
    """How a convolution is computed along each of its windows, and why."""

    filterings: tuple[Filtering, ...]
    reason: str

    @property
    def is_direct(self) -> bool:
        return all(filtering.points == 1 for filtering in self.filterings)

    def __str__(self) -> str:
        return "direct" if self.is_direct else "Winograd " + " x ".join(map(str, self.filterings))
