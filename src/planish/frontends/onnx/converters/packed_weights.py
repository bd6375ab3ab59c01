"""onnxruntime's ops on weights that are packed several to a byte."""

import math

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, I32, U8
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.onnx.microsoft import MICROSOFT
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.formats import BlockScaled
from planish.ir.graph import Value
from planish.operators.primitives.scaled import QuantisedMatrix
from planish.symbolic import Size, ceil_div

_INT8_INPUTS = 4  # the `accuracy_level` that permits them


def _unpack(packed: Value, bits: int) -> Value:
    """The fields of each byte along the last axis, lowest first."""
    if packed.constant is not None:  # the result is larger than its operand, so it would not fold by itself
        fields = packed.constant[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & np.uint8((1 << bits) - 1)
        return ops.constant(fields.reshape(*fields.shape[:-2], -1))
    shifted = ops.elementwise("shr", ops.unsqueeze(packed, -1), ops.constant(range(0, 8, bits), U8))
    return ops.reshape(shifted & ((1 << bits) - 1), (*packed.shape[:-1], packed.shape[-1] * (8 // bits)))


def _as_matrix(x: Value, rows: int, columns: Size, name: str) -> Value:
    """The elements of x, in whatever shape the file gives them."""
    message = f"{name} has {{}} elements, but {rows} rows of {columns} need {{}}"
    ops.require_equal(x.size, rows * columns, message)
    return ops.reshape(x, (rows, columns))


def _words(packed: Value) -> Value:
    """Rows of bytes as rows of 32-bit words."""
    if packed.constant is not None:
        return ops.constant(np.ascontiguousarray(packed.constant).view("<i4"))
    rows, length = packed.shape
    quads = ops.cast(ops.reshape(packed, (rows, length // 4, 4)), I32)
    return ops.reduce("add", ops.elementwise("shl", quads, ops.constant(range(0, 32, 8), I32)), -1)


@converter("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    node: OnnxNode,
    a: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
) -> Value:
    node.refuse("weight_prepacked")
    depth = node["K"]
    width = node["N"]
    bits = node["bits"]
    block = node["block_size"]
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"weights of {bits} bits are not supported; 2, 4 and 8 are")
    if block < 16 or not math.log2(block).is_integer():
        raise ModelError(f"the block_size is {block}, but must be a power of two from 16 up")
    if packed.size == 0:  # a projection that is left out
        return ops.broadcast_to(bias or ops.constant(0, a.dtype), (*a.shape[:-1], width))
    blocks = ceil_div(depth, block)
    packed = _as_matrix(packed, width, blocks * block * bits // 8, "B")
    scales = _as_matrix(scales, width, blocks, "scales")
    if zeros and zeros.dtype is U8:
        zeros = _as_matrix(zeros, width, ceil_div(blocks * bits, 8), "zero_points")
        zeros = ops.narrow(_unpack(zeros, bits), 1, 0, blocks)
    elif zeros:
        zeros = _as_matrix(zeros, width, blocks, "zero_points")

    format = BlockScaled(bits, block, zero=1 << bits - 1)
    if groups:
        y = ops.matmul(ops.widen(a), ops.transpose(_regrouped(format, packed, scales, zeros, groups, depth)))
    else:
        matrix = QuantisedMatrix(format, depth, _words(packed), scales, zeros)
        y = matrix.product(a, may_round_inputs=node["accuracy_level"] == _INT8_INPUTS)
    return ops.cast(y + ops.widen(bias) if bias else y, a.dtype)


def _regrouped(
    format: BlockScaled, packed: Value, scales: Value, zeros: Value | None, groups: Value, depth: int
) -> Value:
    """The weights in f32, where `groups` names the block of each. Those of one block are not neighbours."""
    members = ops.narrow(ops.reshape(groups, (groups.size,)), 0, 0, depth)
    levels = ops.cast(ops.narrow(_unpack(packed, format.bits), 1, 0, depth), F32)
    centre = ops.gather(ops.cast(zeros, F32), [members], 1) if zeros else format.zero
    return (levels - centre) * ops.gather(ops.cast(scales, F32), [members], 1)
