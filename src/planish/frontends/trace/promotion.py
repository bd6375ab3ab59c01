"""Brings operands into the graph, and to one type by JAX's rules."""

import operator
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import reduce
from typing import Any

import numpy as np

from planish import operators as ops
from planish.base.dtypes import BOOL, DTYPES, F32, F64, I64, U64, DType, dtype_of, integer_type
from planish.base.errors import ModelError
from planish.frontends.convention import is_sparse
from planish.frontends.trace.recording import NotKeptError, active, is_keeping_a_loop
from planish.frontends.trace.tracer import Length, SparseTracer, Tracer
from planish.ir.graph import Value
from planish.symbolic import Size


def is_python_number(x: Any) -> bool:
    """np.float64 is a Python float, so that `x / np.sqrt(2)` stays f32."""
    return isinstance(x, int | float) and not isinstance(x, bool)


def lift(x: Any) -> Tracer:
    """Any operand as a tracer. Python numbers are weak, and a NumPy array becomes a weight."""
    if isinstance(x, Tracer):
        return x
    if isinstance(x, Value):
        return Tracer(x)
    if is_python_number(x):
        if isinstance(x, float):
            return Tracer(ops.constant(x, F64), weak=True)
        if not -(2**63) <= x < 2**64:
            raise ModelError(f"{x} does not fit in 64 bits")
        return Tracer(ops.constant(x, I64 if x < 2**63 else U64), weak=True)
    if isinstance(x, list | tuple | range):
        if any(isinstance(item, Tracer | np.ndarray) for item in _leaves(x)):
            return Tracer(ops.stack(promote(*x), 0))
        try:
            array = np.array(x)
        except ValueError:
            raise ModelError("the rows of a list must be equally long") from None
        return Tracer(ops.constant(array), all(map(is_python_number, _leaves(x))))
    if is_sparse(x) or isinstance(x, SparseTracer):
        raise ModelError("a sparse matrix is used through planish.sparse.spmv(A, x)")
    if not isinstance(x, bool) and not hasattr(x, "__array__"):
        raise ModelError(f"{x!r} is not an array or a number")
    return Tracer(active().weight(np.asarray(x)))


def _leaves(nested: Any) -> Iterable[Any]:
    for item in nested:
        yield from _leaves(item) if isinstance(item, list | tuple) else (item,)


class _Kind(IntEnum):
    """In promotion, a higher kind wins whatever the widths are."""

    BOOLEAN = 0
    INTEGER = 1
    FLOAT = 2


def _kind(dtype: DType) -> _Kind:
    if dtype.is_float:
        return _Kind.FLOAT
    return _Kind.INTEGER if dtype.is_integer else _Kind.BOOLEAN


def _join(a: DType, b: DType) -> DType:
    if _kind(a) != _kind(b):
        return max(a, b, key=_kind)
    if a.is_float or a.is_signed == b.is_signed:
        if a is not b and a.bits == b.bits:
            return F32  # f16 and bf16
        return max(a, b, key=lambda dtype: dtype.bits)
    signed, unsigned = (a, b) if a.is_signed else (b, a)
    return F64 if unsigned.bits == 64 else integer_type(max(signed.bits, 2 * unsigned.bits))


def common_type(operands: Sequence[Tracer], *, inexact: bool = False) -> tuple[DType, bool]:
    """The type that these are computed in, and whether the result is weak. `inexact` asks for a float."""
    strong = [x.value.dtype for x in operands if not x.weak]
    floats = [dtype for dtype in strong if dtype.is_float]
    dtype = reduce(_join, floats or strong, BOOL)
    weak_kinds = [_kind(x.value.dtype) for x in operands if x.weak]
    needed = _Kind.FLOAT if inexact else max(weak_kinds, default=_Kind.BOOLEAN)
    if needed <= _kind(dtype):
        return dtype, False
    if is_keeping_a_loop():
        _check_python_would_agree(operands, needed)
    if needed is _Kind.INTEGER:
        return I64, True
    if not strong and is_keeping_a_loop() and active().keeps_loops:
        return F64, True  # as the Python floats of the unrolled loop would be
    if all(x.weak and x.value.constant is not None for x in operands):
        return F64, True  # it folds, and may yet meet an f64 array
    return active().python_float, _Kind.FLOAT in weak_kinds or not strong


