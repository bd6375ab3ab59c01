"""Each dialect's ops, against LLVM's runner."""

from fractions import Fraction

import numpy as np
import pytest
from support.mlir import assert_same, by_llvm, check, compiled, function, matmul, random_feeds

from planish.frontends.mlir.named import NAMED

_INTEGERS = np.int32([0, 1, -1, 7, -7, 31, 100, -(2**31) + 1, 2**31 - 1])
_FLOATS = np.float32([0.0, -0.0, 1.5, -2.5, 0.5, np.inf, np.nan, 1e-40, 3e38])


def check_cpu(text, feeds=None):
    program = compiled(text)
    feeds = random_feeds(program) | (feeds or {})
    expected = by_llvm(text, feeds)
    for each in (program, compiled(text, "reference")):
        assert_same(feeds | each.run(feeds), expected)


def check_table(type, result, rows, left, right):
    """Each row computes %rN from %a and %b, for every pair of values."""
    a, b = (x.ravel() for x in np.meshgrid(left, right))
    body = [f"affine.for %i = 0 to {a.size} {{", "%a = affine.load %A[%i] : $A", "%b = affine.load %B[%i] : $B"]
    for n, row in enumerate(rows):
        body += [row.replace("#", str(n)), f"affine.store %r{n}, %R[{n}, %i] : $R"]
    arguments = f"A {a.size}x{type}, B {a.size}x{type}, R {len(rows)}x{a.size}x{result}"
    check(function(arguments, "\n".join([*body, "}"])), {"A": a, "B": b})


def test_integer_arithmetic():
    names = "addi subi muli andi ori xori divsi divui remsi remui floordivsi ceildivui minsi maxsi minui maxui"
    check_table("i32", "i32", [f"%r# = arith.{name} %a, %b : i32" for name in names.split()], _INTEGERS, _INTEGERS[1:])
    rows = [f"%r# = arith.{name} %a, %b : i32" for name in ("shli", "shrsi", "shrui")] + ["%r# = math.absi %a : i32"]
    check_table("i32", "i32", rows, _INTEGERS, np.int32([0, 1, 31]))
    check_table("i32", "i32", ["%r# = arith.ceildivsi %a, %b : i32"], _INTEGERS[:7], _INTEGERS[1:7])


@pytest.mark.parametrize(
    ("op", "predicates"),
    [
        ("cmpi", "eq ne slt sle sgt sge ult ule ugt uge"),
        ("cmpf", "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"),
    ],
)
def test_comparisons(op, predicates):
    type, values = ("i32", _INTEGERS) if op == "cmpi" else ("f32", _FLOATS)
    rows = [f"%c# = arith.{op} {p}, %a, %b : {type}\n%r# = arith.extsi %c# : i1 to i8" for p in predicates.split()]
    check_table(type, "i8", rows, values, values)


def test_float_arithmetic():
    rows = [
        f"%r# = arith.{name} %a, %b : f32" for name in ("addf", "subf", "mulf", "divf", "remf", "maximumf", "minimumf")
    ]
    rows += [f"%r# = math.{name} %a : f32" for name in ("absf", "floor", "ceil", "round", "roundeven", "trunc", "sqrt")]
    check_table(
        "f32", "f32", [*rows, "%r# = math.copysign %a, %b : f32", "%r# = arith.negf %a : f32"], _FLOATS, _FLOATS
    )


def test_cube_root_is_exact_at_cubes():
    body = """affine.for %i = 0 to 8 {
        %a = affine.load %A[%i] : $A
        %r = math.cbrt %a : f32
        affine.store %r, %R[%i] : $R
    }"""
    roots = np.float32([0, -0.0, 3, -5, 0.5, 101, -np.inf, np.nan])
    program = compiled(function("A 8xf32, R 8xf32", body))
    np.testing.assert_array_equal(program.run(random_feeds(program) | {"A": roots**3})["R"], roots)


def test_casts():
    trips = [
        ("trunci", "i8", "extsi"),
        ("trunci", "i8", "extui"),
        ("trunci", "i1", "extui"),
        ("index_castui", "index", "index_cast"),
    ]
    rows = [f"%t# = arith.{a} %a : i32 to {type}\n%r# = arith.{b} %t# : {type} to i32" for a, type, b in trips]
    rows += [f"%t# = arith.{a} %a : i32 to f32\n%r# = arith.bitcast %t# : f32 to i32" for a in ("sitofp", "uitofp")]
    check_table("i32", "i32", rows, _INTEGERS, _INTEGERS[:1])


