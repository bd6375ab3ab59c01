"""The schedule of int8 layers, with each kind of dot product, beside TFLite Micro."""

import pytest
from support import tflite_fuzzer

from planish.targets.cpu.machine.processor import this_processor


@pytest.mark.parametrize("seed", range(100, 106))
def test_random_layers(seed):
    has_avx2 = "avx2" in this_processor().features
    tflite_fuzzer.check(seed, threads=1 + seed % 3, cpu="x86-64-v3" if has_avx2 and seed % 2 else None)
