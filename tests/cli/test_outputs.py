"""No command replaces what it reads, nor without --force a file of the user's own."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import needs
from support.text_onnx import layer, layer_feeds

FILES = ["run -o", "explain --html", "profile --html", "profile --trace", "build -o"]
FOLDERS = [
    ("m.onnx --format c -o out", "out/main.c"),
    ("m.onnx --format web -o out", "out/index.html"),
    ("f.py:twice --type x=i32[4] --format config -o out", "out/tasks.txt"),
    ("f.py:twice --type x=i32[4] --format config -o out/k.yaml", "out/k.asm"),
]


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(layer(), "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    np.savez("in.npz", **layer_feeds())
    np.save("x.npy", layer_feeds()["x"])
    Path("f.py").write_text("def twice(x):\n    return x + x\n")
    if os.name == "posix":
        Path("link").symlink_to("m.onnx")
    os.link("m.onnx", "hard")
    Path("out").mkdir()


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(cli, arguments, *words):
    before = everything()
    result = cli(*arguments)
    assert result.status == 1 and all(word in result.err for word in words), result.err
    assert everything() == before


@pytest.mark.parametrize("writer", FILES)
@pytest.mark.parametrize(
    "file", ["m.onnx", "m.data", pytest.param("link", marks=needs.posix("symbolic links for all")), "hard"]
)
def test_the_model_is_never_replaced(cli, writer, file):
    assert_refused(cli, [*writer.split(), file, "m.onnx", "--force"], file, "the model itself")


@pytest.mark.parametrize(
    "line",
    [
        "run m.onnx -i in.npz -o in.npz",
        "run m.onnx -i x=x.npy -o x.npy",
        "profile m.onnx -i x.npy --trace x.npy",
        "build m.onnx --weights in.npz -o in.npz",
        "run f.py:twice --type x=f32[2] -o f.py",
    ],
)
def test_nothing_else_that_is_read_is_replaced(cli, line):
    assert_refused(cli, [*line.split(), "--force"], line.split()[-1], "read with it")


@pytest.mark.parametrize("writer", FILES)
def test_a_file_of_the_user_needs_force_and_one_of_ours_does_not(cli, writer):
    arguments, file = [*writer.split(), "notes", "m.onnx"], Path("notes")
    file.write_text("mine")
    file.chmod(0o600)
    mode = file.stat().st_mode
    assert_refused(cli, arguments, "notes", "--force")
    assert cli(*arguments, "--force").status == 0 and file.read_bytes() != b"mine"
    assert cli(*arguments).status == 0
    assert file.stat().st_mode == mode


def test_arrays_that_numpy_saved_are_the_user_s(cli):
    assert_refused(cli, ["run", "m.onnx", "-o", "in.npz"], "in.npz", "--force")


def test_two_outputs_cannot_share_a_file(cli):
    assert_refused(cli, ["profile", "m.onnx", "--html", "p", "--trace", "./p"], "both name")


@pytest.mark.parametrize(("line", "name"), FOLDERS)
def test_a_folder_keeps_what_the_user_wrote_or_edited(cli, line, name):
    arguments, file = ["build", *line.split()], Path(name)
    Path("out/other").write_text("mine")
    for _ in ("before the first build", "after it"):
        file.write_text("mine")
        assert_refused(cli, arguments, str(file), "--force")
        assert cli(*arguments, "--force").status == 0 and file.read_text() != "mine"
    assert Path("out/other").read_text() == "mine"


def test_a_folder_takes_a_new_build_of_another_model(cli):
    assert cli("build", "m.onnx", "--format", "c", "-o", "out").status == 0
    before = Path("out/model.h").read_text()
    assert cli("build", "f.py:twice", "--type", "x=f32[2]", "--format", "c", "-o", "out").status == 0
    assert Path("out/model.h").read_text() != before
