"""Kernels for depthwise convolutions. Neighbouring outputs share their loads, and the epilogue runs in registers."""

from collections.abc import Mapping
from contextlib import ExitStack
from itertools import product
from math import prod

import numpy as np

from planish.base.dtypes import F32, I32, I64, Array, DType
from planish.codegen.evaluate import Evaluator
from planish.ir import scalars
from planish.ir.kernel import Reg
from planish.ir.tensors import Tensor
from planish.ir.types import TensorType, axis, flatten
from planish.symbolic import Size, Symbol, substitute
from planish.targets.cpu.cortex_m.bands import STAGED_BYTES, Layer, block_size, extent_of, open_blocks
from planish.targets.cpu.cortex_m.microkernel import in_blocks
from planish.targets.cpu.cortex_m.staging import band_memory, stage_line
from planish.targets.cpu.kernel import KernelBuilder, Packed
from planish.targets.cpu.loops.vectors import vector_loop

_CHUNK_BYTES = 16  # of channels that are staged together. Helium's widening loads reach only 127 bytes from their base
_MOST_UNROLLED_TAPS = 16
_OUTPUTS_AT_ONCE = 4


def _partial_type(layer: Layer) -> DType:
    """What the products are summed in: an i32, where that holds what an i64 would."""
    core = layer.core
    bits = core.left.dtype.bits + core.right.dtype.bits + extent_of(core.taps).bit_length()
    return I32 if core.dtype is I64 and bits <= 32 else core.dtype


def is_depthwise(layer: Layer) -> bool:
    core = layer.core
    is_per_channel = len(core.batch) == 1 and not core.depth and not core.columns
    return is_per_channel and _partial_type(layer) in (I32, F32) and layer.slides[-1].taps <= _MOST_UNROLLED_TAPS


class Depthwise:
    def __init__(self, k: KernelBuilder, layer: Layer) -> None:
        self.k = k
        self.layer = layer
        self.core = core = layer.core
        self.dtype = _partial_type(layer)
        self.channels = extent_of(core.batch)
        self.chunk = min(self.channels, _CHUNK_BYTES // core.left.dtype.bytes)
        self.pitch = self.chunk + -self.chunk % k.cpu.lanes(self.dtype)
        *others, down, across = layer.slides
        room = STAGED_BYTES // (self.pitch * core.left.dtype.bytes * prod(slide.footprint(1) for slide in others))
        widest = _most_rows(across.footprint(1), across.window.stride, room // down.footprint(1))
        self.width = block_size(across.rows, widest, lambda rows: rows + 1)
        highest = _most_rows(down.footprint(1), down.window.stride, room // across.footprint(self.width))
        self.height = block_size(down.rows, highest, lambda rows: rows + 0.25)
        sizes = [*[1] * len(others), self.height, self.width]
        self.shape = [slide.footprint(size) for slide, size in zip(layer.slides, sizes)]
        self.taps = [slide.taps for slide in layer.slides]

    def emit(self) -> None:
        k = self.k
        k.notes.append(("depthwise rows", f"{_OUTPUTS_AT_ONCE} outputs at a time share their loads"))
        self.weights = self._pack()
        self.staged = band_memory(k, self.core.left.dtype, prod(self.shape) * self.pitch)
        with ExitStack() as stack:
            self.starts = self.layer.open_bands(stack, k.b, self.height, self.width)
            self.number, self.first = open_blocks(stack, k.b, self.channels, self.chunk, unit=4)
            self._stage()
            self.channel = axis("c", self.chunk)
            lanes = k.cpu.lanes(self.dtype)
            vector_loop(k, self.channel, lanes, lanes, {}, self._band)

    def _pack(self) -> Packed:
        """As [chunk][tap][channel]."""
        source = self.layer.weights
        order = self.layer.weight_order([*self.core.taps, *self.core.batch])
        starts = np.minimum(np.arange(0, self.channels, self.chunk), self.channels - self.chunk)
        shape = len(starts), prod(self.taps), self.pitch
        chunk = self.chunk

        def fill(packed: Array, arrays: Mapping[Tensor, Array]) -> None:
            weights = arrays[source].squeeze().transpose(order).reshape(shape[1], -1)
            packed[..., :chunk] = weights[:, starts[:, None] + np.arange(chunk)].swapaxes(0, 1)

        type = TensorType(self.core.right.dtype, shape)
        return Packed("packed", type, sources=[source], arrangement=("depthwise", order, shape, chunk), fill=fill)

    def _stage(self) -> None:
        x = axis("x", self.shape[-1])
        channel = axis("k", self.chunk)
        with ExitStack() as stack:
            places = [*(stack.enter_context(self.k.b.loop(extent)) for extent in self.shape[:-1]), x]
            at: dict[Symbol, Size] = {self.core.batch[0]: self.first + channel}
            for slide, start, place in zip(self.layer.slides, self.starts, places):
                at[slide.window.position] = start * slide.window.stride + place
            offset = flatten(places, self.shape) * self.pitch + channel
            stage_line(self.k, self.staged, x, channel, offset, self.core.left.substitute(at))

    def _band(self, at: dict[Symbol, Size], outer: Evaluator) -> None:
        """One vector of channels."""
        k = self.k
        stage = self.layer.stage
        channel = at[self.channel]

        def outputs(x: Size, count: int) -> None:
            for number, total in enumerate(self._sums(y, x, count, channel, outer.lanes)):
                rows = [*self.starts[:-2], self.starts[-2] + y, self.starts[-1] + x + number]
                here = self.layer.rows_at(rows) | {self.core.batch[0]: self.first + channel}
                evaluate = Evaluator(k, outer.lanes, outer.mask, {scalars.result(total.dtype): total})
                evaluate.store(stage.target, substitute(stage.index[0], here), evaluate(stage.body.substitute(here)))

        with k.b.loop(self.height) as y:
            in_blocks(k.b, self.width, _OUTPUTS_AT_ONCE, outputs)

    def _sums(self, y: Size, x: Size, count: int, channel: Size, lanes: int) -> list[Reg]:
        b = self.k.b
        dtype = self.dtype
        slides = self.layer.slides
        totals = [b.variable(0, dtype, lanes) for _ in range(count)]
        with ExitStack() as stack:
            choices: list[list[Size]] = [list(range(taps)) for taps in self.taps]
            if prod(self.taps) > _MOST_UNROLLED_TAPS:
                choices[:-1] = [[stack.enter_context(b.loop(taps))] for taps in self.taps[:-1]]
            evaluate = Evaluator(self.k, lanes)  # both operands have room for whole vectors
            for taps in product(*choices):
                weight = (self.number * prod(self.taps) + flatten(taps, self.taps)) * self.pitch + channel
                w = evaluate(scalars.cast(scalars.load(self.weights, [weight]), dtype))
                for number, total in enumerate(totals):
                    rows = [*[0] * (len(slides) - 2), y, x + number]
                    places = [r * s.window.stride + t * s.window.dilation for s, r, t in zip(slides, rows, taps)]
                    offset = flatten(places, self.shape) * self.pitch + channel
                    value = evaluate(scalars.cast(scalars.load(self.staged, [offset]), dtype))
                    total.set(b.fma(value, w, total.get()) if dtype.is_float else value * w + total.get())
        return [b.cast(total.get(), self.core.dtype) for total in totals]


def _most_rows(first: int, stride: int, positions: int) -> int:
    """How many outputs so many positions give, if one takes `first`."""
    return (positions - first) // stride + 1
