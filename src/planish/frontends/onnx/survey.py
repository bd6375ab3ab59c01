"""Looks over a whole model before any of it is converted, so that one quick error names all that is unsupported."""

from collections import Counter
from collections.abc import Iterable, Mapping

import onnx

from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.onnx.registry import CONVERTERS
from planish.frontends.onnx.schemas import check_opset, schema_of
from planish.frontends.onnx.structure import domain_of, opsets_of, subgraphs
from planish.operators.primitives.control import MAX_NESTING

MAX_NODES = 1_000_000

FunctionKey = tuple[str, str, str]


def local_functions(model: onnx.ModelProto) -> dict[FunctionKey, onnx.FunctionProto]:
    return {(domain_of(function), function.name, function.overload): function for function in model.functions}


def function_key(node: onnx.NodeProto) -> FunctionKey:
    return domain_of(node), node.op_type, node.overload


def is_supported(domain: str, op_type: str, opset: int) -> bool:
    if (domain, op_type) in CONVERTERS:
        return True
    schema = schema_of(domain, op_type, opset)
    return schema is not None and schema.has_body


def survey(model: onnx.ModelProto, nodes: Iterable[onnx.NodeProto]) -> int:
    """Refuses what cannot be compiled. Gives the number of nodes once every function is inlined."""
    walk = _Survey(local_functions(model))
    count, _ = walk.visit(nodes, opsets_of(model), 0)
    if walk.unsupported:
        listed = ", ".join(f"{op} ({uses})" for op, uses in walk.unsupported.items())
        raise UnsupportedError(f"unsupported ops: {listed}")
    if count > MAX_NODES:
        raise UnsupportedError(f"it has {count:,} nodes once its functions are inlined; the limit is {MAX_NODES:,}")
    return count


class _Survey:
    def __init__(self, functions: Mapping[FunctionKey, onnx.FunctionProto]) -> None:
        self.unsupported: Counter[str] = Counter()
        self._functions = functions
        self._measured: dict[FunctionKey, tuple[int, int] | None] = {}

    def visit(self, nodes: Iterable[onnx.NodeProto], opsets: dict[str, int], depth: int) -> tuple[int, int]:
        """How many nodes these stand for, and how many levels lie below them."""
        _check_depth(depth)
        check_opset(opsets.get("", 0))
        count = levels = 0
        for node in nodes:
            inner = [self.visit(graph.node, opsets, depth + 1) for graph in subgraphs(node)]
            if self._functions and function_key(node) in self._functions:
                inner.append(self._function(function_key(node), opsets, depth + 1))
            else:
                self._note(node, opsets, depth)
            count += 1
            for size, below in inner:
                count += size
                levels = max(levels, below + 1)
        _check_depth(depth + levels)
        return count, levels

    def _function(self, key: FunctionKey, opsets: dict[str, int], depth: int) -> tuple[int, int]:
        if key not in self._measured:
            function = self._functions[key]
            self._measured[key] = None
            self._measured[key] = self.visit(function.node, opsets | opsets_of(function), depth)
        measured = self._measured[key]
        if measured is None:
            raise ModelError(f"the function '{key[1]}' calls itself")
        return measured

    def _note(self, node: onnx.NodeProto, opsets: dict[str, int], depth: int) -> None:
        domain = domain_of(node)
        opset = opsets.get(domain, 1)
        if not domain and opsets.get("", 0) < 1:
            raise ModelError("it does not say which opset it uses")
        if not is_supported(domain, node.op_type, opset):
            self.unsupported[f"{domain}.{node.op_type}" if domain else node.op_type] += 1
        elif node.op_type == "ZipMap" and depth:  # see `labels`
            self.unsupported["ZipMap in a subgraph or a function"] += 1


def _check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise UnsupportedError(f"branches, loops and functions are nested more than {MAX_NESTING} deep")
