"""Writes a kernel as a WGSL module.

Every buffer is an array of words, bound whole in group 0. Group 1 holds one uniform: the number of the first
workgroup, the command's id, the arguments, and then each operand's offset in bytes.
"""

import math
import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from planish.base.dtypes import I32, DType
from planish.ir.kernel import Block, Conditional, Function, Instruction, Loop, Reg
from planish.targets.gpu.commands import Shader
from planish.targets.webgpu.arithmetic import expression, text, type_of, wrapped
from planish.targets.webgpu.layout import HEADER_WORDS, uniform_words, writable_bindings

_ENTRY = "main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) workgroup: vec3<u32>)"


@dataclass(frozen=True)
class _Pointer:
    root: str
    operand: int | None
    """None in workgroup memory, whose elements are whole registers."""
    offset: str = ""


def render(function: Function, shader: Shader) -> str:
    atomic: set[str] = set()
    _Renderer(shader, atomic).lines(function.body)  # finds the buffers that need atomic words
    renderer = _Renderer(shader, atomic)
    body = _braced(f"@compute @workgroup_size({shader.threads})\nfn {_ENTRY}", renderer.lines(function.body))
    declarations = [f"// {shader.name}"]
    for binding, writes in enumerate(writable_bindings(shader)):
        access = "read_write" if writes else "read"
        word = "atomic<u32>" if f"b{binding}" in atomic else "u32"
        declarations.append(f"@group(0) @binding({binding}) var<storage, {access}> b{binding}: array<{word}>;")
    vectors = math.ceil(uniform_words(shader) / 4)
    declarations.append(f"@group(1) @binding(0) var<uniform> sizes: array<vec4<i32>, {vectors}>;")
    # No binding is empty, which a driver cannot know. A uniform would not do: lavapipe makes constants of those.
    zero = "u32(arrayLength(&b0) == 0u)" if shader.bindings else "0u"
    declarations += [*renderer.declarations, "", f"fn zero() -> u32 {{ return {zero}; }}"]
    code = "\n\n".join([*(_routine(build(), shader) for build in function.callees.values()), "\n".join(body)])
    return "\n\n".join(["\n".join(declarations), *_library_for(code), code]) + "\n"


def _routine(function: Function, shader: Shader) -> str:
    assert function.returns and not function.callees
    parameters = ", ".join(f"{text(p)}: {type_of(p.dtype)}" for p in function.parameters)
    head = f"fn {function.name}({parameters}) -> {type_of(function.returns)}"
    return "\n".join(_braced(head, _Renderer(shader, set()).lines(function.body)))


@cache
def _library() -> dict[str, str]:
    parts = files(__package__).joinpath("library.wgsl").read_text("utf-8").strip().split("\n\n")
    return {found[1]: part for part in parts if (found := re.search(r"^fn (\w+)", part, re.MULTILINE))}


def _library_for(code: str) -> list[str]:
    """The functions that this code needs. Each calls only earlier ones."""
    called = set(re.findall(r"(\w+)\(", code))
    needed: list[str] = []
    for name, definition in reversed(_library().items()):
        if name in called:
            called.update(re.findall(r"(\w+)\(", definition))
            needed.insert(0, definition)
    return needed


def _braced(head: str, lines: list[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"    {line}" for line in lines), "}"]


def _word(number: int) -> str:
    return f"sizes[{number // 4}].{'xyzw'[number % 4]}"


