"""The ops of ai.onnx.ml, beside onnxruntime."""

import pickle

import numpy as np
import onnx
import pytest
from support import needs
from support.forests import MODES, edge_rows, random_forest
from support.graphs import assert_close
from support.onnx_peer import agree, drawn, fed, given, one_node, session
from support.onnx_text import normal

import planish
from planish.targets import TARGETS

ROWS = fed(7, 3)
HOLES = given(np.float32([[1, np.nan, 0], [np.nan, 2, -3], [0, 0, 0]]))
WHOLE = given(np.int64([[1, 5, -2], [7, 1, 0]]))
STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [1, 0, 0],
    "nodes_values": [0.0, 0.0, 0.0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "class_treeids": [0, 0],
    "class_nodeids": [1, 2],
    "class_ids": [0, 0],
    "class_weights": [0.25, 0.75],
    "classlabels_int64s": [5, 7],
}


def numbers(*shape):
    return drawn(*shape).ravel().tolist()


def ml_agree(op, *operands, **attributes):
    agree(f"ai.onnx.ml.{op}", *operands, **{"target": "reference"} | attributes)


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Scaler", [WHOLE], {"offset": numbers(3), "scale": numbers(1, 3)}),
        *(("Normalizer", [given(np.float32([[1, -3], [0, 0], [-1, -2]]))], {"norm": n}) for n in ("MAX", "L1", "L2")),
        ("Binarizer", [ROWS], {"threshold": 0.25}),
        ("Imputer", [HOLES], {"imputed_value_floats": numbers(3), "replaced_value_float": np.nan}),
        ("Imputer", [WHOLE], {"imputed_value_int64s": [9], "replaced_value_int64": 1}),
        ("ArrayFeatureExtractor", [ROWS, np.int64([[2], [0]])], {}),
        ("ArrayFeatureExtractor", [fed(3), np.int64(1)], {}),
        ("FeatureVectorizer", [ROWS, fed(7, 1)], {"inputdimensions": [2, 3]}),
        ("OneHotEncoder", [WHOLE], {"cats_int64s": [5, 1, 3]}),
        ("LabelEncoder", [WHOLE], {"keys_int64s": [7, -2, 1, 3, 8], "values_floats": numbers(5)}),
        ("LabelEncoder", [HOLES], {"keys_floats": [2.0, 0.0], "values_int64s": [4, 6], "default_int64": 9}),
        ("LinearRegressor", [ROWS], {"coefficients": numbers(2, 3), "intercepts": numbers(2), "targets": 2}),
    ],
)
def test_features(op, operands, attributes):
    ml_agree(op, *operands, **attributes)


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
@pytest.mark.parametrize(("scores", "labels"), [(1, [5, 7]), (2, [5, 7]), (3, [9, 2, 4])])
def test_linear_classifier(transform, scores, labels):
    attributes = {"coefficients": numbers(scores, 3), "intercepts": numbers(scores), "classlabels_ints": labels}
    ml_agree("LinearClassifier", ROWS, outputs=2, post_transform=transform, **attributes)


def test_probit():
    chances = given(np.float32([[0.01], [0.3], [0.5], [0.9]]))
    ml_agree("LinearRegressor", chances, coefficients=[1.0], intercepts=[0.0], post_transform="PROBIT")


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("counts", [[2, 3], [1, 2, 1, 1]])
def test_support_vector_machines(kernel, counts):
    pairs = len(counts) * (len(counts) - 1) // 2
    shared = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "support_vectors": numbers(5, 3)}
    ml_agree("SVMRegressor", ROWS, coefficients=numbers(5), rho=[0.1], n_supports=5, one_class=pairs > 1, **shared)
    shared |= {"coefficients": numbers(len(counts) - 1, 5), "rho": numbers(pairs), "vectors_per_class": counts}
    shared |= {"classlabels_ints": [8, 3, 1, 6][: len(counts)], "outputs": 2}
    ml_agree("SVMClassifier", ROWS, **shared)
    ml_agree("SVMClassifier", ROWS, prob_a=[-0.5] * pairs, prob_b=numbers(pairs), **shared)


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((11, 9, 1), {"base_values": [0.5]}),
        ((1, 1, 1), {"modes": MODES[:1]}),
        ((2, 0, 2), {}),
        ((7, 4, 3), {"is_boosted": True, "modes": MODES[:4]}),
        ((3, 7, 19), {"aggregate_function": "AVERAGE", "post_transform": "SOFTMAX_ZERO"}),
        ((2, 7, 5), {"aggregate_function": "MIN", "dtype": np.float64}),
        ((9, 3, 2), {"aggregate_function": "MAX", "is_boosted": True}),
    ],
)
def test_trees(shape, settings, monkeypatch):
    monkeypatch.setitem(TARGETS, "loops", "support.loop_target:Loops")
    model = random_forest(*shape, **settings)
    peer = session(model)
    for target in ("cpu", "reference", "loops"):
        program = planish.compile(model, target=target, threads=2)
        for count in (1, 0, 8, 603):
            rows = edge_rows(count, settings.get("dtype", np.float32))
            want = peer.run(None, {"x0": rows})[0] if count else np.empty((0, shape[2]), np.float32)
            assert_close(program(rows), want)


