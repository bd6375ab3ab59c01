"""Lays constant weights out as a microkernel reads them: [batch][panel][point][tap][depth / group][column][group]."""

from collections.abc import Mapping
from math import prod

import numpy as np

from planish.base.dtypes import Array
from planish.codegen.winograd import Filtering
from planish.ir import scalars
from planish.ir.loops import Contraction
from planish.ir.scalars import Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, TensorType, volume
from planish.operators.primitives.sources import numbers
from planish.symbolic import ceil_div
from planish.targets.cpu.gemm.microkernel import Microkernel
from planish.targets.cpu.gemm.strategy import chunks_of
from planish.targets.cpu.kernel import Packed

_ELEMENTS_AT_ONCE = 1 << 18  # temporaries stay in the cache, however large the weights are


def pack(core: Contraction, tile: Microkernel, filterings: tuple[Filtering, ...]) -> Packed:
    """The constant right operand in panels. The weights are read only when the program is filled."""
    load = scalars.as_load(core.right)
    dot = tile.dot
    width = tile.columns
    used = [i for i in load.sizes if i != 0]
    order = tuple(used.index(a) for a in (*core.batch, *core.columns, *core.taps, *core.depth))
    batch, columns, depth = numbers([volume(core.batch), volume(core.columns), volume(core.depth)])
    taps = numbers(window.taps for window in core.windows)
    chunks = numbers(map(chunks_of, core.windows, filterings))
    slices = prod(f.points for f in filterings) * prod(chunks)
    shape = numbers((batch, ceil_div(columns, width), slices, ceil_div(depth, dot.terms), width, dot.terms))

    def fill(packed: Array, arrays: Mapping[Tensor, Array]) -> None:
        weights = arrays[load.tensor].squeeze().transpose(order).reshape(batch, columns, *taps, depth)
        at_once = max(1, _ELEMENTS_AT_ONCE // prod(shape[2:]))
        for number in range(batch):
            for first in range(0, shape[1], at_once):
                panels = packed[number, first : first + at_once]
                part = tile.weights.pack(weights[number, first * width : (first + at_once) * width])
                part = _transformed(part, filterings, chunks).reshape(len(part), slices, depth)
                missing = len(panels) * width - len(part), 0, -depth % dot.terms
                if any(missing):
                    part = np.pad(part, [(0, n) for n in missing])
                panels[...] = part.reshape(len(panels), width, slices, shape[3], dot.terms).transpose(0, 2, 3, 1, 4)

    arrangement = order, tuple(taps), shape, tile.weights, filterings
    return Packed(
        "packed", TensorType(tile.weights.stored, shape), sources=[load.tensor], arrangement=arrangement, fill=fill
    )


def reorder(load: scalars.Load, axes: tuple[Axis, ...], innermost: int) -> Scalar:
    """A load of constant weights that lie in the order of `axes`, with zeros to make the last `innermost` long."""
    used = [i for i in load.sizes if i != 0]
    order = tuple(map(used.index, axes))
    shape = (*numbers(a.extent for a in axes[:-1]), innermost)

    def fill(packed: Array, arrays: Mapping[Tensor, Array]) -> None:
        weights = arrays[load.tensor].squeeze().transpose(order)
        packed[..., : weights.shape[-1]] = weights

    packed = Packed(
        "packed", TensorType(load.dtype, shape), sources=[load.tensor], arrangement=(order, shape), fill=fill
    )
    return scalars.load(packed, axes)


def _transformed(weights: Array, filterings: tuple[Filtering, ...], chunks: tuple[int, ...]) -> Array:
    """Winograd's weight transform: [column, *taps, depth] becomes [column, *points, *chunks, depth]."""
    if all(filtering.points == 1 for filtering in filterings):
        return weights
    rank = len(filterings)
    wide = np.zeros((len(weights), *(f.taps * n for f, n in zip(filterings, chunks)), weights.shape[-1]))
    wide[tuple(map(slice, weights.shape))] = weights
    for d, (filtering, count) in enumerate(zip(filterings, chunks)):
        before = wide.shape[: 1 + 2 * d]
        after = wide.shape[2 + 2 * d :]
        product = np.array(filtering.weigh, np.float64) @ wide.reshape(-1, filtering.taps, prod(after))
        wide = product.reshape(*before, count, filtering.points, *after)
    return wide.transpose(0, *range(2, 2 * rank + 1, 2), *range(1, 2 * rank, 2), -1).astype(weights.dtype, order="C")
