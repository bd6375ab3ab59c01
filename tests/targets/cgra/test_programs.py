"""Whole programs on the simulator, against the CPU and LLVM's runner."""

import numpy as np
import pytest
from support.mlir import EXAMPLES, check, compiled, function, lowerings, random_feeds, tasks_of
from support.nests import random_nest

_VALID_FEEDS = {
    "spmv_csr": {"rowptr": [0, 2, 2, 5, 6, 6, 10], "col": [0, 3, 1, 2, 5, 4, 0, 1, 3, 5]},
    "while_gcd": {"a": [12, 0, 7, 0, 1071, 17, 100, 5], "b": [18, 5, 0, 0, 462, 13, 75, 5]},
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.mlir")), ids=lambda path: path.stem)
def test_example(path):
    check(path.read_text(), {name: np.int32(x) for name, x in _VALID_FEEDS.get(path.stem, {}).items()})


def test_four_tasks_take_the_four_lowerings():
    program = compiled((EXAMPLES / "four_tasks.mlir").read_text(), "cgra")
    tasks, report = tasks_of(program), program.report.to_dict()
    assert lowerings(program) == ["linalg-template", "affine-template", "counter", "general"]
    assert [task["mode"] for task in tasks] == ["spatial-only"] * 2 + ["spatial-temporal"] * 2
    assert [task["ii"] for task in tasks[:3]] == [1, 1, 1]
    assert [(d["first"], d["second"], d["buffer"]) for d in report["dependences"]] == [
        (0, 1, "T"),
        (1, 2, "U"),
        (2, 3, "V"),
    ]
    assert "MUL_ADD" in str(program.report)
    assert "dead" not in {operation["fate"] for operation in report["operations"]}


@pytest.mark.parametrize("name", ["four_tasks", "fir", "conv2d"])
def test_reported_cycles_are_the_simulated_ones(name):
    program = compiled((EXAMPLES / f"{name}.mlir").read_text(), "cgra")
    whole, arrays = program.compiled_for(random_feeds(program))
    assert whole.executable.measure(arrays).nanoseconds == [task["cycles"] for task in tasks_of(program)]


@pytest.mark.parametrize(
    "seed", [*range(16), 141, *(pytest.param(n, marks=pytest.mark.slow) for n in range(16, 200) if n != 141)]
)
def test_random_nest(seed):
    check(random_nest(seed), seed=seed)


@pytest.mark.parametrize(("distance", "rec_mii"), [(1, 3), (2, 2), (3, 1)])
def test_a_dependence_through_memory_sets_the_recurrence_bound(distance, rec_mii):
    body = f"""affine.for %i = 0 to 12 {{
      %x = affine.load %A[%i] : $A
      %y = arith.muli %x, %x : i32
      affine.store %y, %A[%i + {distance}] : $A
    }}"""
    assert tasks_of(check(function("A 16xi32", body)))[0]["rec_mii"] == rec_mii


def test_a_histogram_updates_one_address_in_successive_iterations():
    body = """%one = arith.constant 1 : i32
    affine.for %i = 0 to 10 {
      %x = affine.load %X[%i] : $X
      %bin = arith.index_cast %x : i32 to index
      %old = memref.load %H[%bin] : $H
      %new = arith.addi %old, %one : i32
      memref.store %new, %H[%bin] : $H
    }"""
    check(function("X 10xi32, H 4xi32", body), {"X": np.int32([2, 2, 2, 0, 3, 3, 2, 2, 1, 1])})


_SIDE_BY_SIDE = """affine.for %i = 0 to 3 {
  %first = affine.load %A[%i, 0] : $A
  %sum = affine.for %j = 0 to 4 iter_args(%total = %first) -> (i32) {
    %x = affine.load %A[%i, %j] : $A
    %next = arith.addi %total, %x : i32
    affine.yield %next : i32
  }
  affine.store %sum, %A[%i, 1] : $A
  affine.for %k = 0 to 2 {
    affine.for %j = 0 to 3 {
      %x = affine.load %A[%i, %j + %k] : $A
      %y = arith.subi %x, %sum : i32
      affine.store %y, %A[2 - %i, %j] : $A
    }
  }
  affine.store %first, %A[%i, 3] : $A
}"""


def test_loops_side_by_side_get_counters_even_if_the_array_cannot_divide(array_file):
    text, units = function("A 3x4xi32", _SIDE_BY_SIDE), ["add", "mul", "logic", "cmp", "sel", "phi", "grant", "return"]
    assert lowerings(check(text)) == ["counter"]
    lean = array_file(array={"ctrl_mem_items": 40}, tile={"fu_types": [*units, "mem_indexed"]})
    assert lowerings(check(text, architecture=lean)) == ["counter"]


def test_tasks_keep_all_three_orders():
    body = "\n".join(f"linalg.copy ins(%{a} : ${a}) outs(%{b} : ${b})" for a, b in ("AB", "CA", "BC", "AB"))
    program = check(function("A 4xi32, B 4xi32, C 4xi32", body))
    kinds = {d["kind"] for d in program.report.to_dict()["dependences"]}
    assert kinds == {"read-after-write", "write-after-read", "write-after-write"}
