"""Reads a TFLite flatbuffer through the `tflite` package's schema, and checks every number that refers to another."""

import math
import re
import struct
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import tflite

from planish.base.dtypes import DTYPES, Array
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.tflite.structure import Entry, Model, Operator, Subgraph, Tensor

_TYPES = {"BOOL": "bool", "BFLOAT16": "bf16", "INT4": "i8"}
_TYPES |= {f"FLOAT{bits}": f"f{bits}" for bits in (16, 32, 64)}
_TYPES |= {f"{kind}{bits}": f"{kind[0].lower()}{bits}" for kind in ("INT", "UINT") for bits in (8, 16, 32, 64)}
_MOST_AXES = 32
_MOST_ELEMENTS = 1 << 40
_VERSION = 3


def read(data: Array) -> Model:
    """The model in these bytes. Its weights share their memory."""
    if data[4:8].tobytes() != b"TFL3":
        raise ModelError("it is not a TFLite model: the identifier TFL3 is missing")
    try:
        return _Reader(data).model()
    except (struct.error, IndexError, TypeError, ValueError, OverflowError) as error:  # how flatbuffers fails
        raise ModelError("it is cut short or damaged: a table lies outside the file") from error


@cache
def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


def _vector(table: Any, field: str) -> Array:
    found = getattr(table, f"{field}AsNumpy")()
    return found if isinstance(found, np.ndarray) else np.zeros(0, np.int64)


def _text(data: bytes | None) -> str:
    return (data or b"").decode(errors="replace")


def _check_index(number: int, count: int, what: str) -> int:
    if not 0 <= number < count:
        raise ModelError(f"it is damaged: it refers to {what} {number}, but has {count}")
    return number


class _Reader:
    def __init__(self, data: Array) -> None:
        self.data = data
        self.root = tflite.Model.GetRootAs(data.data)
        self.budget = data.size
        """Tables may share their parts, so a small file could otherwise describe an endless model."""

    def _spend(self, count: int) -> None:
        self.budget -= count
        if self.budget < 0:
            raise ModelError("it is cut short or damaged: it lists more than it can hold")

    def _each(self, table: Any, field: str, read: Callable[[Any], Any]) -> list[Any]:
        count = getattr(table, f"{field}Length")()
        self._spend(count)
        return [read(getattr(table, field)(at)) for at in range(count)]

    def _numbers(self, table: Any, field: str) -> tuple[int, ...]:
        self._spend(getattr(table, f"{field}Length")())
        return tuple(_vector(table, field).tolist())

    def model(self) -> Model:
        if self.root.Version() != _VERSION:
            raise UnsupportedError(f"its schema has the version {self.root.Version()}, and only {_VERSION} is read")
        self.kinds = self._each(self.root, "OperatorCodes", _kind)
        self.buffers = self._each(self.root, "Buffers", self._buffer)
        self.subgraphs = self._each(self.root, "Subgraphs", self._subgraph)
        if not self.subgraphs:
            raise ModelError("it has no graph")
        return Model(self.subgraphs, dict(self._each(self.root, "SignatureDefs", self._signature)))

    def _buffer(self, table: Any) -> Array:
        if table.Offset() <= 1:
            return _vector(table, "Data")
        if table.Offset() + table.Size() > self.data.size:  # large models keep their weights after the tables
            raise ModelError("it is cut short: some weights lie beyond its end")
        return self.data[table.Offset() : table.Offset() + table.Size()]

    def _subgraph(self, table: Any) -> Subgraph:
        tensors = self._each(table, "Tensors", self._tensor)
        operators = self._each(table, "Operators", self._operator)
        inputs = self._numbers(table, "Inputs")
        outputs = self._numbers(table, "Outputs")
        used = [number for op in operators for number in op.inputs if number != -1]
        made = [number for op in operators for number in op.outputs]
        for number in (*inputs, *outputs, *used, *made):
            _check_index(number, len(tensors), "tensor")
        return Subgraph(_text(table.Name()), tensors, inputs, outputs, operators)

    def _tensor(self, table: Any) -> Tensor:
        name = _text(table.Name())
        shape = self._numbers(table, "Shape")
        if len(shape) > _MOST_AXES or min(shape, default=0) < 0 or math.prod(filter(None, shape)) > _MOST_ELEMENTS:
            raise ModelError(f"it is damaged: the tensor '{name}' has the shape {list(shape[:_MOST_AXES])}")
        signature = self._numbers(table, "ShapeSignature")
        free_axes = frozenset(axis for axis, extent in enumerate(signature) if extent < 0)
        type_name = _names(tflite.TensorType).get(table.Type(), f"number {table.Type()}")
        dtype = DTYPES.get(_TYPES.get(type_name, ""))
        fields: dict[str, Any] = {}
        if (quantisation := table.Quantization()) is not None:
            fields["scales"] = _vector(quantisation, "Scale").astype(np.float32, copy=False)
            fields["zeros"] = _vector(quantisation, "ZeroPoint")
            fields["quantised_axis"] = quantisation.QuantizedDimension()
            if quantisation.DetailsType():
                fields["unsupported"] = "is quantised in blocks, or in a way of its own"
        if table.Sparsity() is not None:
            fields["unsupported"] = "is stored sparsely"
        if table.Buffer() and dtype and "unsupported" not in fields:
            stored = self.buffers[_check_index(table.Buffer(), len(self.buffers), "buffer")]
            if stored.size:
                fields["data"] = _contents(name, stored, type_name, shape)
        return Tensor(name, type_name, dtype, shape, free_axes, is_variable=table.IsVariable(), **fields)

    def _operator(self, table: Any) -> Operator:
        kind = self.kinds[_check_index(table.OpcodeIndex(), len(self.kinds), "operator code")]
        options: dict[str, Any] = {}
        for union in ("BuiltinOptions", "BuiltinOptions2"):
            name = _names(getattr(tflite, union)).get(getattr(table, f"{union}Type")(), "NONE")
            if name != "NONE" and (place := getattr(table, union)()) is not None:
                options |= _options(name, place)
        return Operator(kind, self._numbers(table, "Inputs"), self._numbers(table, "Outputs"), options)

    def _signature(self, table: Any) -> tuple[str, Entry]:
        number = _check_index(table.SubgraphIndex(), len(self.subgraphs), "subgraph")
        count = len(self.subgraphs[number].tensors)

        def port(item: Any) -> tuple[str, int]:
            return _text(item.Name()), _check_index(item.TensorIndex(), count, "tensor")

        inputs, outputs = (dict(self._each(table, field, port)) for field in ("Inputs", "Outputs"))
        return _text(table.SignatureKey()), Entry(number, inputs, outputs)


