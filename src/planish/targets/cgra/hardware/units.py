"""What the units compute, on Python numbers. Integers wrap, and each float op rounds once to its type."""

import operator
from array import array
from collections.abc import Callable
from typing import Any

import numpy as np

from planish.base.dtypes import BOOL, F32, F64, DType
from planish.operators.primitives.pointwise import convert, evaluate_function
from planish.targets.cgra.hardware.opcodes import Action

Function = Callable[..., Any]
_EXACT: dict[str, Function] = {
    name: getattr(operator, f"__{name}__") for name in ("eq", "ne", "lt", "le", "and", "or", "xor")
}


def _rounding(dtype: DType) -> Function:
    if dtype is F32:
        return lambda x: array("f", (x,))[0]  # for +, - and *, rounding through f64 gives the same bits
    if dtype is F64:
        return float
    if dtype.is_float:
        return lambda x: convert(np.asarray(x, np.float32), dtype).item()
    low = int(dtype.lowest)
    span = 1 << dtype.bits
    return lambda x: (x - low) % span + low


def arithmetic(name: str, dtype: DType) -> Function:
    """A function of the loop IR on one type. The common ones avoid NumPy, which is slow on single numbers."""
    if name in _EXACT:
        return _EXACT[name]
    if name in ("add", "sub", "mul"):
        exact = getattr(operator, name)
        rounded = _rounding(dtype)
        return lambda a, b: rounded(exact(a, b))
    return lambda *operands: evaluate_function(name, *(np.asarray(x, dtype.numpy) for x in operands)).item()


def unit_function(action: Action) -> Function:
    """For an op that touches no memory and needs all of its operands."""
    dtype = action.type
    to = action.to
    if action.function:
        return arithmetic(action.function, dtype)
    if to and action.opcode == "BITCAST":
        return lambda x: np.asarray(x, dtype.numpy).view(to.numpy).item()
    if to:
        if to.is_integer and (dtype.is_integer or dtype is BOOL):
            return _rounding(to)
        return lambda x: convert(np.asarray(x, dtype.numpy), to).item()
    if action.opcode == "GRANT_PREDICATE":
        return lambda value, predicate: value if predicate else None
    if action.opcode in ("MUL_ADD", "FMUL_FADD"):
        multiply = arithmetic("mul", dtype)
        add = arithmetic("add", dtype)
        return lambda a, b, total: add(total, multiply(a, b))
    return lambda x: x
