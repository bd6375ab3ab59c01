"""The table of ATen ops that have converters. PyTorch decomposes the others into these."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from planish.base.dtypes import DType
from planish.frontends.torch.arithmetic import typed
from planish.frontends.torch.storage import Storages
from planish.frontends.torch.tensors import element_type
from planish.ir.graph import Value


@dataclass(frozen=True)
class Call:
    """What a converter knows beyond its arguments. PyTorch has already worked out the types."""

    name: str
    examples: tuple[Any, ...]
    """The arguments as PyTorch traced them: tensors without data."""
    result: Any
    node: torch.fx.Node
    storages: Storages

    @property
    def dtype(self) -> DType:
        """Of the first result, or of its parts if it is complex. Whatever a converter gives is cast to its type."""
        first = self.result[0] if isinstance(self.result, tuple | list) else self.result
        return element_type(first.dtype.to_real())

    def wide(self, x: Any) -> Value:
        """A tensor or a number in the type that the result is computed in."""
        return typed(x, self.dtype.compute)


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    takes_complex: bool


Function = TypeVar("Function", bound=Callable[..., Any])
CONVERTERS: dict[str, Converter] = {}
COMPLEX_CONVERTERS: dict[str, Callable[..., Any]] = {}


def converter(names: str, *, takes_complex: bool = False) -> Callable[[Function], Function]:
    """Registers function(call, *arguments) for ATen ops, or for single overloads as `op.overload`.

    The arguments come in the schema's order, with its defaults. A complex tensor has a last axis for its two parts.
    """

    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(names.split(), Converter(function, takes_complex)))
        return function

    return register


def complex_converter(names: str) -> Callable[[Function], Function]:
    """Registers what replaces the usual converter of these ops where a tensor is complex."""

    def register(function: Function) -> Function:
        COMPLEX_CONVERTERS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def converter_of(op: Any) -> Converter | None:
    if not isinstance(op, torch._ops.OpOverload) or op._schema.is_mutable:
        return None
    name = op.name().removeprefix("aten::").partition(".")[0]
    return CONVERTERS.get(f"{name}.{op._overloadname}") or CONVERTERS.get(name)
