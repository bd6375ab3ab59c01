"""Contractions whose constant operand comes through a view."""

import pytest
from support.graphs import check, weights

from planish import operators as ops


@pytest.mark.parametrize("stored", [(1, 24, 32), (3, 1, 32), (3, 24, 1), (1, 1, 1), (3, 24, 2)])
def test_matmul_with_broadcast_weights(stored):
    shape = (3, 24, stored[2] if stored[2] > 1 else 32)
    check(lambda x: ops.matmul(x, ops.broadcast_to(weights(*stored), shape)), "f32[3,T,24]", sizes=[{"T": 9}])


def test_matmul_with_weights_broadcast_to_a_symbolic_batch():
    def function(x):
        return ops.matmul(x, ops.broadcast_to(weights(24, 32), (x.shape[0], 24, 32)))

    check(function, "f32[B,9,24]", sizes=[{"B": 0}, {"B": 3}])


@pytest.mark.parametrize(("stored", "groups"), [((32, 32, 1), 1), ((1, 32, 3), 1), ((1, 1, 11), 32)])
def test_convolution_with_broadcast_weights(stored, groups):
    def function(x):
        return ops.conv(x, ops.broadcast_to(weights(*stored), (32, 32 // groups, max(stored[2], 3))), groups=groups)

    check(function, "f32[1,32,T]", sizes=[{"T": 40}])
