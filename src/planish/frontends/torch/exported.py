"""Builds the graph of an ExportedProgram."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree

from planish import operators as ops
from planish.base.errors import InputError, ModelError, NeedsValuesError, UnsupportedError, suggestion
from planish.frontends.convention import Convention, Tree, describe, describe_result
from planish.frontends.request import Frontend, Request
from planish.frontends.torch.arithmetic import evaluate_guard
from planish.frontends.torch.importer import Importer, as_tensor, check_supported, decompositions
from planish.frontends.torch.tensors import element_type, snapshot
from planish.ir.declared import Declared
from planish.ir.graph import Graph, Value
from planish.symbolic import Size

_UNBOUNDED = 1 << 62


@contextmanager
def quietly() -> Iterator[None]:
    """PyTorch's warnings about its own internals say nothing that a user could act on."""
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        yield


def with_fixed(tree: Tree, values: Mapping[str, Any]) -> Tree:
    """Makes these leaves part of the structure."""
    if tree.kind == "array" and tree.label in values:
        return Tree("fixed", values[tree.label])
    return Tree(tree.kind, tree.label, tree.keys, tuple(with_fixed(x, values) for x in tree.children), tree.made_by)


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    if mode := detect_fake_mode([node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]):
        # torch.export.load records sizes such as 2*s0 where PyTorch's own passes then expect only symbols.
        known = mode.shape_env.var_to_range if mode.shape_env else {}
        for size in [size for size in known if not size.is_Symbol]:
            del known[size]
    try:
        with quietly():
            return program.run_decompositions(decompositions(ahead_of_autograd=True))
    except Exception as error:  # PyTorch raises many unrelated classes
        raise UnsupportedError(f"PyTorch cannot decompose it: {first_line(error)}") from error


