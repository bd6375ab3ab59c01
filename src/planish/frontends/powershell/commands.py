"""The commands: every ONNX op that has a converter, with the names of its schema, and a few of our own."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import onnx

from planish import operators as ops
from planish.base.errors import ModelError
from planish.frontends.onnx.registry import CONVERTERS, OnnxNode
from planish.frontends.powershell.signatures import Attribute, Command, Operand
from planish.ir.graph import Value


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
    """A command that ONNX lacks. In `operands`, a name that ends in ? is optional."""
    formal = tuple(Operand(word.rstrip("?"), not word.endswith("?")) for word in operands.split())
    return Command(name, formal, attributes, lambda values, settings, _: function(*values, **settings))


def _conv_1d(conv: Command) -> Command:
    def build(values: list[Any], settings: dict[str, Any], results: int) -> Any:
        if values[0].rank != 3 or values[1].rank != 3:
            raise ModelError("it takes [batch, channel, time] data and [out, in, tap] weights")
        return conv.build(values, settings, results)

    return replace(conv, name="Conv1D", build=build)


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
    found += [_conv_1d(command) for command in found if command.name == "Conv"]
    return {command.name.lower(): command for command in found}
