"""One object for each key, for as long as something else holds it."""

import weakref
from _weakref import _remove_dead_weakref  # type: ignore[attr-defined]
from typing import Any


class _Entry(weakref.ref[Any]):
    __slots__ = ("key",)
    key: object


class InternTable:
    """In a `WeakValueDictionary`, two threads could each add an object for one key. Here every step is atomic."""

    def __init__(self) -> None:
        entries: dict[object, _Entry] = {}
        remove = _remove_dead_weakref  # held here, since an object may die while Python clears this module
        self._entries = entries
        self._forget = lambda entry: remove(entries, entry.key)

    def get(self, key: object) -> Any:
        """Its object, or None."""
        entry = self._entries.get(key)
        return entry and entry()

    def add(self, key: object, new: Any) -> Any:
        """Gives the object of this key, which is `new` unless another thread came first."""
        entry = _Entry(new, self._forget)
        entry.key = key
        while (found := self._entries.setdefault(key, entry)()) is None:
            self._forget(entry)  # the old one has died, and is not forgotten yet
        return found
