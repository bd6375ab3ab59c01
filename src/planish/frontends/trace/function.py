"""Builds a graph by calling a Python function on tracers."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, F64, I64, Array, dtype_of
from planish.base.errors import InputError, ModelError, NeedsValuesError, suggestion
from planish.frontends.convention import Convention, Tree, describe, describe_result
from planish.frontends.request import Frontend, Request
from planish.frontends.trace.memory import LayoutError, View
from planish.frontends.trace.promotion import array, is_python_number
from planish.frontends.trace.python import callee
from planish.frontends.trace.recording import Trace, TraceError, tracing
from planish.frontends.trace.spectra import Complex
from planish.frontends.trace.state import OuterVariables
from planish.frontends.trace.tracer import SparseTracer, Tracer
from planish.ir.declared import Declared
from planish.ir.graph import Graph, Value

_Parameter = inspect.Parameter


@dataclass(frozen=True)
class Fixed:
    """An argument that the function sees as it is."""

    value: Any


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        raise InputError(f"cannot see the parameters of {function!r}: wrap it in a function of your own") from None


def named_arguments(signature: inspect.Signature, args: Any, kwargs: Any) -> dict[str, Any]:
    """The arguments that are given, by name. Those of *args are `args.0`, `args.1`, ..."""
    try:
        bound = signature.bind_partial(*args, **kwargs)
    except TypeError as error:
        raise InputError(f"the function takes ({', '.join(signature.parameters)}): {error}") from None
    named: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        kind = signature.parameters[name].kind
        if kind is _Parameter.VAR_POSITIONAL:
            named |= {f"{name}.{number}": item for number, item in enumerate(value)}
        elif kind is _Parameter.VAR_KEYWORD:
            named |= value
        else:
            named[name] = value
    return named


def with_types(given: Any) -> Any:
    """A part of `inputs`, with its text read as types."""
    if isinstance(given, Mapping):
        return {key: with_types(item) for key, item in given.items()}
    if isinstance(given, list | tuple):
        items = [with_types(item) for item in given]
        return type(given)(*items) if hasattr(given, "_fields") else type(given)(items)
    return Declared.parse(given) if isinstance(given, str) else given


def leaves_of(named: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays and numbers in nested arguments, by paths such as `params.w`."""
    return {path: leaf for name, value in named.items() for path, leaf in describe(value, name)[1].items()}


