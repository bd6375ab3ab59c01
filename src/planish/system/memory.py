"""Arrays in memory that comes straight from the operating system: for weights, and for files."""

import contextlib
import ctypes
import mmap
import os
import shutil
import tempfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from planish.system import HOST
from planish.system.posix import HUGE_PAGE

_MOST_COPIED_BYTES = 1 << 30  # copying more would delay every start by seconds

free = HOST.free_function()


class _MappedFile(mmap.mmap):
    """Read-only, so its pages can be dropped at any time and read again."""


def map_file(path: Path) -> NDArray[Any]:
    """The bytes of a file, read as they are touched."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size == 0:  # an empty file cannot be mapped
            return np.empty(0, np.uint8)
        if HOST.locks_mapped_files and size <= _MOST_COPIED_BYTES:  # its owner may want to export the model again
            with contextlib.suppress(OSError), tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(file, copy)
                copy.flush()
                return _mapped(copy)
        return _mapped(file)


def _mapped(file: IO[bytes]) -> NDArray[Any]:
    return np.frombuffer(_MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


def read_file(path: Path) -> NDArray[Any]:
    """A copy of a file's bytes, in memory from `allocate_zeros`."""
    with path.open("rb") as file:
        data = allocate_zeros(os.fstat(file.fileno()).st_size)
        return data[: file.readinto(data.data)]


def _mapping_of(array: NDArray[Any]) -> _MappedFile | None:
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, _MappedFile) else None


def release(array: NDArray[Any]) -> None:
    """If this array is part of a mapped file, stops that file from counting as the process's memory."""
    if mapping := _mapping_of(array):
        HOST.drop_pages(mapping)


def is_cut_short(array: NDArray[Any]) -> bool:
    """Whether this array maps a file that has shrunk since. Touching what is gone would end the process."""
    mapping = _mapping_of(array)
    return mapping is not None and mapping.size() < len(mapping)


def detach(whole: NDArray[Any]) -> None:
    """Makes the result of `map_file`, and every view of it, show a copy of its file that nobody else can reach."""
    if HOST.locks_mapped_files:
        raise OSError("this system cannot replace a mapping")
    with tempfile.TemporaryFile() as copy:
        copy.write(whole.data)
        copy.flush()
        HOST.map_over(whole.ctypes.data, whole.size, copy.fileno())


def keep_forever(value: object) -> None:
    """For what native threads may still use while Python shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def allocate_zeros(size: int) -> NDArray[Any]:
    """Bytes aligned to a page, and on huge pages if there are many: streaming them then misses the TLB less."""
    alignment = HUGE_PAGE if size >= HUGE_PAGE else 1
    whole = np.frombuffer(HOST.allocate_pages(size + alignment), np.uint8)
    start = -whole.ctypes.data % alignment
    return whole[start : start + size]
