import numpy as np
import pytest
from support.onnx_text import launch_count, matches_peer, normal, parse

import planish


def test_a_list_that_is_known_when_compiling_costs_nothing():
    model = parse(
        "(float[N,6] x) => (float[N,?] y, int64 n)",
        """s = SplitToSequence<axis = 1>(x, four) a = SequenceAt(s, last) e = Exp(a) t = SequenceInsert(s, e, zero)
        u = SequenceErase(t) y = ConcatFromSequence<axis = 1>(u) n = SequenceLength(t)""",
        four=4,
        last=-1,
        zero=0,
    )
    assert launch_count(matches_peer(model, (normal(3, 6),))) <= 2


@pytest.mark.parametrize("join", ["axis = 0", "axis = 1", "axis = 1, new_axis = 1", "axis = -1, new_axis = 1"])
def test_a_list_built_in_a_loop(join):
    model = parse(
        "(int64 n, float[B,3] x) => (float[] y)",
        f"""empty = SequenceEmpty()
        last, list = Loop(n, "", x, empty) <body = b (int64 i, bool c, float[B,3] a, seq(float[B,3]) s) => (d, e, t) {{
            d = Identity(c) e = Tanh(a) t = SequenceInsert(s, e)
        }}>
        y = ConcatFromSequence<{join}>(list)""",
    )
    program = matches_peer(model, (4, normal(2, 3)), (1, normal(1, 3)))
    assert sum(bool(launch["condition"]) for launch in program.report.to_dict()["launches"]) <= 2  # no copy of the list


def test_a_loop_that_reads_the_list_that_it_extends():
    model = parse(
        "(int64 n, float[2] x) => (float[?] y, float[?,2] items)",
        """first = SequenceConstruct(x, x) empty = SequenceEmpty()
        log, list, items = Loop(n, "", empty, first)
            <body = b (int64 i, bool c, seq(float[2]) l, seq(float[2]) s) => (d, m, t, u) {
                d = Identity(c) u = SequenceAt(s, i) v = SequenceAt(s, last) e = Add(u, v)
                t = SequenceInsert(s, e) m = SequenceInsert(l, v)
            }>
        a = ConcatFromSequence<axis = 0>(list) b = ConcatFromSequence<axis = 0>(log) y = Concat<axis = 0>(a, b)""",
        last=-1,
    )
    matches_peer(model, (5, normal(2)), (1, normal(2)))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_list_of_pieces_whose_lengths_come_from_data(axis):
    """As the length regulator of a speech model, which repeats each phoneme for its duration."""
    model = parse(
        "(int64[T] durations, float[T,3] x) => (float[?,?] y, float[?,?] second)",
        f"""empty = SequenceEmpty() n = Size(durations)
        list = Loop(n, "", empty) <body = b (int64 i, bool c, seq(float[?,?]) s) => (d, t) {{
            d = Identity(c) row = Gather(x, i) count = Gather(durations, i) counts = Unsqueeze(count, zero)
            shape = Concat<axis = 0>(counts, three) rows = Expand(row, shape)
            piece = Transpose<perm = [{axis}, {1 - axis}]>(rows) t = SequenceInsert(s, piece)
        }}>
        y = ConcatFromSequence<axis = {axis}>(list) second = SequenceAt(list, one)""",
        zero=[0],
        three=[3],
        one=1,
    )
    matches_peer(model, ([2, 3, 0, 1], normal(4, 3)), ([0, 0], normal(2, 3)))


@pytest.mark.parametrize("split", ["<axis = 1, keepdims = 0>(x)", "<axis = 1>(x)", "<axis = 1>(x, two)"])
def test_a_split_whose_count_is_symbolic_is_indexed_and_changed_at_run_time(split):
    model = parse(
        "(int64 i, float[2,T,3] x) => (float[] piece, float[] y, int64 n)",
        f"""s = SplitToSequence{split} piece = SequenceAt(s, i) e = Neg(piece) t = SequenceErase(s, i)
        u = SequenceInsert(t, e, zero) y = ConcatFromSequence<axis = 1>(u) n = SequenceLength(t)""",
        two=2,
        zero=0,
    )
    program = matches_peer(model, (1, normal(2, 5, 3)), (-1, normal(2, 7, 3)), (0, normal(2, 1, 3)))
    with pytest.raises(planish.PlanishError, match=r"SequenceAt.*index 9 is out of range for a sequence of 1"):
        program(9, normal(2, 1, 3))


def test_sequence_map_over_lengths_from_an_input():
    model = parse(
        "(int64[K] lengths, float[T] x) => (float[?] y)",
        """s = SplitToSequence(x, lengths)
        t = SequenceMap(s) <body = b (float[?] a) => (float[?] r) { r = Softmax(a) }>
        y = ConcatFromSequence<axis = 0>(t)""",
    )
    matches_peer(model, ([2, 1, 3], normal(6)), ([4], normal(4)))


def test_branches_give_lists_of_different_lengths():
    model = parse(
        "(bool c, float[N] x, float[2] z) => (float[?] y)",
        """s = If(c) <then_branch = a () => (seq(float[?]) r) { r = SequenceConstruct(x, z, x) },
                      else_branch = b () => (seq(float[?]) t) { t = SequenceEmpty() }>
        u = SequenceInsert(s, z) y = ConcatFromSequence<axis = 0>(u)""",
    )
    matches_peer(model, (True, normal(3), normal(2)), (False, normal(3), normal(2)))


def test_an_optional_that_a_branch_may_leave_empty():
    body = """o = If(c) <then_branch = a () => (optional(float[N]) r) { r = Optional(x) },
                         else_branch = b () => (optional(float[N]) t) { t = Optional<type = float[N]>() }>"""
    model = parse(
        "(bool c, float[N] x) => (float[N] y)",
        body
        + """has = OptionalHasElement(o)
        y = If(has) <then_branch = p () => (u) { u = OptionalGetElement(o) },
                     else_branch = q () => (v) { v = Neg(x) }>""",
    )
    matches_peer(model, (True, normal(3)), (False, normal(3)))
    program = planish.compile(parse("(bool c, float[N] x) => (float[N] y)", body + "y = OptionalGetElement(o)"))
    with pytest.raises(planish.PlanishError, match="the optional value is empty"):
        program(False, normal(3))


def test_an_optional_that_a_loop_fills():
    model = parse(
        "(int64 n, float[2] x) => (float[2] y)",
        """none = Optional<type = float[2]>()
        y = Loop(n, "", none) <body = b (int64 i, bool c, optional(float[2]) o) => (d, float[2] sum) {
            d = Identity(c) has = OptionalHasElement(o)
            sum = If(has) <then_branch = p () => (u) { g = OptionalGetElement(o) u = Add(g, x) },
                           else_branch = q () => (v) { v = Identity(x) }>
        }>""",
    )
    np.testing.assert_array_equal(planish.compile(model)(3, np.float32([1, 2])), [3, 6])
