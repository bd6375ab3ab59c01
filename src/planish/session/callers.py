"""Finds the user's code on the stack, however many of our own calls lie between."""

import sys
import warnings
from types import FrameType


def caller() -> tuple[FrameType, int]:
    """The nearest frame outside this package, and how far it is from the function that asks."""
    frame = sys._getframe(1)
    depth = 0
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(f"{__package__}."):
        frame = frame.f_back
        depth += 1
    return frame, depth


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=caller()[1] + 1)
