"""torch.compile(model, backend="planish")."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.utils import _pytree

import planish
from planish import operators as ops
from planish.base.dtypes import F64, I64
from planish.base.errors import InputError, UnsupportedError
from planish.frontends.convention import Convention, Tree
from planish.frontends.request import Frontend, Request
from planish.frontends.torch.exported import blamed_on, refuse_complex
from planish.frontends.torch.importer import Importer, as_tensor, check_supported, decompositions
from planish.frontends.torch.tensors import element_type
from planish.ir.declared import Declared
from planish.ir.graph import Graph

_OPTIONS = ("target", "threads", "fusion", "precision", "cpu")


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

            results = Importer().run(self.module, [argument(*item) for item in self.examples.items()])
            for number, result in enumerate(results):
                if result is not None:
                    graph.add_output(f"output_{number}", as_tensor(result))
        return graph


def _dimension(size: Any) -> int | str:
    return int(size) if isinstance(size, int) or size.node.expr.is_number else str(size.node.expr)


def _compile(module: fx.GraphModule, options: Mapping[str, Any]) -> Callable[..., Any]:
    captured = _Captured(module)
    on_gpu = options.get("target", "cuda") == "cuda" and _is_on_gpu(captured)
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        program = planish.compile(captured, **{"target": "cuda" if on_gpu else "cpu", **options})

    def run(*arguments: Any) -> list[Any]:
        given = dict(zip(captured.examples, arguments))
        feeds = {name: given[name] for name in captured.types}
        results = _run_on_gpu(program, feeds, captured) if on_gpu else program(*feeds.values())
        return [_like(result, example) for result, example in zip(results, captured.results)]

    return make_boxed_func(run)


def _is_on_gpu(captured: _Captured) -> bool:
    return any(getattr(x, "is_cuda", False) for x in (*captured.examples.values(), *captured.results))


def _run_on_gpu(program: Any, feeds: Mapping[str, Any], captured: _Captured) -> list[Any]:
    """Tensors pass both ways through DLPack, with no copy unless one is not contiguous."""
    dense = {name: x.detach().contiguous() if isinstance(x, torch.Tensor) else x for name, x in feeds.items()}
    outputs = program.run(dense, on_device=True)
    return [None if x is None else torch.from_dlpack(outputs[f"output_{i}"]) for i, x in enumerate(captured.results)]


def _like(result: Any, example: Any) -> Any:
    """The code after a graph may take views of its results, so they get the order in memory that PyTorch expects."""
    if not isinstance(example, torch.Tensor):
        return None if result is None else result.item()
    strides = [n if isinstance(n, int) else n.node.hint or 0 for n in example.stride()]
    order = sorted(range(example.ndim), key=lambda d: -strides[d])
    if 0 not in strides and order != sorted(order):
        result = result.permute(order).contiguous().permute([order.index(d) for d in range(example.ndim)])
    return result.to(example.device)


class _NoGradient(torch.autograd.Function):
    """Lets a model run outside torch.no_grad(), and stops whoever asks for its gradients."""

    @staticmethod
    def forward(context: Any, run: Callable[..., Any], *arguments: Any) -> Any:
        return tuple(run(*arguments))

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise UnsupportedError("Planish is for inference only, and computes no gradients: train with another backend")


def backend(
    module: fx.GraphModule, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: Any = None
) -> Callable[..., Any]:
    """`options` holds keywords of `planish.compile`."""
    for name in set(options or ()).difference(_OPTIONS):
        raise InputError(f"'{name}' is not an option of this backend; there are {', '.join(_OPTIONS)}")
    lower = aot_autograd(
        fw_compiler=lambda graph, _: _compile(graph, options or {}),
        decompositions=decompositions(ahead_of_autograd=False),
    )
    with torch.no_grad():
        compiled = lower(module, examples)

    def run(*arguments: Any) -> Any:
        if torch.is_grad_enabled() and _pytree.tree_any_only(torch.Tensor, lambda x: x.requires_grad, arguments):
            return _NoGradient.apply(compiled, *arguments)
        return compiled(*arguments)

    return run
