"""MLIR as Polygeist, torch-mlir and mlir-opt write it."""

import subprocess

import numpy as np
import pytest
from support import needs
from support.mlir import assert_same, by_llvm, compiled, function, matmul, random_feeds, tasks_of

import planish

both_targets = pytest.mark.parametrize("target", ["cpu", "cgra"])
X = np.arange(12, dtype=np.int32).reshape(3, 4)
_X = "tensor<3x4xi32>"


def on_tensor(body, result):
    """A function of %x, which returns %y."""
    return f"""func.func @f(%x: {_X}) -> tensor<{result}xi32> {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %seven = arith.constant 7 : i32
      {body.replace("$X", _X).replace("$Y", f"tensor<{result}xi32>")}
      return %y : tensor<{result}xi32>
    }}"""


def changed(index, value):
    y = X.copy()
    y[index] = value
    return y


_ROW = "[1, 4] [1, 1]"
_TENSOR_OPS = {
    "pad": (
        """%y = tensor.pad %x low[%c1, 0] high[0, 2] {
           ^bb0(%i: index, %j: index): tensor.yield %seven : i32 } : $X to $Y""",
        np.pad(X, [(1, 0), (0, 2)], constant_values=7),
    ),
    "concat": ("%y = tensor.concat dim(1) %x, %x : ($X, $X) -> $Y", np.hstack([X, X])),
    "insert": ("%y = tensor.insert %seven into %x[%c1, %c3] : $X", changed((1, 3), 7)),
    "elementwise": ("%y = arith.muli %x, %x : $X", X * X),
    "splat": ("%y = tensor.splat %seven : $Y", np.full((2, 2), 7)),
    "generate": (
        """%y = tensor.generate { ^bb0(%i: index):
           %v = tensor.extract %x[%i, %i] : $X
           tensor.yield %v : i32 } : $Y""",
        X.diagonal(),
    ),
    "reshape": (
        """%c4 = arith.constant 4 : index
           %shape = tensor.from_elements %c4, %c3 : tensor<2xindex>
           %y = tensor.reshape %x(%shape) : ($X, tensor<2xindex>) -> $Y""",
        X.reshape(4, 3),
    ),
    "expand as of LLVM 18": ("%y = tensor.expand_shape %x [[0], [1, 2]] : $X into $Y", X.reshape(3, 2, 2)),
    "collapse a slice": (
        """%s = tensor.extract_slice %x[0, 1] [3, 2] [1, 1] : $X to tensor<3x2xi32>
           %y = tensor.collapse_shape %s [[0, 1]] : tensor<3x2xi32> into $Y""",
        X[:, 1:3].ravel(),
    ),
    "pack": (
        """%e = tensor.empty() : $Y
           %y = linalg.pack %x padding_value(%seven : i32) outer_dims_perm = [1, 0] inner_dims_pos = [0]
                inner_tiles = [2] into %e : $X -> $Y""",
        np.pad(X, [(0, 1), (0, 0)], constant_values=7).reshape(2, 2, 4).transpose(2, 0, 1),
    ),
    "unpack": (
        """%e = tensor.empty() : $Y
           %y = tensor.unpack %x inner_dims_pos = [0] inner_tiles = [4] into %e : $X -> $Y""",
        X.ravel()[:10],
    ),
    "a tensor keeps what its memref held": (
        """%m = bufferization.to_buffer %x : $X to memref<3x4xi32>
           memref.store %seven, %m[%c0, %c0] : memref<3x4xi32>
           %t = bufferization.to_tensor %m : memref<3x4xi32>
           memref.store %seven, %m[%c1, %c1] : memref<3x4xi32>
           %y = arith.addi %t, %x : $X""",
        changed((0, 0), 7) + X,
    ),
    "a loop updates its tensor": (
        f"""%y = scf.for %i = %c0 to %c3 step %c1 iter_args(%t = %x) -> ($X) {{
              %row = tensor.extract_slice %t[%i, 0] {_ROW} : $X to tensor<4xi32>
              %e = tensor.empty() : tensor<4xi32>
              %twice = linalg.add ins(%row, %row : tensor<4xi32>, tensor<4xi32>)
                  outs(%e : tensor<4xi32>) -> tensor<4xi32>
              %next = tensor.insert_slice %twice into %t[%i, 0] {_ROW} : tensor<4xi32> into $X
              scf.yield %next : $X
            }}""",
        2 * X,
    ),
    "a slice outlives an insertion": (
        f"""%y = scf.for %i = %c0 to %c1 step %c1 iter_args(%t = %x) -> ($X) {{
              %row = tensor.extract_slice %t[0, 0] {_ROW} : $X to tensor<4xi32>
              %marked = tensor.insert %seven into %t[%c0, %c0] : $X
              %next = tensor.insert_slice %row into %marked[2, 0] {_ROW} : tensor<4xi32> into $X
              scf.yield %next : $X
            }}""",
        np.vstack([[7, 1, 2, 3], X[1], X[0]]),
    ),
    "a loop swaps tensors": (
        """%squares = arith.muli %x, %x : $X
           %z, %y = scf.for %i = %c0 to %c3 step %c1 iter_args(%a = %x, %b = %squares) -> ($X, $X) {
             scf.yield %b, %a : $X, $X
           }""",
        X,
    ),
    "a branch chooses a tensor": (
        """%v = tensor.extract %x[%c1, %c3] : $X
           %is_seven = arith.cmpi eq, %v, %seven : i32
           %y = scf.if %is_seven -> ($X) {
             %t = tensor.insert %seven into %x[%c0, %c0] : $X
             scf.yield %t : $X
           } else { scf.yield %x : $X }""",
        changed((0, 0), 7),
    ),
}


