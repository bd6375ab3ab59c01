"""Gives each tensor an offset in one block of memory. Those that are never alive together overlap."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate

from planish.base.errors import UnsupportedError
from planish.base.origins import NO_ORIGINS, Origins, Provenance
from planish.ir import host
from planish.ir.tensors import Tensor
from planish.symbolic import Size, interval

MOST_BYTES = 1 << 30


@dataclass(eq=False)
class Buffer:
    """Memory that is in use from one step of the host program to another. A branch or a loop is one step."""

    size: int
    first: int
    last: int
    offset: int = 0


@dataclass
class Arena:
    size: int = 0
    fixed: dict[Tensor, Buffer] = field(default_factory=dict)
    """The tensors that have one address. Views, and those in `swapped` slots, get theirs at run time."""
    swapped: dict[int, Buffer] = field(default_factory=dict)
    """Where each slot that a loop exchanges with another starts out."""
    scratch: dict[int, Buffer] = field(default_factory=dict)
    """By launch."""


def most_bytes(size: Size, origins: Origins, provenance: Provenance) -> int:
    """The most that a size can be. It must be known, and fit a 32-bit processor."""
    most = interval(size)[1]
    if most <= MOST_BYTES:
        return max(int(most), 0)
    place = provenance.describe(origins) if origins else "an input or an output"
    if isinstance(size, int):
        raise UnsupportedError(f"{place}: {size:,} bytes are more than a static arena takes")
    raise UnsupportedError(f"{place}: its size is found only at run time, and so does not fit a static arena")


def plan_arena(program: host.HostProgram, scratch: Mapping[int, int], alignment: int, provenance: Provenance) -> Arena:
    """`scratch` has the bytes that each launch needs while it runs. Inputs do not outlast their last reader."""
    lives = _Lives(program, scratch, provenance)
    arena = lives.arena
    buffers = list(dict.fromkeys([*arena.fixed.values(), *arena.swapped.values(), *arena.scratch.values()]))
    for buffer in buffers:
        buffer.size += -buffer.size % alignment
    arena.size = _place(buffers)
    if arena.size > MOST_BYTES:
        raise UnsupportedError(f"the model needs {arena.size:,} bytes, which are more than a static arena takes")
    return arena


class _Lives:
    """Finds the buffers, and the steps at which each is in use."""

    def __init__(self, program: host.HostProgram, scratch: Mapping[int, int], provenance: Provenance) -> None:
        self.arena = Arena()
        self.provenance = provenance
        self.scratch = scratch
        self.behind: dict[Tensor, set[Buffer]] = defaultdict(set)
        self.by_slot: dict[int, Buffer] = {}
        self.at = 0
        end = len(program.steps)
        for tensor in [*program.inputs, *(output for output in program.outputs if output in program.provided)]:
            first = 0 if tensor in program.inputs else end
            self.arena.fixed[tensor] = Buffer(most_bytes(tensor.type.bytes, NO_ORIGINS, provenance), first, first)
            self.behind[tensor].add(self.arena.fixed[tensor])
        swaps = [step for top in program.steps for step in host.nested_steps(top) if isinstance(step, host.Swap)]
        self.arena.swapped = {slot: Buffer(0, end, 0) for swap in swaps for slot in swap.slots}
        self.by_slot |= self.arena.swapped
        for self.at, top in enumerate(program.steps):
            self.shared_scratch = Buffer(0, self.at, self.at)  # the launches of a loop run one at a time
            for step in host.nested_steps(top):
                self.visit(step, is_nested=step is not top)
        self.at = end
        self.use(*program.outputs)
        self.match_swapped(swaps)

    def use(self, *tensors: Tensor) -> None:
        for buffer in (buffer for tensor in tensors for buffer in self.behind[tensor]):
            buffer.first = min(buffer.first, self.at)
            buffer.last = max(buffer.last, self.at)

    def visit(self, step: host.Step, *, is_nested: bool) -> None:
        match step:
            case host.Allocate():
                self.allocate(step, is_nested=is_nested)
            case host.View(tensor, base):
                self.behind[tensor] |= self.behind[base]
            case host.Copy(target, source):
                self.use(target, source)
            case host.ReadScalar(_, source):
                self.use(source)
            case host.While() if step.flag:
                self.use(step.flag)
            case host.Launch():
                self.use(*step.group.reads(), *step.group.writes())
                self.shared_scratch.size = max(self.shared_scratch.size, self.scratch.get(step.id, 0))
                self.arena.scratch[step.id] = self.shared_scratch

    def allocate(self, step: host.Allocate, *, is_nested: bool) -> None:
        """Inside a branch or a loop, tensors share memory as the host program's slots say."""
        buffer = self.arena.fixed.get(step.tensor) or self.by_slot.get(step.slot)
        is_shared = buffer is not None and (is_nested and buffer.last == self.at)
        if step.slot not in self.arena.swapped:
            if buffer is None or not (is_shared or step.tensor in self.arena.fixed):
                buffer = self.by_slot[step.slot] = Buffer(0, self.at, self.at)
            self.arena.fixed[step.tensor] = buffer
        assert buffer is not None
        buffer.size = max(buffer.size, most_bytes(step.bytes, step.origins, self.provenance))
        self.behind[step.tensor].add(buffer)
        self.use(step.tensor)

    def match_swapped(self, swaps: list[host.Swap]) -> None:
        """Slots that may end up in each other's memory get the same size and the same life."""
        families: dict[int, set[int]] = {slot: {slot} for slot in self.arena.swapped}
        for swap in swaps:
            joined = families[swap.slots[0]] | families[swap.slots[1]]
            families |= dict.fromkeys(joined, joined)
        for slot, family in families.items():
            members = [self.arena.swapped[other] for other in family]
            buffer = self.arena.swapped[slot]
            buffer.size = max(member.size for member in members)
            buffer.first = min(member.first for member in members)
            buffer.last = max(member.last for member in members)


