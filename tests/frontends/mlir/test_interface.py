"""What an MLIR function takes and gives, and what is said about a bad one."""

import shutil
import subprocess

import numpy as np
import pytest
from support import needs
from support.mlir import EXAMPLES, assert_same, compiled, function, matmul, random_feeds

import planish

both_targets = pytest.mark.parametrize("target", ["cpu", "cgra"])
_SCALE = """func.func @scale(%x: memref<?xf32>, %by: f32, %unused: memref<2xi32>) -> (f32, index) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  %total = affine.for %i = 0 to %n iter_args(%sum = %by) -> (f32) {
    %v = affine.load %x[%i] : memref<?xf32>
    %w = arith.mulf %v, %by : f32
    affine.store %w, %x[%i] : memref<?xf32>
    %s = arith.addf %sum, %w : f32
    affine.yield %s : f32
  }
  return %total, %n : f32, index
}"""


@both_targets
def test_results_come_first_and_open_sizes_follow_the_feeds(target):
    program = compiled(_SCALE, target)
    for n in (3, 0, 1):
        x = np.arange(n, dtype=np.float32)
        found = program.run({"x": x, "by": 2.0, "unused": [0, 0]})
        assert list(found) == ["output_0", "output_1", "x"]
        assert (found["output_0"], found["output_1"], found["x"].tolist()) == (2 + 2 * x.sum(), n, (2 * x).tolist())
        assert x.tolist() == list(range(n))


@both_targets
def test_weights_and_outputs(target):
    b = np.arange(6, dtype=np.int32).reshape(3, 2)
    program = compiled(matmul(2, 3, 2), target, weights={"B": b}, outputs=["C", "A"])
    feeds = random_feeds(program)
    assert_same(program.run(feeds), {"C": feeds["C"] + feeds["A"] @ b, "A": feeds["A"]})


@both_targets
def test_tensors_are_values(target):
    text = """func.func @f(%a: tensor<2x2xi32>) -> (tensor<2x2xi32>, tensor<2x2xi32>) {
      %w = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
      %zero = arith.constant 0 : i32
      %empty = tensor.empty() : tensor<2x2xi32>
      %zeros = linalg.fill ins(%zero : i32) outs(%empty : tensor<2x2xi32>) -> tensor<2x2xi32>
      %p = linalg.matmul ins(%a, %w : tensor<2x2xi32>, tensor<2x2xi32>)
          outs(%zeros : tensor<2x2xi32>) -> tensor<2x2xi32>
      %q = linalg.matmul ins(%w, %a : tensor<2x2xi32>, tensor<2x2xi32>) outs(%p : tensor<2x2xi32>) -> tensor<2x2xi32>
      return %p, %q : tensor<2x2xi32>, tensor<2x2xi32>
    }"""
    a, w = np.int32([[5, -1], [0, 2]]), np.int32([[1, 2], [3, 4]])
    np.testing.assert_array_equal(compiled(text, target)(a), (a @ w, a @ w + w @ a))


def test_an_xdsl_module_and_the_generic_form_compile():
    from xdsl.context import Context
    from xdsl.dialects import get_all_dialects
    from xdsl.parser import Parser

    path, context = EXAMPLES / "four_tasks.mlir", Context()
    for name, load in get_all_dialects().items():
        context.register_dialect(name, load)
    program = planish.compile(path)
    feeds = random_feeds(program)
    expected = program.run(feeds)
    assert_same(planish.compile(Parser(context, path.read_text()).parse_module()).run(feeds), expected)
    generic = subprocess.check_output([needs.program("mlir-opt-19"), "--mlir-print-op-generic", path], text=True)
    np.testing.assert_array_equal(compiled(generic)(*feeds.values()), list(expected.values()))


def test_entry_chooses_among_functions():
    text = matmul(1, 1, 1) + "\n" + _SCALE
    with pytest.raises(planish.PlanishError, match="choose one of f, scale"):
        compiled(text)
    assert list(compiled(text, entry="f").outputs) == ["C"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(tmp_path, encoding):
    (tmp_path / "m.mlir").write_text(matmul(1, 1, 1), encoding, newline="\r\n")
    assert planish.compile(tmp_path / "m.mlir")([[2]], [[3]], [[1]]) == 7


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "  %x = arith.adddi %A, %A : i32",
            r":2:8: the operation arith.adddi is not supported; did you mean 'arith.addi'",
        ),
        ("  %x = affine.load %A[0 : $A", r":2:25: "),
        ("  linalg.matmul ins(%A, %A : $A, $A) outs(%A : $A)", r":2:3: linalg.matmul: axis 0 of operand 1 has 2 "),
        ("  linalg.matvec ins(%A, %A : $A, $A) outs(%A : $A)", r":2:3: .*ranks 2, 1, 1, not 2, 2, 2"),
        ("  linalg.matmul ins(%A : $A) outs(%A : $A)", r":2:3: linalg.matmul has the wrong operands"),
        ('  "a string that goes on for so long that no lexer may backtrack through it', r":2:3: .*never closed"),
        ("  %c = arith.constant 1 : i7", r":2:3: arith.constant: the type i7 is not supported"),
        ("  func.call @f(%A) : ($A) -> ()", r":2:3: .*recursive"),
        ("  affine.for %i = 0 to 2 {\n    %n = math.ctpop %i : index\n  }", r":3:5: the operation math.ctpop is not"),
    ],
)
def test_errors_give_line_and_column(body, message):
    with pytest.raises(planish.PlanishError, match=message):
        compiled(function("A 2x3xi32", body))


@pytest.mark.parametrize("target", ["cpu", "cgra", "reference"])
@pytest.mark.parametrize("column", [6, -1])
def test_an_index_out_of_range_is_an_error(target, column):
    program = planish.compile(EXAMPLES / "spmv_csr.mlir", target=target)
    with pytest.raises(planish.PlanishError, match=f"spmv_csr.mlir.*index {column} is out of range"):
        program([0, 1, 1, 1, 1, 1, 1], [column] * 10, [1] * 10, [1] * 6, [0] * 6)


@both_targets
def test_a_saved_program_outlives_its_source(tmp_path, target):
    program = planish.compile(shutil.copy(EXAMPLES / "fir.mlir", tmp_path), target=target)
    program.save(tmp_path / "fir.planish")
    (tmp_path / "fir.mlir").unlink()
    feeds = random_feeds(program)
    assert_same(planish.load(tmp_path / "fir.planish").run(feeds), program.run(feeds))


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("scf.execute_region {" * 2000, "nested too deeply"),
        (f"%y = affine.apply affine_map<(d) -> ({'d + ' * 3000}1)>(%x)", "nested too deeply"),
        (f"%m = memref.alloc() : memref<{'1x' * 40}f32>", "32 dimensions at most"),
    ],
    ids=["regions", "affine", "dimensions"],
)
def test_what_is_too_deep_is_refused(body, said):
    with pytest.raises(planish.PlanishError, match=said):
        compiled(f"func.func @f(%x: index) {{\n{body}\nreturn\n}}")


def test_calls_that_double_at_each_level_are_refused(monkeypatch):
    monkeypatch.setattr("planish.frontends.mlir.reader._MOST_OPERATIONS", 1000)
    call = "func.call @f{0}() : () -> ()\n"
    functions = [f"func.func @f{n + 1}() {{\n{call.format(n) * 2}return }}\n" for n in range(40)]
    with pytest.raises(planish.PlanishError, match="over 1000 operations"):
        compiled("func.func @f0() { return }\n" + "".join(functions))
