"""Finds which outputs each launch works for, so that a call that asks for only some of them can skip the rest."""

from collections import defaultdict
from itertools import chain

from planish.ir import host
from planish.ir.tensors import Tensor


def outputs_served(program: host.HostProgram) -> dict[int, int]:
    """By the id of each launch that not all outputs need, a mask with a bit for each output that does.

    Whatever the host reads, such as a size or a condition, counts as needed by all.
    """
    everything = (1 << len(program.outputs)) - 1
    needed: dict[Tensor | host.Launch, int] = defaultdict(int)
    for position, tensor in enumerate(program.outputs):
        needed[tensor] |= 1 << position
    edges: list[tuple[Tensor | host.Launch, Tensor | host.Launch]] = []  # what is made, and what it is made from
    for step in chain.from_iterable(map(host.nested_steps, program.steps)):
        match step:
            case host.Launch():
                edges += [(step, tensor) for tensor in step.group.reads()]
                edges += [(tensor, step) for tensor in step.group.writes()]
            case host.View():  # either may be the one that is written
                edges += [(step.base, step.tensor), (step.tensor, step.base)]
            case host.Copy():
                edges.append((step.target, step.source))
            case host.ReadScalar():
                needed[step.source] = everything
            case host.While() if step.flag:
                needed[step.flag] = everything
    is_settled = False
    while not is_settled:  # one sweep from the end does all but loops and views
        is_settled = True
        for result, source in reversed(edges):
            if needed[result] & ~needed[source]:
                needed[source] |= needed[result]
                is_settled = False
    return {launch.id: needed[launch] for launch in program.launches if needed[launch] != everything}
