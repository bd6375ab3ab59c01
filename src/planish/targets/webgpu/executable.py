"""Runs a compiled program on the process's device."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from planish.base.dtypes import DTYPES, Array
from planish.base.errors import UnsupportedError
from planish.report.report import Report
from planish.runtime.executable import Executable, Hardware, Measurement, seed_value
from planish.runtime.signature import Signature
from planish.targets.gpu.commands import SEED_NAME, GpuArtifact
from planish.targets.gpu.walk import Frame, Place, Walk
from planish.targets.webgpu.adapter import DeviceError, Gpu, current_gpu
from planish.targets.webgpu.queue import WgpuQueue


class DeviceArray:
    """An output that stayed on the GPU. Feed it to any webgpu program, or copy it back with `numpy.asarray`."""

    def __init__(self, queue: WgpuQueue, buffer: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._queue = queue
        self.buffer = buffer
        self.shape = shape
        self.dtype = dtype

    def buffer_on(self, gpu: Gpu) -> Any:
        if self._queue.gpu is not gpu:
            raise DeviceError("this array was on a device that has been lost")
        return self.buffer

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array on the GPU cannot be read without a copy")
        gpu = current_gpu()
        size = math.prod(self.shape) * self.dtype.itemsize
        with gpu.lock, gpu.reporting_errors():
            (data,) = self._queue.read([((self.buffer_on(gpu), 0), size)])
        return np.asarray(data.view(self.dtype).reshape(self.shape), dtype)

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype.name}{list(self.shape)} on {self._queue.gpu.name})"


class _Resident:
    """What a program keeps on one device."""

    def __init__(self, gpu: Gpu, artifact: GpuArtifact) -> None:
        self.queue = WgpuQueue(gpu, artifact.graph)
        self.frame = Frame()
        blocks = []
        for weights in artifact.weights:
            if weights.nbytes > gpu.max_bytes:
                sizes = f"{weights.nbytes >> 20:,} MiB, and {gpu.name} binds at most {gpu.max_bytes >> 20:,} MiB"
                raise DeviceError(f"a weight has {sizes}")
            blocks.append(self.queue.allocate(weights.nbytes))
            self.queue.write(blocks[-1], weights)
        self.constants: dict[int, Place] = {t: (blocks[block], at) for t, block, at in artifact.graph.constants}


class WebGpuExecutable(Executable):
    """The device is opened by the first call, so that a machine without one can still explain and build."""

    def __init__(self, artifact: GpuArtifact, signature: Signature, sections: dict[str, Any] | None = None) -> None:
        self.artifact = artifact
        self.signature = signature
        self._sections = sections or {}
        self._report: Report | None = None
        self._resident: _Resident | None = None

    def arrays(self, feeds: Mapping[str, Any]) -> list[Any]:
        if not isinstance(feeds, Mapping):
            return self.signature.arrays(feeds)
        resident = {name: given for name, given in feeds.items() if isinstance(given, DeviceArray)}
        stand_ins = {name: np.empty(0, given.dtype) for name, given in resident.items()}
        found = self.signature.arrays({**feeds, **stand_ins})
        return [resident.get(name, array) for name, array in zip(self.signature.inputs, found)]

    def run(self, arrays: Sequence[Array], seed: int | None = None) -> list[Array]:
        with self._call(arrays, seed) as (walk, _):
            return walk.download()

    def run_on_device(self, arrays: Sequence[Array], seed: int | None = None) -> list[Any]:
        with self._call(arrays, seed) as (walk, queue):
            outputs = zip(self.artifact.graph.outputs, walk.take_outputs())
            return [DeviceArray(queue, buffer, walk.shape(port), DTYPES[port.dtype].numpy) for port, buffer in outputs]

    def hardware(self) -> Hardware:
        return Hardware(current_gpu().name)

    def measure(self, arrays: Sequence[Array], seed: int | None = None) -> Measurement:
        if not current_gpu().has_timestamps:
            raise UnsupportedError(f"{current_gpu().name} has no timestamp queries, which a profile needs")
        times = np.zeros((self.artifact.graph.nodes, 2), np.int64)
        with self._call(arrays, seed, times) as (walk, _):
            walk.download()
        return Measurement(times[:, 0].tolist(), times[:, 1].tolist(), walk.symbols)

    def adopt_report(self, report: Report) -> None:
        self._report = report

    def report_sections(self) -> dict[str, Any]:
        return self._sections

    def export(self, format: str, path: Path) -> None:
        if format != "web":
            return super().export(format, path)
        from planish.targets.webgpu.web import write_site

        assert self._report is not None
        write_site(self.artifact, self._report, Path(path))

    @contextmanager
    def _call(
        self, arrays: Sequence[Any], seed: int | None, times: Array | None = None
    ) -> Iterator[tuple[Walk, WgpuQueue]]:
        """Encodes everything up to the outputs. Calls take turns, as they would on the device's one queue anyway."""
        symbols = self.signature.bind([array.shape for array in arrays]) | {SEED_NAME: seed_value(seed)}
        gpu = current_gpu()
        graph = self.artifact.graph
        with gpu.lock, gpu.reporting_errors():
            if self._resident is None or self._resident.queue.gpu is not gpu:
                self._resident = _Resident(gpu, self.artifact)
            queue = self._resident.queue
            queue.times = times
            walk = Walk(graph, queue, self._resident.frame, self._resident.constants, symbols)
            for number, array in enumerate(arrays):
                if isinstance(array, DeviceArray):
                    walk.places[graph.inputs[number].tensor] = array.buffer_on(gpu), 0
                    queue.forget_buffers()
                else:
                    walk.upload(number, array)
            walk.run(graph.commands)
            yield walk, queue
