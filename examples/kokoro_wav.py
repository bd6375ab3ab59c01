"""Turns English text into a WAV file with Kokoro-82M."""

import argparse
import json
import textwrap
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from speech_tools import sentences, write_wav

import planish

KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
SAMPLE_RATE = 24_000
MOST_PHONEMES = 509


def read_styles(voice: str) -> np.ndarray:
    """A voice holds one style vector for each length of sentence."""
    path = voice if Path(voice).is_file() else hf_hub_download(KOKORO, f"voices/{voice}.bin")
    return (np.load(path) if path.endswith(".npy") else np.fromfile(path, np.float32)).reshape(-1, 1, 256)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("-o", "--output", default="kokoro.wav")
    parser.add_argument("--voice", default="af_heart", help=f"a voice of {KOKORO}, or a .bin or .npy file")
    parser.add_argument("--speed", type=float, default=1.0)
    parser.add_argument("--model", default="model.onnx", help="or model_quantized.onnx")
    arguments = parser.parse_args()

    vocabulary = json.loads(Path(hf_hub_download(KOKORO, "tokenizer.json")).read_bytes())["model"]["vocab"]
    styles = read_styles(arguments.voice)
    spoken = sentences(arguments.text, "en-us")
    program = planish.compile(f"hf://{KOKORO}/onnx/{arguments.model}")

    clips = []
    for phonemes in (piece for sentence in spoken for piece in textwrap.wrap(sentence, MOST_PHONEMES)):
        ids = [vocabulary[symbol] for symbol in phonemes if symbol in vocabulary]
        style = styles[min(len(ids), len(styles) - 1)]
        speed = np.array([arguments.speed], np.float32)
        clips.append(program(input_ids=np.array([[0, *ids, 0]]), style=style, speed=speed))
    write_wav(arguments.output, clips, SAMPLE_RATE)


if __name__ == "__main__":
    main()
