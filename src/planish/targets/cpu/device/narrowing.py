"""Makes the 64-bit sizes of the kernel IR cheap on a 32-bit processor, and changes no result.

Beside each i64 value goes its low half, which is all that an address needs. Where bounds show that a value fits in 32
bits, its comparisons and divisions use that half too. LLVM then drops the i64 values that nothing reads.
"""

from dataclasses import replace
from itertools import count, product
from typing import Any

from planish.base.dtypes import BOOL, I32, I64, U32, U64, DType
from planish.ir.kernel import Block, Conditional, Function, Instruction, Loop, Reg

Bounds = tuple[int, int]

_LARGEST = (1 << 31) - 1
_FIRST_NUMBER = 1 << 24  # beyond those that a builder gives
_HALVES = {I64: I32, U64: U32}
_MODULAR = {"add", "sub", "mul", "and", "or", "xor", "neg", "splat", "bitcast", "select", "extract", "shuffle"}
"""The low half of the result follows from the low halves of the operands."""
_EXACT = {"div", "rem", "min", "max", "shr", "abs", "eq", "ne", "lt", "le"}


def narrowed(function: Function) -> Function:
    return replace(function, body=_Narrower().block(function.body))


def _fits(bounds: Bounds | None) -> bool:
    return bounds is not None and -_LARGEST <= bounds[0] <= bounds[1] <= _LARGEST


