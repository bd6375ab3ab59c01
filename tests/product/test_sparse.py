"""SpMV against SciPy, and the ways in which a conjugate-gradient solver goes wrong."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import needs

import planish
from planish.sparse import pcg, spmv

sparse, linalg = needs.module("scipy.sparse"), needs.module("scipy.sparse.linalg")


def with_row_lengths(lengths, columns, seed=0):
    generator = np.random.default_rng(seed)
    indices = np.concatenate([generator.choice(columns, length, replace=False) for length in lengths])
    data = generator.standard_normal(len(indices)).astype(np.float32)
    return sparse.csr_array((data, indices, np.cumsum([0, *lengths])), (len(lengths), columns))


def poisson(side):
    """With uneven rows, so that the preconditioner matters."""
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    weights = sparse.diags_array(np.linspace(1, 10, side * side))
    return sparse.csr_array(weights @ sparse.kronsum(line, line) @ weights).astype(np.float32)


A = poisson(9)
B = np.random.default_rng(0).standard_normal(81).astype(np.float32)
UNEVEN = [*range(40), 300, 129, 1100, 0, *[2] * 200]


@pytest.mark.parametrize(
    ("lengths", "strategy"), [([5, 4, 0, 5] * 61, "padded rows"), (UNEVEN, "rows bucketed by length"), ([0] * 244, "")]
)
def test_spmv_chooses_by_row_lengths(lengths, strategy):
    matrix, x = with_row_lengths(lengths, 1100), np.random.default_rng(1).standard_normal(1100).astype(np.float32)
    x[0] = np.inf  # padding must not read it
    expected = matrix.astype(np.float64) @ x
    known = planish.jit(lambda x: spmv(matrix, x))
    for found in (known(x), spmv(matrix, x)):
        np.testing.assert_allclose(found, expected, 1e-5, 1e-5)
    reasons = {d["choice"]: d["reason"] for d in known.compile(x).report.to_dict()["decisions"]}
    assert not strategy or f"0 to {max(lengths)} entries" in reasons[strategy]


def test_one_program_serves_every_matrix_of_its_shape():
    x = np.random.default_rng(1).standard_normal((40, 3)).astype(np.float32)
    matrices = [with_row_lengths(lengths, 40) for lengths in ([1, 2, 3], [40, 0, 17], [0, 0, 0])]
    program = planish.jit(lambda A, x: A @ x).compile(matrices[0], x)
    for matrix in (*matrices, matrices[1].tocoo(), sparse.csc_matrix(matrices[1])):
        np.testing.assert_allclose(program(matrix, x), matrix @ x, 1e-5, 1e-5)
    np.testing.assert_allclose(planish.jit(lambda x: spmv(matrices[1], x))(x), matrices[1] @ x, 1e-5, 1e-5)
    with pytest.raises(planish.PlanishError, match="3 x 40"):
        program(matrices[0].T, x)


@pytest.fixture(scope="module", params=["cpu", "webgpu"])
def target(request):
    if request.param == "webgpu":
        needs.module("wgpu")
    return request.param


@pytest.fixture(scope="module", params=["closed over", "passed"])
def solve(request, target):
    def function(A, b, x0, rtol, limit):
        return pcg(A, b, x0=x0, rtol=rtol, max_iterations=limit)

    passed, closed = planish.jit(function, target=target), {}

    def call(A, b, x0=0 * B, rtol=1e-6, limit=1000):
        if request.param == "passed":
            return passed(A, b, x0, rtol, limit)
        own = closed.setdefault(id(A), planish.jit(lambda *rest: function(A, *rest), target=target))
        return own(b, x0, rtol, limit)

    return call


def true_residual(x, b=B):
    return np.linalg.norm(b - A.astype(np.float64) @ x) / np.linalg.norm(b.astype(np.float64))


def test_takes_as_many_iterations_as_scipy_and_the_same_on_a_second_run(solve):
    steps = []
    linalg.cg(A, B, rtol=1e-6, M=sparse.diags_array(1 / A.diagonal()), callback=steps.append)
    first, _, again = solve(A, B), solve(A, -B[::-1]), solve(A, B)
    assert first.converged and abs(first.iterations - len(steps)) <= 2
    assert first.residual == pytest.approx(true_residual(first.x), rel=0.5) and first.residual < 1e-5
    np.testing.assert_equal(tuple(again), tuple(first))


def test_starts_from_x0(solve):
    found = solve(A, B, x0=B / 10)
    assert found.converged and true_residual(found.x) < 1e-4
    settled = solve(A, B, x0=found.x, rtol=1e-3)
    assert settled.converged and settled.iterations == 0
    np.testing.assert_array_equal(settled.x, found.x)


def test_stops_at_the_limit_with_the_true_residual(solve):
    found = solve(A, B, limit=3)
    assert not found.converged and found.iterations == 3
    assert found.residual == pytest.approx(true_residual(found.x), rel=1e-4)


def test_has_not_converged_where_f32_cannot_reach_the_tolerance():
    beam = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(1000, 1000))
    b = np.random.default_rng(0).uniform(1, 2, 1000)
    single = pcg(beam.astype(np.float32), b.astype(np.float32))
    assert single.iterations < 10_000 and single.residual > 1e-3 and not single.converged
    assert pcg(beam, b).converged


def test_never_divides_by_zero_after_converging(solve):
    np.testing.assert_equal(tuple(solve(A, 0 * B, x0=B)), (0 * B, True, 0, 0))
    exact = solve(sparse.eye_array(81, dtype=np.float32) * 4, B, rtol=0.0)
    np.testing.assert_equal(tuple(exact), (B / 4, True, 1, 0))
    assert true_residual(solve(A, B, rtol=0.0).x) < 1e-5


@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_the_size_of_b_does_not_matter(solve, factor):
    found = solve(A, B * np.float32(factor))
    assert found.converged and true_residual(found.x, B * np.float32(factor)) < 1e-5


def test_gives_up_on_what_it_cannot_solve(solve):
    for matrix in (-A, A * 0):
        found = solve(matrix, B)
        np.testing.assert_equal(tuple(found)[:3], (0 * B, False, 0))
    assert not solve(A, np.where(B > 1, np.nan, B)).converged


def test_repeated_entries_add_up(solve):
    split = sparse.csr_array((np.repeat(A.data / 2, 2), np.repeat(A.indices, 2), A.indptr * 2), A.shape)
    np.testing.assert_equal(tuple(solve(split, B)), tuple(solve(A, B)))
    assert split.nnz == 2 * A.nnz  # the caller's matrix is left alone


def test_needs_no_trace_and_keeps_f64():
    found = pcg(A.astype(np.float64), B, rtol=1e-12)
    assert found.x.dtype == np.float64 and true_residual(found.x) < 1e-11


def test_the_report_shows_the_parts_of_the_solver():
    report = planish.jit(lambda b: pcg(A, b)).compile(B).report.to_dict()
    launched = {tuple(op["path"][1:-1]) for op in report["operations"] if op["fate"] == "launched"}
    assert {("PCG", "iteration", part) for part in ("SpMV", "dot", "update")} <= launched


@pytest.mark.parametrize(
    ("arguments", "said"),
    [((A[:5], B[:5]), "square"), ((A, B[:5]), "b is 5, but must be 81"), ((A.toarray(), B), "SciPy sparse matrix")],
)
def test_wrong_arguments(arguments, said):
    with pytest.raises(planish.PlanishError, match=said):
        pcg(*arguments)


def test_the_example_solves_a_matrix_market_file(tmp_path):
    needs.module("scipy.io").mmwrite(tmp_path / "a.mtx", A, symmetry="symmetric")
    example = Path(__file__).parents[2] / "examples" / "solve_matrix_market.py"
    assert "converged after" in subprocess.check_output([sys.executable, example, tmp_path / "a.mtx"], text=True)
