"""What the `onnx` package knows about an op: its signature, its defaults, and perhaps a body of simpler ops."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import onnx
from onnx.defs import OpSchema

from planish.base.dtypes import DType
from planish.base.errors import ModelError, UnsupportedError, suggestion
from planish.frontends.onnx.containers import Item, OptionalValue, TensorList
from planish.frontends.onnx.microsoft import microsoft_schema
from planish.ir.graph import Value

NEWEST_OPSET = 29
_TYPE_NAMES = {"floats": ("float", "double"), "integers": ("int",), "booleans": ("bool",)}


@dataclass(frozen=True)
class _Parameter:
    name: str
    type_name: str | None  # inputs with one name here have one element type
    is_required: bool
    kinds: frozenset[str]


def _parameter(formal: OpSchema.FormalParameter, later_types: Iterable[str]) -> _Parameter:
    types = " ".join([*formal.types, *later_types])
    return _Parameter(
        formal.name,
        type_name=formal.type_str if formal.is_homogeneous else None,
        is_required=formal.option != OpSchema.FormalParameterOption.Optional,
        kinds=frozenset(kind for kind, words in _TYPE_NAMES.items() if any(word in types for word in words)),
    )


class Schema:
    """A copy in Python of what is needed for every node, since each look into `OpSchema` rebuilds its answer."""

    def __init__(self, schema: OpSchema, newest: OpSchema) -> None:
        """`newest` is the op's latest form."""
        self.schema = schema
        self.version = schema.since_version
        attributes = schema.attributes
        self.defaults = {name: a.default_value for name, a in attributes.items() if a.default_value.type}
        self.has_body = schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
        self._attribute_types = {name: int(a.type) for name, a in attributes.items()}  # type: ignore[call-overload]
        self._required = [name for name, a in attributes.items() if a.required]
        self._counts = (schema.min_input, schema.max_input), (0, schema.max_output)
        # Later opsets only added element types, and exporters have not always waited for them.
        later_types = {p.name: p.types for p in newest.inputs}
        self._inputs = [_parameter(formal, later_types.get(formal.name, ())) for formal in schema.inputs]

    def check(self, attributes: Mapping[str, onnx.AttributeProto], inputs: Sequence[Item | None], outputs: int) -> None:
        """Refuses a node whose counts, attributes or element types do not fit, so that converters need not."""
        for count, (least, most), what in zip((len(inputs), outputs), self._counts, ("inputs", "outputs")):
            if not least <= count <= most:
                limit = f"at least {least}" if count < least else f"at most {most}"
                raise ModelError(f"it has {count} {what}, but must have {limit}")
        self._check_attributes(attributes)
        bound: dict[str, Value] = {}
        for number, x in enumerate(inputs):
            parameter = self._inputs[min(number, len(self._inputs) - 1)]
            if x is None and parameter.is_required:
                raise ModelError(f"the input '{parameter.name}' is missing")
            if isinstance(x, Value):
                if _kind(x.dtype) not in parameter.kinds:
                    kinds = " or ".join(sorted(parameter.kinds)) or "strings"
                    raise ModelError(f"the input '{parameter.name}' is {x.type}, but must hold {kinds}")
                other = bound.setdefault(parameter.type_name, x) if parameter.type_name else x
                if other.dtype is not x.dtype:
                    raise ModelError(f"the inputs {other.type} and {x.type} must have one element type")

    def _check_attributes(self, attributes: Mapping[str, onnx.AttributeProto]) -> None:
        for name in self._required:
            if name not in attributes:
                raise ModelError(f"the attribute '{name}' is missing")
        for name, attribute in attributes.items():
            if name not in self._attribute_types and not name.startswith("__"):
                raise ModelError(
                    f"there is no attribute '{name}' in this opset{suggestion(name, self._attribute_types)}"
                )
            if attribute.type != self._attribute_types.get(name, attribute.type):
                given, wanted = map(
                    onnx.AttributeProto.AttributeType.Name, (attribute.type, self._attribute_types[name])
                )
                raise ModelError(f"the attribute '{name}' is of type {given}, but must be of type {wanted}")

    def body(self, node: onnx.NodeProto, inputs: Sequence[Item | None], opset: int) -> onnx.FunctionProto:
        """The op in terms of others. `node` holds its attributes' values, not references to them."""
        schema = self.schema
        fixed = schema.function_opset_versions  # type: ignore[attr-defined]
        dependent = schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
        version = max((v for v in fixed + dependent if v <= opset), default=min(fixed + dependent))
        try:
            if version in dependent:
                types = [_type_of(x).SerializeToString() for x in inputs]
                data = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                    version, node.SerializeToString(), types
                )
            else:
                data = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
        except Exception as error:  # whatever the package's C++ throws
            raise ModelError(str(error)) from None
        body = onnx.FunctionProto.FromString(data)
        if not body.node:
            raise ModelError("its attributes do not fit its inputs")
        return body


@cache
def schema_of(domain: str, op_type: str, opset: int) -> Schema | None:
    """For an op that was standardised later than `opset`, the first form that it had."""
    if not onnx.defs.has(op_type, domain):
        fused = microsoft_schema(domain, op_type)
        return Schema(fused, fused) if fused else None
    version = next((v for v in range(opset, NEWEST_OPSET + 1) if onnx.defs.has(op_type, v, domain)), None)
    if not version:
        return None
    return Schema(onnx.defs.get_schema(op_type, version, domain), onnx.defs.get_schema(op_type, domain))


def check_opset(version: int) -> None:
    newest = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
    if version > newest:
        remedy = "upgrade the onnx package" if version <= NEWEST_OPSET else "export the model for an older one"
        raise UnsupportedError(f"opset {version} is newer than {newest}: {remedy}")


def _kind(dtype: DType) -> str:
    if dtype.is_float:
        return "floats"
    return "integers" if dtype.is_integer else "booleans"


def _type_of(x: Item | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    if isinstance(x, OptionalValue):
        return onnx.helper.make_optional_type_proto(_type_of(x.content))
    element = onnx.helper.np_dtype_to_tensor_dtype(x.dtype.numpy)
    if isinstance(x, TensorList):
        return onnx.helper.make_sequence_type_proto(onnx.helper.make_tensor_type_proto(element, None))
    return onnx.helper.make_tensor_type_proto(element, [n if isinstance(n, int) else None for n in x.shape])
