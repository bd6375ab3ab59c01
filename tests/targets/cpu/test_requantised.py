"""The schedule of int8 layers, with each kind of dot product, beside TFLite Micro."""

import pytest
from support import tflite_fuzzer


@pytest.mark.parametrize("seed", range(100, 103))
def test_random_layers(seed, real_cpu):
    tflite_fuzzer.check(seed, threads=1 + seed % 3, cpu=real_cpu)
