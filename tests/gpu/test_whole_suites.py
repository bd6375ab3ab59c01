"""The op tests of the other folders, and whole models, on WebGPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
SUITES = [
    "core/test_control_flow.py",
    "core/test_halves.py",
    "onnx_import/test_cases.py",
    "onnx_import/test_control_flow.py",
    "onnx_import/test_operators.py",
    "speech/test_fourier.py",
    "speech/test_quantised.py",
    "speech/test_random.py",
    "speech/test_recurrent.py",
    "speech/test_upsampling.py",
    "speech/test_models.py::test_piper_matches_onnxruntime_and_speaks",
]


@pytest.mark.slow
@pytest.mark.parametrize("suite", SUITES)
def test_suite_passes_on_webgpu(suite, gpu):
    path = os.pathsep.join([str(TESTS), *filter(None, [os.environ.get("PYTHONPATH")])])
    command = [sys.executable, "-m", "pytest", "-q", "-p", "support.on_webgpu", str(TESTS / suite)]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-4000:]
