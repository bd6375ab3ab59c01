"""The op tests of the other folders, and whole models, on WebGPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[2]
SUITES = [
    "operators/primitives/test_control_flow.py",
    "rewrite/test_halves.py",
    "frontends/onnx/test_cases.py",
    "frontends/onnx/test_control_flow.py",
    "frontends/onnx/test_operators.py",
    "operators/library/test_fourier.py",
    "operators/library/test_quantised.py",
    "operators/library/test_random.py",
    "operators/library/test_recurrent.py",
    "operators/library/test_upsampling.py",
    "product/test_speech_models.py::test_piper_matches_onnxruntime_and_speaks",
]


@pytest.mark.slow
@pytest.mark.parametrize("suite", SUITES)
def test_suite_passes_on_webgpu(suite, gpu):
    path = os.pathsep.join([str(TESTS), *filter(None, [os.environ.get("PYTHONPATH")])])
    command = [sys.executable, "-m", "pytest", "-q", "-p", "support.on_webgpu", str(TESTS / suite)]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-4000:]
