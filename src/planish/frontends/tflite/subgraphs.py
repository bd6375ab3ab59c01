"""Walks a subgraph's operators, and gives each to its converter."""

import inspect
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

from planish import operators as ops
from planish.base.errors import ModelError, NeedsValuesError, UnsupportedError
from planish.base.origins import Origins
from planish.frontends.tflite import converters  # noqa: F401  (fills the registry)
from planish.frontends.tflite.registry import CONVERTERS, TAKES_HANDLES, FirstItemError, Item, Operation
from planish.frontends.tflite.structure import Model, Operator, Subgraph
from planish.frontends.tflite.variables import Variables
from planish.ir.graph import Value

_DEEPEST = 32
_MOST_CALLS = 64  # for each operator in the file. Subgraphs that call others twice would else take for ever
_HAS_EFFECTS = {"CALL_ONCE", "ASSIGN_VARIABLE", "IF", "WHILE", "STABLEHLO_COMPOSITE"}


def needed(graph: Subgraph, outputs: Iterable[int]) -> list[Operator]:
    """The operators that these tensors depend on, and those that may change a variable."""
    wanted = set(outputs)
    found = []
    for operator in reversed(graph.operators):
        has_state = any(graph.tensors[number].is_variable for number in operator.inputs if number >= 0)
        if has_state or operator.kind in _HAS_EFFECTS or not wanted.isdisjoint(operator.outputs):
            found.append(operator)
            wanted.update(operator.inputs)
    return found[::-1]


def check_supported(model: Model, graph: Subgraph, outputs: Iterable[int]) -> None:
    """One error names every operator that is missing, in this subgraph and in those that it calls."""
    missing: Counter[str] = Counter()
    seen = set()
    pending = needed(graph, outputs)
    for operator in pending:
        if operator.kind not in CONVERTERS:
            missing[operator.kind] += 1
        for name, number in operator.options.items():
            if name.endswith("subgraph_index") and number not in seen and 0 <= number < len(model.subgraphs):
                seen.add(number)
                pending += needed(model.subgraphs[number], model.subgraphs[number].outputs)
    if missing:
        listed = ", ".join(kind if count == 1 else f"{kind} x{count}" for kind, count in sorted(missing.items()))
        raise UnsupportedError(f"these operators are not supported: {listed}")


@cache
def _arity(kind: str) -> tuple[int, int | None, frozenset[int]]:
    """The least and most inputs of a converter, and the positions of those among the least that may be left out."""
    parameters = list(inspect.signature(CONVERTERS[kind]).parameters.values())[1:]
    named = [each for each in parameters if each.kind is not each.VAR_POSITIONAL]
    least = sum(each.default is each.empty for each in named)
    optional = frozenset(at for at, each in enumerate(parameters) if "None" in str(each.annotation))
    return least, len(named) if named == parameters else None, optional


def _check_inputs(operator: Operator) -> None:
    least, most, optional = _arity(operator.kind)
    count = len(operator.inputs)
    if count < least or (most is not None and count > most):
        raise ModelError(f"it cannot take {count} inputs")
    for at, number in enumerate(operator.inputs):
        if number < 0 and (at if most is not None else min(at, least)) not in optional:
            raise ModelError(f"its input {at} is missing")
    if operator.options.get("has_unknown_fields"):
        raise UnsupportedError("it has an option that is newer than the installed package `tflite`")


def _place(name: str) -> tuple[str, tuple[str, ...]]:
    """A name and a scope for an operator. The converter names its result after all that it fused, as a/b;a/c."""
    first = name.partition(";")[0]
    return first, tuple(filter(None, first.split("/")[:-1]))


class Walker:
    """Builds subgraphs into the current graph."""

    def __init__(self, model: Model, variables: Variables) -> None:
        self.model = model
        self.variables = variables
        self.origins: dict[Item, Origins] = {}
        self._depth = 0
        self._calls_left = _MOST_CALLS * sum(len(graph.operators) + 1 for graph in model.subgraphs)

    def subgraph(self, number: int) -> Subgraph:
        if not 0 <= number < len(self.model.subgraphs):
            raise ModelError(f"it calls the subgraph {number}, but the model has {len(self.model.subgraphs)}")
        return self.model.subgraphs[number]

    def call(self, number: int, arguments: Sequence[Item]) -> list[Item]:
        graph = self.subgraph(number)
        if len(arguments) != len(graph.inputs):
            raise ModelError(f"the subgraph '{graph.name}' takes {len(graph.inputs)} inputs, not {len(arguments)}")
        self._depth += 1
        try:
            return self.run(graph, dict(zip(graph.inputs, arguments)), graph.outputs)
        finally:
            self._depth -= 1

    def run(self, graph: Subgraph, given: dict[int, Item], outputs: Sequence[int]) -> list[Item]:
        """The values of the tensors `outputs`, from those that are given."""
        self._calls_left -= len(graph.operators) + 1
        if self._depth > _DEEPEST or self._calls_left < 0:
            raise UnsupportedError("its subgraphs call each other too deeply or too often")
        values = dict(given)
        for operator in needed(graph, outputs):
            name, scope = _place(graph.tensors[operator.outputs[0]].name if operator.outputs else "")
            with ops.source_operation(name or operator.kind.lower(), operator.kind, scope) as origins:
                try:
                    results = self._convert(graph, operator, values)
                except (NeedsValuesError, FirstItemError):
                    raise
                except ModelError as error:
                    raise type(error)(f"{operator.kind} '{name}': {error}") from None
            values.update(zip(operator.outputs, results))
            self.origins.update(dict.fromkeys(results, origins))
        return [self._value(graph, number, values) for number in outputs]

    def _variable(self, graph: Subgraph, number: int) -> str:
        """Tensors may share a name, or have none."""
        return f"state_{self.model.subgraphs.index(graph)}_{number}"

    def _value(self, graph: Subgraph, number: int, values: dict[int, Item]) -> Item:
        tensor = graph.tensors[number]
        if number in values:
            return values[number]
        if tensor.is_variable:
            return self.variables.read(self._variable(graph, number), tensor)
        if tensor.data is not None:
            found = ops.constant(tensor.data)
            found.name = found.name or tensor.name
            return found
        dtype = tensor.dtype
        if 0 in tensor.shape:
            return ops.full(tensor.shape, 0, dtype)
        raise ModelError(f"the tensor '{tensor.name}' is read, but nothing gives it a value")

    def _convert(self, graph: Subgraph, operator: Operator, values: dict[int, Item]) -> list[Item]:
        _check_inputs(operator)
        operands = [None if number < 0 else self._value(graph, number, values) for number in operator.inputs]
        if operator.kind not in TAKES_HANDLES and not all(isinstance(x, Value | None) for x in operands):
            raise ModelError("a variable's handle or an empty list stands where a tensor must")
        inputs = [None if number < 0 else graph.tensors[number] for number in operator.inputs]
        outputs = [graph.tensors[number] for number in operator.outputs]
        operation = Operation(operator.kind, operator.options, inputs, outputs, self)
        found = CONVERTERS[operator.kind](operation, *operands)
        results = found if isinstance(found, list) else [found]
        if len(results) != len(outputs):
            raise ModelError(f"it gives {len(results)} results, but the file lists {len(outputs)}")
        for result, tensor in zip(results, outputs):
            if isinstance(result, Value) and tensor.type_name != "VARIANT" and result.dtype is not tensor.dtype:
                raise operation.unsupported_types()
        for at, value in operation.updates.items():
            if operation.input(at).is_variable:
                self.variables.write(self._variable(graph, operator.inputs[at]), value, operation.input(at))
        return results
