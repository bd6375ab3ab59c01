import warnings
from importlib.metadata import distributions, entry_points

import pytest
from support import needs
from support.torch_peer import assert_same, normal, torch

import planish
from planish.frontends.torch.backend import backend

nn = torch.nn


@pytest.fixture(autouse=True)
def programs(monkeypatch):
    """What the backend compiles."""
    torch.compiler.reset()
    made, compile_ = [], planish.compile
    monkeypatch.setattr(planish, "compile", lambda *args, **kw: made.append(compile_(*args, **kw)) or made[-1])
    return made


def network():
    layers = nn.Conv1d(3, 8, 3), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(7, 5)
    return nn.Sequential(*layers).eval()


def test_the_entry_point_names_the_backend():
    if not list(distributions(name="planish")):
        needs.missing("planish is not installed")
    assert entry_points(group="torch_dynamo_backends")["planish"].load() is backend


@torch.no_grad()
def test_changed_weights_are_seen(programs):
    model, x = network(), normal(2, 3, 9)
    compiled = torch.compile(model, backend=backend)
    for change in (
        lambda: None,
        lambda: model[0].weight.data.mul_(2),
        lambda: model[1].running_mean.add_(1),
        lambda: model.load_state_dict(network().state_dict()),
        lambda: setattr(model[3], "bias", nn.Parameter(normal(5))),
    ):
        change()
        assert_same(compiled(x), model(x))
    assert len(programs) == 1
    assert any(operation["path"][-2] == "3" for operation in programs[0].report.to_dict()["operations"])


@torch.no_grad()
def test_dynamic_shapes_compile_once(programs):
    model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    compiled = torch.compile(lambda x, n: model(x)[:, :n] * n, backend=backend, dynamic=True, options={"threads": 1})
    for x, n in ((normal(2, 5, 8), 3), (normal(3, 11, 8), 4)):
        assert_same(compiled(x, n), model(x)[:, :n] * n)
    assert len(programs) == 1


@torch.no_grad()
def test_the_fast_paths_of_attention_layers():
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", norm_first=True, batch_first=True).eval()

    def function(x, padding):
        return layer(x, src_key_padding_mask=padding), layer.self_attn(x, x, x, attn_mask=torch.ones(5, 5).triu(1) > 0)

    arguments = normal(2, 5, 8), torch.arange(5) > torch.tensor([[4], [2]])
    assert_same(torch.compile(function, backend=backend)(*arguments), function(*arguments))


def test_graph_breaks_and_updates_in_place():
    def function(x, total):
        total += x.sum()
        y = x.T * 2
        if total > 0:
            y = y.T.view(-1)
        return y + 1

    totals = torch.tensor(100.0), torch.tensor(100.0)
    assert_same(torch.compile(function, backend=backend)(normal(3, 4), totals[0]), function(normal(3, 4), totals[1]))
    assert_same(*totals)


def test_gradients_are_refused_when_they_are_asked_for():
    model, x = network(), normal(2, 3, 9)
    y = torch.compile(model, backend=backend)(x)
    assert_same(y, model(x))
    with pytest.raises(planish.PlanishError, match="inference only"):
        y.sum().backward()


def test_quantize_is_refused_since_weights_are_inputs():
    compiled = torch.compile(torch.nn.Linear(64, 64), backend=backend, options={"quantize": "int4"})
    with pytest.raises(Exception, match=r"cannot quantize them: use planish\.compile"):
        compiled(torch.ones(2, 64))


def kinds_in(*programs):
    return {each["kind"] for program in programs for each in program.report.to_dict()["operations"]}


def model_programs(programs):
    return [program for program in programs if "output_0" in program.outputs]


@torch.no_grad()
@pytest.mark.parametrize("place", [0, -1], ids=["in a block", "after the blocks"])
def test_packed_weights_are_never_stale(programs, place):
    model, x = nn.Sequential(nn.Linear(40, 33), nn.Linear(33, 40), nn.Linear(40, 8)), normal(32, 40)
    first, second = (layer.weight.detach().numpy().reshape(-1) for layer in model[:2])
    compiled = torch.compile(model, backend=backend)

    def matrices():
        assert_same(compiled(x), model(x))
        return sum(len(type.shape) == 2 for type in model_programs(programs)[-1].inputs.values()) - 1

    assert (matrices(), matrices(), len(model_programs(programs))) == (0, 0, 1)
    first[place] += 1  # PyTorch sees nothing of this
    assert matrices() == 1
    first *= -1
    assert (matrices(), len(model_programs(programs))) == (1, 2)
    second[[0, 2]] = second[[2, 0]]
    assert matrices() == 3
    model[2].weight.data.neg_()
    assert (matrices(), len(model_programs(programs))) == (3, 3)


