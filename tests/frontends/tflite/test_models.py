"""Signatures, sizes, control flow, state, and files that are damaged."""

import pickle

import numpy as np
import pytest
from support import tflite_fuzzer
from support.tflite_models import RELU, TANH, Model, Subgraph, assert_agrees, draw, litert, micro, weighted

import planish
from planish.base.errors import InputError, ModelError, PlanishError, UnsupportedError


def agrees_over_calls(m, data, peer, target="cpu"):
    program, run, rng = planish.compile(data, target=target), peer(data), np.random.default_rng(1)
    for _ in range(3):
        assert_agrees(program, run, [draw(rng, x.shape, x.dtype) for x in m.inputs])
    return program


def two_signatures(first="double"):
    m = Model()
    other = Subgraph(m)
    for graph, key, kind in ((m, first, "ADD"), (other, "square", "MUL")):
        x = graph.input((-1, 3), name=f"{key}_x:0")
        inner = graph.op(kind, [x, x], graph.tensor((-1, 3), name="net/dense/MatMul;net/dense/BiasAdd"), kind.title())
        y = graph.op("NEG", [inner], graph.tensor((-1, 3), name="PartitionedCall:0"))
        graph.give(y)
        m.signature(key, graph, {"x": x}, {"y": y})
    return m.bytes()


def test_entry_chooses_a_signature_whose_names_are_used():
    x = np.array([[1, 2, 3]], np.float32)
    assert planish.compile(two_signatures(), entry="square").run({"x": x})["y"].tolist() == [[-1, -4, -9]]
    assert planish.compile(two_signatures("serving_default"))(x).tolist() == [[-2, -4, -6]]
    with pytest.raises(InputError, match="choose one with entry=, from double, square"):
        planish.compile(two_signatures())
    with pytest.raises(InputError, match="did you mean 'square'"):
        planish.compile(two_signatures(), entry="sqare")


def test_any_tensor_can_be_an_output_and_the_report_names_layers():
    program = planish.compile(two_signatures(), entry="square", outputs=["net/dense/MatMul;net/dense/BiasAdd"])
    assert program(np.full((1, 3), 3, np.float32)).tolist() == [[9, 9, 9]]
    (operation,) = program.report.to_dict()["operations"]
    assert (operation["name"], operation["kind"]) == ("net/dense/MatMul", "MUL")


def test_a_file_is_known_by_its_contents_and_can_be_saved(tmp_path):
    data, (x, _) = tflite_fuzzer.drawn(3)
    (tmp_path / "model.bin").write_bytes(data)
    planish.compile(tmp_path / "model.bin").save(tmp_path / "model.planish")
    assert_agrees(planish.load(tmp_path / "model.planish"), micro(data), [x])


def test_free_sizes_serve_every_call():
    m, rng = Model(), np.random.default_rng(0)
    x = m.input((-1, -1, 5, 3), "int8", 0.02, 7, name="x")
    w, bias, scale = weighted(m, rng, x, (8, 3, 3, 3))
    y = m.op("CONV_2D", [x, w, bias], m.tensor((-1, -1, 3, 8), "int8", scale), "Conv2D", stride_h=2, stride_w=2)
    window = {"stride_h": 1, "stride_w": 1, "filter_height": 3, "filter_width": 2}
    data = m.bytes(m.op("AVERAGE_POOL_2D", [y], m.like(y), "Pool2D", **window))
    assert planish.compile(data).inputs["x"].shape == (1, "x.1", 5, 3)
    program = planish.compile(data, inputs={"x": "i8[N,T,5,3]"})
    for shape in ((1, 1, 5, 3), (3, 8, 5, 3), (2, 13, 5, 3)):
        assert_agrees(program, litert(data), [draw(rng, shape, "int8")])


def loop(counts):
    """Adds rows of a table to a sum: a fixed number of them, or until the sum is large."""
    m = Model()
    test, body = Subgraph(m), Subgraph(m)
    shapes = [((), "int32"), ((4,), "float32"), ((5, 4), "float32")]
    at, total, _ = (test.input(*each) for each in shapes)
    goes_on = test.op("LESS", [at, 5], test.tensor((), "bool"))
    if not counts:
        size = test.op("SUM", [total, [0]], test.tensor(()), "Reducer")
        is_small = test.op("LESS", [size, 2.0], test.tensor((), "bool"))
        goes_on = test.op("LOGICAL_AND", [goes_on, is_small], test.tensor((), "bool"))
    test.give(goes_on)
    at, total, table = (body.input(*each) for each in shapes)
    row = body.op("GATHER", [table, at], body.like(total), "Gather")
    body.give(
        body.op("ADD", [at, 1], body.like(at), "Add"), body.op("ADD", [total, row], body.like(total), "Add"), table
    )
    given = [m.input(*each) for each in shapes]
    results = m.op("WHILE", given, [m.like(x) for x in given], "While", cond_subgraph_index=1, body_subgraph_index=2)
    return m.bytes(*results[:2])


