"""Arrays on the GPU, and their exchange with other libraries through DLPack, with no copy."""

import ctypes
import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from planish.base.dtypes import BF16, BOOL, DTYPES, Array, DType
from planish.base.errors import InputError
from planish.targets.cuda.driver import ORDINAL, STREAM, current_gpu
from planish.targets.cuda.memory import Borrowed, Buffer
from planish.targets.cuda.queue import CudaQueue, read_bytes

_CUDA = 2
_LEGACY_STREAM = 1
_SIGNED = 0
_UNSIGNED = 1
_FLOAT = 2
_BFLOAT = 4
_BOOL = 6


class DLTensor(ctypes.Structure):
    """The start of what a "dltensor" capsule points to."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def tensor_in(capsule: Any) -> DLTensor:
    return DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))


def _code(dtype: DType) -> int:
    """DLPack's number for the kind of a type."""
    if dtype is BOOL:
        return _BOOL
    if dtype.is_float:
        return _BFLOAT if dtype is BF16 else _FLOAT
    return _SIGNED if dtype.is_signed else _UNSIGNED


class DeviceArray:
    """Feed it to a cuda program, pass it to `torch.from_dlpack`, or copy it back with `numpy.asarray`."""

    def __init__(self, buffer: Buffer | Borrowed, shape: tuple[int, ...], dtype: DType) -> None:
        self.buffer = buffer
        self.shape = shape
        self._type = dtype

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._type.numpy

    def __repr__(self) -> str:
        return f"DeviceArray({self._type}{list(self.shape)} on cuda)"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array on the GPU cannot be read without a copy")
        gpu = current_gpu()
        with gpu.current():
            data = read_bytes(gpu, self.buffer.address, math.prod(self.shape) * self._type.bytes)
        return np.asarray(data.view(self.dtype).reshape(self.shape), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, ORDINAL

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("this array can only be shared, on its own device")
        if stream not in (None, _LEGACY_STREAM) and isinstance(self.buffer, Buffer):
            self.buffer.is_lent = True
            with self.buffer.gpu.current():
                self.buffer.gpu.call("cuStreamSynchronize", STREAM)
        # NumPy makes the capsule, and keeps the buffer alive for it, without ever reading the address.
        view = {"version": 3, "data": (self.buffer.address, False), "shape": self.shape}
        holder = SimpleNamespace(buffer=self.buffer, __array_interface__=view | {"typestr": f"<u{self._type.bytes}"})
        capsule = np.asarray(holder).__dlpack__()
        tensor = tensor_in(capsule)
        tensor.device_type = _CUDA
        tensor.device_id = ORDINAL
        tensor.code = _code(self._type)
        return capsule


def on_device(name: str, given: Any) -> DeviceArray | None:
    """The feed as it lies, if it is in a GPU's memory."""
    if isinstance(given, DeviceArray):
        return given
    if isinstance(given, np.ndarray) or not hasattr(given, "__dlpack_device__"):
        return None
    if given.__dlpack_device__()[0] != _CUDA:
        return None
    try:
        capsule = given.__dlpack__(stream=_LEGACY_STREAM)
    except (BufferError, RuntimeError, TypeError) as error:
        raise InputError(f"the input '{name}' cannot be shared through DLPack: {error}") from None
    tensor = tensor_in(capsule)
    shape = tuple(tensor.shape[d] for d in range(tensor.rank))
    stated = tensor.code, tensor.bits, tensor.lanes
    dtype = next((t for t in DTYPES.values() if (_code(t), t.bits, 1) == stated), None)
    if tensor.device_id != ORDINAL:
        raise InputError(f"the input '{name}' is on GPU {tensor.device_id}, and Planish uses GPU {ORDINAL}")
    if dtype is None:
        raise InputError(f"the input '{name}' has an element type that Planish lacks")
    if (size := math.prod(shape) * dtype.bytes) > CudaQueue.max_bytes:
        raise InputError(f"the input '{name}' has {size / 2**20:,.0f} MiB, and a tensor on the GPU must be under 2 GiB")
    dense = (n == 1 or tensor.strides[d] == math.prod(shape[d + 1 :]) for d, n in enumerate(shape))
    address = tensor.data + tensor.byte_offset
    if address % dtype.bytes or (tensor.strides and 0 not in shape and not all(dense)):
        raise InputError(f"the input '{name}' must be contiguous and aligned to be read on the GPU")
    return DeviceArray(Borrowed(address, capsule), shape, dtype)
