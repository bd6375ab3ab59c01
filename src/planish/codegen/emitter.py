"""The one place where scalar expressions become kernel instructions, for every target and for routines."""

from __future__ import annotations

import copy
from typing import Generic, Self, TypeVar

from planish.codegen.builder import Builder
from planish.codegen.functions import apply_function, convert
from planish.ir import scalars
from planish.ir.kernel import Reg
from planish.ir.scalars import Scalar
from planish.symbolic import Atom, Opaque, Size

AnyBuilder = TypeVar("AnyBuilder", bound=Builder)


class ScalarEmitter(Generic[AnyBuilder]):
    """Call it with an expression to get the register that holds its value. Shared parts are emitted once.

    `known` has the registers of the parts emitted so far. The caller puts results and variables there. Arithmetic is
    all that this class emits by itself: a subclass says how its hardware loads, branches and reports a bad index.
    """

    def __init__(self, b: AnyBuilder, known: dict[Scalar, Reg] | None = None) -> None:
        self.b = b
        self.known = {} if known is None else known

    def __call__(self, expression: Scalar) -> Reg:
        if expression not in self.known:
            self.known[expression] = self.emit(expression)
        return self.known[expression]

    def size(self, size: Size) -> Reg:
        """The register that holds a size or an index."""
        return self.b.size(size, self.emit_atom)

    def for_branch(self) -> Self:
        """An emitter for one side of a condition, whose registers must not be used after it."""
        inner = copy.copy(self)
        inner.known = dict(self.known)
        return inner

    def emit(self, expression: Scalar) -> Reg:
        """The instructions of a part that is not known yet."""
        if isinstance(expression, scalars.Apply):
            return self.emit_apply(expression)
        if isinstance(expression, scalars.Literal):
            return self.b.constant(expression.value.item(), expression.dtype)
        if isinstance(expression, scalars.Load):
            return self.emit_load(expression)
        if isinstance(expression, scalars.IndexValue):
            return self.emit_index(expression.sizes[0])
        if isinstance(expression, scalars.Guard):
            return self.emit_guard(expression)
        assert isinstance(expression, scalars.Checked), f"{expression} has no value here"
        return self.emit_checked(expression)

    def emit_apply(self, expression: scalars.Apply) -> Reg:
        operands = [self(argument) for argument in expression.args]
        if expression.function == "after":
            return operands[1]
        if expression.function == "cast":
            return convert(self.b, operands[0], expression.dtype)
        if expression.function == "bitcast":
            return self.b.bitcast(operands[0], expression.dtype)
        return self.emit_function(expression.function, operands)

    def emit_function(self, name: str, operands: list[Reg]) -> Reg:
        own = self.b.own_functions[name](self.b, *operands) if name in self.b.own_functions else None
        return apply_function(self.b, name, *operands) if own is None else own

    def emit_atom(self, atom: Atom) -> Reg | None:
        """A factor of a size, or None for one that the builder computes."""
        return self(scalars.lookup_of(atom)) if isinstance(atom, Opaque) else None

    def emit_index(self, size: Size) -> Reg:
        """A size as data, which is an i64."""
        return self.size(size)

    def emit_load(self, load: scalars.Load) -> Reg:
        """Its one index is the offset in elements."""
        raise NotImplementedError

    def emit_guard(self, guard: scalars.Guard) -> Reg:
        raise NotImplementedError

    def emit_checked(self, checked: scalars.Checked) -> Reg:
        raise NotImplementedError
