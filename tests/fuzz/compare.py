"""Runs one case in every fusion mode, and holds it to the interpreter, and the interpreter to onnxruntime."""

import os
import traceback
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field

import planish
from fuzz.guard import guarded
from fuzz.oracle import Oracle, Unstable
from fuzz.stages import lowered_text, pin, results_by_stage
from planish.lower.partition import FUSION_MODES

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

ENGINES = ("onnxruntime", "full", "runs", "none")


@dataclass
class Verdict:
    engine: str = ""
    """The one that failed, if any did."""
    detail: str = ""
    tally: Counter = field(default_factory=Counter)


def compare(case, engines=ENGINES, *, guard=True, starting=lambda engine: None):
    verdict, engine = Verdict(), "reference"
    try:
        starting(engine)
        reference = planish.compile(case.model, target="reference", cache=False)
        oracles = [Oracle(reference, feeds) for feeds in case.calls]
        # Winograd's method may spread a value that is not finite.
        precision = "default" if all(oracle.is_finite for oracle in oracles) else "strict"
        lowered = set()
        for engine in engines:
            starting(engine)
            if engine in FUSION_MODES and (text := lowered_text(case.model, engine)):
                if text in lowered:  # the same kernels again, which are most of the cost
                    verdict.tally["modes that gave the same loop IR as another"] += 1
                    continue
                lowered.add(text)
            run = _runner(case, engine, precision, guard)
            for call, (feeds, oracle) in enumerate(zip(case.calls, oracles)):
                results = run(call, feeds) if engine != "onnxruntime" or oracle.is_portable else None
                try:
                    detail = results and oracle.mismatch(results, is_peer=engine == "onnxruntime")
                except Unstable:
                    verdict.tally["calls where rounding decides a shape"] += 1
                    continue
                if detail:
                    stage = f"\nThe fault lies in {pin(case, engine, feeds, oracle)}." if engine in FUSION_MODES else ""
                    return Verdict(engine, f"call {call}: {detail}{stage}")
                verdict.tally[f"calls compared under {engine}"] += results is not None
    except planish.PlanishError as error:
        return Verdict(engine, f"refused: {error}")
    except Exception as error:
        return Verdict(engine, f"{type(error).__name__}: {error}\n{traceback.format_exc(-4)}")
    return verdict


def _runner(case, engine, precision, guard):
    if engine == "loops":
        return lambda call, feeds: dict(results_by_stage(case.model, "full", feeds))["lowering"]
    return _peer(case) if engine == "onnxruntime" else _compiled(case, engine, precision, guard)


def _compiled(case, fusion, precision, guard):
    program = planish.compile(case.model, fusion=fusion, precision=precision, cache=False, **case.options)

    def run(call, feeds):
        with guarded(at_start=call == 1) if guard else nullcontext() as pages:
            passed = {name: pages.copy(x) if pages else x.copy() for name, x in feeds.items()}
            results = list(program.run(passed).values())
        assert all(passed[name].tobytes() == x.tobytes() for name, x in feeds.items()), "a feed was changed"
        return results

    return run


def _peer(case):
    """Gives None for what onnxruntime cannot run: it lacks many element types, and many ops on empty tensors."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
    except Exception:
        return lambda call, feeds: None

    def run(call, feeds):
        try:
            return session.run(None, feeds)
        except Exception:
            return None

    return run
