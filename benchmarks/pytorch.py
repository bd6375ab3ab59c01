"""Times torch.compile with Planish and with Inductor: how soon each is ready, and how long a call then takes.

Each engine has a process of its own, and empty caches at the start. They compile one after the other, and then take
turns at running. Exits 1 if Planish is slower than a peer, is ready later, or disagrees with eager PyTorch.
"""

import argparse
import copy
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from typing import Any

import engines
import numpy as np

ENGINES = ("planish", "inductor", "frozen", "eager")
"""`frozen` is Inductor with `freezing`, which packs the weights and no longer sees changes to them."""
NEW_TOKENS = 32

Call = Callable[[Any], Any]
_current: list[Callable[[], Any]] = []  # in a worker, the call that is being timed


def minilm() -> tuple[Any, Call]:
    import torch
    from torch_models import pretrained

    ids = torch.randint(1000, 20000, (1, 128))
    model = pretrained("AutoModel", "sentence-transformers/all-MiniLM-L6-v2")
    return model, lambda model: model(input_ids=ids, attention_mask=torch.ones_like(ids)).last_hidden_state


def resnet50() -> tuple[Any, Call]:
    import torch
    from torch_models import pretrained

    pixels = torch.randn(1, 3, 224, 224)
    return pretrained("AutoModelForImageClassification", "microsoft/resnet-50"), lambda model: model(pixels).logits


def generate() -> tuple[Any, Call]:
    import torch
    from torch_models import pretrained

    ids = torch.randint(1000, 20000, (1, 16))
    settings = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS, "do_sample": False, "pad_token_id": 0}
    model = pretrained("AutoModelForCausalLM", "distilbert/distilgpt2")
    return model, lambda model: model.generate(ids, attention_mask=torch.ones_like(ids), **settings)


MODELS = {"minilm": minilm, "resnet50": resnet50, "generate": generate}


def prepare(name: str, engine: str, threads: int, cache: str) -> tuple[float, float]:
    """The seconds until two calls have returned, and the decibels of the second against eager PyTorch."""
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=f"{cache}/{engine}", PLANISH_CACHE_DIR=f"{cache}/{engine}")
    os.environ.update(TORCHINDUCTOR_FREEZING=str(int(engine == "frozen")), HF_HUB_DISABLE_PROGRESS_BARS="1")
    import torch

    torch.compiler.reset()
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    model, call = MODELS[name]()
    want = call(model)
    compiled = copy.copy(model)
    start = time.perf_counter()
    if engine == "planish":
        compiled.forward = torch.compile(model.forward, backend="planish", options={"threads": threads})
    elif engine != "eager":
        compiled.forward = torch.compile(model.forward)
    call(compiled)
    got = call(compiled)
    _current[:] = [lambda: call(compiled)]
    return time.perf_counter() - start, engines.snr(want.numpy(), got.numpy())


def milliseconds() -> float:
    """Of a call that follows another, as in a loop."""
    _current[0]()
    start = time.perf_counter()
    _current[0]()
    return 1e3 * (time.perf_counter() - start)


def compare(name: str, workers: dict[str, ProcessPoolExecutor], arguments: argparse.Namespace, cache: str) -> bool:
    ready = {}
    decibels = {}
    for engine, worker in workers.items():
        ready[engine], decibels[engine] = worker.submit(prepare, name, engine, arguments.threads, cache).result()
    times: dict[str, list[float]] = {engine: [] for engine in workers}
    for _ in range(max(3, arguments.rounds // 4) if name == "generate" else arguments.rounds):
        for engine, worker in workers.items():
            time.sleep(0.05)  # until the threads of the engine before have stopped spinning
            times[engine].append(worker.submit(milliseconds).result())
    median = {engine: float(np.median(each)) for engine, each in times.items()}
    for engine in workers:
        speed = f"median {median[engine]:7.1f} ms, best {min(times[engine]):7.1f} ms"
        print(f"{name:9}{engine:9}{speed}, ready in {ready[engine]:5.1f} s, {decibels[engine]:.0f} dB", flush=True)
    peers = workers.keys() & {"inductor", "frozen"}
    is_ahead = all(median["planish"] <= median[peer] and ready["planish"] < ready[peer] for peer in peers)
    return is_ahead and decibels["planish"] > 70


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--against", nargs="*", default=["inductor"], choices=ENGINES[1:])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--cache", help="a folder that keeps compiled code, so that a second run is ready sooner")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        cache = arguments.cache or stack.enter_context(tempfile.TemporaryDirectory())
        workers = {
            engine: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            for engine in ("planish", *arguments.against)
        }
        passed = [compare(name, workers, arguments, cache) for name in arguments.names]
    return not all(passed)


if __name__ == "__main__":
    raise SystemExit(main())
