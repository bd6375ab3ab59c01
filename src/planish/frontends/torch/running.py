"""Runs the program of a captured graph on torch tensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from planish.base.dtypes import BF16, Array
from planish.frontends.torch.captured import Captured, array_of
from planish.frontends.torch.importer import draws
from planish.frontends.torch.sharing import whole_storage


@dataclass(frozen=True)
class Compiler:
    """What the backend was asked for."""

    compile: Callable[..., Any]
    """`planish.compile`, which lies in a higher layer."""
    options: Mapping[str, Any]
    """Its keywords."""
    gpu_target: str | None
    """Used if any tensor is on a GPU. With None, such tensors are copied to the host and back."""
    packs_weights: bool
    announced: set[str]
    """The ops that a warning has named already, for this function of the user's."""


class Runner:
    """Compiles a captured graph, and is called with its arguments."""

    def __init__(self, captured: Captured, compiler: Compiler) -> None:
        self._on_gpu = compiler.gpu_target is not None and _is_on_gpu(captured)
        options = {**compiler.options, "target": compiler.gpu_target} if self._on_gpu else compiler.options
        with unset_fake_temporarily():
            self._program = compiler.compile(captured, **options)
        graphs = (part.graph for part in captured.module.modules() if isinstance(part, torch.fx.GraphModule))
        self._draws = any(draws(node) for graph in graphs for node in graph.nodes)
        places = {name: place for place, name in enumerate(captured.examples)}
        self._inputs = [(name, places[name], captured.layouts.get(name)) for name in captured.types if name in places]
        self._storages = [(name, places[node.name]) for name, node in captured.stored.items()]
        self._results = [
            (f"output_{number}", layout, isinstance(example, torch.Tensor) and not example.is_cpu, example)
            for number, (layout, example) in enumerate(zip(captured.result_layouts, captured.results))
        ]

    def __call__(self, *arguments: Any) -> list[Any]:
        passed = _dense if self._on_gpu else array_of
        feeds = {
            name: passed(layout.to_program(arguments[place])) if layout else _number(arguments[place])
            for name, place, layout in self._inputs
        }
        for name, place in self._storages:
            feeds[name] = passed(whole_storage(arguments[place]))
        seed = int(torch.randint(1 << 62, (), device="cpu")) if self._draws else None
        outputs = self._program.run(feeds, seed=seed, on_device=self._on_gpu)
        received = torch.from_dlpack if self._on_gpu else _tensor_of
        results: list[Any] = []
        for name, layout, is_elsewhere, example in self._results:
            if example is None:
                results.append(None)
            elif layout is None:
                results.append(received(outputs[name]).item())
            else:
                result = layout.from_program(received(outputs[name]))
                results.append(result.to(example.device) if is_elsewhere or self._on_gpu else result)
        return results


def _is_on_gpu(captured: Captured) -> bool:
    return any(getattr(x, "is_cuda", False) for x in (*captured.examples.values(), *captured.results))


def _dense(x: torch.Tensor) -> torch.Tensor:
    """Tensors pass to and from a GPU through DLPack, with no copy unless one is not contiguous."""
    return x.detach().contiguous()


def _number(x: Any) -> Any:
    return int(x) if isinstance(x, bool) else x


def _tensor_of(array: Array) -> torch.Tensor:
    if array.dtype == BF16.numpy:
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)
