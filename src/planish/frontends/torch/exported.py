"""Builds the graph of an ExportedProgram."""

import warnings
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._dynamo.convert_frame import compile_lock
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils import _pytree

from planish import operators as ops
from planish.base import llvm  # noqa: F401  (its lock comes first, since torch.compile takes it under its own)
from planish.base.errors import InputError, ModelError, UnsupportedError, blamed_on, suggestion
from planish.frontends.convention import LAYOUTS, Convention, Tree, describe, describe_result
from planish.frontends.request import Frontend, Request
from planish.frontends.torch.arithmetic import evaluate, typed
from planish.frontends.torch.importer import Importer, as_tensor, check_supported, decompositions, named_arguments
from planish.frontends.torch.small_sizes import Assumption, least_sizes, squeezes_in
from planish.frontends.torch.state import keeps_state
from planish.frontends.torch.storage import check_strides_kept, source_of_storage, strided_nodes
from planish.frontends.torch.tensors import Weights, declared, identity, is_complex
from planish.ir.declared import Declared
from planish.ir.graph import Graph, Value
from planish.symbolic import Size
from planish.system.forks import make_forks_wait_for

_UNBOUNDED = 1 << 62

make_forks_wait_for(compile_lock)


@contextmanager
def tracing() -> Iterator[None]:
    """PyTorch traces by patching itself, so one thread does it at a time, under the lock that torch.compile takes.

    Its warnings about its own internals say nothing that a user could act on.
    """
    with compile_lock, warnings.catch_warnings(action="ignore"), torch.no_grad():
        yield


def with_fixed(tree: Tree, values: Mapping[str, Any]) -> Tree:
    """Makes these leaves part of the structure."""
    if tree.kind == "array" and tree.label in values:
        return Tree("fixed", values[tree.label])
    return Tree(tree.kind, tree.label, tree.keys, tuple(with_fixed(x, values) for x in tree.children), tree.made_by)


def with_complex(tree: Tree, names: Container[str]) -> Tree:
    """Marks these leaves as the parts of complex tensors."""
    if tree.kind == "array" and tree.label in names:
        return Tree("complex", children=(tree,))
    return replace(tree, children=tuple(with_complex(x, names) for x in tree.children))


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def decomposed(program: ExportedProgram) -> ExportedProgram:
    if mode := detect_fake_mode([node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]):
        # torch.export.load records sizes such as 2*s0 where PyTorch's own passes then expect only symbols.
        known = mode.shape_env.var_to_range if mode.shape_env else {}
        for size in [size for size in known if not size.is_Symbol]:
            del known[size]
    try:
        with tracing():
            return program.run_decompositions(decompositions(ahead_of_autograd=True))
    except Exception as error:  # PyTorch raises many unrelated classes
        raise UnsupportedError(f"PyTorch cannot decompose it: {first_line(error)}") from error


