"""Nests that are cut into kernels, reordered, or copied across a large array."""

import numpy as np
import pytest
from support.mlir import check, compiled, function, lowerings, random_feeds, tasks_of
from support.nests import random_affine_nest

from planish.cgra import improve

_UP_TO = "affine_map<(d) -> (d + 1)>"


def cycles(program):
    """Those that the report gives, which must be the simulator's."""
    whole, arrays = program.compiled_for(random_feeds(program))
    tasks = tasks_of(program)
    assert all(task["cycles_exact"] for task in tasks)
    assert whole.executable.measure(arrays).nanoseconds == [task["cycles"] for task in tasks]
    return sum(task["cycles"] for task in tasks)


def choices(program):
    return " ".join(decision["choice"] for decision in program.report.to_dict()["decisions"])


def product(term, type="i32", n=8):
    """C = alpha * C + term, where the term is made of %alpha, %a and %b."""
    kind = type[0]
    body = f"""%alpha = affine.load %S[0] : $S
    affine.for %i = 0 to {n} {{
      affine.for %j = 0 to {n} {{
        %c = affine.load %C[%i, %j] : $C
        %scaled = arith.mul{kind} %c, %alpha : {type}
        affine.store %scaled, %C[%i, %j] : $C
      }}
      affine.for %k = 0 to {n} {{ affine.for %j = 0 to {n} {{
        %a = affine.load %A[%i, %k] : $A
        %b = affine.load %B[%k, %j] : $B
        %p = arith.mul{kind} {term[0]}, {term[1]} : {type}
        %q = arith.mul{kind} %p, {term[2]} : {type}
        %c = affine.load %C[%i, %j] : $C
        %sum = arith.add{kind} %c, %q : {type}
        affine.store %sum, %C[%i, %j] : $C
      }} }}
    }}"""
    return function(f"S 1x{type}, A {n}x{n}x{type}, B {n}x{n}x{type}, C {n}x{n}x{type}", body)


@pytest.mark.parametrize(
    ("term", "type", "lowering"),
    [
        ("%alpha %a %b", "f32", "affine-template"),
        ("%b %alpha %a", "f32", "affine-template"),
        ("%a %b %alpha", "i32", "affine-template"),
        ("%a %b %alpha", "f32", "counter"),  # it would round differently
    ],
)
def test_a_scaled_product(term, type, lowering):
    assert lowerings(check(product(term.split(), type))) == [lowering]


def stencil(n, steps=2):
    """Each step must end before the next begins, so the two nests take turns."""
    sweeps = [
        f"""affine.for %i = 1 to {n + 1} {{ affine.for %j = 1 to {n + 1} {{
          %up = affine.load %{source}[%i - 1, %j] : $A
          %right = affine.load %{source}[%i, %j + 1] : $A
          %sum = arith.addf %up, %right : f32
          affine.store %sum, %{target}[%i, %j] : $A
        }} }}"""
        for source, target in ("AB", "BA")
    ]
    body = f"affine.for %t = 0 to {steps} {{\n{sweeps[0]}\n{sweeps[1]}\n}}"
    return function(f"A {n + 2}x{n + 2}xf32, B {n + 2}x{n + 2}xf32", body)


@pytest.mark.parametrize(("text", "share"), [(stencil(17), 0.3), (product(["%alpha", "%a", "%b"], "f32", 21), 0.4)])
def test_a_larger_array_is_faster(array_file, text, share):
    small, large = (check(text, architecture=array_file(side, side)) for side in (4, 8))
    assert cycles(large) <= share * cycles(small)


def test_blocks_are_mirrored_to_reach_the_edge(array_file):
    inner = [{"tile_x": x, "tile_y": y, "fu_types": ["fadd"]} for x in range(1, 5) for y in range(1, 5)]
    program = check(stencil(12), architecture=array_file(6, 6, tile_overrides=inner))
    assert "copied to 4 blocks" in choices(program)


_TRIANGLES = f"""affine.for %i = 0 to 8 {{
  %first = affine.load %A[%i, 0] : $A
  %sum = affine.for %j = 0 to {_UP_TO}(%i) iter_args(%total = %first) -> (i32) {{
    %x = affine.load %A[%j, %i] : $A
    %next = arith.addi %total, %x : i32
    affine.yield %next : i32
  }}
  affine.for %j = 0 to {_UP_TO}(%i) {{
    affine.store %sum, %A[%j, 7 - %i] : $A
  }}
}}"""


def test_triangular_loops_side_by_side_pass_a_scalar():
    program = check(function("A 8x8xi32", _TRIANGLES))
    (task,) = tasks_of(program)
    assert (task["lowering"], task["ii"] <= 3) == ("counter", True)
    assert cycles(program) < 400


def test_the_general_lowering_counts_triangles_exactly_and_is_not_called_optimal():
    body = """affine.for %i = 0 to 6 { affine.for %j = affine_map<(d) -> (d)>(%i) to 4 {
      %x = affine.load %A[%i, %j] : $A
      %y = affine.load %A[%j, %i] : $A
      %is_less = arith.cmpi slt, %x, %y : i32
      scf.if %is_less { affine.store %x, %B[%i, %j] : $B }
    } }"""
    program = check(function("A 6x6xi32, B 6x6xi32", body))
    assert [(task["lowering"], task["optimal"]) for task in tasks_of(program)] == [("general", False)]
    cycles(program)


@pytest.mark.parametrize(("target", "ii", "optimal"), [("%i", 1, True), ("0", 3, False)])
def test_a_sum_need_not_wait_for_itself_if_another_loop_is_parallel(target, ii, optimal):
    body = f"""affine.for %i = 0 to 8 {{ affine.for %j = 0 to 8 {{
      %x = affine.load %A[%i, %j] : $A
      %old = affine.load %S[{target}] : $S
      %new = arith.addf %old, %x : f32
      affine.store %new, %S[{target}] : $S
    }} }}"""
    (task,) = tasks_of(check(function("A 8x8xf32, S 8xf32", body)))
    assert (task["ii"], task["optimal"]) == (ii, optimal)


def test_a_proposal_cannot_share_loops_that_are_not_there(tmp_path):
    def propose(task, architecture):
        task["kernels"][0]["shared"] = 1
        return {"kernels": task["kernels"]}

    (tmp_path / "stencil.mlir").write_text(stencil(6))
    (outcome,) = improve(tmp_path / "stencil.mlir", propose, attempts=1)
    assert outcome.rejections == ["illegal: 'shared' must count launch loops that the kernel before has too"]


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 90))])
def test_random_affine_nest(seed, array_file, monkeypatch):
    monkeypatch.setattr("planish.frontends.mlir.graph._WORTH_CUTTING", 1)
    text = random_affine_nest(seed)
    cycles(check(text, seed=seed, architecture=array_file(7, 6) if seed % 2 else None))


def test_the_cpu_takes_a_large_scaled_product_as_a_contraction():
    program = compiled(product(["%alpha", "%a", "%b"], "f32", 70))
    s, a, b, c = random_feeds(program).values()
    np.testing.assert_allclose(program(s, a, b, c), s * c + s * a @ b, atol=2e-2)
    assert "run in order" not in choices(program)
