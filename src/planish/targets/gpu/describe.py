"""A command graph as the report shows it."""

from collections.abc import Iterator
from typing import Any

from planish.report.records import LaunchRecord, section
from planish.targets.gpu import commands
from planish.targets.gpu.assemble import Node
from planish.targets.gpu.commands import Command, CommandGraph


def launch_records(graph: CommandGraph, nodes: list[Node], language: str) -> list[LaunchRecord]:
    records = []
    for node in nodes:
        shader = graph.kernels[node.kernel]
        dispatch = "indirect" if node.is_gated else "direct"
        geometry = {"workgroups": str(node.groups), "threads": str(shader.threads), "dispatch": dispatch}
        records.append(LaunchRecord(node.launch, node.kind, shader.name, geometry, shader.code, language, node.access))
    return records


def report_sections(graph: CommandGraph, nodes: list[Node]) -> dict[str, Any]:
    transfers = [("upload", port.name, "each call") for port in graph.inputs]
    if graph.constants:
        transfers.append(("upload", "the weights", "the first call"))
    for c in commands.all_commands(graph.commands):
        if isinstance(c, commands.Read):
            transfers.append(("read-back", f"the size {c.symbol}", "each call"))
        elif isinstance(c, commands.Repeat) and c.flag is not None:
            when = "each chunk of iterations but the last" if c.gated else "each iteration"
            transfers.append(("read-back", f"the predicate of the loop over {c.iteration}", when))
    transfers += [("read-back", port.name, "each call") for port in graph.outputs]
    return {
        "commands": [{"launch": n.launch.id, "reads": n.reads, "writes": n.writes} for n in nodes],
        "transfers": [dict(zip(("kind", "what", "when"), transfer)) for transfer in transfers],
        "sections": [
            section("Command graph", format_commands(graph, nodes)),
            section("Transfers, which belong to no operation", "\n".join("{} {}: {}".format(*t) for t in transfers)),
        ],
    }


def format_commands(graph: CommandGraph, nodes: list[Node]) -> str:
    def block(head: str, body: list[Command]) -> Iterator[str]:
        inside = [f"  {line}" for line in lines(body)]
        if inside:
            yield from (head, *inside)

    def lines(body: list[Command]) -> Iterator[str]:
        for c in body:
            if isinstance(c, commands.Compute):
                node = nodes[c.id]
                shader = graph.kernels[c.kernel]
                geometry = f"{node.groups} x {shader.threads}"
                if node.is_gated:
                    geometry = f"indirect {geometry}"
                yield f"{c.id}: {', '.join(node.writes)} = {shader.name}({', '.join(node.reads)}) [{geometry}]"
            elif isinstance(c, commands.Read):
                yield f"read back {c.symbol}"
            elif isinstance(c, commands.Choose):
                yield from block("if the host's sizes say so:", c.bodies[0])
                yield from block("otherwise:", c.bodies[1])
            elif isinstance(c, commands.Branch):
                yield from block(f"{c.id}: gate on {nodes[c.id].reads[0]}:", c.bodies[0])
                yield from block(f"{c.id}: gate on not {nodes[c.id].reads[0]}:", c.bodies[1])
            elif isinstance(c, commands.Repeat):
                head = f"{c.id}: gate on {nodes[c.id].reads[0]}, " if c.gated else ""
                yield from block(f"{head}for each {c.iteration}:", c.body)
                yield from block(f"{c.id}: gate on having stopped an odd number of iterations early:", c.settle)

    return "\n".join(lines(graph.commands))
