"""Gives products of bytes the pair of signs that the processor has a dot product for."""

from planish import operators as ops
from planish.base.dtypes import I8, I32, U8, DType
from planish.ir.graph import Value
from planish.operators.primitives.contractions import Contract, Conv
from planish.rewrite import Rule
from planish.targets.cpu.machine.processor import Processor, values_of


def sign_rule(cpu: Processor) -> Rule:
    """The rewrite rule for this processor."""

    def cost(left: DType, right: DType) -> float:
        return cpu.integer_dot(values_of(left), values_of(right)).cost

    def shift_bytes_for_dot_product(y: Value, x: Value, w: Value) -> Value | None:
        """x @ w  ->  (x - 128) @ w + 128 * sum(w), or the other way about, so that one instruction sums four"""
        product = y.op(Contract)
        conv = y.op(Conv)
        op = product if product and product.is_matmul else conv
        if op is None or y.dtype is not I32 or x.dtype not in (I8, U8) or w.constant is None:
            return None
        other = I8 if x.dtype is U8 else U8
        if cost(other, w.dtype) >= cost(x.dtype, w.dtype):
            return None
        if conv:
            sums = ops.reduce("add", ops.cast(w, I32), range(2, w.rank), keepdims=True)
            sums = ops.reshape(sums, w.shape[:2] + (1,) * (y.rank - 3))
        else:
            sums = ops.reduce("add", ops.cast(w, I32), -2, keepdims=True)
        shifted = ops.bitcast(ops.bitcast(x, U8) ^ 128, other)
        return ops.emit(op, shifted, w) + sums * (128 if other is I8 else -128)

    return Rule(shift_bytes_for_dot_product, ("contract", "conv"))
