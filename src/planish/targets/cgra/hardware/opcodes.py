"""The instruction set: for each opcode, the units that it needs and the types that it takes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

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
    """The opcode for a function of the loop IR."""
    if function == "select":
        return "SEL"
    name = function.upper()
    if function in ("cast", "bitcast"):
        return name
    if function in PREDICATES:
        return f"FCMP_{name}" if dtype.is_float else f"ICMP_{name}"
    return f"F{name}" if dtype.is_float else name


class _Arithmetic(NamedTuple):
    function: str
    is_float: bool
    units: str


_ARITHMETIC = {
    opcode_of(name, DTYPES[type]): _Arithmetic(name, type == "f32", units.get(name, "math"))
    for name, function in FUNCTIONS.items()
    for type, units in (("i32", _INTEGER_UNITS), ("f32", _FLOAT_UNITS))
    if type[0] in function.domain and name != "select"
}
_OTHER_UNITS = {
    "SEL": "sel",
    "CAST": "type_conv",
    "BITCAST": "type_conv",
    "MUL_ADD": "mul add",
    "FMUL_FADD": "fmul_fadd",
    "LOAD": "mem",
    "STORE": "mem",
    "LOAD_INDEXED": "mem_indexed",
    "STORE_INDEXED": "mem_indexed",
    "STORE_ADD": "mem_indexed add",
    "STORE_FADD": "mem_indexed fadd",
    "COUNTER": "counter",
    "PHI_START": "phi",
    "GRANT_PREDICATE": "grant",
    "RETURN_VOID": "return",
    "DATA_MOV": "",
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
        if not self._takes_its_type():
            raise ConfigurationError(f"{self.opcode} cannot take {self.type}")
        if self.opcode.endswith("CAST") != (self.to is not None):
            raise ConfigurationError("CAST and BITCAST, and no other opcode, need the type 'to'")
        if self.opcode == "BITCAST" and self.to is not None and self.type.bits != self.to.bits:
            raise ConfigurationError(f"cannot read the bits of {self.type} as {self.to}")
        if self.opcode in ("LOAD", "STORE") and (self.offset, self.strides) != (0, (1,)):
            raise ConfigurationError(f"{self.opcode} takes one whole address: its strides must be [1], its offset 0")
        if self.period < 0:
            raise ConfigurationError("a period cannot be negative")

    def _takes_its_type(self) -> bool:
        if self.opcode in ("FMUL_FADD", "STORE_FADD"):
            return self.type.is_float
        if self.opcode in ("MUL_ADD", "STORE_ADD"):
            return not self.type.is_float and self.type is not BOOL
        if self.opcode not in _ARITHMETIC:
            return True
        arithmetic = _ARITHMETIC[self.opcode]
        if self.type is BOOL and "b" not in FUNCTIONS[arithmetic.function].domain:
            return False
        return arithmetic.is_float == self.type.is_float

    @property
    def function(self) -> str | None:
        """The function of the loop IR that it computes, if it is arithmetic."""
        return _ARITHMETIC[self.opcode].function if self.opcode in _ARITHMETIC else None

    @property
    def units(self) -> frozenset[str]:
        names = _ARITHMETIC[self.opcode].units if self.function else _OTHER_UNITS[self.opcode]
        return frozenset(names.split())

    @property
    def is_load(self) -> bool:
        return self.opcode.startswith("LOAD")

    @property
    def is_store(self) -> bool:
        return self.opcode.startswith("STORE")

    @property
    def operand_types(self) -> list[DType]:
        own = self.type
        indices = [I64] * len(self.strides)
        if self.is_load:
            return indices
        if self.is_store:
            return [own, *indices]
        if self.function:
            return [own] * FUNCTIONS[self.function].arity
        return {
            "SEL": [BOOL, own, own],
            "MUL_ADD": [own, own, own],
            "FMUL_FADD": [own, own, own],
            "PHI_START": [own, own],
            "GRANT_PREDICATE": [own, BOOL],
            "RETURN_VOID": [BOOL],
            "COUNTER": [],
        }.get(self.opcode, [own])

    @property
    def result_type(self) -> DType | None:
        if self.is_store or self.opcode == "RETURN_VOID":
            return None
        if self.function in PREDICATES:
            return BOOL
        if self.opcode == "COUNTER":
            return I64
        return self.to or self.type

    def to_dict(self) -> dict[str, Any]:
        found: dict[str, Any] = {"opcode": self.opcode, "type": self.type.name}
        if self.to:
            found["to"] = self.to.name
        elif self.period:
            found["period"] = self.period
        if self.is_load or self.is_store:
            found |= {"buffer": self.buffer, "offset": self.offset, "strides": list(self.strides)}
        return found

    @classmethod
    def from_dict(cls, data: Any) -> Action:
        opcode = field(data, "opcode", str)
        type = field(data, "type", str, "") or "i64"
        to = field(data, "to", str, "")
        for name in (type, to):
            if name and name not in DTYPES:
                raise ConfigurationError(f"there is no type '{name}'{suggestion(name, DTYPES)}")
        strides = numbers(data, "strides", [1] if opcode in ("LOAD", "STORE") else [])
        buffer = field(data, "buffer", str, "")
        offset = field(data, "offset", int, 0)
        period = field(data, "period", int, 0)
        return cls(opcode, DTYPES[type], DTYPES.get(to), buffer, offset, strides, period)