def _kind(table: Any) -> str:
    code = max(table.BuiltinCode(), table.DeprecatedBuiltinCode())
    name = _names(tflite.BuiltinOperator).get(code, f"builtin operator {code}")
    return f"{_text(table.CustomCode())} (custom)" if name == "CUSTOM" else name


def _contents(name: str, stored: Array, type_name: str, shape: tuple[int, ...]) -> Array:
    dtype = DTYPES[_TYPES[type_name]]
    count = math.prod(shape)
    needed = (count + 1) // 2 if type_name == "INT4" else count * dtype.bytes
    if stored.size < needed:
        raise ModelError(f"it is damaged: the tensor '{name}' needs {needed} bytes, but has {stored.size}")
    stored = stored[:needed]
    if type_name == "INT4":
        return (np.stack([stored << 4, stored], -1).view(np.int8) >> 4).ravel()[:count].reshape(shape)
    elements = stored != 0 if type_name == "BOOL" else stored.view(dtype.numpy)
    return np.require(elements, requirements="A").reshape(shape)


@cache
def _fields(name: str) -> tuple[int, dict[str, str]]:
    """How many fields a table of options has in the schema, and the method that reads each."""
    counts: list[int] = []
    getattr(tflite, f"{name}Start")(SimpleNamespace(StartObject=counts.append))
    methods = vars(getattr(tflite, name))
    fields = [field for field in methods if hasattr(tflite, f"{name}Add{field}")]
    readers = {field: f"{field}AsNumpy" if f"{field}AsNumpy" in methods else field for field in fields}
    return counts[0], {re.sub(r"(?<!^)([A-Z])", r"_\1", field).lower(): method for field, method in readers.items()}


def _options(name: str, place: Any) -> dict[str, Any]:
    table = getattr(tflite, name)()
    table.Init(place.Bytes, place.Pos)
    count, readers = _fields(name)
    found = {}
    for field, method in readers.items():
        value = getattr(table, method)()
        found[field] = [] if method.endswith("AsNumpy") and not isinstance(value, np.ndarray) else value
    # A field that a later schema added could change the result.
    found["has_unknown_fields"] = any(place.Offset(4 + 2 * slot) for slot in range(count, count + 4))
    return found
