"""Stores a block of weights as the pages in which it differs from another, as rsync does.

Two compilations of one model pack most weights alike, but put them at other offsets.
"""

from collections.abc import Iterator

import numpy as np

from planish.base.dtypes import Array
from planish.system.memory import allocate_zeros

_LINE = 64  # bytes: every weight starts at a multiple of this
_PAGE = 1024
_PAGES_AT_ONCE = 4096
_FACTORS = np.uint64(0x9E3779B97F4A7C15) ** np.arange(1, _LINE // 8 + 1, dtype=np.uint64)


def difference(block: Array, base: Array) -> tuple[Array, Array]:
    """For each whole page of `block` its offset in `base`, or else -1; and the bytes that those leave out."""
    pages = block[: len(block) - len(block) % _PAGE].reshape(-1, _PAGE)
    offsets = np.full(len(pages), -1, np.int64)
    if len(pages) and len(base) >= _PAGE:
        offsets = _likely_offsets(pages.reshape(-1), base)
        windows = np.lib.stride_tricks.sliding_window_view(base, _PAGE)
        for part in _parts(len(pages), _PAGES_AT_ONCE):
            is_different = (windows[offsets[part]] != pages[part]).any(axis=1) | (offsets[part] < 0)
            offsets[part][is_different] = -1
    return offsets, np.concatenate([pages[offsets < 0].reshape(-1), block[pages.size :]])


def rebuilt(offsets: Array, rest: Array, base: Array) -> Array:
    """The block that `difference` was given."""
    is_own = offsets < 0
    own_bytes = int(is_own.sum()) * _PAGE
    block = allocate_zeros(len(offsets) * _PAGE + len(rest) - own_bytes)
    pages = block[: len(offsets) * _PAGE].reshape(-1, _PAGE)
    pages[is_own] = rest[:own_bytes].reshape(-1, _PAGE)
    block[pages.size :] = rest[own_bytes:]
    shared = np.flatnonzero(~is_own)
    for part in _parts(len(shared), _PAGES_AT_ONCE):
        pages[shared[part]] = np.lib.stride_tricks.sliding_window_view(base, _PAGE)[offsets[shared[part]]]
    return block


def _likely_offsets(block: Array, base: Array) -> Array:
    """Where `base` has a window with the hash of each page."""
    lines = _PAGE // _LINE
    wanted, which = np.unique(_line_hashes(block).reshape(-1, lines).sum(axis=1), return_inverse=True)
    totals = np.cumsum(np.concatenate([np.zeros(1, np.uint64), _line_hashes(base)]))
    windows = totals[lines:] - totals[:-lines]
    found = np.full(len(wanted), -1, np.int64)
    for part in _parts(len(windows), _PAGES_AT_ONCE * lines):
        places = np.searchsorted(wanted, windows[part]) % len(wanted)
        (hits,) = np.nonzero(wanted[places] == windows[part])
        found[places[hits]] = (part.start + hits) * _LINE
    return found[which]


def _line_hashes(data: Array) -> Array:
    words = data[: len(data) - len(data) % _LINE].view(np.uint64).reshape(-1, _LINE // 8)
    hashes = words @ _FACTORS
    hashes ^= hashes >> np.uint64(29)  # or a sum of hashes would be the hash of a sum
    return hashes * _FACTORS[0]


def _parts(count: int, step: int) -> Iterator[slice]:
    return (slice(first, first + step) for first in range(0, count, step))
