"""Prints the English speech in a WAV file, with Whisper's 8-bit ONNX files as they are on the Hugging Face hub."""

import argparse
import sys

import numpy as np
from huggingface_hub import hf_hub_download
from scipy.io import wavfile
from scipy.signal import resample_poly
from tokenizers import Tokenizer
from transformers import WhisperFeatureExtractor

import planish

REPOSITORY = "Xenova/whisper-tiny"
RATE = 16_000  # samples a second
LONGEST_SOUND = 30  # seconds
LONGEST_TEXT = 448  # tokens
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


def read_sound(path: str) -> np.ndarray:
    """One channel at Whisper's rate, with a peak of 1."""
    rate, samples = wavfile.read(path)
    if not 0 < len(samples) <= LONGEST_SOUND * rate:
        sys.exit(f"{path} has {len(samples) / rate:.0f} s of sound, but Whisper takes up to {LONGEST_SOUND} s.")
    mono = samples.reshape(len(samples), -1).mean(axis=1)
    sound = resample_poly(mono - mono.mean(), RATE, rate)
    return sound / (np.abs(sound).max() or 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wav")
    sound = read_sound(parser.parse_args().wav)

    encoder = planish.compile(f"hf://{REPOSITORY}/onnx/encoder_model_quantized.onnx")
    decoder = planish.compile(f"hf://{REPOSITORY}/onnx/decoder_model_merged_quantized.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    spectrum = WhisperFeatureExtractor()(sound, sampling_rate=RATE, return_tensors="np")["input_features"]

    feeds = {"encoder_hidden_states": encoder.run({"input_features": spectrum})["last_hidden_state"]}
    past_names = [name for name in decoder.inputs if name.startswith("past_key_values.")]
    for name in past_names:
        _, heads, _, head_size = decoder.inputs[name].shape
        feeds[name] = np.zeros((1, heads, 0, head_size), np.float32)

    tokens = [tokenizer.token_to_id(token) for token in PROMPT]
    end = tokenizer.token_to_id("<|endoftext|>")
    while tokens[-1] != end and len(tokens) < LONGEST_TEXT:
        is_first = len(tokens) == len(PROMPT)
        feeds["input_ids"] = [tokens if is_first else tokens[-1:]]
        feeds["use_cache_branch"] = [not is_first]
        outputs = decoder.run(feeds)
        for name in past_names:
            if is_first or ".decoder." in name:  # only the first step gives the keys and values of the sound
                feeds[name] = outputs[name.replace("past_key_values", "present")]
        tokens.append(int(outputs["logits"][0, -1].argmax()))
    print(tokenizer.decode(tokens).strip())


if __name__ == "__main__":
    main()