_ALWAYS = ("conv_2d_nhwc_hwcf", "depthwise_conv_2d_nchw_chw", "batch_matmul", "matvec", "pooling_nchw_max")


@pytest.mark.parametrize(
    "name", [name if name in _ALWAYS else pytest.param(name, marks=pytest.mark.slow) for name in NAMED]
)
def test_named_op(name):
    spec = NAMED[name]
    windows = [part for part in spec.operands[0].split() if len(part) == 2]
    has_steps = windows and name.count("_") > 1
    sizes = {letter: 2 + n % 2 for n, letter in enumerate(spec.loops)}
    sizes |= {w: (sizes[w[0]] - 1) * (1 + bool(has_steps)) + sizes[w[1]] + 1 for w in windows}
    shapes = ["".join(f"{sizes[part]}x" for part in operand.split()) + "f32" for operand in spec.operands]
    steps = f"{{strides = dense<2> : tensor<{len(windows)}xi64>, dilations = dense<1> : tensor<{len(windows)}xi64>}}"
    body = f"linalg.{name} {steps if has_steps else ''} ins(%A, %B : $A, $B) outs(%C : $C)"
    text = function("A {}, B {}, C {}".format(*shapes), body)
    check(text)
    check_cpu(text.replace("f32", "i32"))


_PROGRAMS = {
    "linalg": """
        linalg.transpose ins(%A : $A) outs(%T : $T) permutation = [1, 0]
        linalg.reduce { arith.addi } ins(%A : $A) outs(%V : $V) dimensions = [1]
        linalg.reduce ins(%T : $T) outs(%V : $V) dimensions = [0] (%x: i32, %total: i32) {
          %d = arith.subi %x, %total : i32
          linalg.yield %d : i32
        }
        linalg.broadcast ins(%V : $V) outs(%B : $B) dimensions = [1]
        linalg.max ins(%A, %B : $A, $B) outs(%B : $B)
        linalg.map { arith.subi } ins(%A, %B : $A, $B) outs(%A : $A)
        linalg.generic {indexing_maps = [affine_map<(i, j) -> (j, i)>], iterator_types = ["parallel", "parallel"]}
            outs(%T : $T) {
        ^bb0(%old: i32):
          %j = linalg.index 1 : index
          %n = arith.index_cast %j : index to i32
          %new = arith.muli %n, %old : i32
          linalg.yield %new : i32
        }""",
    "views": """
        %row = memref.subview %A[1, 1] [1, 4] [1, 1] : $A to memref<4xi32, strided<[1], offset: 7>>
        %kept = memref.alloc() : $V
        memref.copy %row, %kept : memref<4xi32, strided<[1], offset: 7>> to $V
        %flat = memref.collapse_shape %T [[0, 1]] : $T into memref<24xi32>
        %same = memref.expand_shape %flat [[0, 1]] output_shape [4, 6] : memref<24xi32> into $B
        linalg.add ins(%A, %same : $A, $B) outs(%B : $B)
        %odd = memref.subview %flat[1] [4] [2] : memref<24xi32> to memref<4xi32, strided<[2], offset: 1>>
        %table = memref.get_global @table : $V
        linalg.mul ins(%kept, %table : $V, $V) outs(%odd : memref<4xi32, strided<[2], offset: 1>>)
        %open = memref.cast %V : $V to memref<?xi32>
        linalg.copy ins(%kept : $V) outs(%open : memref<?xi32>)
        memref.dealloc %kept : $V""",
    "parallel": """
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %c2 = arith.constant 2 : index
        %c4 = memref.dim %V, %c0 : $V
        %start = memref.load %V[%c1] : $V
        %sum = scf.parallel (%i, %j) = (%c0, %c1) to (%c4, %c4) step (%c1, %c2) init (%start) -> i32 {
          %x = memref.load %A[%i, %j] : $A
          scf.reduce(%x : i32) {
          ^bb0(%p: i32, %q: i32):
            %s = arith.addi %p, %q : i32
            scf.reduce.return %s : i32
          }
        }
        affine.parallel (%i, %j) = (0, 1) to (4, symbol(%c4) + 2) step (1, 2) {
          %k = affine.max affine_map<(d) -> (d - 2, 0)>(%j)
          %x = memref.load %A[%i, %k] : $A
          %y = func.call @twice(%x, %sum) : (i32, i32) -> i32
          affine.store %y, %T[%j, %i] : $T
        }
        %product = affine.parallel (%i) = (0) to (4) reduce ("muli") -> i32 {
          %x = affine.load %V[%i] : $V
          affine.yield %x : i32
        }
        memref.store %product, %V[%c0] : $V""",
    "inner": """
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %c4 = arith.constant 4 : index
        %cell = memref.alloca() : memref<i32>
        scf.for %i = %c0 to %c4 step %c1 {
          %x = memref.load %V[%i] : $V
          %y = memref.load %A[%i, %i] : $A
          linalg.fill ins(%y : i32) outs(%cell : memref<i32>)
          %n = arith.addi %i, %c1 : index
          %row = memref.subview %B[%i, 0] [1, %n] [1, 1] : $B to memref<?xi32, strided<[1], offset: ?>>
          linalg.dot ins(%row, %row : memref<?xi32, strided<[1], offset: ?>>, memref<?xi32, strided<[1], offset: ?>>)
              outs(%cell : memref<i32>)
          %z = memref.load %cell[] : memref<i32>
          %r = scf.index_switch %i -> i32
          case 1 { scf.yield %x : i32 }
          default {
            %s = arith.subi %z, %x : i32
            scf.yield %s : i32
          }
          memref.store %r, %V[%i] : $V
        }""",
    "tiled": """
        affine.for %t = 0 to 6 step 4 {
          affine.for %j = affine_map<(t) -> (t)>(%t) to min affine_map<(t) -> (t + 4, 6)>(%t) {
            affine.for %i = 0 to 4 {
              %x = affine.load %A[%i, %j] : $A
              affine.if affine_set<(i, j) : (j - i - 1 >= 0, j mod 2 == 0)>(%i, %j) {
                affine.store %x, %T[%j, (%i - 3) floordiv 2 + 2] : $T
              }
            }
          }
        }""",
}
_PRELUDE = """memref.global "private" constant @table : memref<4xi32> = dense<[3, -1, 4, 1]>
func.func private @twice(%x: i32, %y: i32) -> i32 {
  %d = arith.addi %x, %x : i32
  %s = arith.addi %d, %y : i32
  return %s : i32
}
"""


