import pytest
from support.graphs import check, choices

from planish import operators as ops


@pytest.mark.parametrize(
    ("left", "right", "sizes"),
    [
        ("f32[1,K]", "f32[K,301]", [{"K": k} for k in (0, 1, 8, 77)]),
        ("f64[B,2,43]", "f64[B,43,9001]", [{"B": b} for b in (0, 3)]),
    ],
)
def test_few_rows_times_an_input_stream_its_rows(left, right, sizes, cpu):
    program = check(lambda x, w: ops.maximum(ops.matmul(x * 2, w), 0), left, right, sizes=sizes, cpu=cpu)
    assert any("streamed rows" in choice for choice in choices(program))


def test_several_rows_stream_a_matrix_that_no_cache_holds():
    program = check(ops.matmul, "f64[5,1030]", "f64[1030,2050]")
    assert any("streamed rows" in choice for choice in choices(program))
