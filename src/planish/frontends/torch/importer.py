"""Walks an FX graph of ATen ops, and hands each node to its converter."""

import operator
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx

from planish import operators as ops
from planish.base.dtypes import BOOL, F64, I64
from planish.base.errors import ModelError, NeedsValuesError, UnsupportedError
from planish.frontends.torch import aten  # noqa: F401  (fills the registry)
from planish.frontends.torch.arithmetic import arithmetic_named, typed
from planish.frontends.torch.registry import COMPLEX_CONVERTERS, Call, converter_of
from planish.frontends.torch.storage import Storages
from planish.frontends.torch.tensors import element_type, snapshot
from planish.ir.graph import Value

# The types of the results say all that matters about these.
_PLACEMENT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_REGIONS = {"cond", "while_loop"}
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_LIBRARIES = tuple(os.path.dirname(path) + os.sep for path in (torch.__file__, __file__))


def decompositions(*, ahead_of_autograd: bool) -> dict[Any, Callable[..., Any]]:
    """PyTorch's rules for the ops that have no converter. torch.export also takes those that autograd would apply."""
    from torch import _decomp

    extra = _decomp.get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED.split()])
    if not ahead_of_autograd:
        rules = _decomp._core_aten_decompositions_post_autograd() | extra
        return {op: rule for op, rule in rules.items() if not converter_of(op)}
    table = torch.export.default_decompositions()
    table.update(extra)
    for op in [op for op in table if converter_of(op)]:
        del table[op]
    return table


_ALSO_DECOMPOSED = (
    "_native_batch_norm_legit_functional _native_batch_norm_legit addmv addr baddbmm diag_embed dist"
    " lerp max_unpool2d max_unpool3d nan_to_num native_batch_norm rad2deg deg2rad renorm"
)


def is_supported(node: fx.Node) -> bool:
    target = node.target
    if isinstance(target, torch._ops.OpOverload):
        return converter_of(target) is not None
    name = getattr(target, "__name__", "")
    if isinstance(target, torch._ops.HigherOrderOperator):
        return name in _REGIONS
    return target is operator.getitem or arithmetic_named(name) is not None


def check_supported(module: fx.GraphModule) -> None:
    graphs = [part.graph for part in module.modules() if isinstance(part, fx.GraphModule)]
    nodes = (node for graph in graphs for node in graph.nodes if node.op == "call_function")
    if missing := Counter(str(node.target) for node in nodes if not is_supported(node)):
        raise UnsupportedError("unsupported ops: " + ", ".join(f"{op} ({count})" for op, count in missing.items()))


def named_arguments(node: Any) -> dict[str, Any]:
    names = (parameter.name for parameter in node.target._schema.arguments)
    return {**dict(zip(names, node.args)), **node.kwargs}


def draws(node: fx.Node) -> bool:
    """Whether it draws random numbers."""
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    given = named_arguments(node)
    is_attention = "attention" in str(node.target)
    return bool(given.get("dropout_p")) if is_attention else given.get("train") is not False


def as_tensor(result: Any) -> Value:
    """A result of a graph, which may be a Python number."""
    if isinstance(result, Value):
        return result
    if isinstance(result, bool):
        return typed(result, BOOL)
    return typed(result, F64 if isinstance(result, float) else I64)


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple | list) else [results]


def _is_truth_value(node: Any) -> bool:
    """Such a value is a size inside the graph."""
    return isinstance(node, fx.Node) and isinstance(node.meta.get("val"), torch.SymBool | bool)