class _Renderer:
    def __init__(self, shader: Shader, atomic: set[str]) -> None:
        self.shader = shader
        self.atomic = atomic
        self.declarations: list[str] = []
        self.pointers: dict[Reg, _Pointer] = {}

    def lines(self, block: Block) -> list[str]:
        lines: list[str] = []
        for s in block.statements:
            if isinstance(s, Loop):
                counter = text(s.counter)
                test = "" if s.count is None else f"{counter} < {text(s.count)}"
                lines += _braced(f"for (var {counter} = 0i; {test}; {counter}++)", self.lines(s.body))
            elif isinstance(s, Conditional) and s.condition.constant:
                lines += self.lines(s.bodies[0])
            elif isinstance(s, Conditional):
                for head, body in zip((f"if {text(s.condition)}", "else"), s.bodies):
                    lines += _braced(head, self.lines(body))
            elif code := self._instruction(s):
                if s.result is not None and s.op != "variable":
                    code = f"let {text(s.result)} = {code}"
                lines.append(f"{code};")
        return lines

    def _instruction(self, s: Instruction) -> str:
        codes = [*map(text, s.operands)]
        match s.op:
            case "set":
                return f"{codes[0]} = {codes[1]}"
            case "break" | "return":
                return " ".join([s.op, *codes])
            case "barrier":
                return "storageBarrier(); workgroupBarrier()" if s.fence else "workgroupBarrier()"
            case "store":
                return self._store(self.pointers[s.operands[0]], s.operands[1].dtype, codes[1])
        assert s.result is not None
        match s.op:
            case "variable":
                return f"var {text(s.result)}: {type_of(s.result.dtype)}"
            case "get":
                return codes[0]
            case "thread":
                return "i32(thread)"
            case "workgroup":
                return f"i32(workgroup.x) + {_word(0)}"
            case "argument":
                return _word(HEADER_WORDS - 1 + s.number)
            case "call" | "opaque":
                return f"{s.callee or s.op}({', '.join(codes)})"
            case "operand" | "shared" | "address":
                return self._pointer(s, s.result)
            case "load":
                return self._load(self.pointers[s.operands[0]], s.result.dtype)
            case "atomic":
                return self._atomic(s.operation, self.pointers[s.operands[0]], codes[1:])
        return expression(s.op, s.result.dtype, s.operands)

    # Memory

    def _pointer(self, s: Instruction, result: Reg) -> str:
        if s.op == "operand":
            self.pointers[result] = _Pointer(f"b{self.shader.bindings[s.number]}", s.number)
        elif s.op == "shared":
            assert s.element is not None
            self.pointers[result] = _Pointer(f"shared{len(self.declarations)}", None)
            self.declarations.append(
                f"var<workgroup> {self.pointers[result].root}: array<{type_of(s.element)}, {s.length}>;"
            )
        else:
            base = self.pointers[s.operands[0]]
            step = text(s.operands[1])
            self.pointers[result] = _Pointer(
                base.root, base.operand, f"{base.offset} + {step}" if base.offset else step
            )
        return ""

    def _position(self, pointer: _Pointer, dtype: DType) -> str:
        """In elements from the start of the buffer."""
        if pointer.operand is None:
            return pointer.offset or "0"
        start = _word(HEADER_WORDS + self.shader.arguments + pointer.operand)
        return f"({start} >> {dtype.bytes.bit_length() - 1}u) + {pointer.offset or 0}"

    def _read(self, root: str, index: str) -> str:
        return f"atomicLoad(&{root}[{index}])" if root in self.atomic else f"{root}[{index}]"

    def _write(self, root: str, index: str, word: str) -> str:
        return f"atomicStore(&{root}[{index}], {word})" if root in self.atomic else f"{root}[{index}] = {word}"

    def _load(self, pointer: _Pointer, dtype: DType) -> str:
        root = pointer.root
        at = self._position(pointer, dtype)
        if pointer.operand is None:
            return f"{root}[{at}]"
        if dtype.bits == 64:
            return f"vec2({self._read(root, f'({at}) * 2')}, {self._read(root, f'({at}) * 2 + 1')})"
        if dtype.bits == 32:
            return f"bitcast<{type_of(dtype)}>({self._read(root, at)})"
        index, shift = _in_word(at, dtype)
        return wrapped(f"bitcast<{type_of(dtype)}>({self._read(root, index)} >> {shift})", dtype)

    def _store(self, pointer: _Pointer, dtype: DType, value: str) -> str:
        root = pointer.root
        at = self._position(pointer, dtype)
        if pointer.operand is None:
            return f"{root}[{at}] = {value}"
        if dtype.bits == 64:
            return "; ".join(self._write(root, f"({at}) * 2 + {n}", f"{value}.{half}") for n, half in enumerate("xy"))
        if dtype.bits == 32:
            return self._write(root, at, f"bitcast<u32>({value})")
        # Other threads write the rest of the word, so only the bits of this element that differ are flipped.
        self.atomic.add(root)
        index, shift = _in_word(at, dtype)
        changed = f"(({self._read(root, index)} >> {shift}) ^ bitcast<u32>({value})) & {(1 << dtype.bits) - 1}u"
        return f"atomicXor(&{root}[{index}], ({changed}) << {shift})"

    def _atomic(self, kind: str, pointer: _Pointer, values: list[str]) -> str:
        self.atomic.add(pointer.root)
        operands = [f"&{pointer.root}[{self._position(pointer, I32)}]", *(f"bitcast<u32>({v})" for v in values)]
        if kind == "compare":
            return f"atomicCompareExchangeWeak({', '.join(operands)}).exchanged"
        return f"bitcast<i32>(atomic{'Exchange' if kind == 'swap' else kind.title()}({', '.join(operands)}))"


def _in_word(position: str, dtype: DType) -> tuple[str, str]:
    """The word that holds a narrow element, and its shift there."""
    per_word = 4 // dtype.bytes
    return f"({position}) >> {per_word // 2}u", f"(u32(({position}) & {per_word - 1}) * {dtype.bits}u)"
