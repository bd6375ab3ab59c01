"""Runs a compiled program on the process's GPU."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from planish.base.dtypes import DTYPES, Array
from planish.runtime.executable import Executable, Hardware, Measurement, seed_value
from planish.runtime.signature import Signature
from planish.targets.cuda.arrays import DeviceArray, on_device
from planish.targets.cuda.driver import STREAM, Gpu, current_gpu
from planish.targets.cuda.memory import Borrowed
from planish.targets.cuda.queue import Batch, CudaQueue
from planish.targets.gpu import commands
from planish.targets.gpu.commands import SEED_NAME, GpuArtifact
from planish.targets.gpu.walk import Frame, Place, Walk


@dataclass
class _Recording:
    """The last call, whose launches serve the next one too if its inputs have the same shapes."""

    shapes: list[tuple[int, ...]]
    walk: Walk
    batches: list[Batch]


class _Resident:
    """What a program keeps on the GPU."""

    def __init__(self, gpu: Gpu, artifact: GpuArtifact) -> None:
        self.queue = CudaQueue(gpu, artifact.graph)
        self.frame = Frame()
        blocks = [self.queue.allocate(weights.nbytes) for weights in artifact.weights]
        for block, weights in zip(blocks, artifact.weights):
            self.queue.write(block, weights)
        self.constants: dict[int, Place] = {t: (blocks[block], at) for t, block, at in artifact.graph.constants}
        self.recording: _Recording | None = None


class CudaExecutable(Executable):
    """The driver is opened by the first call, so that a machine without one can still compile and explain."""

    def __init__(self, artifact: GpuArtifact, signature: Signature, sections: dict[str, Any]) -> None:
        self.artifact = artifact
        self.signature = signature
        self._sections = sections
        self._resident: _Resident | None = None
        varying = commands.Read | commands.Branch | commands.Repeat
        depends_on_data = any(isinstance(c, varying) for c in commands.all_commands(artifact.graph.commands))
        is_random = ["symbol", SEED_NAME] in artifact.graph.sizes
        self._follows_from_shapes = not depends_on_data and not is_random

    def arrays(self, feeds: Mapping[str, Any]) -> list[Any]:
        if not isinstance(feeds, Mapping):
            return self.signature.arrays(feeds)
        located = {name: on_device(name, given) for name, given in feeds.items()}
        resident = {name: array for name, array in located.items() if array is not None}
        stand_ins = {name: np.empty(0, array.dtype) for name, array in resident.items()}
        found = self.signature.arrays({**feeds, **stand_ins})
        return [resident.get(name, array) for name, array in zip(self.signature.inputs, found)]

    def run(self, arrays: Sequence[Array], seed: int | None = None) -> list[Array]:
        shapes = [array.shape for array in arrays]
        can_replay = self._follows_from_shapes and all(isinstance(array, np.ndarray) for array in arrays)
        with self._device(arrays) as resident:
            last = resident.recording
            resident.recording = None  # only a call that ends well leaves one
            if can_replay and last and last.shapes == shapes:
                for number, array in enumerate(arrays):
                    last.walk.upload(number, array)
                for batch in last.batches:
                    resident.queue.submit(batch)
            else:
                del last  # it holds the buffers that may now have to grow
                batches: list[Batch] = []
                resident.queue.submitted = batches if can_replay else None
                last = _Recording(shapes, self._walk(resident, arrays, seed), batches)
            results = last.walk.download()
            resident.recording = last if can_replay else None
            return results

    def run_on_device(self, arrays: Sequence[Array], seed: int | None = None) -> list[Any]:
        with self._device(arrays) as resident:
            walk = self._walk(resident, arrays, seed)
            outputs = zip(self.artifact.graph.outputs, walk.take_outputs())
            return [DeviceArray(buffer, walk.shape(port), DTYPES[port.dtype]) for port, buffer in outputs]

    def hardware(self) -> Hardware:
        return Hardware(current_gpu().name)

    def measure(self, arrays: Sequence[Array], seed: int | None = None) -> Measurement:
        with self._device(arrays) as resident:
            times = resident.queue.times = np.zeros((self.artifact.graph.nodes, 2), np.int64)
            walk = self._walk(resident, arrays, seed)
            walk.download()
        return Measurement(times[:, 0].tolist(), times[:, 1].tolist(), walk.symbols)

    def report_sections(self) -> dict[str, Any]:
        return self._sections

    @contextmanager
    def _device(self, arrays: Sequence[Any]) -> Iterator[_Resident]:
        """Calls take turns, as they would on the one stream anyway."""
        gpu = current_gpu()
        with gpu.current():
            resident = self._resident = self._resident or _Resident(gpu, self.artifact)
            try:
                yield resident
            finally:
                resident.queue.times = resident.queue.submitted = None
                if any(isinstance(array, DeviceArray) and isinstance(array.buffer, Borrowed) for array in arrays):
                    gpu.call("cuStreamSynchronize", STREAM)  # their owner may reuse them on a stream of its own

    def _walk(self, resident: _Resident, arrays: Sequence[Any], seed: int | None) -> Walk:
        """Encodes everything up to the outputs."""
        graph = self.artifact.graph
        resident.recording = None
        symbols = self.signature.bind([array.shape for array in arrays]) | {SEED_NAME: seed_value(seed)}
        walk = Walk(graph, resident.queue, resident.frame, resident.constants, symbols)
        for number, array in enumerate(arrays):
            if isinstance(array, DeviceArray):
                walk.places[graph.inputs[number].tensor] = array.buffer, 0
            else:
                walk.upload(number, array)
        walk.run(graph.commands)
        return walk
