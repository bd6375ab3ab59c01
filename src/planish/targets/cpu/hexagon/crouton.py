"""Qualcomm's crouton layout: tiles of 2,048 bytes, each with 32 channels of some neighbouring positions.

A tensor in this layout is replaced by one whose shape is that of its memory, and each index of it is translated.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from planish.base.dtypes import Array
from planish.base.errors import InputError, UnsupportedError, suggestion
from planish.base.origins import Provenance
from planish.ir import loops, scalars
from planish.ir.imperative.routines import Routine
from planish.ir.loops import Block, Group, Stage
from planish.ir.scalars import Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import Index, TensorType
from planish.operators.primitives.sources import numbers
from planish.symbolic import Size

_TILE_BYTES = 2048
_CHANNELS = 32
_TILE_HEIGHT = 8


@dataclass(frozen=True)
class Crouton:
    """For a batch of sequences or of images. In memory it is [batch, *tiles, blocks of channels, *within a tile]."""

    logical: TensorType
    channel_axis: int

    @property
    def _order(self) -> list[int]:
        """The batch, the positions, and then the channels."""
        return [*(d for d in range(self.logical.rank) if d != self.channel_axis), self.channel_axis]

    @property
    def _tile(self) -> list[int]:
        """Its extent along each axis of positions."""
        positions = _TILE_BYTES // _CHANNELS // self.logical.dtype.bytes
        return [positions] if self.logical.rank == 3 else [_TILE_HEIGHT, positions // _TILE_HEIGHT]

    @property
    def _pair(self) -> int:
        """The positions that share a 32-bit lane."""
        return 2 if self.logical.dtype.bytes == 2 else 1

    @property
    def physical(self) -> TensorType:
        batch, *positions, channels = numbers(self.logical.shape[d] for d in self._order)
        *rows, columns = self._tile
        tiles = [-(-extent // tile) for extent, tile in zip([*positions, channels], [*self._tile, _CHANNELS])]
        within = [*rows, columns // self._pair, _CHANNELS, self._pair]
        return TensorType(self.logical.dtype, (batch, *tiles, *within))

    def index(self, logical: Sequence[Size]) -> Index:
        batch, *positions, channel = (logical[d] for d in self._order)
        tiles = [position // tile for position, tile in zip(positions, self._tile)]
        *rows, column = (position % tile for position, tile in zip(positions, self._tile))
        within = [*rows, column // self._pair, channel % _CHANNELS, column % self._pair]
        return batch, *tiles, channel // _CHANNELS, *within

    def _places(self) -> tuple[Array, ...]:
        return self.index(np.indices(numbers(self.logical.shape), sparse=True))  # type: ignore[arg-type,return-value]

    def pack(self, array: Array) -> Array:
        packed = np.zeros(numbers(self.physical.shape), array.dtype)
        packed[self._places()] = array
        return packed

    def unpack(self, packed: Array) -> Array:
        return packed[self._places()]


def _named(name: str, tensor: Tensor, channel_axis: int) -> Crouton:
    type = tensor.type
    if type.rank not in (3, 4) or type.dtype.bytes > 4 or not all(isinstance(size, int) for size in type.shape):
        raise UnsupportedError(
            f"'{name}' is {type}, but croutons hold 3 or 4 axes of fixed sizes, with elements of at most 32 bits"
        )
    if not -type.rank < channel_axis < type.rank or channel_axis == 0:
        raise InputError(
            f"the channels of '{name}' cannot be its axis {channel_axis}: it is {type}, with the batch first"
        )
    return Crouton(type, channel_axis % type.rank)


def lay_out(
    block: Block, inputs: Sequence[str], outputs: Sequence[str], wanted: Mapping[str, int], provenance: Provenance
) -> dict[str, Crouton]:
    """Puts the inputs and outputs that are `wanted` in croutons, and the stored results of pointwise work on those."""
    ends = dict(zip(outputs, block.outputs)) | dict(zip(inputs, block.inputs))
    stages = [stage for step in block.steps if isinstance(step, Group) for stage in step.stages]
    fixed = {tensor for step in block.steps if not isinstance(step, Group) for tensor in _host_tensors(step)}
    fixed.update(t for stage in stages if isinstance(stage.core, Routine) for t in (stage.target, *stage.reads()))
    for name in wanted:
        if name not in ends:
            raise InputError(f"croutons names '{name}', which is no input or output{suggestion(name, ends)}")
        if ends[name] in fixed:
            raise UnsupportedError(f"'{name}' cannot be in croutons, since a branch or a loop takes or gives it")
    named = {name: _named(name, ends[name], channel_axis) for name, channel_axis in wanted.items()}
    ports = zip([*inputs, *outputs], [*block.inputs, *block.outputs])  # an input and an output may share a name
    layouts = {tensor: named[name] for name, tensor in ports if name in named}
    fixed.update(block.inputs, block.outputs, *(step.local for step in block.steps if isinstance(step, Group)))
    for stage in stages:
        if stage.target not in fixed and (layout := _inherited(stage, layouts)):
            layouts[stage.target] = layout
            provenance.decide(stage.origins, "stored in croutons", "its input lies that way")
    _translate(block, layouts)
    return named


def _host_tensors(step: loops.HostStep) -> list[Tensor]:
    return [step.source] if isinstance(step, loops.ReadSize) else [*step.operands, *step.results]


def _inherited(stage: Stage, layouts: Mapping[Tensor, Crouton]) -> Crouton | None:
    """That of an input whose elements each become the element in the same place."""
    type = stage.target.type
    for load in stage.loads() if stage.core is None else ():
        is_alike = load.tensor.type.shape == type.shape and load.dtype.bytes == type.dtype.bytes
        if load.tensor in layouts and is_alike and load.sizes == stage.index:
            layout = replace(layouts[load.tensor], logical=type)
            is_compact = prod(numbers(layout.physical.shape)) <= 2 * prod(numbers(type.shape))
            return layout if is_compact else None
    return None


def _translate(block: Block, layouts: Mapping[Tensor, Crouton]) -> None:
    tiled = {tensor: Tensor(tensor.name, layout.physical) for tensor, layout in layouts.items()}

    def translate(old: Scalar, part: Scalar) -> Scalar:
        if isinstance(old, scalars.Load) and old.tensor in tiled:
            return scalars.load(tiled[old.tensor], layouts[old.tensor].index(part.sizes))
        return part

    for group in (step for step in block.steps if isinstance(step, Group)):
        group.stages = [stage.map(lambda e: scalars.transform(e, translate)) for stage in group.stages]
        for stage in group.stages:
            if stage.target in tiled:
                stage.index = layouts[stage.target].index(stage.index)
                stage.target = tiled[stage.target]
    block.inputs = [tiled.get(tensor, tensor) for tensor in block.inputs]
    block.outputs = [tiled.get(tensor, tensor) for tensor in block.outputs]
