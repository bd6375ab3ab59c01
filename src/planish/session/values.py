"""`OrtValue`, and ONNX's names for element types."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planish.base.dtypes import DTYPES, Array, DType, dtype_of
from planish.base.errors import InputError, UnsupportedError

ELEMENTS = {  # ONNX's number and name for each type
    "f32": (1, "float"),
    "u8": (2, "uint8"),
    "i8": (3, "int8"),
    "u16": (4, "uint16"),
    "i16": (5, "int16"),
    "i32": (6, "int32"),
    "i64": (7, "int64"),
    "bool": (9, "bool"),
    "f16": (10, "float16"),
    "f64": (11, "double"),
    "u32": (12, "uint32"),
    "u64": (13, "uint64"),
    "bf16": (16, "bfloat16"),
}


def element_of(given: Any) -> DType:
    """The type that a NumPy type, or ONNX's number for one, stands for."""
    if not isinstance(given, int):
        return dtype_of(np.dtype(given))
    name = next((name for name, (number, _) in ELEMENTS.items() if number == given), None)
    if name is None:
        raise UnsupportedError(f"ONNX's element type {given} is not supported")
    return DTYPES[name]


def type_text(dtype: DType) -> str:
    return f"tensor({ELEMENTS[dtype.name][1]})"


def check_on_host(device_type: Any) -> None:
    if device_type != "cpu":
        raise UnsupportedError(f"a value can be on the device 'cpu', but not on '{device_type}'")


def array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    """The caller's memory as an array. As in onnxruntime, the caller keeps that memory alive."""
    dtype = element_of(element_type).numpy
    size = math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or (size and not address):
        raise InputError(f"there is no tensor of the shape {list(shape)} at the address {address}")
    memory: Any = (ctypes.c_char * size).from_address(address) if size else None
    return np.ndarray(shape, dtype, memory)


class OrtValue:
    """A tensor in the host's memory, or a list of them. As in onnxruntime, it shares that memory with its array."""

    _is_exposed = True
    """Whether the caller may hold its memory, and so expects to see there whatever the value is given."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def owning(cls, array: Array) -> "OrtValue":
        """Private: of an array that nobody else holds."""
        value = cls(array)
        value._is_exposed = False
        return value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        if not isinstance(numpy_obj, np.ndarray):
            raise InputError(f"an OrtValue is made from a NumPy array, not from a {type(numpy_obj).__name__}")
        check_on_host(device_type)
        dtype_of(numpy_obj.dtype)  # refuses strings and the like
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> "OrtValue":
        """Reads the array's bits as that type, which NumPy may lack."""
        dtype = element_of(onnx_element_type)
        if dtype.bytes != data.itemsize:
            raise InputError(f"the elements of {data.dtype.name} do not have the size of those of {dtype}")
        return cls(data.view(dtype.numpy))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        check_on_host(device_type)
        return cls.owning(np.zeros(shape, element_of(element_type).numpy))

    @classmethod
    def from_dlpack(cls, data: Any) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Array:
        if not self._is_exposed and self.is_tensor():
            self._array = np.asarray(self._array, order="C")  # a donated cache has gaps, where it is to grow
        self._is_exposed = True
        return self._array

    def data_ptr(self) -> int:
        if not self.numpy().flags.c_contiguous:
            self._array = self._array.copy()
        return self._array.ctypes.data

    def update_inplace(self, data: Any) -> None:
        array = contents_of(data)
        if not isinstance(array, np.ndarray) or (array.dtype, array.size) != (self._array.dtype, self._array.size):
            raise InputError(f"the value is {self._array.dtype.name}{self.shape()}, and takes only such an array")
        self._array[...] = array.reshape(self._array.shape)

    def receive(self, result: Array, name: str, *, may_resize: bool) -> None:
        """Private: takes an output of a run."""
        old = self._array
        if not self.is_tensor() or not isinstance(result, np.ndarray):
            self._array = result
        elif result.dtype != old.dtype or (result.shape != old.shape and not may_resize):
            types = (f"{array.dtype.name}{list(array.shape)}" for array in (result, old))
            raise InputError("the output '{}' is {}, but what is bound to it is {}".format(name, *types))
        elif self._is_exposed and result.shape == old.shape:
            old[...] = result
        else:
            self._array = result
            self._is_exposed = False

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        if self.is_tensor():
            return type_text(dtype_of(self._array.dtype))
        return f"seq({type_text(dtype_of(self._array[0].dtype))})" if len(self._array) else "seq()"

    def element_type(self) -> int:
        return ELEMENTS[dtype_of(self._array.dtype).name][0]

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return isinstance(self._array, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return not self.is_tensor()

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self.numpy().__dlpack__(**keywords)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()


def contents_of(value: Any) -> Any:
    """The array of an OrtValue, ours or onnxruntime's, to be read at once. Anything else is given back."""
    if isinstance(value, OrtValue):
        return value._array
    return value.numpy() if hasattr(value, "is_tensor_sequence") else value
