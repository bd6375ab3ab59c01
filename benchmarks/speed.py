"""Latency of Planish beside its peers: one process per engine, timed in interleaved rounds.

`ratio` is the fastest peer's latency over ours, the median over rounds. `ready` is the time from an empty
compile cache to the first result. Exits 1 where a ratio is under its goal or an output is wrong, and, unless
--goal is given, where `ready` or peak memory is too far above onnxruntime's.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median

import engines
import numpy as np
from workloads import WORKLOADS, Workload

ROUND_SECONDS = 0.25
SPIN_DOWN_SECONDS = 0.06  # lets the previous engine's idle threads go to sleep


@dataclass
class Result:
    outputs: list[np.ndarray]
    ready_s: float
    rounds_ms: list[float] = field(default_factory=list)
    peak_mb: float = 0


def _serve(pipe: Connection, engine: str, model: str, feeds: dict, module: object, threads: int, cache: str) -> None:
    os.environ.update(PLANISH_CACHE_DIR=cache, OMP_NUM_THREADS=str(threads))
    start = time.perf_counter()
    run = engines.inductor(module(), threads) if engine == "inductor" else engines.load(engine, model, threads)
    outputs = run(feeds)
    ready = time.perf_counter() - start
    run(feeds)
    pipe.send(Result(outputs, ready))
    while pipe.recv():
        times = []
        deadline = time.perf_counter() + ROUND_SECONDS
        while not times or time.perf_counter() < deadline:
            start = time.perf_counter()
            run(feeds)
            times.append(time.perf_counter() - start)
        peak_kb = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
        pipe.send((1e3 * median(times), int(peak_kb) / 1024))


def _prepare(pipe: Connection, workload: Workload) -> None:
    pipe.send((workload.model(), workload.feeds()))


def measure(workload: Workload, names: list[str], threads: int, rounds: int) -> dict[str, Result]:
    """An engine that fails to load is left out, after its traceback."""
    context = multiprocessing.get_context("fork")  # this process imports no engine, so forking it is safe

    def start(target: object, *args: object) -> Connection:
        ours, theirs = context.Pipe()
        context.Process(target=target, args=(theirs, *args), daemon=True).start()
        theirs.close()
        return ours

    model, feeds = start(_prepare, workload).recv()
    pipes = {}
    results = {}
    with tempfile.TemporaryDirectory() as cache:
        for name in names:
            pipe = start(_serve, name, model, feeds, workload.module, threads, cache)
            try:
                results[name] = pipe.recv()
            except EOFError:
                continue
            pipes[name] = pipe
        for _ in range(rounds):
            for name, pipe in pipes.items():
                time.sleep(SPIN_DOWN_SECONDS)
                pipe.send(True)
                latency, results[name].peak_mb = pipe.recv()
                results[name].rounds_ms.append(latency)
        for pipe in pipes.values():
            pipe.send(False)
    return results


def overheads(ours: Result, peer: Result) -> str:
    slow = ours.ready_s > max(3, 10 * peer.ready_s)
    large = ours.peak_mb > 1.25 * peer.peak_mb + 100
    return " slow to compile" * slow + " too much memory" * large


def judge(
    name: str, workload: Workload, threads: int, rounds: int, goal: float | None, ours: list[str], records: list[dict]
) -> tuple[bool, str]:
    peers = ["onnxruntime", "openvino", *(["inductor"] if workload.module else [])]
    results = measure(workload, peers + ours, threads, rounds)
    reference = results["onnxruntime"].outputs
    quality = {}
    for engine, r in results.items():
        quality[engine] = min(engines.snr(want, got) for want, got in zip(reference, r.outputs, strict=True))
        print(
            f"{name:17}{threads:2}  {engine:12}{median(r.rounds_ms):10.2f}{r.ready_s:9.2f}{r.peak_mb:9.0f}"
            f"{min(quality[engine], 200):8.0f}",
            flush=True,
        )
    label = f"{name}/{threads}"
    if not ours:
        return True, ""
    if "planish" not in results:
        return False, f"{label} failed"
    if not quality["planish"] > (workload.min_snr or -np.inf):
        return False, f"{label} wrong"
    fastest = min((results[p].rounds_ms for p in peers if p in results), key=median)
    ratio = median(theirs / mine for theirs, mine in zip(fastest, results["planish"].rounds_ms, strict=True))
    faults = "" if goal else overheads(results["planish"], results["onnxruntime"])
    goal = goal or workload.goal
    print(f"{name:17}{threads:2}  ratio {ratio:.2f}, goal {goal:.2f}{faults}", flush=True)
    record = {"workload": name, "threads": threads, "ratio": ratio, "goal": goal, "engines": {}}
    for engine, r in results.items():
        record["engines"][engine] = {"ms": median(r.rounds_ms), "ready_s": r.ready_s, "peak_mb": r.peak_mb}
    records.append(record)
    return ratio >= goal and not faults, f"{label} {ratio:.2f}{faults}"


def main(workloads: dict[str, Workload]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(workloads)}")
    parser.add_argument("--threads", default="1,2")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--goal", type=float, help="use this ratio in place of each workload's own")
    parser.add_argument("--peers-only", action="store_true")
    parser.add_argument("--json", type=Path, help="also write the figures here, for summary.py")
    args = parser.parse_args()
    if unknown := set(args.names) - set(workloads):
        parser.error(f"unknown workload: {', '.join(sorted(unknown))}")
    print(f"{'workload':14}{'thr':>5}  {'engine':12}{'ms':>10}{'ready s':>9}{'peak MB':>9}{'SNR dB':>8}")
    records: list[dict] = []
    verdicts = [
        judge(
            name, workloads[name], int(threads), args.rounds, args.goal, [] if args.peers_only else ["planish"], records
        )
        for name in args.names or workloads
        for threads in args.threads.split(",")
    ]
    if args.json:
        args.json.write_text(json.dumps(records, indent=1))
    short = [text for met, text in verdicts if not met]
    if not args.peers_only:
        print(f"{len(verdicts) - len(short)} of {len(verdicts)} goals met" + "".join(f"; {text}" for text in short))
    return bool(short)


if __name__ == "__main__":
    raise SystemExit(main(WORKLOADS))
