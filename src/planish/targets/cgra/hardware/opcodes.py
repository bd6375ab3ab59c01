"""The instruction set: for each opcode, the units that it needs and the types that it takes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from planish.base.dtypes import BOOL, DTYPES, I64, DType
from planish.base.errors import suggestion
from planish.ir.scalars import PREDICATES
from planish.operators.primitives.pointwise import FUNCTIONS
from planish.targets.cgra.hardware.fields import ConfigurationError, field, numbers

_INTEGER_UNITS = {
    **dict.fromkeys(("add", "sub", "neg", "abs"), "add"),
    **dict.fromkeys(("div", "rem"), "div"),
    **dict.fromkeys(("and", "or", "xor", "not"), "logic"),
    **dict.fromkeys(("shl", "shr"), "shift"),
    **dict.fromkeys(("min", "max", "sign"), "cmp sel"),
    **dict.fromkeys(PREDICATES, "cmp"),
    "mul": "mul",
}
_FLOAT_UNITS = {
    **{name: f"f{unit}" if unit in ("add", "mul", "div") else unit for name, unit in _INTEGER_UNITS.items()},
    **dict.fromkeys(("floor", "ceil", "trunc", "round"), "type_conv"),
    **dict.fromkeys(("sqrt", "rsqrt"), "fdiv"),
}


def opcode_of(function: str, dtype: DType) -> str:
    """For a function of the loop IR."""
    if function in ("select", "cast", "bitcast"):
        return "SEL" if function == "select" else function.upper()
    if function in PREDICATES:
        return f"{'F' if dtype.is_float else 'I'}CMP_{function.upper()}"
    return "F" * dtype.is_float + function.upper()


_ARITHMETIC = {
    opcode_of(name, DTYPES[type]): (name, type == "f32", units.get(name, "math"))
    for name, function in FUNCTIONS.items()
    for type, units in (("i32", _INTEGER_UNITS), ("f32", _FLOAT_UNITS))
    if type[0] in function.domain and name != "select"
}
_OTHER_UNITS = {
    **{"SEL": "sel", "CAST": "type_conv", "BITCAST": "type_conv", "MUL_ADD": "mul add", "FMUL_FADD": "fmul_fadd"},
    **{"LOAD": "mem", "STORE": "mem", "LOAD_INDEXED": "mem_indexed", "STORE_INDEXED": "mem_indexed"},
    **{"STORE_ADD": "mem_indexed add", "STORE_FADD": "mem_indexed fadd", "COUNTER": "counter", "PHI_START": "phi"},
    **{"GRANT_PREDICATE": "grant", "RETURN_VOID": "return", "DATA_MOV": ""},
}
OPCODES = (*_OTHER_UNITS, *_ARITHMETIC)


@dataclass(frozen=True)
class Action:
    """What an op does, apart from where its operands come from."""

    opcode: str
    type: DType = I64
    """Of the data that it takes."""
    to: DType | None = None
    buffer: str = ""
    offset: int = 0
    strides: tuple[int, ...] = ()
    """A memory op's address is `offset` plus its last operands times these."""
    period: int = 0
    """COUNTER and PHI_START start again after this many iterations; 0 is never."""

    def __post_init__(self) -> None:
        if self.opcode not in OPCODES:
            raise ConfigurationError(f"there is no opcode '{self.opcode}'{suggestion(self.opcode, OPCODES)}")
        floats = _ARITHMETIC[self.opcode][1] if self.function else None
        floats = {"MUL_ADD": False, "STORE_ADD": False, "FMUL_FADD": True, "STORE_FADD": True}.get(self.opcode, floats)
        takes_bool = floats is None or (self.function and "b" in FUNCTIONS[self.function].domain)
        if floats not in (None, self.type.is_float) or (self.type is BOOL and not takes_bool):
            raise ConfigurationError(f"{self.opcode} cannot take {self.type}")
        if self.opcode.endswith("CAST") != (self.to is not None):
            raise ConfigurationError("CAST and BITCAST, and no other opcode, need the type 'to'")
        if self.opcode == "BITCAST" and self.type.bits != self.to.bits:  # type: ignore[union-attr]
            raise ConfigurationError(f"cannot read the bits of {self.type} as {self.to}")
        if self.opcode in ("LOAD", "STORE") and (self.offset, self.strides) != (0, (1,)):
            raise ConfigurationError(f"{self.opcode} takes one whole address: its strides must be [1], its offset 0")
        if self.period < 0:
            raise ConfigurationError("a period cannot be negative")

    @property
    def function(self) -> str | None:
        return _ARITHMETIC[self.opcode][0] if self.opcode in _ARITHMETIC else None

    @property
    def units(self) -> frozenset[str]:
        return frozenset((_ARITHMETIC[self.opcode][2] if self.function else _OTHER_UNITS[self.opcode]).split())

    @property
    def is_load(self) -> bool:
        return self.opcode.startswith("LOAD")

    @property
    def is_store(self) -> bool:
        return self.opcode.startswith("STORE")

    @property
    def operand_types(self) -> list[DType]:
        own = self.type
        if self.is_load or self.is_store:
            return [own] * self.is_store + [I64] * len(self.strides)
        if self.function:
            return [own] * FUNCTIONS[self.function].arity
        return {
            **{"SEL": [BOOL, own, own], "MUL_ADD": [own] * 3, "FMUL_FADD": [own] * 3, "PHI_START": [own] * 2},
            **{"GRANT_PREDICATE": [own, BOOL], "RETURN_VOID": [BOOL], "COUNTER": []},
        }.get(self.opcode, [own])

    @property
    def result_type(self) -> DType | None:
        if self.is_store or self.opcode == "RETURN_VOID":
            return None
        return BOOL if self.function in PREDICATES else I64 if self.opcode == "COUNTER" else self.to or self.type

    def to_dict(self) -> dict[str, Any]:
        found: dict[str, Any] = {"opcode": self.opcode, "type": self.type.name}
        found |= {"to": self.to.name} if self.to else {"period": self.period} if self.period else {}
        address = {"buffer": self.buffer, "offset": self.offset, "strides": list(self.strides)}
        return found | address if self.is_load or self.is_store else found

    @classmethod
    def from_dict(cls, data: Any) -> Action:
        opcode = field(data, "opcode", str)
        names = (field(data, "type", str, "i64"), field(data, "to", str, ""))
        for name in names:
            if name and name not in DTYPES:
                raise ConfigurationError(f"there is no type '{name}'{suggestion(name, DTYPES)}")
        strides = numbers(data, "strides", [1] if opcode in ("LOAD", "STORE") else [])
        buffer = field(data, "buffer", str, "")
        offset = field(data, "offset", int, 0)
        period = field(data, "period", int, 0)
        return cls(opcode, DTYPES[names[0] or "i64"], DTYPES.get(names[1]), buffer, offset, strides, period)
