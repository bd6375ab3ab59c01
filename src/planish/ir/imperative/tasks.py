"""Task graphs: routines that run one after another, and share nothing but buffers."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import combinations

from planish.base.origins import NO_ORIGINS, Origins, Provenance
from planish.ir.imperative.routines import Body, Buffer, buffers_of, buffers_read, buffers_written
from planish.ir.imperative.text import format_body


@dataclass(frozen=True)
class Strided:
    """Elements of a buffer, at `offset` plus the index times `strides`."""

    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def is_inside(self) -> bool:
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides)]
        first = sum(r for r in reaches if r < 0)
        last = sum(r for r in reaches if r > 0)
        return self.offset + first >= 0 and self.offset + last < self.buffer.size

    @property
    def moving(self) -> list[tuple[int, int]]:
        """The stride and the extent of each axis of several elements, finest first."""
        return sorted((abs(stride), extent) for extent, stride in zip(self.shape, self.strides) if extent > 1)

    @property
    def is_distinct(self) -> bool:
        """Whether it is certain that no two indices name one element."""
        reach = 0
        for stride, extent in self.moving:
            if stride <= reach:
                return False
            reach += stride * (extent - 1)
        return True

    @property
    def is_whole(self) -> bool:
        """Whether these are all of the buffer's elements, with the axes in any order."""
        size = 1
        for stride, extent in self.moving:
            if stride != size:
                return False
            size *= extent
        return self.offset == 0 and size == self.buffer.size and self.is_inside

    def as_box(self) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
        """Its start and its size along each axis of the buffer, if it is a window whose axes are in that order."""
        steps = dense_strides(self.buffer.shape)
        starts = tuple(self.offset // step % max(size, 1) for step, size in zip(steps, self.buffer.shape))
        own = [(stride, extent) for extent, stride in zip(self.shape, self.strides) if extent != 1]
        extents = [dict(own).get(step, 1) if size > 1 else 1 for step, size in zip(steps, self.buffer.shape)]
        is_same = own == [(step, extent) for step, extent in zip(steps, extents) if extent != 1]
        fits = all(start + extent <= size for start, extent, size in zip(starts, extents, self.buffer.shape))
        return (starts, tuple(extents)) if is_same and fits and self.is_inside else None

    def select(self, axes: list[int]) -> Strided:
        shape, strides = (tuple(part[d] for d in axes) for part in (self.shape, self.strides))
        return Strided(self.buffer, self.offset, shape, strides)


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for d in range(len(shape) - 1, 0, -1):
        strides[d - 1] = strides[d] * max(shape[d], 1)
    return tuple(strides)


@dataclass(frozen=True)
class Convolution:
    """y += conv(x, w), with the axes of `operators.contractions.Conv`."""

    x: Strided
    w: Strided
    y: Strided
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    sums_channels_first: bool
    """Whether the channels are the innermost loop of the sum, which floats can tell."""


@dataclass(eq=False)
class Task:
    name: str
    body: Body
    origins: Origins = NO_ORIGINS
    is_named_product: bool = False
    """The source called it a matrix product; `body` is still its meaning."""
    convolution: Convolution | None = None
    unsized: Body = ()
    """If `body` has numbers for size arguments: the same task, reading those from memory."""

    @property
    def reads(self) -> list[Buffer]:
        return buffers_read(self.body)

    @property
    def writes(self) -> list[Buffer]:
        return buffers_written(self.body)


@dataclass(frozen=True)
class Assertion:
    """A task writes true to `flags[condition]`. If that sets `flags[0]`, the run ends with the message."""

    flags: Buffer
    message: str
    origins: Origins


@dataclass
class TaskGraph:
    """`inputs` are the buffers that the caller fills, and `outputs` those that it gets back, each by name."""

    provenance: Provenance
    inputs: dict[str, Buffer] = field(default_factory=dict)
    outputs: dict[str, Buffer] = field(default_factory=dict)
    tasks: list[Task] = field(default_factory=list)
    assertions: list[Assertion] = field(default_factory=list)

    def buffers(self) -> list[Buffer]:
        used = [buffer for task in self.tasks for buffer in buffers_of(task.body)]
        return list(dict.fromkeys([*self.inputs.values(), *used, *self.outputs.values()]))

    def assertions_of(self, task: Task) -> list[Assertion]:
        """Those to check when this task has run."""
        written = set(task.writes) if self.assertions else set()
        return [assertion for assertion in self.assertions if assertion.flags in written]

    def __str__(self) -> str:
        lines = [f"buffer {buffer}" for buffer in self.buffers()]
        for task in self.tasks:
            lines += [f"task {task.name}:", *(f"  {line}" for line in format_body(task.body))]
        return "\n".join(lines)


def dependences(accesses: list[tuple[list[str], list[str]]]) -> list[tuple[int, int, str, str]]:
    """Given what each task reads and writes: the earlier task, the later one, the kind of order, and its buffer."""
    found = []
    for (i, (read, written)), (j, (reads, writes)) in combinations(enumerate(accesses), 2):
        hidden = {name for _, between in accesses[i + 1 : j] for name in between}
        for kind, first, second in (
            ("read-after-write", written, reads),
            ("write-after-read", read, writes),
            ("write-after-write", written, writes),
        ):
            found += [(i, j, kind, name) for name in first if name in second and name not in hidden]
    return found
