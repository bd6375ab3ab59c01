"""Products with quantised and 16-bit weights, which stay narrow in memory."""

import ml_dtypes
import numpy as np
import pytest
from fuzz.guard import guarded
from support.graphs import Built, assert_close, check, choices, launches

import planish
from planish import operators as ops
from planish.ir.formats import BlockScaled
from planish.operators.primitives.scaled import QuantisedMatrix

ROWS = (0, 1, 2, 7, 8, 13, 17, 131)
FORMATS = {
    "4 bits": (BlockScaled(4, 32, 8), None),
    "4 bits with zero points": (BlockScaled(4, 16), np.uint8),
    "4 bits with float zero points": (BlockScaled(4, 128), np.float32),
    "8 bits": (BlockScaled(8, 32, 128), None),
    "8 bits with zero points": (BlockScaled(8, 64), np.uint8),
    "2 bits": (BlockScaled(2, 32, 2), None),
}


class Quantised:
    """Random weights, and their values worked out apart from the compiler."""

    def __init__(self, format, zero_type, columns, depth, seed=0):
        rng = np.random.default_rng(seed)
        blocks = columns, -(-depth // format.block)
        self.format = format
        self.codes = rng.integers(0, 1 << format.bits, (columns, depth), np.uint8)
        self.codes[0] = format.largest_code  # with a row of ones, the largest sum that there can be
        self.scales = rng.standard_normal(blocks, np.float32)
        self.zeros = None if zero_type is None else rng.uniform(0, format.largest_code, blocks).astype(zero_type)
        of_weight = np.arange(depth) // format.block
        zeros = format.zero if zero_type is None else self.zeros[:, of_weight]
        self.values = (self.codes.astype(float) - zeros) * self.scales[:, of_weight]

    def matrix(self):
        return QuantisedMatrix.of_codes(self.format, self.codes, self.scales, self.zeros)


def inputs(rows, depth):
    x = np.random.default_rng(rows).standard_normal((rows, depth), np.float32)
    x[1:2] = 1
    return x


def rounded(x, run):
    """To 8 bits, with a scale for each run."""
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % run)]).reshape(len(x), -(-x.shape[1] // run), run)
    peak = np.abs(padded).max(-1, keepdims=True)
    whole = np.rint(padded * (np.float32(127) / peak))
    return (whole * peak / 127).reshape(len(x), padded.shape[1] * run)[:, : x.shape[1]]


@pytest.mark.parametrize("may_round", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_product(name, may_round, real_cpu):
    w = Quantised(*FORMATS[name], 300, 200)
    model = Built(lambda x: w.matrix().product(x * 2, may_round_inputs=may_round) + 1, ["f32[M,200]"])
    program = planish.compile(model, cpu=real_cpu, threads=2)
    rounds = any("inputs rounded" in choice for choice in choices(program))
    assert launches(program) == ["matmul"] and rounds <= may_round
    for rows in ROWS:
        x = inputs(rows, 200)
        seen = rounded(x * 2, min(w.format.block, 32)) if rounds else x * 2
        with guarded():
            assert_close(program(x), (seen @ w.values.T + 1).astype(np.float32))


def test_strict_precision_leaves_the_inputs_unrounded():
    w = Quantised(*FORMATS["4 bits"], 40, 64)
    check(lambda x: w.matrix().product(x, may_round_inputs=True), "f32[3,64]", precision="strict")


@pytest.mark.parametrize("value", [np.nan, np.inf, 0, 1e-42, 1e30])
def test_rounding_keeps_what_is_special_in_its_own_row(value):
    w = Quantised(*FORMATS["4 bits"], 40, 64)
    program = planish.compile(Built(lambda x: w.matrix().product(x, may_round_inputs=True), ["f32[3,64]"]))
    x = inputs(3, 64)
    plain = program(x)
    x[1, :32] = value
    y = program(x)
    np.testing.assert_array_equal(y[::2], plain[::2])
    if np.isfinite(value):
        assert_close(y[1], (x[1] @ w.values.T).astype(np.float32))
    else:
        assert not np.isfinite(y[1]).any()


def test_layers_share_a_kernel_and_products_of_one_input_a_launch():
    layers = [[Quantised(*FORMATS["4 bits"], 64, 64, seed + each) for each in range(2)] for seed in (0, 2)]

    def model(x):
        return [w.matrix().product(y) for y, layer in zip((x, x * x), layers) for w in layer]

    program = check(model, "f32[M,64]", sizes=[{"M": 1}, {"M": 40}])
    assert launches(program).count("matmul") == 2


def test_a_tied_embedding_is_held_once():
    w = Quantised(*FORMATS["4 bits"], 1001, 256)
    w.scales = w.scales.astype(ml_dtypes.bfloat16).astype(np.float32)

    def model(ids):
        matrix = w.matrix()
        return matrix.product(matrix.rows(ids))

    program = check(model, "i64[M]", sizes=[{"M": 1}, {"M": 30}])
    assert program.whole().executable.artifact.weights.nbytes < 1.05 * w.codes.size * 18 / 32
    with pytest.raises(planish.PlanishError, match="index 1001 is out of range"):
        program(np.int64([1001]))


@pytest.mark.parametrize(("columns", "depth"), [(1, 40), (5, 1), (1, 1)])
def test_degenerate_matrices(columns, depth):
    w = Quantised(*FORMATS["4 bits with zero points"], columns, depth)
    check(lambda x: w.matrix().product(x), f"f32[M,{depth}]", sizes=[{"M": 1}, {"M": 9}])


@pytest.mark.parametrize("given_as", ["f32", "itself"])
@pytest.mark.parametrize(("half", "name"), [(np.float16, "f16"), (ml_dtypes.bfloat16, "bf16")])
def test_weights_that_16_bits_hold_stay_narrow(half, name, given_as, cpu):
    w = np.random.default_rng(0).standard_normal((300, 250)).astype(half)

    def model(x):
        weights = ops.constant(w.astype(np.float32) if given_as == "f32" else w)
        return ops.matmul(x, weights, x.dtype)

    program = check(model, "f32[M,300]", sizes=[{"M": rows} for rows in ROWS], cpu=cpu)
    assert f"weights held in {name}" in choices(program)
    assert program.whole().executable.artifact.weights.nbytes < 1.1 * w.nbytes


def test_one_weight_that_needs_f32_keeps_the_matrix_wide():
    w = np.ones((300, 250), np.float32)
    w[-1, -1] += 2**-20
    program = planish.compile(Built(lambda x: ops.matmul(x, ops.constant(w)), ["f32[1,300]"]))
    assert program(np.eye(1, 300, 299, np.float32))[0, -1] == w[-1, -1]


def test_fast_precision_multiplies_in_bf16_where_there_is_an_instruction(real_cpu):
    w = np.random.default_rng(0).standard_normal((77, 50), np.float32)
    program = planish.compile(
        Built(lambda x: ops.matmul(x, ops.constant(w)), ["f32[M,77]"]), precision="fast", cpu=real_cpu
    )
    dtype = ml_dtypes.bfloat16 if "multiplied in bf16" in choices(program) else np.float32
    for rows in ROWS:
        x = inputs(rows, 77)
        assert_close(program(x), (x.astype(dtype).astype(float) @ w.astype(dtype).astype(float)).astype(np.float32))
