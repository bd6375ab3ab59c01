"""Each verifier accepts what the passes make, and names each kind of damage."""

from dataclasses import replace

import numpy as np
import pytest
from support.graphs import Built

from planish import operators as ops
from planish.base.dtypes import BOOL, F32, I32, I64
from planish.base.errors import VerificationError
from planish.base.origins import Provenance
from planish.codegen.builder import Builder
from planish.frontends.request import Request
from planish.fusion import lower
from planish.ir import host, scalars
from planish.ir.formats import BlockScaled
from planish.ir.graph import Graph
from planish.ir.imperative.routines import Assign, Buffer, For, If, Read, Variable, While, Write
from planish.ir.imperative.tasks import Convolution, Strided, Task, TaskGraph
from planish.ir.kernel import POINTER
from planish.ir.tensors import Tensor
from planish.ir.text import format_block
from planish.ir.types import TensorType
from planish.ir.verify import verified
from planish.operators.primitives.routines import run_routine
from planish.operators.primitives.scaled import QuantisedMatrix
from planish.plan import plan
from planish.report.costs import bytes_read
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


def test_kernel_without_an_attribute():
    b = Builder("kernel", [POINTER, I64])
    b.pure("address", POINTER, 1, *b.parameters)
    rejected(b.function, "without its element")


def lowered(function, *types):
    return verified(lower(Built(function, types).build(Request()), "full", grows_caches=True))


def last_stage(block):
    return block.groups()[-1].stages[-1]


def test_stage_that_still_loads_a_graph_value(graph, block):
    last_stage(block).body = graph.inputs[0].load([0, 0])
    rejected(block, "ValueLoad")


# Quantised weights


def quantised_matrix():
    rng = np.random.default_rng(0)
    return QuantisedMatrix.of_codes(
        BlockScaled(4, 32, 8), rng.integers(0, 16, (100, 64)), rng.random((100, 2), np.float32)
    )


@pytest.fixture
def scaled():
    return lowered(lambda x: quantised_matrix().product(x), "f32[T,64]")


def test_scaled_contraction_whose_parts_are_not_its_weights(scaled):
    stage = last_stage(scaled)
    stage.core = replace(stage.core, scale=scalars.literal(2, F32))
    rejected(scaled, "not made of its words")


def test_scaled_contraction_with_words_of_another_type(scaled):
    stage = last_stage(scaled)
    stage.core = replace(stage.core, word=stage.core.scale)
    rejected(scaled, "has words of f32")


def test_only_constant_matrices_lie_in_panels(scaled):
    words = last_stage(scaled).core.word.tensor
    words.panel = 16
    text = format_block(verified(scaled))
    assert f"{words.name} lies in panels of 16 rows" in text
    assert "contraction with weights of 4 bits in blocks of 32" in text
    scaled.inputs[0].panel = 16
    rejected(scaled, "no constant matrix")


def test_quantised_weights_cost_the_bytes_that_they_are_stored_in(scaled):
    core = last_stage(scaled).core
    read = bytes_read(scaled.groups()[-1])
    assert (read[core.word.tensor], read[core.scale.tensor]) == (100 * 32, 100 * 2 * 4)
    three_rows = lowered(lambda rows: quantised_matrix().rows(rows), "i64[3]")
    assert sorted(bytes_read(three_rows.groups()[-1]).values()) == [3 * 8, 3 * 2 * 4, 3 * 32]


# Caches


@pytest.fixture
def cached():
    return lowered(lambda past, new: ops.concat([past, new], 1), "f32[2,P,8]", "f32[2,T,8]")


def test_a_cache_is_shown(cached):
    text = format_block(cached)
    assert "cache along axis 1" in text
    assert "x0 in room for [2, max(" in text
    assert "places along axis 1" in text


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda block: block.caches.clear(), "keeps rows, and is in no cache"),
        (lambda block: block.caches.append(block.caches[0]), "two caches"),
        (lambda block: block.inputs.pop(0), "is no input"),
        (lambda block: block.outputs.clear(), "no stage's output"),
        (lambda block: setattr(block.caches[0], "axis", 2), "more than its length"),
        (lambda block: setattr(block.inputs[0], "room", None), "does not have the room"),
        (lambda block: setattr(block.inputs[1], "room", (2, 100, 8)), "spare room, and is in no cache"),
        (lambda block: setattr(last_stage(block), "kept", (1, 1)), "keeps other rows"),
        (lambda block: block.groups()[-1].stages.append(last_stage(block)), "shares its loops"),
    ],
)
def test_damaged_cache(cached, damage, fault):
    damage(cached)
    rejected(cached, fault)


