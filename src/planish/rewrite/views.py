"""Chains of views, as one. No view is ever run, so this only keeps patterns visible and indices short."""

from typing import TypeGuard

from planish import operators as ops
from planish.base.dtypes import Array
from planish.ir.graph import Value
from planish.operators.primitives.build import FOLDED_VIEW_ELEMENTS
from planish.operators.primitives.contractions import Contract
from planish.operators.primitives.pointwise import Elementwise, common_shape
from planish.operators.primitives.view_ops import Reshape, Transpose
from planish.rewrite.engine import rule


@rule("transpose")
def merge_transposes(y: Value, x: Value) -> Value | None:
    """transpose(transpose(x, p), q)  ->  transpose(x, p[q])"""
    inner = x.op(Transpose)
    outer = y.op(Transpose)
    return ops.transpose(x.source, [inner.order[d] for d in outer.order]) if inner and outer else None


@rule("reshape", reported=False)
def merge_reshapes(y: Value, x: Value) -> Value | None:
    """reshape(reshape(x, a), b)  ->  reshape(x, b)"""
    if not x.op(Reshape):
        return None
    return x.source if x.source.shape == y.shape else ops.emit(Reshape(y.shape), x.source)


@rule("add", "sub", "mul", "div", "min", "max", "select", "eq", "lt", "le", reported=False)
def broadcast_implicitly(y: Value, *operands: Value) -> Value | None:
    """f(broadcast(a), b)  ->  broadcast(f(a, b))"""
    op = y.op(Elementwise)
    narrow = [x.source if x.operands("broadcast") else x for x in operands]
    if op is None or narrow == list(operands):
        return None
    found = ops.emit(op, *narrow)
    return found if common_shape(*(x.shape for x in narrow)) == y.shape else ops.broadcast_to(found, y.shape)


@rule("add", "mul", "select", reported=False)
def shrink_uniform_constant(y: Value, *operands: Value) -> Value | None:
    """f(x, a large constant of one value)  ->  f(x, that value), as for a mask that hides nothing"""
    op = y.op(Elementwise)
    shrunk = [ops.constant(x.constant.flat[0]) if _is_large_and_uniform(x.constant) else x for x in operands]
    return ops.broadcast_to(ops.emit(op, *shrunk), y.shape) if op and shrunk != list(operands) else None


def _is_large_and_uniform(array: Array | None) -> TypeGuard[Array]:
    if array is None or array.size <= FOLDED_VIEW_ELEMENTS:
        return False
    bits = array.view(f"u{array.itemsize}")  # so that the two zeros differ
    return bool((bits.flat[:16] == bits.flat[0]).all() and (bits == bits.flat[0]).all())


@rule("contract")
def share_operand_across_batch(y: Value, left: Value, right: Value) -> Value | None:
    """x @ broadcast(w)  ->  x @ w, where only the batch is broadcast: constant weights can then be packed"""
    op = y.op(Contract)
    if op is None or not op.is_matmul:
        return None
    for side, wide in enumerate((left, right)):
        if not wide.operands("broadcast"):
            continue
        narrow = ops.with_rank(wide.source, y.rank)
        if narrow.shape[-2:] == wide.shape[-2:]:
            operands = (narrow, right) if side == 0 else (left, narrow)
            return ops.broadcast_to(ops.emit(op, *operands), y.shape)
    return None
