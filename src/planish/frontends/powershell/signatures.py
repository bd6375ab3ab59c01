"""What a command takes, and how a script's constants become its operands and attributes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from planish import operators as ops
from planish.base.dtypes import BOOL, DTYPES, F32, I64, DType
from planish.base.errors import ModelError
from planish.ir.graph import Value

_SWITCHES = frozenset(
    [
        "allowzero",
        "ceil_mode",
        "count_include_pad",
        "exclusive",
        "fmod",
        "inverse",
        "is_causal",
        "keepdims",
        "largest",
        "noop_with_empty_axes",
        "onesided",
        "reverse",
        "select_last_index",
        "sorted",
        "transA",
        "transB",
        "upper",
    ]
)
_ELEMENT_TYPE_ATTRIBUTES = ("to", "dtype", "stash_type", "output_datatype", "output_dtype")
_PER_SPATIAL_AXIS = ("strides", "dilations", "kernel_shape", "pads", "output_padding")
_SINGULAR = {"axes": "axis"}
_LONG_NAMES = {"b": "bias", "w": "weight", "pads": "padding"}
_FLOATS = ("tensor(float)",)


@dataclass(frozen=True)
class Operand:
    name: str
    required: bool = True
    variadic: bool = False
    group: str = "T"
    """Operands of one group have one element type."""
    types: tuple[str, ...] = _FLOATS


@dataclass(frozen=True)
class Attribute:
    name: str
    kind: str  # as ONNX names them: INT, FLOATS, ...
    default: Any = None
    required: bool = False

    @property
    def is_switch(self) -> bool:
        return self.name in _SWITCHES


@dataclass(frozen=True, eq=False)
class Command:
    """`build` takes the operands, the attributes and the number of results, and adds the op to the graph."""

    name: str
    operands: tuple[Operand, ...]
    attributes: tuple[Attribute, ...]
    build: Callable[[list[Any], dict[str, Any], int], Any] = field(repr=False)
    results: tuple[int, int] = (1, 1)  # the fewest and the most

    def usage(self) -> str:
        parts = [(f"${o.name}..." if o.variadic else f"${o.name}", o.required) for o in self.operands]
        parts += [(flag_for(a.name), a.required) for a in self.attributes]
        return " ".join([self.name, *(text if required else f"[{text}]" for text, required in parts)])

    def apply(self, operands: Sequence[Any], attributes: Mapping[str, Any], results: int) -> list[Value]:
        """Adds the op to the graph. Numbers among the operands take the type of the tensors beside them."""
        formal = [self.operands[min(i, len(self.operands) - 1)] for i in range(len(operands))]
        typed: dict[str, DType] = {}
        for operand, x in reversed(list(zip(formal, operands))):  # so that a group's first tensor decides
            if isinstance(x, Value):
                typed[operand.group] = x.dtype
        values = [x if x is None or isinstance(x, Value) else _literal(x, o, typed) for o, x in zip(formal, operands)]
        for operand, value in zip(formal, values):
            if value and value.dtype.is_float and "tensor(float)" not in operand.types:
                raise ModelError(f"its {operand.name} cannot be {value.type}; convert it with Cast")
            if value and operand.name == "shape" and value.rank > 1:
                raise ModelError(f"its shape must be a list of sizes, not {value.type}")
        settings = {a.name: a.default for a in self.attributes if a.default is not None} | dict(attributes)
        if values and values[0] and values[0].rank > 2:
            for name in settings.keys() & _PER_SPATIAL_AXIS:
                settings[name] = _for_each_axis(name, list(settings[name]), values[0].rank - 2)
        found = self.build(values, settings, results)
        found = [found] if isinstance(found, Value) else list(found)
        if len(found) < results:
            raise ModelError(f"it gives {len(found)} results here, not {results}")
        return found[:results]


def _for_each_axis(name: str, given: list[int], axes: int) -> list[int]:
    """One number stands for every spatial axis, and one pad for both ends."""
    if len(given) == 1:
        given = given * axes
    return given * 2 if name == "pads" and len(given) == axes else given


def flag_for(name: str) -> str:
    """`kernel_shape` is -KernelShape."""
    return "-" + "".join(part[:1].upper() + part[1:] for part in name.split("_"))


def spellings(name: str) -> list[str]:
    """How a flag may name an operand or an attribute, in lower case: `pads` is -Pads or -Pad."""
    plain = name.lower().replace("_", "")
    found = [plain, _SINGULAR.get(plain, plain.removesuffix("s"))]
    return [*found, _LONG_NAMES[plain]] if plain in _LONG_NAMES else found


def as_attribute(attribute: Attribute, given: Any) -> Any:
    """A constant of a script as the converter expects it."""
    if attribute.name in _ELEMENT_TYPE_ATTRIBUTES and isinstance(given, str):
        if given.lower() not in DTYPES:
            raise ModelError(f"'{given}' is not one of the element types {', '.join(DTYPES)}")
        return onnx.helper.np_dtype_to_tensor_dtype(DTYPES[given.lower()].numpy)
    if attribute.kind == "TENSOR":
        array = _array(given)
        return array.astype(np.float32) if array.dtype.kind == "f" else array
    kind = attribute.kind.removesuffix("S")
    items = given if isinstance(given, tuple) else (given,)
    convert, wanted = {"INT": (int, "whole number"), "FLOAT": (float, "number"), "STRING": (str, "word")}[kind]
    for item in items:
        fits = isinstance(item, str if kind == "STRING" else int | float)
        if not fits or (kind == "INT" and not (abs(item) < 2**63 and item == int(item))):
            raise ModelError(f"{flag_for(attribute.name)} takes a constant {wanted}")
    if attribute.kind.endswith("S"):
        return [convert(item) for item in items]
    if len(items) != 1:
        raise ModelError(f"{flag_for(attribute.name)} takes one {wanted}, not {len(items)}")
    return convert(items[0])


def _array(given: Any) -> np.ndarray:
    try:
        array = np.array(given)
    except ValueError:
        raise ModelError("the rows of a constant must be equally long") from None
    if array.dtype.kind not in "biuf":
        raise ModelError("a constant must hold numbers only")
    return array


def _literal(given: Any, operand: Operand, typed: Mapping[str, DType]) -> Value:
    array = _array(given)
    dtype = typed.get(operand.group)
    if dtype is None and "tensor(float)" in operand.types:
        dtype = next((other for other in typed.values() if other.is_float), F32)
    elif dtype is None:
        dtype = BOOL if operand.types == ("tensor(bool)",) else I64
        if dtype is I64 and operand.name not in ("indices", "axis"):
            array = np.atleast_1d(array)  # ONNX wants sizes, starts and the like as lists
    with np.errstate(invalid="ignore"):
        if not dtype.is_float and not np.array_equal(array.astype(dtype.numpy), array):
            raise ModelError(f"{given} does not fit in {dtype}, the type of its {operand.name}")
    return ops.constant(array, dtype)
