"""Whole models as people download them."""

import json
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
from support import needs
from support.onnx_peer import session

import planish

EXAMPLES = Path(__file__).parents[2] / "examples"
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"


def decibels(got, want):
    assert got.shape == want.shape
    return 10 * np.log10(np.sum(want.astype(float) ** 2) / np.sum((got - want).astype(float) ** 2))


def seconds_spoken(example, folder, *arguments):
    needs.program("espeak-ng")
    command = [sys.executable, EXAMPLES / example, "Hello, world. Good day!", "-o", folder / "out.wav", *arguments]
    subprocess.run(command, check=True)
    with wave.open(str(folder / "out.wav")) as file:
        assert np.frombuffer(file.readframes(file.getnframes()), "<i2").std() > 100
        return file.getnframes() / file.getframerate()


def test_piper_matches_onnxruntime_and_speaks(tmp_path):
    path = str(needs.hub_file(*PIPER))
    table = json.loads(Path(needs.hub_file(PIPER[0], PIPER[1] + ".json")).read_bytes())["phoneme_id_map"]
    program, peer = planish.compile(path), session(path)
    for phonemes in ("^ə", "^həlˈoʊ wˈɜːld."):
        ids = [i for symbol in phonemes for i in table[symbol] + table["_"]] + table["$"]
        feeds = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.float32([0, 1, 0])}
        assert decibels(program(**feeds), peer.run(None, feeds)[0]) > 60
    assert 1 < seconds_spoken("piper_wav.py", tmp_path) < 5


@pytest.mark.parametrize("model", ["model.onnx", pytest.param("model_quantized.onnx", marks=pytest.mark.slow)])
def test_kokoro_speaks(model, tmp_path):
    needs.hub_file(KOKORO, f"onnx/{model}")
    np.zeros(256, np.float32).tofile(tmp_path / "plain.bin")
    assert 1 < seconds_spoken("kokoro_wav.py", tmp_path, "--voice", tmp_path / "plain.bin", "--model", model) < 8


def test_quantised_minilm_is_as_near_to_the_float_model_as_onnxruntimes():
    exact, quantised = (
        str(needs.hub_file("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")) for name in ("model", "model_quantized")
    )
    ids = np.random.default_rng(0).integers(1000, 20000, (2, 24))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    want, peers = (session(path).run(None, feeds)[0] for path in (exact, quantised))
    assert decibels(planish.compile(quantised)(**feeds), want) > decibels(peers, want) - 1.5
