"""Kernel IR as LLVM text for NVPTX.

Besides the ops of `gpu.builder` there are four. All lanes of a warp must run the first three together.

mma
    The words of the left fragment, those of the right one, and the sums. `callee` is the intrinsic,
    and `element` the type of which the words are made.
ldmatrix
    This lane's row of a block in shared memory. Gives one word of each block.
butterfly
    The value that the lane whose number differs by the bits of `number` passed.
tf32
    Rounds an f32, and gives its bits.

A kernel's parameters are its gate (a pointer to an i32 that is 0 if it must not run, or null), the number of its first
workgroup, its arguments from number 0 on, and its operands.
"""

from collections.abc import Sequence
from itertools import count

from planish.base.dtypes import F16
from planish.codegen.llvm import Module, element_type, name_of, type_of, typed
from planish.ir.kernel import Block, Function, Instruction, Loop, Reg
from planish.targets.gpu.commands import Shader

_ATOMIC_OPS = {"swap": "xchg", "add": "add", "max": "max"}
_FULL_WARP = "i32 -1"
_LAST_LANE = "i32 31"
_TILE_PRODUCTS = 32
_METADATA = """!0 = !{!"branch_weights", i32 1, i32 100000}
!1 = distinct !{!1, !2}
!2 = !{!"llvm.loop.unroll.disable"}
"""


def render(kernels: Sequence[tuple[Function, Shader]]) -> str:
    module = _PtxModule()
    routines: dict[str, Function] = {}
    pending = [pair for function, _ in kernels for pair in function.callees.items()]
    while pending:
        name, build = pending.pop()
        if name not in routines:
            routines[name] = build()
            pending += routines[name].callees.items()
    for routine in routines.values():
        module.routine(routine)
    for function, shader in kernels:
        module.kernel(function, shader)
    declarations = [text for name, text in module.declarations.items() if name not in routines]
    return "\n".join([*module.lines, *module.tables.values(), *module.shared, *declarations, _METADATA])


def parameter_bytes(shader: Shader) -> int:
    """Each parameter is aligned to its own size."""
    words = 2 + shader.arguments
    return 8 + 4 * (words + words % 2) + 8 * len(shader.writes)


