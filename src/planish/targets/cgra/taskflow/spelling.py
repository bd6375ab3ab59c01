"""Types, constants, strings and names, as MLIR spells them."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from planish.base.dtypes import BOOL, Array, DType
from planish.ir.imperative.routines import Buffer


def is_unsigned(dtype: DType) -> bool:
    return dtype.numpy.kind in "ub"


def scalar_type(dtype: DType) -> str:
    """Arithmetic takes signless integers."""
    if dtype.is_float:
        return dtype.name
    return "i1" if dtype is BOOL else f"i{dtype.bits}"


def element_type(dtype: DType) -> str:
    """A memref keeps its signedness, since a caller sees it."""
    return f"u{scalar_type(dtype)}" if dtype.numpy.kind == "u" else scalar_type(dtype)


def memref_type(buffer: Buffer, shape: Iterable[int] | None = None) -> str:
    sizes = "".join(f"{n}x" for n in (buffer.shape if shape is None else shape))
    return f"memref<{sizes}{element_type(buffer.dtype)}>"


def number(value: object, dtype: DType) -> str:
    """With its type, as an attribute."""
    array = np.array(value, dtype.numpy)
    if dtype is BOOL:
        return "true" if array else "false"
    if not dtype.is_float:
        text = str(array.view(f"i{dtype.bytes}"))
    elif np.isfinite(float(array)):
        text = np.format_float_scientific(float(array), trim="0")
    else:
        text = f"0x{int(array.view(f'u{dtype.bytes}')):X}"
    return f"{text} : {scalar_type(dtype)}"


def dense(array: Array) -> str:
    if array.dtype == bool:
        return f"dense<{str(array.tolist()).lower()}>"
    return f'dense<"0x{array.tobytes().hex().upper()}">'


def string(text: str) -> str:
    plain = range(ord(" "), ord("~") + 1)
    return '"' + "".join(chr(b) if b in plain and b not in b'"\\' else f"\\{b:02X}" for b in text.encode()) + '"'


def dictionary(entries: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{key} = {entries[key]}" for key in sorted(entries)) + "}"


def group(keyword: str, names: list[str], types: list[str]) -> str:
    """A space and keyword(%a, %b : type, type), or nothing if there is none."""
    return f" {keyword}({', '.join(names)} : {', '.join(types)})" if names else ""


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


class Names:
    """Makes identifiers that differ, as near as they may be to those asked for."""

    def __init__(self, sigil: str) -> None:
        self.sigil = sigil
        self.taken: dict[str, int] = {}

    def __call__(self, wanted: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9_.$]", "_", wanted)
        if not re.match("[A-Za-z_]", stem):
            stem = f"_{stem}"
        name = stem
        while name in self.taken:
            self.taken[stem] += 1
            name = f"{stem}_{self.taken[stem]}"
        self.taken[name] = 0
        return self.sigil + name
