"""Cuts a captured graph around the ops that Planish lacks, which run in PyTorch. The rest is compiled."""

import operator
import warnings
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree

from planish.frontends.torch.captured import Captured, UnsupportedFormError
from planish.frontends.torch.importer import is_supported
from planish.frontends.torch.packing import WEIGHT, PackedRunner, packable
from planish.frontends.torch.running import Compiler, Runner
from planish.frontends.torch.storage import fills_storage, is_view, strided_nodes
from planish.frontends.torch.tensors import TORCH_TYPES

Run = Callable[..., Sequence[Any]]

_TYPES = {*TORCH_TYPES.values(), torch.complex64, torch.complex128}


def compile_graph(module: fx.GraphModule, compiler: Compiler) -> Run:
    """The graph as a function of its arguments. One warning lists what is left to PyTorch."""
    if not module.graph.output_node().args[0] and not any(_calls(module)):
        return lambda *arguments: []  # each result is a view of an input
    lacking = {node: reason for node in _calls(module) if (reason := _lack(node, module))}
    reasons = dict.fromkeys(lacking.values())
    run = _compile(module, set(lacking), compiler, reasons)
    reasons.pop("aten._linalg_check_errors.default", None)  # it computes nothing, and raises PyTorch's own error
    if news := [reason for reason in reasons if reason not in compiler.announced]:
        compiler.announced.update(news)
        warnings.warn(f"Planish leaves these ops to PyTorch, and compiles the rest: {', '.join(news)}", stacklevel=2)
    return run


def _calls(module: fx.GraphModule) -> Iterator[fx.Node]:
    return (node for node in module.graph.nodes if node.op == "call_function")


def _lack(node: fx.Node, module: fx.GraphModule) -> str | None:
    """What about this node cannot be compiled, as far as that shows before it is converted."""
    if node.target is operator.getitem:
        return None
    if not is_supported(node):
        wrapped = (x for x in node.args if isinstance(x, torch._ops.OpOverload))  # an op that writes, or has effects
        return str(next(wrapped, node.target))
    examples = _pytree.tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    for x in examples:
        if isinstance(x, torch.Tensor) and (x.dtype not in _TYPES or x.layout is not torch.strided):
            return f"{node.target} on {x.dtype if x.layout is torch.strided else x.layout}"
    for operand in node.all_input_nodes:
        region = operator.attrgetter(str(operand.target))(module) if operand.op == "get_attr" else None
        for inner in _calls(region) if isinstance(region, fx.GraphModule) else ():
            if reason := _lack(inner, region):  # type: ignore[arg-type]
                return f"{node.target} with {reason}"
    return None


def _compile(module: fx.GraphModule, lacking: set[fx.Node], compiler: Compiler, reasons: dict[str, None]) -> Run:
    if not lacking:
        weights = packable(module) if compiler.packs_weights else {}
        try:
            return PackedRunner(module, compiler, weights) if weights else Runner(Captured(module), compiler)
        except UnsupportedFormError as error:
            failed = error.node
            if failed.op != "call_function":
                raise
            reasons[f"{failed.target} ({str(error).rpartition(f'{failed.name!r}: ')[2]})"] = None
            lacking = {failed}
    outer = fx.Graph()
    values = {node: outer.node_copy(node) for node in module.graph.find_nodes(op="placeholder")}
    uses_strides = any(strided_nodes(module.graph))
    members = _members(module, lacking)
    owned = {node for group in members.values() for node in group}
    for is_lacking, group in groupby(members, lacking.__contains__):
        nodes = [each for node in group for each in members[node]]
        outputs = _read_outside(nodes, owned)
        part, inputs = _extracted(module, nodes, outputs, values)
        # A program gives only the elements of a tensor, and as_strided may want what lies between them.
        loses_gaps = not is_lacking and uses_strides and any(map(_has_gaps, outputs))
        if loses_gaps:
            reasons["writes to a tensor with gaps that as_strided reads"] = None
        is_left = is_lacking or loses_gaps or not outputs
        run = part.forward if is_left else _compile(part, set(), compiler, reasons)
        results = outer.call_function(_as_function(run), tuple(values[node] for node in inputs))
        for place, node in enumerate(outputs):
            values[node] = outer.call_function(operator.getitem, (results, place))

    def result(node: fx.Node) -> fx.Node:
        if node not in values:
            values[node] = outer.node_copy(node, result)
        return values[node]

    outer.output(fx.node.map_arg(module.graph.output_node().args[0], result))
    return fx.GraphModule(module, outer).forward


def _has_gaps(node: fx.Node) -> bool:
    example = node.meta.get("val")
    return isinstance(example, torch.Tensor) and not fills_storage(example)


def _as_function(run: Run) -> Run:
    """FX calls only what has a name."""

    def part(*arguments: Any) -> Sequence[Any]:
        return run(*arguments)

    return part


def _members(module: fx.GraphModule, lacking: set[fx.Node]) -> dict[fx.Node, list[fx.Node]]:
    """Each op, with the nodes that pick its results. Views are left out: each part that reads one takes it again.

    So only whole tensors pass between the parts, and their strides stay as they were traced.
    """
    members: dict[fx.Node, list[fx.Node]] = {}
    for node in _calls(module):
        source: Any = node
        while source.target is operator.getitem:
            source = source.args[0]
        if source in lacking or not is_view(source):
            members.setdefault(source, []).append(node)
    return members


def _extracted(
    module: fx.GraphModule, nodes: list[fx.Node], outputs: list[fx.Node], available: Container[fx.Node]
) -> tuple[fx.GraphModule, list[fx.Node]]:
    """These nodes as a module, and the nodes of the whole graph that are its inputs."""
    needed = set(nodes)
    inputs = set()
    pending = list(nodes)
    while pending:
        for operand in pending.pop().all_input_nodes:
            if operand in available:
                inputs.add(operand)
            elif operand not in needed:
                needed.add(operand)
                pending.append(operand)
    graph = fx.Graph()
    copies = {}
    for node in sorted(inputs):
        copies[node] = graph.placeholder(node.name)
        copies[node].meta = {key: node.meta[key] for key in ("val", WEIGHT) if key in node.meta}
    for node in sorted(needed):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output([copies[node] for node in outputs])
    return fx.GraphModule(module, graph), sorted(inputs)


def _read_outside(nodes: list[fx.Node], owned: set[fx.Node]) -> list[fx.Node]:
    """Those that another part reads, or that the graph returns, even if through views."""
    own = set(nodes)

    def is_read(node: fx.Node) -> bool:
        pending = [user for user in node.users if user not in own]
        while pending:
            user = pending.pop()
            if user in owned or user.op == "output":
                return True
            pending += (each for each in user.users if each not in own)
        return False

    return list(filter(is_read, nodes))
