"""The time from the start of a process to a model's first result, and the cost of a call on a tiny model."""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from statistics import median

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

import numpy as np
import onnx.parser
import onnxruntime
from workloads import WORKLOADS

import planish

PRELUDE = "import pickle, sys, time; model, saved, feeds = sys.argv[1:]; feeds = pickle.load(open(feeds, 'rb'))"
WAYS = {
    "onnxruntime": "import onnxruntime; onnxruntime.InferenceSession(model).run(None, feeds)",
    "load": "import planish; planish.load(saved).run(feeds)",
    "warm cache": "import planish; planish.compile(model).run(feeds)",
}


def seconds(code: str, *arguments: Path) -> tuple[float, float]:
    """On the clock, and on the processors. Shutting down is left out."""
    start = time.time()
    script = f"{PRELUDE}\n{code}\nprint(time.time(), time.process_time())"
    end, busy = subprocess.check_output([sys.executable, "-c", script, *arguments]).split()
    return float(end) - start, float(busy)


def first_results(name: str, rounds: int, folder: Path) -> None:
    model = Path(WORKLOADS[name].model())
    feeds = folder / "feeds"
    saved = folder / "model.planish"
    feeds.write_bytes(pickle.dumps(WORKLOADS[name].feeds()))
    planish.compile(model).save(saved)
    times = [[seconds(code, model, saved, feeds) for code in WAYS.values()] for _ in range(rounds)]
    for way, (clock, busy) in zip(WAYS, np.median(times, axis=0)):
        print(f"{name:12}{way:13}{clock:8.2f}{busy:8.2f}", flush=True)


def calls() -> None:
    text = '<ir_version: 9, opset_import: ["" : 18]> tiny (float[N] x) => (float[N] y) { y = Relu(x) }'
    model = onnx.parser.parse_model(text).SerializeToString()
    feeds = {"x": np.ones(4, np.float32)}
    theirs = onnxruntime.InferenceSession(model)
    ours = planish.InferenceSession(model)
    ways = {
        "onnxruntime": lambda: theirs.run(None, feeds),
        "InferenceSession.run": lambda: ours.run(None, feeds),
        "Program.run": lambda: ours.program.run(feeds),
    }
    for way, call in ways.items():
        print(f"{way:25}{1e4 * median(timeit.repeat(call, number=100, repeat=200)):8.1f} microseconds a call")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", default=["minilm128", "piper", "kokoro"])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print(f"{'':25}{'s':>8}{'CPU s':>8}")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PLANISH_CACHE_DIR"] = folder
        for name in arguments.names:
            first_results(name, arguments.rounds, Path(folder))
        calls()


if __name__ == "__main__":
    main()
