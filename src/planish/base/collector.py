"""Keeps Python's garbage collector from walking the compiler's IR again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident

from planish.system.forks import Lock, in_forked_children

# Young objects are still looked at, once, so that short-lived cycles do not pile up, in any thread.
_RARELY = (500_000, 1_000_000, 1_000_000)

_lock = Lock()
_holders: list[int] = []  # a thread stands here once for each block that it is in
_usual: list[tuple[int, int, int]] = []


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """For work that builds many objects which last. A collector that the user has turned off stays off."""
    thread = get_ident()
    with _lock:
        _holders.append(thread)
        usual = gc.get_threshold()
        if 0 < usual[0] < _RARELY[0]:
            _usual[:] = [usual]
            gc.set_threshold(*_RARELY)
    try:
        yield
    finally:
        with _lock:
            _holders.remove(thread)
            _restore()


def _restore() -> None:
    """Once the last block has ended, unless the user has set other thresholds since."""
    if not _holders and _usual:
        if gc.get_threshold()[:2] == _RARELY[:2]:  # Python 3.14 has no third
            gc.set_threshold(*_usual[0])
        _usual.clear()


def _forget_other_threads() -> None:
    _holders[:] = [thread for thread in _holders if thread == get_ident()]
    _restore()


in_forked_children(_forget_other_threads)
