"""Results go to standard output; notes and progress go to standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from planish.base.progress import listener

_LOG_INTERVAL = 3.0  # seconds between lines of progress, where they cannot replace each other


def note(message: str) -> None:
    print(message, file=sys.stderr)


@contextmanager
def showing_progress() -> Iterator[None]:
    """A spinner on a terminal. Elsewhere, a line now and then, once the work has proved long."""
    with ExitStack() as stack:
        token = listener.set(_spinner(stack) if sys.stderr.isatty() else _occasional_lines())
        try:
            yield
        finally:
            listener.reset(token)


def _spinner(stack: ExitStack) -> Callable[[str], None]:
    from rich.console import Console
    from rich.text import Text

    status = stack.enter_context(Console(stderr=True).status("Starting"))
    return lambda activity: status.update(Text(activity))


def _occasional_lines() -> Callable[[str], None]:
    last = time.monotonic()

    def log(activity: str) -> None:
        nonlocal last
        if time.monotonic() - last > _LOG_INTERVAL:
            note(activity)
            last = time.monotonic()

    return log