@pytest.mark.parametrize("name", _PROGRAMS)
def test_program(name):
    check(_PRELUDE + function("A 4x6xi32, B 4x6xi32, T 6x4xi32, V 4xi32", _PROGRAMS[name]))


def test_one_nest_writes_buffers_of_several_types():
    body = """affine.for %i = 1 to 5 {
      %b = affine.load %B[%i - 1] : $B
      %d = affine.load %D[%i - 1] : $D
      %wide = arith.sitofp %b : i8 to f64
      %sum = arith.addf %wide, %d : f64
      %next = arith.muli %b, %b : i8
      affine.store %sum, %D[%i] : $D
      affine.store %next, %B[%i] : $B
    }"""
    check(function("B 5xi8, D 5xf64", body))


def test_a_large_float_product_takes_the_tiled_kernel():
    program = compiled(matmul(70, 64, 65, "f32"))
    feeds = random_feeds(program)
    expected = feeds["C"] + feeds["A"].astype(np.float64) @ feeds["B"]
    np.testing.assert_allclose(program.run(feeds)["C"], expected, atol=1e-3)
    assert "routine" not in [launch["kind"] for launch in program.report.to_dict()["launches"]]


@pytest.mark.parametrize("count", [50, 300_000], ids=["in_order", "fused"])
def test_fma_of_f64_keeps_what_the_product_loses(count):
    body = f"""affine.for %i = 0 to {count} {{
        %a = affine.load %A[%i] : $A
        %b = affine.load %B[%i] : $B
        %c = affine.load %C[%i] : $C
        %y = math.fma %a, %b, %c : f64
        affine.store %y, %C[%i] : $C
    }}"""
    program = compiled(function(", ".join(f"{name} {count}xf64" for name in "ABC"), body))
    a, b, c = np.random.default_rng(0).standard_normal((3, count))
    c[:25] = -(a * b)[:25]
    a[49] = np.inf
    wanted = [float(Fraction(x) * Fraction(y) + Fraction(z)) for x, y, z in zip(a[:49], b, c)]
    found = program.run({"A": a, "B": b, "C": c})["C"]
    np.testing.assert_array_equal(found[:50], [*wanted, a[49] * b[49]])
