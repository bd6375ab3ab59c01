"""Integers of 4 and 2 bits. The graph carries each in a byte, and the importer remembers which values are such."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx

from planish.base.dtypes import I8, U8, DType


@dataclass(frozen=True)
class NarrowInteger:
    bits: int
    carrier: DType

    def __str__(self) -> str:
        return f"{'' if self.carrier.is_signed else 'U'}INT{self.bits}"

    @property
    def lowest(self) -> int:
        return -(1 << self.bits - 1) if self.carrier.is_signed else 0

    @property
    def highest(self) -> int:
        return self.lowest + (1 << self.bits) - 1


NARROW_INTEGERS: dict[int, NarrowInteger] = {
    onnx.TensorProto.INT4: NarrowInteger(4, I8),
    onnx.TensorProto.UINT4: NarrowInteger(4, U8),
    onnx.TensorProto.INT2: NarrowInteger(2, I8),
    onnx.TensorProto.UINT2: NarrowInteger(2, U8),
}

_MOVE_ELEMENTS = {"Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
NARROW_READERS = _MOVE_ELEMENTS | {
    "Cast",
    "DequantizeLinear",
    "GatherBlockQuantized",
    "QuantizeLinear",
    "Shape",
    "Size",
}
"""The ops for which it does no harm that a byte holds more."""


def narrow_result(
    op_type: str, inputs: Sequence[NarrowInteger | None], attributes: Mapping[str, onnx.AttributeProto]
) -> NarrowInteger | None:
    """The type of a node's result, if it is narrow. `inputs` says the same of the node's inputs."""
    if op_type in _MOVE_ELEMENTS and inputs:
        return inputs[0]
    if op_type == "QuantizeLinear" and len(inputs) > 2 and inputs[2]:
        return inputs[2]
    if op_type == "QuantizeLinear" and "output_dtype" in attributes:
        return NARROW_INTEGERS.get(attributes["output_dtype"].i)
    if op_type == "Cast" and "to" in attributes:
        return NARROW_INTEGERS.get(attributes["to"].i)
    if op_type == "Constant" and "value" in attributes:
        return NARROW_INTEGERS.get(attributes["value"].t.data_type)
    return None
