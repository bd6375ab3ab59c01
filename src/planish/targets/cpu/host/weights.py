"""The one block of memory that holds a program's constants, each once."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from planish.base.background import share_out
from planish.base.dtypes import Array
from planish.ir.tensors import Tensor
from planish.ir.types import TensorType
from planish.operators.primitives.sources import Constant, numbers
from planish.runtime.cpu.abi import ALIGNMENT
from planish.symbolic import ceil_div
from planish.system import HOST
from planish.system.memory import allocate_zeros, release
from planish.targets.cpu.kernel import Packed

_BYTES_AT_ONCE = 2 << 20
_NEAR_BYTES = 4 << 20
_BYTES_FOR_A_THREAD = 16 << 20
_MOST_THREADS = 4  # more would only wait for memory


def _copy(source: Array, target: Array) -> None:
    """Piece by piece, so that a huge table and its file are never both in memory."""
    if source.nbytes <= _BYTES_AT_ONCE:
        np.copyto(target, source)
        return
    rows = max(1, len(source) * _BYTES_AT_ONCE // source.nbytes)
    for first in range(0, len(source), rows):
        target[first : first + rows] = source[first : first + rows]
        release(source)


def _interleave(source: Array, panels: Array) -> None:
    """See `Tensor.panel`."""
    _, columns, width = panels.shape
    whole = len(source) // width
    _copy(source[: whole * width].reshape(whole, width, columns).transpose(0, 2, 1), panels[:whole])
    panels[whole:, :, : len(source) % width] = source[whole * width :].T


@dataclass(frozen=True)
class _Piece:
    """A constant's place in the block, and how to fill it."""

    offset: int
    bytes: int
    type: TensorType
    write: Callable[[Array], None]
    sources: list[Array]

    @property
    def source_address(self) -> int:
        return self.sources[0].ctypes.data if self.sources else 0


@dataclass
class Weights:
    alignment: int = ALIGNMENT
    size: int = 0
    _offsets: dict[Hashable, int] = field(default_factory=dict)
    _pieces: list[_Piece] = field(default_factory=list)

    def place(self, tensor: Tensor) -> int:
        """The offset of a constant tensor."""
        array = tensor.constant
        assert array is not None
        if tensor.panel == 1:
            return self._reserve(Constant(array), tensor.type, partial(_copy, array), [array])
        rows, columns = array.shape
        type = TensorType(tensor.type.dtype, (ceil_div(rows, tensor.panel), columns, tensor.panel))
        return self._reserve((Constant(array), tensor.panel), type, partial(_interleave, array), [array])

    def place_packed(self, packed: Packed, real: Mapping[Tensor, Tensor]) -> int:
        """The offset of weights in a kernel's own arrangement. `real` gives the program's tensor for each source."""
        constants = {source: real[source].constant for source in packed.sources}
        arrays = {source: array for source, array in constants.items() if array is not None}
        key = packed.arrangement, *map(Constant, arrays.values())
        return self._reserve(key, packed.type, lambda out: packed.fill(out, arrays), list(arrays.values()))

    def _reserve(self, key: Hashable, type: TensorType, write: Callable[[Array], None], sources: list[Array]) -> int:
        if key not in self._offsets:
            self._offsets[key] = self.size
            (size,) = numbers([type.bytes])
            self._pieces.append(_Piece(self.size, size, type, write, sources))
            self.size += size + -size % self.alignment
        return self._offsets[key]

    def write(self) -> Array:
        """Fills the block, once everything has been placed."""
        block = allocate_zeros(self.size)
        # Pages take memory only once they are written. So the largest go first, while there is room for their sources.
        pieces = sorted(self._pieces, key=lambda piece: (-max(piece.bytes, _BYTES_AT_ONCE), piece.source_address))
        threads = min(HOST.cores(), _MOST_THREADS, 1 + self.size // _BYTES_FOR_A_THREAD)
        share_out("planish-pack", [partial(_write_run, run, block) for run in _runs(pieces)], threads)
        return block


def _runs(pieces: list[_Piece]) -> Iterator[list[_Piece]]:
    """Small pieces go together, since each release of a file's pages costs a system call.

    They must be near each other: to touch one byte of a file may bring in megabytes.
    """
    run: list[_Piece] = []
    size = 0
    for piece in pieces:
        if run and (size > _BYTES_AT_ONCE or abs(piece.source_address - run[0].source_address) > _NEAR_BYTES):
            yield run
            run = []
            size = 0
        run.append(piece)
        size += piece.bytes
    if run:
        yield run


def _write_run(run: list[_Piece], block: Array) -> None:
    with np.errstate(all="ignore"):
        for piece in run:
            memory = block[piece.offset : piece.offset + piece.bytes]
            piece.write(memory.view(piece.type.dtype.numpy).reshape(numbers(piece.type.shape)))
    for piece in run:
        for source in piece.sources:
            release(source)
