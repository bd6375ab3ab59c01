"""Float arithmetic on registers, in two ways: quickly with HVX's qfloat instructions, or exactly lane by lane."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Unpack

import numpy as np

from planish.base.dtypes import BOOL, F32, I32, DType
from planish.codegen.builder import Builder, Variable
from planish.ir.kernel import Attributes, Block, Function, Instruction, Loop, Reg
from planish.targets.cpu.hexagon import hvx
from planish.targets.cpu.hexagon.conversions import INFINITY, MAGNITUDE, SIGN, whole_float
from planish.targets.cpu.hexagon.hvx import LANES, RegisterBuilder

_NEWTON_STEPS = 3
_SMALLEST = 2 << 23  # as bits: the range in which Newton's corrections are normal numbers
_GREATEST = 227 << 23


def bits_of(value: float) -> int:
    return int(np.float32(value).view(np.int32))


class FloatBuilder(RegisterBuilder):
    """Turns ops on registers of f32 into instructions as they are added. These are the ones that are always exact."""

    def pure(self, op: str, dtype: DType, lanes: int, *operands: Reg, **attributes: Unpack[Attributes]) -> Reg:
        if op == "splat" and dtype is F32:
            return self.bitcast(self.splat(self.bitcast(operands[0], I32), lanes), F32)
        if lanes == 1 or op in ("call", "bitcast", "select", "shuffle") or operands[0].dtype is not F32:
            return super().pure(op, dtype, lanes, *operands, **attributes)
        if op == "neg":
            return self.bitcast(self.bitcast(operands[0], I32) ^ SIGN, F32)
        if op == "abs":
            return self.bitcast(self.magnitude(operands[0]), F32)
        if op in ("floor", "ceil", "trunc", "round"):
            return self.bitcast(whole_float(self, op, self.bitcast(operands[0], I32)), F32)
        if op == "ne" and operands[0] is operands[1]:
            return self.magnitude(operands[0]) > INFINITY
        return self.arithmetic(op, *operands)

    def bitcast(self, value: Reg, dtype: DType) -> Reg:
        if value.dtype is F32 and dtype is I32 and isinstance(value.constant, int | float):
            return self.constant(bits_of(value.constant), I32, value.lanes)
        return super().bitcast(value, dtype)

    def magnitude(self, x: Reg) -> Reg:
        """The bits of the absolute value, which are in the same order as the numbers."""
        return self.bitcast(x, I32) & MAGNITUDE

    def arithmetic(self, op: str, *operands: Reg) -> Reg:
        raise NotImplementedError

    def finished(self) -> Function:
        """The function, with words for floats, so that LLVM adds no float instruction of its own."""
        _forget_floats(self.function.body)
        return self.function


def _forget_floats(block: Block) -> None:
    for statement in block.statements:
        if not isinstance(statement, Instruction):
            for body in [statement.body] if isinstance(statement, Loop) else statement.bodies:
                _forget_floats(body)
            continue
        for register in (statement.result, *statement.operands):
            if register is not None and register.lanes > 1 and register.dtype is F32:
                register.dtype = I32
                if isinstance(register.constant, tuple):
                    register.constant = tuple(map(bits_of, register.constant))
                elif register.constant is not None:
                    register.constant = bits_of(register.constant)


class QFloatBuilder(FloatBuilder):
    """Its arithmetic holds only for finite numbers. `meets_special` says afterwards whether the rest occurred."""

    def __init__(self, name: str, parameters: Sequence[DType], returns: DType | None = None) -> None:
        super().__init__(name, parameters, returns)
        self.qfloats: dict[Reg, Reg] = {}
        """For each result, the qf32 that it was converted from. A sum reads that, and so needs no conversion."""
        self.wanted: Reg | None = None
        """The lanes whose results are used, if not all are."""
        self.finite: set[Reg] = set()
        """Those that need no more watching."""
        self._greatest: Variable | None = None

    def from_qfloat(self, qfloat: Reg) -> Reg:
        single = hvx.instruction(self, "vconv.sf.qf32", qfloat, dtype=F32)
        self.qfloats[single] = qfloat
        return single

    def arithmetic(self, op: str, *operands: Reg) -> Reg:
        x = operands[0]
        y = operands[-1]
        if op == "fma":
            return x * operands[1] + y
        if op == "mul":
            # A product of qf32s keeps no more bits than they have below their leading zeros, so they are normalised.
            return self.from_qfloat(hvx.instruction(self, "vmpy.qf32.sf", x, y))
        if op in ("add", "sub"):
            return self._sum(op, x, y)
        if op in ("min", "max"):
            return hvx.instruction(self, f"v{op}.sf", x, y, dtype=F32)
        if op == "div":
            if isinstance(y.constant, int | float) and _SMALLEST <= bits_of(abs(y.constant)) <= _GREATEST:
                return x * (1 / y.constant)
            return self.reciprocal(y) if x.constant == 1 else x * self.reciprocal(y)
        if op == "sqrt":
            return x * self.reciprocal_root(x, allows_zero=True)
        return self._compare(op, x, y)

    def _sum(self, op: str, x: Reg, y: Reg) -> Reg:
        if op == "add" and x not in self.qfloats:
            x, y = y, x
        if x not in self.qfloats:
            return self.from_qfloat(hvx.instruction(self, f"v{op}.sf", x, y))
        name = f"v{op}.qf32" if y in self.qfloats else f"v{op}.qf32.mix"
        return self.from_qfloat(hvx.instruction(self, name, self.qfloats[x], self.qfloats.get(y, y)))

    def _compare(self, op: str, x: Reg, y: Reg) -> Reg:
        if any(isinstance(side.constant, int | float) and side.constant > 0 for side in (x, y)):
            return self.op(op, self.bitcast(x, I32), self.bitcast(y, I32))
        return self.op(op, self._ordered(x), self._ordered(y))

    def _ordered(self, x: Reg) -> Reg:
        return self.select(self.bitcast(x, I32) < 0, -self.magnitude(x), self.magnitude(x))

    def reciprocal(self, x: Reg) -> Reg:
        """Newton's method, from a guess that is made by negating the exponent."""
        self.refuse((self.magnitude(x) < _SMALLEST) | (self.magnitude(x) > _GREATEST))
        guess = self.bitcast(0x7EF311C7 - self.bitcast(x, I32), F32)
        for _ in range(_NEWTON_STEPS):
            guess = self.fma(self.fma(-x, guess, 1), guess, guess)
        return guess

    def reciprocal_root(self, x: Reg, *, allows_zero: bool = False) -> Reg:
        """The same, from a guess that is made by halving the exponent too."""
        is_outside = self.bitcast(x, I32) < _SMALLEST
        self.refuse(is_outside & self.bitcast(x, I32).differs(0) if allows_zero else is_outside)
        guess = self.bitcast(0x5F375A86 - (self.bitcast(x, I32) >> 1), F32)
        minus_half = self.bitcast((self.bitcast(x, I32) - (1 << 23)) | SIGN, F32)
        minus_half = self.select(is_outside, 0, minus_half)
        for _ in range(_NEWTON_STEPS):
            guess = self.fma(self.fma(minus_half * guess, guess, 0.5), guess, guess)
        return guess

    # Special values

    def _note(self, magnitude: Reg) -> None:
        if self._greatest is None:
            with self.at(self.function.body):
                self._greatest = self.variable(0, I32, LANES)
        self._greatest.set(self.op("max", self._greatest.get(), magnitude))

    def watch(self, x: Reg, *, allows_infinity: bool = False) -> None:
        """Notes if x is not finite."""
        if isinstance(x.constant, int | float) and bits_of(abs(x.constant)) < INFINITY + allows_infinity:
            return
        if x not in self.finite:
            with self.at(x.block):
                # Given a plain `and`, LLVM would mask a scalar first, and spread it over a second register.
                magnitude = hvx.instruction(self, "vand", x, self.constant(MAGNITUDE, I32, LANES))
                self._note(magnitude - 1 if allows_infinity else magnitude)
            if not allows_infinity:
                self.finite.add(x)

    def refuse(self, lanes: Reg) -> None:
        """Notes if some lane is outside the domain of an approximation."""
        lanes = lanes if self.wanted is None else lanes & self.wanted
        with self.at(lanes.block):
            self._note(self.select(lanes, self.constant(INFINITY, I32), 0))

    def meets_special(self) -> Reg:
        if self._greatest is None:
            return self.constant(False, BOOL)
        return greatest_lane(self, self._greatest.get()) >= INFINITY


