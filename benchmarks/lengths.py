"""How time and memory grow at ten times the usual length. Exits 1 where either outgrows the arithmetic."""

import argparse
import multiprocessing
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import workloads as w

import planish

NOISE = 1.15  # of a timing on a shared machine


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
    idle, found = resident_mb(), []
    for feeds in map(FEEDS[name], (1, 10)):
        times = []
        for _ in range(3):
            start = time.perf_counter()
            program.run(feeds)
            times.append(time.perf_counter() - start)
        found.append([min(times), resident_mb() - idle])
    for row, feeds in zip(found, map(FEEDS[name], (1, 10))):
        row.append(sum(launch["flops"] for launch in program.profile(feeds).to_dict()["launches"]))
    return np.array(found[0]), np.array(found[1])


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
