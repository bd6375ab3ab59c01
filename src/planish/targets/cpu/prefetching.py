"""What inner loops fetch as they compute: the next weights, the lines on a task's wish list, and the next rows."""

import math
from contextlib import ExitStack

from planish.base.dtypes import I64, U8, DType
from planish.ir.kernel import POINTER, Reg
from planish.ir.types import TensorType
from planish.kernels.builder import Builder
from planish.symbolic import Size, proves_at_most

CACHE_LINE = 64
WISHES_AT_ONCE = 2  # in four steps of a full tile, which is about what one core can draw from memory
_NEAR_BYTES = 64 << 10
_SECOND_CACHE = 2  # as LLVM numbers localities


def may_be_far(tensor: TensorType) -> bool:
    """A small tensor is taken to be in the cache already."""
    return not proves_at_most(tensor.size * tensor.dtype.bytes, _NEAR_BYTES)


class Prefetcher:
    """Asks for as much of the upcoming weights as each tile of rows reads of the present ones."""

    def __init__(self, b: Builder, upcoming: Reg, tiles: Size, step_bytes: int) -> None:
        self.b, self.tiles, self.step_bytes = b, b.size(tiles), step_bytes
        self.pace, self.ahead = b.name((step_bytes + self.tiles - 1) / self.tiles), b.variable(upcoming)

    def advance(self, steps: int) -> None:
        """The tiles share out the prefetching. With few of them, each has more to ask for."""
        b, target, lines = self.b, self.ahead.get(), steps * self.step_bytes / CACHE_LINE
        asked = 0
        with ExitStack() as stack:
            for tiles in (8, 2, 1):
                for line in range(asked, asked := math.ceil(lines / tiles)):
                    b.effect("prefetch", b.address(target, line * CACHE_LINE, U8), attribute=_SECOND_CACHE)
                if asked < lines:
                    stack.enter_context(b.when(self.tiles < tiles))
        self.ahead.set(b.address(target, self.pace * steps, U8))


class Stream:
    """Neighbouring elements, of which a vector loop fetches as many as it computes."""

    def __init__(self, b: Builder, start: Reg, dtype: DType) -> None:
        self.b, self.dtype, self.place = b, dtype, b.variable(start)

    def advance(self, elements: int) -> None:
        b, place = self.b, self.place.get()
        for offset in range(0, elements * self.dtype.bytes, CACHE_LINE):
            b.effect("prefetch", b.address(place, offset, U8), attribute=_SECOND_CACHE)
        self.place.set(b.address(place, elements, self.dtype))


class WishReader:
    """A wish list holds a pointer to its next entry, then the addresses of cache lines, then `WISHES_AT_ONCE` zeros."""

    def __init__(self, b: Builder, wishes: Reg) -> None:
        self.b, self.wishes = b, wishes
        self.place = b.variable(b.load(wishes, 0, POINTER, changing=True))

    def advance(self) -> None:
        b, place = self.b, self.place.get()
        with b.when(b.load(place, 0, I64, changing=True).differs(0)):
            for entry in range(WISHES_AT_ONCE):
                b.effect("prefetch", b.load(place, entry, POINTER, changing=True), attribute=_SECOND_CACHE)
            self.place.set(b.address(place, WISHES_AT_ONCE, I64))

    def save_place(self) -> None:
        self.b.store(self.wishes, 0, self.place.get())