def test_trees_where_subnormals_compare_as_zero():
    needs.program("qemu-system-arm")
    model, rows = random_forest(11, 9, 3), edge_rows(21)
    program = planish.compile(model, target="cortex-m", cpu="cortex-m55", inputs={"x0": rows})
    assert_close(program(rows), session(model).run(None, {"x0": rows})[0])


def test_a_row_gives_the_same_bits_in_any_batch():
    program = planish.compile(random_forest(21, 3, 1, modes=MODES[:1]))
    rows = edge_rows(40)
    np.testing.assert_array_equal(program(rows), np.concatenate([program(row[None]) for row in rows]))


def test_a_long_chain_of_tests_for_equality():
    count = 200
    chain = range(0, 2 * count, 2)
    model = one_node(
        "ai.onnx.ml.TreeEnsembleRegressor",
        fed("N", 1),
        nodes_treeids=[0] * (2 * count + 1),
        nodes_nodeids=range(2 * count + 1),
        nodes_featureids=[0] * (2 * count + 1),
        nodes_values=[n // 2 * 3.0 for n in range(2 * count + 1)],
        nodes_modes=["BRANCH_EQ", "LEAF"] * count + ["LEAF"],
        nodes_truenodeids=range(1, 2 * count + 2),
        nodes_falsenodeids=range(2, 2 * count + 3),
        target_treeids=[0] * count,
        target_nodeids=[n + 1 for n in chain],
        target_ids=[0] * count,
        target_weights=[1.0] * (count - 1) + [2.0],
        n_targets=1,
    )
    x = np.arange(-2, 3 * count + 2, dtype=np.float32)[:, None]
    want = ((x % 3 == 0) & (x < 3 * count)) * np.float32(1) + (x == 3 * count - 3)
    assert_close(planish.compile(model, target="reference")(x), want)


@pytest.mark.parametrize("weights", [[0.25, 0.75], [-0.25, 0.25]])
@pytest.mark.parametrize(
    "change", [{}, {"base_values": [0.1]}, {"class_ids": [1, 1]}, {"post_transform": "SOFTMAX"}], ids=str
)
def test_trees_that_score_one_of_two_classes(weights, change):
    ml_agree("TreeEnsembleClassifier", ROWS, outputs=2, **STUMP | {"class_weights": weights} | change)


def test_trees_that_score_both_classes_choose_the_greater():
    model = one_node("ai.onnx.ml.TreeEnsembleClassifier", fed(2, 2), outputs=2, **STUMP | {"class_ids": [1, 0]})
    assert planish.compile(model, target="reference")(np.float32([[0, -1], [0, 1]]))[0].tolist() == [7, 5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "leads back to itself"),
        ({"nodes_falsenodeids": [3, 0, 0]}, "node that does not exist"),
        ({"nodes_featureids": [3, 0, 0]}, "read 4 features, but a row has 3"),
        ({"nodes_featureids": [-1, 0, 0]}, "feature that does not exist"),
        ({"nodes_nodeids": [0, 1, 1]}, "an id of its own"),
        ({"class_ids": [0, 2]}, "output that does not exist"),
        ({"nodes_values": [0.0]}, "do not fit"),
    ],
)
def test_trees_that_would_be_unsafe_to_walk_are_refused(change, message):
    with pytest.raises(planish.PlanishError, match=message):
        planish.compile(one_node("ai.onnx.ml.TreeEnsembleClassifier", ROWS, outputs=2, **STUMP | change))