class _PtxModule(Module):
    def __init__(self) -> None:
        super().__init__()
        self.shared: list[str] = []

    def routine(self, function: Function) -> None:
        """One that returns nothing works on memory, on a rare path, and is better left out of line."""
        returns = element_type(function.returns) if function.returns else "void"
        inlining = "alwaysinline" if function.returns else "noinline"
        parameters = ", ".join(map(typed, function.parameters))
        self.emit(f"define internal {returns} @{function.name}({parameters}) nounwind {inlining} {{", "entry:")
        self.block(function.body)
        self.lines += ["  unreachable" if function.returns else "  ret void", "}", ""]

    def kernel(self, function: Function, shader: Shader) -> None:
        self.serials = count()
        arguments = [f"i32 %argument{n}" for n in range(shader.arguments + 1)]
        # What a kernel writes is not marked noalias, which would let LLVM move its accesses across a barrier.
        operands = [f"ptr {'' if w else 'noalias readonly '}%operand{n}" for n, w in enumerate(shader.writes)]
        parameters = ", ".join(["ptr %gate", "i32 %first_group", *arguments, *operands])
        traits = f'convergent nounwind "nvvm.maxntid"="{shader.threads}"'
        if any(isinstance(s, Instruction) and s.op == "shared" for s in function.body.statements):
            traits += ' "nvvm.minctasm"="2"'  # left to guess, ptxas may spill a tile's registers to fit in more blocks
        self.lines += [f"define ptx_kernel void @{shader.name}({parameters}) {traits} {{", "entry:"]
        cells = Block()
        body = Block()
        for statement in function.body.statements:
            is_cell = isinstance(statement, Instruction) and statement.op in ("variable", "array")
            block = cells if is_cell else body
            block.statements.append(statement)
        self.block(cells)  # only in the entry block do they become registers
        self.emit("%direct = icmp eq ptr %gate, null", "br i1 %direct, label %body, label %gated", "gated:")
        self.emit("%groups = load i32, ptr %gate", "%shut = icmp eq i32 %groups, 0")
        self.emit("br i1 %shut, label %skip, label %body", "skip:", "ret void", "body:")
        self.block(body)
        self.lines += ["  ret void", "}", ""]

    def loop(self, loop: Loop) -> None:
        label = f"loop{next(self.serials)}"
        counter = name_of(loop.counter)
        kind = type_of(loop.counter)
        self.emit(f"br label %{label}.before", f"{label}.before:", f"br label %{label}", f"{label}:")
        self.emit(f"{counter} = phi {kind} [0, %{label}.before], [{counter}.next, %{label}.next]")
        again = "true" if loop.count is None else self.temporary(f"icmp slt {kind} {counter}, {name_of(loop.count)}")
        self.emit(f"br i1 {again}, label %{label}.body, label %{label}.done", f"{label}.body:")
        self.exits.append(f"{label}.done")
        self.block(loop.body)
        self.emit(f"br label %{label}.next", f"{label}.next:", f"{counter}.next = add nsw {kind} {counter}, 1")
        # A register tile is unrolled already. Unrolled further by ptxas, its loads crowd the sums out of registers.
        is_tile = sum(isinstance(s, Instruction) and s.op == "fma" for s in loop.body.statements) >= _TILE_PRODUCTS
        no_unrolling = ", !llvm.loop !1" if is_tile else ""
        self.emit(f"br label %{label}{no_unrolling}", f"{self.exits.pop()}:")

    def _thread(self, i: Instruction) -> str:
        return self.call("i32", "llvm.nvvm.read.ptx.sreg.tid.x")

    def _workgroup(self, i: Instruction) -> str:
        return f"add nsw i32 %first_group, {self.temporary(self.call('i32', 'llvm.nvvm.read.ptx.sreg.ctaid.x'))}"

    def _argument(self, i: Instruction) -> str:
        return f"add i32 %argument{i.number}, 0"

    def _operand(self, i: Instruction) -> str:
        return f"getelementptr i8, ptr %operand{i.number}, i32 0"

    def _shared(self, i: Instruction) -> str:
        assert i.element is not None
        name = f"@shared{len(self.shared)}"
        self.shared.append(f"{name} = internal addrspace(3) global [{i.length * i.element.bytes} x i8] undef, align 16")
        return f"addrspacecast ptr addrspace(3) {name} to ptr"

    def _barrier(self, i: Instruction) -> str:
        return self.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", "i32 0")

    def _atomic(self, i: Instruction, pointer: Reg, *operands: Reg) -> str:
        if i.operation == "load":
            return f"load atomic i32, {typed(pointer)} monotonic, align 4"
        values = ", ".join(map(typed, (pointer, *operands)))
        if i.operation == "store":
            return f"store atomic {typed(operands[0])}, {typed(pointer)} monotonic, align 4"
        if i.operation == "compare":
            return f"extractvalue {{i32, i1}} {self.temporary(f'cmpxchg {values} monotonic monotonic')}, 1"
        return f"atomicrmw {_ATOMIC_OPS[i.operation]} {values} monotonic"

    def _tf32(self, i: Instruction, x: Reg) -> str:
        return self.call("i32", "llvm.nvvm.f2tf32.rna", typed(x))

    def _butterfly(self, i: Instruction, x: Reg) -> str:
        return self.call("float", "llvm.nvvm.shfl.sync.bfly.f32", _FULL_WARP, typed(x), f"i32 {i.number}", _LAST_LANE)

    def _ldmatrix(self, i: Instruction, row: Reg) -> str:
        assert i.result is not None
        pointer = self.temporary(f"addrspacecast {typed(row)} to ptr addrspace(3)")
        name = f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x{i.result.lanes}.b16.p3"
        self.declarations[name] = f"declare {_structure(i.result)} @{name}(ptr addrspace(3))"
        return self._call_for_lanes(i.result, name, [f"ptr addrspace(3) {pointer}"])

    def _mma(self, i: Instruction, *operands: Reg) -> str:
        assert i.result is not None
        word = "<2 x half>" if i.element is F16 else "i32"  # as LLVM declares the intrinsics
        sums = operands[-i.result.lanes :]
        words = [f"{word} {self.temporary(f'bitcast {typed(x)} to {word}')}" for x in operands[: -len(sums)]]
        return self._call_for_lanes(i.result, i.callee, [*words, *map(typed, sums)])

    def _call_for_lanes(self, result: Reg, name: str, arguments: list[str]) -> str:
        """An intrinsic gives several values as a structure, and the kernel IR takes them as lanes."""
        structure = _structure(result)
        vector = type_of(result)
        found = "poison"
        values = self.temporary(self.call(structure, name, *arguments))
        for lane in range(result.lanes):
            value = self.temporary(f"extractvalue {structure} {values}, {lane}")
            found = self.temporary(f"insertelement {vector} {found}, {element_type(result.dtype)} {value}, i32 {lane}")
        return f"bitcast {vector} {found} to {vector}"


def _structure(value: Reg) -> str:
    return "{" + ", ".join([element_type(value.dtype)] * value.lanes) + "}"
