"""The table of TFLite's operators, and what a converter knows about one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from planish import operators as ops
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.tflite.structure import Subgraph, Tensor
from planish.frontends.tflite.variables import Variables
from planish.ir.graph import Graph, Value
from planish.ir.types import TensorType
from planish.symbolic import Size


@dataclass(frozen=True)
class Handle:
    """What a tensor of the type RESOURCE holds: the name of a variable."""

    name: str


@dataclass(frozen=True, eq=False)
class EmptyList:
    """A list that has room for so many items, whose shape only the first one shows."""

    length: Size
    graph: Graph
    """Where it was made."""

    def filled(self, item: TensorType) -> Value:
        return ops.full((self.length, *item.shape), 0, item.dtype)


class FirstItemError(UnsupportedError):
    """Tells a loop the type of a list's items, so that it can start again with that list filled."""

    def __init__(self, items: EmptyList, item: TensorType) -> None:
        super().__init__("a list is first filled inside a branch")
        self.items = items
        self.item = item


Item = Value | Handle | EmptyList


class Surroundings(Protocol):
    """What the operators of control flow and state ask of the model around them."""

    variables: Variables

    def subgraph(self, number: int) -> Subgraph: ...

    def call(self, number: int, arguments: Sequence[Item]) -> list[Item]: ...


@dataclass
class Operation:
    """What a converter is told beside its inputs. `op["stride_w"]` reads an option, and is an error without one."""

    kind: str
    options: dict[str, Any]
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    model: Surroundings
    updates: dict[int, Value] = field(default_factory=dict)
    """The converter puts here the new value of each input that is a variable, by its position."""

    def __getitem__(self, name: str) -> Any:
        if name not in self.options:
            raise ModelError(f"the option '{name}' is missing")
        return self.options[name]

    def get(self, name: str, default: Any = 0) -> Any:
        return self.options.get(name, default)

    def input(self, number: int = 0) -> Tensor:
        found = self.inputs[number] if number < len(self.inputs) else None
        if found is None:
            raise ModelError(f"its input {number} is missing")
        return found

    @property
    def output(self) -> Tensor:
        if not self.outputs:
            raise ModelError("it has no output")
        return self.outputs[0]

    def refuse(self, *names: str) -> None:
        """For options that change the result, and that are not implemented."""
        for name in names:
            if self.get(name):
                raise UnsupportedError(f"{name}={self[name]} is not supported")

    def unsupported_types(self) -> UnsupportedError:
        given = ", ".join(tensor.type_name for tensor in self.inputs if tensor)
        return UnsupportedError(f"it is not supported from {given} to {self.output.type_name}")


Converter = TypeVar("Converter", bound=Callable[..., Any])
CONVERTERS: dict[str, Callable[..., Any]] = {}
TAKES_HANDLES: set[str] = set()


def converter(*kinds: str, handles: bool = False) -> Callable[[Converter], Converter]:
    """Registers function(op, *inputs) -> a value, or a list of them. An input with a default may be left out."""

    def register(function: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(kinds, function))
        TAKES_HANDLES.update(kinds if handles else ())
        return function

    return register
