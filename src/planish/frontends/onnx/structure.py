"""What can be said of an ONNX graph from its names alone: which nodes matter, and in what order."""

from collections.abc import Container, Iterable, Sequence

import onnx

from planish.base.errors import ModelError

ML = "ai.onnx.ml"

Body = onnx.GraphProto | onnx.FunctionProto
Stored = onnx.TensorProto | onnx.SparseTensorProto


def domain_of(item: onnx.NodeProto | onnx.FunctionProto | onnx.OperatorSetIdProto) -> str:
    return "" if item.domain == "ai.onnx" else item.domain


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in owner.opset_import}


def name_of(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    attributes = node.attribute
    return [attribute.g for attribute in attributes if attribute.HasField("g")] if attributes else []


def nested_graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    """Every branch and every loop's body, at any depth."""
    bodies: list[Body] = [model.graph, *model.functions]
    found = [graph for body in bodies for node in body.node for graph in subgraphs(node)]
    for outer in found:
        found += [graph for node in outer.node for graph in subgraphs(node)]
    return found


def initializers(graph: onnx.GraphProto) -> dict[str, Stored]:
    dense: dict[str, Stored] = {tensor.name: tensor for tensor in graph.initializer}
    return dense | {tensor.values.name: tensor for tensor in graph.sparse_initializer}


def names_read(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from around them."""
    found = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {*initializers(graph), *(x.name for x in graph.input), *(name for n in graph.node for name in n.output)}
        used = [*(name for inner in graph.node for name in names_read(inner)), *(x.name for x in graph.output)]
        found += [name for name in dict.fromkeys(used) if name not in own]
    return found


def needed_nodes(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str], given: Container[str]) -> list[int]:
    """The nodes that the outputs depend on, in the file's order where that is a valid one."""
    producer: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producer:
                raise ModelError(f"the value '{name}' is produced twice, the second time by '{name_of(node)}'")
            producer[name] = number

    def producers(names: list[str]) -> list[int]:
        for name in names:
            if name not in producer and name not in given:
                raise ModelError(f"the value '{name}' is used, but nothing produces it")
        return [producer[name] for name in names if name in producer]

    order: dict[int, None] = {}
    entered: set[int] = set()
    is_sorted = True
    pending = [(number, False) for number in reversed(producers(list(outputs)))]
    while pending:
        number, ready = pending.pop()
        if ready:
            order[number] = None
        elif number not in order:
            if number in entered:
                raise ModelError(f"{nodes[number].op_type} '{name_of(nodes[number])}' depends on its own result")
            entered.add(number)
            before = producers(names_read(nodes[number]))
            is_sorted &= all(other < number for other in before)
            pending += [(number, True), *((other, False) for other in reversed(before))]
    return sorted(order) if is_sorted else list(order)