class TracedFunction(Frontend):
    """`examples` has a nested value for each argument, whose leaves are arrays, numbers or types."""

    def __init__(
        self, function: Callable[..., Any], examples: Mapping[str, Any], types: Mapping[str, Declared] | None = None
    ) -> None:
        self.function = function
        self.signature = signature_of(function)
        self.name = getattr(function, "__name__", type(function).__name__)
        self._trees: dict[str, Tree] = {}  # the structure of each argument
        self._leaves: dict[str, Any] = {}  # types and Python numbers: no example array is kept alive
        self._arrays: set[str] = set()  # without axes, a NumPy array can be changed and a scalar cannot
        self._closed_over: list[Array] = []
        """The weights of the first trace, if a call may prove a guess about sizes wrong and ask for a second."""
        for name, value in examples.items():
            if isinstance(value, Fixed):
                self._trees[name] = Tree("fixed", value.value)
                continue
            tree, leaves = describe(value, name)
            self._trees[name] = tree
            self._leaves |= {path: _type_of(path, leaf) for path, leaf in leaves.items()}
            self._arrays |= {path for path, leaf in leaves.items() if isinstance(leaf, np.ndarray)}
            for data, indices, _ in _sparse_parts(tree):  # one compile serves any number of entries
                for part in (data, indices):
                    self._leaves[part] = Declared(self._leaves[part].dtype, (f"{data.removesuffix('.data')}.nnz",))
        self._leaves |= {path: type for path, type in (types or {}).items() if path in self._leaves}

    def build(self, request: Request) -> Graph:
        outer = OuterVariables(self.function, [tree.label for tree in self._trees.values() if tree.kind == "fixed"])
        try:
            graph = self._trace_for_any_layout(request)
            if kept := outer.holding_traced_values():
                self._check_is_not_state(kept[0], request)
        except ModelError:
            outer.restore()
            raise
        return graph

    def _check_is_not_state(self, kept: str, request: Request) -> None:
        """A function may store a traced value, if its next call does not read it. That call would then fail."""
        try:
            self._trace_for_any_layout(request)
        except ModelError as error:
            raise ModelError(
                f"{self.name} keeps state in '{kept}', which later calls would not update: "
                "pass it as an argument, and return its new value or change it in place"
            ) from error

    def _trace_for_any_layout(self, request: Request) -> Graph:
        """Traces with the fewest assumptions that the function allows."""
        is_contiguous = False
        traces_made_arrays = False
        keeps_loops = request.keeps_loops
        while True:
            trace = Trace(earlier=self._closed_over, traces_made_arrays=traces_made_arrays, keeps_loops=keeps_loops)
            try:
                return self._trace(request, trace, is_contiguous=is_contiguous)
            except LayoutError:  # the few functions that can tell how their arguments lie in memory
                if is_contiguous and not trace.has_kept_loops:
                    raise
                keeps_loops = keeps_loops and not is_contiguous
                is_contiguous = True
            except TraceError:  # it may have put a traced value into an array from np.zeros
                if traces_made_arrays or not trace.has_made_arrays:
                    raise
                traces_made_arrays = True

    def _trace(self, request: Request, trace: Trace, *, is_contiguous: bool) -> Graph:
        trees = self._parameters(request.weights)
        weights = leaves_of(request.weights)
        leaves = {path: self._leaves.get(path, weights.get(path)) for tree in trees.values() for path in tree.names()}
        is_wide = any(
            str(getattr(x, "dtype", "")) in ("f64", "float64") and not is_python_number(x) for x in leaves.values()
        )
        trace.python_float = F64 if is_wide else F32
        declared = {path: _declared(leaf, trace) if path not in weights else None for path, leaf in leaves.items()}
        with ops.building(request.new_graph(self.name)) as graph, tracing(trace):
            values = replace(request, weights=weights, types={}).add_inputs(declared)
            tracers = {}
            for path, value in values.items():
                view = View(value, is_ordered=is_contiguous)
                if path in weights:
                    view.read_only = f"'{path}' is a weight"
                tracers[path] = Tracer(view, is_python_number(leaves[path]), is_scalar=path not in self._arrays)
            arguments = {name: tree.put_together(tracers, SparseTracer) for name, tree in trees.items()}
            result = self._call(dict(arguments))
            _check_nothing_is_stored(arguments, [*tracers.values(), *describe(result, "")[1].values()])
            changed = _changed({path: x for path, x in tracers.items() if path not in weights})
            tree, outputs = self._outputs(result, request.outputs, values | trace.named)
            writes = {}
            if request.outputs is None:
                writes = {path: _unused_name(f"{path}.changed", outputs) for path in changed}
            outputs |= {name: changed[path] for path, name in writes.items()}
            if not outputs:
                raise TraceError(f"{self.name} returns no array, and changes none")
            for name, value in outputs.items():
                graph.add_output(name, ops.capture(value))
        layouts = {}
        if is_contiguous:
            layouts = {path: "contiguous" for path, x in values.items() if x.rank and path not in weights}
        self.convention = Convention(tuple(trees.items()), tree, writes=writes, layouts=layouts)
        if any(check.is_broadcast for region in graph.with_regions() for check in region.requirements):
            self._closed_over = trace.copies
        return graph

    def _parameters(self, weights: Mapping[str, Any]) -> dict[str, Tree]:
        """Every parameter in order: from its example, or else its weight, or else its default."""
        trees: dict[str, Tree] = {}
        rest = dict(self._trees)
        for name, parameter in self.signature.parameters.items():
            inner = {path.removeprefix(f"{name}."): x for path, x in weights.items() if path.startswith(f"{name}.")}
            if parameter.kind is _Parameter.VAR_POSITIONAL:
                trees |= {path: rest.pop(path) for path in list(rest) if path.startswith(f"{name}.")}
            elif parameter.kind is _Parameter.VAR_KEYWORD:
                trees = trees | rest
                rest = {}
            elif name in rest:
                trees[name] = rest.pop(name)
            elif name in weights or inner:
                trees[name] = describe(weights.get(name, inner), name)[0]
            elif parameter.default is not _Parameter.empty:
                trees[name] = Tree("fixed", parameter.default)
            elif rest.keys() <= self.signature.parameters.keys():  # or else it is misspelt
                example = f"inputs={{'{name}': 'f32[1,T]'}}"
                raise InputError(f"{self.name} needs its argument '{name}': pass it, or type it as in {example}")
        if rest:
            name = next(iter(rest))
            raise InputError(f"{self.name} has no argument '{name}'{suggestion(name, self.signature.parameters)}")
        return trees

    def _call(self, named: dict[str, Any]) -> Any:
        args = []
        for name, parameter in self.signature.parameters.items():
            if parameter.kind is _Parameter.VAR_POSITIONAL:
                args += [named.pop(path) for path in list(named) if path.startswith(f"{name}.")]
            elif parameter.kind in (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD):
                args.append(named.pop(name))
        try:
            return callee(self.function)(*args, **named)
        except NeedsValuesError as error:
            raise ModelError(f"{self.name}: {error}") from None
        except ValueError as error:
            if isinstance(error.__cause__, TraceError):  # NumPy wraps it, where an element is assigned
                raise error.__cause__ from None
            raise

    def _outputs(
        self, result: Any, wanted: Collection[str] | None, inner: Mapping[str, Value]
    ) -> tuple[Tree, dict[str, Value]]:
        tree, leaves = describe_result(result)
        try:
            outputs = {
                name: ops.capture(x.pairs() if isinstance(x, Complex) else array(x)) for name, x in leaves.items()
            }
        except TraceError:
            raise
        except ModelError as error:
            raise TraceError(f"the result of {self.name}: {error}") from None
        if wanted is None:
            return _with_complex(tree, {name for name, x in leaves.items() if isinstance(x, Complex)}), outputs
        known = {**inner, **outputs}
        for name in wanted:
            if name not in known:
                raise InputError(f"{self.name} has no value '{name}'{suggestion(name, known)}")
        arrays = tuple(Tree("array", name) for name in wanted)
        tree = arrays[0] if len(arrays) == 1 else Tree("tuple", children=arrays)
        return tree, {name: known[name] for name in wanted}


