"""GroupQueryAttention and RotaryEmbedding against onnxruntime, and the kernels that a decoder's layer becomes."""

import itertools

import numpy as np
import pytest
from onnx import helper
from support.graphs import assert_close, choices, launches
from support.onnx_peer import Fed, agree, drawn, fed, feeds_of, given, one_node, session

import planish

i32, i64 = np.int32, np.int64
GROUPED = "com.microsoft.GroupQueryAttention"
ROTARY = "com.microsoft.RotaryEmbedding"
HEADS, SHARED, SIZE = 4, 2, 32
INPUTS = "query key value past_key past_value last total cos sin positions bias sinks k_scale v_scale q_norm k_norm new"


def tables(pairs, dtype=np.float32):
    angles = drawn(40, pairs) * 3
    return {"cos": np.cos(angles).astype(dtype), "sin": np.sin(angles).astype(dtype)}


def operands_of(tokens, past, lengths, total, *, packed=False, dtype=np.float32, **others):
    """Rows of the past that are not in use hold NaN."""
    batch = len(lengths)
    named = {"last": given(i32(lengths) - 1), "total": given(np.array(total, i32))}
    if packed:
        named["query"] = fed(batch, tokens, (HEADS + 2 * SHARED) * SIZE, dtype=dtype)
    else:
        named["query"] = fed(batch, tokens, HEADS * SIZE, dtype=dtype)
        named["key"] = named["value"] = fed(batch, tokens, SHARED * SIZE, dtype=dtype)
    if past is not None:
        cache = drawn(2, batch, SHARED, past, SIZE).astype(dtype)
        for entry, length in enumerate(lengths):
            cache[:, entry, :, length:] = np.nan
        named |= {"past_key": given(cache[0]), "past_value": given(cache[1])}
    operands = [(named | others).get(name) for name in INPUTS.split()]
    while operands[-1] is None:
        operands.pop()
    return operands


def layer(operands, outputs=3, **attributes):
    return one_node(GROUPED, *operands, outputs=outputs, **{"num_heads": HEADS, "kv_num_heads": SHARED, **attributes})


def check(step, inputs, target="reference", tolerance=2e-5, **attributes):
    """Compares what is specified: the results of real tokens, and the rows of the cache that are in use."""
    operands = operands_of(*step, **inputs)
    model, feeds = layer(operands, **attributes), feeds_of(operands, {})
    got, want = list(planish.compile(model, target=target).run(feeds).values()), session(model).run(None, feeds)
    assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in want]
    for entry, length in enumerate(step[2]):
        real = inputs["new"].value[entry] if "new" in inputs else length
        assert np.isfinite(got[0][entry]).all()
        assert_close(got[0][entry, :real], want[0][entry, :real], tolerance)
        for own, theirs in zip(got[1:], want[1:]):
            assert_close(own[entry, :, :length], theirs[entry, :, :length], tolerance)


# The new tokens, the rows of the past, each entry's length afterwards, and total_sequence_length.
STEPS = {
    "a prompt without a past": (5, None, [5], 5),
    "padded prompts": (5, 0, [5, 2], 5),
    "a prompt into a buffer": (5, 12, [3, 5], 5),
    "a token": (1, 6, [7], 7),
    "tokens of uneven entries": (1, 6, [7, 3], 7),
    "tokens into a buffer": (1, 12, [4, 9], 9),
    "a later chunk": (3, 4, [7], 7),
    "a later chunk into a buffer": (3, 12, [7], 7),
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_attributes(step):
    for attributes in [{}, {"scale": 0.4}, {"softcap": 0.7}, {"smooth_softmax": 1}, {"causal": 0}]:
        check(step, {}, **attributes)
    for window in (1, 3):
        check(step, {"packed": True}, local_window_size=window)
    for pairs, interleaved, packed in itertools.product([16, 8], [0, 1], [False, True]):
        check(step, {"packed": packed, **tables(pairs)}, do_rotary=1, rotary_interleaved=interleaved)


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_optional_inputs(step):
    tokens, _, lengths, total = step
    batch = len(lengths)
    for leading in [(1, 1), (batch, HEADS)]:
        check(step, {"bias": fed(*leading, tokens, total)}, softcap=0.7)
    check(step, {"sinks": fed(HEADS)}, local_window_size=3)
    positions = given(i64(np.arange(batch * tokens).reshape(batch, tokens) * 7 % 11 + 2))
    check(step, {"positions": positions, **tables(16)}, do_rotary=1)
    check(step, {"dtype": np.float16, **tables(16, np.float16)}, tolerance=5e-3, do_rotary=1)


def test_padded_chunks():
    inputs = {"new": given(i32([3, 1, 0])), **tables(16)}
    check((3, 12, [7, 2, 5], 12), inputs, do_rotary=1, local_window_size=4)
    check((3, 12, [3, 2, 3], 3), inputs | {"positions": given(i64([[4, 9, 1]] * 3))}, do_rotary=1)


@pytest.mark.parametrize("name", ["a prompt into a buffer", "tokens into a buffer"])
def test_compiled_code_skips_unused_rows(name):
    check(STEPS[name], tables(8), target="cpu", do_rotary=1, rotary_interleaved=1)


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_lengths_that_cannot_be_are_errors(target):
    operands = operands_of(2, 4, [6], 6)
    program = planish.compile(layer(operands), target=target)
    for length, total in [(0, 6), (-3, 6), (7, 6), (1, 6), (8, 8), (1, 1)]:
        with pytest.raises(planish.PlanishError, match=r"out of range|total_sequence_length is 1"):
            program.run(feeds_of(operands, {}) | {"x5": i32([length - 1]), "x6": np.array(total, i32)})


@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ({}, {"sliding_window_cache": 1}, "sliding_window_cache=1 is not supported"),
        ({}, {"qk_output": 1}, "qk_output=1 is not supported"),
        ({}, {"outputs": 4}, "the scores as a result"),
        ({}, {"k_quant_type": "PER_TENSOR"}, "a quantised cache"),
        ({"q_norm": fed(SIZE), "k_norm": fed(SIZE)}, {}, "norms of the queries"),
        ({}, {"kv_num_heads": 3}, "4 heads cannot share 3"),
        ({}, {"do_rotary": 1}, "needs the tables"),
        (tables(24), {"do_rotary": 1}, "cannot rotate 24 pairs"),
        ({}, {"local_window_size": 2, "causal": 0}, "local_window_size"),
        ({"value": None}, {}, "or neither"),
        ({"past_value": None}, {}, "or neither"),
        ({"past_key": fed(1, SHARED, 6, 8)}, {}, "axis 3 of the cache is 8"),
    ],
)
def test_what_is_missing_or_wrong_is_refused(inputs, attributes, message):
    with pytest.raises(planish.PlanishError, match=message):
        planish.compile(layer(operands_of(*STEPS["a token"], **inputs), **attributes), target="reference")


