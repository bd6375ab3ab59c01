"""onnxruntime's ops on weights that are packed several to a byte."""

import math

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, I32, I64, U8
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.onnx.microsoft import MICROSOFT
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.formats import BlockScaled
from planish.ir.graph import Value
from planish.operators.primitives.quantisation import dequantise_blocks, named
from planish.operators.primitives.scaled import QuantisedMatrix
from planish.symbolic import Size, ceil_div, product

_INT8_INPUTS = 4  # the `accuracy_level` that permits them
# bitsandbytes' two sets of levels, by `quant_type`: a float of 4 bits, and quantiles of the normal distribution.
_FP4_MAGNITUDES = (0, 0.0625 / 12, 8 / 12, 1, 4 / 12, 6 / 12, 2 / 12, 3 / 12)
_FP4 = (*_FP4_MAGNITUDES, *(-level for level in _FP4_MAGNITUDES))
_NF4 = (
    *(-1.0, -0.6961928010, -0.5250730515, -0.3949174881, -0.2844413817, -0.1847734302, -0.0910500363, 0.0),
    *(0.0795802996, 0.1609302014, 0.2461123019, 0.3379152417, 0.4407098293, 0.5626170039, 0.7229568362, 1.0),
)
_BNB_LEVELS = {0: _FP4, 1: _NF4}


