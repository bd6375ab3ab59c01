"""Turns kernels into object code on other threads, while Python goes on scheduling and packing."""

from collections.abc import Callable, Iterable
from typing import Self

from planish.base.digests import digest
from planish.base.llvm import Passes
from planish.base.progress import announce
from planish.codegen.llvm import Module
from planish.ir.kernel import Function
from planish.ir.verify import verified
from planish.targets.cpu.machine import llvm
from planish.targets.cpu.machine.processor import Processor
from planish.targets.cpu.machine.workers import Code, Workers

_Callees = dict[str, Callable[[], Function]]

_LINES_AT_ONCE = 2000  # in one LLVM module, whose memory is freed before the next is built
_compiled_routines: dict[tuple[Processor, str], tuple[_Callees, bytes]] = {}  # each is compiled once in a process


class CodeGenerator:
    """A context manager, for the length of one compilation."""

    def __init__(self, cpu: Processor, *, keeps_kernels: bool) -> None:
        """Unless it `keeps_kernels`, it empties each once it is rendered. Their IR is much of a compile's memory."""
        self.cpu = cpu
        self._keeps_kernels = keeps_kernels
        self.listings: dict[str, str] = {}
        self._kernels: list[Function] = []
        self._names: dict[str, str] = {}  # by the digest of the code
        self._module = Module()
        self._batches: list[tuple[Code, int]] = []  # each with the number of kernels up to its end
        self._routines: dict[str, tuple[_Callees, bytes | Code]] = {}
        self._routine_builders: _Callees = {}

    def functions(self) -> list[Function]:
        return self._kernels + [build() for build in self._routine_builders.values()]

    def assembly(self) -> str:
        """Of all its `functions`, each with the passes that it is really compiled with."""
        parts = [llvm.assembly(self._kernels, self.cpu, llvm.passes_for(self.cpu, is_kernel=True))]
        for build in self._routine_builders.values():
            routine = build()
            parts.append(llvm.assembly([routine], self.cpu, self._passes_for(routine)))
        return "".join(parts)

    def add_kernel(self, function: Function) -> None:
        """A kernel whose code equals an earlier one's takes that one's name. Their arguments may still differ."""
        lines = self._module.lines
        start = len(lines)
        self._module.define(verified(function))
        listing = "\n".join(lines[start:]).rstrip()
        function.name = self._names.setdefault(digest([listing.partition("(")[2].encode()]), function.name)
        if function.name in self.listings:
            del lines[start:]
        else:
            self.listings[function.name] = listing
            self._kernels.append(function)
            self.add_routines(function.callees.items())
        if not self._keeps_kernels:
            function.empty()
        if len(lines) >= _LINES_AT_ONCE:
            announce(f"Scheduling kernels: {len(self._kernels)} so far")
            self.flush()

    def add_routines(self, callees: Iterable[tuple[str, Callable[[], Function]]]) -> None:
        for name, build in callees:
            if name not in self._routines:
                self._routine_builders[name] = build
                self._routines[name] = _compiled_routines.get((self.cpu, name)) or self._start(build())
                self.add_routines(self._routines[name][0].items())

    def _start(self, routine: Function) -> tuple[_Callees, Code]:
        text = llvm.llvm_text([routine], self.cpu)
        routine.empty()
        return routine.callees, self._workers.submit(text, self._passes_for(routine))

    def _passes_for(self, routine: Function) -> Passes:
        return llvm.passes_for(self.cpu, steps_its_pointers=routine.steps_its_pointers)

    def flush(self) -> None:
        if self._module.lines:
            job = self._workers.submit(
                llvm.module_text(self._module, self.cpu), llvm.passes_for(self.cpu, is_kernel=True)
            )
            self._batches.append((job, len(self._kernels)))
            self._module = Module()

    def finish(self) -> tuple[list[bytes], dict[str, bytes]]:
        """The object code of the kernels, and of each routine."""
        objects = []
        routines = {}
        for job, kernels in self._batches:
            announce(f"Generating code: {kernels} of {len(self._kernels)} kernels")
            objects.append(job.result())
        for name, (callees, code) in self._routines.items():
            routines[name] = code if isinstance(code, bytes) else code.result()
            _compiled_routines[self.cpu, name] = callees, routines[name]
        return objects, routines

    def __enter__(self) -> Self:
        self._workers = Workers(self.cpu)
        return self

    def __exit__(self, *_: object) -> None:
        self._workers.close()
