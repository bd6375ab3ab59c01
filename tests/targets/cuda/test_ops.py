"""The scalar functions, and ONNX's own examples of its ops, against the interpreter."""

import warnings

import numpy as np
import pytest
from onnx.backend.test.case.node import collect_testcases
from support.scalar_cases import assert_same_numbers, float_cases, integer_cases

import planish

pytestmark = pytest.mark.usefixtures("gpu")
PARTS = 8


def agree(model, feeds, names):
    got, want = (planish.compile(model, target=target).run(feeds).values() for target in ("cuda", "reference"))
    for name, a, b in zip(names, got, want, strict=True):
        assert_same_numbers(name, a, b, feeds)


@pytest.mark.parametrize("arity", [1, 2])
def test_functions_of_floats(arity):
    agree(*float_cases(arity))


@pytest.mark.parametrize("dtype", ["i8", "u16", "i32", "u64"])
def test_integers_are_exact(dtype):
    agree(*integer_cases(dtype))


@pytest.fixture(scope="module")
def onnx_cases():
    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases() if "expanded" not in case.name]


@pytest.mark.slow
@pytest.mark.parametrize("part", range(PARTS))
def test_onnx_cases(part, onnx_cases):
    compared, failures = 0, []
    for case in onnx_cases[part::PARTS]:
        given = case.data_sets[0][0]
        if not all(isinstance(array, np.ndarray | np.generic) for array in given):
            continue
        feeds = {value.name: array for value, array in zip(case.model.graph.input, given)}
        try:
            want = planish.compile(case.model, target="reference").run(feeds, seed=0)
        except planish.PlanishError:  # refused on every target
            continue
        compared += 1
        try:
            for name, got in planish.compile(case.model, target="cuda").run(feeds, seed=0).items():
                assert (got.dtype, got.shape) == (want[name].dtype, want[name].shape)
                rtol = {"float16": 4e-3, "bfloat16": 3e-2}.get(got.dtype.name, 1e-3)
                if got.dtype.kind in "iub":
                    np.testing.assert_array_equal(got, want[name])
                else:
                    np.testing.assert_allclose(got.astype(float), want[name].astype(float), rtol, atol=1e-5)
        except (AssertionError, planish.PlanishError) as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    assert compared > 80 and not failures, "\n".join(failures)
