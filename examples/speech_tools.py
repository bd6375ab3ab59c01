"""What the Piper and Kokoro examples share: text to phonemes, and samples to a WAV file."""

import re
import shutil
import subprocess
import sys
import wave

import numpy as np


def sentences(text: str, language: str) -> list[str]:
    """The IPA of each sentence. eSpeak NG drops the punctuation that models need, so it gets a clause at a time."""
    if not shutil.which("espeak-ng"):
        sys.exit("This example needs the espeak-ng program: 'apt install espeak-ng' or 'brew install espeak-ng'.")
    found = [""]
    for words, mark in re.findall(r"(.+?)(?:([.,;:!?])+(?:\s+|$)|$)", text.strip(), re.DOTALL):
        command = ["espeak-ng", "-q", "--ipa", "-v", language, "--stdin"]
        spoken = subprocess.run(command, input=words, capture_output=True, check=True, encoding="utf-8").stdout
        found[-1] += " ".join(spoken.split()) + mark + " "
        if mark in (".", "!", "?"):
            found.append("")
    return [sentence.strip() for sentence in found if sentence.strip()] or sys.exit("There is nothing to say.")


def write_wav(path: str, clips: list[np.ndarray], rate: int) -> None:
    samples = np.concatenate([clip.ravel() for clip in clips])
    with wave.open(path, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes())
    print(f"Wrote {samples.size / rate:.1f} s to {path}")