@pytest.mark.parametrize("counts", [True, False])
def test_a_loop(counts):
    data, rng = loop(counts), np.random.default_rng(0)
    program = planish.compile(data)
    for start in (0, 0, 0, 2, 5, 9):
        inputs = [np.array(start, np.int32), np.zeros(4, np.float32), draw(rng, (5, 4), "float32")]
        assert_agrees(program, litert(data), inputs)


def accumulator():
    """A variable that starts at 1, 2, 3. One branch adds the input to it, and the other leaves it."""
    m = Model()
    start, adds, leaves = Subgraph(m), Subgraph(m), Subgraph(m)

    def handle(graph):
        return graph.op("VAR_HANDLE", [], graph.tensor((), "resource"), "VarHandle", container="", shared_name="sum")

    start.op("ASSIGN_VARIABLE", [handle(start), [1.0, 2.0, 3.0]], [])
    x = adds.input((3,))
    total = adds.op("ADD", [adds.op("READ_VARIABLE", [handle(adds)], adds.like(x)), x], adds.like(x), "Add")
    adds.op("ASSIGN_VARIABLE", [handle(adds), total], [])
    adds.give(total)
    leaves.give(leaves.op("NEG", [leaves.input((3,))], leaves.tensor((3,))))
    chosen, x = m.input((1,), "bool", name="adds"), m.input((3,), name="x")
    m.op("CALL_ONCE", [], [], "CallOnce", init_subgraph_index=1)
    y = m.op("IF", [chosen, x], m.like(x), "If", then_subgraph_index=2, else_subgraph_index=3)
    return m.bytes(y, m.op("READ_VARIABLE", [handle(m)], m.like(x)))


def test_a_variable_lasts_from_call_to_call_until_it_is_reset():
    data, x, yes = accumulator(), np.full(3, 10, np.float32), np.array([True])
    planish.compile(data)
    program, peer = planish.compile(data), litert(data)  # from the cache
    assert list(program.inputs) == ["adds", "x"]
    assert len(program.outputs) == 2
    for adds in (True, False, True):
        assert_agrees(program, peer, [np.array([adds]), x])
    program.profile({"adds": yes, "x": x})
    with pytest.raises(InputError):
        program(yes, x[:2])
    assert program(yes, x)[1].tolist() == [31, 32, 33]
    assert pickle.loads(pickle.dumps(program))(yes, x)[1].tolist() == [11, 12, 13]
    program.reset_state()
    assert program(yes, x)[1].tolist() == [11, 12, 13]


def lstm(dtype, weights, is_fancy=False, kind="UNIDIRECTIONAL_SEQUENCE_LSTM", **options):
    """A fancy one has peepholes, a projection and layer norms, and no input gate."""
    m, rng, cells, shown = Model(), np.random.default_rng(0), 6, 5 if is_fancy else 6
    scale, zero = {"float32": (None, 0), "int8": (1 / 128, -3), "int16": (2**-15, 0)}[dtype]
    x = m.input((2, 4) if kind == "LSTM" else (2, 2, 4), dtype, scale, zero)

    def matrix(*shape):
        codes = np.maximum(draw(rng, shape, "int8"), -127)
        return m.constant(codes, rng.uniform(0.004, 0.008)) if weights == "int8" else codes / np.float32(200)

    def bias(count=cells):
        return rng.normal(0, 3000 if scale else 1, count).astype({"int8": "int32", "int16": "int64"}.get(dtype, dtype))

    def gates(make, *shape):
        return [None if is_fancy else make(*shape), *(make(*shape) for _ in range(3))]

    operands = [x, *gates(matrix, cells, 4), *gates(matrix, cells, shown)]
    operands += [None, matrix(cells), matrix(cells)] if is_fancy else [None] * 3
    operands += gates(bias) + ([matrix(shown, cells), bias(shown)] if is_fancy else [None] * 2)
    operands.append(m.tensor((2, shown), dtype, scale, zero, isVariable=True))
    operands.append(m.tensor((2, cells), *(("int16", 2**-11) if scale else ()), isVariable=True))
    operands += gates(bias) if is_fancy and kind == "LSTM" else [None] * 4
    table = "LSTM" if kind == "LSTM" else "UnidirectionalSequenceLSTM"
    y = m.op(kind, operands, m.like(x, (*x.shape[:-1], shown)), table, fused_activation_function=TANH, **options)
    return m, m.bytes(y)


@pytest.mark.parametrize(
    ("arguments", "options", "peer"),
    [
        (("float32", "float32"), {"time_major": True, "cell_clip": 0.6}, litert),
        (("float32", "float32", True), {"proj_clip": 0.9}, litert),
        (("float32", "float32", True, "LSTM"), {}, litert),
        (("float32", "int8"), {"asymmetric_quantize_inputs": True}, litert),
        (("int8", "int8"), {"cell_clip": 1.0}, micro),
        (("int16", "int8"), {}, micro),
    ],
)
def test_an_lstm(arguments, options, peer):
    agrees_over_calls(*lstm(*arguments, **options), peer)