def _arithmetic_bounds(op: str, x: Bounds, y: Bounds) -> Bounds | None:
    if op == "add":
        corners = [x[0] + y[0], x[1] + y[1]]
    elif op == "sub":
        corners = [x[0] - y[1], x[1] - y[0]]
    elif op == "mul":
        corners = [a * b for a, b in product(x, y)]
    elif op in ("min", "max"):
        corners = list(map(min if op == "min" else max, x, y))
    elif op in ("shl", "shr") and y[0] >= 0 and y[1] < 64:
        corners = [a << b if op == "shl" else a >> b for a, b in product(x, y)]
    elif op in ("div", "rem") and x[0] >= 0 and y[0] > 0:
        corners = [x[0] // y[1], x[1] // y[0]] if op == "div" else [0, y[1] - 1]
    elif op == "and" and y[0] >= 0:
        corners = [0, y[1]]
    elif op == "xor" and y[0] >= -1 and y[1] <= 0:  # as in a division that rounds down
        corners = [*x, ~x[0], ~x[1]] if y[0] else [*x]
    else:
        return None
    return min(corners), max(corners)


class _Narrower:
    def __init__(self) -> None:
        self.numbers = count(_FIRST_NUMBER)
        self.halves: dict[Reg, Reg] = {}
        self.known: dict[Reg, Bounds] = {}
        """Only bounds that fit in 32 bits."""
        self.out = Block()

    def block(self, old: Block, counter: tuple[Reg, Reg] | None = None) -> Block:
        outer = self.out
        self.out = new = Block(old.depth)
        if counter:
            new.statements.append(Instruction("cast", counter[0], counter[1:]))
        for statement in old.statements:
            if isinstance(statement, Instruction):
                self.instruction(statement)
            elif isinstance(statement, Loop):
                new.statements.append(self.loop(statement))
            else:
                bodies = [self.block(body) for body in statement.bodies]
                new.statements.append(Conditional(statement.condition, bodies, statement.rare))
        self.out = outer
        return new

    def loop(self, loop: Loop) -> Loop:
        bounds = self.bounds(loop.count) if loop.count is not None else None
        if loop.count is None or bounds is None:
            return Loop(loop.counter, loop.count, self.block(loop.body))
        limit = self.half(loop.count)
        counter = self.halves[loop.counter] = self.register(loop.counter, I32)
        self.known[loop.counter] = 0, max(bounds[1] - 1, 0)
        return Loop(counter, limit, self.block(loop.body, (loop.counter, counter)))

    def register(self, like: Reg, dtype: DType, constant: Any = None) -> Reg:
        return Reg(dtype, like.lanes, next(self.numbers), self.out, like.operate, constant)

    def bounds(self, value: Reg) -> Bounds | None:
        """None unless it is known to fit in 32 bits."""
        found = self.known.get(value)
        if value.constant is not None and value.dtype.is_integer:
            lanes = value.constant if isinstance(value.constant, tuple) else (value.constant,)
            found = min(lanes), max(lanes)
        elif value.dtype is BOOL:
            found = 0, 1
        elif found is None and value.dtype.is_integer and value.dtype.bits < 32:
            found = int(value.dtype.lowest), int(value.dtype.highest)
        return found if found and _fits(found) and (value.dtype.is_signed or found[0] >= 0) else None

    def half(self, value: Reg) -> Reg:
        """The low half of a 64-bit value. Any other stays as it is."""
        if value.dtype not in _HALVES:
            return value
        if value in self.halves:
            return self.halves[value]
        low = self.register(value, _HALVES[value.dtype], value.constant)
        if value.constant is None:
            self.out.statements.append(Instruction("cast", low, (value,)))
        return low

    def result_bounds(self, i: Instruction) -> Bounds | None:
        operands = i.operands[1:] if i.op == "select" else i.operands
        given = [self.bounds(x) for x in operands]
        if i.op == "and" and given[1] and not given[0]:
            given[0] = given[1]  # a mask alone bounds the result
        bounds = [each for each in given if each]
        if not bounds or len(bounds) < len(given):
            return None
        if i.op in ("cast", "bitcast", "splat", "extract"):
            return bounds[0]
        if i.op in ("select", "shuffle"):
            return min(bounds[0][0], bounds[1][0]), max(bounds[0][1], bounds[1][1])
        if i.op == "neg":
            return -bounds[0][1], -bounds[0][0]
        return _arithmetic_bounds(i.op, *bounds) if len(bounds) == 2 else None

    def instruction(self, i: Instruction) -> None:
        result = i.result
        emit = self.out.statements.append
        wide = [x for x in i.operands if x.dtype in _HALVES]
        all_fit = bool(wide) and all(map(self.bounds, wide))
        is_narrowing_cast = i.op == "cast" and result is not None and result.dtype.is_integer and result.dtype.bits < 32
        if i.op == "address" or (i.op in _EXACT and all_fit and result is not None and result.dtype is BOOL):
            emit(replace(i, operands=tuple(map(self.half, i.operands))))
        elif result is None or result.dtype not in _HALVES:
            takes_half = is_narrowing_cast or (
                i.op == "cast" and all_fit and result is not None and result.dtype.is_float
            )
            takes_half = takes_half or (i.op == "cast" and result is not None and result.dtype in (I32, U32))
            emit(replace(i, operands=tuple(map(self.half, i.operands))) if takes_half else i)
        else:
            self.wide_result(i, result, all_fit)

    def wide_result(self, i: Instruction, result: Reg, all_fit: bool) -> None:
        emit = self.out.statements.append
        is_reinterpreted = i.op == "bitcast" and i.operands[0].dtype not in _HALVES
        bounds = None if is_reinterpreted else self.result_bounds(i)
        fits = bounds is not None and _fits(bounds) and (result.dtype.is_signed or bounds[0] >= 0)
        if bounds and fits:
            self.known[result] = bounds
        is_modular = i.op in _MODULAR and not is_reinterpreted
        is_widening = i.op == "cast" and i.operands[0].dtype.is_integer
        operands = i.operands
        is_exact = i.op in _EXACT and all_fit
        if i.op in ("shl", "shr"):
            amount = self.bounds(operands[1])
            is_short = amount is not None and amount[0] >= 0 and amount[1] < 32
            is_modular = is_short and i.op == "shl"
            if fits and i.op == "shr" and all_fit and operands[1].constant == 63:
                operands = operands[0], self.register(operands[1], result.dtype, 31)
            elif not is_short:
                is_exact = False
        if not (is_modular or is_widening or is_exact):
            emit(i)
            return
        low = self.register(result, _HALVES[result.dtype])
        emit(replace(i, result=low, operands=tuple(map(self.half, operands))))
        self.halves[result] = low
        emit(Instruction("cast", result, (low,)) if fits or is_exact else i)
