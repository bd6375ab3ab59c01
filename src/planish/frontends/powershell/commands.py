"""The commands: every ONNX op that has a converter, with the names of its schema, and a few of our own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import onnx

from planish import operators as ops
from planish.base.dtypes import BOOL, DTYPES, F32, I64, DType
from planish.base.errors import ModelError
from planish.frontends.onnx.registry import CONVERTERS, OnnxNode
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
    name: str
    operands: tuple[Operand, ...]
    attributes: tuple[Attribute, ...]
    build: Callable[[list[Any], dict[str, Any], int], Any] = field(repr=False)
    results: tuple[int, int] = (1, 1)  # the fewest and the most

    def usage(self) -> str:
        parts = [(f"${o.name}{'...' * o.variadic}", o.required) for o in self.operands]
        parts += [(flag_for(a.name), a.required) for a in self.attributes]
        return " ".join([self.name, *(text if required else f"[{text}]" for text, required in parts)])

    def apply(self, operands: Sequence[Any], attributes: Mapping[str, Any], results: int) -> list[Value]:
        """Adds the op to the graph. Numbers among the operands take the type of the tensors beside them."""
        formal = [self.operands[min(i, len(self.operands) - 1)] for i in range(len(operands))]
        typed = {o.group: x.dtype for o, x in reversed(list(zip(formal, operands))) if isinstance(x, Value)}
        values = [x if x is None or isinstance(x, Value) else _literal(x, o, typed) for o, x in zip(formal, operands)]
        for operand, value in zip(formal, values):
            if value and value.dtype.is_float and "tensor(float)" not in operand.types:
                raise ModelError(f"its {operand.name} cannot be {value.type}; convert it with Cast")
            if value and operand.name == "shape" and value.rank > 1:
                raise ModelError(f"its shape must be a list of sizes, not {value.type}")
        settings = {a.name: a.default for a in self.attributes if a.default is not None} | dict(attributes)
        for name in settings.keys() & _PER_SPATIAL_AXIS:
            if values and values[0] and (spatial := values[0].rank - 2) > 0:
                given = list(settings[name]) * (spatial if len(settings[name]) == 1 else 1)
                settings[name] = given * 2 if name == "pads" and len(given) == spatial else given
        found = self.build(values, settings, results)
        found = [found] if isinstance(found, Value) else list(found)
        if len(found) < results:
            raise ModelError(f"it gives {len(found)} results here, not {results}")
        return found[:results]


def flag_for(name: str) -> str:
    return "-" + "".join(part[:1].upper() + part[1:] for part in name.split("_"))


def spellings(name: str) -> list[str]:
    """How a flag may name an operand or an attribute, in lower case: `pads` is -Pads or -Pad."""
    plain = name.lower().replace("_", "")
    return [plain, _SINGULAR.get(plain, plain.removesuffix("s")), *(["bias"] if plain == "b" else [])]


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
    if kind == attribute.kind and len(items) != 1:
        raise ModelError(f"{flag_for(attribute.name)} takes one {wanted}, not {len(items)}")
    return convert(items[0]) if kind == attribute.kind else [convert(item) for item in items]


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
        array = array if dtype is BOOL or operand.name in ("indices", "axis") else np.atleast_1d(array)
    with np.errstate(invalid="ignore"):
        if not dtype.is_float and not np.array_equal(array.astype(dtype.numpy), array):
            raise ModelError(f"{given} does not fit in {dtype}, the type of its {operand.name}")
    return ops.constant(array, dtype)


def _from_schema(schema: Any) -> Command | None:
    """None for an op that takes subgraphs or sequences, which a script cannot write."""
    allowed = {c.type_param_str: tuple(c.allowed_type_strs) for c in schema.type_constraints}
    option = onnx.defs.OpSchema.FormalParameterOption
    for formal in (*schema.inputs, *schema.outputs):
        if not any(type.startswith("tensor") for type in allowed.get(formal.type_str, [formal.type_str])):
            return None
    if any(a.type.name == "GRAPH" for a in schema.attributes.values()):
        return None
    operands = tuple(
        Operand(
            i.name,
            i.option != option.Optional,
            i.option == option.Variadic,
            i.type_str,
            allowed.get(i.type_str, (i.type_str,)),
        )
        for i in schema.inputs
    )
    attributes = tuple(
        Attribute(name, a.type.name, _default(a), a.required)
        for name, a in sorted(schema.attributes.items())
        if a.type.name.removesuffix("S") in ("INT", "FLOAT", "STRING", "TENSOR")
    )

    def build(values: list[Any], settings: dict[str, Any], results: int) -> Any:
        return CONVERTERS["", schema.name](OnnxNode(schema.name, schema.since_version, settings, results), *values)

    return Command(schema.name, operands, attributes, build, (max(schema.min_output, 1), schema.max_output))


def _default(attribute: Any) -> Any:
    if not attribute.default_value.type:
        return None
    value = onnx.helper.get_attribute_value(attribute.default_value)
    if attribute.type.name == "STRINGS":
        return [item.decode() for item in value]
    return value.decode() if isinstance(value, bytes) else value


def _own(name: str, function: Callable[..., Value], operands: str, *attributes: Attribute) -> Command:
    formal = tuple(Operand(word.rstrip("?"), not word.endswith("?")) for word in operands.split())
    return Command(name, formal, attributes, lambda values, settings, _: function(*values, **settings))


@cache
def commands() -> dict[str, Command]:
    """By name in lower case."""
    from planish.frontends.onnx import converters  # noqa: F401  (fills the registry)

    schemas = [onnx.defs.get_schema(name) for domain, name in CONVERTERS if not domain and onnx.defs.has(name)]
    over_axes = Attribute("axes", "INTS", [-1]), Attribute("epsilon", "FLOAT", 1e-5)
    found = [
        *(_own(name, partial(ops.elementwise, name.lower()), "X") for name in ("Rsqrt", "Expm1", "Log1p", "Trunc")),
        _own("NotEqual", partial(ops.elementwise, "ne"), "A B"),
        _own("Normalise", ops.normalise, "X", *over_axes),
        _own("LayerNorm", ops.layer_norm, "X Scale? Bias?", *over_axes),
        *filter(None, map(_from_schema, schemas)),
    ]
    return {command.name.lower(): command for command in found}
