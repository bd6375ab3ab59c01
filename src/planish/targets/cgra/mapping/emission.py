"""Turns a placed kernel into a configuration: routes its values, and writes the moves that carry them."""

from __future__ import annotations

from collections import defaultdict

from planish.targets.cgra.hardware.architecture import Architecture, MappingError, Place, port
from planish.targets.cgra.hardware.configuration import Configuration, Instruction, Preload
from planish.targets.cgra.hardware.fields import ConfigurationError
from planish.targets.cgra.hardware.opcodes import Action
from planish.targets.cgra.hardware.operands import Held
from planish.targets.cgra.lowering.dataflow import Operand, Use
from planish.targets.cgra.mapping.placed import PlacedKernel
from planish.targets.cgra.mapping.problem import Problem
from planish.targets.cgra.mapping.routing import Net, Point, Routes, Stay, route


def _check_placement(kernel: PlacedKernel, architecture: Architecture) -> None:
    """Says in the kernel's own terms what would otherwise surface as a failed route."""
    if not 1 <= kernel.ii <= architecture.max_ii:
        raise ConfigurationError(f"II must be from 1 to {architecture.max_ii}, not {kernel.ii}")
    names = [f"{node.action.opcode} on tile {p} at t={t}" for node, (p, t) in zip(kernel.graph.nodes, kernel.placement)]
    slots: dict[tuple[Place, int], int] = {}
    for n, (place, time) in enumerate(kernel.placement):
        if place not in architecture.tiles:
            raise ConfigurationError(f"{names[n]}: {architecture.name} has no such tile")
        first = slots.setdefault((place, time % kernel.ii), n)
        if first != n:
            raise ConfigurationError(f"{names[n]} needs the unit in the same cycle as {names[first]}")
    for source, target, distance in Problem.of(kernel.graph).edges:
        here, start = kernel.placement[source]
        there, end = kernel.placement[target]
        if end + distance * kernel.ii < start + architecture.delay(here, there):
            raise ConfigurationError(f"the result of {names[source]} cannot reach {names[target]} in time")


def _held(kernel: PlacedKernel) -> list[tuple[int, Held]]:
    nodes = enumerate(kernel.graph.nodes)
    return [(n, x) for n, node in nodes for x in dict.fromkeys(node.operands) if isinstance(x, Held)]


def routes_of(kernel: PlacedKernel, architecture: Architecture) -> Routes:
    """Raises a MappingError if the links or the registers do not suffice."""
    routes = route(Problem.of(kernel.graph), architecture, kernel.ii, kernel.placement, [n for n, _ in _held(kernel)])
    if routes.shortage:
        raise MappingError(f"the kernel cannot be routed on {architecture.name}: too few {routes.shortage}")
    return routes


def configure(kernel: PlacedKernel, architecture: Architecture) -> Configuration:
    """Routes a placed kernel, and writes the moves that carry its values."""
    _check_placement(kernel, architecture)
    graph = kernel.graph
    ii = kernel.ii
    routes = routes_of(kernel, architecture)
    registers = {key: f"${stay.register}" for key, stay in zip(_held(kernel), routes.held)}

    def arrival(n: int, point: Point) -> str:
        """The register or port from which the value of node n comes to a point."""
        feed = routes.nets[n].points[point]
        if isinstance(feed, Stay):
            return f"${feed.register}"
        here, _ = point
        sender, _ = feed or kernel.placement[n]
        return port(here, sender)

    def source(n: int, x: Operand) -> str:
        place, time = kernel.placement[n]
        if isinstance(x, Use):
            return arrival(x.node, (place, time + x.distance * ii))
        return registers[n, x] if isinstance(x, Held) else x

    instructions = []
    for n, (node, (place, time)) in enumerate(zip(graph.nodes, kernel.placement)):
        net = routes.nets.get(n, Net())
        sent: dict[Point | None, list[str]] = defaultdict(list)  # from each point; None is the node itself
        for stay in net.stays:
            sent[stay.source].append(f"${stay.register}")
        for (there, _), feed in net.points.items():
            if not isinstance(feed, Stay):
                sent[feed].append(port(feed[0] if feed else place, there))
        sources = tuple(source(n, x) for x in node.operands)
        instructions.append(Instruction(place, time, node.action, sources, tuple(sent[None])))
        move = Action("DATA_MOV", node.action.result_type or node.action.type)
        instructions += [Instruction(*at, move, (arrival(n, at),), tuple(to)) for at, to in sent.items() if at]
    preloads = tuple(Preload(kernel.placement[n][0], register, x) for (n, x), register in registers.items())
    return Configuration(ii, graph.loops, graph.launches, tuple(instructions), preloads, graph.shared, graph.limits)