class Importer:
    """Adds the nodes of FX graphs to the graph being built. It notes their values by name, and any random draw."""

    def __init__(self, root: str = "") -> None:
        self.root = root
        """What the paths of the model's modules start with, if a wrapper was traced."""
        self.named: dict[str, Value] = {}
        self.draws = False
        self.at: fx.Node | None = None
        """The node of the outermost graph that is being converted. After an error, it is the one that failed."""

    def run(
        self, module: fx.GraphModule, arguments: Sequence[Any], stored: Mapping[fx.Node, Value] | None = None
    ) -> list[Any]:
        """`stored` holds the storages of the inputs that may not fill theirs."""
        values: dict[fx.Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        storages = Storages(values, stored or {})
        is_outermost = ops.current().parent is None
        for node in module.graph.nodes:
            self.at = node if is_outermost else self.at
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "get_attr":
                found = operator.attrgetter(node.target)(module)
                values[node] = ops.constant(snapshot(found)) if isinstance(found, torch.Tensor) else found
            elif node.target is operator.getitem:
                values[node] = args[0][args[1]]
            elif node.op == "call_function":
                values[node] = self._convert(node, args, kwargs, storages)
                self.draws |= draws(node)
            value = values.get(node)
            if isinstance(value, Value) and value.graph.parent is None:
                value.name = value.name or node.name
                self.named[node.name] = value
        returned = zip(_listed(node.args[0]), _listed(args[0]))
        return [typed(as_tensor(result), BOOL) if _is_truth_value(source) else result for source, result in returned]

    def _convert(self, node: Any, args: Any, kwargs: Any, storages: Storages) -> Any:
        kind = node.target.__name__.partition(".")[0]
        with ops.source_operation(node.name, kind, self._scope(node), *_source_line(node)) as origins:
            try:
                if isinstance(node.target, torch._ops.OpOverload):
                    return _call(node, kind, args, kwargs, storages)
                if isinstance(node.target, torch._ops.HigherOrderOperator):
                    return self._branch(*args) if kind == "cond" else self._repeat(*args)
                return arithmetic_named(kind)(*args)  # type: ignore[misc]
            except NeedsValuesError:
                raise
            except ModelError as error:
                raise type(error)(f"{ops.current().provenance.describe(origins)}: {error}") from None

    def _scope(self, node: fx.Node) -> tuple[str, ...]:
        stack = list((node.meta.get("nn_module_stack") or {}).values())
        path = stack[-1][0] if stack else ""
        if path.startswith("_empty_nn_module_stack"):  # torch's placeholder on the nodes that its passes add
            return ()
        # torch.compile writes L['self']._modules['layers'][0] for layers.0
        parts = re.findall(r"[^.\[\]'()]+", re.sub(r"^L\['\w+'\]|\._modules", "", path))
        return tuple(parts[1:] if parts[:1] == [self.root] else parts)

    def _results(self, module: fx.GraphModule, arguments: Sequence[Any]) -> list[Value]:
        return [as_tensor(result) for result in self.run(module, arguments)]

    def _branch(self, predicate: Any, if_true: fx.GraphModule, if_false: fx.GraphModule, operands: Any) -> list[Value]:
        return ops.cond(as_tensor(predicate), *(partial(self._results, side, operands) for side in (if_true, if_false)))

    def _repeat(self, test: fx.GraphModule, body: fx.GraphModule, carried: Any, others: Any) -> list[Any]:
        def restored(state: Sequence[Value]) -> list[Any]:
            return [x if isinstance(first, Value) else ops.read_size(x) for x, first in zip(state, carried)]

        def tested(state: Sequence[Value]) -> list[Value]:
            return [*self._results(test, [*restored(state), *others]), *state]

        def step(_: Any, state: list[Value]) -> tuple[list[Value], list[Value]]:
            return tested(self._results(body, [*restored(state[1:]), *others])), []

        (_, *last), _ = ops.loop(None, tested([as_tensor(x) for x in carried]), step, conditional=True)
        return restored(last)


def _source_line(node: fx.Node) -> tuple[str | None, int | None]:
    """The innermost line that is the model's own."""
    frames = [
        frame for frame in _FRAME.findall(node.meta.get("stack_trace") or "") if not frame[0].startswith(_LIBRARIES)
    ]
    return (frames[-1][0], int(frames[-1][1])) if frames else (None, None)


def _call(node: Any, kind: str, args: Any, kwargs: Any, storages: Storages) -> Any:
    def arranged(args: Any, kwargs: Any) -> tuple[list[Any], dict[str, Any]]:
        ordered = list(args)
        named = {}
        for parameter in node.target._schema.arguments[len(args) :]:
            value = kwargs.get(parameter.name, parameter.default_value)
            if not parameter.kwarg_only:
                ordered.append(value)
            elif parameter.name not in _PLACEMENT:
                named[parameter.name] = value
        return ordered, named

    examples, _ = arranged(*fx.node.map_arg((node.args, node.kwargs), lambda x: x.meta.get("val")))
    ordered, named = arranged(args, kwargs)
    result = node.meta.get("val")
    found = converter_of(node.target)
    assert found is not None
    tensors = (x for x in torch.utils._pytree.tree_leaves((examples, result)) if isinstance(x, torch.Tensor))
    function = found.function
    if not found.takes_complex and any(x.is_complex() for x in tensors):
        if kind not in COMPLEX_CONVERTERS:
            raise UnsupportedError("this op does not take complex tensors: use torch.view_as_real")
        function = COMPLEX_CONVERTERS[kind]
    if named.get("generator") is not None:
        raise UnsupportedError("a generator of the model's own is not supported: use PyTorch's default one")
    return _conformed(function(Call(kind, tuple(examples), result, node, storages), *ordered, **named), result)


def _conformed(found: Any, example: Any) -> Any:
    """Gives a result the type that PyTorch inferred, and holds it to the sizes that PyTorch knows."""
    if isinstance(example, tuple | list):
        return [_conformed(*pair) for pair in zip(found, example)]
    if not isinstance(example, torch.Tensor) or found is None:
        return found
    extents = [*example.shape, 2] if example.is_complex() else example.shape
    if found.rank != len(extents):
        raise UnsupportedError(f"this form is not supported: it would give {found.type}, not rank {len(extents)}")
    shape = [want if isinstance(want, int) else have for have, want in zip(found.shape, extents)]
    return ops.cast(ops.match_shape(found, shape, "the result"), element_type(example.dtype.to_real()))