@pytest.mark.parametrize(("kind", "table"), [("RNN", "RNN"), ("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNN")])
def test_a_plain_recurrent_layer(kind, table):
    m, rng = Model(), np.random.default_rng(0)
    x = m.input((2, 4) if kind == "RNN" else (2, 3, 4))
    operands = [x, *(draw(rng, shape, "float32") / 4 for shape in ((5, 4), (5, 5), (5,)))]
    y = m.tensor((*x.shape[:-1], 5))
    m.op(kind, [*operands, m.tensor((2, 5), isVariable=True)], y, table, fused_activation_function=RELU)
    agrees_over_calls(m, m.bytes(y), litert)


@pytest.mark.parametrize("is_quantised", [False, True])
def test_svdf(is_quantised):
    m, rng = Model(), np.random.default_rng(0)

    def typed(dtype, *quantisation):
        return (dtype, *quantisation) if is_quantised else ("float32",)

    def weights(shape, dtype, *scale):
        return m.constant(draw(rng, shape, dtype), *scale)

    x, y = m.input((2, 7), *typed("int8", 0.02, 5)), m.tensor((2, 3), *typed("int8", 0.05, -128))
    operands = [x, weights((6, 7), *typed("int8", 0.005)), weights((6, 4), *typed("int16", 1e-5))]
    operands += [weights((3,), *typed("int32", 2e-9)), m.tensor((2, 24), *typed("int16", 2e-4), isVariable=True)]
    m.op("SVDF", operands, y, "SVDF", rank=2, fused_activation_function=RELU)
    agrees_over_calls(m, m.bytes(y), micro)


def test_weights_of_four_bits():
    m, rng = Model(), np.random.default_rng(0)
    x = m.input((2, 6), "int8", 0.02, 5)
    packed = m.constant(draw(rng, (9,), "uint8"))
    w = m.tensor((3, 6), "int4", 0.1, buffer=m.table.tensors[packed.number].buffer)
    y = m.op("FULLY_CONNECTED", [x, w, None], m.tensor((2, 3), "int8", 0.03), "FullyConnected")
    agrees_over_calls(m, m.bytes(y), micro)


def test_one_error_lists_every_missing_operator():
    m = Model()
    inner = Subgraph(m)
    inner.give(inner.op("UNIQUE", [inner.input((3,))], inner.tensor((3,))))
    x = m.input((3,))
    for kind in ("SKIP_GRAM", "FlexErf", "SKIP_GRAM"):
        x = m.op(kind, [x], m.like(x))
    y = m.op("IF", [np.array(True), x], m.like(x), "If", then_subgraph_index=1, else_subgraph_index=1)
    with pytest.raises(UnsupportedError, match=r"FlexErf \(custom\), SKIP_GRAM x2, UNIQUE$"):
        planish.compile(m.bytes(y))


def test_a_subgraph_that_calls_itself_is_refused():
    m = Model()
    x = m.input((3,))
    y = m.op("IF", [np.array(True), x], m.like(x), "If", then_subgraph_index=0, else_subgraph_index=0)
    with pytest.raises(UnsupportedError, match="too deeply"):
        planish.compile(m.bytes(y))


def test_a_negative_index_is_out_of_range():
    m = Model()
    at = m.input((1,), "int32")
    program = planish.compile(m.bytes(m.op("GATHER", [[1.0, 2.0], at], m.tensor((1,)), "Gather")))
    with pytest.raises(InputError, match="out of range"):
        program(np.array([-1], np.int32))


def test_a_file_that_is_cut_short_says_so(tmp_path):
    data, path = tflite_fuzzer.drawn(3)[0], tmp_path / "model.tflite"
    for length in range(0, len(data) - 16, len(data) // 40):
        path.write_bytes(data[:length])
        with pytest.raises(ModelError, match=r"model\.tflite: it is (cut short|not a TFLite model)"):
            planish.compile(path)


def damage(data, seed):
    """Whatever a changed byte does to a model, only Planish's own errors may come of it."""
    rng, changed = np.random.default_rng(seed), bytearray(data)
    for place in rng.integers(8, len(data), rng.integers(1, 4)):
        changed[place] = rng.choice([0, 1, 2, 3, 9, 255, rng.integers(256)])
    try:
        planish.compile(changed, target="reference")
    except PlanishError:
        return True
    return False


def test_floats_where_integers_must_stand_are_refused():
    m = Model()
    y = m.op("LEAKY_RELU", [m.input((3,), "int8", 0.1)], m.tensor((3,), "float32", 0.1), "LeakyRelu", alpha=0.1)
    with pytest.raises(ModelError, match="must hold quantised integers"):
        planish.compile(m.bytes(y))
    m = Model()
    with pytest.raises(ModelError, match="the axis is f32"):
        planish.compile(m.bytes(m.op("EXPAND_DIMS", [m.input((3,)), np.nan], m.tensor((1, 3)))))


def test_a_damaged_file_gets_an_error_or_is_another_model():
    models = [loop(False), accumulator(), lstm("int8", "int8")[1]]
    assert sum(damage(data, seed) for data in models for seed in range(40)) > 30
