"""What a session says of its model, in onnxruntime's classes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from planish.ir.declared import Declared
from planish.program import Program
from planish.session.values import element_of, type_text


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def inputs_of(program: Program) -> list[NodeArg]:
    return [_argument(name, type) for name, type in program.inputs.items()]


def outputs_of(program: Program) -> list[NodeArg]:
    stated = program._metadata.get("outputs", {})
    sequences = program._metadata.get("sequences", {})
    texts = {name: f"seq({type_text(element_of(element))})" for name, element in sequences.items()}
    texts |= program._metadata.get("output_types", {})  # of labels and maps, which the program computes as numbers

    def described(name: str) -> NodeArg:
        shape = stated.get(name, (0, []))[1]
        if name in texts:
            return NodeArg(name, texts[name], list(shape))
        return _argument(name, program.outputs[name], shape)

    return [*map(described, program.output_list)]


def overridable_types(program: Program) -> dict[str, Declared]:
    """Of the initializers that a call may feed."""
    stated = program._metadata.get("overridable", {})
    return {name: Declared(element_of(element), tuple(shape)) for name, (element, shape) in stated.items()}


def overridable_of(program: Program) -> list[NodeArg]:
    return [_argument(name, type) for name, type in overridable_types(program).items()]


def metadata_of(program: Program) -> ModelMetadata:
    known = program._metadata
    return ModelMetadata(**{each.name: known[each.name] for each in fields(ModelMetadata) if each.name in known})


def _argument(name: str, type: Declared | None, stated: Sequence[Any] = ()) -> NodeArg:
    """A size that is not a number has the file's name for it. The compiler's own names and formulas become None."""
    if type is None:
        return NodeArg(name, "", list(stated))
    sizes = type.shape or ()
    labels = stated if len(stated) == len(sizes) else None
    shape: list[int | str | None] = []
    for axis, size in enumerate(sizes):
        if isinstance(size, int):
            shape.append(size)
        elif labels and labels[axis] is not None:
            shape.append(labels[axis])
        elif size is None or size == f"{name}.{axis}" or (labels and not size.isidentifier()):
            shape.append(None)
        else:
            shape.append(size)
    return NodeArg(name, type_text(type.dtype), shape)
