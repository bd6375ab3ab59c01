"""Keeps locks and imports sound across a fork.

A forked child has only the thread that forked. Whatever another thread held at that moment stays held in the child,
unless the fork waits for it, or the child takes it back.
"""

import _imp
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from types import FrameType
from typing import Any

_IMPORT_SECONDS = 60  # an import that takes longer is probably waiting for the thread that forks
_POLL_SECONDS = 0.002

_locks: "weakref.WeakSet[Lock]" = weakref.WeakSet()
_awaited: list[AbstractContextManager[Any]] = []
_forking = threading.local()


class Lock:
    """A reentrant lock that is free in a forked child. What it guards must be sound at every step, as a memo is."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def take_back(self) -> None:
        self._lock = _unheld(self._lock)


def process_id() -> int:
    """Kept beside a driver's handle, it shows whether a fork has come between."""
    return os.getpid()


def make_forks_wait_for(lock: AbstractContextManager[Any]) -> None:
    """For a reentrant lock whose holder leaves things half done. Its holder must not need a later such lock."""
    _awaited.append(lock)


def in_forked_children(action: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def _unheld(lock: Any) -> Any:
    """This reentrant lock, or a new one if another thread holds it."""
    if not lock.acquire(blocking=False):
        return threading.RLock()
    lock.release()
    return lock


def _modules_on_stack(frame: FrameType | None) -> Iterator[str]:
    """From the innermost call outwards."""
    while frame:
        yield str(frame.f_globals.get("__name__"))
        frame = frame.f_back


def _other_threads_in_planish() -> list[list[str]]:
    """For each, the modules of its calls, as far out as Planish's outermost."""
    stacks = []
    for thread, frame in sys._current_frames().items():
        modules = list(_modules_on_stack(frame))
        while modules and modules[-1].partition(".")[0] != "planish":
            modules.pop()
        if modules and thread != threading.get_ident():
            stacks.append(modules)
    return stacks


def _before_fork() -> None:
    """Planish imports its parts as it needs them, and a child could never import one that was half loaded."""
    deadline = time.monotonic() + _IMPORT_SECONDS
    while True:
        _forking.held = held = ExitStack()
        awaited = list(_awaited)
        for lock in reversed(awaited):
            held.enter_context(lock)
        _imp.acquire_lock()  # no import can start from here on
        held.callback(_imp.release_lock)
        stacks = _other_threads_in_planish()
        _forking.interrupts_planish = bool(stacks)
        is_importing = any("importlib._bootstrap" in modules for modules in stacks)
        if (not is_importing and len(awaited) == len(_awaited)) or time.monotonic() > deadline:
            return
        held.close()
        time.sleep(_POLL_SECONDS)


def _after_fork_in_parent() -> None:
    if held := getattr(_forking, "held", None):  # this module may have been imported in the middle of the fork
        held.close()


def _after_fork_in_child() -> None:
    _after_fork_in_parent()
    for lock in _locks:
        lock.take_back()
    if sys.version_info < (3, 12) and getattr(_forking, "interrupts_planish", False):
        _take_back_cached_properties()


def _take_back_cached_properties() -> None:
    """Before Python 3.12 each has a lock, in Planish's classes and in those of the libraries that it calls."""
    classes: list[type] = [object]
    seen = set()
    while classes:
        each = classes.pop()
        if id(each) not in seen:
            seen.add(id(each))
            classes += type.__subclasses__(each)
            for member in vars(each).values():
                if type(member) is cached_property:
                    vars(member)["lock"] = _unheld(vars(member)["lock"])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
