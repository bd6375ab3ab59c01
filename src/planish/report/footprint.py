"""The memory that a program takes: its weights, its code, and all that it works in."""

from collections.abc import Iterator, Sequence

from planish.ir import host
from planish.symbolic import Size

Footprint = dict[str, int | None]


def planned_footprint(program: host.HostProgram | None, code_bytes: int) -> Footprint:
    """What follows from the host program alone. A target that packs weights or needs scratch memory knows better."""
    if program is None:
        return {"weight_bytes": None, "code_bytes": code_bytes, "arena_bytes": None}
    read = (tensor.constant for launch in program.launches for tensor in launch.group.reads())
    constants = {id(array): array.nbytes for array in read if array is not None}
    slots: dict[int, list[Size]] = {}
    for step in _allocations(program.steps):
        slots.setdefault(step.slot, []).append(step.bytes)
    ports = [[tensor.type.bytes] for tensor in (*program.inputs, *program.provided)]
    return {
        "weight_bytes": sum(constants.values()),
        "code_bytes": code_bytes,
        "arena_bytes": _sum_of_largest([*slots.values(), *ports]),
    }


def _sum_of_largest(choices: Sequence[Sequence[Size]]) -> int | None:
    numbers = [[size for size in sizes if isinstance(size, int)] for sizes in choices]
    is_known = all(len(found) == len(sizes) for found, sizes in zip(numbers, choices))
    return sum(map(max, numbers)) if is_known else None


def _allocations(steps: list[host.Step]) -> Iterator[host.Allocate]:
    return (step for top in steps for step in host.nested_steps(top) if isinstance(step, host.Allocate))
