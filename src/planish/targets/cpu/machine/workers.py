"""The threads on which LLVM generates a compilation's code."""

import math
import sys
from functools import partial

from planish.base.background import Background, Job, share_out
from planish.base.llvm import Passes, running
from planish.system import HOST
from planish.system.forks import in_forked_children
from planish.targets.cpu.machine import llvm
from planish.targets.cpu.machine.processor import Processor

_MOST_THREADS = 4  # Python cannot keep more busy, and each holds on to some memory
_MODULES_FOR_A_THREAD = 3  # in one round, for which Ctrl-C and a fork must wait
# LLVM's threads take Python's lock between their calls, and by default wait 5 ms for it: a sixth of ResNet's compile.
_SWITCH_SECONDS = 0.0002
_usual_switch_seconds: list[float] = []  # from before a compile last lowered it


class Code:
    """The object code of one module, once it is ready."""

    def __init__(self, job: Job[bytes], round: Job[None]) -> None:
        self._job = job
        self._round = round

    def result(self) -> bytes:
        self._round.result()
        return self._job.result()


class Workers:
    """They work in rounds, since all of LLVM shares one set of options. A round takes modules that need the same."""

    def __init__(self, cpu: Processor) -> None:
        self._cpu = cpu
        self._threads = min(HOST.cores(), _MOST_THREADS)
        self._waiting: list[tuple[Passes, Job[bytes]]] = []
        usual = sys.getswitchinterval()
        self._hurries = usual > 2 * _SWITCH_SECONDS  # otherwise another compile lowered it, and will restore it
        if self._hurries:
            _usual_switch_seconds[:] = [usual]
            sys.setswitchinterval(_SWITCH_SECONDS)
        self._rounds = Background("planish-llvm")

    def submit(self, text: str, passes: Passes) -> Code:
        job = Job(partial(llvm.emit, text, self._cpu))
        self._waiting.append((passes, job))
        return Code(job, self._rounds.submit(self._run_round))

    def _run_round(self) -> None:
        """It takes the oldest module, so each is done by the end of the round that was asked for with it."""
        if not (waiting := self._waiting.copy()):
            return
        passes = waiting[0][0]
        chosen = [entry for entry in waiting if entry[0] == passes][: self._threads * _MODULES_FOR_A_THREAD]
        for entry in chosen:
            self._waiting.remove(entry)
        with running(passes):
            share_out("planish-llvm", [job.run for _, job in chosen], self._threads)

    def close(self) -> None:
        if self._hurries:
            _restore_switch_interval()
        self._rounds.close()


def _restore_switch_interval() -> None:
    """Unless the user has set another since."""
    if _usual_switch_seconds and math.isclose(sys.getswitchinterval(), _SWITCH_SECONDS, rel_tol=0.01):
        sys.setswitchinterval(_usual_switch_seconds[0])


in_forked_children(_restore_switch_interval)
