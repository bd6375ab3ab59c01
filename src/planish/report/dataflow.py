"""Follows the tensors that pass between launches: who writes and reads each, and how long it lives."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from planish.ir import host
from planish.ir.tensors import Tensor
from planish.report.costs import bytes_read, bytes_written, flops
from planish.report.records import Access
from planish.symbolic import Size, sum_of


@dataclass(eq=False)
class Buffer:
    tensor: Tensor
    operation: int | None
    first: int
    """The launch that writes it."""
    last: int
    is_output: bool = False
    later_writers: list[int] = field(default_factory=list)
    """Launches that go on with the work of the first, or do it at other sizes."""


class Dataflow:
    """Each table is by the id of a launch. One that is not in `accesses` computes its whole group."""

    def __init__(self, steps: list[host.Step], outputs: list[Tensor], accesses: Mapping[int, Access]) -> None:
        self._accesses = accesses
        self.buffers: list[Buffer] = []
        self.producers: dict[int, list[int]] = {}
        self.bytes: dict[int, Size] = {}
        self.flops: dict[int, Size] = {}
        self._held: dict[Tensor, list[Buffer]] = {}  # the result of a branch has one for each side
        self._reads: list[tuple[list[Buffer], Size]] = []
        self._latest = -1
        self._walk(steps)
        for buffer in self._behind(outputs):
            buffer.is_output = True
            buffer.last = self._latest

    @property
    def intermediate_traffic(self) -> Size:
        """Bytes written to and read from tensors that are neither inputs, weights nor outputs."""
        written = sum_of(buffer.tensor.type.bytes for buffer in self.buffers if not buffer.is_output)
        return written + sum_of(size for buffers, size in self._reads if any(not b.is_output for b in buffers))

    def _behind(self, tensors: Iterable[Tensor]) -> list[Buffer]:
        return [buffer for tensor in tensors for buffer in self._held.get(tensor, ())]

    def _walk(self, steps: list[host.Step]) -> None:
        for step in steps:
            match step:
                case host.View(tensor, base) | host.Copy(tensor, base):
                    self._held[tensor] = list(dict.fromkeys(self._behind([tensor, base])))
                case host.If():
                    for body in step.bodies:
                        self._walk(body)
                case host.While():
                    before = self._latest
                    reads = len(self._reads)
                    self._walk(step.body)
                    for buffers, _ in self._reads[reads:]:  # the next iteration reads them again
                        for buffer in buffers:
                            if buffer.first <= before:
                                buffer.last = self._latest
                case host.Launch():
                    self._launch(step)

    def _launch(self, launch: host.Launch) -> None:
        group = launch.group
        access = self._accesses.get(launch.id) or Access(bytes_read(group), bytes_written(group), flops(group))
        reads = access.reads
        self._latest = launch.id
        self._reads += [(self._behind([tensor]), size) for tensor, size in reads.items()]
        for buffer in self._behind(reads):
            buffer.last = launch.id
        writers = {id for buffer in self._behind(reads) for id in (buffer.first, *buffer.later_writers)}
        self.producers[launch.id] = sorted(writers)
        self.bytes[launch.id] = sum(reads.values()) + sum(access.writes.values())
        self.flops[launch.id] = access.flops
        origins = {stage.target: stage.origins for stage in group.stages}
        for tensor in access.writes:
            original = access.originals.get(tensor, tensor)
            owner = max(origins.get(original) or launch.origins, default=None)
            if original not in origins and (copied := self._behind([original])):
                owner = copied[-1].operation
            self._write(tensor, launch.id, owner)

    def _write(self, tensor: Tensor, launch: int, owner: int | None) -> None:
        begun = next((buffer for buffer in self._behind([tensor]) if buffer.tensor is tensor), None)
        if begun:
            begun.later_writers.append(launch)
            begun.last = launch
        else:
            self.buffers.append(Buffer(tensor, owner, launch, launch))
            self._held[tensor] = [self.buffers[-1]]