def _with_complex(tree: Tree, names: Collection[str]) -> Tree:
    """The result's structure, in which these outputs are the two parts of complex numbers."""
    if tree.kind == "array":
        return Tree("complex", children=(tree,)) if tree.label in names else tree
    return replace(tree, children=tuple(_with_complex(child, names) for child in tree.children))


def _check_nothing_is_stored(arguments: Mapping[str, Any], visible: list[Any]) -> None:
    """The function was given copies of the caller's lists and dicts, so what it only puts there would be lost."""
    known = set(map(id, visible))
    for path, leaf in leaves_of(arguments).items():
        if type(leaf) is Tracer and id(leaf) not in known:
            raise ModelError(f"the caller would not see the new '{path}': return it, or change the array in place")


def _changed(arguments: Mapping[str, Tracer]) -> dict[str, Value]:
    """The new contents of the arguments that were written."""
    for argument in arguments.values():
        argument.shown.memory.check_is_known()
    return {path: argument.value for path, argument in arguments.items() if argument.shown.memory.is_written}


def _unused_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _sparse_parts(tree: Tree) -> list[list[str]]:
    """For each sparse matrix, the paths of its data, its indices and its row starts."""
    if tree.kind == "sparse":
        return [list(tree.names())]
    return [parts for child in tree.children for parts in _sparse_parts(child)]


def _type_of(name: str, leaf: Any) -> Any:
    if isinstance(leaf, Declared) or is_python_number(leaf):
        return leaf
    if not isinstance(leaf, bool) and not hasattr(leaf, "__array__"):
        raise InputError(f"the argument '{name}' is a {type(leaf).__name__}, not an array: list it in static_argnames")
    example = np.asarray(leaf)
    return Declared(dtype_of(example.dtype), example.shape)


def _declared(leaf: Any, trace: Trace) -> Declared:
    if isinstance(leaf, Declared):
        return leaf
    return Declared(trace.python_float if isinstance(leaf, float) else I64, ())
