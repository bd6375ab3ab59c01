"""NVIDIA's own assembler checks the PTX, which the host model never sees."""

import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import needs, small_onnx
from support.graphs import Built, weights

import planish
from planish import operators as ops
from planish.base.dtypes import I32

ARCHITECTURES = ("sm_80", "sm_90")
MODELS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}


def tool(name):
    """From NVIDIA's wheels, or else from the PATH."""
    found = [path for folder in needs.module("nvidia").__path__ for path in Path(folder).glob(f"*/bin/{name}")]
    return found[0] if found else needs.program(name)


def assemble(ptx, architecture, folder):
    """Gives the assembler's log, and leaves the machine code in kernel.cubin."""
    (folder / "kernel.ptx").write_text(ptx)
    command = [tool("ptxas"), "-v", f"-arch={architecture}", "kernel.ptx", "-o", "kernel.cubin"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def assert_assembles(program, folder):
    report = program.report
    kernels = {launch["kernel"]: launch["id"] for launch in report.to_dict()["launches"]}
    for name, launch in kernels.items():
        ptx = report.code(launch)
        for architecture in ARCHITECTURES:
            log = assemble(ptx, architecture, folder)
            spills = re.findall(r"(\d+) bytes spill", log)
            assert spills, log
            if re.search("contraction|attention", name):
                assert set(spills) == {"0"}, log


def attention(q, k, v):
    return ops.matmul(ops.softmax(ops.matmul(q, k)), v)


@pytest.mark.parametrize(
    ("function", "types", "precision", "instruction"),
    [
        (ops.matmul, ["f16[M,K]", "f16[K,N]"], "default", "HMMA.16816.F32"),
        (ops.matmul, ["bf16[M,96]", "bf16[96,64]"], "default", "HMMA.16816.F32.BF16"),
        (ops.matmul, ["f32[M,96]", "f32[96,64]"], "fast", "HMMA.1688.F32.TF32"),
        (lambda x: ops.matmul(x, weights(96, 64, dtype=np.int8), I32), ["u8[M,96]"], "default", "IMMA.16832.U8.S8"),
        (attention, ["f16[H,Q,64]", "f16[H,64,K]", "f16[H,K,64]"], "default", "HMMA.16816.F32"),
    ],
)
def test_the_machine_code_uses_tensor_cores(function, types, precision, instruction, tmp_path):
    program = planish.compile(Built(function, types), target="cuda", precision=precision)
    assert_assembles(program, tmp_path)
    for architecture in ARCHITECTURES:
        assemble(program.report.code(0), architecture, tmp_path)
        assert instruction in subprocess.check_output([tool("nvdisasm"), tmp_path / "kernel.cubin"], text=True)


def test_f32_is_rounded_as_the_source_says():
    def model(x, y):
        return ops.elementwise("sqrt", x * y + x) / y

    ptx = planish.compile(Built(model, ["f32[N]", "f32[N]"]), target="cuda").report.code(0)
    assert all(f"{name}.rn.f32" in ptx for name in ("mul", "add", "sqrt", "div"))
    assert not re.search(r"approx|\.ftz|fma", ptx)


def test_explain_prints_one_module_and_needs_no_gpu(cli, tmp_path):
    onnx.save(small_onnx.two_layers(), tmp_path / "two.onnx")
    result = cli("explain", tmp_path / "two.onnx", "--target", "cuda", "--stage", "ptx")
    assert assemble(result.out, "sm_80", tmp_path).count("Compiling entry function") >= 2


def resnet50(x):
    def conv(x, features, taps=1, stride=1):
        w = weights(features, x.shape[1], taps, taps)
        return ops.conv(x, w, weights(features), pads=[(taps // 2, taps // 2)] * 2, strides=[stride] * 2)

    def relu(x):
        return ops.maximum(x, 0)

    x = max_pool(relu(conv(x, 64, 7, 2)))
    for stage, blocks in enumerate([3, 4, 6, 3]):
        for block in range(blocks):
            width, stride = 64 << stage, 2 if stage and not block else 1
            inner = relu(conv(relu(conv(x, width)), width, 3, stride))
            x = relu(conv(inner, 4 * width) + (x if block else conv(x, 4 * width, 1, stride)))
    return ops.matmul(ops.mean(x, [2, 3]), weights(2048, 1000)) + weights(1000)


def max_pool(x):
    padded = ops.pad(x, (0, 0, 1, 1), (0, 0, 1, 1), -np.inf)
    windows = ops.reindex(padded, (*x.shape[:2], 56, 56, 3, 3), lambda n, c, h, w, i, j: (n, c, 2 * h + i, 2 * w + j))
    return ops.reduce("max", windows, [4, 5])


@pytest.mark.slow
def test_every_kernel_of_resnet50(tmp_path):
    assert_assembles(planish.compile(Built(resnet50, ["f32[N,3,224,224]"]), target="cuda"), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_every_kernel_of_a_real_model(name, tmp_path):
    assert_assembles(planish.compile(needs.hub_file(*MODELS[name]), target="cuda"), tmp_path)