def greatest_lane(b: Builder, x: Reg) -> Reg:
    for distance in (64, 32, 16, 8, 4):
        x = b.op("max", x, hvx.instruction(b, "vror", x, distance))
    spilled = b.array(I32, LANES)  # the hardware is slow to extract a word
    hvx.store(b, spilled, 0, x)
    return b.load(spilled, 0, I32, changing=True)


class IeeeBuilder(FloatBuilder):
    """Each op is a call of a routine that goes through the lanes with the scalar unit, which follows IEEE 754."""

    def arithmetic(self, op: str, *operands: Reg) -> Reg:
        if op not in ("eq", "ne", "lt", "le"):
            return self.by_lanes(op, lambda b, *scalars: b.op(op, *scalars), operands)
        holds = self.by_lanes(op, lambda b, *scalars: b.cast(b.op(op, *scalars), I32), operands)
        return self.bitcast(holds, I32).differs(0)

    def by_lanes(self, name: str, scalar: Callable[..., Reg], operands: Sequence[Reg]) -> Reg:
        """`scalar` takes a builder and one lane of each operand."""
        name = f"planish_lanes_{name}"
        self.routine(name, partial(hvx.register_function, name, len(operands), partial(_each_lane, scalar)))
        return self.pure("call", F32, LANES, *operands, callee=name)


def _each_lane(scalar: Callable[..., Reg], b: RegisterBuilder, *operands: Reg) -> Reg:
    arrays = [b.array(I32, LANES) for _ in operands]
    for array, operand in zip(arrays, operands):
        hvx.store(b, array, 0, operand)
    with b.repeat(LANES) as lane:
        b.store(arrays[0], lane, scalar(b, *(b.load(array, lane, F32, changing=True) for array in arrays)))
    return hvx.load(b, arrays[0])
