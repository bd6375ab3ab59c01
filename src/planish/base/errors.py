"""Errors raised on purpose. Any other exception that escapes is a fault in Planish."""

import difflib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class PlanishError(Exception):
    """Base of every error that Planish raises on purpose."""


class ModelError(PlanishError):
    """The model is malformed, or cannot be read."""


class UnsupportedError(ModelError):
    """The model is valid, but uses something that Planish cannot compile."""


class InputError(PlanishError):
    """The arrays or options of a call do not fit the model."""


class VerificationError(AssertionError):
    """A pass left an IR in a state that its verifier forbids: a fault in Planish."""


class NeedsValuesError(UnsupportedError):
    """A rank or an axis depends on what a call passes, so the program is compiled when that is known."""

    def __init__(self, message: str, values: frozenset[str], shapes: frozenset[str], only_small: bool = False) -> None:
        super().__init__(message)
        self.values = values
        self.shapes = shapes
        self.only_small = only_small
        """Of those shapes, only the sizes 0 and 1 need to be fixed."""
        self.narrowed: Callable[[dict[str, tuple[int, ...]]], dict[str, Any]] | None = None
        """Gives the types to compile those shapes with, if the front end knows wider ones that serve them."""


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    """Puts a model's name before the errors that are raised about it."""
    try:
        yield
    except NeedsValuesError:
        raise
    except ModelError as error:
        raise type(error)(f"{name}: {error}") from error.__cause__


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about a name that does not exist."""
    names = list(known)
    if close := difflib.get_close_matches(name, names, 1):
        return f"; did you mean '{close[0]}'?"
    return f"; there are {', '.join(names)}" if 0 < len(names) <= 12 else ""
