"""Runs the graph IR with NumPy."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from planish.base.dtypes import Array
from planish.base.errors import InputError, VerificationError
from planish.base.origins import Provenance
from planish.ir.checks import refusal
from planish.ir.graph import Graph, Kind, Node, Op, Value
from planish.ir.loops import Repeat
from planish.ir.requirements import Requirement
from planish.ir.tensors import Tensor
from planish.ir.types import TensorType
from planish.operators import building
from planish.operators.primitives.control import If, Loop, ReadSize
from planish.symbolic import Size, Symbol, evaluate, substitute, symbols_of

Bindings = dict[Symbol, int]
Observer = Callable[[Value, Array], None]


def interpret(graph: Graph, inputs: Sequence[Array], symbols: Bindings, observe: Observer | None = None) -> list[Array]:
    """`symbols` holds the sizes of the inputs, and gains those that are bound on the way."""
    values = dict(zip(graph.inputs, inputs, strict=True))
    if observe:
        for value, array in values.items():
            observe(value, array)
    nodes = graph.nodes()
    uses = Counter([value for node in nodes for value in node.inputs] + graph.outputs)
    for symbol in graph.binders:
        symbols.pop(symbol, None)
    waiting = check_requirements(graph.provenance, list(graph.requirements), symbols)
    for node in nodes:
        try:
            for value in node.outputs:
                _expect_room(value.type, symbols)
            with np.errstate(all="ignore"):
                results = _run(node, [values[value] for value in node.inputs], symbols, observe)
        except IndexError as error:
            raise InputError(f"{graph.provenance.describe(node.origins)}: {error}") from None
        except MemoryError:
            raise InputError(f"{graph.provenance.describe(node.origins)}: its result does not fit in memory") from None
        if node.op.binds:
            waiting = check_requirements(graph.provenance, waiting, symbols)
        for value, array in zip(node.outputs, results, strict=True):
            if (array.dtype, array.shape) != (value.dtype.numpy, shape_at(value.shape, symbols)):
                raise VerificationError(f"{node.op} gave {array.dtype}{list(array.shape)} for {value.type}")
            values[value] = array
            if observe:
                observe(value, array)
        for value in node.inputs:
            uses[value] -= 1
            if not uses[value]:
                del values[value]
    return [values[value] for value in graph.outputs]


def check_requirements(provenance: Provenance, requirements: list[Requirement], symbols: Bindings) -> list[Requirement]:
    """Checks those whose symbols have values, and returns the rest."""
    for check in requirements:
        if check.symbols <= symbols.keys() and evaluate(check.condition, symbols) < 0:
            place = provenance.describe(check.origins)
            broadcasting = check.origins if check.is_broadcast else None
            raise refusal(place, check.message, shape_at(check.shown, symbols), broadcasting)
    return [check for check in requirements if not check.symbols <= symbols.keys()]


def _expect_room(type: TensorType, symbols: Bindings) -> None:
    """NumPy makes a broadcast of any size, and then takes for ever over it."""
    if symbols_of(*type.shape) <= symbols.keys():
        try:
            np.empty(shape_at(type.shape, symbols), type.dtype.numpy)
        except ValueError:
            raise MemoryError from None


def shape_at(shape: Sequence[Size], symbols: Bindings) -> tuple[int, ...]:
    return tuple(evaluate(extent, symbols) for extent in shape)


def _run(node: Node, operands: list[Array], symbols: Bindings, observe: Observer | None) -> list[Array]:
    op = node.op
    if isinstance(op, ReadSize):
        symbols[op.symbol] = int(operands[0])
        return []
    if isinstance(op, If):
        taken = op.branches[0] if evaluate(op.condition, symbols) != 0 else op.branches[1]
        results = interpret(taken, operands, symbols, observe)
        bind_sizes(op.binds, node.outputs, results, symbols)
        return results
    if isinstance(op, Loop):
        return iterate(op, operands, symbols, partial(interpret, op.body, symbols=symbols, observe=observe))
    shape = shape_at(node.output.shape, symbols)
    if 0 in shape:
        return [np.zeros(shape, node.output.dtype.numpy)]
    if op.symbols():
        op = op.map_sizes(lambda size: substitute(size, symbols))
    return [_expanded(op, node, operands) if op.kind is Kind.COMPOSITE else np.asarray(op.evaluate(*operands))]


def _expanded(op: Op, node: Node, operands: list[Array]) -> Array:
    with building(Graph()) as graph:
        inputs = [graph.add_input("", TensorType(x.dtype, array.shape)) for x, array in zip(node.inputs, operands)]
        graph.add_output("", op.expand(*inputs))
    return interpret(graph, operands, {})[0]


def bind_sizes(
    fresh: Sequence[Symbol], values: Sequence[Value | Tensor], arrays: Sequence[Array], symbols: Bindings
) -> None:
    """Gives each `fresh` symbol in the shapes of `values` the extent that the arrays have there."""
    for value, array in zip(values, arrays):
        for extent, number in zip(value.type.shape, array.shape):
            if isinstance(extent, Symbol) and extent in fresh:
                symbols[extent] = number


def iterate(
    op: Loop | Repeat, operands: list[Array], symbols: Bindings, body: Callable[[list[Array]], list[Array]]
) -> list[Array]:
    """Runs a loop, and gives its last state and then its stacked items."""
    state = operands[: op.carried]
    captured = operands[op.carried :]
    items: list[list[Array]] = []
    limit = evaluate(op.limit, symbols)
    bind_sizes(op.binds, op.body.inputs, state, symbols)
    while len(items) < limit and (not op.conditional or state[0]):
        symbols[op.iteration] = len(items)
        results = body(state + captured)
        state = results[: op.carried]
        items.append(results[op.carried :])
        bind_sizes(op.binds, op.body.inputs, state, symbols)
    if op.conditional and isinstance(op.trips, Symbol):
        symbols[op.trips] = len(items)
    stacked: Sequence[Value | Tensor] = op.body.outputs[op.carried :]
    stacks = []
    for position, item in enumerate(stacked):
        stack = np.array([row[position] for row in items], item.type.dtype.numpy)
        stacks.append(stack.reshape(len(items), *shape_at(item.type.shape, symbols)))
    return state + stacks
