import numpy as np
import pytest
from support.graphs import assert_close
from support.onnx_peer import agree, drawn, fed, one_node

import planish


def parts(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


@pytest.mark.parametrize("length", [1, 20, 400, 1024, 257, 2 * 263])
def test_fixed_lengths(length):
    real, full = drawn(3, length, 1), drawn(3, length, 2)
    half = planish.compile(one_node("DFT", fed(3, length, 1), onesided=1))(real)
    assert_close(half, parts(np.fft.rfft(real[..., 0].astype(float))), 2e-6)
    back = planish.compile(one_node("DFT", fed(3, length, 2), inverse=1))(full)
    assert_close(back, parts(np.fft.ifft(full.astype(float) @ [1, 1j])), 2e-6)


def test_one_program_serves_every_length():
    program = planish.compile(one_node("DFT", fed(2, "T", 1)))
    for length in (1, 2, 5, 64, 1000):
        x = drawn(2, length, 1)
        assert_close(program(x), parts(np.fft.fft(x[..., 0].astype(float))), 2e-6)


@pytest.mark.parametrize("length", [9, 12, 30])
def test_half_a_spectrum_gives_a_real_signal(length):
    x = drawn(2, 7, 2)
    y = planish.compile(one_node("DFT", fed(2, 7, 2), np.int64(length), inverse=1, onesided=1))(x)
    assert_close(y[..., 0], np.fft.irfft(x.astype(float) @ [1, 1j], length).astype(np.float32))


@pytest.mark.parametrize(("length", "step"), [(20, 5), (512, 160)])
def test_stft(length, step):
    sizes = [{"T": length}, {"T": 1603}]
    agree("STFT", fed(2, "T", 1), np.int64(step), drawn(length), np.int64(length), sizes=sizes)


def test_a_signal_shorter_than_a_frame_is_refused():
    program = planish.compile(one_node("STFT", fed(1, "T", 1), np.int64(5), drawn(20)))
    with pytest.raises(planish.PlanishError, match="has 19 samples, but one frame takes 20"):
        program(drawn(1, 19, 1))


def test_windows_and_mel_filters():
    for op in ("HannWindow", "HammingWindow", "BlackmanWindow"):
        agree(op, np.int64(33), periodic=0)
    agree("MelWeightMatrix", np.int64(80), np.int64(400), np.int64(16000), np.float32(20), np.float32(7600))
