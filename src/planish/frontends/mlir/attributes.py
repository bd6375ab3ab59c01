"""Reads xDSL's attributes and types."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from xdsl.dialects import builtin
from xdsl.ir import Operation

from planish.base.dtypes import BOOL, DTYPES, I64, DType
from planish.base.errors import UnsupportedError
from planish.ir.types import MAX_RANK

DYNAMIC = -(1 << 63)
"""In a list of sizes or offsets: this one is an operand."""


def attribute(op: Operation, name: str) -> Any:
    """An op's property or attribute of this name, or None."""
    return op.properties.get(name, op.attributes.get(name))


def integers(found: Any) -> list[int]:
    """The numbers in an integer attribute, or in any kind of array of them."""
    if isinstance(found, builtin.IntegerAttr):
        return [found.value.data]
    if isinstance(found, builtin.ArrayAttr):
        return [number for item in found.data for number in integers(item)]
    return [int(number) for number in found.get_values()]


def text_of(found: Any) -> str:
    """xDSL holds a string as bytes if it has escapes beyond ASCII."""
    return found.data.decode(errors="replace") if isinstance(found.data, bytes) else str(found.data)


def segments(op: Operation, operands: Sequence[Any]) -> list[list[Any]]:
    """The operands of an op that has several lists of them, list by list."""
    ends = accumulate(integers(attribute(op, "operandSegmentSizes")), initial=0)
    return [list(operands[start:end]) for start, end in pairwise(ends)]


def is_tensor(type: Any) -> bool:
    return isinstance(type, builtin.TensorType)


def is_shaped(type: Any) -> bool:
    return isinstance(type, builtin.MemRefType | builtin.TensorType)


def dtype_of(type: Any) -> DType:
    """Signless integers are held as signed ones; each op says how it reads their bits."""
    if is_shaped(type) and len(type.get_shape()) > MAX_RANK:
        raise UnsupportedError(f"a type may have {MAX_RANK} dimensions at most")
    name = str(type.element_type if is_shaped(type) else type)
    found = {"index": I64, "i1": BOOL}.get(name) or DTYPES.get(name.replace("ui", "u").replace("si", "i"))
    if found is None:
        raise UnsupportedError(f"the type {type} is not supported")
    return found