@torch.no_grad()
def test_layers_that_share_code_keep_their_own_weights():
    layers, x = [nn.Conv1d(16, 32, 3) for _ in range(3)], normal(1, 16, 40)
    compiled = torch.compile(lambda layer, x: layer(x), backend=backend)
    for layer in [*layers, layers[0]]:
        assert_same(compiled(layer, x), layer(x))


@torch.no_grad()
def test_a_cache_is_compiled_for_every_length_at_once(programs):
    def step(cache, row):
        cache = torch.cat([cache, row], dim=-2)
        torch._dynamo.graph_break()
        return cache, (row @ cache.mT).softmax(-1) @ cache

    compiled = torch.compile(step, backend=backend)
    for length in (3, 4, 9):
        assert_same(compiled(normal(2, length, 8), normal(2, 1, 8)), step(normal(2, length, 8), normal(2, 1, 8)))
    assert sum("cat" in kinds_in(program) for program in programs) == 1


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda x, t: nn.functional.leaky_relu(x * (1 / t), t).add(x, alpha=t), [0.7, 0.9, 1.3]),
        (lambda x, s: nn.functional.conv1d(x, x[:, :, :2], stride=s, dilation=s), [1, 2, 3]),
        (lambda x, n: x[..., : round(n * 0.3)] + 1, [10, 15, 25]),
    ],
)
def test_numbers_may_change_between_calls(function, values):
    compiled = torch.compile(function, backend=backend)
    for value in values:
        assert_same(compiled(normal(2, 3, 9), value), function(normal(2, 3, 9), value))


def test_complex_and_transposed_tensors_pass_both_ways():
    def function(z, x):
        return z * x, z.conj(), (x + 1).T, (z * 2).conj()

    z, x = torch.complex(normal(4, 3), -normal(4, 3) / 2).T, normal(4, 3).T
    for each in (z, z.conj()):
        got, want = torch.compile(function, backend=backend)(each, x), function(each, x)
        assert_same(got, want)
        assert [y.stride() for y in got] == [y.stride() for y in want]


@torch.library.custom_op("planish_tests::count_up", mutates_args=["total"])
def count_up(x: torch.Tensor, total: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    total += 1
    return x.contiguous().cumsum(-1), x.contiguous() * 2


count_up.register_fake(lambda x, total: (x.new_empty(x.shape), x.new_empty(x.shape)))


def test_ops_that_planish_lacks_run_in_pytorch_with_one_warning(programs):
    def function(x, total):
        y = x.sin().T
        sums, doubled = count_up(y[1:], total)
        turned = torch.complex(sums, doubled).atan().real  # an op that Planish has, in a form that it has not
        return (turned + torch.special.zeta(y.abs() + 2, 1)[1:]).tanh(), y.as_strided((2, 2), (1, 2), 1) * total

    compiled = torch.compile(function, backend=backend)  # the second shape compiles it again
    totals = torch.zeros(1), torch.zeros(1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for x in (normal(3, 5), normal(4, 7)):
            assert_same(compiled(x, totals[0]), function(x, totals[1]))
    assert_same(*totals)
    (message,) = (str(each.message) for each in caught if "Planish" in str(each.message))
    assert all(name in message for name in ("count_up", "zeta", "atan"))
    assert {"sin", "complex", "tanh"} <= kinds_in(*programs)


@pytest.mark.filterwarnings("ignore:Planish leaves")
def test_as_strided_sees_the_gaps_of_a_tensor_that_passes_between_the_parts():
    def function(x):
        y = torch.slice_scatter((x * 2)[2:, ::2], x[:1, :2], 0, 0, 1)
        return torch.special.zeta(x.abs() + 2, 1), y.as_strided((3,), (1,), 9) + 1

    assert_same(torch.compile(function, backend=backend)(normal(4, 4)), function(normal(4, 4)))
