import numpy as np
import pytest
from support.graphs import Built, check
from support.onnx_peer import fed, given, one_node

import planish
from planish import operators as ops
from planish.base.dtypes import F16, F32, F64
from planish.operators.library import random

COUNT = 100_000


def test_calls_differ_unless_they_or_the_node_have_a_seed():
    x = {"x0": np.zeros(8, np.float32)}
    free = planish.compile(one_node("RandomNormalLike", fed("T")))
    assert not np.array_equal(free.run(x)["y0"], free.run(x)["y0"])
    assert np.array_equal(free.run(x, seed=3)["y0"], free.run(x, seed=3)["y0"])
    assert not np.array_equal(free.run(x, seed=3)["y0"], free.run(x, seed=4)["y0"])
    fixed = planish.compile(one_node("RandomUniformLike", fed("T"), seed=1.5))
    assert np.array_equal(fixed.run(x)["y0"], fixed.run(x)["y0"])


@pytest.mark.parametrize("dtype", [F16, F32, F64])
def test_distributions(dtype):
    model = Built(lambda: [random.uniform([COUNT], dtype), *(random.normal([COUNT], dtype) for _ in range(2))], [])
    even, first, second = (x.astype(float) for x in planish.compile(model).run({}, seed=0).values())
    assert even.min() >= 0 and even.max() < 1
    np.testing.assert_allclose(np.histogram(even, 10, (0, 1))[0] / COUNT, 0.1, atol=0.005)
    np.testing.assert_allclose([np.mean(first**k) for k in (1, 2, 3, 4)], [0, 1, 0, 3], atol=0.08)
    assert abs(np.mean(first * second)) < 0.015 and abs(np.mean(first[1:] * first[:-1])) < 0.015


def test_each_iteration_draws_afresh():
    def inner(_, state):
        return [], ops.loop(3, [], lambda *_: ([], [random.uniform([4], F32, seed=7)]))[1]

    drawn = check(lambda: ops.loop(2, [], inner)[1])()
    assert np.unique(drawn).size == 24


def test_classes_are_drawn_in_proportion():
    logits = np.float32([[-np.inf, 0, np.log(3), -np.inf]])
    model = one_node("Multinomial", given(logits), sample_size=COUNT, seed=0.0)
    shares = np.bincount(planish.compile(model)(logits)[0], minlength=4) / COUNT
    assert shares[0] == shares[3] == 0 and shares[2] == pytest.approx(0.75, abs=0.01)
    chances = np.repeat(np.float32([[0], [0.2], [1]]), COUNT, 1)
    means = planish.compile(one_node("Bernoulli", given(chances), seed=0.0))(chances).mean(1)
    assert (means[0], means[2]) == (0, 1) and means[1] == pytest.approx(0.2, abs=0.01)
