"""Exports a torch.nn.Module for the types of its inputs."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.export import Dim, ExportedProgram

from planish import operators as ops
from planish.base.dtypes import dtype_of
from planish.base.errors import (
    InputError,
    ModelError,
    NeedsValuesError,
    PlanishError,
    UnsupportedError,
    blamed_on,
    suggestion,
)
from planish.frontends.convention import Convention, Tree, describe, describe_result
from planish.frontends.request import Frontend, Request
from planish.frontends.torch.aten.recurrent import WholeRecurrentLayers
from planish.frontends.torch.exported import (
    Exported,
    add_outputs,
    add_writes,
    decomposed,
    first_line,
    named_layouts,
    tracing,
    with_complex,
    with_fixed,
)
from planish.frontends.torch.frozen import FrozenModule
from planish.frontends.torch.importer import Importer, draws
from planish.frontends.torch.retracing import Axis, Retraces
from planish.frontends.torch.small_sizes import Assumption, slices_in
from planish.frontends.torch.state import TwoCalls, calls_agree, keeps_state, state_of, suspects
from planish.frontends.torch.tensors import TORCH_TYPES, declared, is_complex
from planish.frontends.torch.watching import Watcher
from planish.frontends.trace.function import named_arguments, signature_of, with_types
from planish.ir.declared import Declared
from planish.ir.graph import Graph

# Symbolic sizes are traced at these: (the first, the step to each further one). A model may refuse some.
_TRIED_SIZES = ((48, 16), (6, 1), (48, 0), (1024, 0))

_Attempt = tuple[tuple[torch.Tensor, ...], list[Any]]


@dataclass
class _Seen:
    """What the model did in a trace, beyond the graph."""

    result: Tree
    outputs: list[str]
    numbers: list[str]
    """The outputs that are not tensors."""
    assumptions: list[Assumption]
    assigned: list[str]
    """The attributes through which this call may affect the next."""
    reshaped: list[int]
    """The places of the inputs of which it took a view that is a copy unless they are contiguous."""


class _Flat(torch.nn.Module):
    """Takes and gives plain tensors, so that torch.export need know none of the model's containers."""

    def __init__(self, model: torch.nn.Module, trees: Mapping[str, Tree], names: Sequence[str]) -> None:
        super().__init__()
        self.model = model
        seen: list[_Seen] = []
        self.seen = lambda: seen[-1]  # torch.export would undo a change to an attribute

        def call(tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
            named = {name: tree.put_together(dict(zip(names, tensors))) for name, tree in trees.items()}
            before = state_of(model)
            watcher = Watcher()
            with _arguments_keep_their_form(named), WholeRecurrentLayers(), watcher, watcher.comparisons():
                result = _call_with(model, dict(named))
            tree, leaves = _flattened(result)
            returned = {id(leaf) for leaf in leaves.values()}
            assigned = suspects(before, state_of(model), lambda x: watcher.has_read(x) or id(x) in returned)
            reshaped = [place for place, x in enumerate(tensors) if watcher.has_reshaped(x)]
            numbers = [name for name, leaf in leaves.items() if not isinstance(leaf, torch.Tensor)]
            seen.append(_Seen(tree, list(leaves), numbers, watcher.assumptions, assigned, reshaped))
            return tuple(leaves.values())

        self.call = call

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.call(tensors)


@contextmanager
def _arguments_keep_their_form(named: Mapping[str, Any]) -> Iterator[None]:
    """A program can give the elements of an argument new values, and no more."""

    def form(value: Any) -> Any:
        tree, leaves = describe(value, "")
        tensors = (x for x in leaves.values() if isinstance(x, torch.Tensor))
        return tree, [(id(x), x.shape, x.stride()) for x in tensors]

    before = {name: form(value) for name, value in named.items()}
    yield
    for name, value in named.items():
        # As text, which adds no guard. Both are spelt now, since the trace may have fixed a size meanwhile.
        if str(form(value)) != str(before[name]):
            raise UnsupportedError(
                f"a call changes the items or the shape of its argument '{name}', which a program cannot do: "
                "return the new value, or use torch.compile"
            )


def _flattened(result: Any) -> tuple[Tree, dict[str, Any]]:
    tree, leaves = describe_result(result)
    tree, leaves = describe_result(tree.put_together({name: _opened(x) for name, x in leaves.items()}))
    for name, leaf in leaves.items():
        if not isinstance(leaf, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool | int | float):
            raise UnsupportedError(
                f"the result '{name}' is a {type(leaf).__name__}: return tensors, in tuples, lists and dicts"
            )
    pairs = {name: torch.view_as_real(leaf.resolve_conj()) for name, leaf in leaves.items() if is_complex(leaf)}
    return with_complex(tree, pairs), leaves | pairs


def _opened(result: Any) -> Any:
    """A container of the model's own, such as a cache of keys and values, comes back as a tuple of its items."""
    return tuple(result) if isinstance(result, Iterable) and not isinstance(result, torch.Tensor) else result


def _call_with(model: torch.nn.Module, named: dict[str, Any]) -> Any:
    args = []
    for name, parameter in signature_of(model.forward).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            args += [named.pop(path) for path in list(named) if path.startswith(f"{name}.")]
        elif name not in named or parameter.kind is parameter.KEYWORD_ONLY:
            break
        else:
            args.append(named.pop(name))
    return model(*args, **named)


@dataclass(frozen=True)
class _Trace:
    exported: Exported
    seen: _Seen
    is_general: bool
    """Whether every symbolic size stayed one."""


class ModuleModel(Frontend):
    def __init__(self, module: torch.nn.Module, inputs: Any) -> None:
        self.name = type(module).__name__
        module = getattr(module, "_orig_mod", module)
        self._signature = signature_of(module.forward)
        if isinstance(inputs, Mapping):
            self._given = dict(with_types(inputs))
        elif inputs is None:
            self._given = named_arguments(self._signature, (), {})
        else:
            args = inputs if isinstance(inputs, tuple | list) else (inputs,)
            self._given = named_arguments(self._signature, with_types(args), {})
        with tracing():
            self._frozen = FrozenModule(module)
        self._first: tuple[dict[str, Declared], _Trace] | None = None
        """The trace for the types that the user gave. One for exact shapes is not kept, since it is built only once."""
        self._retraces: Retraces[_Trace] | None = None
        self._built = threading.local()

    @property
    def convention(self) -> Convention | None:
        """Of this thread's last build, since calls in several threads may ask for different traces."""
        return getattr(self._built, "convention", None)

    @convention.setter
    def convention(self, convention: Convention | None) -> None:
        self._built.convention = convention

    def _parameters(self, request: Request) -> tuple[dict[str, Tree], dict[str, Declared]]:
        """The structure of each argument in the order of `forward`, and the type of each tensor."""
        given = {name: np.asarray(x) for name, x in request.weights.items() if "." not in name} | self._given
        parameters = self._signature.parameters
        is_open = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        for name in given:
            if name.partition(".")[0] not in parameters and not is_open:
                raise InputError(f"{self.name} has no argument '{name}'{suggestion(name, parameters)}")
        for name, parameter in parameters.items():
            is_single = parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if (name not in given and is_single and parameter.default is parameter.empty) or not given:
                raise InputError(
                    f"{self.name} needs an example or a type for '{name}', as in inputs={{'{name}': 'f32[1,T]'}}"
                )
        order = {name: place for place, name in enumerate(parameters)}
        trees: dict[str, Tree] = {}
        types: dict[str, Declared] = {}
        for name in sorted(given, key=lambda name: order.get(name.partition(".")[0], len(order))):
            tree, leaves = describe(given[name], name)
            found = {path: type for path, leaf in leaves.items() if (type := _declared(leaf))}
            trees[name] = with_fixed(tree, {path: leaf for path, leaf in leaves.items() if path not in found})
            trees[name] = with_complex(trees[name], {path for path, leaf in leaves.items() if is_complex(leaf)})
            types |= {path: request.types.get(path, type) for path, type in found.items()}
        return trees, types

    def declared(self, request: Request) -> tuple[dict[str, Declared], dict[str, Declared | None]]:
        return {name: type for name, type in self._parameters(request)[1].items() if name not in request.weights}, {}

    def build(self, request: Request) -> Graph:
        trees, types = self._parameters(request)
        symbolic = _symbolic(types)
        with blamed_on(self.name), ops.building(request.new_graph(self.name)) as graph:
            is_first = self._first is None or self._first[0] == types
            retrace = self._retraces.trace_for(types) if self._retraces else None
            trace = self._first[1] if self._first and is_first else retrace or self._trace(trees, types)
            self._first = self._first or (types, trace)
            self._retraces = self._retraces or Retraces(types, partial(self._retrace, trees))
            self.convention = Convention(tuple(trees.items()), trace.seen.result, "torch")
            inputs = list(replace(request, types={}).add_inputs(types).values())
            if symbolic:
                with ops.source_operation("input sizes", "check") as origins:
                    if not retrace and (not trace.is_general or origins & request.general_broadcasts):
                        raise self._needs_shapes(symbolic)
                    trace.exported.require_traced_sizes(inputs, can_retrace=not retrace)
            if symbolic and is_first and trace.exported.least:  # in a later trace, each size of 0 or 1 is fixed
                with ops.source_operation("sizes 0 and 1", "check") as origins:
                    if origins & request.general_broadcasts:
                        raise NeedsValuesError("a size of 0 or 1 takes another path", frozenset(), symbolic, True)
                    trace.exported.require_least_sizes(inputs, can_retrace=True)
            importer = Importer(root="model")
            results, changed = trace.exported.run(inputs, importer)
            outputs = dict(zip(trace.seen.outputs, results, strict=True))
            result = add_outputs(request, trace.seen.result, outputs, importer.named)
            names = list(types)
            writes = add_writes(request, {names[place]: value for place, value in changed.items()})
        layouts = dict(trace.exported.layouts)
        layouts |= {p: "contiguous" for p in trace.seen.reshaped if p in changed and layouts.get(p) != "whole"}
        parameters = tuple(trees.items())
        self.convention = Convention(
            parameters,
            result,
            "torch",
            writes,
            named_layouts(request, names, layouts),
            importer.draws,
            trace.seen.numbers,
        )
        return graph

    def _needs_shapes(self, symbolic: frozenset[str]) -> NeedsValuesError:
        """Asks for another trace, which is chosen by the shapes of a call."""
        assert self._first and self._retraces
        needs = NeedsValuesError("PyTorch's trace holds only for some sizes", frozenset(), symbolic)
        if symbolic == _symbolic(self._first[0]):  # or else some inputs have been fixed already, and are not asked for
            needs.narrowed = self._retraces.narrowed
        return needs

    def _retrace(self, trees: Mapping[str, Tree], exact: Mapping[str, Declared], free: set[Axis]) -> _Trace | None:
        examples = next(_attempts(list(exact.values())))[0]
        dynamic = [{d: Dim.AUTO for each, d in free if each == name} or None for name in exact]
        try:
            return self._trace(trees, exact, [(examples, dynamic)])
        except ModelError:  # a trace for these very shapes may succeed, or else says why not
            return None

    def _trace(
        self, trees: Mapping[str, Tree], types: Mapping[str, Declared], attempts: Iterable[_Attempt] | None = None
    ) -> _Trace:
        failures = []
        for examples, dynamic in attempts or _attempts(list(types.values())):
            try:
                with tracing(), self._frozen.thawed() as model:
                    flat = _Flat(model, trees, list(types))
                    program = _export(flat, examples, [tuple(dynamic)] if any(dynamic) else None)
            except PlanishError:
                raise
            except Exception as error:  # the model's own code runs here, and may raise anything
                failures.append(error)
                continue
            seen = flat.seen()
            exported = Exported(program, self._frozen.weights, [*seen.assumptions, *slices_in(program.graph)])
            if seen.assigned:
                with tracing(), self._frozen.thawed() as model:
                    if not _repeats_itself(_Flat(model, trees, list(types)), examples):
                        raise keeps_state(seen.assigned[0])
            is_general = all(
                _is_number(asked) or (not isinstance(traced, int) and not traced.node.expr.is_number)
                for type, example in zip(types.values(), exported.examples)
                for asked, traced in zip(type.shape or (), example.shape)
            )
            return _Trace(exported, seen, is_general)
        raise ModelError(f"torch.export cannot trace it: {first_line(failures[0])}") from failures[0]


def _export(module: torch.nn.Module, examples: tuple[torch.Tensor, ...], shapes: Any = None) -> ExportedProgram:
    before = torch.get_rng_state()
    program = torch.export.export(module, examples, dynamic_shapes=shapes)
    after = torch.get_rng_state()
    # A trace draws nothing, and another thread's draws do not leave the generator freshly seeded.
    is_fresh = after.equal(torch.Generator().manual_seed(torch.initial_seed()).get_state())
    if is_fresh and not after.equal(before) and any(map(draws, program.graph.nodes)):
        torch.set_rng_state(before)
        raise UnsupportedError("it calls torch.manual_seed, which a program cannot do: call that before the program")
    return program


def _repeats_itself(flat: _Flat, examples: tuple[torch.Tensor, ...]) -> bool:
    try:
        program = _export(TwoCalls(flat.model, flat.call), (*examples, *map(torch.empty_like, examples)))
    except PlanishError:
        raise
    except Exception:  # the first call was traced before, so the second did something else
        return False
    return calls_agree(decomposed(program))


def _attempts(types: Sequence[Declared]) -> Iterator[_Attempt]:
    """Example tensors, and which of their axes may change. The last attempt lets none."""
    shapes = [[f"?{i}.{d}" if n is None else n for d, n in enumerate(t.shape or ())] for i, t in enumerate(types)]
    names = list(dict.fromkeys(n for shape in shapes for n in shape if not _is_number(n)))
    batches = {shape[0] for shape in shapes if len(shape) > 1} - {n for shape in shapes for n in shape[1:]}
    dynamic = [{d: Dim.AUTO for d, n in enumerate(shape) if not _is_number(n)} or None for shape in shapes]

    def examples(first: int, step: int) -> tuple[torch.Tensor, ...]:
        sizes: dict[Any, Any] = {
            name: 2 if name in batches and step else first + step * i for i, name in enumerate(names)
        }
        return tuple(
            torch.empty([sizes.get(n, n) for n in shape], dtype=TORCH_TYPES[type.dtype])
            for type, shape in zip(types, shapes)
        )

    if names:
        for tried in _TRIED_SIZES:
            yield examples(*tried), dynamic
    yield examples(*_TRIED_SIZES[0]), []


def _symbolic(types: Mapping[str, Declared]) -> frozenset[str]:
    return frozenset(name for name, type in types.items() if not all(map(_is_number, type.shape or ())))


def _is_number(size: Any) -> bool:
    return isinstance(size, int)


def _declared(leaf: Any) -> Declared | None:
    """The type of a leaf that stands for a tensor. Anything else is compiled in."""
    if isinstance(leaf, torch.Tensor):
        return declared(leaf)
    if isinstance(leaf, np.ndarray):
        return Declared(dtype_of(leaf.dtype), leaf.shape)
    return leaf if isinstance(leaf, Declared) else None