# Routines and tasks

A = Buffer("a", F32, (4,))
B = Buffer("b", F32, (4,))
INDEX = Variable.make(I64, "i")
COUNT = Variable.make(I64, "n")
X = Variable.make(F32, "x")
ZERO = scalars.literal(0, I64)
ONE = scalars.literal(1, F32)
TRUE = scalars.literal(True, BOOL)
COPY = (For(INDEX, scalars.literal(4, I64), (Read(X, A, INDEX), Write(B, INDEX, X))),)
SET_X = Assign((X,), (ONE,))
USE_X = Write(B, ZERO, X)
SET_COUNT = Assign((COUNT,), (ZERO,))


def tasks_of(*bodies):
    return TaskGraph(Provenance("test"), {"a": A}, {"b": B}, [Task(f"t{n}", body) for n, body in enumerate(bodies)])


@pytest.mark.parametrize(
    "body", [COPY, (*COPY, USE_X), (If(TRUE, (SET_X,), (SET_X,)), USE_X), (While((SET_X,), TRUE, ()), USE_X)]
)
def test_sound_statements(body):
    tasks = tasks_of(body)
    assert verified(tasks) is tasks


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ((USE_X,), "uses x where it may not be set"),
        ((If(TRUE, (SET_X,)), USE_X), "uses x where"),
        ((SET_COUNT, For(INDEX, COUNT, (SET_X,)), USE_X), "uses x where"),
        ((While((), TRUE, (SET_X,)), USE_X), "uses x where"),
        ((*COPY, Write(B, INDEX, ONE)), "uses i where"),
        ((Write(B, ZERO, ZERO),), "has i64 where f32 is needed"),
        ((Write(B, ONE, ONE),), "has f32 where i64 is needed"),
        ((If(ONE, ()),), "has f32 where bool is needed"),
        ((Read(COUNT, A, ZERO),), "sets the i64 variable n to f32"),
        ((Assign((ONE,), (ONE,)),), "not a variable"),
        ((Assign((X, COUNT), (ONE,)),), "uneven assignment"),
        ((SET_COUNT, For(INDEX, COUNT, (SET_COUNT,))), "changes a loop's counter or its count"),
        ((Write(B, ZERO, scalars.Apply.make(F32, "add", (ONE, ZERO))),), "'add' of the wrong type"),
        ((Write(B, ZERO, scalars.load(Tensor("t", TensorType(F32, ())), ())),), "Load in a statement"),
    ],
)
def test_malformed_statements(body, fault):
    rejected(tasks_of(body), fault)


def test_tasks_that_share_a_variable():
    rejected(tasks_of((SET_X,), (USE_X,)), "the task t1 uses x")


@pytest.mark.parametrize(
    ("buffer", "fault"),
    [
        (Buffer("a", F32, (4,)), "name of another buffer"),
        (Buffer("c", F32, (Symbol("n"),)), "no fixed shape"),
        (Buffer("c", F32, (4,), np.zeros(3, np.float32)), "another type or size"),
        (Buffer("c", F32, (4,), np.zeros(4, np.int32)), "another type or size"),
    ],
)
def test_malformed_buffer(buffer, fault):
    rejected(tasks_of((Read(X, buffer, ZERO),)), fault)


def test_task_with_an_unknown_origin():
    tasks = tasks_of(COPY)
    tasks.tasks[0].origins = frozenset([7])
    rejected(tasks, "unknown origin")


def test_task_that_claims_a_convolution_of_other_buffers():
    tasks = tasks_of(COPY)
    view = Strided(Buffer("c", F32, (4,)), 0, (4,), (1,))
    tasks.tasks[0].convolution = Convolution(view, view, view, (1,), (1,), False)
    rejected(tasks, "never touches")


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"body": (USE_X,)}, "uses x where"),
        ({"body": (Write(A, ZERO, ONE),)}, "writes a buffer that it does not declare"),
        ({"read": ()}, "reads a buffer that it does not declare"),
        ({"written": (B, A)}, "does not fit its buffers"),
        ({"sources": (ZERO,)}, "sources that do not fit"),
    ],
)
def test_stage_with_a_malformed_routine(change, fault):
    block = lowered(lambda a, b: run_routine(COPY, {A: a, B: b})[B], "f32[4]", "f32[4]")
    stage = block.groups()[0].stages[0]
    stage.core = replace(stage.core, **change)
    rejected(block, fault)
