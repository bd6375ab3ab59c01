"""A file that was built for one system or processor, on whichever runs these tests."""

import os
import platform
import re

import pytest
from support.text_onnx import assert_is_layer, layer, parsed, saved

import planish
from planish.runtime.cpu.linker import host_features
from planish.system import HOST, system_of
from planish.targets.cpu.machine.processor import this_processor

IS_ARM = platform.machine() in ("aarch64", "arm64")
TRIPLES = ["x86_64-unknown-linux-gnu", "aarch64-linux-gnu", "x86_64-pc-windows-msvc", "arm64-apple-macos"]


@pytest.fixture
def build(cli, tmp_path):
    def built(*options):
        done = cli("build", saved(layer(), tmp_path / "m.onnx"), "-o", tmp_path / "m.planish", *options)
        assert done.status == 0, done.err
        return tmp_path / "m.planish"

    return built


@pytest.mark.parametrize("triple", TRIPLES)
def test_a_file_runs_or_says_how_to_build_it_again(triple, build, cli, tmp_path):
    file = build("--triple", triple)
    if system_of(triple) is not HOST or triple.startswith("x86_64") == IS_ARM:
        with pytest.raises(planish.PlanishError, match=f"compiled for {triple}, and this machine is") as refusal:
            planish.load(file)
        command = re.search(r"anywhere with planish (.*)", str(refusal.value))[1].split()
        assert cli(*({"MODEL": tmp_path / "m.onnx", "FILE": file}.get(word, word) for word in command)).status == 0
    assert_is_layer(planish.load(file, threads=2))


@pytest.mark.skipif(not IS_ARM, reason="for Arm hosts")
def test_an_arm_host_has_the_dot_products_that_it_reports(build):
    """QEMU's neoverse-n1, like any Mac and any Arm server, has sdot."""
    assert "dotprod" in this_processor().features
    assert_is_layer(planish.load(build("--cpu", "apple-m1")))
    newer = build("--cpu", "apple-m2")
    if host_features().get("i8mm") and host_features().get("bf16"):
        assert_is_layer(planish.load(newer))
    else:
        with pytest.raises(planish.PlanishError, match=r"this CPU lacks .*i8mm: compile it here"):
            planish.load(newer)


@pytest.mark.parametrize("cpu", ["apple-m1", "neoverse-v1"])
def test_arm_code_uses_only_the_features_that_its_file_lists(cpu, cli, tmp_path):
    """Given these names, LLVM would use SHA-3's eor3 or SVE, which a processor with the listed features may lack."""
    text = "g (int32[N] a, int32[N] b, int32[N] c) => (int32[N] y) { p = BitwiseXor(a, b)  y = BitwiseXor(p, c) }"
    model = saved(parsed(text), tmp_path / "m.onnx")
    assembly = cli("explain", model, "--cpu", cpu, "--stage", "assembly").out
    assert re.search(r"\beor\b", assembly) and not re.search(r"eor3|\bz\d+\.", assembly)


def test_names_that_the_encoding_of_a_pipe_lacks_are_printed(python, tmp_path):
    model = layer()
    model.graph.node[0].name = "第一层"
    command = "-m", "planish", "explain", saved(model, tmp_path / "模型.onnx")
    assert "\\u6a21\\u578b.onnx" in python(*command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
