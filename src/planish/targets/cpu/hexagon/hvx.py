"""HVX's instructions on single registers of 32 words, and how kernel IR that uses only those is rendered."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from planish.base.dtypes import BOOL, F32, F64, I32, U8, DType
from planish.codegen.builder import Builder, Variable
from planish.codegen.llvm import Module, name_of, type_of, typed
from planish.ir.kernel import POINTER, Function, Instruction, Loop, Reg

BYTES = 128
LANES = 32
REPLACEABLE = "_checked"
"""Ends the names of the functions that the emulator defines in its own way."""


def intrinsic(name: str) -> str:
    return f"llvm.hexagon.V6.{name}.128B"


def instruction(b: Builder, name: str, *operands: Reg | int, dtype: DType = I32, lanes: int = LANES) -> Reg:
    """An instruction by LLVM's name for it. A number is a scalar operand, and a result of 64 lanes is a pair."""
    registers = [x if isinstance(x, Reg) else b.constant(x, I32) for x in operands]
    return b.pure("call", dtype, lanes, *registers, callee=intrinsic(name))


def halves(b: Builder, pair: Reg) -> list[Reg]:
    return [instruction(b, "lo", pair), instruction(b, "hi", pair)]


def multiply_q31(b: Builder, x: Reg, y: Reg) -> Reg:
    """(x * y + 2^30) >> 31, saturated."""
    return instruction(b, "vmpyowh.rnd.sacc", instruction(b, "vmpyewuh", x, y), x, y)


def multiply_wide(b: Builder, x: Reg, y: Reg) -> list[Reg]:
    """The low and the high words of x * y."""
    partial = instruction(b, "vmpyewuh.64", x, y, lanes=2 * LANES)
    return halves(b, instruction(b, "vmpyowh.64.acc", partial, x, y, lanes=2 * LANES))


def leading_zeros(b: Builder, x: Reg) -> Reg:
    if x.lanes > 1:
        return instruction(b, "vcl0w", x)
    return b.pure("call", I32, 1, x, callee="llvm.hexagon.S2.cl0")


def load(b: Builder, pointer: Reg, offset: int = 0, dtype: DType = I32, *, is_aligned: bool = True) -> Reg:
    """A register from `offset` bytes on. One that is not aligned takes a whole packet's memory slots."""
    address = displaced(b, pointer, offset)
    return b.effect("load", address, result=(dtype, LANES), number=BYTES if is_aligned else 1)


def store(b: Builder, pointer: Reg, offset: int, value: Reg, *, is_aligned: bool = True) -> None:
    b.effect("store", displaced(b, pointer, offset), value, number=BYTES if is_aligned else 1)


def store_bytes(b: Builder, pointer: Reg, value: Reg, enabled: Reg, alignment: int, size: int) -> None:
    """Writes those of the first `size` bytes of `value` where `enabled` is not 0. Such a store must be aligned."""
    pieces = [enabled]
    if alignment < BYTES:
        address = b.cast(pointer, I32)
        value = instruction(b, "vlalignb", value, value, address)
        pointer = b.pure("call", POINTER, 1, pointer, b.constant(-BYTES, I32), callee="llvm.ptrmask.p0.i32")
        zero = b.constant(0, I32, LANES)
        pieces = [instruction(b, "vlalignb", enabled, zero, address)]
        if size > alignment:
            pieces.append(instruction(b, "vlalignb", zero, enabled, address))
    for number, piece in enumerate(pieces):
        predicate = instruction(b, "vandvrt", piece, -1, dtype=BOOL, lanes=BYTES)
        b.effect("store", displaced(b, pointer, number * BYTES), b.bitcast(value, U8), predicate, number=BYTES)


def displaced(b: Builder, pointer: Reg, offset: int) -> Reg:
    return b.address(pointer, b.constant(offset, I32), U8) if offset else pointer


def widened(b: Builder, registers: Sequence[Reg], dtype: DType) -> list[Reg]:
    """The elements of these registers, each extended to a word."""
    sign = "" if dtype.is_signed else "u"
    steps = {1: [f"vunpack{sign}b", f"vunpack{sign}h"], 2: [f"vunpack{sign}h"], 4: []}[dtype.bytes]
    found = list(registers)
    for name in steps:
        found = [half for x in found for half in halves(b, instruction(b, name, x, lanes=2 * LANES))]
    return found


