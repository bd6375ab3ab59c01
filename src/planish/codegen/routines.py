"""Emits a routine statement by statement. Nothing is reordered or fused, so floats round as the source says."""

from contextlib import ExitStack

from planish.base.dtypes import BOOL, I64, U64, DType
from planish.codegen import builder
from planish.codegen.emitter import ScalarEmitter
from planish.codegen.evaluate import Evaluator, Memory
from planish.codegen.functions import convert
from planish.codegen.sequential import open_loops
from planish.ir import scalars
from planish.ir.imperative.routines import (
    Assign,
    Body,
    Buffer,
    For,
    Read,
    Routine,
    Variable,
    While,
    Write,
    expressions_of,
)
from planish.ir.kernel import Reg
from planish.ir.loops import Stage
from planish.ir.scalars import Scalar
from planish.operators.primitives.routines import bits_type, starts_of
from planish.symbolic import substitute


def emit_routine(k: Memory, stage: Stage, core: Routine) -> None:
    """The whole stage, whose indices are flat offsets, for one thread."""
    with ExitStack() as stack:
        at = open_loops(stack, k.b, stage.axes)
        evaluate = Evaluator(k)
        evaluate.store(stage.target, substitute(stage.index[0], at), evaluate(stage.body.substitute(at)))
    _StatementEmitter(k, stage, core).emit(core.body)


class _StatementEmitter:
    def __init__(self, k: Memory, stage: Stage, core: Routine) -> None:
        self.k = k
        self.b = k.b
        self.core = core
        self.target = k.pointer(stage.target)
        self.packed = stage.target.type.dtype
        self.starts = starts_of(core.written)
        self.variables: dict[Scalar, builder.Variable] = {}

    def assign(self, variable: Scalar, value: Reg) -> None:
        if variable in self.variables:
            self.variables[variable].set(value)
        else:
            self.variables[variable] = self.b.variable(value)

    def evaluate(self, *expressions: Scalar) -> list[Reg]:
        """Their values, from the variables as they are now."""
        emitter = ScalarEmitter(self.b)
        for part in scalars.walk(*expressions):  # operands first, since an expression may be too deep to recurse on
            if isinstance(part, Variable):
                emitter.known[part] = self.variables[part].get()
            else:
                emitter(part)
        return [emitter(expression) for expression in expressions]

    def emit(self, body: Body) -> None:
        b = self.b
        for s in body:
            if isinstance(s, While):
                with b.forever():
                    self.emit(s.before)
                    b.leave_if(~self.evaluate(s.condition)[0])
                    self.emit(s.body)
                continue
            values = self.evaluate(*expressions_of(s))
            if isinstance(s, Read):
                self.assign(s.variable, self.read(s.buffer, self.checked(s.buffer, values[0])))
            elif isinstance(s, Write):
                offset = self.checked(s.buffer, values[0]) + self.starts[s.buffer]
                b.store(self.target, offset, self.pack(values[1]))
            elif isinstance(s, Assign):
                for variable, value in zip(s.variables, values):
                    self.assign(variable, value)
            elif isinstance(s, For):
                with b.forever() as counter:
                    b.leave_if(counter >= values[0])
                    self.assign(s.counter, counter)
                    self.emit(s.body)
            else:
                with b.when(values[0]) as statement:
                    self.emit(s.body)
                with b.otherwise(statement):
                    self.emit(s.otherwise)

    def checked(self, buffer: Buffer, offset: Reg) -> Reg:
        with self.b.when(self.b.bitcast(offset, U64) >= buffer.size, rare=True):
            self.k.fail(self.core.range_check, self.b.coerce(offset, I64), buffer.size)
        return offset

    def read(self, buffer: Buffer, offset: Reg) -> Reg:
        if buffer in self.starts:
            stored = self.b.load(self.target, offset + self.starts[buffer], self.packed, changing=True)
            return self.unpack(stored, buffer.dtype)
        n = self.core.read.index(buffer)
        place = self.b.name(offset, 0, max(buffer.size - 1, 0))
        return Evaluator(self.k)(self.core.sources[n].substitute({self.core.places[n]: place}))

    def pack(self, value: Reg) -> Reg:
        if value.dtype not in (self.packed, BOOL):
            value = self.b.bitcast(value, bits_type(value.dtype))
        return self.b.cast(value, self.packed)

    def unpack(self, value: Reg, dtype: DType) -> Reg:
        if dtype in (self.packed, BOOL):
            return convert(self.b, value, dtype)
        return self.b.bitcast(self.b.cast(value, bits_type(dtype)), dtype)
