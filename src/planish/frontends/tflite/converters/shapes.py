"""Operators that only move elements."""

from planish import operators as ops
from planish.frontends.tflite.registry import Operation, converter
from planish.ir.graph import Value


@converter("RESHAPE")
def reshape(op: Operation, x: Value, shape: Value | None = None) -> Value:
    if shape is not None and shape.rank == 1:
        return ops.reshape(x, ops.read_sizes(shape))
    stated = [int(extent) for extent in op.get("new_shape", op.output.shape)]
    return ops.reshape(x, [] if stated == [0] else stated)  # old files write a scalar's shape so
