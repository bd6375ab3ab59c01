"""Compiles models straight from PyTorch and through ONNX, and compares values, launches and time.

Exits 1 if one is under 70 dB against eager PyTorch, or more than 10% slower than through ONNX.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import engines
import numpy as np
import torch
from torch_models import RECIPES, pretrained
from workloads import WORKLOADS

import planish
from planish.frontends.torch.backend import backend

TYPES: dict[str, Any] = {
    "resnet50": ["f32[B,3,224,224]"],
    "minilm128": dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), "i64[B,T]"),
    "gpt2_prefill": ["i64[1,T]"],
    "gpt2_decode": ["i64[1,1]", ["f32[1,12,P,64]"] * 12],
    "whisper_encoder": ["f32[B,80,3000]"],
    "r0": ["f32[1,128,T]", "f32[1,1,T]"],
}


def milliseconds(calls: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """The median of each. The calls take turns, so that all see the same machine."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            call()
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: 1e3 * float(np.median(each)) for name, each in times.items()}


def first_array(result: Any) -> np.ndarray:
    return (result if isinstance(result, torch.Tensor) else result[0]).numpy()


def compare(name: str, threads: int, rounds: int, with_backend: bool) -> bool:
    feeds = WORKLOADS[name].feeds()
    tensors = {key: torch.from_numpy(array) for key, array in feeds.items()}
    if name == "minilm128":
        model = pretrained("AutoModel", "sentence-transformers/all-MiniLM-L6-v2").eval()
        args = []
        kwargs = tensors
    else:
        model = RECIPES[name]().module.eval()
        (first, *rest) = tensors.values()
        args = [first, rest] if name == "gpt2_decode" else [first, *rest]
        kwargs = {}
    direct = planish.compile(model, inputs=TYPES[name], threads=threads)
    exported = planish.compile(WORKLOADS[name].model(), threads=threads)
    decibels = engines.snr(first_array(model(*args, **kwargs)), first_array(direct(*args, **kwargs)))
    calls = {"direct": lambda: direct(*args, **kwargs), "ONNX": lambda: exported.run(feeds)}
    if with_backend:
        compiled = torch.compile(model, backend=backend, options={"threads": threads})
        calls |= {"torch.compile": lambda: compiled(*args, **kwargs), "eager": lambda: model(*args, **kwargs)}
        decibels = min(decibels, engines.snr(*(first_array(calls[key]()) for key in ("eager", "torch.compile"))))
    times = milliseconds(calls, rounds)
    launches = " and ".join(str(len(program.report.to_dict()["launches"])) for program in (direct, exported))
    listed = ", ".join(f"{key} {ms:.1f} ms" for key, ms in times.items())
    print(
        f"{name}: {decibels:.0f} dB, {launches} launches, {listed}, ratio {times['direct'] / times['ONNX']:.2f}",
        flush=True,
    )
    return decibels > 70 and times["direct"] <= 1.1 * times["ONNX"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(TYPES), help=", ".join(TYPES))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--backend", action="store_true", help="also time torch.compile and eager PyTorch")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    with torch.no_grad():
        passed = [compare(name, arguments.threads, arguments.rounds, arguments.backend) for name in arguments.names]
    return not all(passed)


if __name__ == "__main__":
    raise SystemExit(main())
