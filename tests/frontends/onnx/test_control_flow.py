import numpy as np
import pytest
from support.onnx_text import launch_count, matches_peer, normal, parse

import planish


def test_branches_capture_values_and_give_different_sizes():
    model = parse(
        "(bool c, float[N,3] x) => (float[?,3] y)",
        """e = Exp(x)
        z = If(c) <then_branch = a () => (r) { r = Concat<axis = 0>(e, x) }, else_branch = b () => (s) { s = Neg(e) }>
        y = Relu(z)""",
    )
    matches_peer(model, (True, normal(2, 3)), (False, normal(5, 3)), (True, normal(0, 3)))


def test_a_branch_that_does_not_run_checks_no_index():
    model = parse(
        "(int64 i, float[N] x) => (float y)",
        """n = Size(x) c = Less(i, n)
        y = If(c) <then_branch = a () => (r) { r = Gather(x, i) },
                   else_branch = b () => (s) { s = Constant<value_float = -1.0>() }>""",
    )
    matches_peer(model, (1, normal(3)), (7, normal(3)), (0, normal(0)))


def test_a_branch_that_cannot_run_on_these_types_fails_only_when_it_is_taken():
    model = parse(
        "(bool c, float[3] x) => (float[3] y)",
        """y = If(c) <then_branch = a () => (r) { r = Neg(x) },
                      else_branch = b () => (s) { s = Transpose<perm = [1, 0]>(x) }>""",
    )
    program = planish.compile(model)
    np.testing.assert_array_equal(program(True, np.float32([1, 2, 3])), [-1, -2, -3])
    with pytest.raises(planish.PlanishError, match="Transpose 's': axis 1 is out of range"):
        program(False, normal(3))


def test_branches_of_different_ranks():
    model = parse(
        "(float[B,T] x) => (float[] y)",
        """s = Shape<start = 1>(x) c = Equal(s, one)
        y = If(c) <then_branch = a () => (r) { r = Squeeze(x, one) }, else_branch = b () => (t) { t = Identity(x) }>""",
        one=[1],
    )
    matches_peer(model, (normal(2, 5),), (normal(2, 1),), (normal(3, 4),))


def test_the_tree_names_the_nodes_inside_a_branch():
    model = parse(
        "(bool c, float[3] x) => (float[3] y)",
        """["/block/If"] y = If(c) <then_branch = a () => (r) { ["/block/act/Exp"] r = Exp(x) },
                                    else_branch = b () => (s) { s = Neg(x) }>""",
    )
    paths = {op["kind"]: "/".join(op["path"]) for op in planish.compile(model).report.to_dict()["operations"]}
    assert "block/If/then_branch/act" in paths["Exp"] and "block/If/else_branch" in paths["Neg"]
    operations = planish.compile(model, weights={"c": True}).report.to_dict()["operations"]
    assert sorted((op["kind"], op["fate"]) for op in operations if op["kind"] != "If") == [
        ("Exp", "launched"),
        ("Neg", "dead"),
    ]


def test_nested_loops_with_a_branch_capture_from_every_level():
    model = parse(
        "(int64 n, float[4] x) => (float[4] y, float[?,4] steps)",
        """y, steps = Loop(n, , x) <body = outer (int64 i, bool c, float[4] a) => (bool d, float[4] b, float[4] item) {
            d = Identity(c)
            b = Loop(i, , a) <body = inner (int64 j, bool e, float[4] u) => (bool f, float[4] v) {
                f = Identity(e) odd = Mod(j, two) is_odd = Cast<to = 9>(odd)
                v = If(is_odd) <then_branch = p () => (r) { r = Add(u, x) },
                                else_branch = q () => (s) { s = Sub(a, u) }>
            }>
            item = Mul(b, a)
        }>""",
        two=2,
    )
    matches_peer(model, (5, normal(4)), (1, normal(4)), (0, normal(4)), (-3, normal(4)))


def test_a_while_loop_grows_its_state_until_the_data_stops_it():
    model = parse(
        "(bool go, float[N] x) => (float[?] y, int64[?] lengths)",
        """y, lengths = Loop("", go, x) <body = b (int64 i, bool c, float[?] a) => (bool d, float[?] grown, int64 n) {
            top = ReduceMax(a) next = Add(top, top) grown = Concat<axis = 0>(a, next)
            n = Size(grown) d = Less(next, limit)
        }>""",
        limit=100.0,
    )
    matches_peer(model, (True, [1.0, 2.0]), (True, [70.0]), (False, [1.0]))