@pytest.mark.parametrize("target", ["cpu", pytest.param("cgra", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", _TENSOR_OPS)
def test_tensor_op(name, target):
    body, expected = _TENSOR_OPS[name]
    program = compiled(on_tensor(body, "x".join(map(str, expected.shape))), target)
    np.testing.assert_array_equal(program(X), expected)


_FROM_C = """module attributes {dlti.dl_spec = #dlti.dl_spec<#dlti.dl_entry<!llvm.ptr<270>, dense<32> : vector<4xi32>>,
    i64 = dense<64> : vector<2xi64>>, "polygeist.target-cpu" = "x86-64"} {
  func.func @every(%n: i32, %step: i32, %x: memref<?xi32>) -> i32 attributes {llvm.linkage = #llvm.linkage<external>} {
    %unset = llvm.mlir.undef : i32
    %count = arith.index_cast %n : i32 to index
    %stride = arith.index_cast %step : i32 to index
    %last = affine.for %i = 0 to %count iter_args(%before = %unset) -> (i32) {
      %v = affine.load %x[%i * symbol(%stride) + 1] : memref<?xi32>
      affine.store %v, %x[%i] : memref<?xi32>
      affine.yield %v : i32
    }
    return %last : i32
  }
}"""


@both_targets
def test_a_c_function_takes_its_sizes_as_arguments(target):
    program = compiled(_FROM_C, target)
    for n, step in ((3, 2), (2, 3)):
        x = np.arange(8, dtype=np.int32)
        last, found = program(n, step, x)
        x[:n] = x[1::step][:n]
        assert (last, found.tolist()) == (x[n - 1], x.tolist())
    if target == "cgra":
        assert [(task["lowering"], task["cycles_exact"]) for task in tasks_of(program)] == [("counter", True)]


def test_an_argument_may_size_an_allocation():
    text = """func.func @f(%n: index, %v: f32) -> memref<?xf32> {
      %m = memref.alloc(%n) : memref<?xf32>
      linalg.fill ins(%v : f32) outs(%m : memref<?xf32>)
      return %m : memref<?xf32>
    }"""
    program = compiled(text)
    assert [program(n, 1.5).tolist() for n in (2, 3)] == [[1.5] * 2, [1.5] * 3]


def test_a_generic_with_two_results():
    text = """func.func @f(%x: tensor<4xi32>) -> (tensor<4xi32>, tensor<4xi32>) {
      %e = tensor.empty() : tensor<4xi32>
      %y:2 = linalg.generic {indexing_maps = [#same, #same, #same], iterator_types = ["parallel"]}
          ins(%x : tensor<4xi32>) outs(%e, %e : tensor<4xi32>, tensor<4xi32>) {
      ^bb0(%v: i32, %a: i32, %b: i32):
        %square = arith.muli %v, %v : i32
        linalg.yield %square, %v : i32, i32
      } -> (tensor<4xi32>, tensor<4xi32>)
      return %y#0, %y#1 : tensor<4xi32>, tensor<4xi32>
    }"""
    np.testing.assert_array_equal(compiled(f"#same = affine_map<(i) -> (i)>\n{text}")(X[1]), [X[1] ** 2, X[1]])


def with_resource(data):
    text = on_tensor("%w = arith.constant dense_resource<w.i32> : $X\n%y = arith.addi %x, %w : $X", "3x4")
    blob = "" if data is None else f'w.i32: "0x04000000{data.tobytes().hex()}"'
    return text + "\n{-# dialect_resources: { builtin: { " + blob + " } } #-}"


def test_each_file_has_its_own_resources():
    for weights in (X, -3 * X):
        np.testing.assert_array_equal(compiled(with_resource(weights))(X), X + weights)
    with pytest.raises(planish.PlanishError, match=r"'w.i32' has 16 bytes, but tensor<3x4xi32> takes 48"):
        compiled(with_resource(X[0]))


def test_a_missing_resource_is_an_error_until_it_is_given():
    with pytest.raises(planish.PlanishError, match=r":6:7: .*does not hold the resource 'w.i32'"):
        compiled(with_resource(None))
    np.testing.assert_array_equal(compiled(with_resource(None), weights={"w.i32": 2 * X})(X), 3 * X)
    np.testing.assert_array_equal(compiled(with_resource(None), inputs={"w.i32": "i32[3,4]"})(X, 2 * X), 3 * X)


@pytest.mark.parametrize("target", ["cpu", "cgra", "reference"])
def test_an_assertion_is_reported_before_the_access_that_it_guards(target):
    body = """%four = arith.constant 4 : index
    affine.for %i = 0 to 3 {
      %id = affine.load %I[%i] : $I
      %row = arith.index_cast %id : i32 to index
      %fits = arith.cmpi ult, %row, %four : index
      cf.assert %fits, "no such {row}"
      %v = memref.load %T[%row] : $T
      affine.store %v, %I[%i] : $I
    }"""
    program = compiled(function("I 3xi32, T 4xi32", body), target)
    assert program([3, 0, 1], X[1]).tolist() == [7, 4, 5]
    with pytest.raises(planish.PlanishError, match=r"<source>:7.*no such \{row\}"):
        program([3, 99, 1], X[1])


def test_a_failed_assertion_ends_a_while_loop():
    body = """%true = arith.constant true
    scf.while : () -> () { scf.condition(%true) } do {
      %ok = affine.load %B[0] : $B
      cf.assert %ok, "arr\\C3\\AAt"
      scf.yield
    }"""
    with pytest.raises(planish.PlanishError, match="arrêt"):
        compiled(function("B 1xi1", body))([False])


def test_what_llvm_would_print_is_an_output_and_a_schedule_is_ignored():
    body = """%any = memref.cast %A : $A to memref<*xi32>
    func.call @printMemrefI32(%any) : (memref<*xi32>) -> ()
    linalg.add ins(%A, %A : $A, $A) outs(%A : $A)"""
    rest = """func.func private @printMemrefI32(memref<*xi32>)
    module attributes {transform.with_named_sequence} {
      transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
        %0 = transform.structured.match ops{["linalg.add"]} in %root : (!transform.any_op) -> !transform.any_op
        transform.yield
      }
    }"""
    found = compiled(f"{function('A 3x4xi32', body)}\n{rest}").run({"A": X})
    assert list(found) == ["A", "printed_0"]
    assert_same(found, {"A": 2 * X, "printed_0": X})


def test_one_error_lists_every_op_that_is_missing():
    body = """%v = vector.load %A[] : $A, vector<4xf32>
    // tosa.comment
    %n = math.ctpop %i : i32
    "gpu.barrier"() : () -> ()
    %w = vector.load %A[] : $A, vector<4xf32>"""
    with pytest.raises(planish.PlanishError, match=r":2:6: the operation vector.load is not supported") as error:
        compiled(function("A 4xf32", body))
    assert str(error.value).endswith("Nor are these: math.ctpop (line 4), gpu.barrier (line 5)")


@pytest.mark.parametrize(
    "passes",
    [
        "--mlir-print-debuginfo",
        "--mlir-print-debuginfo --mlir-print-op-generic --linalg-generalize-named-ops",
        "--convert-linalg-to-affine-loops --affine-loop-tile=tile-size=4 --affine-parallelize",
        "--convert-linalg-to-affine-loops --affine-loop-unroll=unroll-factor=4 --lower-affine --canonicalize",
    ],
)
def test_the_output_of_mlir_opt(passes):
    text = matmul(5, 6, 7)
    changed = subprocess.check_output([needs.program("mlir-opt-19"), *passes.split()], input=text, text=True)
    a, b, c = random_feeds(compiled(text)).values()
    np.testing.assert_array_equal(compiled(changed)(a, b, c), c + a @ b)


@pytest.mark.parametrize(("m", "k", "n"), [(64, 64, 64), (17, 9, 45)])
def test_small_float_products_are_vectorised_and_round_as_written(m, k, n):
    program = compiled(matmul(m, k, n, "f32"))
    feeds = random_feeds(program)
    assert_same(program.run(feeds), by_llvm(matmul(m, k, n, "f32"), feeds))


def test_a_small_float_product_runs_on_a_gpu():
    program = compiled(matmul(8, 8, 8, "f32"), "webgpu")
    a, b, c = random_feeds(program).values()
    np.testing.assert_allclose(program(a, b, c), c + a @ b, atol=1e-4)
