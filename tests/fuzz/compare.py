"""Runs one case in every fusion mode, and holds it to the interpreter, and the interpreter to onnxruntime."""

import traceback
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache

import planish
from fuzz.guard import guarded
from fuzz.oracle import Oracle, Unstable
from fuzz.peer import peer
from fuzz.processors import compiling_for
from fuzz.stages import lowered_text, pin, results_by_stage
from planish.fusion.partition import FUSION_MODES

ENGINES = ("onnxruntime", "full", "runs", "none")
DEVICES = {"cortex-m55": "cortex-m", "cortex-m4": "cortex-m"}
DEVICES |= dict.fromkeys(("hexagonv68", "hexagonv73", "hexagonv79"), "hexagon")
"""Processors that run on an emulator, and the target of each."""
OTHER_ENGINES = ("loops", "webgpu", *DEVICES)


@dataclass
class Verdict:
    engine: str = ""
    """The one that failed, if any did."""
    detail: str = ""
    tally: Counter = field(default_factory=Counter)


def compare(case, engines=ENGINES, *, guard=True, starting=lambda engine: None):
    with compiling_for(case.processor):  # around the calls too, since one may compile a variant
        return _compare(case, engines, guard, starting)


def _compare(case, engines, guard, starting):
    verdict, engine = Verdict(), "reference"
    try:
        starting(engine)
        reference = planish.compile(case.model, target="reference", cache=False)
        oracles = [Oracle(reference, feeds) for feeds in case.calls]
        lowered = set()
        for engine in engines:
            starting(engine)
            if engine in FUSION_MODES and (text := lowered_text(case.model, engine)):
                if text in lowered:  # the same kernels again, which are most of the cost
                    verdict.tally["modes that gave the same loop IR as another"] += 1
                    continue
                lowered.add(text)
            run = _runner(case, engine, guard)
            # Like onnxruntime, a GPU's driver may regroup sums and ignore the sign of a zero. HVX's qfloat has no
            # such sign either, and rounds a sum in the last place of its greater term.
            is_peer = engine in ("onnxruntime", "webgpu") or DEVICES.get(engine) == "hexagon"
            for call, (feeds, oracle) in enumerate(zip(case.calls, oracles)):
                results = run(call, feeds) if _can_judge(oracle, engine) else None
                try:
                    detail = results and oracle.mismatch(results, is_peer=is_peer)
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


def _can_judge(oracle, engine):
    return {"onnxruntime": oracle.is_portable, "webgpu": oracle.suits_a_gpu}.get(engine, True)


def _runner(case, engine, guard):
    if engine == "loops":
        return lambda call, feeds: dict(results_by_stage(case.model, "full", feeds))["lowering"]
    if engine == "onnxruntime":
        session = peer(case.model)
        return lambda call, feeds: session(feeds)
    if engine in DEVICES:
        return _on_device(case, engine)
    return _on_webgpu(case) if engine == "webgpu" else _compiled(case, engine, guard)


def _on_webgpu(case):
    compiled = cache(lambda: planish.compile(case.model, target="webgpu", cache=False))

    def run(call, feeds):
        try:
            return list(compiled().run(feeds).values())
        except planish.PlanishError as error:
            if "no 64-bit floats" in str(error) or "this software adapter stops" in str(error):
                return None
            raise

    return run


def _on_device(case, cpu):
    program = cache(lambda: planish.compile(case.model, target=DEVICES[cpu], cpu=cpu, **case.options))

    def run(call, feeds):
        try:
            return list(program().run(feeds).values())
        except planish.PlanishError as error:
            if "static arena" in str(error):
                return None
            raise

    return run


def _compiled(case, fusion, guard):
    program = planish.compile(case.model, fusion=fusion, cache=False, **case.options)

    def run(call, feeds):
        with guarded(at_start=call == 1) if guard else nullcontext() as pages:
            passed = {name: pages.copy(x) if pages else x.copy() for name, x in feeds.items()}
            results = list(program.run(passed).values())
        assert all(passed[name].tobytes() == x.tobytes() for name, x in feeds.items()), "a feed was changed"
        return results

    return run
