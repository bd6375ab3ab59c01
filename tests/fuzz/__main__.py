"""Compiles random ONNX graphs in every fusion mode, and compares them with the interpreter and onnxruntime."""

import argparse
import os
import re
import sys
from collections import Counter
from pathlib import Path

from fuzz.case import generate
from fuzz.compare import ENGINES, OTHER_ENGINES, compare
from fuzz.isolate import Isolated
from fuzz.shrink import shrink


def _kind(verdict):
    """Equal for failures that are probably one fault."""
    words = re.findall(r"[A-Za-z]{3,}", verdict.detail.splitlines()[0].partition(" is ")[0])
    return verdict.engine, *words[:12]


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("--count", type=int, default=20_000, help="how many graphs")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first graph")
    parser.add_argument("--seeds", type=int, nargs="+", help="only these graphs")
    parser.add_argument(
        "--engines", nargs="+", default=ENGINES, choices=ENGINES + OTHER_ENGINES, help="'loops' interprets the loop IR"
    )
    parser.add_argument("--no-guard", action="store_true", help="use the ordinary allocator, with no guard pages")
    parser.add_argument("--exit-first", action="store_true", help="stop at the first failure, and do not shrink it")
    parser.add_argument("--failures", type=Path, default=Path("build/fuzz"), help="where shrunk failures are saved")
    arguments = parser.parse_args()

    os.environ["PLANISH_VERIFY"] = "1"
    compare(generate(0))  # children inherit what a first compile loads and caches
    run, tally = Isolated(guard=not arguments.no_guard), Counter(failures=0)
    for seed in arguments.seeds or range(arguments.first, arguments.first + arguments.count):
        case = generate(seed)
        verdict = run(case, arguments.engines)
        tally.update(verdict.tally, graphs=1, nodes=len(case.model.graph.node), failures=int(bool(verdict.engine)))
        if verdict.engine:
            print(f"\nSeed {seed} fails under {verdict.engine}: {verdict.detail.splitlines()[0]}", flush=True)
            if arguments.exit_first:
                break
            engines, kind = [verdict.engine] * (verdict.engine != "reference"), _kind(verdict)
            if "SIGPROF" in kind:  # each step of shrinking would wait as long
                case.save(arguments.failures / str(seed))
                continue
            case = shrink(case, lambda smaller: _kind_or_none(run(smaller, engines)) == kind)  # noqa: B023
            case.save(arguments.failures / str(seed))
            print(f"Shrunk: {run(case, engines).detail}\n{case}", flush=True)
        if tally["graphs"] % 100 == 0:
            print(f"Up to seed {seed}: {_summary(tally)}", flush=True)
    print(f"In all: {_summary(tally)}")
    return bool(tally["failures"])


def _kind_or_none(verdict):
    return _kind(verdict) if verdict.engine else None


def _summary(tally):
    return ", ".join(f"{number} {what}" for what, number in tally.items())


if __name__ == "__main__":
    sys.exit(main())
