"""How time and memory grow at ten times the usual length. Exits 1 where either outgrows the arithmetic."""

import argparse
import multiprocessing
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import workloads as w

import planish

NOISE = 1.15  # of a timing on a shared machine
SECONDS = 10


def speech(feeds: Callable[..., w.Feeds], sentence: str) -> Callable[[int], w.Feeds]:
    return lambda times: feeds(phonemes=" ".join([sentence] * times))


# The positions of MiniLM, distilgpt2 and Kokoro end at 512, 1,024 and 512, so those start from a tenth of that.
FEEDS: dict[str, Callable[[int], w.Feeds]] = {
    "r0": lambda times: w.frame_feeds(7681 * times, 6721 * times),
    "minilm128": lambda times: w.bert_feeds(51 * times),
    "gpt2_prefill": lambda times: {"input_ids": w.tokens(102 * times)},
    "piper": speech(w.piper_feeds, w.LONGER_SENTENCE),
    "kokoro": speech(w.kokoro_feeds, w.SENTENCE[-48:]),
}


def resident_mb() -> float:
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def growth(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Seconds, megabytes beyond the weights, and FLOPs, at the usual length and at ten times that."""
    program = planish.compile(w.WORKLOADS[name].model(), threads=1)
    usual, long = map(FEEDS[name], (1, 10))
    idle = resident_mb()
    memory = []
    for feeds in (usual, long):
        program.run(feeds)
        memory.append(resident_mb() - idle)

    def seconds(feeds: w.Feeds, calls: int) -> float:
        return timeit.timeit(lambda: program.run(feeds), number=calls) / calls

    # Both lengths take turns, and about as long, so that a noisy machine slows them alike.
    rounds = []
    deadline = time.perf_counter() + SECONDS
    while len(rounds) < 2 or time.perf_counter() < deadline:
        rounds.append([seconds(usual, 10), seconds(long, 1)])
    written = planish.compile(w.WORKLOADS[name].model(), fusion="none")  # with the work that rewrites would save
    flops = [sum(each["flops"] for each in written.profile(feeds).to_dict()["launches"]) for feeds in (usual, long)]
    found = np.array([np.median(rounds, 0), memory, flops])
    return found[:, 0], found[:, 1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(FEEDS)}")
    outgrown = False
    print(f"{'workload':14}{'arithmetic':>11}{'time':>8}{'memory':>8}{'MB':>7}")
    for name in parser.parse_args().names or FEEDS:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            usual, long = pool.apply(growth, [name])
        slower, larger, more = long / np.maximum(usual, [0, 1, 0])
        print(f"{name:14}{more:10.1f}x{slower:7.1f}x{larger:7.1f}x{long[1]:7.0f}", flush=True)
        outgrown |= max(slower, larger) > NOISE * more
    return int(outgrown)


if __name__ == "__main__":
    raise SystemExit(main())
