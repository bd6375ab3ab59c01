"""Fills HVX's 32 lanes in integer layers with few channels, by making neighbouring outputs columns of one product.

The weights are repeated for each of those outputs, with zeros where it does not read an input. Floats are left alone,
since a zero times an infinity is not 0.
"""

from dataclasses import replace

import numpy as np

from planish.base.dtypes import I32, Array
from planish.base.origins import Provenance
from planish.ir import scalars
from planish.ir.loops import Block, Contraction, Stage, Window
from planish.ir.scalars import Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, TensorType, axis, volume
from planish.operators.primitives.sources import numbers
from planish.symbolic import Size, Symbol, substitute
from planish.targets.cpu.gemm.strategy import has_constant_right
from planish.targets.cpu.hexagon.hvx import LANES

_MOST_GROUPED_INPUTS = 16  # a grouped layer becomes a dense one, whose work grows with its inputs


def fold_outputs(block: Block, provenance: Provenance) -> None:
    for group in block.groups():
        stage = group.stages[0]
        core = stage.core
        if type(core) is Contraction and len(group.stages) == 1 and (count := _outputs_to_fold(core)) > 1:
            group.stages[0] = _folded(stage, core, count)
            group.shared = [()]
            reason = f"{volume(core.batch + core.columns)} channels would fill few of the {LANES} lanes"
            provenance.decide(stage.origins, f"{count} outputs side by side in a vector", reason)


def _last_row(core: Contraction) -> Size:
    return core.windows[-1].row if core.windows else core.rows[-1] if core.rows else 0


def _outputs_to_fold(core: Contraction) -> int:
    row = _last_row(core)
    is_bytes = core.accumulator is I32 and core.left.dtype.bits == core.right.dtype.bits == 8
    if not is_bytes or not has_constant_right(core) or not isinstance(row, Axis) or not isinstance(row.extent, int):
        return 1
    channels, inputs = numbers([volume(core.batch + core.columns), volume(core.batch + core.depth)])
    if not channels or (core.batch and (not core.windows or inputs > _MOST_GROUPED_INPUTS)):
        return 1
    return max((n for n in (2, 4, 8) if n * channels <= LANES and row.extent % n == 0), default=1)


def _constant(array: Array, like: scalars.Load, index: tuple[Size, ...]) -> Scalar:
    tensor = Tensor(like.tensor.name, TensorType(like.dtype, array.shape), constant=np.ascontiguousarray(array))
    return scalars.load(tensor, index)


def _folded(stage: Stage, core: Contraction, count: int) -> Stage:
    row = _last_row(core)
    assert isinstance(row, Axis)
    fewer = axis(row.name, row.extent // count)
    member = axis("member", count)
    groups = tuple(axis(f"{a.name}'", a.extent) for a in core.batch)
    left = core.left.substitute(dict(zip(core.batch, groups)))
    windows = core.windows
    if windows:
        last = windows[-1]
        tap = axis("span", last.footprint(count))
        windows = (*windows[:-1], Window(fewer, tap, last.position, count * last.stride, 1))
        depth = groups + core.depth
    else:
        last = Window(row, 0, row, 1, 1)
        tap = axis("span", count)
        left = left.substitute({row: fewer * count + tap})
        depth = (tap, *core.depth)
    other_taps = tuple(a for a in core.taps if a is not last.tap)
    columns = (member, *core.batch, *core.columns)
    axes = (*columns, *other_taps, tap, *groups, *core.depth)
    weights = _spread_weights(core, last, count).reshape(numbers(a.extent for a in axes))
    rows = tuple(fewer if a is row else a for a in core.rows)
    right = _constant(weights, scalars.as_load(core.right), axes)
    at: dict[Symbol, Size] = {row: fewer * count + member}
    return replace(
        stage,
        axes=(*(fewer if a is row else a for a in stage.axes), member),
        index=tuple(substitute(i, at) for i in stage.index),
        body=_with_repeated_constants(stage.body, member, set(columns)).substitute(at),
        core=Contraction((), rows, columns, depth, windows, left, right, I32),
    )


def _spread_weights(core: Contraction, last: Window, count: int) -> Array:
    """As [member, group, column, other taps, position, group of the input, depth]."""
    load = scalars.as_load(core.right)
    assert load.tensor.constant is not None
    used = [i for i in load.sizes if i != 0]
    order = [used.index(a) for a in (*core.batch, *core.columns, *core.taps, *core.depth)]
    groups, columns, taps, depth = numbers([volume(core.batch), volume(core.columns), last.taps, volume(core.depth)])
    weights = load.tensor.constant.squeeze().transpose(order).reshape(groups, columns, -1, taps, depth)
    spread = np.zeros((count, *weights.shape[:3], *numbers([last.footprint(count)]), groups, depth), weights.dtype)
    for member, group, tap in np.ndindex(count, groups, taps):
        spread[member, group, :, :, member * last.stride + tap * last.dilation, group] = weights[group, :, :, tap]
    return spread


def _with_repeated_constants(body: Scalar, member: Axis, channels: set[Axis]) -> Scalar:
    """Each member gets a copy of the constants of its channels, so that a vector reads them in one piece."""

    def repeat(_: Scalar, part: Scalar) -> Scalar:
        if not isinstance(part, scalars.Load) or part.tensor.constant is None or part.lookups:
            return part
        if not part.symbols or not part.symbols <= channels:
            return part
        array = part.tensor.constant
        return _constant(np.broadcast_to(array, (*numbers([member.extent]), *array.shape)), part, (member, *part.sizes))

    return scalars.transform(body, repeat)