def _unpack(packed: Value, bits: int) -> Value:
    """The fields of each byte along the last axis, lowest first."""
    if packed.constant is not None:  # the result is larger than its operand, so it would not fold by itself
        fields = packed.constant[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & np.uint8((1 << bits) - 1)
        return ops.constant(fields.reshape(*fields.shape[:-2], -1))
    shifted = ops.elementwise("shr", ops.unsqueeze(packed, -1), ops.constant(range(0, 8, bits), U8))
    return ops.reshape(shifted & ((1 << bits) - 1), (*packed.shape[:-1], packed.shape[-1] * (8 // bits)))


def _as_matrix(x: Value, rows: int, columns: Size, name: str) -> Value:
    """The elements of x, in whatever shape the file gives them."""
    message = f"{named(x, name)} has {{}} elements, but {rows} rows of {columns} need {{}}"
    ops.require_equal(x.size, rows * columns, message)
    return ops.reshape(x, (rows, columns))


def _words(packed: Value) -> Value:
    """Rows of bytes as rows of 32-bit words."""
    if packed.constant is not None:
        return ops.constant(np.ascontiguousarray(packed.constant).view("<i4"))  # the same memory, for every reader
    rows, length = packed.shape
    quads = ops.cast(ops.reshape(packed, (rows, length // 4, 4)), I32)
    return ops.reduce("add", ops.elementwise("shl", quads, ops.constant(range(0, 32, 8), I32)), -1)


def _check_format(weights: Value, bits: int, block: int) -> None:
    name = f"'{weights.name}'" if weights.name else "the weights"
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"{name}: weights of {bits} bits are not supported; 2, 4 and 8 are")
    if block < 16 or not math.log2(block).is_integer():
        raise ModelError(f"{name}: the block_size is {block}, but must be a power of two from 16 up")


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
    _check_format(packed, bits, block)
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


@converter("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(node: OnnxNode, a: Value, packed: Value, scales: Value) -> Value:
    """The blocks run through the whole matrix [N, K], across its rows, and a byte's high nibble comes first."""
    depth = node["K"]
    width = node["N"]
    block = node["block_size"]
    _check_format(packed, 4, block)
    if node["quant_type"] not in _BNB_LEVELS:
        raise ModelError(f"the attribute 'quant_type' is {node['quant_type']}, but must be 0 (FP4) or 1 (NF4)")
    if not node["transB"]:  # it is meant for training, and onnxruntime's CPU kernel does not follow its definition
        raise UnsupportedError("transB=0 is not supported")
    levels = _BNB_LEVELS[node["quant_type"]]
    packed = _as_list(packed, ceil_div(width * depth, 2), "B")
    scales = _as_list(scales, ceil_div(width * depth, block), "absmax")
    swapped = ops.elementwise("shl", packed, 4) | ops.elementwise("shr", packed, 4)
    run = math.gcd(depth, block)  # so many neighbours in a row always share a scale
    if run >= 16 and width * depth:
        words = _words(ops.reshape(swapped, (width, depth // 2)))
        scales = ops.reshape(_repeated(scales, block // run, width * depth // run), (width, depth // run))
        y = QuantisedMatrix(BlockScaled(4, run, levels=levels), depth, words, scales).product(a)
    else:
        codes = ops.narrow(_unpack(swapped, 4), 0, 0, width * depth)
        weights = ops.gather(ops.constant(levels, F32), [codes]) * ops.widen(_repeated(scales, block, width * depth))
        y = ops.matmul(ops.widen(a), ops.transpose(ops.reshape(weights, (width, depth))))
    return ops.cast(y, a.dtype)


def _as_list(x: Value, count: Size, name: str) -> Value:
    ops.require_equal(x.size, count, f"{named(x, name)} has {{}} elements, but must have {{}}")
    return ops.reshape(x, (count,))


def _repeated(x: Value, times: int, length: int) -> Value:
    """A list with each element of x so many times over, cut to a length."""
    if x.constant is not None:
        return ops.constant(x.constant[np.arange(length) // times])
    return ops.reindex(x, (length,), lambda at: [at // times])


@converter("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantised(
    node: OnnxNode, data: Value, indices: Value, scales: Value, zeros: Value | None = None
) -> Value:
    """Unlike Gather, it gives zeros for an index that is out of range."""
    axis = ops.normalise_axis(node["gather_axis"], data.rank)
    block_axis = ops.normalise_axis(node["quantize_axis"], data.rank)
    bits = node["bits"]
    block = node["block_size"]
    _check_format(data, bits, block)
    narrow = node.narrow_inputs[0]
    if zeros and node.narrow_inputs[3] != narrow:
        raise ModelError("the data and the zero points must have one element type")
    if narrow and narrow.bits != bits:
        raise ModelError(f"the attribute 'bits' is {bits}, but the data is {narrow}")
    if not narrow and (data.dtype is not U8 or axis != 0 or block_axis != data.rank - 1 or data.rank < 2):
        raise ModelError("data in bytes must be u8, gathered along its first axis and quantised along its last")

    per_element = 1 if narrow else 8 // bits
    blocks = ceil_div(data.shape[block_axis] * per_element, block)
    scales = ops.match_shape(scales, ops.replaced(data.shape, block_axis, blocks), named(scales, "scales"))
    if zeros:
        shape = ops.replaced(data.shape, block_axis, ceil_div(blocks, per_element))
        zeros = ops.match_shape(zeros, shape, named(zeros, "zero_points"))

    indices = ops.cast(indices, I64)
    is_valid = (indices >= -data.shape[axis]) & (indices < data.shape[axis])
    indices = ops.where(is_valid, indices, 0)
    if narrow:
        found = ops.gather(dequantise_blocks(data, scales, zeros, block_axis, block, F32), [indices], axis)
    else:
        found = _packed_rows(BlockScaled(bits, block, zero=1 << bits - 1), data, scales, zeros, indices)
    is_valid = ops.reshape(is_valid, (*indices.shape, *(1,) * (data.rank - 1 - axis)))
    return ops.cast(ops.where(is_valid, found, 0), scales.dtype)


def _packed_rows(format: BlockScaled, packed: Value, scales: Value, zeros: Value | None, indices: Value) -> Value:
    """The slices at these indices of a table of packed bytes, in f32."""
    count, *inner, length = packed.shape
    rows = product([count, *inner])
    blocks = scales.shape[-1]
    depth = ops.static_size(length * (8 // format.bits), "the width of a quantised table")
    packed = ops.reshape(packed, (rows, length))
    packed = _padded(packed, -depth % format.block * format.bits // 8)
    if zeros:
        zeros = ops.narrow(_unpack(ops.reshape(zeros, (rows, zeros.shape[-1])), format.bits), 1, 0, blocks)
    matrix = QuantisedMatrix(format, depth, _words(packed), ops.reshape(scales, (rows, blocks)), zeros)
    if inner:  # each index stands for several rows
        first = ops.reshape(indices * ops.sizes(product(inner)), (*indices.shape, *(1,) * len(inner)))
        indices = first + ops.reshape(ops.iota(product(inner)), inner)
    return matrix.rows(indices)


def _padded(packed: Value, count: int) -> Value:
    if packed.constant is not None and count:
        return ops.constant(np.pad(packed.constant, [(0, 0), (0, count)]))
    return ops.pad(packed, (0, 0), (0, count))