class Exported:
    """An exported program in the ops that have converters, with its weights as they are now."""

    def __init__(self, program: ExportedProgram, weights: Weights, assumptions: Sequence[Assumption] = ()) -> None:
        self.guards: list[str] = list(program._guards_code)
        self.ranges = program.range_constraints
        self.arguments = program.call_spec.in_spec
        self.argument_names = program.module_call_graph[0].signature.forward_arg_names
        nodes = program.graph.find_nodes(op="placeholder")
        kinds = [spec.kind for spec in program.graph_signature.input_specs]
        inputs = [node for node, kind in zip(nodes, kinds) if kind is InputKind.USER_INPUT]
        self.examples = [node.meta.get("val") for node in inputs]
        self.layouts = _assumed_layouts(program.graph, inputs)
        self.least = least_sizes([*assumptions, *squeezes_in(program.graph)])
        self.program = decomposed(program)
        check_strides_kept(program.graph, self.program.graph)
        self._weights = _weights_of(self.program, weights)
        for spec in self.program.graph_signature.output_specs:
            if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION):
                raise keeps_state((spec.target or "").removeprefix("model."))
        check_supported(self.program.graph_module)

    def nested(self, leaves: Sequence[Any]) -> dict[str, Any]:
        """The arguments by name, given one value for each input."""
        args, kwargs = _pytree.tree_unflatten(leaves, self.arguments)
        return dict(zip(self.argument_names or (f"input_{i}" for i in range(len(args))), args)) | kwargs

    def require_traced_sizes(self, inputs: Sequence[Any], *, can_retrace: bool) -> None:
        """What the trace assumed of the sizes. Where it can be redone, a failure asks for that as a broadcast does."""
        require = partial(_require, can_retrace=can_retrace)
        symbols: dict[Any, Size] = {}
        for value, example in zip(inputs, self.examples):
            for axis, (size, traced) in enumerate(zip(getattr(value, "shape", ()), getattr(example, "shape", ()))):
                if isinstance(traced, int) or not traced.node.expr.free_symbols:
                    continue
                expression = traced.node.expr
                place = f"axis {axis} of '{value.name}'"
                (symbol,) = expression.free_symbols
                factor = int(expression.coeff(symbol))
                offset = int(expression.subs(symbol, 0))
                known = symbols.setdefault(symbol, (size - offset) // factor)
                for sign in (1, -1):
                    require(sign * (known * factor + offset - size), f"{place} is {expression}")
                limits = self.ranges.get(expression)
                # PyTorch gives most sizes the range from 2, and lets 0 and 1 through all the same.
                if limits is not None and limits.lower > 2:
                    require(size - int(limits.lower), f"{place} is at least {limits.lower}")
                if limits is not None and limits.upper < _UNBOUNDED:
                    require(int(limits.upper) - size, f"{place} is at most {limits.upper}")
        arguments = self.nested(inputs)
        for name, value in list(arguments.items()):  # guards write args[0] for the argument args_0
            stem, _, number = name.rpartition("_")
            if number.isdigit():
                starred = arguments.setdefault(stem, {})
                if isinstance(starred, dict):
                    starred[int(number)] = value
        for text in self.guards:
            require(evaluate(text, {"L": arguments}) - 1, text)

    def require_least_sizes(self, inputs: Sequence[Any], *, can_retrace: bool) -> None:
        """Keeps the sizes 0 and 1 from a trace that they would have changed."""
        for value, example in zip(inputs, self.examples):
            for axis, (size, traced) in enumerate(zip(getattr(value, "shape", ()), getattr(example, "shape", ()))):
                for symbol in self.least.keys() & free_symbols(traced):
                    least = int(traced.node.expr.subs(symbol, self.least[symbol]))
                    _require(size - least, f"axis {axis} of '{value.name}' is at least {least}", can_retrace)

    def run(self, inputs: Sequence[Any], importer: Importer) -> tuple[list[Any], dict[int, Value]]:
        """The results, and by its place the new value of each input that is changed."""
        signature = self.program.graph_signature
        given = iter(inputs)
        arguments = [
            next(given) if spec.kind is InputKind.USER_INPUT else self._weight(spec.target)
            for spec in signature.input_specs
        ]
        names = [spec.arg.name for spec in signature.input_specs if spec.kind is InputKind.USER_INPUT]
        results = []
        changed = {}
        for result, spec in zip(importer.run(self.program.graph_module, arguments), signature.output_specs):
            if spec.kind is OutputKind.USER_OUTPUT:
                results.append(result)
            else:
                place = names.index(spec.target)
                changed[place] = typed(result, inputs[place].dtype)
        return results, changed

    def _weight(self, name: str | None) -> Value:
        if name not in self._weights:
            raise UnsupportedError(f"'{name}' is not a tensor")
        weight = ops.constant(self._weights[name])
        weight.name = weight.name or name or ""
        return weight


def _require(condition: Size, what: str, can_retrace: bool) -> None:
    message = ops.escaped(f"the model was traced for sizes where {what}")
    if can_retrace:
        ops.require(condition, message, 1, is_broadcast=True)
    ops.require(condition, message)


def _weights_of(program: ExportedProgram, weights: Weights) -> dict[str | None, Any]:
    arrays: dict[Any, Any] = {}  # tied weights stay one
    found: dict[str | None, Any] = {}
    for name, x in {**program.state_dict, **program.constants}.items():
        if isinstance(x, torch.Tensor):
            key = identity(x) if x.layout is torch.strided else name
            if key not in arrays:
                arrays[key] = weights.array(x)
            found[name] = arrays[key]
    return found


def _assumed_layouts(graph: fx.Graph, inputs: Sequence[fx.Node]) -> dict[int, str]:
    """By its place, how each input must lie in memory for `as_strided` to see what it saw in the trace."""
    layouts: dict[int, str] = {}
    for node in strided_nodes(graph):
        source = source_of_storage(node.args[0])
        has_offset = named_arguments(node).get("storage_offset") is not None
        for place, each in enumerate(inputs):
            example = each.meta.get("val")
            if not isinstance(example, torch.Tensor) or (each is not source and source.op == "placeholder"):
                continue
            if not example.is_contiguous() or example.storage_offset():
                raise UnsupportedError("it calls as_strided, so export it with inputs that are contiguous copies")
            if each is not source:
                layout = "ordered"  # most ops give their result the order of axes that their operands have
            elif has_offset:
                layout = "whole"
            else:
                layout = "contiguous"
            layouts[place] = max(layout, layouts.get(place, layout), key=list(LAYOUTS).index)
    return layouts


def add_outputs(request: Request, result: Tree, outputs: Mapping[str, Any], inner: Mapping[str, Value]) -> Tree:
    """Returns the model's results, or the values that the request names, and gives their structure."""
    graph = ops.current()
    known = {**inner, **outputs}
    for name in request.outputs or outputs:
        if name not in known:
            raise InputError(f"{graph.provenance.model} has no value '{name}'{suggestion(name, known)}")
        graph.add_output(name, as_tensor(known[name]))
    if not request.outputs:
        return result
    arrays = tuple(Tree("array", name) for name in request.outputs)
    return arrays[0] if len(arrays) == 1 else Tree("tuple", children=arrays)


def add_writes(request: Request, changed: Mapping[str, Value]) -> dict[str, str]:
    """Returns the new value of each input that the model changes in place, and gives the names of those outputs."""
    writes = {}
    for name, value in changed.items():
        if name in request.weights:
            raise InputError(f"the model changes '{name}' in place, so it cannot be a weight")
        writes[name] = f"{name}.changed"
        ops.current().add_output(writes[name], value)
    if not ops.current().outputs:
        raise ModelError("it returns no tensor")
    return writes


def named_layouts(request: Request, names: Sequence[str], layouts: Mapping[int, str]) -> dict[str, str]:
    return {names[place]: layout for place, layout in layouts.items() if names[place] not in request.weights}


class ExportedModel(Frontend):
    name = "the exported program"

    def __init__(self, program: ExportedProgram) -> None:
        with blamed_on(self.name):
            self._exported = exported = Exported(program, Weights())
            results = [getattr(x, "meta", {}).get("val") for x in program.graph.output_node().args[0]]
            results = results[len(results) - program.call_spec.out_spec.num_leaves :]  # the changed inputs come first
            self._trees: dict[str, Tree] = {}
            self._places: dict[str, int] = {}
            for name, value in exported.nested(range(len(exported.examples))).items():
                self._trees[name], places = describe(value, name)
                self._places |= places
            if not all(isinstance(place, int) for place in self._places.values()):
                raise UnsupportedError("its arguments must be tensors and numbers, in tuples, lists and dicts")
            examples = {path: exported.examples[place] for path, place in self._places.items()}
            self._types = {path: declared(x) for path, x in examples.items() if isinstance(x, torch.Tensor)}
            self._types |= {path: Declared.parse("i64") for path, x in examples.items() if isinstance(x, torch.SymInt)}
        self._fixed = {path: x for path, x in examples.items() if path not in self._types}
        pairs = {path for path, x in examples.items() if is_complex(x)}
        self._trees = {name: with_complex(with_fixed(tree, self._fixed), pairs) for name, tree in self._trees.items()}
        spec = program.call_spec.out_spec
        self._result, self._outputs = describe_result(_pytree.tree_unflatten(range(spec.num_leaves), spec))
        pairs = {name for name, place in self._outputs.items() if is_complex(results[place])}
        self._result = with_complex(self._result, pairs)
        self._numbers = [name for name, place in self._outputs.items() if not isinstance(results[place], torch.Tensor)]
        self.convention = Convention(tuple(self._trees.items()), self._result, "torch")

    def declared(self, request: Request) -> tuple[dict[str, Declared], dict[str, Declared | None]]:
        types = {name: request.types.get(name, type) for name, type in self._types.items()}
        return {name: type for name, type in types.items() if name not in request.weights}, {}

    def build(self, request: Request) -> Graph:
        with blamed_on(self.name), ops.building(request.new_graph(self.name)) as graph:
            values: dict[str, Any] = request.add_inputs(self._types) | self._fixed
            names = sorted(self._places, key=self._places.__getitem__)
            inputs = [values[path] for path in names]
            with ops.source_operation("input sizes", "check"):
                inputs = [
                    ops.read_size(x) if isinstance(example, torch.SymInt) else x
                    for x, example in zip(inputs, self._exported.examples)
                ]
                self._exported.require_traced_sizes(inputs, can_retrace=False)
                self._exported.require_least_sizes(inputs, can_retrace=False)
            importer = Importer()
            results, changed = self._exported.run(inputs, importer)
            outputs = {name: results[place] for name, place in self._outputs.items() if results[place] is not None}
            result = with_fixed(self._result, dict.fromkeys(self._outputs.keys() - outputs.keys()))
            result = add_outputs(request, result, outputs, importer.named)
            writes = add_writes(request, {names[place]: value for place, value in changed.items()})
        layouts = named_layouts(request, names, self._exported.layouts)
        self.convention = Convention(
            tuple(self._trees.items()), result, "torch", writes, layouts, importer.draws, self._numbers
        )
        return graph
