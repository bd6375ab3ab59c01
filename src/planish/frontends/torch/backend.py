"""torch.compile(model, backend="planish")."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache, lru_cache
from typing import Any
from unittest.mock import patch

import torch
from torch import fx
from torch._C import DispatchKey
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import TensorProperty, TensorPropertySource
from torch._export.utils import _special_op_to_preserve_cia
from torch._functorch._aot_autograd import runtime_wrappers
from torch._functorch._aot_autograd.descriptors import PlainAOTInput
from torch._functorch.aot_autograd import aot_module_simplified, make_boxed_func
from torch._guards import CompileContext, TracingContext
from torch._subclasses import FakeTensorMode
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree

import planish
from planish.base.errors import InputError, UnsupportedError
from planish.frontends.torch.aliases import Aliases, example_of
from planish.frontends.torch.exported import tracing
from planish.frontends.torch.growing import trace_again_if_caches_grow
from planish.frontends.torch.importer import decompositions
from planish.frontends.torch.packing import WEIGHT
from planish.frontends.torch.partition import compile_graph
from planish.frontends.torch.registry import CONVERTERS
from planish.frontends.torch.running import Compiler
from planish.frontends.torch.sharing import Arrangement, Groups, aliased
from planish.frontends.torch.storage import check_strides_kept, strided_nodes
from planish.frontends.torch.tensors import dimension
from planish.targets import target_named, targets_that

_OPTIONS = ("target", "threads", "fusion", "precision", "cpu")
_MOST_ARRANGEMENTS = 64
_ANNOUNCED: dict[int | None, set[str]] = {}


class _Compiled:
    """The code of one graph from TorchDynamo."""

    def __init__(self, module: fx.GraphModule, examples: Sequence[Any], options: Mapping[str, Any]) -> None:
        self._module = module
        packs_weights = target_named(options.get("target", "cpu")).stores_code
        options = {"threads": torch.get_num_threads(), **options}
        self._compiler = Compiler(planish.compile, options, _gpu_target(options), packs_weights, _announced())
        self._written: list[int] = []
        self._uses_strides = False
        self._arranged = lru_cache(_MOST_ARRANGEMENTS)(self._compile_arranged)

        def compile_apart(graph: fx.GraphModule, _: Any) -> Callable[..., Any]:
            inputs = TracingContext.get().fw_metadata.input_info[-len(examples) :]  # type: ignore[union-attr]
            self._written = [place for place, info in enumerate(inputs[: len(examples)]) if info.mutates_data]
            self._uses_strides = any(strided_nodes(graph.graph))
            # A view that is only returned is not in `graph`, but its place too may count from the storage's start.
            if self._uses_strides or any(strided_nodes(module.graph)):
                _guard_offsets(module)
            if not self._aliased(examples):
                _mark_weights(graph, examples)
                return make_boxed_func(self._compile(graph))
            later = cache(lambda: self._compile(graph))  # no call may ever need it
            return make_boxed_func(lambda *arguments: later()(*arguments))

        lower = aot_autograd(fw_compiler=compile_apart, decompositions=decompositions(ahead_of_autograd=False))
        all_apart: Any = patch.object(runtime_wrappers, "compute_overlapping_inputs", lambda *_: set())
        with torch.no_grad(), _whole_interpolation(), all_apart:
            self._apart = lower(module, examples)

    def __call__(self, *arguments: Any) -> Any:
        if groups := self._aliased(arguments):
            arrangement = Arrangement.of(groups, arguments)
            return self._arranged(arrangement)(*arrangement.inputs(arguments))
        return self._apart(*arguments)

    def _aliased(self, arguments: Sequence[Any]) -> Groups:
        return aliased(arguments, self._written, uses_strides=self._uses_strides) if self._written else ()

    def _compile(self, graph: fx.GraphModule) -> Callable[..., Any]:
        check_strides_kept(self._module.graph, graph.graph)
        return compile_graph(graph, self._compiler)

    def _compile_arranged(self, arrangement: Arrangement) -> Callable[..., Any]:
        function = torch.nn.Module()
        function.forward = arrangement.function(self._module)
        with tracing(), _whole_interpolation():
            with FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True):
                examples = arrangement.examples()
            return aot_module_simplified(
                function,  # type: ignore[arg-type]
                examples,
                lambda graph, _: make_boxed_func(self._compile(graph)),
                decompositions=decompositions(ahead_of_autograd=False),
            )


def _announced() -> set[str]:
    """Shared by all the compilations of the function that TorchDynamo is compiling."""
    current = CompileContext.current_compile_id()
    if current is None:
        return set()
    if not current.frame_compile_id:  # the numbers start again after torch.compiler.reset()
        _ANNOUNCED.pop(current.frame_id, None)
    return _ANNOUNCED.setdefault(current.frame_id, set())


def _mark_weights(module: fx.GraphModule, examples: Sequence[Any]) -> None:
    """Notes which inputs are parameters on the CPU. The references are weak, since the graph outlives the model."""
    for node in module.graph.find_nodes(op="placeholder"):
        source = node.meta.get("desc")
        x = examples[source.idx] if isinstance(source, PlainAOTInput) else None
        if type(x) is torch.nn.Parameter and x.is_cpu and [*x.shape] == [*map(dimension, node.meta["val"].shape)]:
            node.meta[WEIGHT] = weakref.ref(x)


def _guard_offsets(module: fx.GraphModule) -> None:
    """Has TorchDynamo compile again when an input starts elsewhere in its storage, which it does not check itself."""
    for node in module.graph.find_nodes(op="placeholder"):
        example = example_of(node)
        if isinstance(example, torch.Tensor) and isinstance(example.storage_offset(), int):
            offset = TensorPropertySource(node.meta["grapharg"].source, TensorProperty.STORAGE_OFFSET)
            install_guard(offset.make_guard(GuardBuilder.EQUALS_MATCH))


def _whole_interpolation() -> AbstractContextManager[None]:
    """PyTorch would decompose these ops before the graph gets here, into code that differs from eager's."""
    packets = [getattr(torch.ops.aten, name) for name in CONVERTERS if "upsample" in name]
    overloads = [overload for packet in packets for overload in (packet.vec, packet.default)]
    composite = [op for op in overloads if DispatchKey.CompositeImplicitAutograd in op.py_kernels]
    return _override_composite_implicit_decomp(dict.fromkeys(composite, _special_op_to_preserve_cia))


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
    if "quantize" in (options or ()):
        raise InputError("this backend takes weights as inputs, so it cannot quantize them: use planish.compile")
    for name in options or ():
        if name not in _OPTIONS:
            raise InputError(f"'{name}' is not an option of this backend; there are {', '.join(_OPTIONS)}")
    trace_again_if_caches_grow(module)
    aliases = Aliases(module)
    compiled = _Compiled(module, examples, options or {})

    def run(*arguments: Any) -> Any:
        if torch.is_grad_enabled() and _pytree.tree_any_only(torch.Tensor, lambda x: x.requires_grad, arguments):
            return aliases.restored(arguments, _NoGradient.apply(compiled, *arguments))
        return aliases.restored(arguments, compiled(*arguments))

    return run


def _gpu_target(options: Mapping[str, Any]) -> str | None:
    """The target that takes tensors where they lie on a GPU, unless the user chose one that cannot."""
    if "target" not in options:
        return targets_that(lambda target: target.takes_cuda_arrays)[0]
    return options["target"] if target_named(options["target"]).takes_cuda_arrays else None
