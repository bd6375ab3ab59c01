"""Whole models on the GPU targets, and then latency beside torch.compile and cuBLAS. `make gpu-check` runs this.

It needs a CUDA build of PyTorch, and the packages of requirements.txt.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from workloads import WORKLOADS, torch_module

import planish

CHECKED = ("r0", "minilm128", "minilm128_int8", "resnet50", "piper", "kokoro")
GOALS = {"r0": 1.5, "minilm128": 1.0, "resnet50": 1.0}  # torch.compile's latency over ours


def is_right(name: str, target: str) -> bool:
    """Against the cpu target. Kokoro's noise and phases allow only its shapes to be compared."""
    workload = WORKLOADS[name]
    feeds = workload.feeds()
    got, want = (planish.compile(workload.model(), target=t).run(feeds, seed=0).values() for t in (target, "cpu"))
    if any(a.shape != b.shape or not np.isfinite(a).all() for a, b in zip(got, want, strict=True)):
        print(f"{name:16} {target:8} wrong shapes, or not finite")
        return False
    snr = min(10 * np.log10(np.sum(b**2.0) / max(np.sum((a - b) ** 2.0), 1e-30)) for a, b in zip(got, want))
    print(f"{name:16} {target:8} {snr:6.1f} dB")
    return workload.min_snr is None or snr >= workload.min_snr


def median_ms(call: Callable[[], Any], device: str, runs: int) -> float:
    times = []
    for _ in range(runs + 3):
        start = time.perf_counter()
        call()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[3:])


def module_for(name: str) -> Any:
    if name != "minilm128":
        return torch_module(name)
    import torch_models

    return torch_models.pretrained("AutoModel", "sentence-transformers/all-MiniLM-L6-v2")


def meets_goal(name: str, device: str, runs: int) -> bool:
    """Both sides take and leave their tensors on the device, and compute in full f32."""
    workload = WORKLOADS[name]
    feeds = {key: torch.from_numpy(array).to(device) for key, array in workload.feeds().items()}
    program = planish.compile(workload.model(), target=device)
    peer = torch.compile(module_for(name).eval().to(device))
    ours = median_ms(lambda: program.run(feeds, on_device=True), device, runs)
    theirs = median_ms(lambda: peer(**feeds) if name == "minilm128" else peer(*feeds.values()), device, runs)
    print(f"{name:16} {ours:8.3f} ms, torch.compile {theirs:8.3f} ms: {theirs / ours:.2f}x (goal {GOALS[name]})")
    return theirs / ours >= GOALS[name]


def time_matmul(dtype: torch.dtype, size: int, device: str, runs: int) -> None:
    a, b = torch.randn(2, size, size, dtype=dtype, device=device)
    type = f"f{dtype.itemsize * 8}[{size},{size}]"
    program = planish.compile(lambda a, b: a @ b, inputs={"a": type, "b": type}, target=device)
    ours = median_ms(lambda: program.run({"a": a, "b": b}, on_device=True), device, runs)
    theirs = median_ms(lambda: a @ b, device, runs)
    print(f"{type:16} {ours:8.3f} ms, torch.matmul  {theirs:8.3f} ms: {theirs / ours:.2f}x")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=CHECKED)
    parser.add_argument("--targets", nargs="+", default=["cuda", "webgpu"], help="those whose results are checked")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only tries this script out")
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--matmul", type=int, default=4096, help="the side of the matrices")
    arguments = parser.parse_args()
    device = arguments.device
    runs = arguments.runs
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU: this needs an NVIDIA driver and a CUDA build of PyTorch")
    print(torch.cuda.get_device_name() if device == "cuda" else "the CPU")
    torch.backends.cudnn.allow_tf32 = False
    passed = [is_right(name, target) for name in arguments.models for target in arguments.targets]
    with torch.no_grad():
        passed += [meets_goal(name, device, runs) for name in arguments.models if name in GOALS]
        for dtype in (torch.float16, torch.float32):
            time_matmul(dtype, arguments.matmul, device, runs)
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
