"""A graph of ATen ops that torch.compile has captured, as a model to compile."""

import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from planish import operators as ops
from planish.base.dtypes import BF16, F64, I64, Array
from planish.base.errors import NeedsValuesError, UnsupportedError
from planish.frontends.request import Frontend, Request
from planish.frontends.torch.importer import Importer, as_tensor
from planish.frontends.torch.storage import memory_order, source_of_storage, stride_order, strided_nodes
from planish.frontends.torch.tensors import declared, dimension
from planish.ir.declared import Declared
from planish.ir.graph import Graph, Value


class UnsupportedFormError(UnsupportedError):
    """A converter does not take this form of its op."""

    def __init__(self, message: str, node: fx.Node) -> None:
        super().__init__(message)
        self.node = node


@dataclass(frozen=True)
class Layout:
    """How a tensor passes to or from the program: with its axes in the order of memory, so that it needs no copy."""

    order: tuple[int, ...] | None
    """None if that is their own order."""
    is_complex: bool

    @staticmethod
    def of(example: torch.Tensor, order: list[int] | None) -> "Layout":
        moved = [d for d in order or () if dimension(example.shape[d]) != 1]
        return Layout(tuple(order) if order and moved != sorted(moved) else None, example.is_complex())

    def _axes(self, *, back: bool) -> list[int]:
        """Those of the real tensor."""
        order = [*(self.order or ())]
        order += [len(order)] * self.is_complex
        return [order.index(d) for d in range(len(order))] if back else order

    def type(self, example: torch.Tensor) -> Declared:
        own = declared(example)
        assert own.shape is not None
        return Declared(own.dtype, tuple(own.shape[d] for d in self._axes(back=False))) if self.order else own

    def transposed(self, x: Value, *, back: bool) -> Value:
        return ops.transpose(x, self._axes(back=back)) if self.order else x

    def to_program(self, x: torch.Tensor) -> torch.Tensor:
        x = x.permute(self.order) if self.order else x
        return torch.view_as_real(x.resolve_conj()) if self.is_complex else x

    def from_program(self, x: torch.Tensor) -> torch.Tensor:
        x = x.permute(self._axes(back=True)) if self.order else x
        return torch.view_as_complex(x) if self.is_complex else x


def array_of(x: torch.Tensor) -> Array:
    """Shares the memory of a tensor on the CPU."""
    if x.dtype is torch.bfloat16:
        return x.detach().resolve_neg().view(torch.int16).numpy(force=True).view(BF16.numpy)
    return x.numpy(force=True)


class Captured(Frontend):
    """TorchDynamo checks the graph's assumptions itself. `constants` names the inputs that are compiled in."""

    name = "the compiled function"

    def __init__(self, module: fx.GraphModule, constants: Collection[str] = ()) -> None:
        self.module = module
        self._constants = threading.local()
        self.examples = {node.name: node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")}
        numbers = {name: dimension(x) for name, x in self.examples.items() if isinstance(x, torch.SymInt)}
        self.examples |= {name: x for name, x in numbers.items() if isinstance(x, int)}  # the trace has fixed these
        self.results = [getattr(x, "meta", {}).get("val", x) for x in module.graph.output_node().args[0]]  # type: ignore
        tensors = {name: x for name, x in self.examples.items() if isinstance(x, torch.Tensor)}
        self.layouts = {
            name: Layout.of(x, None if 0 in map(dimension, x.stride()) else stride_order(x))
            for name, x in tensors.items()
        }
        self.result_layouts = [
            Layout.of(x, memory_order(x)) if isinstance(x, torch.Tensor) else None for x in self.results
        ]
        self.types = {name: self.layouts[name].type(x) for name, x in tensors.items() if name not in constants}
        self.sizes = {n: (name, d) for name, type in self.types.items() for d, n in enumerate(type.shape or ())}
        for name, x in self.examples.items():
            is_whole = isinstance(x, torch.SymInt | torch.SymBool)
            if isinstance(x, torch.SymFloat) or (is_whole and str(x.node.expr) not in self.sizes):
                self.types[name] = Declared(I64 if is_whole else F64, ())
        sources = {source_of_storage(node.args[0]) for node in strided_nodes(module.graph)}
        self.stored = {f"{x.name}.storage": x for x in module.graph.find_nodes(op="placeholder") if x in sources}
        """A view by strides may reach beyond an input, so the whole storage of these is an input too."""
        self.types |= {
            name: Declared(declared(tensors[node.name]).dtype, (name,)) for name, node in self.stored.items()
        }

    @contextmanager
    def given(self, constants: Mapping[str, Array]) -> Iterator[None]:
        """The values of the constants, for this thread's builds. They are not kept, since they may change."""
        self._constants.arrays = constants
        try:
            yield
        finally:
            del self._constants.arrays

    def declared(self, request: Request) -> tuple[dict[str, Declared], dict[str, Declared | None]]:
        types = {name: request.types.get(name, type) for name, type in self.types.items()}
        return {name: type for name, type in types.items() if name not in request.weights}, {}

    def build(self, request: Request) -> Graph:
        importer = Importer()
        with ops.building(request.new_graph(self.name)) as graph:
            values = request.add_inputs(self.types)
            for name, array in getattr(self._constants, "arrays", {}).items():
                values[name] = ops.constant(array)
                values[name].name = values[name].name or name

            def argument(name: str, example: Any) -> Any:
                if name in self.layouts:
                    return self.layouts[name].transposed(values[name], back=True)
                if not isinstance(example, torch.SymInt | torch.SymBool):
                    return values.get(name, example)
                if name in values:
                    return ops.read_size(values[name])
                tensor, axis = self.sizes[str(example.node.expr)]
                return values[tensor].shape[axis]

            stored = {node: values[name] for name, node in self.stored.items()}
            with ops.source_operation("arguments", "view"):
                arguments = [argument(*item) for item in self.examples.items()]
            try:
                results = importer.run(self.module, arguments, stored)
            except NeedsValuesError:
                raise
            except UnsupportedError as error:
                assert importer.at is not None
                raise UnsupportedFormError(f"{self.name}: {error}", importer.at) from None
            with ops.source_operation("results", "view"):
                for number, (result, layout) in enumerate(zip(results, self.result_layouts)):
                    if result is not None:
                        output = layout.transposed(result, back=False) if layout else as_tensor(result)
                        graph.add_output(f"output_{number}", output)
        return graph
