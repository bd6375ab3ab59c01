"""Stands in for cuda.bindings.driver, and holds its caller to the rules of the driver API's documentation.

It uses the real module's types. Where there is no driver, each function's first call also goes to the real binding,
which converts the arguments before it finds that out.
"""

import ctypes
import re
import threading
import time
from collections import Counter
from contextlib import suppress
from functools import cache
from itertools import count

import numpy as np

from support.cuda.kernels import HostKernel

_MARGIN = 256  # bytes either side of an allocation, which must stay as they were
_kernel = cache(HostKernel)


class RefusedError(Exception):
    """Becomes the status of a call."""


class ModelDriver:
    def __init__(self, real, sources, *, check_bindings):
        """`sources` maps the text of each PTX module to the LLVM IR that it was made from."""
        self._real, self._sources, self._check_bindings = real, sources, check_bindings
        self._serials, self._thread, self._is_initialised = count(1), threading.local(), False
        self.calls, self.objects, self.memory = Counter(), {}, {}
        self.capability, self.capacity, self.failures = (8, 0), 1 << 32, {}
        self.version, self.compiler_error = 12080, b""

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return getattr(self._real, name)

        def call(*arguments):
            if self._check_bindings and name not in _converted:
                _converted.add(name)
                with suppress(RuntimeError):
                    getattr(self._real, name)(*arguments)
            self.calls[name] += 1
            assert name == "cuInit" or self._is_initialised, f"{name} before cuInit"
            assert re.match("cuInit|cuDriver|cuDevice|cuCtxPush", name) or self._contexts, (
                f"{name} with no current context"
            )
            try:
                if name in self.failures:
                    raise RefusedError(self.failures[name])
                result = getattr(type(self), f"_{name}")(self, *arguments)
            except RefusedError as error:
                return getattr(self._real.CUresult, f"CUDA_ERROR_{error}"), None
            return self._real.CUresult.CUDA_SUCCESS, *(() if result is None else [result])

        return call

    @property
    def _contexts(self):
        return vars(self._thread).setdefault("stack", [])

    def _new(self, kind, contents):
        handle = next(self._serials)
        self.objects[handle] = kind, contents
        return getattr(self._real, kind)(handle)

    def _get(self, kind, handle):
        assert self.objects.get(int(handle), [None])[0] == kind, f"{handle} is no live {kind}"
        return self.objects[int(handle)][1]

    def _destroy(self, kind, handle):
        self._get(kind, handle)
        del self.objects[int(handle)]

    # Devices and contexts

    def _cuInit(self, flags):
        assert flags == 0
        self._is_initialised = True

    def _cuDriverGetVersion(self):
        return self.version

    def _cuDeviceGet(self, ordinal):
        return self._real.CUdevice(ordinal)

    def _cuDeviceGetName(self, length, device):
        return b"Host model".ljust(length, b"\0")

    def _cuDeviceGetAttribute(self, attribute, device):
        return self.capability[["MAJOR", "MINOR"].index(attribute.name.split("COMPUTE_CAPABILITY_")[1])]

    def _cuDevicePrimaryCtxRetain(self, device):
        return self._new("CUcontext", None)

    def _cuCtxPushCurrent(self, context):
        self._get("CUcontext", context)
        self._contexts.append(context)

    def _cuCtxPopCurrent(self):
        return self._contexts.pop()

    def _cuCtxSynchronize(self):
        for kind, contents in self.objects.values():
            if kind == "CUevent":
                contents["is_complete"] = True

    def _cuStreamSynchronize(self, stream):
        self._cuCtxSynchronize()

    # Memory

    def _cuMemAlloc(self, size):
        if size == 0:
            raise RefusedError("INVALID_VALUE")
        if size + sum(size for _, size in self.memory.values()) > self.capacity:
            raise RefusedError("OUT_OF_MEMORY")
        block = np.full(size + 3 * _MARGIN, 0xFF, np.uint8)
        block = block[-block.ctypes.data % _MARGIN :][: size + 2 * _MARGIN]
        self.memory[block.ctypes.data + _MARGIN] = block, size
        return self._real.CUdeviceptr(block.ctypes.data + _MARGIN)

    def _cuMemFree(self, address):
        del self.memory[int(address)]

    def _on_device(self, address, size):
        inside = (start <= address and address + size <= start + own for start, (_, own) in self.memory.items())
        assert any(inside), f"{size} bytes at {address:#x} lie in no allocation"
        return address

    def _cuMemcpyHtoD(self, target, source, size):
        ctypes.memmove(self._on_device(target, size), source, size)

    def _cuMemcpyDtoH(self, target, source, size):
        ctypes.memmove(target, self._on_device(source, size), size)

    def _cuMemcpyDtoD(self, target, source, size):
        ctypes.memmove(self._on_device(target, size), self._on_device(source, size), size)

    # Modules

    def _cuModuleLoadDataEx(self, image, number, options, values):
        assert number == len(options) == len(values)
        given = {option.name: value for option, value in zip(options, values)}
        log = given["CU_JIT_ERROR_LOG_BUFFER"]
        assert given["CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES"] <= len(log)
        assert b"\n.version 7.0\n" in ctypes.string_at(image), "newer PTX may need a newer driver"
        if self.compiler_error:
            log[: len(self.compiler_error)] = self.compiler_error
            raise RefusedError("INVALID_PTX")
        return self._new("CUmodule", ctypes.string_at(image).decode())

    def _cuModuleUnload(self, module):
        self._destroy("CUmodule", module)

    def _cuModuleGetFunction(self, module, name):
        ptx = self._get("CUmodule", module)
        entry = re.search(rf"\.entry {name.decode()}\((.*?)\)\s*\.maxntid (\d+)", ptx, re.S)
        if entry is None:
            raise RefusedError("NOT_FOUND")
        kernel = _kernel(self._sources[ptx])
        assert [int(bits) // 8 for bits in re.findall(r"\.param \.[ub](\d+)", entry[1])] == kernel.parameter_bytes
        return self._new("CUfunction", (module, kernel, int(entry[2])))

    # Graphs and events

    def _cuGraphCreate(self, flags):
        assert flags == 0
        return self._new("CUgraph", {})

    def _cuGraphDestroy(self, graph):
        for node in self._get("CUgraph", graph):
            del self.objects[node]
        self._destroy("CUgraph", graph)

    def _add_node(self, graph, dependencies, number, action):
        nodes = self._get("CUgraph", graph)
        assert number == len(dependencies)
        assert [*map(int, dependencies)] == list(nodes)[-1:], "nodes that are not chained may run in any order"
        node = self._new("CUgraphNode", None)
        nodes[int(node)] = action
        return node

    def _launcher(self, node):
        """The parameters are copied at once."""
        module, kernel, most_threads = self._get("CUfunction", node.func)
        blocks, threads = node.gridDimX, node.blockDimX
        assert node.gridDimY == node.gridDimZ == node.blockDimY == node.blockDimZ == 1 and not node.sharedMemBytes
        assert 0 < blocks < 1 << 31 and 0 < threads <= min(most_threads, 1024) and sum(kernel.parameter_bytes) <= 4096
        pointers = (ctypes.c_void_p * len(kernel.parameter_bytes)).from_address(node.kernelParams)
        values = [ctypes.string_at(pointer, size) for pointer, size in zip(pointers, kernel.parameter_bytes)]

        def launch():
            self._get("CUmodule", module)
            for address in (int.from_bytes(value, "little") for value in values if len(value) == 8):
                assert address == 0 or self._on_device(address, 0)
            kernel.launch(values, blocks, threads)

        return launch

    def _cuGraphAddKernelNode(self, graph, dependencies, number, node):
        return self._add_node(graph, dependencies, number, self._launcher(node))

    def _cuGraphAddEventRecordNode(self, graph, dependencies, number, event):
        def record():
            self._get("CUevent", event).update(time=time.perf_counter(), is_complete=False)

        return self._add_node(graph, dependencies, number, record)

    def _cuGraphInstantiate(self, graph, flags):
        return self._new("CUgraphExec", dict(self._get("CUgraph", graph)))

    def _cuGraphExecKernelNodeSetParams(self, executable, node, parameters):
        self._get("CUgraphNode", node)  # it must still be in the graph that was instantiated
        nodes = self._get("CUgraphExec", executable)
        assert int(node) in nodes
        nodes[int(node)] = self._launcher(parameters)

    def _cuGraphExecDestroy(self, executable):
        self._destroy("CUgraphExec", executable)

    def _cuGraphLaunch(self, executable, stream):
        for action in self._get("CUgraphExec", executable).values():
            action()
        for block, _ in self.memory.values():
            assert block[:_MARGIN].min() == block[-_MARGIN:].min() == 0xFF, "a kernel wrote out of bounds"

    def _cuEventCreate(self, flags):
        return self._new("CUevent", {})

    def _cuEventDestroy(self, event):
        self._destroy("CUevent", event)

    def _cuEventElapsedTime(self, start, end):
        first, second = self._get("CUevent", start), self._get("CUevent", end)
        if not first["is_complete"] or not second["is_complete"]:
            raise RefusedError("NOT_READY")
        return 1e3 * (second["time"] - first["time"])


_converted = set()
