"""Branches, loops, calls and variables."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from planish import operators as ops
from planish.base.dtypes import I32, I64
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.tflite.registry import EmptyList, FirstItemError, Handle, Item, Operation, converter
from planish.frontends.tflite.structure import Operator, Subgraph
from planish.ir.graph import Value
from planish.operators.primitives.control import visible_symbols
from planish.symbolic import Size, maximum, minimum, symbols_of


def _tensors(items: Sequence[Any]) -> list[Value]:
    if not all(isinstance(item, Value) for item in items):
        raise ModelError("a variable's handle or an empty list stands where a tensor must")
    return list(items)


@converter("IF", handles=True)
def if_(op: Operation, condition: Value, *arguments: Item) -> list[Value]:
    variables = op.model.variables
    before = variables.carried()

    def branch(subgraph: int) -> list[Value]:
        variables.carry(before)
        results = _tensors(op.model.call(subgraph, arguments))
        return [*results, *variables.carried()]

    first = op["then_subgraph_index"]
    second = op["else_subgraph_index"]
    results = ops.cond(_tensors([condition])[0], lambda: branch(first), lambda: branch(second))
    count = len(results) - len(before)
    variables.carry(results[count:])
    return results[:count]


@converter("WHILE", handles=True)
def while_(op: Operation, *arguments: Item) -> list[Item]:
    given = list(arguments)
    state = op.model.variables.carried()
    provenance = ops.current().provenance
    recorded = len(provenance.operations)
    while True:
        try:
            return _loop(op, given)
        except FirstItemError as first:
            if not any(item is first.items for item in given):
                raise
            if not symbols_of(*first.item.shape) <= visible_symbols():
                raise UnsupportedError("it fills a list with items whose shape may change") from None
            given = [first.items.filled(first.item) if item is first.items else item for item in given]
            op.model.variables.carry(state)
            provenance.forget_from(recorded)


def _loop(op: Operation, arguments: Sequence[Item]) -> list[Item]:
    """What the body leaves alone is not carried, so weights stay constants. A loop that only counts gets a limit."""
    test = op["cond_subgraph_index"]
    body = op.model.subgraph(op["body_subgraph_index"])
    if not len(arguments) == len(body.inputs) == len(body.outputs):
        raise ModelError(f"it has {len(arguments)} inputs, which its body does not take and give")
    changed = [at for at, pair in enumerate(zip(body.inputs, body.outputs)) if pair[0] != pair[1]]
    firsts = {at: start for at in changed if (start := _counts_from(body, at, arguments[at])) is not None}
    limit = _trip_count(op.model.subgraph(test), firsts, arguments, changed)
    counters = firsts if limit is not None else {}
    carried = [at for at in changed if at not in counters and not isinstance(arguments[at], EmptyList)]
    variables = op.model.variables

    def all_of(trips: Size, state: Sequence[Value]) -> list[Item]:
        variables.carry(state[len(carried) :])
        counted = {at: ops.sizes(start + trips, _tensors([arguments[at]])[0].dtype) for at, start in counters.items()}
        known = dict(zip(carried, state)) | counted
        return [known.get(at, argument) for at, argument in enumerate(arguments)]

    def state_of(items: Sequence[Item]) -> list[Value]:
        goes_on = _tensors(op.model.call(test, items)) if limit is None else []
        if limit is None and len(goes_on) != 1:
            raise ModelError("its condition must give one tensor")
        return [*goes_on, *_tensors([items[at] for at in carried]), *variables.carried()]

    skipped = int(limit is None)

    def step(trips: Size, state: list[Value]) -> tuple[list[Value], list[Value]]:
        return state_of(op.model.call(op["body_subgraph_index"], all_of(trips, state[skipped:]))), []

    state = state_of(arguments)
    last = ops.loop(limit, state, step, conditional=limit is None)[0] if state else []
    return all_of(0 if limit is None else maximum(limit, 0), last[skipped:])


def _producers(graph: Subgraph) -> dict[int, Operator]:
    return {number: operator for operator in graph.operators for number in operator.outputs}


def _size_of(item: Any) -> Size | None:
    is_index = isinstance(item, Value) and item.dtype in (I32, I64) and item.rank == 0
    return ops.read_size(item) if is_index else None


def _counts_from(body: Subgraph, at: int, first: Item) -> Size | None:
    """The first value of an operand to which the body adds 1."""
    operator = _producers(body).get(body.outputs[at])
    if operator is None or operator.kind != "ADD" or operator.options.get("fused_activation_function"):
        return None
    if len(operator.inputs) != 2 or operator.inputs[0] != body.inputs[at]:
        return None
    step = body.tensors[operator.inputs[1]].data
    return _size_of(first) if step is not None and step.shape == () and step == 1 else None


def _trip_count(test: Subgraph, firsts: dict[int, Size], arguments: Sequence[Item], changed: list[int]) -> Size | None:
    """For a condition that only asks whether counters are below fixed bounds."""
    if len(test.inputs) != len(arguments) or len(test.outputs) != 1:
        return None
    if any(operator.kind not in ("LESS", "LOGICAL_AND") or len(operator.inputs) != 2 for operator in test.operators):
        return None
    producers = _producers(test)
    places = {number: at for at, number in enumerate(test.inputs)}
    counts = []
    pending = list(test.outputs)
    for number in pending:
        operator = producers.pop(number, None)
        if operator is None:
            return None
        if operator.kind == "LOGICAL_AND":
            pending += operator.inputs
            continue
        counter, end = operator.inputs
        stored = test.tensors[end].data
        if stored is not None:
            bound = _size_of(ops.constant(stored))
        else:
            bound = _size_of(arguments[places[end]]) if end in places and places[end] not in changed else None
        if bound is None or places.get(counter) not in firsts:
            return None
        counts.append(bound - firsts[places[counter]])
    return reduce(minimum, counts) if counts else None


@converter("STABLEHLO_COMPOSITE", handles=True)
def composite(op: Operation, *arguments: Item) -> list[Item]:
    return op.model.call(op["decomposition_subgraph_index"], arguments)


@converter("CALL_ONCE")
def call_once(op: Operation) -> list[Item]:
    with op.model.variables.initialising():
        return op.model.call(op["init_subgraph_index"], [])


@converter("VAR_HANDLE")
def var_handle(op: Operation) -> Handle:
    parts = (op.get(name, None) for name in ("container", "shared_name"))
    return Handle("/".join(part.decode(errors="replace") for part in parts if part))


def _name_of(handle: Item) -> str:
    if not isinstance(handle, Handle):
        raise ModelError("its first input must be a variable's handle")
    return handle.name


@converter("READ_VARIABLE", handles=True)
def read_variable(op: Operation, handle: Item) -> Value:
    return op.model.variables.read(_name_of(handle), op.output)


@converter("ASSIGN_VARIABLE", handles=True)
def assign_variable(op: Operation, handle: Item, x: Item) -> list[Item]:
    op.model.variables.write(_name_of(handle), _tensors([x])[0], op.input(1))
    return []
