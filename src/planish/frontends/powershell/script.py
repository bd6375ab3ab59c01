"""The text of a script, its syntax tree, and errors that point into it."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from planish.base.errors import ModelError, PlanishError
from planish.base.text import decode_text

_SHOWN_COLUMNS = 60  # on either side of a caret


@dataclass(frozen=True, eq=False)
class Syntax:
    """A node of the tree, with the offset of the text that an error about it should point to."""

    kind: str
    at: int
    value: Any = None
    children: tuple["Syntax", ...] = ()

    def walk(self, without: tuple[str, ...] = ()) -> Iterator["Syntax"]:
        """It and all below it, but for what lies inside nodes of the kinds `without`."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending += () if node.kind in without else reversed(node.children)


class BodyTraits(NamedTuple):
    """The value of a `body`."""

    has_parameters: bool
    is_process: bool
    """Whether it runs for each item of a pipeline, as a filter does."""
    named_at: int


class Script:
    def __init__(self, data: bytes | str, name: str) -> None:
        self.name = name
        text = data if isinstance(data, str) else decode_text(bytes(data), name)
        self.text = re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))
        self._starts = [0, *(match.end() for match in re.finditer("\n", self.text))]

    def line(self, at: int) -> int:
        return bisect_right(self._starts, at)

    def error(self, at: int, message: str, hint: str = "", kind: type[PlanishError] = ModelError) -> PlanishError:
        number = self.line(at)
        column = at - self._starts[number - 1]
        line = self.text[self._starts[number - 1] :].partition("\n")[0]
        word = re.match(r"[$@-]?\w[\w-]*", line[column:])
        first = max(column - _SHOWN_COLUMNS, 0)
        shown = "".join(c if c.isprintable() else " " for c in line[first : column + _SHOWN_COLUMNS])
        caret = " " * (column - first) + "^" * (min(word.end(), _SHOWN_COLUMNS) if word else 1)
        return kind(f"{self.name}:{number}:{column + 1}: {message}\n  {shown.rstrip()}\n  {caret} {hint}".rstrip())
