"""How a failed requirement reaches the caller, whichever target found it."""

from collections.abc import Iterable, Sequence

from planish.base.errors import InputError


class BroadcastOfOneError(InputError):
    """Two sizes that were taken to be equal differ, and one is 1: these operations need their general form."""

    def __init__(self, message: str, operations: frozenset[int]) -> None:
        super().__init__(message)
        self.operations = operations


class SizesDifferError(InputError):
    """Two sizes of the inputs differ, though both have the name `label`."""

    def __init__(self, message: str, label: str = "") -> None:
        super().__init__(message)
        self.label = label


def refusal(place: str, message: str, shown: Sequence[int], broadcasting: Iterable[int] | None) -> InputError:
    text = f"{place}: {message.format(*shown)}"
    return BroadcastOfOneError(text, frozenset(broadcasting)) if broadcasting and 1 in shown else InputError(text)
