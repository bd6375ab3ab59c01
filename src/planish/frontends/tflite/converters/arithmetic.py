"""Arithmetic on two tensors."""

from planish import operators as ops
from planish.base.dtypes import I16
from planish.frontends.tflite.quantisation import activate, centred, fused_bounds, requantised
from planish.frontends.tflite.registry import Operation, converter
from planish.ir.graph import Value
from planish.operators.library.fixed_point import Multiplier


def _on_one_scale(op: Operation, a: Value, b: Value, headroom: int) -> tuple[Value, Value, float]:
    """Both operands in i32, and the size of their steps. `headroom` is in bits."""
    common = 2 * float(max(op.input(0).scale, op.input(1).scale))
    a, b = (
        Multiplier.of(float(tensor.scale) / common).times(centred(x, tensor) * (1 << headroom))
        for x, tensor in ((a, op.input(0)), (b, op.input(1)))
    )
    return a, b, common / (1 << headroom)


@converter("ADD", "SUB")
def add(op: Operation, a: Value, b: Value) -> Value:
    function = op.kind.lower()
    if not op.output.is_quantised:
        return activate(op, ops.elementwise(function, a, b))
    a, b, step = _on_one_scale(op, a, b, 15 if a.dtype is I16 else 20)
    return requantised(ops.elementwise(function, a, b), step / float(op.output.scale), op.output, fused_bounds(op))
