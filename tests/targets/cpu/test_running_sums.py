import numpy as np
from support.graphs import Built

import planish
from planish import operators as ops


def test_short_sums_round_as_numpys_and_long_ones_do_not_drift():
    program = planish.compile(Built(lambda x: ops.cumulate("add", x, 1), ["f32[2,T]"]))
    x = np.random.default_rng(0).random((2, 1_000_000), np.float32)
    np.testing.assert_array_equal(program(x[:, :3000]), np.cumsum(x[:, :3000], 1))
    np.testing.assert_allclose(program(x)[:, -1], x.sum(1, np.float64), rtol=3e-7)
