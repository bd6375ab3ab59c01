"""ONNX's own node tests, which the onnx package generates, and the page that reports on them."""

import runpy
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest

import planish

ROOT = Path(__file__).parents[3]
TABLE = runpy.run_path(str(ROOT / "tools/operator_table.py"))


def as_arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in values]


def passes(case, target):
    try:
        program = planish.compile(case.model, target=target, cache=False)
        results = [program(*as_arrays(inputs)) for inputs, _ in case.data_sets]
    except planish.PlanishError:
        return False
    for result, (_, outputs) in zip(results, case.data_sets):
        for got, want in zip(result if isinstance(result, tuple) else [result], as_arrays(outputs), strict=True):
            rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol
            if (got.dtype, got.shape) != (want.dtype, want.shape):
                return False
            if want.dtype.kind in "iub":
                if not np.array_equal(got, want):
                    return False
            elif not np.allclose(got.astype(float), want.astype(float), rtol, max(case.atol, 1e-7), equal_nan=True):
                return False
    return True


@pytest.mark.parametrize("target", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
def test_only_the_listed_node_tests_fail(target):
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases() if TABLE["is_ordinary"](case.model)]
    assert len(cases) > 1500
    failed = {case.name.removeprefix("test_") for case in cases if not passes(case, target)}
    listed = {name for names in TABLE["LEFT"].values() for name in names}
    lucky = {name for name in listed - failed if name.startswith("bernoulli")}  # ten tosses may match NumPy's by chance
    assert failed == listed - lucky


def test_the_page_of_operators_is_current():
    assert (ROOT / "docs/operators.md").read_text() == TABLE["page"](), "run python tools/operator_table.py"
