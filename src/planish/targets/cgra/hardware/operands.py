"""What an instruction can read: a register ($0), a port (NORTH), a constant (#5) or a counter (i0)."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from planish.base.dtypes import DType
from planish.targets.cgra.hardware.fields import ConfigurationError, field, numbers


@dataclass(frozen=True)
class Held:
    """An element that the controller puts in a register before each launch. There is a stride for each launch loop."""

    buffer: str
    offset: int
    strides: tuple[int, ...]

    def to_dict(self) -> dict[str, Any]:
        return {"hold": self.buffer, "offset": self.offset, "strides": list(self.strides)}

    @classmethod
    def from_dict(cls, data: Any) -> Held:
        return cls(field(data, "hold", str), field(data, "offset", int, 0), numbers(data, "strides", []))


def is_counter(text: str) -> bool:
    return re.fullmatch(r"i[0-9]{1,3}", text) is not None


def register_number(operand: str) -> int | None:
    return int(operand[1:]) if re.fullmatch(r"\$[0-9]{1,6}", operand) else None


def is_port(operand: str) -> bool:
    return not (operand.startswith("#") or is_counter(operand) or register_number(operand) is not None)


def immediate(value: Any, dtype: DType) -> str:
    if dtype.is_float and np.isnan(value) and np.signbit(value):
        return "#-nan"  # a repr drops this sign
    return f"#{float(value)!r}" if dtype.is_float else f"#{int(value)}"


def immediate_value(text: str, dtype: DType) -> Any:
    try:
        with np.errstate(over="ignore"):
            return np.array(float(text[1:]) if dtype.is_float else int(text[1:]), dtype.numpy).item()
    except (ValueError, OverflowError):
        raise ConfigurationError(f"{text} is not a constant of type {dtype}") from None