def test_stacked_values_whose_shape_comes_from_the_iteration():
    model = parse(
        "(int64 n, float[T,2] x) => (float[?,?,2] y)",
        """y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float[?,2] rows) {
            d = Identity(c) start = Unsqueeze(i, zero) end = Add(start, two) rows = Slice(x, start, end, zero)
        }>""",
        zero=[0],
        two=[2],
    )
    program = matches_peer(model, (3, normal(4, 2)), (1, normal(1, 2)))
    with pytest.raises(planish.PlanishError, match="cannot join tensors that have 1 and 2 elements"):
        program(4, normal(4, 2))


def test_state_that_is_passed_on_unchanged_or_twice():
    model = parse(
        "(int64 n, float[2] x, float[2] z) => (float[2] p, float[2] q, float[2] r, float[?,2] s)",
        """p, q, r, s = Loop(n, "", x, z, x) <body = b (int64 i, bool c, float[2] u, float[2] v, float[2] w)
            => (bool d, float[2] e, float[2] f, float[2] g, float[2] h) {
            d = Constant<value = bool {1}>() e = Add(v, w) f = Identity(u) g = Identity(e) h = Identity(z)
        }>""",
    )
    matches_peer(model, (4, [1.0, 2.0], [5.0, 7.0]), (0, [1.0, 2.0], [5.0, 7.0]))


def test_scan_with_axes_and_directions():
    model = parse(
        "(float[2] h, float[2,T] x, float[T,2] z) => (float[2] last, float[2,T] y)",
        """last, y = Scan(h, x, z) <num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
            scan_output_axes = [1], scan_output_directions = [1],
            body = b (float[2] s, float[2] u, float[2] v) => (float[2] t, float[2] o) {
                m = Mul(s, u) t = Add(m, v) o = Neg(t)
        }>""",
    )
    matches_peer(model, *((normal(2), normal(2, n), normal(n, 2)) for n in (5, 1)))


def test_scan_of_opset_8_stops_at_each_length():
    model = parse(
        "(int64[2] n, float[2,3] h, float[2,4,3] x) => (float[2,3] last, float[2,4,3] y)",
        """last, y = Scan(n, h, x) <num_scan_inputs = 1,
            body = b (float[3] s, float[3] u) => (float[3] t, float[3] o) { t = Add(s, u) o = Identity(t) }>""",
        opset=8,
    )
    matches_peer(model, ([4, 2], normal(2, 3), normal(2, 4, 3)))


FUNCTIONS = """
    <domain: "local", opset_import: ["": 21]>
    leaky <slope: float = 0.5> (x, low) => (y, unused) {
        r = LeakyRelu<alpha: float = @slope>(x) y = Clip(r, low) unused = Neg(x)
    }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    twice <slope> (x) => (y) { r, u = local.leaky<slope: float = @slope>(x) y, v = local.leaky(r) }
"""


def test_local_functions_nest_and_pass_attributes_on():
    model = parse("(float[N] x) => (float[N] y)", '["block"] y = local.twice<slope = 0.25>(x)', functions=FUNCTIONS)
    program = planish.compile(model)
    np.testing.assert_array_equal(program(np.float32([-8, 3])), [-1, 3])
    assert launch_count(program) == 1
    inner = [op for op in program.report.to_dict()["operations"] if op["kind"] == "LeakyRelu"]
    assert len(inner) == 2 and all("block" in op["path"] for op in inner)


def test_an_op_defined_by_a_body_is_one_operation():
    model = parse("(float[N,3] x, int64[N] labels) => (float y)", "y = NegativeLogLikelihoodLoss(x, labels)")
    program = matches_peer(model, (normal(2, 3), np.array([2, 0])))
    assert [op["kind"] for op in program.report.to_dict()["operations"]] == ["NegativeLogLikelihoodLoss"]


def test_mean_variance_normalization_takes_f16():
    model = parse("(float16[2,3,2,2] x) => (float16[2,3,2,2] y)", "y = MeanVarianceNormalization(x)")
    x = (normal(2, 3, 2, 2) * 100 + 1000).astype(np.float16)
    wide = x.astype(np.float64)
    want = (wide - wide.mean((0, 2, 3), keepdims=True)) / wide.std((0, 2, 3), keepdims=True)
    np.testing.assert_allclose(planish.compile(model)(x), want, rtol=1e-3)
    assert not planish.compile(model)(np.ones_like(x)).any()
