"""Croutons, local memory, and the object that C programs get."""

import re
import subprocess

import numpy as np
import onnx.parser
import pytest
from support import needs
from support.hexagon import need_emulator, on_hexagon, packets, snr

import planish
from planish import ops
from planish.base.dtypes import F16, F32, I8
from planish.cli import main
from planish.ir.types import TensorType
from planish.system import elf
from planish.targets.base import Options
from planish.targets.cpu.hexagon import emulator
from planish.targets.cpu.hexagon.crouton import Crouton
from planish.targets.cpu.hexagon.device import HexagonDevice


@pytest.mark.parametrize(
    ("dtype", "offset"),
    [
        (I8, lambda h, w, c: ((h // 8 * 2 + w // 8) * 2 + c // 32) * 2048 + h % 8 * 256 + w % 8 * 32 + c % 32),
        (
            F16,
            lambda h, w, c: (
                ((h // 8 * 3 + w // 4) * 2 + c // 32) * 1024 + h % 8 * 128 + w % 4 // 2 * 64 + c % 32 * 2 + w % 2
            ),
        ),
        (F32, lambda h, w, c: ((h // 8 * 6 + w // 2) * 2 + c // 32) * 512 + h % 8 * 64 + w % 2 * 32 + c % 32),
    ],
)
def test_a_crouton_holds_each_element_where_the_manual_says(dtype, offset):
    x = np.random.default_rng(0).integers(1, 100, (1, 40, 9, 11)).astype(dtype.numpy)
    packed = Crouton(TensorType(dtype, x.shape), 1).pack(x).ravel()
    c, h, w = np.indices(x.shape[1:])
    np.testing.assert_array_equal(packed[offset(h, w, c)], x[0])


def test_pointwise_work_on_croutons_costs_no_more_than_on_plain_tensors():
    feeds = {"x": np.random.default_rng(0).integers(-128, 128, (1, 16, 16, 64), np.int8)}
    program, (got,), (wanted,) = on_hexagon(lambda x: x * x + x, feeds, croutons={"x": 3, "output_0": 3})
    np.testing.assert_array_equal(got, wanted)
    plain = planish.compile(lambda x: x * x + x, target="hexagon", inputs=feeds)
    assert packets(program, feeds) <= packets(plain, feeds)


def test_a_result_between_croutons_is_stored_in_them():
    feeds = {"x": np.random.default_rng(0).integers(-99, 99, (2, 60, 61), np.int16)}
    options = {"croutons": {"x": 1, "output_0": 1}, "fusion": "none"}
    program, (got,), (wanted,) = on_hexagon(lambda x: x * x + x, feeds, **options)
    np.testing.assert_array_equal(got, wanted)
    assert "stored in croutons" in str(program.report.to_dict())


def test_an_input_that_is_also_an_output_is_in_croutons_on_both_sides():
    need_emulator()
    text = '<ir_version: 10, opset_import: ["" : 17]> g (int8[1,5,9] x) => (int8[1,5,9] x) {}'
    x = np.arange(45, dtype=np.int8).reshape(1, 5, 9)
    program = planish.compile(onnx.parser.parse_model(text), target="hexagon", croutons={"x": 2})
    np.testing.assert_array_equal(program.run({"x": x})["x"], x)


@pytest.mark.slow
def test_a_convolution_takes_and_gives_croutons():
    rng = np.random.default_rng(0)
    w = rng.normal(size=(36, 40, 3, 3)).astype(np.float32)
    feeds = {"x": rng.normal(size=(1, 40, 9, 5)).astype(np.float32)}
    _, (got,), (wanted,) = on_hexagon(lambda x: ops.conv(x, w, padding=1), feeds, croutons={"x": 1, "output_0": 1})
    assert snr(wanted, got) > 120


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"croutons": {"z": 1}}, "'z', which is no input or output"),
        ({"croutons": {"x": 0}}, "cannot be its axis 0"),
        ({"croutons": {"output_0": 1}}, "croutons hold 3 or 4 axes"),
        ({"croutons": "x"}, "croutons maps names"),
        ({"local_memory": 0}, "local_memory is a number of bytes"),
        ({"local_memory": 1024}, "more than local_memory"),
        ({"cpu": "hexagonv66"}, "there are hexagonv68"),
        ({"target": "cpu", "local_memory": 4096}, "is for the target hexagon"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(planish.PlanishError, match=message):
        planish.compile(lambda x: x[0] @ x[0], inputs={"x": "i32[1,8,8]"}, **{"target": "hexagon"} | options)


START = """
declare i32 @model_run_(ptr, ptr)
define void @planish_main(ptr %arena) {{
  %local = getelementptr i8, ptr %arena, i32 {arena_bytes}
  call i32 @model_run_(ptr %arena, ptr %local)
  ret void
}}
"""


def test_the_c_object_stands_alone_and_works_in_the_local_memory_that_it_is_given(tmp_path, monkeypatch):
    need_emulator()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "square.py").write_text("def square(x):\n    return x @ x\n")
    flags = ["--target", "hexagon", "--type", "x=i32[70,70]", "--local-memory", "65536", "--format", "c", "-o", "out"]
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["build", "square.py:square", *flags])
    header = (tmp_path / "out/model.h").read_text()
    arena, local = (int(re.search(rf"MODEL_{name}_BYTES (\d+)", header)[1]) for name in ("ARENA", "LOCAL"))
    first, last = map(int, re.findall(r"arena->bytes \+ (\d+)\)", header)[:2])
    assert 0 < local <= 65536
    assert not elf.undefined_symbols((tmp_path / "out/model.o").read_bytes())
    subprocess.run([needs.program("cc"), "-Wall", "-Werror", "-fsyntax-only", "out/main.c"], check=True)
    subprocess.run([emulator.find_linker(), "-shared", "-z", "text", "out/model.o", "-o", "model.so"], check=True)

    x = np.random.default_rng(0).integers(-999, 999, (70, 70), np.int32)
    memory = np.zeros(arena + local + 4096, np.uint8)
    memory[first : first + x.nbytes] = x.view(np.uint8).ravel()
    device = HexagonDevice(Options("hexagon"))
    objects = [(tmp_path / "out/model.o").read_bytes(), device.object_from_text(START.format(arena_bytes=arena))]
    after = np.frombuffer(emulator.run(emulator.linked(device, objects, memory.size), memory.tobytes()), np.uint8)
    np.testing.assert_array_equal(after[last : last + x.nbytes].view(np.int32).reshape(x.shape), x @ x)
    assert after[arena : arena + local].any()
    assert not after[arena - local : arena].any()
    assert not after[arena + local :].any()
