"""Caches for functions of sizes, which last only as long as one compilation."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., object])

_clearers: list[Callable[[], None]] = []


def remembering(results: int) -> Callable[[_Function], _Function]:
    """As `lru_cache`, but `forget_arithmetic` empties it."""

    def decorate(function: _Function) -> _Function:
        cached = lru_cache(results)(function)
        _clearers.append(cached.cache_clear)
        return cast(_Function, cached)

    return decorate


def forget_arithmetic() -> None:
    """Through an index that is read from a tensor, one remembered size may keep a whole model in memory."""
    for clear in _clearers:
        clear()
