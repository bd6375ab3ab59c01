"""Short names for long contents."""

from collections.abc import Iterable

import numpy as np
import xxhash

from planish.base.dtypes import Array
from planish.system.memory import release

_CHUNK = 16 << 20


def digest(parts: Iterable[bytes | Array]) -> str:
    """128 bits that stand for these bytes. A mapped file does not stay in memory for it."""
    state = xxhash.xxh3_128()
    for part in parts:
        for start in range(0, len(part), _CHUNK):
            state.update((part if isinstance(part, bytes) else part.data)[start : start + _CHUNK])
            if isinstance(part, np.ndarray):
                release(part)
    return state.hexdigest()
