"""Each verifier accepts what the passes make, and names each kind of damage."""

import pytest
from support.graphs import Built

from planish import operators as ops
from planish.base.dtypes import F32, I32, I64
from planish.base.errors import VerificationError
from planish.codegen.builder import Builder
from planish.frontends.request import Request
from planish.fusion import lower
from planish.ir import host, scalars
from planish.ir.graph import Graph
from planish.ir.types import TensorType
from planish.ir.verify import verified
from planish.plan import plan
from planish.symbolic import Symbol


@pytest.fixture
def graph():
    def function(x, n):
        square = ops.matmul(x, ops.transpose(x))
        return ops.narrow(ops.matmul(ops.matmul(square, square), x), 0, 0, ops.read_size(n)) + 1

    return verified(Built(function, ["f32[T,8]", "i64"]).build(Request()))


@pytest.fixture
def block(graph):
    return verified(lower(graph, "full"))


@pytest.fixture
def program(block):
    return verified(plan(block))


def rejected(subject, fault):
    with pytest.raises(VerificationError, match=fault):
        verified(subject)


def test_graph_with_a_wrong_type(graph):
    graph.outputs[0].type = TensorType(I32, graph.outputs[0].shape)
    rejected(graph, "but its results are")


def test_graph_with_a_foreign_value(graph):
    graph.outputs[0].node.inputs[1] = Graph().add_input("stranger", TensorType(F32, ()))
    rejected(graph, "another graph")


def test_graph_with_an_unbound_symbol(graph):
    with ops.building(graph):
        graph.add_output("range", ops.iota(Symbol("nowhere")))
    rejected(graph, "nowhere")


def test_block_that_reads_before_writing(block):
    block.steps.remove(block.groups()[0])
    rejected(block, "holds nothing")


def test_block_that_writes_twice(block):
    block.steps.append(block.steps[-1])
    rejected(block, "written twice")


def test_stage_with_mixed_types(block):
    stage = block.groups()[-1].stages[-1]
    stage.body = scalars.Apply.make(F32, "add", (stage.body, scalars.literal(1, I32)))
    rejected(block, "wrong type")


def test_stage_with_a_free_axis(block):
    stage = block.groups()[-1].stages[-1]
    stage.body = scalars.cast(scalars.index_value(Symbol("stray")), F32)
    rejected(block, "stray")


def test_host_program_that_reuses_a_live_slot(program):
    for step in program.steps:
        if isinstance(step, host.Allocate):
            step.slot = 0
    rejected(program, "after its slot went to another")


def test_host_program_that_never_reads_a_size(program):
    program.steps = [step for step in program.steps if not isinstance(step, host.ReadScalar)]
    rejected(program, "before anything binds")


def test_kernel_that_uses_a_register_outside_its_loop():
    b = Builder("kernel", [I64], I64)
    with b.loop(4) as i:
        inner = b.size(i) + b.parameters[0]
    verified(b.function)
    b.finish(inner)
    rejected(b.function, "outside the block")


def test_kernel_with_mixed_types():
    b = Builder("kernel", [I64, F32])
    b.pure("add", I64, 1, *b.parameters)
    rejected(b.function, "malformed add")
