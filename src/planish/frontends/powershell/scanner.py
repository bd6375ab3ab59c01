"""Reads the words of PowerShell. What a word is depends on where it stands, so the parser asks for each."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager

from planish.base.errors import PlanishError
from planish.frontends.powershell.script import Script, Syntax

MAX_DEPTH = 100
_MULTIPLIERS = {"kb": 1 << 10, "mb": 1 << 20, "gb": 1 << 30}
# PowerShell itself takes these dashes and quotes for the plain ones.
_PLAIN = str.maketrans("\u2013\u2014\u2015\u2018\u2019\u201a\u201b\u201c\u201d\u201e", "---''''\"\"\"")
_GAP = r"[^\S\n]+|`\n|<#[\s\S]*?#>|#[^\n]*"
_SPACE = re.compile(f"(?:{_GAP})*")
_LINES = re.compile(f"(?:{_GAP}|\n)*")
_NUMBER = r"([-+]?)(?:0x([0-9a-f]{1,7})|((?:[0-9]+\.(?!\.)[0-9]*|\.?[0-9]+)(?:e[-+]?[0-9]+)?))([kmg]b)?"


class Scanner:
    def __init__(self, script: Script) -> None:
        self.script = script
        self.text = script.text.translate(_PLAIN)
        self.at = 0
        self._depth = 0

    def sees(self, pattern: str) -> re.Match[str] | None:
        """Matches the pattern right here, in any letter case, without moving on."""
        return re.compile(pattern, re.IGNORECASE).match(self.text, self.at)

    def take(self, pattern: str) -> re.Match[str] | None:
        """Matches the pattern right here, and moves past it."""
        if match := self.sees(pattern):
            self.at = match.end()
        return match

    def skip(self, *, lines: bool = False) -> int:
        """Passes spaces and comments, and gives the offset after them."""
        self.at = (_LINES if lines else _SPACE).match(self.text, self.at).end()  # type: ignore[union-attr]
        return self.at

    def next(self, pattern: str, *, lines: bool = False) -> re.Match[str] | None:
        """Takes the pattern after any spaces, or else stays put."""
        start = self.at
        self.skip(lines=lines)
        match = self.take(pattern)
        if not match:
            self.at = start
        return match

    def expect(self, symbol: str, opened: int | None = None) -> None:
        """Takes the symbol, or raises. `opened` is where the bracket stands that it should close."""
        self.skip(lines=True)
        if self.take(re.escape(symbol)):
            return
        if opened is not None and self.at == len(self.text):
            raise self.script.error(opened, f"this '{self.text[opened]}' is never closed", f"add a '{symbol}'")
        raise self.unexpected(f"expected '{symbol}'")

    def unexpected(self, hint: str) -> PlanishError:
        found = self.sees(r"[-$@]?\w{1,30}|.")
        what = "end of the line" if self.sees("\n") else "end of the file"
        if found:
            what = f"'{found[0]}'"
        if self.sees("<#"):
            return self.script.error(self.at, "this comment is never closed", "add '#>'")
        if self.sees("`"):
            hint = "a backtick continues a line only as its very last character: remove what follows it"
        elif self.sees(r"[0-9*]?[<>]"):
            hint = "this redirects a file in PowerShell; compare with -lt and -gt"
        elif self.sees(r"\.\s|&"):
            hint = "a model runs no other script or program; call a function by its name"
        elif found and len(found[0]) == 1 and not (found[0].isascii() and found[0].isprintable()):
            what = f"character U+{ord(found[0]):04X} {unicodedata.name(found[0], '')}".rstrip()
            hint = "retype it in plain ASCII"
        return self.script.error(self.at, f"unexpected {what}", hint)

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self.script.error(self.at, "this is nested too deeply", "give parts of it names of their own")
        yield
        self._depth -= 1

    def number(self, end: str) -> Syntax | None:
        """A number, if what follows it matches `end`."""
        match = self.take(f"(?>{_NUMBER})(?={end})")
        if not match:
            return None
        sign, hexadecimal, decimal, unit = match.groups()
        value: int | float
        if hexadecimal:
            value = int(hexadecimal, 16)
        elif decimal.isdigit() and len(decimal) < 20:
            value = int(decimal)
        else:
            value = float(decimal)
        if value == float("inf"):
            raise self.script.error(match.start(), "this number is too large", "a double ends at 1.8e308")
        if unit:
            value *= _MULTIPLIERS[unit.lower()]
        return Syntax("constant", match.start(), -value if sign == "-" else value)

    def string(self) -> Syntax | None:
        """Text in single quotes."""
        at = self.at
        if match := self.take(r"'((?:[^']|'')*+)'"):
            return Syntax("constant", at, match[1].replace("''", "'"))
        if self.sees("'"):
            raise self.script.error(at, "this text is never closed", "add the closing quote")
        return None

    def variable(self) -> Syntax | None:
        match = self.take(r"\$(?:\{([^}`\n]+)\}|((?:[\w?]|:(?!:))+))")
        if not match:
            return None
        name = match[1] or match[2]
        if not re.fullmatch(r"(script:)?[^:]+", name, re.IGNORECASE):
            hint = "a model sees only its own variables: pass it as a parameter"
            raise self.script.error(match.start(), f"${name} is not supported", hint)
        return Syntax("variable", match.start(), name)
