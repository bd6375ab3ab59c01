"""Packs a program's constants, each once, into blocks that a kernel can bind."""

import math
from collections.abc import Hashable

import numpy as np

from planish.base.dtypes import Array
from planish.operators.primitives.sources import Constant
from planish.system.memory import allocate_zeros, release

_ALIGNMENT = 256


class Weights:
    def __init__(self, block_bytes: int) -> None:
        self.block_bytes = block_bytes
        self._sizes: list[int] = []
        self._places: dict[Hashable, tuple[int, int]] = {}
        self._contents: list[tuple[Array, tuple[int, ...], int, int]] = []

    def place(self, array: Array, order: tuple[int, ...]) -> tuple[int, int]:
        """The block and the offset of an array whose dimensions are stored in this order."""
        key = Constant(array), order
        if key not in self._places:
            size = math.ceil(max(array.nbytes, 1) / _ALIGNMENT) * _ALIGNMENT
            if not self._sizes or self._sizes[-1] + size > self.block_bytes:
                self._sizes.append(0)
            self._places[key] = len(self._sizes) - 1, self._sizes[-1]
            self._contents.append((array, order, *self._places[key]))
            self._sizes[-1] += size
        return self._places[key]

    def write(self) -> list[Array]:
        blocks = [allocate_zeros(size) for size in self._sizes]
        for array, order, block, offset in self._contents:
            source = array.transpose(order)
            np.copyto(blocks[block][offset : offset + array.nbytes].view(array.dtype).reshape(source.shape), source)
            release(array)
        return blocks
