"""Published models, unmodified, through each way of shipping them."""

import dataclasses
import json
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import needs
from support.c_programs import CProgram
from support.onnx_peer import session
from support.text_onnx import decibels, minilm, minilm_feeds, piper, piper_feeds

import planish
from planish.targets.cpu.machine import llvm as codegen


@pytest.fixture(scope="module")
def embedder():
    return planish.compile(minilm(), threads=2, cache=False)


def test_one_compile_of_minilm_serves_every_size(embedder, compilations, monkeypatch):
    monkeypatch.delattr(codegen, "emit")
    peer = session(minilm())
    for size in [(1, 1), (3, 7), (1, 129), (8, 33), (1, 512)]:
        feeds = minilm_feeds(*size)
        assert decibels(peer.run(None, feeds)[0], embedder(**feeds)) > 70
    assert not compilations
    assert len(embedder.report.to_dict()["launches"]) <= 75


def test_minilm_refuses_bad_calls_and_stays_usable(embedder):
    feeds = minilm_feeds(1, 8)
    wanted = embedder(**feeds)
    for bad, message in [
        (feeds | {"input_ids": np.full((1, 8), 1_000_000)}, "word_embeddings.*index 1000000 is out of range"),
        (minilm_feeds(1, 600), "embeddings.*512.*600"),
        ({name: feeds[name] for name in ("input_ids", "token_type_ids")}, "missing input: 'attention_mask'"),
    ]:
        with pytest.raises(planish.PlanishError, match=message):
            embedder.run(bad)
        np.testing.assert_array_equal(embedder(**feeds), wanted)


def test_minilm_saved_and_pickled_gives_the_same_bits(embedder, tmp_path):
    feeds = minilm_feeds(2, 19)
    assert decibels(session(minilm()).run(None, feeds)[0], embedder(**feeds)) > 70
    embedder.save(tmp_path / "m.planish")
    copies = planish.load(tmp_path / "m.planish", threads=2), pickle.loads(pickle.dumps(embedder))
    for copy in copies:
        assert copy(**feeds).tobytes() == embedder(**feeds).tobytes()


def test_minilm_in_c_gives_the_same_bits(embedder, tmp_path):
    feeds = minilm_feeds(2, 19)
    (found,) = CProgram.of(embedder, tmp_path)(feeds.values())
    assert found.tobytes() == embedder(**feeds).tobytes()


def test_minilm_runs_by_its_name_on_the_hub(cli):
    minilm()
    result = cli("run", "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
    assert result.status == 0 and result.out.startswith("last_hidden_state f32[1,128,384]")


# In int8, a value that rounds to the other side of a step moves everything after it.
@pytest.mark.parametrize(
    ("file", "cpu", "least"),
    [
        ("model.onnx", "cortex-a53", 70),
        ("model_quantized.onnx", "cortex-a76", 15),
        ("model_quantized.onnx", "cortex-a53", 15),
    ],
)
def test_minilm_on_aarch64(cli, tmp_path, file, cpu, least):
    options = "--format", "c", "--triple", "aarch64-linux-gnu", "--cpu", cpu, "--no-cache"
    assert cli("build", minilm(file), "-o", tmp_path, *options).status == 0
    feeds = minilm_feeds(1, 9)
    assert decibels(session(minilm(file)).run(None, feeds)[0], CProgram(tmp_path, arm=True)(feeds.values())[0]) > least
    code = subprocess.check_output([needs.program("aarch64-linux-gnu-objdump"), "-d", tmp_path / "model.o"], text=True)
    assert ("sdot" in code) == (cpu == "cortex-a76")


def test_piper_speaks_through_the_session_and_in_c(tmp_path):
    tts, ours = needs.module("piper"), planish.InferenceSession(piper(), providers=["CPUExecutionProvider"])
    config = tts.PiperConfig.from_dict(json.loads(Path(f"{piper()}.json").read_bytes()))
    voice = tts.PiperVoice(session=session(piper()), config=config)

    def speech(voice, **settings):
        chunks = voice.synthesize("Planish speaks.", tts.SynthesisConfig(**settings))
        return np.concatenate([chunk.audio_float_array for chunk in chunks])

    quiet, on_planish = {"noise_scale": 0, "noise_w_scale": 0}, dataclasses.replace(voice, session=ours)
    assert decibels(speech(voice, **quiet), speech(on_planish, **quiet)) > 60
    assert len(speech(on_planish)) > config.sample_rate / 2

    feeds = piper_feeds()
    (found,) = CProgram.of(ours.program, tmp_path)(feeds.values())
    assert decibels(voice.session.run(None, feeds)[0], found) > 60
