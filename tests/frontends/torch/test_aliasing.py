"""Views, writes in place and strides give what they give in eager PyTorch."""

import pytest
from support.torch_fuzzer import check
from support.torch_peer import Calls, agree, assert_same, normal, torch

import planish
from planish.frontends.torch.backend import backend


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend=backend)


def test_a_view_aliases_its_base_after_a_graph_break():
    def function(x):
        y = x * 2
        row = y[1]
        torch._dynamo.graph_break()
        row.add_(1)
        return y + 0

    assert_same(compiled(function)(normal(3, 4)), function(normal(3, 4)))


def test_results_share_memory():
    def function(x):
        y = x + 1
        return y, y.t(), y.unfold(1, 3, 1), x[1:]

    seen = []
    for each in (function, compiled(function)):
        x = normal(3, 4)
        results = each(x)
        for number, result in enumerate(results):
            result[0, 1] = number
        seen.append((x, results))
    assert_same(*seen)


def test_arguments_may_overlap_in_a_later_call():
    def function(a, b):
        a.add_(1)
        return b * 2

    ours = compiled(function)
    for start in (4, 2, 0):
        x, y = normal(8), normal(8)
        assert_same((ours(x[:4], x[start : start + 4]), x), (function(y[:4], y[start : start + 4]), y))


def test_a_returned_view_keeps_its_offset_when_the_input_moves():
    def function(x):
        return x[1:].as_strided((2,), (3,), 1), x.as_strided((2,), (2,))

    ours = compiled(function)
    for start in (0, 5):
        x = normal(12)[start : start + 4]
        assert_same(ours(x), function(x))


def test_strides_from_an_empty_diagonal_are_refused():
    with pytest.raises(Exception, match="empty diagonal"):
        compiled(lambda x: x.diagonal(-1).as_strided((2,), (1,)))(normal(3, 4)[:1])


def test_an_offset_counts_from_the_start_of_the_storage():
    def function(x):
        return x.as_strided((2, 2), (1, 2), 1) + x.as_strided((2, 2), (2, 1))

    ours = compiled(function)
    for start in (3, 5):
        x = normal(12)[start : start + 4]
        assert_same(ours(x), function(x))
    program = agree(Calls(lambda x: function((x * 2)[3:]) + function(x)), [normal(12)])
    with pytest.raises(planish.PlanishError, match="lies in memory"):
        program(normal(14)[2:])


def test_a_slice_may_start_where_the_data_says():
    model = Calls(lambda x, start: (x[start.item() :] * 2, x[:, start.item()] + 1))
    agree(model, ["f32[5,4]", "i64[]"], *([normal(5, 4), torch.tensor(start)] for start in (2, -1)))


def test_a_write_through_windows_loses_nothing():
    def function(x):
        y = x + 1
        y.unfold(0, 2, 2).mul_(3)
        return y

    program = agree(Calls(function), ["f32[N,3]"], [normal(4, 3)])
    with pytest.raises(planish.PlanishError, match="must cover its whole axis"):
        program(normal(5, 3))


def test_strides_that_the_trace_loses_are_refused():
    def function(x):
        y = x.t() + 1
        y.masked_fill_(y > 1, 0)
        return y.as_strided((3,), (1,)) + 0

    with pytest.raises(planish.PlanishError, match="loses the strides"):
        planish.compile(Calls(function), inputs=normal(3, 4))


def test_a_changed_input_may_not_overlap_another():
    program = planish.compile(Calls(lambda a, b: a.add_(1) + b), inputs=["f32[4]"] * 2)
    x = normal(6)
    with pytest.raises(planish.PlanishError, match="cannot share memory"):
        program(x[:4], x[2:])
    assert torch.equal(x, normal(6))


def test_a_saved_program_changes_its_input(tmp_path):
    exported = torch.export.export(Calls(lambda x: x[1:].mul_(2).sum()), (normal(4),))
    planish.compile(exported).save(tmp_path / "model.planish")
    x, y = normal(4), normal(4)
    assert_same((planish.load(tmp_path / "model.planish")(x), x), (y[1:].mul_(2).sum(), y))


@pytest.mark.parametrize("route", ["backend", "module"])
@pytest.mark.parametrize("seed", range(3))
def test_random_programs(seed, route):
    assert check(seed, route)["equal"]