def _place(buffers: list[Buffer]) -> int:
    """Gives each its offset by the better of two methods, and gives the size of the whole.

    Largest first suits most graphs. A chain of layers does better in the order of time, with each result at the other
    end of the arena from its input.
    """
    changes: dict[int, int] = defaultdict(int)
    for buffer in buffers:
        changes[buffer.first] += buffer.size
        changes[buffer.last + 1] -= buffer.size
    least = max(accumulate(changes[step] for step in sorted(changes)), default=0)
    by_size = _offsets(sorted(buffers, key=lambda buffer: -buffer.size), 0)
    by_time = _offsets(sorted(buffers, key=lambda buffer: (buffer.first, -buffer.last)), least)

    def size_with(offsets: dict[Buffer, int]) -> int:
        return max((offset + buffer.size for buffer, offset in offsets.items()), default=0)

    best = min(by_size, by_time, key=size_with)
    for buffer, offset in best.items():
        buffer.offset = offset
    return size_with(best)


def _offsets(buffers: list[Buffer], end: int) -> dict[Buffer, int]:
    """Puts each at the start if that is free, else just below `end`, else in the lowest gap that holds it."""
    offsets: dict[Buffer, int] = {}
    alive: dict[int, list[Buffer]] = defaultdict(list)
    for buffer in buffers:
        steps = range(buffer.first, buffer.last + 1)
        taken = sorted({(offsets[other], offsets[other] + other.size) for step in steps for other in alive[step]})
        offset = 0
        for start, stop in taken:
            if start < offset + buffer.size:
                offset = max(offset, stop)
        if offset and all(stop <= end - buffer.size for _, stop in taken):
            offset = end - buffer.size
        offsets[buffer] = offset
        for step in steps if buffer.size else ():
            alive[step].append(buffer)
    return offsets