class Exported:
    """An exported program in the ops that have converters, with its weights as they are now."""

    def __init__(self, program: ExportedProgram) -> None:
        self.guards: list[str] = list(program._guards_code)
        self.ranges, self.arguments = program.range_constraints, program.call_spec.in_spec
        self.argument_names = program.module_call_graph[0].signature.forward_arg_names
        nodes = program.graph.find_nodes(op="placeholder")
        kinds = [spec.kind for spec in program.graph_signature.input_specs]
        self.examples = [node.meta.get("val") for node, kind in zip(nodes, kinds) if kind is InputKind.USER_INPUT]
        self.program = _decomposed(program)
        check_supported(self.program.graph_module)
        for spec in self.program.graph_signature.output_specs:
            if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION):
                raise UnsupportedError(
                    f"a call changes '{spec.target}', but Planish is for inference only, and a program keeps no state: "
                    "call model.eval() first, or pass the state in and return it"
                )

    def nested(self, leaves: Sequence[Any]) -> dict[str, Any]:
        """The arguments by name, given one value for each input."""
        args, kwargs = _pytree.tree_unflatten(leaves, self.arguments)
        return dict(zip(self.argument_names or (f"input_{i}" for i in range(len(args))), args)) | kwargs

    def require_traced_sizes(self, inputs: Sequence[Any], *, can_retrace: bool) -> None:
        """What the trace assumed of the sizes. Where it can be redone, a failure asks for that as a broadcast does."""

        def require(condition: Size, what: str) -> None:
            message = f"the model was traced for sizes where {what}".replace("{", "{{").replace("}", "}}")
            if can_retrace:
                ops.require(condition, message, 1, is_broadcast=True)
            ops.require(condition, message)

        symbols: dict[Any, Size] = {}
        for value, example in zip(inputs, self.examples):
            for axis, (size, traced) in enumerate(zip(getattr(value, "shape", ()), getattr(example, "shape", ()))):
                if isinstance(traced, int) or not traced.node.expr.free_symbols:
                    continue
                expression, place = traced.node.expr, f"axis {axis} of '{value.name}'"
                (symbol,) = expression.free_symbols
                factor, offset = int(expression.coeff(symbol)), int(expression.subs(symbol, 0))
                known = symbols.setdefault(symbol, (size - offset) // factor)
                for sign in (1, -1):
                    require(sign * (known * factor + offset - size), f"{place} is {expression}")
                limits = self.ranges.get(expression)
                # As in PyTorch, a trace for 2 and more also serves 0 and 1.
                if limits is not None and limits.lower > 2:
                    require(size - int(limits.lower), f"{place} is at least {limits.lower}")
                if limits is not None and limits.upper < _UNBOUNDED:
                    require(int(limits.upper) - size, f"{place} is at most {limits.upper}")
        arguments = self.nested(inputs)
        for name, value in list(arguments.items()):  # guards write args[0] for the argument args_0
            stem, _, number = name.rpartition("_")
            if number.isdigit() and isinstance(starred := arguments.setdefault(stem, {}), dict):
                starred[int(number)] = value
        for text in self.guards:
            require(evaluate_guard(text, arguments) - 1, text)

    def run(self, inputs: Sequence[Any], importer: Importer) -> list[Any]:
        program, given = self.program, iter(inputs)
        arguments = [
            next(given) if spec.kind is InputKind.USER_INPUT else self._weight(spec.target)
            for spec in program.graph_signature.input_specs
        ]
        results = zip(importer.run(program.graph_module, arguments), program.graph_signature.output_specs)
        return [result for result, spec in results if spec.kind is OutputKind.USER_OUTPUT]

    def _weight(self, name: str | None) -> Value:
        if name not in self._weights:
            raise UnsupportedError(f"'{name}' is not a tensor")
        return ops.constant(self._weights[name])

    @cached_property
    def _weights(self) -> dict[str | None, Any]:
        copies: dict[Any, Any] = {}  # tied weights stay one
        found: dict[str | None, Any] = {}
        for name, x in {**self.program.state_dict, **self.program.constants}.items():
            if isinstance(x, torch.Tensor):
                key = x.data_ptr(), x.dtype, x.shape, x.stride()
                found[name] = copies[key] = copies[key] if key in copies else snapshot(x)
        return found


def add_outputs(request: Request, result: Tree, outputs: Mapping[str, Any], inner: Mapping[str, Value]) -> Tree:
    """Returns the model's results, or the values that the request names, and gives their structure."""
    graph, known = ops.current(), {**inner, **outputs}
    for name in request.outputs or outputs:
        if name not in known:
            raise InputError(f"{graph.provenance.model} has no value '{name}'{suggestion(name, known)}")
        graph.add_output(name, as_tensor(known[name]))
    if not graph.outputs:
        raise ModelError("it returns no tensor")
    arrays = tuple(Tree("array", name) for name in request.outputs or ())
    return result if not arrays else arrays[0] if len(arrays) == 1 else Tree("tuple", children=arrays)


def refuse_complex(results: Any) -> None:
    if any(isinstance(x, torch.Tensor) and x.is_complex() for x in results):
        raise UnsupportedError("a result is complex: return torch.view_as_real of it")


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except NeedsValuesError:
        raise
    except ModelError as error:
        raise type(error)(f"{name}: {error}") from error.__cause__


class ExportedModel(Frontend):
    name = "the exported program"

    def __init__(self, program: ExportedProgram) -> None:
        with blamed_on(self.name):
            self._exported = exported = Exported(program)
            results = [getattr(x, "meta", {}).get("val") for x in program.graph.output_node().args[0]]
            refuse_complex(results)
            self._trees: dict[str, Tree] = {}
            self._places: dict[str, int] = {}
            for name, value in exported.nested(range(len(exported.examples))).items():
                self._trees[name], places = describe(value, name)
                self._places |= places
            if not all(isinstance(place, int) for place in self._places.values()):
                raise UnsupportedError("its arguments must be tensors and numbers, in tuples, lists and dicts")
            examples = {path: exported.examples[place] for path, place in self._places.items()}
            self._types = {path: _declared(x) for path, x in examples.items() if isinstance(x, torch.Tensor)}
            self._types |= {path: Declared.parse("i64") for path, x in examples.items() if isinstance(x, torch.SymInt)}
        self._fixed = {path: x for path, x in examples.items() if path not in self._types}
        self._trees = {name: with_fixed(tree, self._fixed) for name, tree in self._trees.items()}
        spec = program.call_spec.out_spec
        self._result, self._outputs = describe_result(_pytree.tree_unflatten(range(spec.num_leaves), spec))
        self.convention = Convention(tuple(self._trees.items()), self._result, "torch")

    def declared(self, request: Request) -> tuple[dict[str, Declared], dict[str, Declared | None]]:
        types = {name: request.types.get(name, type) for name, type in self._types.items()}
        return {name: type for name, type in types.items() if name not in request.weights}, {}

    def build(self, request: Request) -> Graph:
        with blamed_on(self.name), ops.building(request.new_graph(self.name)) as graph:
            values: dict[str, Any] = request.add_inputs(self._types) | self._fixed
            inputs = [values[path] for path in sorted(self._places, key=self._places.__getitem__)]
            with ops.source_operation("input sizes", "check"):
                inputs = [
                    ops.read_size(x) if isinstance(example, torch.SymInt) else x
                    for x, example in zip(inputs, self._exported.examples)
                ]
                self._exported.require_traced_sizes(inputs, can_retrace=False)
            importer = Importer()
            results = self._exported.run(inputs, importer)
            outputs = {name: results[place] for name, place in self._outputs.items() if results[place] is not None}
            result = with_fixed(self._result, dict.fromkeys(self._outputs.keys() - outputs.keys()))
            result = add_outputs(request, result, outputs, importer.named)
        self.convention = Convention(tuple(self._trees.items()), result, "torch")
        return graph


def _declared(example: torch.Tensor) -> Declared:
    sizes = (n if isinstance(n, int) else n.node.expr for n in example.shape)
    return Declared(
        element_type(example.dtype), tuple(str(n) if getattr(n, "free_symbols", None) else int(n) for n in sizes)
    )
