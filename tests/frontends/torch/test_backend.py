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
