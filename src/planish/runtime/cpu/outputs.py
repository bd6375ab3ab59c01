"""Memory for large results."""

import math
import sys
from typing import Any

import numpy as np

from planish.base.dtypes import Array
from planish.runtime.cpu.abi import ALIGNMENT

LARGE = 1 << 15  # below this, malloc reuses memory by itself, and alignment saves less than it costs
_KEPT = 2  # a loop still holds its last result while it asks for the next


class Recycler:
    """Gives one output aligned memory whose pages are in place: that of an earlier result that nothing refers to.

    Every view of a result, and every export of its buffer, refers to the block. One thread uses this at a time.
    """

    def __init__(self) -> None:
        self._blocks: list[tuple[Array, int, int]] = []  # each with where it is aligned, and its capacity from there

    def take(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        for entry in self._blocks:
            if size <= entry[2] <= 2 * size and _references(entry) == _UNSHARED:
                return np.ndarray(shape, dtype, entry[0], entry[1])
        # A result that has grown is likely to go on growing, as a cache of past tokens does.
        capacity = size + size // 4 if self._blocks and self._blocks[0][2] < size else size
        block = np.empty(capacity + ALIGNMENT, np.uint8)
        self._blocks = [(block, -block.ctypes.data % ALIGNMENT, capacity), *self._blocks[: _KEPT - 1]]
        return np.ndarray(shape, dtype, block, self._blocks[0][1])


def _references(entry: tuple[Any, ...]) -> int:
    return sys.getrefcount(entry[0])


_UNSHARED = _references((np.empty(0),))
