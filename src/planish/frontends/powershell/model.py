"""Turns the DAG of a script into a typed graph."""

from dataclasses import replace
from typing import Any

from planish import operators as ops
from planish.base.dtypes import DTYPES
from planish.base.errors import InputError, ModelError, NeedsValuesError, suggestion
from planish.base.origins import NO_ORIGINS
from planish.frontends.powershell.check import check
from planish.frontends.powershell.dag import Call, Dag, Input, Result, Tensor
from planish.frontends.powershell.parser import parse
from planish.frontends.powershell.script import Script
from planish.frontends.powershell.unroll import unroll
from planish.frontends.request import Frontend, Request
from planish.ir.declared import Declared
from planish.ir.graph import Graph, Value


def _operand_types(call: Call, operands: list[Any]) -> str:
    parts = []
    for tensor, value in zip(call.operands, operands):
        if isinstance(value, Value):
            name = value.name if value.name and not isinstance(tensor, Input) else tensor
            parts.append(f"{name} is {value.type}")
    return ", ".join(parts)


class PowerShellModel(Frontend):
    def __init__(self, data: bytes | str, name: str) -> None:
        self.name = name
        self.script = Script(data, name)
        self.tree = parse(self.script)
        check(self.script, self.tree)

    def dag(self, request: Request) -> Dag:
        """What the script computes, with the outputs that the request asks for."""
        dag = unroll(self.script, self.tree, request)
        if request.outputs:
            known = {name: Input(name) for name in dag.inputs} | dag.variables | dag.outputs
            for name in request.outputs:
                if name not in known:
                    raise InputError(f"{self.name} has no value '{name}'{suggestion(name, known)}")
            dag.outputs = {name: known[name] for name in request.outputs}
        return dag

    def untyped_inputs(self, request: Request) -> list[str]:
        """The inputs to which neither the script nor the request gives a type."""
        inputs = self.dag(request).inputs
        return [name for name, own in inputs.items() if not (own or name in request.types or name in request.weights)]

    def declared(self, request: Request) -> tuple[dict[str, Declared], dict[str, Declared | None]]:
        dag = self.dag(request)
        scalars = {name: Declared(DTYPES[own], ()) for name, own in dag.inputs.items() if own}
        types = scalars | dict(request.types)
        return {name: types[name] for name in dag.inputs if name not in request.weights}, dict.fromkeys(dag.outputs)

    def build(self, request: Request) -> Graph:
        return self.typed(self.dag(request), request)[0]

    def typed(self, dag: Dag, request: Request) -> tuple[Graph, dict[Tensor, Value]]:
        """The graph, and its value for each tensor of the DAG."""
        weights = {name: array for name, array in request.weights.items() if name not in dag.constants}
        types = {name: type for name, type in request.types.items() if name not in dag.constants}
        declared = {
            name: Declared(DTYPES[own], ()) if own and name not in types and name not in weights else None
            for name, own in dag.inputs.items()
        }
        missing = [name for name, own in declared.items() if not (own or name in types or name in weights)]
        if missing and all(name in declared for name in (*types, *weights)):
            raise InputError(
                f"{self.name}: no type is given for {', '.join(missing)}: give each one, "
                f"as in inputs={{'{missing[0]}': 'f32[1,T]'}} or --type '{missing[0]}=f32[1,T]', or make it a weight"
            )
        with ops.building(request.new_graph(self.name)) as graph:
            graph.provenance.texts[self.name] = self.script.text
            inputs = replace(request, weights=weights, types=types).add_inputs(declared)
            values: dict[Tensor, Value] = {Input(name): value for name, value in inputs.items()}
            for call in dag.calls:
                self._add(call, values)
            for name, tensor in dag.outputs.items():
                origins = frozenset([tensor.call]) if isinstance(tensor, Result) else NO_ORIGINS
                graph.add_output(name, values[tensor], origins)
        return graph, values

    def _add(self, call: Call, values: dict[Tensor, Value]) -> None:
        kind = call.command.name
        operands: list[Any] = [values[x] if isinstance(x, Tensor) else x for x in call.operands]
        name = call.variable or f"{kind}_{call.number}"
        with ops.source_operation(name, kind, call.scope, self.name, self.script.line(call.at)):
            try:
                results = call.command.apply(operands, call.attributes, call.results)
            except NeedsValuesError:
                raise
            except (ModelError, ValueError, IndexError, KeyError, TypeError, ArithmeticError) as error:
                # Converters trust what ONNX's checker vouches for, and a script has been through no such check.
                kind_of_error = ModelError
                reason = f"cannot take these arguments ({error})"
                if isinstance(error, ModelError):
                    kind_of_error = type(error)
                    reason = str(error)
                hint = _operand_types(call, operands) or call.command.usage()
                raise self.script.error(call.at, f"{kind}: {reason}", hint, kind_of_error) from None
        for position, value in enumerate(results):
            values[Result(call.number, position)] = value
            value.name = value.name or call.variable or ""
