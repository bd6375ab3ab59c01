"""Element types."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from planish.base.errors import UnsupportedError

Array = NDArray[Any]


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    name: str
    numpy: np.dtype[Any]

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()

    @cached_property
    def bytes(self) -> int:
        return self.numpy.itemsize

    @cached_property
    def bits(self) -> int:
        return 8 * self.numpy.itemsize

    @cached_property
    def is_float(self) -> bool:
        return "f" in self.name

    @cached_property
    def is_integer(self) -> bool:
        return self.name[0] in "iu"

    @cached_property
    def is_signed(self) -> bool:
        return self.name[0] == "i"

    @cached_property
    def is_half(self) -> bool:
        """Whether this is a 16-bit float."""
        return self in (F16, BF16)

    @cached_property
    def compute(self) -> DType:
        """The type that arithmetic on this one is done in: 16-bit floats are only stored."""
        return F32 if self.is_half else self

    @property
    def lowest(self) -> float | int:
        if self.is_float:
            return -np.inf
        return 0 if self is BOOL else int(np.iinfo(self.numpy).min)

    @property
    def highest(self) -> float | int:
        if self.is_float:
            return np.inf
        return 1 if self is BOOL else int(np.iinfo(self.numpy).max)


class _BrainFloat(DType):
    """NumPy lacks this type. Its package is slow to import, and most saved programs run without it."""

    def __init__(self) -> None:
        object.__setattr__(self, "name", "bf16")

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)


BOOL = DType("bool", np.dtype(np.bool_))
I8, I16, I32, I64 = (DType(f"i{bits}", np.dtype(f"int{bits}")) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (DType(f"u{bits}", np.dtype(f"uint{bits}")) for bits in (8, 16, 32, 64))
F16, F32, F64 = (DType(f"f{bits}", np.dtype(f"float{bits}")) for bits in (16, 32, 64))
BF16: DType = _BrainFloat()

DTYPES = {t.name: t for t in (BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64)}
_BY_NUMPY = {t.numpy: t for t in DTYPES.values() if t is not BF16}


def dtype_of(numpy_type: np.dtype[Any]) -> DType:
    found = _BY_NUMPY.get(numpy_type if numpy_type.isnative else numpy_type.newbyteorder("="))
    if found is None and numpy_type.name == "bfloat16":
        return BF16
    if found is None:
        raise UnsupportedError(f"element type {numpy_type} is not supported; the types are {', '.join(DTYPES)}")
    return found


def integer_type(bits: int, *, signed: bool = True) -> DType:
    return DTYPES[f"{'i' if signed else 'u'}{bits}"]
