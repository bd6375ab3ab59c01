"""Hexagon with 128-byte HVX, as a device of the shared schedules."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import llvmlite.binding as llvm

from planish.base.dtypes import F32, I32, I64, U32, U64
from planish.base.errors import InputError
from planish.base.llvm import OPTIONS_LOCK, Passes, target_of
from planish.codegen.llvm import render
from planish.ir import host
from planish.ir.kernel import Function
from planish.ir.loops import Contraction, Group
from planish.targets.base import Options
from planish.targets.cpu.device import helpers
from planish.targets.cpu.device.device import Device, Image
from planish.targets.cpu.device.soft_floats import SOFT_F64
from planish.targets.cpu.gemm.contraction import schedule_contraction
from planish.targets.cpu.gemm.narrow import schedule_narrow
from planish.targets.cpu.gemm.strategy import reason_not_to_tile
from planish.targets.cpu.hexagon import emulator
from planish.targets.cpu.hexagon.counts import has_counting_filter
from planish.targets.cpu.hexagon.functions import OWN_FUNCTIONS, suits_hvx
from planish.targets.cpu.hexagon.hvx import BYTES, HvxModule
from planish.targets.cpu.hexagon.lowering import Lowered, lower
from planish.targets.cpu.hexagon.microkernel import HvxMicrokernel
from planish.targets.cpu.hexagon.scalars import square_root
from planish.targets.cpu.kernel import Kernel, KernelBuilder
from planish.targets.cpu.machine.instructions import Family
from planish.targets.cpu.machine.processor import Processor

HEXAGON = Family(
    "hexagon", ("", ()), reorders_well=False, suits_vectors=suits_hvx, gains_by_winograd=False, issues_packets=True
)

_LOCAL_BYTES = 1 << 20  # that tiles are sized to, unless the caller says how much there is
_VERSIONS = ("hexagonv68", "hexagonv73", "hexagonv79")
_HELPERS: dict[str, Callable[[], Function]] = {
    "memcpy": helpers.memcpy,
    "memset": helpers.memset,
    **SOFT_F64,
    "__hexagon_divdf3": SOFT_F64["__divdf3"],
    "__hexagon_sqrtf": square_root,
    **{f"{name}f": partial(helpers.rounding, name, F32) for name in ("floor", "ceil", "trunc")},
    "roundevenf": partial(helpers.rounding, "round", F32),
    **{
        f"__hexagon_{sign}{op}{width}i3": partial(helpers.divide, dtype, remainder=op == "mod")
        for sign, width, dtype in (("", "s", I32), ("u", "s", U32), ("", "d", I64), ("u", "d", U64))
        for op in ("div", "mod")
    },
}


def processor_named(name: str | None, local_bytes: int) -> Processor:
    """HVX has no L1, and local memory stands where a host has its L2."""
    name = name or "hexagonv73"
    if name not in _VERSIONS:
        raise InputError(f"'{name}' is not a known Hexagon; there are {', '.join(_VERSIONS)}")
    features = f"+hvx{name.removeprefix('hexagon')},+hvx-length128b,+hvx-qfloat,-small-data"
    return Processor(
        "hexagon-unknown-linux-musl",
        name,
        HEXAGON,
        frozenset({"hvx"}),
        features,
        vector_bytes=BYTES,
        registers=32,
        l1_bytes=local_bytes,
        l2_bytes=local_bytes,
        has_slow_caches=False,
        outruns_l2=False,
    )


class HexagonDevice(Device):
    unit = "packets"
    alignment = BYTES
    slack = slack_before = 4 * BYTES  # the widest vector of a loop, of which one lane may be wanted
    has_local_memory = True
    passes = Passes(late_list_scheduler=True)
    functions = OWN_FUNCTIONS
    helpers = _HELPERS

    def __init__(self, options: Options) -> None:
        self.cpu = cpu = processor_named(options.cpu, options.local_memory or _LOCAL_BYTES)
        self.most_local_bytes = options.local_memory
        self.precision = options.precision
        self.tensor_alignment = BYTES
        self.compile_command = f"hexagon-clang -m{cpu.name.removeprefix('hexagon')} -O2 -c main.c"
        self._lowered: dict[tuple[Function, ...], Lowered] = {}
        self._strict_kernels: set[str] = set()
        self._linked: bytes | None = None

    def find_alignment(self, program: host.HostProgram) -> None:
        """Every tensor starts on a whole register, unless a loop stacks smaller items."""
        steps = (step for top in program.steps for step in host.nested_steps(top))
        if any(isinstance(step, host.View) and step.offset % BYTES != 0 for step in steps):
            self.tensor_alignment = 1

    def schedule(self, k: KernelBuilder, group: Group) -> Kernel | None:
        stage = group.stages[0]
        core = stage.core
        if not isinstance(core, Contraction):
            return None
        if has_counting_filter(stage):
            k.notes.append(
                ("floats on the scalar unit", "these weights count, shift or mask, which qfloat would round")
            )
            self._strict_kernels.add(k.name)
        # Quantised weights are decoded as they are packed into panels.
        plain = Contraction(**{name: getattr(core, name) for name in Contraction.__dataclass_fields__})
        stage = replace(stage, core=plain)
        reason = reason_not_to_tile(plain) if core.dtype in (F32, I32) else f"HVX has no sums of {core.dtype}"
        if reason:
            k.notes.append(("vector loops, not register tiles", reason))
            return schedule_narrow(k, stage)
        return schedule_contraction(k, [stage], HvxMicrokernel)

    def lower(self, functions: Sequence[Function]) -> Lowered:
        key = tuple(functions)
        if key not in self._lowered:
            strict = {function.name for function in functions} if self.precision == "strict" else self._strict_kernels
            self._lowered[key] = lower(functions, self.tensor_alignment, strict)
        return self._lowered[key]

    def llvm_text(self, functions: Sequence[Function]) -> str:
        return render(self.lower(functions).functions, 8 * BYTES, HvxModule())

    @cached_property
    def machine(self) -> llvm.TargetMachine:
        """Code for the DSP is loaded as a shared library, so it must not depend on its address."""
        with OPTIONS_LOCK:
            llvm.set_option("planish", "-hexagon-packetize-volatiles=false")
        target = target_of(self.cpu.triple)
        return target.create_target_machine(
            self.cpu.name, self.cpu.llvm_features, opt=2, reloc="pic", codemodel="small"
        )

    def emulate(self, image: Image, memory: bytes, *, counting: bool) -> bytes:
        """One run gives both the values and the counts."""
        if self._linked is None:
            self._linked = emulator.link(image, self.lower(image.functions).quick, len(memory))
        return emulator.run(self._linked, memory)
