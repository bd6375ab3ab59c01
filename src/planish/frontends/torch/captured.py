"""Compiles a graph of ATen ops that torch.compile has captured, and runs it on torch tensors."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import fx

from planish import operators as ops
from planish.base.dtypes import F64, I64
from planish.frontends.convention import Call, Convention, Tree
from planish.frontends.request import Frontend, Request
from planish.frontends.torch.exported import blamed_on, refuse_complex
from planish.frontends.torch.importer import Importer, as_tensor, check_supported
from planish.frontends.torch.sharing import whole_storage
from planish.frontends.torch.storage import source_of_storage, strided_nodes
from planish.frontends.torch.tensors import element_type
from planish.ir.declared import Declared
from planish.ir.graph import Graph


class _Captured(Frontend):
    """A graph from TorchDynamo, which checks its own assumptions. The weights are inputs, so no change is missed."""

    name = "the compiled function"

    def __init__(self, module: fx.GraphModule) -> None:
        check_supported(module)
        self.module = module
        self.examples = {node.name: node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")}
        self.results = [getattr(x, "meta", {}).get("val", x) for x in module.graph.output_node().args[0]]  # type: ignore
        refuse_complex(self.results)
        self.types = {
            name: Declared(element_type(x.dtype), tuple(map(_dimension, x.shape)))
            for name, x in self.examples.items()
            if isinstance(x, torch.Tensor)
        }
        self.sizes = {n: (name, d) for name, type in self.types.items() for d, n in enumerate(type.shape or ())}
        for name, x in self.examples.items():
            if isinstance(x, torch.SymFloat) or (isinstance(x, torch.SymInt) and _dimension(x) not in self.sizes):
                self.types[name] = Declared(F64 if isinstance(x, torch.SymFloat) else I64, ())
        sources = {source_of_storage(node.args[0]) for node in strided_nodes(module.graph)}
        self.stored = {f"{x.name}.storage": x for x in module.graph.find_nodes(op="placeholder") if x in sources}
        """A view by strides may reach beyond an input, so the whole storage of these is an input too."""
        self.types |= {name: Declared(self.types[node.name].dtype, (name,)) for name, node in self.stored.items()}
        outputs = (Tree("fixed") if x is None else Tree("array", f"output_{i}") for i, x in enumerate(self.results))
        parameters = tuple((name, Tree("array", name)) for name in self.types)
        self.convention = Convention(parameters, Tree("list", children=tuple(outputs)), "torch")

    def declared(self, request: Request) -> tuple[dict[str, Declared], dict[str, Declared | None]]:
        return self.types, {}

    def build(self, request: Request) -> Graph:
        with blamed_on(self.name), ops.building(request.new_graph(self.name)) as graph:
            values = request.add_inputs(self.types)

            def argument(name: str, example: Any) -> Any:
                if not isinstance(example, torch.SymInt):
                    return values.get(name, example)
                if name in values:
                    return ops.read_size(values[name])
                tensor, axis = self.sizes[_dimension(example)]
                return values[tensor].shape[axis]

            importer = Importer()
            stored = {node: values[name] for name, node in self.stored.items()}
            results = importer.run(self.module, [argument(*item) for item in self.examples.items()], stored)
            for number, result in enumerate(results):
                if result is not None:
                    graph.add_output(f"output_{number}", as_tensor(result))
        assert self.convention is not None
        self.convention = replace(self.convention, draws=importer.draws)
        return graph


def _dimension(size: Any) -> int | str:
    return int(size) if isinstance(size, int) or size.node.expr.is_number else str(size.node.expr)


def compile_graph(
    module: fx.GraphModule, compile: Callable[..., Any], options: Mapping[str, Any], gpu_target: str | None
) -> Callable[..., Any]:
    """`compile` is `planish.compile`, and `options` are its keywords.

    `gpu_target` is used if any tensor is on a GPU. With None, such tensors are copied to the host and back.
    """
    captured = _Captured(module)
    if not captured.results:  # each result is a view of an input
        return lambda *arguments: []
    on_gpu = gpu_target is not None and _is_on_gpu(captured)
    if on_gpu:
        options = {**options, "target": gpu_target}
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        program = compile(captured, **options)

    def run(*arguments: Any) -> list[Any]:
        given = dict(zip(captured.examples, arguments))
        given |= {name: whole_storage(given[node.name]) for name, node in captured.stored.items()}
        feeds = {name: given[name] for name in captured.types}
        results = _run_on_gpu(program, feeds, captured) if on_gpu else program(*feeds.values())
        return [_like(result, example) for result, example in zip(results, captured.results)]

    return run


def _is_on_gpu(captured: _Captured) -> bool:
    return any(getattr(x, "is_cuda", False) for x in (*captured.examples.values(), *captured.results))


def _run_on_gpu(program: Any, feeds: Mapping[str, Any], captured: _Captured) -> list[Any]:
    """Tensors pass both ways through DLPack, with no copy unless one is not contiguous."""
    dense = {name: x.detach().contiguous() if isinstance(x, torch.Tensor) else x for name, x in feeds.items()}
    seed = Call(dense, dense).seed() if captured.convention and captured.convention.draws else None
    outputs = program.run(dense, seed=seed, on_device=True)
    return [None if x is None else torch.from_dlpack(outputs[f"output_{i}"]) for i, x in enumerate(captured.results)]


def _like(result: Any, example: Any) -> Any:
    if not isinstance(example, torch.Tensor):
        return None if result is None else result.item()
    return result.to(example.device)
