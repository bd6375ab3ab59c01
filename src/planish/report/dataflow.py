"""Follows the tensors that pass between launches: who writes and reads each, and how long it lives."""

from collections.abc import Iterable
from dataclasses import dataclass

from planish.ir import host
from planish.ir.tensors import Tensor
from planish.report.costs import bytes_read, bytes_written
from planish.symbolic import Size, sum_of


@dataclass(eq=False)
class Buffer:
    tensor: Tensor
    operation: int | None
    first: int
    """The launch that writes it."""
    last: int
    is_output: bool = False


class Dataflow:
    """Each table is by the id of a host launch."""

    def __init__(self, program: host.HostProgram) -> None:
        self.buffers: list[Buffer] = []
        self.producers: dict[int, list[int]] = {}
        self.bytes: dict[int, Size] = {}
        self._held: dict[Tensor, list[Buffer]] = {}  # the result of a branch has one for each side
        self._reads: list[tuple[list[Buffer], Size]] = []
        self._latest = -1
        self._walk(program.steps)
        for buffer in self._behind(program.outputs):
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
        reads = bytes_read(launch.group)
        self._latest = launch.id
        self._reads += [(self._behind([tensor]), size) for tensor, size in reads.items()]
        for buffer in self._behind(reads):
            buffer.last = launch.id
        self.producers[launch.id] = sorted({buffer.first for buffer in self._behind(reads)})
        self.bytes[launch.id] = sum(reads.values()) + sum(bytes_written(group).values())
        for stage in group.stages:
            if stage.target not in group.local:
                owner = max(stage.origins or launch.origins, default=None)
                self.buffers.append(Buffer(stage.target, owner, launch.id, launch.id))
                self._held[stage.target] = [self.buffers[-1]]
