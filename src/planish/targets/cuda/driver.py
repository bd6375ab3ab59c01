"""The CUDA driver, and the one GPU that this process uses. All work goes to the legacy default stream, in order."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from planish.base.errors import PlanishError
from planish.base.extras import import_optional
from planish.system.forks import Lock, process_id

STREAM = 0
ORDINAL = 0
_OLDEST = 80
_OLDEST_DRIVER = 12000  # as 1000 * major + 10 * minor. Our PTX 7.0 needs CUDA 11.0, and the bindings 12.0
_LOG_BYTES = 1 << 14


class DeviceError(PlanishError):
    """The driver is missing, or refused a call."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class Gpu:
    def __init__(self, api: Any) -> None:
        self.api = api
        self.lock = threading.RLock()
        self.process = process_id()
        try:
            self.call("cuInit", 0)
        except (RuntimeError, OSError):
            raise DeviceError("NVIDIA's driver (libcuda) is not installed, or is older than CUDA 12.0") from None
        version = self.call("cuDriverGetVersion")
        if version < _OLDEST_DRIVER:
            found = f"{version // 1000}.{version % 1000 // 10}"
            raise DeviceError(
                f"NVIDIA's driver is for CUDA {found}, and the cuda target needs 12.0 or newer: update it"
            )
        device = self.call("cuDeviceGet", ORDINAL)
        attributes = api.CUdevice_attribute
        self.name = self.call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode(errors="replace")
        major = self.call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
        minor = self.call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
        self.capability = 10 * major + minor
        if self.capability < _OLDEST:
            raise DeviceError(f"{self.name} is sm_{self.capability}, and the cuda target needs sm_{_OLDEST} or newer")
        self._context = self.call("cuDevicePrimaryCtxRetain", device)  # the one that PyTorch uses too
        self.idle: list[tuple[int, int]] = []
        """The size and the address of each block that no buffer holds, oldest first."""
        self.abandoned: list[tuple[str, Any]] = []
        """Releases that the garbage collector asked for, to be made when the context is next current."""

    def call(self, name: str, *arguments: Any) -> Any:
        status, *results = getattr(self.api, name)(*arguments)
        if status != self.api.CUresult.CUDA_SUCCESS:
            hint = ": no GPU is visible" if status.name == "CUDA_ERROR_NO_DEVICE" else ""
            raise DeviceError(f"the CUDA driver's {name} failed with {status.name}{hint}", status.name)
        return results[0] if results else None

    def load_module(self, ptx: str) -> Any:
        """The driver compiles it now. If it cannot, the error has its log."""
        log = bytearray(_LOG_BYTES)
        option = self.api.CUjit_option
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        image = np.frombuffer(ptx.encode() + b"\0", np.uint8)
        try:
            return self.call("cuModuleLoadDataEx", image.ctypes.data, len(options), options, [log, len(log)])
        except DeviceError as error:
            said = log.partition(b"\0")[0].decode(errors="replace").strip()
            raise DeviceError(f"{error}\n{said}".strip(), error.code) from None

    @contextmanager
    def current(self) -> Iterator[None]:
        """Around all calls that need the context. The thread's own context comes back afterwards."""
        if process_id() != self.process:
            raise DeviceError("CUDA cannot be used in a process that was forked after its first use: use spawn")
        with self.lock:
            self.call("cuCtxPushCurrent", self._context)
            try:
                if self.abandoned:
                    self.call("cuCtxSynchronize")
                while self.abandoned:
                    self.call(*self.abandoned.pop())
                yield
            finally:
                self.api.cuCtxPopCurrent()


_gpu: Gpu | None = None
_opening = Lock()


def current_gpu() -> Gpu:
    global _gpu
    with _opening:
        _gpu = _gpu or Gpu(import_optional("cuda.bindings.driver"))
        return _gpu
