"""The partition report of a script: its nodes, what CSE removed, and the kernels that they form."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import product, zip_longest
from typing import Any

from planish import operators as ops
from planish.base.dtypes import BOOL, F32, I64, DType
from planish.base.errors import PlanishError
from planish.frontends.powershell.dag import Call, Dag, Result, Tensor, spell
from planish.frontends.powershell.model import PowerShellModel
from planish.frontends.powershell.signatures import flag_for
from planish.frontends.request import Request
from planish.ir.graph import Graph, Kind
from planish.ir.types import TensorType

# What a trial on small tensors cannot tell, since these fit only some shapes.
_VIEWS = "Concat Constant ConstantOfShape Expand Flatten Pad Reshape Shape Slice Split Squeeze Tile Transpose Unsqueeze"


def partition_report(
    model: PowerShellModel, request: Request, fusion: str, compiled: Mapping[str, Any] | None = None
) -> str:
    """`compiled` is the report of the compiled script. Without it, the partitions come from the source alone."""
    dag = model.dag(request)
    shapes: dict[Tensor, TensorType] = {}
    if compiled:
        _, values = model.typed(dag, request)
        shapes = {tensor: value.type for tensor, value in values.items()}
    nodes = _Nodes(dag)
    lines = [f"{model.name}: {len(dag.calls)} operations", ""]
    lines += _table([nodes.row(call, shapes, model.script.line(call.at)) for call in dag.calls])
    lines += ["", f"CSE removed {len(nodes.copies)}"]
    lines += [f"  {nodes.title(copy)} repeats {nodes.title(first)}" for copy, first in nodes.copies.items()]
    if unused := len(dag.calls) - len(nodes.copies) - len(nodes.live):
        lines.append(f"Unused, and so removed: {unused}")
    if compiled:
        groups = [sorted(launch["operations"]) for launch in compiled["launches"]]
        if fusion != "full":
            groups.sort()
    elif fusion == "full":
        lines += ["", "Full fusion depends on shapes: give --type NAME=TYPE for each input, or try --fusion runs."]
        return "\n".join(lines)
    else:
        groups = nodes.partitions(fusion)
    launches = "launch" if len(groups) == 1 else "launches"
    lines += ["", f"{len(nodes.live)} ops -> {len(groups)} kernel {launches}"]
    lines.append(" ".join(map(_bracketed, groups)))
    for group, following in zip_longest(groups, groups[1:]):
        label = "FUSE " if len(group) > 1 else "ALONE"
        chain = " -> ".join(map(nodes.title, group)) or "a copy"
        lines.append(f"{label} {chain}")
        if group and fusion == "runs":
            lines.append(f"        ends: {nodes.why_run_ends(group[-1], following[0] if following else None)}")
    if compiled and compiled.get("traffic"):
        traffic = compiled["traffic"]
        amount = traffic["formula"] if traffic["intermediate_bytes"] is None else f"{traffic['intermediate_bytes']:,}"
        lines += ["", f"Intermediate bytes, written and read: {amount}"]
    return "\n".join(lines)


class _Nodes:
    """The calls after CSE, which keeps the first copy and does not renumber."""

    def __init__(self, dag: Dag) -> None:
        self.calls: list[Call] = []
        self.copies: dict[int, int] = {}
        first: dict[str, int] = {}
        for call in dag.calls:
            self.calls.append(replace(call, operands=tuple(map(self._kept, call.operands))))
            key = repr((call.command.name, self.calls[-1].operands, sorted(call.attributes.items()), call.results))
            is_random = any(attribute.name == "seed" for attribute in call.command.attributes)
            if first.setdefault(key, call.number) != call.number and not is_random:
                self.copies[call.number] = first[key]
        self.consumers = Counter(x.call for x in map(self._kept, dag.outputs.values()) if isinstance(x, Result))
        for call in reversed(self.calls):
            if self.consumers[call.number]:
                self.consumers.update(x.call for x in call.operands if isinstance(x, Result))
        self.live = [call.number for call in self.calls if self.consumers[call.number]]

    def _kept(self, x: Any) -> Any:
        return Result(self.copies.get(x.call, x.call), x.position) if isinstance(x, Result) else x

    def title(self, number: int) -> str:
        return f"%{number}:{self.calls[number].command.name}"

    def row(self, call: Call, shapes: Mapping[Tensor, TensorType], line: int) -> list[str]:
        operands = map(spell, self.calls[call.number].operands)
        flags = (f"{flag_for(name)} {_attribute(value)}" for name, value in call.attributes.items())
        cells = [" ".join([f"%{call.number} =", call.command.name, *operands, *flags])]
        if shapes:
            cells.append(str(shapes[Result(call.number)]))
        if call.number in self.copies:
            cells.append(f"= %{self.copies[call.number]}")
        else:
            cells.append(_consumers(self.consumers[call.number]))
        path = [*call.scope, f"${call.variable}"] if call.variable else call.scope
        return [*cells, f"line {line}", "/".join(path)]

    def why_run_ends(self, last: int, following: int | None) -> str:
        if _kind(self.calls[last]) not in (Kind.POINTWISE, Kind.VIEW):
            return f"{self.title(last)} is not pointwise, and stands alone"
        if self.consumers[last] != 1:
            return f"{self.title(last)} has {_consumers(self.consumers[last])}"
        if following is None:
            return "it is the last operation"
        if _kind(self.calls[following]) not in (Kind.POINTWISE, Kind.VIEW):
            return f"the next operation, {self.title(following)}, is not pointwise"
        return "what follows it needs no kernel of its own"

    def partitions(self, fusion: str) -> list[list[int]]:
        """The calls of each kernel, for the kinds of fusion that do not depend on shapes. Views need no kernel."""
        kinds = {number: _kind(self.calls[number]) for number in self.live}

        def continues(before: int, number: int) -> bool:
            return {kinds[before], kinds[number]} <= {Kind.POINTWISE, Kind.VIEW} and self.consumers[before] == 1

        runs: list[list[int]] = []
        for number in self.live:
            if fusion == "runs" and runs and continues(runs[-1][-1], number):
                runs[-1].append(number)
            else:
                runs.append([number])
        kernels = [[number for number in run if kinds[number] is not Kind.VIEW] for run in runs]
        return [kernel for kernel in kernels if kernel]


def _kind(call: Call) -> Kind | None:
    """Whether a call is a view or pointwise, found by building it on small tensors."""
    name = call.command.name
    if name in _VIEWS.split() or (name == "Gather" and isinstance(call.operands[1], int)):
        return Kind.VIEW
    formal = call.command.operands
    for dtype, others in product((F32, I64, BOOL), ((4, 4, 4), (4,), ())):
        with ops.building(Graph()) as graph, suppress(PlanishError, ValueError, IndexError, KeyError, TypeError):
            operands = list(call.operands)
            for i, x in enumerate(operands):
                if isinstance(x, Tensor):
                    allowed = formal[min(i, len(formal) - 1)].types
                    shape = others if graph.inputs else (4, 4, 4)
                    operands[i] = graph.add_input("", TensorType(_trial_type(allowed, dtype), shape))
            graph.add_output("", call.command.apply(operands, call.attributes, call.results)[0])
            kinds = {node.op.kind for node in graph.nodes()} - {Kind.SOURCE, Kind.VIEW}
            if not kinds:
                return Kind.VIEW
            return Kind.POINTWISE if kinds == {Kind.POINTWISE} else None
    return None


def _trial_type(allowed: tuple[str, ...], preferred: DType) -> DType:
    if allowed == ("tensor(bool)",):
        return BOOL
    return preferred if "tensor(float)" in allowed else I64


def _attribute(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _consumers(count: int) -> str:
    return "1 consumer" if count == 1 else f"{count} consumers"


def _bracketed(group: list[int]) -> str:
    is_range = len(group) > 3 and group[-1] - group[0] == len(group) - 1
    return f"[{group[0]}..{group[-1]}]" if is_range else f"[{' '.join(map(str, group))}]"


def _table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
