"""The tests of the schedules that all GPUs share, with this folder's `check`."""

import pytest
from targets.gpu.test_schedules import (  # noqa: F401
    CASES,
    SIZES,
    test_a_norm_is_one_kernel,
    test_a_row_without_weights_keeps_the_nans_of_the_values,
    test_attention_is_one_kernel,
    test_convolution_with_its_neighbours,
    test_moving_other_types,
    test_product_with_weights,
    test_products_of_other_types,
    test_the_first_few_of_a_ranking,
)


@pytest.mark.parametrize("name", CASES)
def test_every_size_from_one_compile(name, check):
    check(CASES[name], "f32[A,B]", sizes=SIZES[:5] if "scatter" in name else SIZES)  # the interpreter's is slow
