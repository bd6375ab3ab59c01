"""Solves A x = b for a symmetric positive definite matrix in a Matrix Market file, where b is A times all ones."""

import argparse

import numpy as np
import scipy.io
import scipy.sparse

import planish


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("matrix", help="a .mtx or .mtx.gz file")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float64"])
    parser.add_argument("--rtol", type=float, default=1e-6)
    parser.add_argument("--explain", action="store_true", help="print the report too")
    arguments = parser.parse_args()
    try:
        A = scipy.sparse.csr_array(scipy.io.mmread(arguments.matrix)).astype(arguments.dtype)
        b = A @ np.ones(A.shape[1], A.dtype)
        solve = planish.jit(lambda b: planish.sparse.pcg(A, b, rtol=arguments.rtol), target=arguments.target)
        solution = solve(b)
    except (OSError, ValueError, planish.PlanishError) as error:
        raise SystemExit(f"{arguments.matrix}: {error}") from None
    if arguments.explain:
        print(solve.compile(b).report)
    print(f"{A.shape[0]} rows, {A.nnz} entries")
    print(f"{'converged' if solution.converged else 'gave up'} after {solution.iterations} iterations")
    print(f"relative residual {solution.residual:.1e}, largest error {np.abs(solution.x - 1).max():.1e}")
    raise SystemExit(0 if solution.converged else 1)


if __name__ == "__main__":
    main()