def test_a_decoder_s_layer_is_one_attention_kernel_and_grows_its_cache_in_place():
    """As onnxruntime-genai writes it: the size of a head is a name, and the total is the length of a mask."""
    cache = fed("B", SHARED, "P", "D")
    operands = [fed("B", "S", 8 * SIZE), None, None, cache, cache, Fed(("B",), i32), Fed(("T",)), *tables(16).values()]
    model = layer(operands, do_rotary=1)
    model.graph.node[0].input[6] = "total"
    model.graph.node.insert(0, helper.make_node("Cast", ["size"], ["total"], to=6))
    model.graph.node.insert(0, helper.make_node("Size", ["x6"], ["size"]))
    program, peer = planish.compile(model), session(model)
    assert launches(program).count("scatter") == 2 and launches(program)[-1] == "attention"
    assert "attention by rows" in choices(program)
    stored = [result for launch in program.report.to_dict()["launches"] for result in launch["results"]]
    assert sum(result.startswith("f32") and "T" in result for result in stored) == 2  # the cache, and no copy of it

    past = expected = [np.zeros((1, SHARED, 0, SIZE), np.float32)] * 2
    total = 0
    for tokens in (19, 1, 1, 3):
        total += tokens
        feeds = {"x0": drawn(1, tokens, 8 * SIZE), "x5": i32([total - 1]), "x6": np.ones(total, np.float32)}
        want = peer.run(None, feeds | dict(zip(["x3", "x4"], expected)))
        got = list(program.run(feeds | dict(zip(["x3", "x4"], past)), donate=["x3", "x4"]).values())
        for pair in zip(got, want):
            assert_close(*pair)
        assert np.shares_memory(got[1], past[0]) == (total > tokens)
        past, expected = got[1:], want[1:]
    with pytest.raises(planish.PlanishError, match="axis 3 of the cache is 8"):
        program.run(feeds | dict.fromkeys(["x3", "x4"], np.zeros((1, SHARED, 21, 8), np.float32)))


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    for shape, positions in itertools.product([(2, 3, 32), (2, 4, 3, 8)], [[5], [[3, 0, 9], [1, 1, 39]]]):
        for pairs, attributes in [(4, {}), (4, {"num_heads": 4}), (2, {"num_heads": 4, "rotary_embedding_dim": 4})]:
            operands = fed(*shape), given(i64(positions)), *tables(pairs).values()
            agree(ROTARY, *operands, interleaved=interleaved, target="reference", **attributes)


def test_rotary_embedding_checks_its_positions_and_tables():
    operands = fed(1, 2, 8), fed(1, 2, dtype=i64), *tables(4).values()
    program = planish.compile(one_node(ROTARY, *operands))
    for position in (-1, 40):
        with pytest.raises(planish.PlanishError, match="out of range"):
            program(drawn(1, 2, 8), i64([[0, position]]))
    refused = {"scale": (2.0, "scale=2"), "is_packed_batching": (1, "not supported"), "num_heads": (2, "rotate 8")}
    for name, (value, message) in refused.items():
        with pytest.raises(planish.PlanishError, match=message):
            planish.compile(one_node(ROTARY, *operands, **{name: value}))
