"""Finds an adapter, and opens the one device that every program of this process shares."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from planish.base.errors import PlanishError
from planish.base.extras import import_optional
from planish.system.forks import Lock, process_id

ADAPTER_VARIABLE = "PLANISH_WEBGPU_ADAPTER"
_PREFERENCE = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "CPU")
_SOFTWARE_STEPS = 60_000  # llvmpipe ends every loop after 65,535 iterations in all; the rest is for uncounted loops
# Shaders are held to what any browser grants. Only buffers may be as large as the adapter allows.
_BROWSER_LIMITS = {
    "max-storage-buffers-per-shader-stage": 8,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-storage-size": 16 << 10,
    "max-compute-workgroups-per-dimension": 65535,
    "min-uniform-buffer-offset-alignment": 256,
}
_NO_ADAPTER = (
    "there is no WebGPU adapter. Install your GPU's Vulkan, Metal or Direct3D 12 driver; "
    "on Linux without a GPU, `apt install mesa-vulkan-drivers` gives a slow software one"
)


class DeviceError(PlanishError):
    """There is no device, it was lost, or it has no memory left."""


class Gpu:
    def __init__(self) -> None:
        self.wgpu = import_optional("wgpu")
        adapter = find_adapter()
        self.name = describe(adapter)
        self.has_timestamps = "timestamp-query" in adapter.features
        self.max_steps = _SOFTWARE_STEPS if "llvmpipe" in self.name else None
        self.is_lost = False
        self.process = process_id()
        self.lock = threading.RLock()
        with self.reporting_errors():
            features = ["timestamp-query"] if self.has_timestamps else []
            self.device = adapter.request_device_sync(required_features=features, required_limits=_BROWSER_LIMITS)
        limits = self.device.limits
        self.max_bytes = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"]) // 256 * 256
        self.max_groups = limits["max-compute-workgroups-per-dimension"]

    def tick_nanoseconds(self) -> float:
        """Timestamps count the device's own ticks, whose length wgpu's Python layer does not pass on."""
        native = import_module("wgpu.backends.wgpu_native._api").libf
        return native.wgpuQueueGetTimestampPeriod(self.device.queue._internal)

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except (self.wgpu.GPUError, MemoryError, RuntimeError) as error:
            message = " ".join(str(error).split())
            if "lost" in message.lower():
                self.is_lost = True
                raise DeviceError(f"the device {self.name} was lost; the next call opens it again") from error
            if isinstance(error, MemoryError) or "memory" in message.lower():
                raise DeviceError(f"the device {self.name} has run out of memory") from error
            raise DeviceError(f"the device {self.name} failed: {message}") from error


_current: Gpu | None = None
_opening = Lock()


def current_gpu() -> Gpu:
    global _current
    with _opening:
        if _current and _current.process != process_id():  # it would wait for the driver's threads, which are gone
            raise DeviceError("WebGPU cannot be used in a process that was forked after its first use: use spawn")
        if _current is None or _current.is_lost:
            _current = Gpu()
        return _current


def is_software(adapter: Any) -> bool:
    return adapter.info["adapter_type"] == "CPU"


def describe(adapter: Any) -> str:
    info = adapter.info
    backend = f"{info['backend_type']}, software" if is_software(adapter) else info["backend_type"]
    return f"{info['device']} ({backend})"


def find_adapter() -> Any:
    wgpu = import_optional("wgpu")
    has_folder = "XDG_RUNTIME_DIR" in os.environ
    os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())  # without one, Mesa prints an error and goes on
    try:
        adapters = [a for a in wgpu.gpu.enumerate_adapters_sync() if not a.info["backend_type"].startswith("OpenGL")]
    finally:
        if not has_folder:
            del os.environ["XDG_RUNTIME_DIR"]
    if not adapters:
        raise DeviceError(_NO_ADAPTER)
    wanted = os.environ.get(ADAPTER_VARIABLE, "")
    chosen = [adapter for adapter in adapters if wanted.lower() in describe(adapter).lower()]
    if not chosen:
        raise DeviceError(
            f"{ADAPTER_VARIABLE} is '{wanted}', but the adapters are {', '.join(map(describe, adapters))}"
        )
    return min(chosen, key=lambda a: (*_PREFERENCE, a.info["adapter_type"]).index(a.info["adapter_type"]))
