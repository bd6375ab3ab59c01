import io
import subprocess
import sys

import pytest
from support import needs
from support.torch_peer import Calls, agree, assert_same, normal, torch

import planish

nn, Dim = torch.nn, torch.export.Dim


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([nn.Sequential(nn.Linear(4, 4), nn.ReLU())])

    def forward(self, x, pair, *, gain=2, unused=None):
        return {"y": self.blocks[0](x) * gain, "rest": (pair[0] + pair[1]["b"], None)}


def nested_arguments(rows):
    return normal(rows, 4), [normal(2), {"b": normal(2)}]


def test_arguments_and_results_keep_their_structure():
    model = Nested()
    program = planish.compile(model, inputs={"x": "f32[B,4]", "pair": nested_arguments(1)[1], "gain": 3})
    assert list(program.inputs) == ["x", "pair.0", "pair.1.b"] and list(program.outputs) == ["y", "rest.0"]
    for rows in (0, 1, 5):
        assert_same(program(*nested_arguments(rows)), model(*nested_arguments(rows), gain=3))
    with pytest.raises(planish.PlanishError, match="gain was 3"):
        program(*nested_arguments(2), gain=4)


@pytest.mark.parametrize("is_exported", [False, True])
def test_python_numbers_come_back_as_numbers(is_exported):
    model, x = Calls(lambda x: (x.max().item(), x.argmax().item(), x.sum().item() > 0, 2.5, x.min())), normal(5)
    program = planish.compile(torch.export.export(model, (x,))) if is_exported else planish.compile(model, inputs=x)
    assert program(x) == model(x)
    assert list(map(type, program(x))) == [float, int, bool, float, torch.Tensor]


def test_module_paths_are_the_operation_tree():
    operations = planish.compile(Nested(), inputs=nested_arguments(3)).report.to_dict()["operations"]
    (linear,) = (operation for operation in operations if operation["kind"] == "linear")
    assert linear["path"][-4:] == ["blocks", "0", "0", "linear"] and "test_modules.py" in str(linear["source"])


def test_inputs_are_not_copied_and_weights_are():
    model, x = nn.Linear(4, 300), normal(3, 4)
    program = planish.compile(model, inputs=x)
    (array,) = program.compiled_for(program._convention.bind((x,), {}).feeds)[1]
    assert array.ctypes.data == x.data_ptr()
    before = model(x).detach()
    model.bias.data.add_(1)
    assert_same(program(x), before)


def test_sizes_that_the_trace_does_not_cover_are_traced_again():
    model = Calls(lambda x: x * 2 if x.shape[0] % 2 else x + 1 if x.shape[0] > 10 else -x)
    agree(model, ["f32[T]"], [normal(12)], [normal(7)], [normal(4)], [normal(14)])
    agree(Calls(lambda x: sum(x.unbind(0))), ["f32[T,2]"], [normal(3, 2)], [normal(5, 2)])


def test_a_saved_exported_program_keeps_its_dynamic_shapes():
    model, rows = Nested(), Dim("rows", max=9)
    shapes = {"x": {0: 2 * rows}, "pair": [None, {"b": None}], "gain": None}
    file = io.BytesIO()
    torch.export.save(torch.export.export(model, nested_arguments(6), {"gain": 5}, dynamic_shapes=shapes), file)
    program = planish.compile(torch.export.load(io.BytesIO(file.getvalue())))
    assert_same(program(*nested_arguments(4), gain=5), model(*nested_arguments(4), gain=5))
    for wrong, message in ((3, r"is 2\*s"), (20, "at most 18")):
        with pytest.raises(planish.PlanishError, match=message):
            program(*nested_arguments(wrong))


def test_an_exported_program_refuses_sizes_that_took_another_branch():
    model = Calls(lambda x: x * 2 if x.shape[0] % 2 else -x)
    program = planish.compile(torch.export.export(model, (normal(5),), dynamic_shapes=[({0: Dim.AUTO},)]))
    assert_same(program(normal(7)), normal(7) * 2)
    with pytest.raises(planish.PlanishError, match="traced for sizes where"):
        program(normal(6))


@pytest.mark.parametrize(
    ("model", "inputs", "message"),
    [
        (nn.Linear(4, 4), None, "needs an example or a type for 'input'"),
        (nn.Linear(4, 4), {"inptu": "f32[4]"}, "did you mean 'input'"),
        (nn.Linear(4, 4), ["f32[5]"], "torch.export cannot trace it"),
        (nn.BatchNorm1d(4), ["f32[3,4]"], r"call model\.eval\(\)"),
        (Calls(lambda x: x.igamma(x) + x.polygamma(2)), ["f32[3]"], r"aten\.igamma.*aten\.polygamma"),
        (Calls(lambda x: torch.fft.fft(x).atan()), ["f32[4]"], "view_as_real"),
    ],
)
def test_refusals_say_why(model, inputs, message):
    with pytest.raises(planish.PlanishError, match=message):
        planish.compile(model, inputs=inputs)


def test_a_negative_token_is_refused():
    program = planish.compile(nn.Embedding(5, 2), inputs=["i64[T]"])
    with pytest.raises(planish.PlanishError, match="out of range"):
        program(torch.tensor([1, -1]))


def test_importing_planish_imports_no_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, planish; planish.compile; assert 'torch' not in sys.modules"], check=True
    )


def test_a_language_model_returns_its_cache_as_tuples():
    transformers = needs.module("transformers")
    config = transformers.GPT2Config(vocab_size=50, n_embd=32, n_layer=1, n_head=2)
    model, ids = transformers.GPT2LMHeadModel(config).eval(), torch.arange(14).reshape(2, 7)
    got, want = planish.compile(model, inputs={"input_ids": "i64[B,T]"})(ids), model(ids)
    assert_same(got.logits, want.logits)
    assert_same(got[1], tuple(want[1]))


def test_the_tree_of_a_module_with_symbolic_sizes_holds_only_its_own_names():
    module = nn.Sequential(nn.Conv1d(3, 8, 3), nn.GroupNorm(2, 8)).eval()
    tree = planish.compile(module, inputs={"input": "f32[B,3,T]"}).report.to_dict()["tree"]
    assert [scope["name"] for scope in tree["children"]] == ["0", "1"]
