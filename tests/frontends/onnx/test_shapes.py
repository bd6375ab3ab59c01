"""Sizes that are symbolic or come from data."""

import numpy as np
import pytest
from support.onnx_peer import agree, fed, given, one_node
from support.onnx_text import launch_count, matches_peer, normal, parse

import planish


def test_shape_arithmetic_and_ranges_launch_nothing():
    model = parse(
        "(float[B,T] x) => (float[B,T] y)",
        """s = Shape(x) t = Gather(s, one) f = Cast<to = 1>(t) r = Range(start, f, step)
        like = ConstantOfShape(s) size = Shape(like) e = Expand(r, size) y = Add(x, e)""",
        one=1,
        start=0.0,
        step=1.0,
    )
    assert launch_count(matches_peer(model, (normal(2, 5),), (normal(1, 0),))) == 1


@pytest.mark.parametrize("name", ["int32", "int64", "float"])
def test_ranges_from_data(name):
    model = parse(f"({name} a, {name} b, {name} c) => ({name}[?] y)", "y = Range(a, b, c)")
    dtype = np.dtype(name.replace("float", "float32"))
    bounds = [(0, 7, 3), (7, 0, -2), (3, 3, 1), (5, 4, 3), (-4, 2, -1), (-9, -3, 2), (0.5, 2.6, 1)]
    program = matches_peer(model, *([np.array(x).astype(dtype) for x in call] for call in bounds))
    with pytest.raises(planish.PlanishError, match="step of a range cannot be 0"):
        program(*np.array([0, 5, 0], dtype))


def test_the_constant_part_of_a_shape_from_data_stays_constant():
    model = parse(
        "(int64[1] n, float[T] x) => (float[?,4] y)", "s = Concat<axis = 0>(n, four) y = Reshape(x, s)", four=[4]
    )
    assert planish.compile(model).outputs["y"].shape[1] == 4
    matches_peer(model, ([3], normal(12)), ([-1], normal(8)), ([2], normal(8)), ([0], normal(0)))


def test_a_symbolic_size_that_turns_out_to_be_zero_copies_the_operands():
    model = parse(
        "(float[A,B] x, float[C] z) => (float[?,?] y)",
        "c = Shape(z) s = Concat<axis = 0>(c, rest) y = Reshape(x, s)",
        rest=[-1],
    )
    matches_peer(model, (normal(2, 6), normal(3)), (normal(2, 6), normal(0)), (normal(2, 6), normal(4)))


def test_a_reshape_by_an_input_settles_zero_and_minus_one_at_run_time():
    model = parse("(float[2,T,4] x, int64[3] s) => (float[?,?,?] y)", "y = Reshape(x, s)")
    matches_peer(model, *((normal(2, 3, 4), shape) for shape in ([0, -1, 2], [4, 0, -1], [1, 1, 24])))


def test_squeeze_without_axes_compiles_once_for_the_likely_sizes():
    model = parse("(float[B,T,1] x) => (float[] y)", "e = Exp(x) y = Squeeze(e)")
    assert str(planish.compile(model).outputs["y"]) == "f32[T]"
    matches_peer(model, *((normal(*shape, 1),) for shape in [(1, 5), (1, 1), (3, 5), (1, 7), (2, 1), (1, 0)]))


def test_a_guessed_rank_that_the_model_cannot_use_is_taken_back():
    model = parse("(float[B,1,3] x) => (float[3,B] y)", "s = Squeeze(x) y = Transpose<perm = [1, 0]>(s)")
    matches_peer(model, (normal(4, 1, 3),), (normal(2, 1, 3),))


def test_squeeze_without_axes_of_a_count_from_data():
    model = parse("(float[5] x) => (int64[] y)", "r = Relu(x) i = NonZero(r) y = Squeeze(i)")
    matches_peer(model, ([1.0, 0.0, 2.0, 0.0, 3.0],), ([0.0, 0.0, 2.0, 0.0, 0.0],), ([0.0] * 5,))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("feed", [np.asarray, given], ids=["weights", "inputs"])
def test_pad(mode, feed):
    agree("Pad", fed("B", "T"), feed(np.array([1, 2, 0, 3])), mode=mode, sizes=({"B": 2, "T": 4}, {"B": 3, "T": 19}))


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_pad_cuts_first_and_may_repeat_an_axis_many_times(mode):
    model = parse("(float[T] x, int64[2] p) => (float[?] y)", f'y = Pad<mode = "{mode}">(x, p)')
    program, x = planish.compile(model), normal(4)
    np.testing.assert_array_equal(program(x, [9, 7]), np.pad(x, (9, 7), mode))
    np.testing.assert_array_equal(program(x, [-1, 2]), np.pad(x[1:], (0, 2), mode))
    with pytest.raises(planish.PlanishError, match="cannot be padded"):
        program(x[:0], [1, 0])


def test_nonzero_feeds_a_gather_and_a_scatter():
    model = parse(
        "(float[B,2,T] x) => (float[B,2,T] y, int64[3,?] i)",
        """c = Greater(x, zero) i = NonZero(c) t = Transpose(i)
        g = GatherND(x, t) s = Sqrt(g) y = ScatterND(x, t, s)""",
        zero=0.0,
    )
    matches_peer(model, (normal(3, 2, 37),), (-np.ones((1, 2, 3), np.float32),), (normal(2, 2, 0),))


def test_tile_with_symbolic_sizes():
    agree("Tile", fed("B", 3), given(np.array([2, 3])), sizes=({"B": 2}, {"B": 0}))


def test_sizes_with_a_placeholder_for_a_name_may_differ():
    assert planish.compile(one_node("Neg", fed("-1", "-1")))(normal(2, 3)).shape == (2, 3)


def test_a_backward_slice_that_starts_before_the_axis_takes_its_first_element():
    agree("Slice", fed("T"), [-2], [-6], [0], [-2], sizes=({"T": 1}, {"T": 7}, {"T": 0}))


def test_padding_to_a_multiple_is_size_arithmetic():
    body = "s = Shape(x) m = Neg(s) r = Mod(m, eight) p = Concat<axis = 0>(zero, r) y = Pad(x, p)"
    model = parse("(float[T] x) => (float[?] y)", body, eight=[8], zero=[0])
    assert launch_count(matches_peer(model, (normal(5),), (normal(16),))) == 1


def test_repeated_nodes_on_constants_are_told_apart():
    """By their attributes, their inputs' types and the outputs that they give."""
    body = """
        table = Constant<value = float[2,2] {1, 2, 3, 4}>()
        same = Constant<value = float[2,2] {1, 2, 3, 4}>()
        rows = Concat<axis = 0>(table, same)
        again = Concat<axis = 0>(same, table)
        wide = Concat<axis = 1>(table, same)
        columns = Transpose(wide)
        a, b = Split<axis = 0, num_outputs = 2>(rows)
        c, d, e, f = Split<axis = 0, num_outputs = 4>(again)
        y = Concat<axis = 0>(x, rows, again, columns, b, f)
    """
    program = matches_peer(parse("(float[N,2] x) => (float[M,2] y)", body), [normal(3, 2)])
    fates = {operation["name"]: operation["fate"] for operation in program.report.to_dict()["operations"]}
    assert fates["same"] == fates["again"] == "folded"
