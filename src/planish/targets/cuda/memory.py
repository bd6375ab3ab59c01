"""Device memory. A freed block is reused with no wait, since the one stream keeps its uses in order."""

from typing import Any

from planish.targets.cuda.driver import DeviceError, Gpu

_MOST_IDLE_BYTES = 256 << 20


class Buffer:
    def __init__(self, gpu: Gpu, size: int) -> None:
        """The context must be current."""
        self.gpu = gpu
        self.size = size
        self.address = 0
        self.is_lent = False
        """Whether work on another stream may use it."""
        self.address = _allocate(gpu, size)

    def __del__(self) -> None:
        if self.is_lent:
            self.gpu.abandoned.append(("cuMemFree", self.address))
        elif self.address:
            self.gpu.idle.append((self.size, self.address))


class Borrowed:
    """Another library's memory, which stays allocated as long as `owner` lives."""

    def __init__(self, address: int, owner: Any) -> None:
        self.address = address
        self.owner = owner


def _allocate(gpu: Gpu, size: int) -> int:
    for block in reversed(gpu.idle):
        if block[0] == size:
            gpu.idle.remove(block)
            return block[1]
    _trim(gpu, _MOST_IDLE_BYTES)
    try:
        return int(gpu.call("cuMemAlloc", size))
    except DeviceError as error:
        if error.code != "CUDA_ERROR_OUT_OF_MEMORY" or not gpu.idle:
            raise
    _trim(gpu, 0)
    return int(gpu.call("cuMemAlloc", size))


def _trim(gpu: Gpu, kept: int) -> None:
    excess = sum(size for size, _ in gpu.idle) - kept
    if excess > 0:
        gpu.call("cuCtxSynchronize")
    while excess > 0:
        size, address = gpu.idle.pop(0)
        gpu.call("cuMemFree", address)
        excess -= size