def _check_python_would_agree(operands: Sequence[Tracer], result: _Kind) -> None:
    """Were the loop unrolled, Python or NumPy would do the arithmetic on its counter, in types of their own."""
    strong = [x for x in operands if not x.weak]
    if result is _Kind.INTEGER and len(operands) > 1 and not strong and any(isinstance(x, Length) for x in operands):
        raise NotKeptError("it does more with its counter than add, subtract, multiply and divide")
    if strong and len(strong) < len(operands) and all(x.value.constant is not None for x in strong):
        raise NotKeptError("its counter meets a NumPy array of another kind")


def fits(x: Tracer, dtype: DType) -> bool:
    """Whether Python integers keep their value in this type."""
    known = x.value.constant
    if not (x.weak and dtype.is_integer and x.value.dtype.is_integer) or known is None or not known.size:
        return True
    return dtype.lowest <= int(known.min()) and int(known.max()) <= dtype.highest


def converted(x: Tracer, dtype: DType) -> Value:
    if not fits(x, dtype):
        raise ModelError(f"{x.value.constant} does not fit in {dtype}")
    return ops.rounding_cast(x.value, dtype)


def promote_weakly(*operands: Any, inexact: bool = False) -> tuple[list[Value], bool]:
    """The operands in their common type, and whether that is weak."""
    lifted = [lift(x) for x in operands]
    dtype, weak = common_type(lifted, inexact=inexact)
    return [converted(x, dtype) for x in lifted], weak


def promote(*operands: Any, inexact: bool = False) -> list[Value]:
    """The operands in their common type, for a result that is not weak."""
    values, weak = promote_weakly(*operands, inexact=inexact)
    return [ops.cast(x, active().python_float) if weak and x.dtype.is_float else x for x in values]


def array(x: Any, *, inexact: bool = False) -> Value:
    """One operand as a value of the graph. `inexact` asks for a float."""
    return promote(x, inexact=inexact)[0]


def truth(x: Any) -> Value:
    value = lift(x).value
    return value if value.dtype is BOOL else ops.elementwise("ne", value, 0)


def element_type(dtype: Any, default: DType = F32) -> DType:
    """A type as NumPy spells it, so "i8" has 8 bytes; or one of our names to which NumPy gives no meaning."""
    if dtype is None:
        return default
    if isinstance(dtype, str) and dtype == "f16":
        raise ModelError("'f16' has 16 bytes in NumPy, and 16 bits in `inputs`: write 'float16'")
    if isinstance(dtype, str) and dtype in DTYPES and dtype not in ("i8", "u8"):
        return DTYPES[dtype]
    try:
        return dtype_of(np.dtype(dtype))
    except TypeError:
        raise ModelError(f"{dtype!r} is not an element type") from None


def size(x: Any) -> Size:
    """A traced integer is read when the program runs."""
    if isinstance(x, Length):
        return x.expression
    if isinstance(x, Tracer) and x.value.dtype.is_integer and x.value.size == 1:
        return ops.read_size(x.value)
    if isinstance(x, Tracer) or not hasattr(x, "__index__"):
        raise ModelError(f"a size or a position must be an integer, not {x!r}")
    return operator.index(x)


def sizes(shape: Any) -> list[Size]:
    """A shape, or one size, as a list."""
    if isinstance(shape, list | tuple) or np.ndim(shape):
        return [size(x) for x in shape]
    return [size(shape)]


def axes(axis: Any) -> Any:
    """One axis, several or None, as Python integers."""
    if axis is None:
        return None
    if isinstance(axis, list | tuple | range):
        return [axes(one) for one in axis]
    if not isinstance(axis, int | np.integer | Tracer):
        raise ModelError(f"an axis is an integer, not {axis!r}")
    return operator.index(axis)
