import numpy as np
import pytest
from support.graphs import check, launches, weights
from support.matrix_cases import CASES

from planish import operators as ops

SIZES = [{"A": a, "B": b} for a, b in [(0, 3), (3, 0), (1, 1), (2, 7), (9, 33), (17, 64), (40, 301), (3, 9001)]]
MATRIX = "f32[A,B]"


@pytest.mark.parametrize("name", CASES)
def test_every_size_from_one_compile(name, cpu):
    check(CASES[name], MATRIX, sizes=SIZES, cpu=cpu)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("shape", ["1,1", "5,22", "32,96", "67,1100"])
def test_fixed_sizes(name, shape, cpu):
    check(CASES[name], f"f32[{shape}]", cpu=cpu)


@pytest.mark.parametrize("dtype", ["bool", "i8", "u16", "i32", "i64", "f16", "bf16", "f64"])
def test_moving_other_types(dtype, cpu):
    def model(x):
        return ops.transpose(x), ops.pad(x, (1, 2), (0, 5), 1), ops.reduce("max", x, 1), ops.reduce("min", x, 0)

    check(model, f"{dtype}[A,B]", sizes=SIZES[:-1], cpu=cpu)


def test_a_norm_is_one_kernel():
    program = check(lambda x: ops.layer_norm(x, weights(96), weights(96)), "f32[B,T,96]", sizes=[{"B": 2, "T": 77}])
    assert launches(program) == ["reduction"]


@pytest.mark.parametrize("axis", [0, 1])
def test_long_sums_do_not_drift(axis, cpu):
    program = check(lambda x: ops.reduce("add", x, axis), MATRIX, sizes=[], cpu=cpu)
    tenths = np.full((3, 2_000_000) if axis else (2_000_000, 3), 0.1, np.float32)
    np.testing.assert_allclose(program(tenths), 200_000, rtol=1e-5)


@pytest.mark.parametrize("after", ["sum", "maximum", "shuffle back", "product"])
def test_axes_that_are_split_and_then_merged(after):
    """Reading through a pixel shuffle splits both axes of the picture, whose halves then merge with each other."""

    def function(x):
        picture = ops.reshape(ops.transpose(x, (0, 2, 1, 3, 4)), (6, 10, 8))
        if after == "shuffle back":
            return ops.transpose(ops.reshape(picture * 2, (3, 2, 5, 2, 8)), (0, 2, 1, 3, 4))
        if after == "product":
            return ops.reduce("add", ops.matmul(picture, weights(8, 16)), (0, 1))
        return ops.reduce("add" if after == "sum" else "max", picture, (0, 1))

    check(function, "f32[3,5,2,2,8]")


def test_a_large_table_is_copied_in_pieces(monkeypatch):
    monkeypatch.setattr("planish.targets.cpu.host.weights._BYTES_AT_ONCE", 1000)
    check(lambda x: x + weights(101, 19), "f32[101,19]")


def test_padding_whose_amounts_are_sizes(cpu):
    """The two sides share one loop. An amount may cut, and may cut all."""

    def model(x, before, after):
        amounts = [(2, n - 3) for n in (before.shape[0], after.shape[0])]
        return ops.pad(ops.pad(x, (0, 0), (0, 6), 2), *amounts, 7)

    sizes = [{"A": 2, "B": b, "L": left, "R": right} for b in (0, 1, 40) for left in (0, 3, 30) for right in (0, 3, 21)]
    check(model, MATRIX, "f32[L]", "f32[R]", sizes=sizes, cpu=cpu)
