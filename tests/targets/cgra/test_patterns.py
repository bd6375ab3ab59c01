"""What takes the GEMM template, what must not, and when its zero fill may go."""

from itertools import permutations

import numpy as np
import pytest
from support.mlir import EXAMPLES, check, function, lowerings, matmul, tasks_of, zero_fill

_SQUARES = "A 3x3xi32, B 3x3xi32, C 3x3xi32, D 3x3xi32"
_MATMUL = "linalg.matmul ins(%A, %B : $A, $B) outs(%C : $C)"


def nest(
    order="ijk",
    a="%A[%i, %k]",
    b="%B[%k, %j]",
    old="%C[%i, %j]",
    product="muli %b, %a",
    sum="addi %p, %c",
    k="3",
    more="",
):
    loops = "".join(f"affine.for %{name} = 0 to {k if name == 'k' else 3} {{\n" for name in order)
    return f"""{loops}%a = affine.load {a} : $A
      %b = affine.load {b} : $B
      %c = affine.load {old} : $C
      %p = arith.{product} : i32
      %s = arith.{sum} : i32
      affine.store %s, %C[%i, %j] : $C
      {more}
    }}}}}}"""


@pytest.mark.parametrize("type", ["i32", "f32"])
@pytest.mark.parametrize(("m", "k", "n", "filled"), [(10, 7, 5, False), (4, 8, 7, True), (1, 1, 1, True)])
def test_any_size_is_tiled(m, k, n, filled, type):
    program = check(matmul(m, k, n, type, zero_fill(type) if filled else ""))
    assert [(t["lowering"], t["mode"], t["ii"]) for t in tasks_of(program)] == [("linalg-template", "spatial-only", 1)]


@pytest.mark.parametrize("type", ["i32", "f32"])
def test_the_template_finds_room_on_an_irregular_array(example, type):
    assert lowerings(check(matmul(10, 7, 5, type), architecture=example("mixed.yaml"))) == ["linalg-template"]


def test_signed_zeros_survive(example):
    feeds = {"A": np.float32([[-0.0] * 4, [0.0] * 4]), "B": np.ones((4, 2), np.float32)}
    check(
        matmul(2, 4, 2, "f32"),
        feeds | {"C": np.float32([[-0.0, 0.0], [-0.0, 0.0]])},
        architecture=example("mixed.yaml"),
    )


def test_without_room_for_the_template_the_fill_stays(array_file):
    program = check(matmul(3, 3, 3, before=zero_fill()), architecture=array_file(4, 1))
    assert lowerings(program) == ["counter", "counter"]


@pytest.mark.parametrize("order", ["".join(order) for order in permutations("ijk")])
def test_loops_in_any_order(order):
    assert lowerings(check(function(_SQUARES, nest(order)))) == ["affine-template"]


@pytest.mark.parametrize(
    ("start", "lowering"), [("%zero", "affine-template"), ("%old", "affine-template"), ("%one", "counter")]
)
def test_a_sum_in_a_register(start, lowering):
    body = f"""%zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    affine.for %i = 0 to 3 {{ affine.for %j = 0 to 3 {{
      {"%old = affine.load %C[%i, %j] : $C" * (start == "%old")}
      %sum = affine.for %k = 0 to 3 iter_args(%c = {start}) -> (i32) {{
        %a = affine.load %A[%i, %k] : $A
        %b = affine.load %B[%k, %j] : $B
        %p = arith.muli %a, %b : i32
        %s = arith.addi %c, %p : i32
        affine.yield %s : i32
      }}
      affine.store %sum, %C[%i, %j] : $C
    }} }}"""
    assert lowerings(check(function(_SQUARES, body))) == [lowering]


@pytest.mark.parametrize(
    "change",
    [
        {"sum": "subi %c, %p"},
        {"sum": "maxsi %c, %p"},
        {"sum": "addi %p, %a"},
        {"sum": "addi %p, %p"},
        {"product": "addi %a, %b"},
        {"product": "muli %a, %a"},
        {"product": "muli %a, %c"},
        {"a": "%C[%i, %k]"},
        {"a": "%A[%i, %j]"},
        {"b": "%B[%k, %k]"},
        {"old": "%C[%j, %i]"},
        {"old": "%D[%i, %j]"},
        {"k": "affine_map<(d) -> (d + 1)>(%i)"},
        {"more": "affine.store %p, %D[%i, %j] : $D"},
    ],
    ids=str,
)
def test_a_near_miss_does_not_match(change):
    assert lowerings(check(function(_SQUARES, nest(**change)))) == ["counter"]


def test_a_named_product_onto_its_own_operand_does_not_match():
    assert lowerings(check(function(_SQUARES, _MATMUL.replace("%A", "%C")))) == ["counter"]


_HALF = "memref<2x3xi32, strided<[3, 1]>>"


@pytest.mark.parametrize(
    ("before", "tasks"),
    [
        (zero_fill(), 1),
        (zero_fill() + "\nlinalg.copy ins(%A : $A) outs(%D : $D)", 2),
        (zero_fill() + "\nlinalg.copy ins(%C : $C) outs(%D : $D)", 3),
        (zero_fill() + "\nlinalg.copy ins(%D : $D) outs(%C : $C)", 3),
        (zero_fill(name="D"), 2),
        (zero_fill(name="A"), 2),
        (
            f"""%zero = arith.constant 0 : i32
            %top = memref.subview %C[0, 0] [2, 3] [1, 1] : $C to {_HALF}
            linalg.fill ins(%zero : i32) outs(%top : {_HALF})""",
            2,
        ),
    ],
    ids=["alone", "apart", "read between", "written between", "other buffer", "operand", "partial"],
)
def test_the_fill_goes_only_when_nothing_else_needs_it(before, tasks):
    found = lowerings(check(function(_SQUARES, f"{before}\n{_MATMUL}")))
    assert found == ["counter"] * (tasks - 1) + ["linalg-template"]


def test_a_fill_of_negative_zero_is_kept():
    text = matmul(2, 2, 2, "f32", zero_fill("f32").replace("0.0", "-0.0"))
    program = check(text, {"A": np.float32([[-0.0, -0.0], [0.0, 1.0]]), "B": np.ones((2, 2), np.float32)})
    assert lowerings(program) == ["counter", "linalg-template"]


def test_a_convolution_becomes_im2col_and_the_template():
    program = check((EXAMPLES / "conv2d.mlir").read_text())
    assert lowerings(program) == ["counter", "linalg-template"]
    assert {"im2col", "zero fill removed"} <= {d["choice"] for d in program.report.to_dict()["decisions"]}
