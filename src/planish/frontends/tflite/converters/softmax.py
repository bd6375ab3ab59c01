"""Softmax."""

from planish import operators as ops
from planish.frontends.tflite.registry import Operation, converter
from planish.ir.graph import Value
from planish.operators.library import fixed_point


@converter("SOFTMAX")
def softmax(op: Operation, x: Value) -> Value:
    if x.dtype.is_float:
        return ops.softmax(x if op["beta"] == 1 else x * op["beta"], -1)
    if x.dtype.bits != 8:
        raise op.unsupported_types()
    return fixed_point.softmax(x, op["beta"] * float(op.input().scale), op.output.dtype)
