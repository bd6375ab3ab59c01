"""The bytes of a tensor, read as another type."""

from planish.base.dtypes import BOOL, U8, DType, integer_type
from planish.base.errors import ModelError
from planish.ir.graph import Value
from planish.operators.primitives.build import iota, require
from planish.operators.primitives.pointwise import bitcast, cast, elementwise
from planish.operators.primitives.reductions import reduce
from planish.operators.primitives.views import reshape, unsqueeze


def reinterpreted(x: Value, dtype: DType) -> Value:
    """As NumPy's `view`, with the lowest byte first. If the widths differ, the last axis grows or shrinks."""
    if x.dtype is dtype:
        return x
    if x.dtype is BOOL:
        return reinterpreted(cast(x, U8), dtype)
    if dtype is BOOL:
        return cast(reinterpreted(x, U8), BOOL)
    if x.dtype.bits == dtype.bits:
        return bitcast(x, dtype)
    if x.rank == 0:
        raise ModelError(f"{x.type} has no axis along which to be read as {dtype}")
    narrow, wide = (integer_type(bits, signed=False) for bits in sorted((x.dtype.bits, dtype.bits)))
    ratio = wide.bits // narrow.bits
    shifts = cast(iota(ratio) * narrow.bits, wide)
    *outer, length = x.shape
    if dtype.bits == narrow.bits:
        pieces = cast(elementwise("shr", unsqueeze(bitcast(x, wide), -1), shifts), narrow)
        return bitcast(reshape(pieces, (*outer, length * ratio)), dtype)
    require(-(length % ratio), f"{{}} elements of {x.dtype} do not make whole ones of {dtype}", length)
    pieces = reshape(cast(bitcast(x, narrow), wide), (*outer, length // ratio, ratio))
    return bitcast(reduce("add", elementwise("shl", pieces, shifts), -1), dtype)
