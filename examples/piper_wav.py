"""Turns text into a WAV file with a Piper voice."""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from speech_tools import sentences, write_wav

import planish

VOICES = "rhasspy/piper-voices"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("-o", "--output", default="piper.wav")
    parser.add_argument("--voice", default="en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", help=f"in {VOICES}")
    arguments = parser.parse_args()

    settings = json.loads(Path(hf_hub_download(VOICES, arguments.voice + ".json")).read_bytes())
    table = settings["phoneme_id_map"]
    inference = settings["inference"]
    spoken = sentences(arguments.text, settings["espeak"]["voice"])
    program = planish.compile(f"hf://{VOICES}/{arguments.voice}")
    fixed = {"scales": np.array([inference[name] for name in ("noise_scale", "length_scale", "noise_w")], np.float32)}
    if "sid" in program.inputs:
        fixed["sid"] = np.array([0])

    clips = []
    for phonemes in spoken:
        ids = [i for symbol in "^" + phonemes if symbol in table for i in table[symbol] + table["_"]] + table["$"]
        clips.append(program(input=np.array([ids]), input_lengths=np.array([len(ids)]), **fixed))
    write_wav(arguments.output, clips, settings["audio"]["sample_rate"])


if __name__ == "__main__":
    main()
