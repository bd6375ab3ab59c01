"""One model for each spelling of quantised weights, which every target must get right and keep packed."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

import planish
from support.graphs import assert_close
from support.onnx_peer import drawn
from support.onnx_text import normal, parse

DEPTH = 256
WIDTH = 128
_MARGIN = 4096  # bytes, for alignment and small constants


@dataclass
class Case:
    body: str
    """It computes y from the rows x, or from the indices ids."""
    weights: dict
    bits: float
    """That one of DEPTH * WIDTH weights may take, with its share of the scales and zero points."""
    quantize: str | None = None

    def compile(self, **options):
        given = "int64[M] ids" if "ids" in self.body else f"float[M, {DEPTH}] x"
        model = parse(f"({given}) => (y)", self.body, **self.weights)
        model.opset_import.add(domain="com.microsoft", version=1)
        return planish.compile(model, quantize=self.quantize, **options)

    def input(self, rows):
        return np.arange(rows) * 7 % WIDTH - 3 if "ids" in self.body else normal(rows, DEPTH)

    def check(self, program, weight_bytes):
        reference = self.compile(target="reference")
        for rows in (1, 19):
            assert_close(program(self.input(rows)), reference(self.input(rows)))
        assert weight_bytes < DEPTH * WIDTH * self.bits / 8 + _MARGIN


def _bytes(*shape):
    return drawn(*shape, dtype=np.uint8)


def _nibbles(*shape):
    return (drawn(*shape, dtype=np.int8) >> 4).astype(ml_dtypes.int4)


_SHAPE = f"K = {DEPTH}, N = {WIDTH}, block_size = 32"
_PACKED = {"b": _bytes(WIDTH, DEPTH // 2), "s": normal(WIDTH, DEPTH // 32)}
_TIED = {"table": normal(WIDTH, DEPTH), "head": normal(WIDTH, DEPTH).T}
_LOOKUP_AND_HEAD = "x = Gather(table, ids) y = MatMul(x, head)"

CASES = {
    "MatMulNBits": Case(f"y = com.microsoft.MatMulNBits<{_SHAPE}, accuracy_level = 4>(x, b, s)", _PACKED, 5),
    "MatMulNBits with zero points": Case(
        f"y = com.microsoft.MatMulNBits<{_SHAPE}>(x, b, s, z)", _PACKED | {"z": _bytes(WIDTH, 4)}, 5.25
    ),
    "MatMulBnb4": Case(f"y = com.microsoft.MatMulBnb4<{_SHAPE}, quant_type = 1>(x, b, s)", _PACKED, 5),
    "a tied GatherBlockQuantized": Case(
        f"""x = com.microsoft.GatherBlockQuantized<block_size = 32>(b, ids, s)
        y = com.microsoft.MatMulNBits<{_SHAPE}>(x, b, s)""",
        _PACKED,
        5,
    ),
    "GatherBlockQuantized of int4": Case(
        "y = com.microsoft.GatherBlockQuantized<block_size = 32>(b, ids, s)", _PACKED | {"b": _nibbles(WIDTH, DEPTH)}, 5
    ),
    "blocked DequantizeLinear": Case(
        "w = DequantizeLinear<axis = 0, block_size = 32>(q, s, z) y = MatMul(x, w)",
        {"q": _nibbles(DEPTH, WIDTH), "s": normal(DEPTH // 32, WIDTH), "z": _nibbles(DEPTH // 32, WIDTH)},
        5.25,
    ),
    "QDQ with int4 activations": Case(
        """p = QuantizeLinear(x, half, one) a = DequantizeLinear(p, half, one)
        w = DequantizeLinear(q, s) y = MatMul(a, w)""",
        {"half": 0.5, "one": np.ones((), ml_dtypes.int4), "q": _nibbles(DEPTH, WIDTH), "s": normal(WIDTH)},
        4.5,
    ),
    "dynamic quantisation": Case(
        "y = com.microsoft.DynamicQuantizeMatMul(x, q, s)",
        {"q": drawn(DEPTH, WIDTH, dtype=np.int8), "s": normal(WIDTH)},
        8.5,
    ),
    "quantize=int4": Case(_LOOKUP_AND_HEAD, _TIED, 5, "int4"),
    "quantize=int8": Case(_LOOKUP_AND_HEAD, _TIED, 9, "int8"),
    "quantize=f16": Case("y = MatMul(x, head)", _TIED, 16, "f16"),
}
