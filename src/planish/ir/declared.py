"""Types as users read and write them: f32[1,128,T]."""

import re
from dataclasses import dataclass

from planish.base.dtypes import DTYPES, DType
from planish.base.errors import InputError
from planish.ir.types import TensorType

Dimension = int | str | None  # a number, a name, or unknown


@dataclass(frozen=True)
class Declared:
    """A type as a source or a user states it. `shape` is None where not even the rank is stated."""

    dtype: DType
    shape: tuple[Dimension, ...] | None

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if n is None else str(n) for n in self.shape]
        return f"{self.dtype}[{','.join(sizes)}]"

    __repr__ = __str__

    @classmethod
    def of(cls, type: TensorType) -> "Declared":
        return cls(type.dtype, tuple(n if isinstance(n, int) else str(n) for n in type.shape))

    @classmethod
    def parse(cls, text: str) -> "Declared":
        match = re.fullmatch(r"(\w+)(?:\[((?:(?:\w+|\?)(?:,(?:\w+|\?))*)?)\])?", "".join(text.split()), re.ASCII)
        if not match or match[1] not in DTYPES:
            raise InputError(f"'{text}' is not a type such as f32[1,128,T]; the element types are {', '.join(DTYPES)}")
        parts = match[2].split(",") if match[2] else []
        return cls(DTYPES[match[1]], tuple(map(_dimension, parts)))


def _dimension(text: str) -> Dimension:
    if text == "?":
        return None
    return int(text) if text.isdigit() else text