def narrowed(b: Builder, words: Sequence[Reg], size: int) -> list[Reg]:
    """The low `size` bytes of each word, side by side."""
    found = list(words)
    for name in {1: ["vpackeh", "vpackeb"], 2: ["vpackeh"], 4: []}[size]:
        found += found[-1:] * (len(found) % 2)
        found = [instruction(b, name, high, low) for low, high in zip(found[::2], found[1::2])]
    return found


class RegisterBuilder(Builder):
    """Builds a function whose vectors are single registers, and whose counters have 32 bits."""

    def declare(self, dtype: DType, lanes: int = 1) -> Variable:
        """A variable with no value yet."""
        cell = self._register(dtype, lanes, self.function.body)
        self.function.body.statements.insert(0, Instruction("variable", cell, ()))
        return Variable(self, cell)

    @contextmanager
    def repeat(self, count: Reg | int | None, dtype: DType = I32) -> Iterator[Reg]:
        """A loop, which gives its counter. With no count, it runs until a break."""
        limit = self.constant(count, dtype) if isinstance(count, int) else count
        with self._scope(is_loop=True) as body:
            counter = self._register(dtype, 1, body)
            yield counter
        self._scopes[-1].block.statements.append(Loop(counter, limit, body))


def register_function(name: str, operands: int, body: Callable[..., Reg]) -> Function:
    """A function from registers to a register, which touches no other memory. `body` takes a builder and those."""
    b = RegisterBuilder(name, [I32] * operands, I32)
    for parameter in b.parameters:
        parameter.lanes = LANES
    b.effect("return", body(b, *b.parameters))
    return b.function


class HvxModule(Module):
    """A load or a store has its alignment as its `number`. A store with a `fence` is alone in its packet."""

    def define(self, function: Function) -> None:
        header = len(self.lines)
        super().define(function)
        if function.name.startswith(("planish_kernel_", "planish_tile_")):  # nothing that they read is written
            self.lines[header] = self.lines[header].replace("ptr %", "ptr noalias %")
        if function.name.endswith(REPLACEABLE):
            self.lines[header] = self.lines[header].replace("define", "define weak")
        if any(parameter.lanes > 1 for parameter in function.parameters):
            self.lines[header] = self.lines[header].replace("define i32", f"define <{LANES} x i32>")

    def _function(self, i: Instruction) -> str:
        """All symbols end up in one object, so none needs a table of addresses."""
        self.declarations[i.callee] = f"declare dso_local void @{i.callee}()"
        return super()._function(i)

    def _call(self, i: Instruction, *operands: Reg) -> str:
        """A call that gives a register has no effect, so LLVM may drop it."""
        gives_register = i.result is not None and i.result.lanes > 1
        return super()._call(i, *operands) + " nounwind willreturn memory(none)" * gives_register

    def _chosen(self, condition: str, x: Reg, y: Reg) -> str:
        """Of two floats, in integers. LLVM would make `sfmin` or `sfmax` of the choice, and those drop a NaN."""
        word = f"i{x.dtype.bits}"
        first, second = (self.temporary(f"bitcast {typed(side)} to {word}") for side in (x, y))
        chosen = self.temporary(f"select i1 {condition}, {word} {first}, {word} {second}")
        return f"bitcast {word} {chosen} to {type_of(x)}"

    def _select(self, i: Instruction, *operands: Reg) -> str:
        condition, x, y = operands
        return self._chosen(name_of(condition), x, y) if x.dtype in (F32, F64) else super()._select(i, *operands)

    def _arithmetic(self, i: Instruction, x: Reg, *others: Reg) -> str:
        if i.op not in ("min", "max") or not x.dtype.is_float:
            return super()._arithmetic(i, x, *others)
        is_first = self.temporary(f"fcmp {'olt' if i.op == 'min' else 'ogt'} {typed(x)}, {name_of(others[0])}")
        return self._chosen(is_first, x, others[0])

    def _load(self, i: Instruction, pointer: Reg, *masks: Reg) -> str:
        assert i.result is not None
        return f"load {type_of(i.result)}, {typed(pointer)}, align {i.number or i.result.dtype.bytes}"

    def _store(self, i: Instruction, pointer: Reg, value: Reg, *masks: Reg) -> str:
        if masks:
            place = f"ptr align {BYTES} {name_of(pointer)}"
            return self.call("void", f"llvm.masked.store.v{BYTES}i8.p0", typed(value), place, typed(masks[0]))
        return f"store {'volatile ' * i.fence}{typed(value)}, {typed(pointer)}, align {i.number or value.dtype.bytes}"

    def _array(self, i: Instruction) -> str:
        return f"alloca [{i.length + -i.length % BYTES} x i8], align {BYTES if i.length > 8 else 8}"
