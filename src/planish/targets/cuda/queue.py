"""Submits each batch of launches as one CUDA graph."""

import weakref
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from planish.base.dtypes import Array
from planish.targets.cuda.driver import STREAM, Gpu
from planish.targets.cuda.memory import Buffer
from planish.targets.gpu.commands import INDEX_LIMIT, CommandGraph
from planish.targets.gpu.walk import Dispatch, Place

_MOST_GRAPHS = 32

Words = list[int]
"""A launch's count of workgroups, and then the parameters of its kernel."""


@dataclass
class _Graph:
    """A chain of kernel nodes. It serves any batch of the same kernels, once the nodes that differ are updated."""

    executable: Any
    nodes: list[Any]
    words: list[Words]
    events: list[Any]
    batch: weakref.ref[Any] | None = None


class Batch(list[Dispatch]):
    """One that is submitted again unchanged, so that its nodes need not even be compared."""


class CudaQueue:
    max_groups = max_bytes = INDEX_LIMIT - 1
    max_steps: int | None = None

    def __init__(self, gpu: Gpu, graph: CommandGraph) -> None:
        self.gpu = gpu
        self.graph = graph
        self.times: Array | None = None
        """While profiling: nanoseconds and calls, by command."""
        self.submitted: list[Batch] | None = None
        """Gains each batch, while a call is being recorded."""
        self._functions: dict[int, Any] = {}
        self._graphs: OrderedDict[tuple[int, ...], _Graph] = OrderedDict()

    def _owning(self, owner: object, release: str, handle: Any) -> Any:
        weakref.finalize(owner, self.gpu.abandoned.append, (release, handle))
        return handle

    def allocate(self, size: int) -> Buffer:
        return Buffer(self.gpu, size)

    def write(self, buffer: Buffer, data: Array) -> None:
        if data.nbytes:
            self.gpu.call("cuMemcpyHtoD", buffer.address, data.ctypes.data, data.nbytes)

    def copy(self, target: Buffer, source: Buffer) -> None:
        self.gpu.call("cuMemcpyDtoD", target.address, source.address, source.size)

    def read(self, ranges: Sequence[tuple[Place, int]]) -> list[Array]:
        return [read_bytes(self.gpu, _address(place), size) for place, size in ranges]

    def submit(self, batch: list[Dispatch]) -> None:
        if self.submitted is not None:
            batch = Batch(batch)
            self.submitted.append(batch)
        key = self.times is not None, *(dispatch.kernel for dispatch in batch)
        graph = self._graphs.pop(key, None) or self._instantiate(batch)  # left out if an update fails halfway
        if graph.batch is None or graph.batch() is not batch:
            for number, (dispatch, words) in enumerate(zip(batch, map(_words, batch))):
                if words != graph.words[number]:
                    parameters, _memory = self._parameters(dispatch, words)
                    self.gpu.call("cuGraphExecKernelNodeSetParams", graph.executable, graph.nodes[number], parameters)
                    graph.words[number] = words
            graph.batch = weakref.ref(batch) if isinstance(batch, Batch) else None
        self._graphs[key] = graph
        if len(self._graphs) > _MOST_GRAPHS:
            self._graphs.popitem(last=False)
        self.gpu.call("cuGraphLaunch", graph.executable, STREAM)
        if self.times is not None:
            self._add_times(batch, graph.events, self.times)

    def _instantiate(self, batch: list[Dispatch]) -> _Graph:
        call = self.gpu.call
        graph = _Graph(None, [], [*map(_words, batch)], [])
        handle = self._owning(graph, "cuGraphDestroy", call("cuGraphCreate", 0))  # updates name its nodes
        last: list[Any] = []

        def add(function: str, subject: Any) -> Any:
            last[:] = [call(function, handle, list(last), len(last), subject)]
            return last[0]

        def clock() -> None:
            if self.times is not None:
                graph.events.append(self._owning(graph, "cuEventDestroy", call("cuEventCreate", 0)))
                add("cuGraphAddEventRecordNode", graph.events[-1])

        clock()
        for dispatch, words in zip(batch, graph.words):
            parameters, _memory = self._parameters(dispatch, words)
            graph.nodes.append(add("cuGraphAddKernelNode", parameters))
            clock()
        graph.executable = self._owning(graph, "cuGraphExecDestroy", call("cuGraphInstantiate", handle, 0))
        return graph

    def _parameters(self, dispatch: Dispatch, words: Words) -> tuple[Any, tuple[Array, Array]]:
        """The node's description, and the memory that it points to, which must outlive the call that copies it."""
        values = np.array(words[1:], np.int64)  # an i32 is the low half of its cell
        pointers = values.ctypes.data + 8 * np.arange(len(values), dtype=np.int64)
        node = self.gpu.api.CUDA_KERNEL_NODE_PARAMS()
        node.func = self._function(dispatch.kernel)
        node.kernelParams = pointers.ctypes.data
        node.gridDimX = words[0]
        node.blockDimX = self.graph.kernels[dispatch.kernel].threads
        node.gridDimY = node.gridDimZ = node.blockDimY = node.blockDimZ = 1
        return node, (values, pointers)

    def _function(self, number: int) -> Any:
        if number not in self._functions:
            shader = self.graph.kernels[number]
            module = self._owning(self, "cuModuleUnload", self.gpu.load_module(shader.code))
            self._functions[number] = self.gpu.call("cuModuleGetFunction", module, shader.name.encode())
        return self._functions[number]

    def _add_times(self, batch: list[Dispatch], events: list[Any], times: Array) -> None:
        """A launch that its gate switched off takes a little time, but is no call."""
        self.gpu.call("cuStreamSynchronize", STREAM)
        for dispatch, start, end in zip(batch, events, events[1:]):
            ran = dispatch.indirect is None or self.read([(dispatch.indirect, 4)])[0].any()
            nanoseconds = round(self.gpu.call("cuEventElapsedTime", start, end) * 1e6)
            calls = 1 if ran and dispatch.first_group == 0 else 0
            times[dispatch.id] += (nanoseconds, calls)


def read_bytes(gpu: Gpu, address: int, size: int) -> Array:
    data = np.empty(size, np.uint8)
    if size:
        gpu.call("cuMemcpyDtoH", data.ctypes.data, address, size)
    return data


def _address(place: Place | None) -> int:
    return 0 if place is None else place[0].address + place[1]


def _words(d: Dispatch) -> Words:
    return [d.groups, _address(d.indirect), d.first_group, d.id, *d.arguments, *map(_address, d.operands)]
