"""A model that cannot be compiled gets one message that names its cause and place."""

import contextlib
import random

import onnx
import pytest
from support.onnx_text import normal, parse

import planish
from planish.frontends.onnx import survey

SIGNATURE = "(float[2,3] x, int64[2] i) => (float[] y)"


def refusal(model):
    with pytest.raises(planish.PlanishError) as raised:
        planish.compile(model, target="reference")
    return str(raised.value)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x)", "Add 'y': it has 1 inputs, but must have at least 2"),
        ('y = Add("", x)', "the input 'A' is missing"),
        ("y = Add(x, i)", "f32[2,3] and i64[2] must have one element type"),
        ("y = LeakyRelu(i)", "the input 'X' is i64[2], but must hold floats"),
        ("y, z = Relu(x)", "2 outputs, but must have at most 1"),
        ("y = Concat(x, x)", "the attribute 'axis' is missing"),
        ("y = Softmax<axes = 1>(x)", "no attribute 'axes' in this opset; did you mean 'axis'?"),
        ("y = Softmax<axis = 1.0>(x)", "of type FLOAT, but must be of type INT"),
        ("y = Softmax<axis = 2>(x)", "axis 2 is out of range"),
        ('y = Gelu<approximate = "fast">(x)', "must be one of none, tanh"),
        ("y = RNN<clip = -1.0>(x, x, x)", "'clip' is -1.0, but must be above 0"),
        ("y = ReverseSequence<batch_axis = 0, time_axis = 0>(x, i)", "cannot lie along one axis"),
        ("y = Relu(z)", "the value 'z' is used, but nothing produces it"),
        ("y = Relu(z) z = Relu(y)", "depends on its own result"),
        ("y = Relu(x) y = Neg(x)", "the value 'y' is produced twice"),
        ("s = SequenceConstruct(x) y = Relu(s)", "a sequence stands where a tensor must"),
        ("y = SequenceConstruct(x)", "the output 'y' is a sequence"),
        ("y = Cast<to = 8>(x)", "element type STRING is not supported"),
        ("y = GroupNormalization<num_groups = 0>(x, x, x)", "GroupNormalization 'y'"),
        ("y = Loop(i, , x) <body = b (a) => (c) { c = Identity(a) }>", "must take the iteration and the condition"),
    ],
)
def test_malformed_nodes(body, message):
    assert message in refusal(parse(SIGNATURE, body))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the file is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (parse(SIGNATURE, "y = Add(x, w)", w=normal(2000)).SerializeToString()[:-500], "truncated"),
    ],
    ids=["empty", "pointer", "page", "truncated"],
)
def test_files_that_are_no_model(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    text = refusal(tmp_path / "m.onnx")
    assert "m.onnx" in text and message in text


@pytest.mark.parametrize("name", [b"data", b"result", b"plus", b"gain", b"Rows", b"exporter", b"whole"])
def test_names_need_not_be_utf8(name, tmp_path):
    model = parse("(float[Rows,300] data) => (float[Rows,300] result)", "result = Add(data, gain)", gain=normal(300))
    model.producer_name = "exporter"
    model.graph.name = "whole"
    model.graph.node[0].name = "plus"
    content = model.SerializeToString().replace(name, b"\xff" + name[1:])
    for source in (content, onnx.load_from_string(content)):
        program = planish.compile(source)
        program.save(tmp_path / "m.planish")
        x = normal(2, 300)
        assert (
            planish.load(tmp_path / "m.planish")(x) == x + onnx.numpy_helper.to_array(model.graph.initializer[0])
        ).all()
        assert "Add" in str(program.report)


def test_one_error_lists_unsupported_ops_from_subgraphs_and_functions():
    model = parse(
        "(bool c, float[3] x) => (float[3] y)",
        """a = Odd(x) b = Odd(a) unused = Unused(x)
        y = If(c) <then_branch = p () => (r) { r = other.Rare(b) }, else_branch = q () => (s) { s = local.f(b) }>""",
        functions='<domain: "local", opset_import: ["": 21]> f (x) => (y) { y = StringNormalizer(x) }',
    )
    assert refusal(model).endswith("unsupported ops: Odd (2), other.Rare (1), StringNormalizer (1)")


def test_opsets_outside_the_range():
    assert "opset 99 is newer" in refusal(parse(SIGNATURE, "y = Add(x, x)", opset=99))


def chain_of_functions(depth, calls):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    bodies = ["y = Neg(x)"]
    bodies += [
        " ".join(f"v{k} = local.f{n}(x)" for k in range(calls - 1)) + f" y = local.f{n}(x)" for n in range(depth)
    ]
    functions = " ".join(f"{header} f{n} (x) => (y) {{ {body} }}" for n, body in enumerate(bodies))
    return parse(SIGNATURE, f"y = local.f{depth}(x)", functions=functions)


def test_limits_are_met_before_anything_is_inlined():
    assert f"the limit is {survey.MAX_NODES:,}" in refusal(chain_of_functions(20, calls=10))
    assert "nested more than 32 deep" in refusal(chain_of_functions(2000, calls=1))
    assert planish.compile(chain_of_functions(31, calls=1), target="reference").outputs["y"].shape == (2, 3)
    recursive = '<domain: "local", opset_import: ["local": 1]> f (x) => (y) { y = local.f(x) }'
    assert "'f' calls itself" in refusal(parse(SIGNATURE, "y = local.f(x)", functions=recursive))


@pytest.mark.parametrize(
    ("other", "body", "message"),
    [
        ("int64[HUGE]", "y = Resize(x, , , z)", "read as a list of sizes"),
        ("float[HUGE]", "y = Resize(x, , z)", "too long for the scales"),
        ("int64[1,HUGE]", "y = GatherND(x, z)", "no tensor has"),
        ("float[1,1,HUGE]", "y = ConvTranspose(x, z)", "kernel and stride"),
        ("float[1,1,2]", "y = ConvTranspose<strides = [HUGE]>(x, z)", "kernel and stride"),
        (
            "int64[4]",
            """y = TfIdfVectorizer<mode = "TF", min_gram_length = 2, max_gram_length = 2, max_skip_count = HUGE,
            ngram_counts = [0, 0], ngram_indexes = [0], pool_int64s = [1, 2]>(z)""",
            "'max_skip_count' may be",
        ),
    ],
)
def test_a_huge_number_is_refused_before_anything_counts_up_to_it(other, body, message):
    texts = f"(float[1,1,4] x, {other} z) => (float[] y)", body
    assert message in refusal(parse(*(text.replace("HUGE", str(1 << 40)) for text in texts)))


def test_nodes_may_come_in_any_order():
    program = planish.compile(parse("(float[2] x) => (float[2] y)", "y = Neg(a) a = Abs(x)"), target="reference")
    assert program([1.0, -2.0]).tolist() == [-1, -2]


def random_node(rng, schema):
    def value(kind):
        number = lambda: rng.choice([-7, -1, 0, 1, 1, 2, 3])  # noqa: E731
        numbers = [number() for _ in range(rng.randrange(1, 5))]
        return {"INT": number(), "INTS": numbers, "FLOAT": float(number()), "STRING": "odd"}.get(kind)

    chosen = [a for a in schema.attributes.values() if a.required or rng.random() < 0.25]
    count = rng.randint(schema.min_input, min(schema.max_input, 6) if schema.min_input < 6 else schema.min_input)
    formal = [schema.inputs[min(i, len(schema.inputs) - 1)] for i in range(count)]
    inputs = [rng.choice("abcdefgh" if "tensor(float)" in p.types else "ijklm") for p in formal]
    return onnx.helper.make_node(schema.name, inputs, ["y"], **{a.name: value(a.type.name) for a in chosen})


def test_nonsense_for_every_op_raises_only_our_errors():
    rng = random.Random(0)
    signature = "(float a, float[3] b, float[N,3] c, float[1,2,N] d, float[1,2,4,4] e, int64[2] i) => (float[] y)"
    weights = {"f": normal(2, 2, 1, 1), "g": normal(0, 2), "h": [2.0], "j": 1, "k": [0, -1], "l": [[5]], "m": [2, 2, 2]}
    model, compiled = parse(signature, "y = Neg(a)", opset=26, **weights), 0
    for schema in sorted((s for s in onnx.defs.get_all_schemas() if not s.domain), key=lambda s: s.name):
        for _ in range(8):
            model.graph.node[0].CopyFrom(random_node(rng, schema))
            with contextlib.suppress(planish.PlanishError):
                compiled += bool(planish.compile(model, target="reference", cache=False))
    assert compiled > 300
