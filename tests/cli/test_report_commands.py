import json

import llvmlite.binding as llvm
import onnx
import pytest
from support import small_onnx


@pytest.fixture
def path(tmp_path):
    onnx.save(small_onnx.two_layers(), tmp_path / "two.onnx")
    return tmp_path / "two.onnx"


def test_explain(cli, path):
    assert "10 ops -> 2 kernel launches" in cli("explain", path).out
    result = cli("explain", path, "--json", "--html", path.with_suffix(".html"))
    assert json.loads(result.out)["format"] == 1
    assert path.with_suffix(".html").read_text("utf-8").startswith("<!doctype html>")


def test_stages(cli, path):
    assert "tanh(" in cli("explain", path, "--stage", "loops").out
    llvm.parse_assembly(cli("explain", path, "--stage", "llvm").out).verify()
    result = cli("explain", path, "--stage", "wgsl")
    assert result.status == 1 and "no stage 'wgsl'" in result.err and "llvm" in result.err


def test_profile(cli, path):
    result = cli("profile", path, "--json", "--trace", path.with_suffix(".json"))
    assert json.loads(result.out)["total_ms"] > 0 and "seeded" in result.err
    assert json.loads(path.with_suffix(".json").read_text())["traceEvents"]
    assert "cannot be written" in cli("profile", path, "--html", path / "below.html").err


def test_compare(cli, path):
    assert cli("compare", path).status == 0
    result = cli("compare", path, "--tolerance", "0")
    assert result.status == 1 and "First to differ: MatMul '/first/MatMul'" in result.out