def test_an_unknown_category_is_an_error_if_the_model_says_so():
    program = planish.compile(one_node("ai.onnx.ml.OneHotEncoder", fed(2, dtype=np.int64), cats_int64s=[3, 4], zeros=0))
    assert program([4, 3]).tolist() == [[0, 1], [1, 0]]
    with pytest.raises(planish.PlanishError, match="none of the categories"):
        program([4, 5])


def classifier(labels, element, last="label = Identity(best)"):
    return onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 3]>
        main (float[N,2] x) => ({element}[N] label, seq(map({element}, float[])) chances) {{
            best, scores = ai.onnx.ml.LinearClassifier<
                coefficients = [1., 0., 0., 1., -1., -1.], intercepts = [0., 0., 0.],
                {labels.replace("int64s", "ints")}>(x)
            {last}
            chances = ai.onnx.ml.ZipMap<{labels}>(scores)
        }}""")


WORDS = 'classlabels_strings = ["ant", "bee", "émeu"]', "string"


@pytest.mark.parametrize("labels", [WORDS, ("classlabels_int64s = [3, 5, 9]", "int64")])
def test_labels_and_dicts_are_as_in_onnxruntime(labels):
    model = classifier(*labels)
    x = np.float32([[1, 0], [0, 2], [-1, -1]] * 6)
    label, chances = session(model).run(None, {"x": x})
    ours = planish.InferenceSession(model.SerializeToString())
    for got in (ours.run(None, {"x": x}), pickle.loads(pickle.dumps(ours.program))(x)):
        np.testing.assert_array_equal(got[0], label, strict=True)
        assert got[1] == chances
    assert ours.run(["chances"], {"x": x[:2]}) == [chances[:2]]
    assert ours.run(["label"], {"x": x})[0].tolist() == label.tolist()
    assert [output.type for output in ours.get_outputs()] == [output.type for output in session(model).get_outputs()]
    assert ours.program.run({"x": x})["chances"].shape == (18, 3)


def test_the_commands_take_labels_and_dicts(cli, tmp_path):
    onnx.save(classifier(*WORDS), path := str(tmp_path / "pets.onnx"))
    assert cli("run", path).out.startswith("label text[1]")
    assert "All agree" in cli("compare", path, "--against", "onnxruntime").out


def test_nothing_computes_with_the_numbers_that_stand_for_text():
    with pytest.raises(planish.PlanishError, match="cannot read 'best', which holds strings"):
        planish.compile(classifier(*WORDS, last="label = Cast<to = 7>(best)"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        "sklearn.ensemble.RandomForestClassifier",
        "sklearn.ensemble.GradientBoostingClassifier",
        "sklearn.linear_model.LogisticRegression",
        "sklearn.neighbors.KNeighborsClassifier",
        "sklearn.svm.SVC",
        "lightgbm.LGBMClassifier",
    ],
)
@pytest.mark.parametrize("classes", [[4, 9], ["ant", "bee", "cat"]], ids=str)
def test_real_exports(name, classes):
    module, _, kind = name.rpartition(".")
    x = normal(300, 4)
    x[:, 3] = np.arange(300) % 9
    y = np.array(classes)[np.sum([x[:, 0] > x[:, 1], x[:, 3] % 4 == 1], 0) % len(classes)]
    estimator = getattr(needs.module(module), kind)()
    if module == "lightgbm":
        estimator.set_params(n_jobs=1, verbose=-1, min_data_per_group=5).fit(x, y, categorical_feature=[3])
        rows = needs.module("onnxmltools.convert.common.data_types").FloatTensorType([None, 4])
        model = needs.module("onnxmltools").convert_lightgbm(estimator, initial_types=[("X", rows)])
    else:
        model = needs.module("skl2onnx").to_onnx(estimator.fit(x, y), x[:1], target_opset={"": 18, "ai.onnx.ml": 3})
    ours = planish.InferenceSession(model.SerializeToString()).run(None, {"X": x})
    theirs = session(model).run(None, {"X": x})
    np.testing.assert_array_equal(ours[0], theirs[0], strict=True)
    tables = ([list(row.values()) for row in x] if isinstance(x, list) else x for x in (ours[1], theirs[1]))
    assert_close(*map(np.float32, tables))
