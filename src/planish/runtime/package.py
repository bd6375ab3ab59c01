"""The container of a .planish file: blobs, and JSON that describes them. docs/file-format.md has the layout."""

import json
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from planish.base.digests import digest
from planish.base.dtypes import Array
from planish.base.errors import ModelError
from planish.base.files import write_atomically
from planish.system.posix import HUGE_PAGE

MAGIC = b"\x89PLANISH"
VERSION = 1
_PREAMBLE = struct.Struct("<8sQQQ")  # the magic, the version, the file's length, and where its JSON starts
_CHECKSUM_BYTES = 16
_BLOB_ALIGNMENT = 64  # kernels read weights where they lie, in whole vectors


@dataclass
class Package:
    description: dict[str, Any] = field(default_factory=dict)
    blobs: list[Array] = field(default_factory=list)

    def add(self, data: bytes | Array) -> int:
        """The number of a new blob, which shares the memory of `data`."""
        whole = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else np.ascontiguousarray(data)
        self.blobs.append(whole.reshape(-1).view(np.uint8))
        return len(self.blobs) - 1

    def digest(self) -> str:
        return digest([json.dumps([self.description, [digest([blob]) for blob in self.blobs]]).encode()])

    def pieces(self) -> Iterator[Any]:
        """The file's bytes, without copying the blobs."""
        body: list[Any] = []
        places = []
        end = _PREAMBLE.size
        for blob in self.blobs:
            gap = -end % (HUGE_PAGE if len(blob) >= 8 * HUGE_PAGE else _BLOB_ALIGNMENT)
            body += [bytes(gap), blob]
            places.append([end + gap, len(blob)])
            end += gap + len(blob)
        text = json.dumps(self.description | {"blobs": places}, separators=(",", ":")).encode()
        checksum = xxhash.xxh3_128()
        for piece in [_PREAMBLE.pack(MAGIC, VERSION, end + len(text) + _CHECKSUM_BYTES, end), *body, text]:
            checksum.update(piece)
            yield piece
        yield checksum.digest()

    def write(self, path: Path, *, durable: bool = True) -> None:
        write_atomically(path, self.pieces(), durable=durable)

    @classmethod
    def parse(cls, data: Array, name: str) -> "Package":
        """The blobs are views of `data`. Every byte is checked, since some of them will be run."""
        start = data[: _PREAMBLE.size].tobytes()
        if not start or not MAGIC.startswith(start[: len(MAGIC)]):
            raise ModelError(f"{name}: {'this is not a .planish file' if start else 'the file is empty'}")
        if len(start) < _PREAMBLE.size:
            raise ModelError(f"{name}: the file is truncated: it has only {len(data)} bytes")
        _, version, length, text_start = _PREAMBLE.unpack(start)
        if version > VERSION:
            raise ModelError(
                f"{name}: the file has format {version}, and this Planish reads up to {VERSION}: upgrade Planish"
            )
        if len(data) < length:
            raise ModelError(f"{name}: the file is truncated: it has {len(data):,} of its {length:,} bytes")
        if (
            len(data) > length
            or xxhash.xxh3_128_digest(data.data[:-_CHECKSUM_BYTES]) != data[-_CHECKSUM_BYTES:].tobytes()
        ):
            raise ModelError(f"{name}: the file is corrupt: its checksum does not match")
        with described_well(name):
            description = json.loads(data[text_start:-_CHECKSUM_BYTES].tobytes())
            return cls(description, [data[first : first + size] for first, size in description.pop("blobs")])


@contextmanager
def described_well(name: str) -> Iterator[None]:
    """Around the reading of a description. A good checksum does not show that Planish wrote it."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError, zlib.error) as error:
        raise ModelError(f"{name}: the file is corrupt: its description cannot be read ({error!r})") from error
