import numpy as np
import pytest
from support.text_onnx import assert_is_layer, layer, layer_feeds, layer_weights, lookup, saved, summed_over_fed_axes

import planish
from planish.targets import TARGETS


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(layer(), "layer.onnx")
    saved(lookup(), "lookup.onnx")
    saved(summed_over_fed_axes(), "total.onnx")
    np.savez("in.npz", **layer_feeds())
    np.save("x.npy", layer_feeds()["x"])
    np.save("double.npy", np.ones((2, 16)))
    (tmp_path / "f.py").write_text("def twice(x):\n    return x * 2\n")
    (tmp_path / "broken.py").write_text("1 / 0\n")


@pytest.mark.parametrize("feeds", ["in.npz", "x=x.npy", "x.npy"])
def test_run_saves_the_outputs(cli, feeds):
    result = cli("run", "layer.onnx", "-i", feeds, "-o", "out.npz")
    assert result.status == 0 and result.out.startswith("y f32[5,24]") and "seeded" not in result.err
    np.testing.assert_allclose(np.load("out.npz")["y"], np.tanh(layer_feeds()["x"] @ layer_weights()), atol=1e-5)


def test_run_makes_the_same_feeds_each_time_and_says_so(cli):
    first, second = cli("run", "lookup.onnx"), cli("run", "lookup.onnx", "--target", "reference")
    assert first.status == 0 and "seeded" in first.err and first.out == second.out


def test_flags_reach_compile(cli):
    assert cli("run", "layer.onnx", "--type", "x=f32[3,16]", "--outputs", "h", "--no-cache").out.startswith(
        "h f32[3,24]"
    )
    assert cli("run", "layer.onnx", "--weights", "in.npz").out.startswith("y f32[5,24]")


def test_a_python_function(cli):
    assert cli("run", "f.py:twice", "--type", "x=f32[N,16]", "-i", "x.npy", "-o", "out.npz").status == 0
    np.testing.assert_array_equal(np.load("out.npz")["output_0"], 2 * layer_feeds()["x"])


def test_a_built_file_serves_the_other_commands(cli):
    assert cli("build", "layer.onnx", "-o", "layer.planish").status == 0
    assert_is_layer(planish.load("layer.planish"))
    assert cli("run", "layer.planish", "--threads", "1").out == cli("run", "layer.onnx").out
    assert "MatMul" in cli("explain", "layer.planish").out
    assert cli("build", "layer.planish", "--format", "c", "-o", "c").status == 0
    assert "only --threads" in cli("run", "layer.planish", "--fusion", "none").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run absent.onnx", "absent.onnx: cannot be read"),
        ("run absent.planish", "absent.planish: cannot be read"),
        ("run in.npz", "in.npz"),
        ("run layer.onnx -i absent.npz", "absent.npz"),
        ("run layer.onnx -i x=layer.onnx", "cannot be read as a .npy"),
        ("run layer.onnx -i z=x.npy", "no input 'z'"),
        ("run layer.onnx -i double.npy", "float64"),
        ("run lookup.onnx -i x.npy", "say which input"),
        ("run layer.onnx -i x.npy -o absent/out.npz", "cannot be written"),
        ("run layer.onnx --type x", "NAME=TYPE"),
        ("run layer.onnx --target gpu", "no target 'gpu'"),
        ("run f.py", "name the function"),
        ("run f.py:twise", "did you mean 'twice'"),
        ("run broken.py:f", "ZeroDivisionError"),
        ("build layer.onnx -o absent/out.planish", "cannot be written"),
        ("build layer.onnx -o layer.onnx", "the model itself"),
        ("build layer.onnx -o out --format exe", "no format 'exe'"),
        ("build layer.onnx -o out --static", "--format c"),
        ("build layer.onnx -o out --name encoder", "--name is for --format c"),
        ("run layer.onnx --architecture a.yaml", "architecture is for the target cgra"),
        ("explain layer.onnx --stage graph --architecture a.yaml", "architecture is for the target cgra"),
        ("compare layer.onnx --architecture a.yaml", "architecture is for the target cgra"),
        ("build layer.onnx -o out --format web --cpu haswell", "cpu is for the target cpu"),
        ("run f.py:twice --type x=f32[2] --entry other", "no entry 'other'"),
        ("build layer.onnx -o out --format c --triple x86_64-w64-mingw32", "give x86_64-pc-windows-msvc"),
        ("build layer.onnx -o out --triple x86_64-windows-msvc", "give x86_64-pc-windows-msvc"),
        ("build layer.onnx -o x.npy --format c", "cannot be written"),
        ("build layer.onnx -o out --format c --target cuda", "for the target cpu"),
        ("build layer.onnx -o out --format c --name 2x", "C identifiers"),
        ("build layer.onnx -o out --format c --triple riscv64-linux-gnu", "riscv64"),
        ("build layer.onnx -o out --format c --static", "the input 'x' is f32[N,16]"),
        ("build total.onnx -o out --format c", "fix the value of 'axes' with --weights"),
    ],
)
def test_a_mistake_gets_one_message(cli, arguments, message):
    result = cli(*arguments.split())
    assert result.status == 1
    assert result.err.count("error: ") == 1 and message in result.err.partition("error: ")[2]


def test_targets(cli):
    lines = cli("targets").out.splitlines()
    assert [line.split()[0] for line in lines] == list(TARGETS) and "ready" in lines[0]


def test_version(python):
    assert python("-m", "planish", "--version") == f"planish {planish.__version__}\n"


def test_demo(cli):
    result = cli("demo")
    rows = [line.split() for line in result.out.splitlines() if " MB" in line]
    assert result.status == 0 and "The results match" in result.out
    assert [row[:2] for row in rows] == [["none", "27"], ["runs", "14"], ["full", "2"]]
    assert float(rows[0][2]) > float(rows[1][2]) > float(rows[2][2])


@pytest.mark.parametrize("command", ["run", "explain", "profile", "compare"])
@pytest.mark.parametrize("model", ["twice.ps1", "f.py:twice"])
def test_an_untyped_input_takes_the_type_of_its_feed(cli, tmp_path, command, model):
    (tmp_path / "twice.ps1").write_text("param($x)\n$out = Add $x $x\n")
    result = cli(command, model, "-i", "in.npz", *["-o", "out.npz"] * (command == "run"))
    assert result.status == 0 and "--type" not in result.err, result.err
    if command == "run":
        np.testing.assert_array_equal(*np.load("out.npz").values(), layer_feeds()["x"] * 2)


def test_a_mistake_inside_a_python_function_is_one_line_with_its_place(cli, tmp_path):
    (tmp_path / "typo.py").write_text("def f(x):\n    return x + bais\n")
    result = cli("run", "typo.py:f", "--type", "x=f32[2]")
    assert result.status == 1 and result.err == "error: typo.py:2: NameError: name 'bais' is not defined\n"


def test_feeds_too_large_to_make_are_one_message(cli):
    result = cli("run", "f.py:twice", "--type", f"x=f32[{2**44},4]")
    assert result.status == 1 and result.err.startswith("error: ")
