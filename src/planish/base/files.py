"""Writing a file so that readers see all of it or none of it."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from planish.base.errors import InputError
from planish.system import HOST

PARTIAL = ".partial"


def checked_path(path: str | os.PathLike[str]) -> Path:
    """Refuses text that the system would not take for a name."""
    with contextlib.suppress(UnicodeError, TypeError):
        if b"\0" not in os.fsencode(path):
            return Path(path)
    raise InputError(f"{str(path)[:80]!r} is not a path")


def is_same_file(path: Path, other: Path) -> bool:
    try:
        return path.samefile(other)
    except OSError:
        return False


def write_atomically(path: Path, pieces: Iterable[Any], *, durable: bool = True) -> None:
    with replacing(path, durable=durable) as stream:
        stream.writelines(pieces)


@contextlib.contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """A stream whose bytes become the file when the block ends well. The file keeps its mode and its owner.

    Unless `durable`, a power cut may leave the file with the wrong contents.
    """
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    if old and not stat.S_ISREG(old.st_mode):  # a device or a pipe cannot be replaced, and a folder fails here
        with path.open("wb") as stream:
            yield stream
        return
    path = Path(os.path.realpath(path))  # a link is written through, not replaced
    partial = path.with_name(f"{path.name[:50]}.{os.urandom(6).hex()}{PARTIAL}")
    mode = 0o600 if old else 0o666  # nobody opens it who could not open the old one
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            yield stream
            stream.flush()
            if old:
                HOST.copy_permissions(path, stream)
            if durable:
                os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
