"""Writes a placed kernel as a neura.kernel: each op with its tile and cycle, and each operand with its route."""

from collections.abc import Mapping, Sequence

from planish.base.dtypes import I64, DType
from planish.ir.imperative.routines import Buffer
from planish.targets.cgra.hardware.architecture import Place
from planish.targets.cgra.hardware.opcodes import Action
from planish.targets.cgra.hardware.operands import Held, immediate_value
from planish.targets.cgra.lowering.dataflow import Use
from planish.targets.cgra.mapping.emission import routes_of
from planish.targets.cgra.mapping.mapped import MappedTask
from planish.targets.cgra.mapping.placed import PlacedKernel
from planish.targets.cgra.mapping.problem import Problem
from planish.targets.cgra.mapping.routing import Point, Stay
from planish.targets.cgra.taskflow.spelling import (
    Names,
    dictionary,
    group,
    indented,
    is_unsigned,
    memref_type,
    number,
    scalar_type,
    string,
)


def _i32(value: int) -> str:
    return f"{value} : i32"


def _array(values: Sequence[int]) -> str:
    return f"array<i64: {', '.join(map(str, values))}>" if values else "array<i64>"


def _data(dtype: DType | None) -> str:
    return f"!neura.data<{scalar_type(dtype)}, i1>" if dtype else "()"


def _name_and_attributes(action: Action) -> tuple[str, dict[str, str]]:
    name = action.opcode.lower()
    attributes = {}
    if name.startswith(("icmp_", "fcmp_")):
        name, relation = name.split("_")
        if action.type.is_float:
            relation = ("u" if relation == "ne" else "o") + relation
        elif relation.startswith("l"):
            relation = ("u" if is_unsigned(action.type) else "s") + relation
        attributes["cmpType"] = string(relation)
    elif action.type.numpy.kind == "u":
        attributes["planish.unsigned"] = "true"
    if action.buffer:
        attributes |= {"planish.offset": str(action.offset), "planish.strides": _array(action.strides)}
    if action.period:
        attributes["planish.period"] = str(action.period)
    return name, attributes


