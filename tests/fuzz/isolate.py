"""Runs cases in a child process, so that a crash or a hang is a finding like any other."""

import faulthandler
import gc
import multiprocessing
import signal

from fuzz.compare import ENGINES, Verdict, compare

_CPU_SECONDS = 60  # for one case
_WALL_SECONDS = 1800  # a deadlock takes no CPU time
_CASES_PER_CHILD = 200  # so that what one case leaves behind reaches few others


def _serve(pipe):
    faulthandler.disable()
    gc.freeze()
    gc.set_threshold(100_000)  # collecting took a seventh of the time
    while True:
        case, engines, guard = pipe.recv()
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
        signal.alarm(_WALL_SECONDS)
        verdict = compare(case, engines, guard=guard, starting=pipe.send)
        signal.alarm(0)
        pipe.send(verdict)


class Isolated:
    def __init__(self, *, guard=True):
        self.guard, self.child, self.served = guard, None, 0

    def __call__(self, case, engines=ENGINES):
        if self.child is None:
            context = multiprocessing.get_context("fork")
            self.pipe, theirs = context.Pipe()
            self.child, self.served = context.Process(target=_serve, args=(theirs,), daemon=True), 0
            self.child.start()
            theirs.close()
        self.pipe.send((case, engines, self.guard))
        engine = "reference"
        try:
            while isinstance(message := self.pipe.recv(), str):
                engine = message
        except EOFError:
            self.child.join()
            code = self.child.exitcode
            self.close()
            if engine == "onnxruntime":
                verdict = self(case, [other for other in engines if other != engine])
                verdict.tally["crashes of onnxruntime"] += 1
                return verdict
            return Verdict(engine, f"ended by {signal.Signals(-code).name if code < 0 else f'exit status {code}'}")
        self.served += 1
        if self.served == _CASES_PER_CHILD:
            self.close()
        return message

    def close(self):
        if self.child is not None:
            self.child.kill()
            self.child.join()
            self.pipe.close()
            self.child = None
