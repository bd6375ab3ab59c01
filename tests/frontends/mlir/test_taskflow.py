"""Taskflow IR as an input, in Synapse's spelling and in Neura's."""

import numpy as np
import pytest
from support.mlir import EXAMPLES, compiled, function, lowerings

import planish

both_targets = pytest.mark.parametrize("target", ["cpu", "cgra"])
X = np.arange(12, dtype=np.int32).reshape(3, 4)
_CONSTANTS = "\n".join(f"%c{n} = arith.constant {n} : index" for n in range(5))


def task(body):
    """One task that may change %A, and that stores its value %sum in %S."""
    text = f"""%zero = arith.constant 0 : i32
    %done, %total = taskflow.task @only will_writes(%A : $A) value_inputs(%zero : i32) : ($A, i32) -> ($A, i32) {{
    ^bb0(%A: $A, %start: i32):
      {_CONSTANTS}
      {body}
      taskflow.yield done_writes(%A : $A) values(%sum : i32)
    }}
    affine.store %total, %S[0] : $S"""
    return function("A 3x4xi32, S 1xi32", text)


@both_targets
@pytest.mark.parametrize("is_neura", [False, True])
def test_tasks_are_linked_by_their_memrefs(target, is_neura):
    text = (EXAMPLES / "taskflow" / "square.mlir").read_text()
    if is_neura:
        text = text.replace("will_reads", "dependency_read_in").replace("will_writes", "dependency_write_in")
        text = text.replace("done_", "")
    program = compiled(text, target)
    a = X[:, :3]
    np.testing.assert_array_equal(program(a, 5), a @ a + 5)
    if target == "cgra":
        assert lowerings(program) == ["linalg-template", "counter"]


_HYPERBLOCK = """%sum = "taskflow.hyperblock"(%i, %j, %start) <{operandSegmentSizes = array<i32: 2, 1>}> ({
    ^bb0(%row: index, %column: index, %so_far: i32):
      %v = memref.load %A[%row, %column] : $A
      %next = arith.addi %so_far, %v : i32
      taskflow.hyperblock.yield iter_args_next(%next : i32) results(RESULT : i32)
    }) : (index, index, i32) -> i32"""
_TRIANGLE = """%i = taskflow.counter from %c0 to %c3 step %c1 : index
    %after = arith.addi %i, %c1 : index
    %j = taskflow.counter parent(%i : index) from %after to %c4 step %c1 attributes {counter_id = 1 : i32} : index
    """


@both_targets
@pytest.mark.parametrize(("result", "expected"), [("%next", np.triu(X, 1).sum()), ("%v", 11)])
def test_counters_drive_a_hyperblock(target, result, expected):
    assert compiled(task(_TRIANGLE + _HYPERBLOCK.replace("RESULT", result)), target)(X, [0]) == expected


def test_a_kernel_may_hold_its_counters():
    body = """%sum = neura.kernel inputs(%A, %c1, %c4 : $A, index, index) iter_args_init(%start : i32) {
    ^bb0(%m: $A, %one: index, %four: index, %so_far: i32):
      %j = neura.counter from %one : index to %four : index step %one : index attributes {counter_id = 0 : i32} -> index
      %v = memref.load %m[%one, %j] : $A
      %next = arith.addi %so_far, %v : i32
      neura.yield iter_args_next(%next : i32) results(%next : i32)
    } : i32"""
    assert compiled(task(body))(X, [0]) == X[1, 1:].sum()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (_TRIANGLE + "%sum = memref.load %A[%i, %j] : $A", "used by memref.load, outside a hyperblock"),
        (_TRIANGLE + _HYPERBLOCK + "\n" + _HYPERBLOCK.replace("%sum", "%other"), "several hyperblocks"),
        ('%sum = "neura.add"(%start, %start) : (i32, i32) -> i32', "neura.add is not supported"),
        ("%sum = arith.addi %zero, %start : i32", "used before it is defined|not defined"),
    ],
)
def test_what_has_no_meaning_is_refused(body, message):
    with pytest.raises(planish.PlanishError, match=message):
        compiled(task(body.replace("RESULT", "%next")))
