"""The user's files, as they were when a program was compiled."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from planish.base.digests import digest
from planish.base.dtypes import Array
from planish.base.errors import ModelError
from planish.system.memory import detach, is_cut_short, map_file

COPIED_BYTES = 16 << 20
"""How much of a model's files, and how much of its `weights`, a program copies. It holds no second copy of more."""


@dataclass(frozen=True)
class Snapshot:
    path: Path
    data: Array
    mapped_as: tuple[int, ...] | None
    """The file's `_stamp` when it was mapped, or None for a copy."""


class Snapshots:
    """The files of one model: copies while they are small, and beyond that mappings.

    A mapping outlives the renaming or the deletion of its file, but shows what is written into it. So call
    `detach` if it is sure to be read again, and `check_unchanged` before it is.
    """

    def __init__(self, *, copies_all: bool = False) -> None:
        self.taken: dict[Path, Snapshot] = {}
        self._digests: dict[int, str] = {}  # by the id of the data
        self._stamps: dict[Path, tuple[int, ...]] = {}
        self._room = float("inf") if copies_all else COPIED_BYTES

    def take(self, path: Path) -> Array:
        if path not in self.taken:
            status = path.stat()
            is_copied = status.st_size <= self._room
            data = np.frombuffer(path.read_bytes(), np.uint8) if is_copied else map_file(path)
            self._room -= status.st_size if is_copied else 0
            self.taken[path] = Snapshot(path, data, None if is_copied else _stamp(status))
            self._digests[id(data)] = digest([data])
            self._stamps[path] = _stamp(status)
        return self.taken[path].data

    def digest_of(self, data: Array) -> str:
        """Of any bytes. That of a file which was taken is known already."""
        return self._digests.get(id(data)) or digest([data])

    def are_in_place(self) -> bool:
        """Whether each path still leads to the file that was taken, untouched."""
        return all(_stamp_now(path) == stamp for path, stamp in self._stamps.items())

    def detach(self) -> None:
        """Turns the mappings into copies, which are on disk so as to take no memory. Without room, they stay."""
        self.check_unchanged(trusts_times=True)
        for file in list(self.taken.values()):
            if file.mapped_as is not None:
                with contextlib.suppress(OSError):
                    detach(file.data)
                    if digest([file.data]) == self.digest_of(file.data):
                        self.taken[file.path] = Snapshot(file.path, file.data, None)

    def check_unchanged(self, *, trusts_times: bool = False) -> None:
        """With `trusts_times`, a file is read only if the system says that something has happened to it."""
        for file in list(self.taken.values()):
            if file.mapped_as is None or (trusts_times and _stamp_now(file.path) == file.mapped_as):
                continue
            if is_cut_short(file.data) or digest([file.data]) != self.digest_of(file.data):
                raise ModelError(f"{file.path}: the file was changed while its program still needed it: compile again")


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _stamp_now(path: Path) -> tuple[int, ...] | None:
    try:
        return _stamp(path.stat())
    except OSError:
        return None
