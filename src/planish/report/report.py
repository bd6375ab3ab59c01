"""The report that every program carries."""

import json
import zlib
from collections.abc import Mapping
from typing import Any, NoReturn, Self

from planish.base.errors import InputError, ModelError

FORMAT = 1


def pack(text: str) -> bytes:
    return zlib.compress(text.encode(errors="backslashreplace"), 1)


class Report:
    """What became of each source operation, and why. It cannot be changed: `to_dict` gives a fresh copy."""

    __slots__ = ("_code", "_costs", "_data")
    _data: bytes
    _costs: bytes
    _code: dict[str, bytes]

    def __init__(
        self, data: Mapping[str, Any], costs: Mapping[str, Any] | None = None, code: Mapping[str, bytes] | None = None
    ) -> None:
        self.__setstate__((pack(json.dumps(data)), pack(json.dumps(costs or {})), dict(code or {})))

    def __getstate__(self) -> tuple[bytes, bytes, dict[str, bytes]]:
        return self._data, self._costs, self._code

    def __setstate__(self, state: tuple[bytes, bytes, dict[str, bytes]]) -> None:
        for name, value in zip(("_data", "_costs", "_code"), state):
            object.__setattr__(self, name, value)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("a report cannot be changed")

    def to_dict(self) -> dict[str, Any]:
        return json.loads(zlib.decompress(self._data))

    def code(self, launch: int) -> str:
        """The generated code of a launch, or "" if its target gives none."""
        launches = self.to_dict()["launches"]
        if not 0 <= launch < len(launches):
            raise InputError(f"there is no launch {launch}: the program has {len(launches)}, counted from 0")
        packed = self._code.get(launches[launch]["kernel"])
        return zlib.decompress(packed).decode() if packed else ""

    def to_html(self) -> str:
        """The inspector: one page that needs no network."""
        from planish.report.page import page

        return page(self.to_dict(), self._code)

    def _repr_html_(self) -> str:
        from planish.report.page import framed

        return framed(self.to_html())

    def __str__(self) -> str:
        from planish.report.text import format_report

        return format_report(self.to_dict())

    def __repr__(self) -> str:
        from planish.report.text import headline

        return f"<{type(self).__name__} of {headline(self.to_dict())}>"

    def to_bytes(self) -> bytes:
        """A line of JSON with the sizes of the compressed parts, and then those. Storing it compresses nothing anew."""
        parts = [self._data, self._costs, *self._code.values()]
        header = {"format": FORMAT, "sizes": [len(part) for part in parts], "kernels": list(self._code)}
        return b"".join([json.dumps(header).encode(), b"\n", *parts])

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        line, _, rest = bytes(stored).partition(b"\n")
        try:
            header = json.loads(line)
            parts = []
            start = 0
            for size in header["sizes"]:
                parts.append(rest[start : (start := start + size)])
            if header["format"] != FORMAT or start != len(rest):
                raise ValueError
            state = parts[0], parts[1], dict(zip(header["kernels"], parts[2:], strict=True))
        except (ValueError, LookupError, TypeError):
            raise ModelError("the stored report is damaged, or comes from a later release") from None
        report = cls.__new__(cls)
        report.__setstate__(state)
        return report


def private_parts(report: Report) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The formulas of its costs, and its packed code."""
    return json.loads(zlib.decompress(report._costs)), report._code
