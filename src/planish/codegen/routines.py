"""Emits a routine statement by statement. Nothing is reordered or fused, so floats round as the source says."""

from contextlib import ExitStack

from planish.base.dtypes import BOOL, I64, U64, DType
from planish.codegen import builder
from planish.codegen.emitter import ScalarEmitter
from planish.codegen.evaluate import Evaluator, Memory, lane_axis
from planish.codegen.functions import convert
from planish.codegen.sequential import open_loops
from planish.ir import scalars
from planish.ir.imperative.nests import Loops, linear, strided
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
    buffers_written,
    expressions_of,
    variables_in,
)
from planish.ir.imperative.tasks import Strided
from planish.ir.kernel import Reg
from planish.ir.loops import Stage
from planish.ir.scalars import Scalar
from planish.operators.primitives.routines import bits_type, starts_of
from planish.symbolic import substitute

_UNROLLING = 4  # vectors in one step of a loop


def emit_routine(k: Memory, stage: Stage, core: Routine, lanes: int = 1) -> None:
    """The whole stage, whose indices are flat offsets, for one thread. Independent iterations share vectors."""
    with ExitStack() as stack:
        at = open_loops(stack, k.b, stage.axes)
        evaluate = Evaluator(k)
        evaluate.store(stage.target, substitute(stage.index[0], at), evaluate(stage.body.substitute(at)))
    _StatementEmitter(k, stage, core, lanes).emit(core.body)


class _StatementEmitter:
    def __init__(self, k: Memory, stage: Stage, core: Routine, lanes: int) -> None:
        self.k = k
        self.lanes = lanes
        self.b = k.b
        self.core = core
        self.target = k.pointer(stage.target)
        self.packed = stage.target.type.dtype
        self.starts = starts_of(core.written)
        self.variables: dict[Scalar, builder.Variable] = {}
        self.loops: Loops = {}
        """The enclosing loops whose extents are fixed."""

    def assign(self, variable: Scalar, value: Reg) -> None:
        if variable in self.variables:
            self.variables[variable].set(value)
        else:
            self.variables[variable] = self.b.variable(value)

    def evaluate(self, *expressions: Scalar, known: dict[Scalar, Reg] | None = None) -> list[Reg]:
        """Their values, from the variables as they are now, or as they are `known` to be."""
        emitter = ScalarEmitter(self.b, dict(known or {}))
        for part in scalars.walk(*expressions):  # operands first, since an expression may be too deep to recurse on
            if isinstance(part, Variable) and part not in emitter.known:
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
                self.assign(s.variable, self.read(s.buffer, self.checked(s, values[0])))
            elif isinstance(s, Write):
                offset = self.checked(s, values[0]) + self.starts[s.buffer]
                b.store(self.target, offset, self.pack(values[1]))
            elif isinstance(s, Assign):
                for variable, value in zip(s.variables, values):
                    self.assign(variable, value)
            elif isinstance(s, For):
                self.loop(s, values[0])
            else:
                with b.when(values[0]) as statement:
                    self.emit(s.body)
                with b.otherwise(statement):
                    self.emit(s.otherwise)

    def loop(self, s: For, count: Reg) -> None:
        b = self.b
        outer = self.loops
        done = 0
        if s.trips:
            self.loops = outer | {s.counter: s.trips}
            for lanes in (self.lanes * _UNROLLING, self.lanes) if self.suits_vectors(s) else ():
                steps = (s.trips - done) // lanes
                if steps:
                    with b.forever() as step:
                        b.leave_if(step >= steps)
                        self.assign(s.counter, step * lanes + done)
                        self.emit_vectors(s, lanes)
                done += steps * lanes
        if not done or done != s.trips:
            with b.forever() as step:
                b.leave_if(step + done >= count)
                self.assign(s.counter, step + done)
                self.emit(s.body)
        self.loops = outer

    def suits_vectors(self, loop: For) -> bool:
        """Whether it only loads and stores within bounds, and each iteration writes elements that no other touches."""
        rows: dict[Buffer, Strided] = {}
        for s in loop.body:
            if not isinstance(s, Read | Write) or not (view := strided(s.buffer, s.offset, self.loops)):
                return False
            if isinstance(s, Write) and loop.counter in variables_in(s.value):
                return False
            if s.buffer in self.starts:
                is_plain = s.buffer.dtype is self.packed and view.strides[-1] in (0, 1)
                is_written = s.buffer in buffers_written(loop.body)
                if not is_plain or (is_written and (view.strides[-1] == 0 or rows.setdefault(s.buffer, view) != view)):
                    return False
        return self.lanes > 1 and not self.packed.is_half

    def emit_vectors(self, loop: For, lanes: int) -> None:
        """So many iterations at once, from the one that the counter holds."""
        b = self.b
        loaded: dict[Scalar, Reg] = {}
        for s in loop.body:
            assert isinstance(s, Read | Write)
            (first,) = self.evaluate(s.offset)
            stride = linear(s.offset)[0].get(loop.counter, 0)
            if isinstance(s, Write):
                (value,) = self.evaluate(s.value, known=loaded)
                b.store(self.target, first + self.starts[s.buffer], b.splat(value, lanes))
            elif stride == 0:
                loaded[s.variable] = self.read(s.buffer, first)
            elif s.buffer in self.starts:
                offset = first + self.starts[s.buffer]
                loaded[s.variable] = b.load(self.target, offset, self.packed, lanes, changing=True)
            else:
                n = self.core.read.index(s.buffer)
                places = b.name(first, 0, s.buffer.size - 1) + stride * lane_axis(lanes)
                element = self.core.sources[n].substitute({self.core.places[n]: places})
                loaded[s.variable] = Evaluator(self.k, lanes)(element)

    def checked(self, access: Read | Write, offset: Reg) -> Reg:
        buffer = access.buffer
        if strided(buffer, access.offset, self.loops):
            return offset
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
