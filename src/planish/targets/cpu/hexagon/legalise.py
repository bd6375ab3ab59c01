"""Rewrites a function of the kernel IR so that each of its vectors is one HVX register.

LLVM's back end ends the process on many other vectors. What HVX cannot do, such as a gather, goes lane by lane.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from planish.base.dtypes import BOOL, F16, F32, I32, DType
from planish.codegen.builder import Variable
from planish.codegen.functions import apply_function
from planish.ir.kernel import POINTER, Block, Conditional, Function, Instruction, Loop, Reg
from planish.targets.cpu.hexagon import conversions, hvx
from planish.targets.cpu.hexagon.exact import EXACT_OPS, exactly, feeding_steps
from planish.targets.cpu.hexagon.functions import FUNCTION_PREFIX, INTEGER_FUNCTIONS
from planish.targets.cpu.hexagon.hvx import LANES
from planish.targets.cpu.hexagon.maths import QFloatMaths
from planish.targets.cpu.hexagon.qfloat import FloatBuilder, IeeeBuilder, QFloatBuilder
from planish.targets.cpu.hexagon.scalars import Alignments, emit_scalar
from planish.targets.cpu.hexagon.vectors import Vector, Vectors, is_narrow, is_wide, word_type

_EFFECTS = frozenset({"store", "set", "call", "atomic", "break", "return"})
_BITWISE = frozenset({"and", "or", "xor"})
_KEEPS_LOW_BITS = _BITWISE | {"add", "sub", "mul", "neg"}
_NO_ARITHMETIC = frozenset({"load", "store", "get", "set", "variable", "splat", "shuffle", "extract", "select"})
_NO_ARITHMETIC |= {"bitcast", "cast", "neg", "abs"}


@dataclass(frozen=True)
class _Pointers:
    """For a gather or a scatter."""

    base: "Reg | _Pointers"
    index: Reg | Vector
    element: DType


@dataclass(frozen=True)
class _Cell:
    """A variable that holds a vector."""

    registers: Sequence[Variable] = ()
    holds_qfloats: bool = False
    array: Reg | None = None


def instructions_of(block: Block) -> list[Instruction]:
    found: list[Instruction] = []
    for statement in block.statements:
        if isinstance(statement, Instruction):
            found.append(statement)
        else:
            for body in [statement.body] if isinstance(statement, Loop) else statement.bodies:
                found += instructions_of(body)
    return found


def computes_with_floats(function: Function) -> bool:
    """Whether it does arithmetic on vectors of f32."""
    working = (i for i in instructions_of(function.body) if i.op not in _NO_ARITHMETIC)
    return any(x.dtype is F32 and x.lanes > 1 for i in working for x in i.operands)


def _needed(block: Block, found: set[Reg]) -> set[Reg]:
    """Adds the registers that some effect depends on."""
    for statement in reversed(block.statements):
        if isinstance(statement, Loop):
            _needed(statement.body, found).update([] if statement.count is None else [statement.count])
        elif isinstance(statement, Conditional):
            for body in statement.bodies:
                _needed(body, found)
            found.add(statement.condition)
        elif statement.op in _EFFECTS or statement.result in found:
            found.update(statement.operands)
    return found


def _sums(instructions: Sequence[Instruction]) -> set[Reg]:
    """The variables that are only ever set to 0 or to a sum."""
    sums = {i.result for i in instructions if i.op in ("add", "fma")}
    assignments = [i.operands for i in instructions if i.op == "set"]
    others = {cell for cell, value in assignments if value not in sums and value.constant != 0}
    return {cell for cell, _ in assignments if cell.dtype is F32 and cell not in others}


def legalise(b: FloatBuilder, function: Function, callees: Mapping[str, str], alignment: int = 1) -> Function:
    """Builds the function again with `b`, which has its parameters. Its pointers have this alignment.

    `callees` renames the functions that compute with floats. From a `QFloatBuilder`, each of those returns whether it
    met a special value.
    """
    legaliser = _Legaliser(b, function, callees)
    legaliser.alignments.known |= {x: alignment for x in function.parameters if x.dtype is POINTER}
    legaliser.block(function.body)
    if legaliser.special is not None:
        legaliser.finish()
    return b.finished()


class _Legaliser:
    def __init__(self, b: FloatBuilder, function: Function, callees: Mapping[str, str]) -> None:
        self.b = b
        self.vectors = Vectors(b)
        self.callees = callees
        self.alignments = Alignments()
        self.needed = _needed(function.body, set())
        self.scalars = dict(zip(function.parameters, b.parameters))
        self.values: dict[Reg, Vector] = {}
        self.pointers: dict[Reg, _Pointers] = {}
        self.cells: dict[Reg, _Cell] = {}
        self.roots: dict[Reg, Reg] = {}
        """The pointer that each address was derived from."""
        self.stored_by_vectors: set[tuple[Reg, DType]] = set()
        self.products: dict[Reg, tuple[Vector, Vector]] = {}
        """Of words and halfwords, which one instruction adds to a sum."""
        self.quick = b if isinstance(b, QFloatBuilder) else None
        instructions = instructions_of(function.body) if self.quick else []
        self.exact = feeding_steps(instructions)
        self.sums = _sums(instructions) - self.exact
        self.special = b.variable(0, I32) if self.quick else None

    def finish(self) -> None:
        assert self.quick is not None and self.special is not None
        self.b.finish(self.special.get() | self.b.cast(self.quick.meets_special(), I32))

    def scalar(self, x: Reg) -> Reg:
        return self.scalars[x] if x.constant is None else self.b.constant(x.constant, x.dtype)

    def vector(self, x: Reg) -> Vector:
        if x.lanes == 1:
            return self.vectors.splat(self.scalar(x), LANES)
        if x not in self.values:
            self.values[x] = self.vectors.constant(x)
        return self.values[x]

    def leaving(self, x: Reg) -> Vector:
        """A vector for any use but a sum. A qf32 that is too great for an f32 shows only here."""
        found = self.vector(x)
        for word in found.words:
            if self.quick and word in self.quick.qfloats:
                self.quick.watch(word)
        return found

    # Statements

    def block(self, block: Block) -> None:
        b = self.b
        for statement in block.statements:
            if isinstance(statement, Loop):
                count = None if statement.count is None else self.scalar(statement.count)
                with b.repeat(count, statement.counter.dtype) as self.scalars[statement.counter]:
                    self.block(statement.body)
            elif isinstance(statement, Conditional):
                with b.when(self.scalar(statement.condition), rare=statement.rare) as branch:
                    self.block(statement.bodies[0])
                for body in statement.bodies[1:]:
                    with b.otherwise(branch):
                        self.block(body)
            elif statement.op in _EFFECTS or statement.result in self.needed:
                self.instruction(statement)

    def instruction(self, i: Instruction) -> None:
        result = i.result
        if all(x is None or x.lanes == 1 for x in (*i.operands, result)):
            self.scalar_instruction(i)
            return
        found = getattr(self, f"_{i.op}", self._arithmetic)(i, *i.operands)
        if result is not None and isinstance(found, Vector):
            self.values[result] = found
        elif result is not None and isinstance(found, Reg):
            self.scalars[result] = found

    def scalar_instruction(self, i: Instruction) -> None:
        b = self.b
        operands = [self.scalar(x) for x in i.operands]
        result = i.result
        if i.op == "call" and i.callee in self.callees:
            special = b.call(self.callees[i.callee], *operands, returns=I32 if self.special else None)
            if self.special:
                self.special.set(self.special.get() | special)
        elif i.op == "return" and self.special:
            b.finish(0)  # a check has failed
        elif i.op == "store":
            self.scalar_store(i, *operands)
        elif result is None:
            b.effect(i.op, *operands, **i.attributes())  # type: ignore[arg-type]
        elif i.op == "variable":
            self.scalars[result] = b.declare(result.dtype).cell
        elif i.op == "array":
            self.scalars[result] = b.array(BOOL, i.length)
        elif i.op in ("load", "get", "call", "table"):
            attributes = i.attributes()
            self.scalars[result] = b.effect(i.op, *operands, result=(result.dtype, 1), **attributes)  # type: ignore[arg-type]
        else:
            self.scalars[result] = emit_scalar(b, i, result.dtype, *operands)
        if result is not None:
            self.alignments.learn(i)
            if i.op == "address":
                self.roots[result] = self.roots.get(i.operands[0], i.operands[0])

    def _memory(self, pointer: Reg, value: Reg) -> tuple[Reg, DType]:
        return self.roots.get(pointer, pointer), value.dtype

    def scalar_store(self, i: Instruction, pointer: Reg, value: Reg) -> None:
        """LLVM may put it in one packet with an earlier store of a vector, which would then overwrite it."""
        self.b.effect("store", pointer, value, fence=self._memory(*i.operands) in self.stored_by_vectors)

    # Variables and memory

    def _variable(self, i: Instruction) -> None:
        cell = i.result
        assert cell is not None
        if is_wide(cell.dtype):
            self.cells[cell] = _Cell(array=self.b.array(cell.dtype, cell.lanes))
            return
        holds_qfloats = cell in self.sums
        dtype = I32 if cell.dtype is BOOL or holds_qfloats else word_type(cell.dtype)
        self.cells[cell] = _Cell([self.b.declare(dtype, LANES) for _ in range(0, cell.lanes, LANES)], holds_qfloats)

    def _get(self, i: Instruction, variable: Reg) -> Vector:
        cell = self.cells[variable]
        if cell.array is not None:
            return self.vectors.load(cell.array, 1, variable.dtype, variable.lanes, None)
        words = [register.get() for register in cell.registers]
        if self.quick and cell.holds_qfloats:
            words = [self.quick.from_qfloat(word) for word in words]
        return Vector(
            variable.dtype, variable.lanes, [x.differs(0) for x in words] if variable.dtype is BOOL else words
        )

    def _set(self, i: Instruction, variable: Reg, value: Reg) -> None:
        cell = self.cells[variable]
        if cell.array is not None:
            self.vectors.store(cell.array, 1, self.vector(value), None)
        elif self.quick and cell.holds_qfloats:
            for register, word in zip(cell.registers, self.vector(value).words):
                register.set(self.quick.qfloats[word] if value.constant is None else 0)
        else:
            for register, word in zip(cell.registers, self.vectors.integers(self.leaving(value))):
                register.set(word)

    def _address(self, i: Instruction, base: Reg, index: Reg) -> None:
        assert i.result is not None and i.element is not None
        start = self.scalar(base) if base.lanes == 1 else self.pointers[base]
        self.pointers[i.result] = _Pointers(
            start, self.scalar(index) if index.lanes == 1 else self.vector(index), i.element
        )

    def _lane_pointer(self, pointers: Reg | _Pointers) -> Callable[[Reg], Reg]:
        if isinstance(pointers, Reg):
            return lambda lane: pointers
        base = self._lane_pointer(pointers.base)
        index = pointers.index
        offset = (lambda lane: index) if isinstance(index, Reg) else self.vectors.reader(index)
        return lambda lane: self.b.address(base(lane), offset(lane), pointers.element)

    def _progression(self, pointers: _Pointers) -> tuple[Reg | None, int]:
        """The first pointer and the elements from each to the next, if that is constant."""
        index = pointers.index
        if isinstance(pointers.base, Reg) and isinstance(index, Vector) and index.first is not None:
            return self.b.address(pointers.base, index.first, pointers.element), index.step
        return None, 0

    def _load(self, i: Instruction, pointer: Reg, *masks: Reg) -> Vector:
        assert i.result is not None
        dtype = i.result.dtype
        mask = self.vector(masks[0]) if masks else None
        if pointer.lanes == 1:
            alignment = i.number or self.alignments.of(pointer)
            return self.vectors.load(self.scalar(pointer), alignment, dtype, i.result.lanes, mask)
        pointers = self.pointers[pointer]
        first, stride = self._progression(pointers)
        if first is not None and (strided := self.vectors.load_strided(first, stride, dtype, pointer.lanes, mask)):
            return strided
        place = self._lane_pointer(pointers)
        found = self.vectors.by_lanes(
            dtype, pointer.lanes, lambda n: self.b.load(place(n), 0, dtype, changing=True), mask
        )
        return replace(found, wanted=mask.words if mask else ())

    def _store(self, i: Instruction, pointer: Reg, value: Reg, *masks: Reg) -> None:
        mask = self.vector(masks[0]) if masks else None
        if pointer.lanes == 1:
            if not is_wide(value.dtype):
                self.stored_by_vectors.add(self._memory(pointer, value))
            self.vectors.store(self.scalar(pointer), i.number or self.alignments.of(pointer), self.leaving(value), mask)
            return
        first, stride = self._progression(self.pointers[pointer])
        if first is not None and is_narrow(value.dtype) and stride * value.dtype.bytes == 4:
            self.vectors.store_in_words(first, self.vector(value), mask)
            return
        place = self._lane_pointer(self.pointers[pointer])
        read = self.vectors.reader(self.leaving(value))
        self.vectors.each_lane(value.lanes, lambda lane: self.b.store(place(lane), 0, read(lane)), mask)

    # Moves

    def _splat(self, i: Instruction, x: Reg) -> Vector:
        assert i.result is not None
        return self.vectors.splat(self.scalar(x), i.result.lanes)

    def _extract(self, i: Instruction, x: Reg, lane: Reg) -> Reg:
        return self.vectors.reader(self.leaving(x))(self.b.cast(self.scalar(lane), I32))

    def _shuffle(self, i: Instruction, x: Reg, y: Reg) -> Vector:
        return self.vectors.shuffle(self.leaving(x), self.leaving(y), i.order)

    def _any(self, i: Instruction, mask: Reg) -> Reg:
        return self.vectors.any(self.vector(mask))

    def _by_lanes(self, i: Instruction) -> Vector:
        assert i.result is not None
        dtype = i.result.dtype
        readers = [self.vectors.reader(self.leaving(x)) for x in i.operands]
        return self.vectors.by_lanes(
            dtype, i.result.lanes, lambda lane: emit_scalar(self.b, i, dtype, *(read(lane) for read in readers))
        )

    def _bitcast(self, i: Instruction, x: Reg) -> Vector:
        assert i.result is not None
        dtype = i.result.dtype
        value = self.leaving(x)
        if is_wide(dtype):
            return self._by_lanes(i)
        if is_narrow(dtype) and dtype.bits == x.dtype.bits:
            return Vector(dtype, x.lanes, value.words, is_extended=False, packed=value.packed, wanted=value.wanted)
        found = self.vectors.from_packed(self.vectors.packed(value), dtype, i.result.lanes)
        return replace(found, wanted=value.wanted if dtype.bits == x.dtype.bits else ())

    def _select(self, i: Instruction, condition: Reg, x: Reg, y: Reg) -> Vector:
        b = self.b
        if is_wide(x.dtype):
            return self._by_lanes(i)
        sides = [self.vectors.integers(self.leaving(side)) for side in (x, y)]
        conditions = self.vector(condition).words if condition.lanes > 1 else [self.scalar(condition)] * len(sides[0])
        words = [b.select(*operands) for operands in zip(conditions, *sides)]
        if self.quick:
            self.quick.finite.update(word for word, *both in zip(words, *sides) if self.quick.finite >= set(both))
        return Vector(x.dtype, x.lanes, [word.differs(0) for word in words] if x.dtype is BOOL else words)

    # Arithmetic

    def _cast(self, i: Instruction, x: Reg) -> Vector:
        assert i.result is not None
        dtype = i.result.dtype
        if is_wide(dtype) or is_wide(x.dtype):
            return self._by_lanes(i)
        value = self.leaving(x)
        if is_narrow(dtype) and dtype.is_integer and x.dtype.is_integer and dtype.bits == x.dtype.bits:
            return self._bitcast(i, x)
        words = [self._converted(word, x.dtype, dtype) for word in self.vectors.integers(value)]
        is_short = x.dtype.is_integer and x.dtype.lowest >= -(2**15) and x.dtype.highest < 2**15
        if self.quick and dtype is F32 and not x.dtype.is_float:
            self.quick.finite.update(words)
        fits = is_short and dtype is I32
        return Vector(dtype, x.lanes, words, is_extended=dtype.is_half, fits_halfword=fits, wanted=value.wanted)

    def _converted(self, word: Reg, source: DType, dtype: DType) -> Reg:
        b = self.b
        bits = b.bitcast(word, I32)
        if source is F16:
            bits = conversions.single_of_half(b, bits)
        elif dtype is F16:
            bits = conversions.half_of_single(b, bits)
        elif source is F32:
            bits = conversions.integer_of_float(b, bits)
        elif dtype is F32 and source is BOOL:
            bits = b.select(bits.equals(0), bits, conversions.ONE)
        elif dtype is F32:
            convert = conversions.float_of_integer if source.is_signed else conversions.float_of_magnitude
            bits = convert(b, bits, rounds=source.bits > 16)
        return (bits & 1).differs(0) if dtype is BOOL else b.bitcast(bits, word_type(dtype))

    def _arithmetic(self, i: Instruction, *operands: Reg) -> Vector:
        assert i.result is not None
        dtype = operands[0].dtype
        divides = i.op in ("div", "rem") and dtype.is_integer and not isinstance(operands[1].constant, int)
        if is_wide(dtype) or divides:
            return self._by_lanes(i)
        values = [self.vector(x) for x in operands]
        found = Vector(i.result.dtype, i.result.lanes, wanted=next((x.wanted for x in values if x.wanted), ()))
        if self.quick and i.op in EXACT_OPS and i.result in self.exact:
            return self._of_floats(found, "exact", values, partial(exactly, self.quick, i.op))
        if dtype is F32:
            return self._of_floats(found, i.op, values, partial(self.b.op, i.op))
        if i.op in _BITWISE and all(x.packed for x in values):
            return replace(found, packed=[self.b.op(i.op, x, y) for x, y in zip(values[0].packed, values[1].packed)])
        if dtype is I32 and i.op in ("add", "sub", "mul"):
            found = self._with_progression(found, i.op, *values)
        return replace(found, words=self._of_integers(i, values), is_extended=i.op in ("min", "max", "shr"))

    def _with_progression(self, found: Vector, op: str, x: Vector, y: Vector) -> Vector:
        """Indices with a constant stride then need no register."""
        if x.first is None or y.first is None:
            return found
        step = x.step + y.step if op == "add" else x.step - y.step
        if op == "mul":
            moving, still = (x, y) if x.step else (y, x)
            if moving.step and (still.step or not still.constant):
                return found
            step = moving.step and moving.step * int(still.constant[0])
        return replace(found, first=self.b.op(op, x.first, y.first), step=step)

    def _of_integers(self, i: Instruction, values: list[Vector]) -> list[Reg]:
        assert i.result is not None
        b = self.b
        vectors = self.vectors
        if i.op == "mul" and i.result.dtype is I32 and any(x.fits_halfword and not x.constant for x in values):
            x, y = sorted(values, key=lambda x: x.fits_halfword)
            self.products[i.result] = x, y
            return self._multiply_add([b.constant(0, I32, LANES)] * x.registers, x, y)
        for product, other in zip(i.operands, values[::-1]):
            if i.op == "add" and product in self.products:
                return self._multiply_add(other.words, *self.products[product])
        if i.op in _KEEPS_LOW_BITS:
            columns = [list(x.words) or vectors.words(x) for x in values]
        else:
            columns = [vectors.integers(x) for x in values]
        found = [b.op(i.op, *words) for words in zip(*columns)]
        is_ordering_flags = i.result.dtype is BOOL and found[0].dtype is not BOOL
        return [word.differs(0) for word in found] if is_ordering_flags else found

    def _multiply_add(self, totals: Sequence[Reg], x: Vector, halfwords: Vector) -> list[Reg]:
        return [hvx.instruction(self.b, "vmpyiewh.acc", *words) for words in zip(totals, x.words, halfwords.words)]

    def _of_floats(self, found: Vector, name: str, values: list[Vector], emit: Callable[..., Reg]) -> Vector:
        words = []
        for number, operands in enumerate(zip(*(x.words for x in values))):
            if self.quick:
                self._watch_operands(self.quick, name, operands)
                self.quick.wanted = found.wanted[number] if found.wanted else None
            words.append(emit(*operands))
            if self.quick and name in ("neg", "abs", "min", "max", "round") and self.quick.finite >= set(operands):
                self.quick.finite.add(words[-1])
        return replace(found, words=words)

    @staticmethod
    def _watch_operands(b: QFloatBuilder, name: str, operands: Sequence[Reg]) -> None:
        addends = {"add": 0, "sub": 0, "fma": 2}.get(name, len(operands))
        is_exact = name in ("neg", "abs") or (name == "ne" and operands[0] is operands[1])
        for position, x in enumerate(operands):
            if x in b.qfloats:
                if position < addends:
                    b.watch(x)
            elif not is_exact:
                b.watch(x, allows_infinity=name in ("min", "max", "eq", "ne", "lt", "le"))

    def _call(self, i: Instruction, *operands: Reg) -> Vector:
        """A scalar function that was left whole, or an instruction on single registers."""
        assert i.result is not None
        b = self.b
        found = Vector(i.result.dtype, i.result.lanes)
        if not i.callee.startswith(FUNCTION_PREFIX):
            given = [self.scalar(x) if x.lanes == 1 else self.vector(x).words[0] for x in operands]
            return replace(found, words=[b.pure("call", found.dtype, LANES, *given, callee=i.callee)])
        name = i.callee.removeprefix(FUNCTION_PREFIX)
        values = [self.vector(x) for x in operands]
        found = replace(found, wanted=values[0].wanted)
        if name in INTEGER_FUNCTIONS:
            return replace(found, words=[INTEGER_FUNCTIONS[name](b, *row) for row in zip(*(x.words for x in values))])
        if name in ("watch", "as_finite"):
            if self.quick:
                (self.quick.watch if name == "watch" else self.quick.finite.add)(*values[0].words)
            return values[0]
        if self.quick:
            found = self._of_floats(found, name, values, getattr(QFloatMaths(self.quick), name))
            self.quick.finite.update(found.words)
            return found
        assert isinstance(b, IeeeBuilder)
        return replace(
            found, words=[b.by_lanes(name, lambda b, x: apply_function(b, name, x), [x]) for x in values[0].words]
        )