class _Kernel:
    def __init__(self, task: MappedTask, kernel: PlacedKernel, names: Names) -> None:
        self.kernel = kernel
        self.array = task.architecture
        self.names = names
        self.routes = routes_of(kernel, self.array)
        self.link_ids = {link: n for n, link in enumerate(sorted(self.array.links))}
        self.inputs: list[str] = []
        """The names of the buffers that it has used so far."""
        self.results: dict[int, str] = {}
        self.lines: list[str] = []
        self.carrying: list[tuple[Use, str, list[str]]] = []
        """For each value from an earlier iteration: its placeholder, and its route."""

    def _location(self, resource: str, id: int, time: int, **more: int) -> str:
        laps, slot = divmod(time, self.kernel.ii)
        numbers = {"id": id, "time_step": time, "index_per_ii": slot, "invalid_iterations": laps} | more
        return dictionary({key: _i32(value) for key, value in numbers.items()} | {"resource": string(resource)})

    def _tile_id(self, place: Place) -> int:
        return place[1] * self.array.columns + place[0]

    def _route(self, source: int, goal: Point) -> list[str]:
        """The links and registers through which a node's result comes to a point, found from there backwards."""
        registers = max(tile.registers for tile in self.array.tiles.values())
        found = []
        point: Point | None = goal
        while point is not None:
            place, time = point
            feed = self.routes.nets[source].points[point]
            if isinstance(feed, Stay):
                id = self._tile_id(place) * registers + feed.register
                for cycle in reversed(range(feed.written, time)):
                    found.append(self._location("register", id, cycle, per_tile_register_id=feed.register))
                point = feed.source
            else:
                sender, sent = feed or self.kernel.placement[source]
                found.append(self._location("link", self.link_ids[sender, place], sent))
                point = feed
        return found[::-1]

    def _op(
        self, name: str, operands: Mapping[str, DType], result: DType | None, locations: list[str], **attributes: str
    ) -> str:
        """Writes an op in the generic form, and gives its result."""
        value = self.names("v") if result else ""
        attributes["dfg_id"] = _i32(len(self.lines))
        if locations:
            attributes["mapping_locs"] = f"[{', '.join(locations)}]"
        text = f'"neura.{name}"({", ".join(operands)}) {dictionary(attributes)}'
        text += f" : ({', '.join(map(_data, operands.values()))}) -> {_data(result)}"
        self.lines.append(f"{value} = {text}" if result else text)
        return value

    def _input(self, buffer: str) -> str:
        if buffer not in self.inputs:
            self.inputs.append(buffer)
        return string(f"%input{self.inputs.index(buffer)}")

    def _routed(self, use: Use, dtype: DType, user: int) -> str:
        place, time = self.kernel.placement[user]
        route = self._route(use.node, (place, time + use.distance * self.kernel.ii))
        if not use.distance:
            return self._op("data_mov", {self.results[use.node]: dtype}, dtype, route)
        placeholder = self._op("reserve", {}, dtype, [])
        self.carrying.append((use, placeholder, route))
        return placeholder

    def _folded(self, operand: Held | str, dtype: DType) -> str:
        """An operand that needs no route, as an attribute."""
        if isinstance(operand, Held):
            held = {"hold": self._input(operand.buffer), "offset": str(operand.offset)}
            return dictionary(held | {"strides": _array(operand.strides)})
        if operand.startswith("#"):
            return number(immediate_value(operand, dtype), dtype)
        return string(f"%counter{operand[1:]}")

    def _node(self, n: int) -> None:
        node = self.kernel.graph.nodes[n]
        action = node.action
        name, attributes = _name_and_attributes(action)
        routed = {}
        folded: list[str | None] = []
        for operand, dtype in zip(node.operands, action.operand_types):
            if isinstance(operand, Use):
                routed[self._routed(operand, dtype, n)] = dtype
            folded.append(None if isinstance(operand, Use) else self._folded(operand, dtype))
        if action.buffer:
            folded.insert(action.is_store, self._input(action.buffer))
        keys = ["lhs_value", "rhs_value", *(f"operand_{k}_value" for k in range(2, len(folded)))]
        attributes |= {key: text for key, text in zip(keys, folded) if text is not None}
        (x, y), time = self.kernel.placement[n]
        location = self._location("tile", self._tile_id((x, y)), time, x=x, y=y)
        self.results[n] = self._op(name, routed, action.result_type, [location], **attributes)

    def write(self) -> None:
        nodes = self.kernel.graph.nodes
        for n in sorted(range(len(nodes)), key=lambda n: self.kernel.placement[n][1]):
            self._node(n)
        for use, placeholder, route in self.carrying:
            dtype = nodes[use.node].action.result_type or I64
            self._op("ctrl_mov", {self.results[use.node]: dtype, placeholder: dtype}, None, route)


def kernel_lines(task: MappedTask, kernel: PlacedKernel, memory: Mapping[Buffer, str], names: Names) -> list[str]:
    """`memory` has the name of each buffer inside the task."""
    writer = _Kernel(task, kernel, names)
    writer.write()
    array = task.architecture
    graph = kernel.graph
    problem = Problem.of(graph)
    sizes = {"x_tiles": array.columns, "y_tiles": array.rows}
    bounds = {"compiled_ii": kernel.ii, "rec_mii": problem.rec_mii, "res_mii": problem.res_mii(array)[0]}
    info = {key: _i32(value) for key, value in (sizes | bounds).items()}
    info |= {"mapping_mode": string(task.summary["mode"]), "mapping_strategy": string(task.strategy)}
    controller = {"loops": _array(graph.loops), "launches": str(graph.launches), "shared": str(graph.shared)}
    if graph.limits:
        limits = ({"loop": str(x.loop), "offset": str(x.offset), "strides": _array(x.strides)} for x in graph.limits)
        controller["limits"] = f"[{', '.join(map(dictionary, limits))}]"
    attributes = {
        "accelerator": string("neura"),
        "mapping_info": dictionary(info),
        "planish.controller": dictionary(controller),
    }
    buffers = [task.buffers[name] for name in writer.inputs]
    inputs = group("inputs", [memory[buffer] for buffer in buffers], list(map(memref_type, buffers)))
    arguments = ", ".join(f"{names('input')}: {memref_type(buffer)}" for buffer in buffers)
    return [
        f"neura.kernel{inputs} attributes {dictionary(attributes)} {{",
        f"^bb0({arguments}):",
        *indented([*writer.lines, "neura.yield"]),
        "}",
    ]
