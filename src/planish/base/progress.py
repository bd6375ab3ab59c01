"""Tells whoever listens how a compilation is going."""

from collections.abc import Callable
from contextvars import ContextVar

listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


def announce(activity: str) -> None:
    if listen := listener.get():
        listen(activity)


def unobserved(stage: str, text: Callable[[], str]) -> None:
    """The observer of a compilation whose stages nobody reads. A target need keep nothing for it."""
