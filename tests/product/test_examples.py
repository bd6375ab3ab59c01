"""The examples of docs/language-models.md give sensible text."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from support import needs

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


def test_the_chat_answers_and_remembers(python, tmp_path):
    needs.module("onnxruntime_genai")
    needs.hub_file("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
    page = (ROOT / "docs/language-models.md").read_text().replace("\\\n", "")
    (builder_command,) = re.findall(r"^python (-m onnxruntime_genai.*)", page, re.M)
    python(*shlex.split(builder_command), cwd=tmp_path)

    questions = "What is the capital of France?\nAnd of Italy?\n"
    first, _, later = python(ROOT / "examples/chat.py", tmp_path / "smollm2", input=questions).partition("\n")
    assert "Paris" in first
    assert "Rome" in later


def test_whisper_hears_what_was_said(python, tmp_path):
    needs.module("transformers")
    needs.hub_file("Xenova/whisper-tiny", "onnx/decoder_model_merged_quantized.onnx")
    wav = tmp_path / "speech.wav"
    sentence = "Hello. My name is John, and I live in New York."
    subprocess.run([needs.program("espeak-ng"), "-v", "en-us", "-s", "140", "-w", wav, sentence], check=True)

    # With so mechanical a voice, whether the text starts at "My" or at "I" is a tie that rounding decides.
    assert "I live in New York" in python(ROOT / "examples/transcribe.py", wav)
