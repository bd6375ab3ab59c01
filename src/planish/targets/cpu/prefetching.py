"""What inner loops fetch as they compute: the next weights, the lines on a task's prefetch list, and the next rows."""

import math
from contextlib import ExitStack

from planish.base.dtypes import I64, U8, DType
from planish.codegen.builder import Builder
from planish.ir.kernel import POINTER, Reg
from planish.ir.types import TensorType
from planish.symbolic import Size, proves_at_most

CACHE_LINE = 64
PREFETCHES_AT_ONCE = 2  # in four steps of a full tile, which is about what one core can draw from memory
_NEAR_BYTES = 64 << 10
_L2 = 2  # as LLVM numbers localities


def may_be_far(tensor: TensorType) -> bool:
    """A small tensor is taken to be in the cache already."""
    return not proves_at_most(tensor.size * tensor.dtype.bytes, _NEAR_BYTES)


class Prefetcher:
    """Asks for as much of the upcoming weights as each tile of rows reads of the present ones."""

    def __init__(self, b: Builder, upcoming: Reg, tiles: Size, step_bytes: int) -> None:
        self.b = b
        self.tiles = b.size(tiles)
        self.step_bytes = step_bytes
        self.pace = b.name((step_bytes + self.tiles - 1) / self.tiles)
        self.ahead = b.variable(upcoming)

    def advance(self, steps: int) -> None:
        """The tiles share out the prefetching. With few of them, each has more to ask for."""
        b = self.b
        target = self.ahead.get()
        lines = steps * self.step_bytes / CACHE_LINE
        asked = 0
        with ExitStack() as stack:
            for tiles in (8, 2, 1):
                for line in range(asked, asked := math.ceil(lines / tiles)):
                    b.effect("prefetch", b.address(target, line * CACHE_LINE, U8), locality=_L2)
                if asked < lines:
                    stack.enter_context(b.when(self.tiles < tiles))
        self.ahead.set(b.address(target, self.pace * steps, U8))


class Stream:
    """Neighbouring elements, of which a vector loop fetches as many as it computes."""

    def __init__(self, b: Builder, start: Reg, dtype: DType) -> None:
        self.b = b
        self.dtype = dtype
        self.place = b.variable(start)

    def advance(self, elements: int) -> None:
        b = self.b
        place = self.place.get()
        for offset in range(0, elements * self.dtype.bytes, CACHE_LINE):
            b.effect("prefetch", b.address(place, offset, U8), locality=_L2)
        self.place.set(b.address(place, elements, self.dtype))


class PrefetchListReader:
    """The list holds a pointer to its next entry, the addresses of cache lines, and `PREFETCHES_AT_ONCE` zeros."""

    def __init__(self, b: Builder, prefetch_list: Reg) -> None:
        self.b = b
        self.prefetch_list = prefetch_list
        self.place = b.variable(b.load(prefetch_list, 0, POINTER, changing=True))

    def advance(self) -> None:
        b = self.b
        place = self.place.get()
        with b.when(b.load(place, 0, I64, changing=True).differs(0)):
            for entry in range(PREFETCHES_AT_ONCE):
                b.effect("prefetch", b.load(place, entry, POINTER, changing=True), locality=_L2)
            self.place.set(b.address(place, PREFETCHES_AT_ONCE, I64))

    def save_place(self) -> None:
        self.b.store(self.prefetch_list, 0, self.place.get())
