import numpy as np
import pytest
from support.onnx_peer import agree, drawn, fed, given

i32 = np.int32
PROJECTION = drawn(16, 48, scale=0.3), drawn(48)


@pytest.mark.parametrize("op", ["BiasGelu", "FastGelu"])
def test_gelu(op):
    agree(f"com.microsoft.{op}", fed(2, 3, 20), drawn(20))


def test_fused_matmul():
    agree("com.microsoft.FusedMatMul", fed(2, 4, 3), fed(2, 5, 4), transA=1, transB=1, alpha=0.3)
    agree("com.microsoft.FusedMatMul", fed(3, 2, 4), fed(2, 4, 5), transBatchA=1)


def test_skip_normalisation():
    agree("com.microsoft.SkipLayerNormalization", fed(2, 3, 20), fed(2, 3, 20), drawn(20), fed(20), fed(20))
    agree("com.microsoft.SkipSimplifiedLayerNormalization", fed(2, 3, 20), fed(2, 3, 20), drawn(20))


def test_embedding():
    ids, segments, mask = (given(i32(x)) for x in ([[3, 1, 4], [1, 5, 0]], [[0, 1, 1]] * 2, [[1, 1, 0], [1, 1, 1]]))
    tables = drawn(6, 8), drawn(5, 8), drawn(2, 8)
    agree("com.microsoft.EmbedLayerNormalization", ids, segments, *tables, drawn(8), fed(8), mask, outputs=2)


@pytest.mark.parametrize("mask", [None, [5, 2], [5, 4, 0, 2], [[1, 1, 0, 1, 0], [1] * 5]])
def test_attention_masks(mask):
    agree("com.microsoft.Attention", fed(2, 5, 16), *PROJECTION, mask and given(i32(mask)), num_heads=2)


def test_causal_attention_with_a_cache():
    sizes = [{"S": 1, "P": 6}, {"S": 4, "P": 2}]
    operands = fed(1, "S", 16), *PROJECTION, None, fed(2, 1, 2, "P", 8)
    agree("com.microsoft.Attention", *operands, num_heads=2, unidirectional=1, outputs=2, sizes=sizes)


def test_cross_attention():
    operands = fed(2, 3, 16), fed(2, 5, 16), fed(2, 5, 8), drawn(40), None, fed(1, 2, 3, 5)
    agree("com.microsoft.MultiHeadAttention", *operands, num_heads=2)


def test_quantised_attention():
    operands = fed(1, 5, 16, dtype=np.uint8), drawn(16, 48, dtype=np.uint8), drawn(48), np.float32(0.01)
    agree("com.microsoft.QAttention", *operands, np.float32(0.002), None, np.uint8(128), np.uint8(120), num_heads=2)
