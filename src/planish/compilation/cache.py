"""The compile cache: a folder of packages, each named by its key.

It takes no lock. An entry appears by a rename, and is checked whenever it is read, so whatever happens to the folder
costs at worst a compilation.
"""

import contextlib
import json
import os
import re
import threading
import time
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from planish.base.digests import digest
from planish.base.errors import InputError, ModelError
from planish.base.files import PARTIAL
from planish.runtime.cpu.linker import this_machine
from planish.runtime.package import Package
from planish.system.forks import in_forked_children
from planish.system.memory import read_file

_DEFAULT_MEGABYTES = 4096
_MOST_ENTRIES = 1000  # each write lists the folder
_ABANDONED_SECONDS = 3600
_OURS = re.compile(rf"[0-9a-f]{{32}}\.planish(\.[0-9a-f]+{re.escape(PARTIAL)})?")
_LIBRARIES = ("llvmlite", "ml_dtypes", "numpy", "onnx", "opt_einsum", "xdsl")
_SLOW_TO_WRITE = 64 << 20  # bytes

_writers: dict[str, threading.Thread] = {}  # by the key of the entry that each is writing
in_forked_children(_writers.clear)


def folder() -> Path:
    if chosen := os.environ.get("PLANISH_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    from platformdirs import user_cache_path

    return user_cache_path("planish")


def key_for(request: Package) -> str:
    """The cache key: a digest of the compile request, of the compiler itself, and of this processor."""
    return digest([request.digest().encode(), _compiler(), this_machine().encode()])


@cache
def _compiler() -> bytes:
    """Its own source, and which installation of each library that shapes the code, found without importing it."""
    source = digest(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    files = [os.stat(spec.origin) for spec in map(find_spec, _LIBRARIES) if spec and spec.origin]
    return repr((source, [(file.st_size, file.st_mtime_ns) for file in files])).encode()


def fetch(key: str) -> Package | None:
    """The entry is copied, not mapped: it gets huge pages, and later damage to the file cannot reach it."""
    path = folder() / f"{key}.planish"
    if writer := _writers.get(key):
        writer.join()
    try:
        package = Package.parse(read_file(path), str(path))
    except (OSError, ModelError):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return package if package.description.get("key") == key else None


def keep(key: str, package: Package) -> None:
    """Adds an entry if it can. A cache that cannot be written is no error.

    A large entry is written on another thread, for which Python waits before it exits. The blobs must not change.
    """
    limit = _limit()
    size = sum(map(len, package.blobs))
    if size >= limit:
        return
    entry = Package(json.loads(json.dumps(package.description)) | {"key": key}, package.blobs)
    with contextlib.suppress(OSError):
        path = folder() / f"{key}.planish"
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if size < _SLOW_TO_WRITE or not _starts_writer(entry, path.absolute(), limit):
            _write(entry, path, limit)


def _starts_writer(entry: Package, path: Path, limit: float) -> bool:
    """False if no thread can be had, or none that Python would wait for."""

    def write() -> None:
        try:
            _write(entry, path, limit)
        finally:
            _writers.pop(path.stem, None)

    writer = threading.Thread(target=write, name="planish-cache", daemon=False)
    if not threading.main_thread().is_alive():
        return False
    try:
        writer.start()
    except RuntimeError:
        return False
    _writers[path.stem] = writer
    return True


def _write(entry: Package, path: Path, limit: float) -> None:
    with contextlib.suppress(OSError):
        try:
            entry.write(path, durable=False)
        finally:
            _trim(path.parent, limit)


def _limit() -> float:
    text = os.environ.get("PLANISH_CACHE_MB") or _DEFAULT_MEGABYTES
    try:
        return float(text) * 2**20
    except ValueError:
        raise InputError(f"PLANISH_CACHE_MB must be a number of megabytes, not '{text}'") from None


def _trim(home: Path, limit: float) -> None:
    """Drops the entries that were used longest ago, and what killed writers left. Other files are not ours."""
    entries = []
    for entry in os.scandir(home):
        if _OURS.fullmatch(entry.name):
            with contextlib.suppress(OSError):
                status = entry.stat()
                entries.append((status.st_mtime, status.st_size, entry.path))
    total = 0
    for count, (used, size, path) in enumerate(sorted(entries, reverse=True)):
        total += size
        is_abandoned = path.endswith(PARTIAL) and used < time.time() - _ABANDONED_SECONDS
        if total > limit or count >= _MOST_ENTRIES or is_abandoned:
            total -= size
            with contextlib.suppress(OSError):
                os.unlink(path)
