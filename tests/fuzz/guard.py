"""Guard pages: every input, output and arena tensor ends, or starts, at memory that faults when it is touched."""

import ctypes
import mmap
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np

from planish.runtime.cpu import native
from planish.runtime.cpu.abi import Cell

_protect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("mprotect", ctypes.CDLL(None))
)
_Allocator = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64, ctypes.c_int64)
_PAGE = mmap.PAGESIZE


class Guard:
    def __init__(self, *, at_start):
        self.at_start = at_start
        self._slots = {}
        self.allocator = _Allocator(self._allocate)

    def empty(self, shape, dtype):
        """Filled with ones in every bit, so that reading what was never written gives NaN or -1."""
        size = int(np.prod(shape, dtype=np.int64)) * np.dtype(dtype).itemsize
        usable = -(-size // _PAGE) * _PAGE
        region = mmap.mmap(-1, usable + 2 * _PAGE, flags=mmap.MAP_PRIVATE)
        address = np.frombuffer(region, np.uint8).ctypes.data
        assert _protect(address, _PAGE, 0) == _protect(address + _PAGE + usable, _PAGE, 0) == 0
        start = _PAGE if self.at_start else _PAGE + usable - size
        ctypes.memset(address + start, 0xFF, size)
        return np.ndarray(shape, dtype, region, start)

    def copy(self, array):
        guarded = self.empty(array.shape, array.dtype)
        guarded[...] = array
        return guarded

    def _allocate(self, slot, size, keep):
        memory, held = self.empty((size,), np.uint8), self._slots.pop(slot[0], [None])
        if keep and held[0] is not None:
            ctypes.memmove(memory.ctypes.data, slot[0], min(size, slot[1]))
        # Tensors that were placed in a growing slot may be read until the end of the step.
        self._slots[memory.ctypes.data] = [memory, held[0] if keep else None]
        slot[0], slot[1] = memory.ctypes.data, size
        return 1


@contextmanager
def guarded(*, at_start=False):
    """Within this, CPU programs put their tensors against guard pages. Feeds go through the result's `copy`."""
    guard, plain_frame = Guard(at_start=at_start), native.NativeExecutable.new_frame

    def new_frame(executable):
        frame = plain_frame(executable)
        frame.cells[Cell.ALLOCATOR] = ctypes.cast(guard.allocator, ctypes.c_void_p).value
        return frame

    # No frame is kept, so none outlives its allocator.
    with (
        mock.patch.object(native.NativeExecutable, "_take_frame", new_frame),
        mock.patch.object(native, "np", SimpleNamespace(empty=guard.empty, zeros=np.zeros, int64=np.int64)),
    ):
        yield guard
