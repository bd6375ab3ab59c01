import numpy as np
import pytest
from support.graphs import assert_close
from support.onnx_peer import agree, drawn, fed, one_node
from support.onnx_text import parse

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


ATAN2 = """
    slope = Div(y, x)
    a = Atan(slope)
    upper = Greater(y, zero)
    up = Add(a, pi)
    down = Sub(a, pi)
    turned = Where(upper, up, down)
    left = Less(x, zero)
    phase = Where(left, turned, a)
"""
ATAN2_CONSTANTS = {"zero": 0.0, "pi": np.pi, "first": 0, "second": 1}


@pytest.mark.parametrize("target", ["cpu", "reference"])
@pytest.mark.parametrize("scaling", ["Identity(s)", "Div(s, pi)"])
def test_the_phase_of_a_spectrum_is_atan2_on_the_real_axis(scaling, target):
    body = f"s = DFT<onesided=1>(signal) t = {scaling} x = Gather<axis=2>(t, first) y = Gather<axis=2>(t, second)"
    model = parse("(float[N,20,1] signal) => (float[N,11] phase)", body + ATAN2, **ATAN2_CONSTANTS)
    signal = drawn(6, 20, 1) - 1  # so the lowest bin is real and negative
    signal[0] = 0
    phase = planish.compile(model, target=target)(signal)
    assert (phase[0] == 0).all() and (phase[1:, 0] == np.float32(np.pi)).all()
    np.testing.assert_allclose(phase, np.angle(np.fft.rfft(signal[..., 0].astype(float))), atol=1e-4)


@pytest.mark.parametrize(("declared", "length"), [("T", 16), ("526", 526), ("270", 270)])
def test_the_first_and_middle_bins_of_a_normalised_long_transform_have_the_phase_pi(declared, length):
    body = "s = DFT<onesided=1>(signal) n = Size(signal) f = Cast<to=1>(n) root = Sqrt(f) t = Div(s, root)"
    body += " x = Gather<axis=2>(t, first) y = Gather<axis=2>(t, second)"
    model = parse(f"(float[8,{declared},1] signal) => (float[8,B] phase)", body + ATAN2, **ATAN2_CONSTANTS)
    signal = drawn(8, length, 1)
    signal[:, ::2] -= 9  # so both bins are real and negative
    assert (planish.compile(model)(signal)[:, [0, -1]] == np.float32(np.pi)).all()


def test_the_pieces_of_atan2_on_other_data_keep_their_meaning():
    model = parse("(float[3] y, float[3] x) => (float[3] phase)", ATAN2, **ATAN2_CONSTANTS)
    phase = planish.compile(model)(np.float32([0, 0, 1]), np.float32([-1, 0, -1]))
    np.testing.assert_allclose(phase, [-np.pi, np.nan, 0.75 * np.pi], rtol=1e-6)
