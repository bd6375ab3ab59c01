"""Writing a file so that readers see all of it or none of it."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

PARTIAL = ".partial"


def write_atomically(path: Path, pieces: Iterable[Any], *, durable: bool = True) -> None:
    """Unless `durable`, a power cut may leave the file with the wrong contents."""
    path = Path(os.path.realpath(path))  # a link is written through, not replaced
    if path.exists() and not path.is_file():  # a device or a pipe cannot be replaced, and a folder fails here
        with path.open("wb") as stream:
            stream.writelines(pieces)
        return
    partial = path.with_name(f"{path.name[:100]}.{os.urandom(6).hex()}{PARTIAL}")
    try:
        with partial.open("xb") as stream:
            stream.writelines(pieces)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
