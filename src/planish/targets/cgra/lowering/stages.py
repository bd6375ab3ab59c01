"""Turns stages of the loop IR into tasks, so that a fused graph from any front end maps as MLIR does."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from planish.base.dtypes import I64
from planish.base.errors import UnsupportedError
from planish.codegen.axes import flatten_stage, simplify
from planish.ir import loops, scalars
from planish.ir.graph import SEED
from planish.ir.imperative.routines import Assign, Buffer, For, If, Read, Routine, Statement, Write
from planish.ir.imperative.tasks import Task
from planish.ir.loops import Stage
from planish.ir.scalars import Load, Scalar, index_value, literal
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, Index, TensorType, axis
from planish.operators.primitives import expressions
from planish.operators.primitives.expressions import TRUE, compute
from planish.operators.primitives.reductions import identity_of
from planish.symbolic import (
    FloorDiv,
    Min,
    Mod,
    Opaque,
    Size,
    Symbol,
    linear_in,
    proves_nonnegative,
    recombine,
    terms_of,
)

Addressing = Callable[[Index], Size]


class StageReader:
    """`homes` places some tensors in given buffers. Sums into a tensor of `accumulated` add to what is there."""

    def __init__(self, names: set[str]) -> None:
        self.names = names
        self.homes: dict[Tensor, tuple[Buffer, Addressing]] = {}
        self.accumulated: set[Tensor] = set()
        self.seed: Buffer | None = None
        self.variable = expressions.Variables()
        self.statements: list[Statement] = []
        self.known: dict[Any, Scalar] = {}

    def allocate(self, name: str, type: TensorType, initial: Any = None) -> Buffer:
        while name in self.names:
            name += "_"
        self.names.add(name)
        return Buffer(name, type.dtype, type.shape, initial)  # type: ignore[arg-type]

    def buffer(self, tensor: Tensor) -> Buffer:
        if tensor not in self.homes:
            self.homes[tensor] = self.allocate(tensor.name, tensor.type, tensor.constant), tensor.offset
        return self.homes[tensor][0]

    def offset(self, tensor: Tensor, index: Index) -> Size:
        self.buffer(tensor)  # gives it a home, if it has none
        _, addressing = self.homes[tensor]
        return recombine(addressing(index))

    def tasks(self, stage: Stage) -> list[Task]:
        if isinstance(stage.core, loops.Contraction):
            return self._contraction(stage, stage.core)
        flat = flatten_stage(stage, self.offset)
        if isinstance(flat.core, loops.Reduction | None):
            flat = simplify(flat)
        with self.block() as body:
            self._stage(flat)
        return [Task(stage.target.name, tuple(body), stage.origins)]

    def _contraction(self, stage: Stage, core: loops.Contraction) -> list[Task]:
        """An operand that is no plain matrix is copied into one first, and an epilogue runs afterwards."""
        tasks: list[Task] = []
        summed = core.as_reduction()

        def is_plain(tensor: Tensor, index: Index, axes: tuple[Axis, ...]) -> bool:
            return all(linear_in(self.offset(tensor, index), a) for a in axes)

        def temporary(role: str, axes: tuple[Axis, ...]) -> Load:
            type = TensorType(core.dtype, tuple(a.extent for a in axes))
            return scalars.load(Tensor(f"{stage.target.name}.{role}", type), axes)

        factors = []
        for role, factor in zip(("left", "right"), summed.term.args):
            axes = tuple(a for a in stage.axes + summed.axes if a in factor.symbols)
            if not (isinstance(factor, Load) and not factor.lookups and is_plain(factor.tensor, factor.sizes, axes)):
                copy = temporary(role, axes)
                tasks += self.tasks(Stage(copy.tensor, axes, axes, factor, None, stage.origins))
                factor = copy
            factors.append(scalars.load(factor.tensor, [self.offset(factor.tensor, factor.sizes)]))
        result = scalars.result(core.dtype)
        is_direct = stage.body is result and is_plain(stage.target, stage.index, stage.axes)
        total = scalars.load(stage.target, stage.index) if is_direct else temporary("sum", stage.axes)
        buffer = self.buffer(total.tensor)
        with self.block() as body, self.loops(stage.axes):
            place = self.size(self.offset(total.tensor, total.sizes))
            if total.tensor not in self.accumulated:
                self.statements.append(Write(buffer, place, literal(0, core.dtype)))
            with self.loops(summed.axes):
                term = compute("mul", *map(self.scalar, factors))
                self.statements.append(Write(buffer, place, compute("add", self.read(buffer, place), term)))
        tasks.append(Task(f"{stage.target.name}.product", tuple(body), stage.origins, is_named_product=True))
        if not is_direct:
            epilogue = scalars.replace_parts(stage.body, {result: total})
            if stage.target in self.accumulated:
                epilogue = scalars.apply("add", scalars.load(stage.target, stage.index), epilogue)
            tasks += self.tasks(replace(stage, core=None, body=epilogue))
        return tasks

    def _stage(self, stage: Stage) -> None:
        core = stage.core
        along = [core.along] if isinstance(core, loops.Scan) else []
        with self.loops(tuple(a for a in stage.axes if a not in along)):
            if isinstance(core, loops.Reduction | loops.Scan):
                total = self.assign(None, literal(identity_of(core.combine, core.dtype), core.dtype))
                self.known[scalars.result(core.dtype)] = total
                with self.loops(core.axes if isinstance(core, loops.Reduction) else (core.along,)):
                    self.assign(total, compute(core.combine, total, self.scalar(core.term)))
                    if along:
                        return self._store(stage)
            elif isinstance(core, loops.Ranking):
                self.known[scalars.result(I64)] = self._ranking(core)
            elif not isinstance(core, loops.Scatter | Routine | None):
                raise UnsupportedError(f"a CGRA cannot run a {type(core).__name__.lower()}")
            self._store(stage)
        if isinstance(core, loops.Scatter):
            with self.loops(core.axes):
                buffer = self.buffer(stage.target)
                value = self.scalar(core.update)
                place = self.size(core.place.sizes[0])
                if core.combine:
                    value = compute(core.combine, self.read(buffer, place), value)
                self.statements.append(Write(buffer, place, value))
        elif isinstance(core, Routine):
            raise UnsupportedError("a CGRA takes MLIR as tasks, not through the graph")

    def _store(self, stage: Stage) -> None:
        value = self.scalar(stage.body)
        self.statements.append(Write(self.buffer(stage.target), self.size(stage.index[0]), value))

    def _ranking(self, core: loops.Ranking) -> Scalar:
        """The candidate that has as many before it as the wanted place."""
        found = self.assign(None, index_value(0))
        rival = axis("rival", core.candidates.extent)
        with self.loops((core.candidates,)):
            key = self.scalar(core.key)
            position = self.size(core.candidates)
            before = self.assign(None, index_value(0))
            with self.loops((rival,)):
                other = self.scalar(core.key.substitute({core.candidates: rival}))
                tie = compute("and", compute("eq", other, key), compute("lt", self.size(rival), position))
                precedes = compute("or", compute("lt", other, key), tie)
                self.assign(before, compute("add", before, expressions.cast(precedes, I64)))
            self.assign(found, compute("select", compute("eq", before, self.size(core.along)), position, found))
        return found

    @contextmanager
    def block(self) -> Iterator[list[Statement]]:
        outer = (self.statements, self.known)
        self.statements = []
        self.known = dict(self.known)
        yield self.statements
        self.statements, self.known = outer

    @contextmanager
    def loops(self, axes: tuple[Axis, ...]) -> Iterator[None]:
        with ExitStack() as stack:
            for each in axes:
                stack.enter_context(self._loop(each))
            yield

    @contextmanager
    def _loop(self, each: Axis) -> Iterator[None]:
        with self.block() as body:
            counter = self.known[each] = self.variable(each.name)
            yield
        if each.extent != 0:
            self.statements.append(For(counter, index_value(each.extent), tuple(body)))

    def assign(self, variable: Scalar | None, value: Scalar) -> Scalar:
        variable = variable or self.variable("v", value.dtype)
        self.statements.append(Assign((variable,), (value,)))
        return variable

    def read(self, buffer: Buffer, offset: Scalar) -> Scalar:
        variable = self.variable("x", buffer.dtype)
        self.statements.append(Read(variable, buffer, offset))
        return variable

    def size(self, size: Size) -> Scalar:
        total = index_value(0)
        for atoms, coefficient in terms_of(size):
            term = index_value(coefficient)
            for atom in atoms:
                term = compute("mul", self._atom(atom), term)
            total = compute("add", total, term)
        return total

    def _atom(self, atom: Any) -> Scalar:
        if atom is SEED:
            self.seed = self.seed or self.allocate("seed", TensorType(I64, ()))
            return self.read(self.seed, index_value(0))
        if isinstance(atom, Symbol):
            return self.known[atom]
        if isinstance(atom, Opaque):
            return self.scalar(scalars.lookup_of(atom))
        left = self.size(atom.left)
        right = self.size(atom.right)
        if not isinstance(atom, FloorDiv | Mod):
            return compute("min" if isinstance(atom, Min) else "max", left, right)
        if proves_nonnegative(atom.left):
            return compute("div" if isinstance(atom, FloorDiv) else "rem", left, right)
        if isinstance(atom, FloorDiv):
            return expressions.floor_divide(left, right)
        return expressions.modulo(left, right)

    def scalar(self, e: Scalar) -> Scalar:
        if e not in self.known:
            self.known[e] = self._scalar(e)
        return self.known[e]

    def _scalar(self, e: Scalar) -> Scalar:
        if isinstance(e, scalars.Literal):
            return e
        if isinstance(e, scalars.IndexValue):
            return self.size(e.sizes[0])
        if isinstance(e, Load):
            offset = self.size(e.sizes[0])
            return self.read(self.buffer(e.tensor), offset)
        if isinstance(e, scalars.Guard):
            condition = TRUE
            found = self.variable("v", e.dtype)
            for size in e.sizes:
                condition = compute("and", condition, compute("le", 0, self.size(size)))
            sides = []
            for side in e.args:
                with self.block() as body:
                    self.assign(found, self.scalar(side))
                sides.append(tuple(body))
            self.statements.append(If(condition, *sides))
            return found
        operands = [self.scalar(x) for x in e.args]
        if isinstance(e, scalars.Checked):
            (given,) = operands
            index = compute("select", compute("lt", given, 0), compute("add", given, self.size(e.sizes[0])), given)
            # The array checks only the bounds of buffers, so the index is tried on one as long as its axis.
            self.statements.append(Write(self.allocate("axis", TensorType(TRUE.dtype, e.sizes)), index, TRUE))
            return index
        assert isinstance(e, scalars.Apply), f"{e} has no value here"
        if e.function in ("cast", "bitcast"):
            return getattr(expressions, e.function)(operands[0], e.dtype)
        return operands[1] if e.function == "after" else compute(e.function, *operands)
