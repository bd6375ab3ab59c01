"""Caches that are donated grow in place."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.attention import attend
from support.graphs import Built, assert_close, random_feeds

import planish
from planish import operators as ops


def appending(q, k, v, past_keys, past_values):
    keys, values = ops.concat([past_keys, k * 2], 2), ops.concat([past_values, v], 2)
    return attend(q, keys, values), keys, values


def scattering(q, k, v, past_keys, past_values):
    rows = ops.iota(k.shape[2]) + past_keys.shape[2]
    keys, values = (
        ops.scatter(ops.pad(past, (0,) * 4, (0, 0, k.shape[2], 0)), [rows], new, 2)
        for past, new in ((past_keys, k * 2), (past_values, v))
    )
    return attend(q, keys, values), keys, values


STEP_TYPES = "f32[B,4,S,24]", *["f32[B,2,S,24]"] * 2, *["f32[B,2,P,24]"] * 2
PASTS = ["x3", "x4"]


def step(program, past, tokens, seed=0, **options):
    feeds = random_feeds(program, {"B": 2, "S": tokens, "P": 0}, seed)
    feeds |= dict(zip(PASTS, past or ()))
    return list(program.run(feeds, **options).values())


def address(array):
    return array.__array_interface__["data"][0]


@pytest.fixture(scope="module", params=[appending, scattering])
def programs(request):
    model = Built(request.param, STEP_TYPES)
    return planish.compile(model, threads=2), planish.compile(model, target="reference")


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_donated_cache_grows_in_place_until_it_is_full(programs, is_saved):
    program, reference = programs
    program = pickle.loads(pickle.dumps(program)) if is_saved else program
    past = expected = None
    moves = []
    for seed, tokens in enumerate([5, 1, 0, 1, 20, 1, 60, 1]):
        got, want = step(program, past, tokens, seed, donate=PASTS), step(reference, expected, tokens, seed)
        for pair in zip(got, want):
            assert_close(*pair)
        moves.append(past is None or address(got[1]) != address(past[0]))
        past, expected = got[1:], want[1:]
    assert moves == [True, False, False, False, False, False, True, False]


def test_only_the_arrays_that_were_handed_out_are_written_and_only_once(programs):
    program, reference = programs
    first = step(program, None, 6, donate=PASTS)[1:]
    second = step(program, first, 2, 1, donate=PASTS)[1:]
    kept = [x.copy() for x in second]
    others = {
        "a slice": ([x[:, :, :3] for x in second], PASTS),
        "donated again": (first, PASTS),
        "not donated": (second, ()),
        "donated in part": (second, PASTS[:1]),
    }
    for past, donate in others.values():
        want = step(reference, past, 3, 2)
        got = step(program, past, 3, 2, donate=donate)
        for pair in zip(got, want):
            assert_close(*pair)
        assert not np.shares_memory(got[1], second[0])
    np.testing.assert_array_equal(second, kept)


def test_exchanged_caches_are_not_taken_for_each_other(programs):
    program, reference = programs
    past = step(program, None, 4, donate=PASTS)[:0:-1]
    for pair in zip(step(reference, past, 1), step(program, past, 1, donate=PASTS)):
        assert_close(*pair)


def test_a_cache_is_freed_with_its_arrays(programs):
    past = step(programs[0], None, 4, donate=PASTS)[1:]
    memory = past[0]
    while isinstance(memory.base, np.ndarray):
        memory = memory.base
    memory = weakref.ref(memory)
    del past
    gc.collect()
    assert memory() is None


def test_a_buffer_that_is_read_elsewhere_is_not_overwritten():
    def model(buffer, row, at):
        return ops.scatter(buffer, [at], row), ops.reduce("add", ops.scatter(buffer, [at], row) - buffer)

    program = planish.compile(Built(model, ["f32[8,4]", "f32[1,4]", "i64[1]"]))
    buffer = np.zeros((8, 4), np.float32)
    for at in range(3):
        feeds = {"x0": buffer, "x1": np.ones((1, 4), np.float32), "x2": np.int64([at])}
        buffer, change = program.run(feeds, donate=["x0"]).values()
        assert change == 4


def test_donating_what_is_no_input_is_refused(programs):
    with pytest.raises(planish.PlanishError, match="no input 'x9' to donate"):
        step(programs[0], None, 1, donate=["x9"])


@pytest.mark.parametrize("is_buffer", [False, True])
def test_a_cache_of_halves_takes_computed_rows_in_place(is_buffer):
    make = helper.make_node
    if is_buffer:
        place = numpy_helper.from_array(np.array([[1]]))
        nodes = [make("Constant", [], ["at"], value=place), make("ScatterND", ["past", "at", "new"], ["present"])]
    else:
        nodes = [make("Concat", ["past", "new"], ["present"], axis=0)]
    shapes = {"past": ["T", 16], "row": [1, 16]}
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT16, shape) for name, shape in shapes.items()]
    output = helper.make_tensor_value_info("present", TensorProto.FLOAT16, None)
    graph = helper.make_graph([make("Mul", ["row", "row"], ["new"]), *nodes], "step", inputs, [output])
    program = planish.compile(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]))

    row = np.linspace(1, 2, 16, dtype=np.float16)[None]
    first = program.run({"past": np.ones((2, 16), np.float16), "row": row}, donate=["past"])["present"]
    second = program.run({"past": first, "row": -2 * row}, donate=["past"])["present"]
    ones = np.ones_like(row)
    rows = [ones, 4 * row * row] if is_buffer else [ones, ones, row * row, 4 * row * row]
    np.testing.assert_array_equal(second, np.concatenate(rows))
    assert np.shares_memory(first, second)
