"""In a routine every variable is set before it is used, on every path, and every statement is well typed."""

from collections.abc import Set

from planish.base.dtypes import BOOL, I64, DType
from planish.ir import scalars
from planish.ir.imperative.routines import (
    Assign,
    Body,
    For,
    If,
    Read,
    Routine,
    Statement,
    Variable,
    While,
    Write,
    buffers_read,
    buffers_written,
    variables_in,
    variables_set,
)
from planish.ir.scalars import Scalar
from planish.ir.tensors import Tensor
from planish.ir.verify.common import expect
from planish.ir.verify.scalars import expect_well_typed


def verify_statements(body: Body, subject: object) -> None:
    """Verifies statements that start with no variable set. `subject` is what an error names."""
    _Verifier(subject).body(body, frozenset())


def verify_routine(routine: Routine, target: Tensor) -> None:
    """Verifies the core of a stage: its statements, and that it declares the buffers which they touch."""
    verify_statements(routine.body, target)
    written = set(routine.written)
    expect(written.issuperset(buffers_written(routine.body)), target, "writes a buffer that it does not declare")
    readable = written.union(routine.read)
    expect(readable.issuperset(buffers_read(routine.body)), target, "reads a buffer that it does not declare")
    expect(target.type.size == sum(buffer.size for buffer in routine.written), target, "does not fit its buffers")
    given = [source.dtype for source in routine.sources]
    expect(given == [buffer.dtype for buffer in routine.read], target, "has sources that do not fit its buffers")


class _Verifier:
    """Its methods take the variables that are certain to be set before a statement, and give those that it sets."""

    def __init__(self, subject: object) -> None:
        self.subject = subject

    def body(self, body: Body, defined: Set[Scalar]) -> set[Scalar]:
        found = set(defined)
        for statement in body:
            found |= self._statement(statement, found)
        return found

    def _statement(self, statement: Statement, defined: set[Scalar]) -> set[Scalar]:
        match statement:
            case Read(variable, buffer, offset):
                self._uses(offset, I64, defined)
                self._sets(variable, buffer.dtype)
                return {variable}
            case Write(buffer, offset, value):
                self._uses(offset, I64, defined)
                self._uses(value, buffer.dtype, defined)
                return set()
            case Assign(variables, values):
                expect(len(set(variables)) == len(variables) == len(values), self.subject, "has an uneven assignment")
                for variable, value in zip(variables, values):
                    self._uses(value, value.dtype, defined)
                    self._sets(variable, value.dtype)
                return set(variables)
            case For():
                return self._for(statement, defined)
            case While(before, condition, body):
                tested = self.body(before, defined)
                self._uses(condition, BOOL, tested)
                self.body(body, tested)
                return tested
            case If(condition, body, otherwise):
                self._uses(condition, BOOL, defined)
                return self.body(body, defined) & self.body(otherwise, defined)

    def _for(self, loop: For, defined: set[Scalar]) -> set[Scalar]:
        self._uses(loop.count, I64, defined)
        self._sets(loop.counter, I64)
        fixed = [loop.counter, *variables_in(loop.count)]
        expect(variables_set(loop.body).isdisjoint(fixed), self.subject, "changes a loop's counter or its count")
        inside = self.body(loop.body, defined | {loop.counter})
        always_runs = loop.trips is not None and loop.trips > 0
        return inside - {loop.counter} if always_runs else set()

    def _sets(self, variable: Scalar, dtype: DType) -> None:
        expect(isinstance(variable, Variable), self.subject, "assigns to what is not a variable")
        expect(variable.dtype is dtype, self.subject, f"sets the {variable.dtype} variable {variable} to {dtype}")

    def _uses(self, expression: Scalar, dtype: DType, defined: set[Scalar]) -> None:
        expect(expression.dtype is dtype, self.subject, f"has {expression.dtype} where {dtype} is needed")
        for part in scalars.walk(expression):
            if isinstance(part, Variable):
                expect(part in defined, self.subject, f"uses {part} where it may not be set")
            else:
                is_arithmetic = isinstance(part, scalars.Literal | scalars.Apply)
                expect(is_arithmetic, self.subject, f"has a {type(part).__name__} in a statement")
                expect_well_typed(part, self.subject)
