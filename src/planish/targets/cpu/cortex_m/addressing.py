"""Moves the constant part of each address into the load or store that uses it, where it costs nothing.

The builder hoists every address out of the loops that it does not depend on. With so few registers, each would spill.
"""

from dataclasses import replace
from itertools import count

from planish.base.dtypes import I32, U8
from planish.ir.kernel import POINTER, Block, Conditional, Function, Instruction, Loop, Reg

_FIRST_NUMBER = 1 << 25  # beyond those that the builder and narrowing give


def with_displacements(function: Function) -> Function:
    return replace(function, body=_Sinker().block(function.body))


class _Sinker:
    def __init__(self) -> None:
        self.numbers = count(_FIRST_NUMBER)
        self.sums: dict[Reg, tuple[Reg, int]] = {}
        """Offsets and pointers, as another register plus a constant. For a pointer, that counts bytes."""

    def block(self, old: Block) -> Block:
        new = Block(old.depth)
        for statement in old.statements:
            if isinstance(statement, Instruction):
                new.statements += self.instruction(statement)
            elif isinstance(statement, Loop):
                new.statements.append(replace(statement, body=self.block(statement.body)))
            else:
                bodies = [self.block(body) for body in statement.bodies]
                new.statements.append(Conditional(statement.condition, bodies, statement.rare))
        return new

    def parts(self, value: Reg) -> tuple[Reg, int]:
        return self.sums.get(value, (value, 0))

    def register(self, like: Reg, constant: int | None = None) -> Reg:
        dtype = POINTER if constant is None else I32
        return Reg(dtype, 1, next(self.numbers), like.block, like.operate, constant)

    def instruction(self, i: Instruction) -> list[Instruction]:
        if i.op in ("load", "store") and i.operands[0] in self.sums:
            base, distance = self.sums[i.operands[0]]
            near = self.register(base)
            address = Instruction("address", near, (base, self.register(base, distance)), element=U8)
            return [address, replace(i, operands=(near, *i.operands[1:]))]
        if i.result is None or i.result.lanes > 1:
            return [i]
        if i.op == "add" and i.result.dtype is I32 and isinstance(i.operands[1].constant, int):
            rest, constant = self.parts(i.operands[0])
            self.sums[i.result] = rest, constant + i.operands[1].constant
        elif i.op == "address":
            assert i.element is not None
            base, distance = self.parts(i.operands[0])
            offset, constant = self.parts(i.operands[1])
            if isinstance(offset.constant, int):
                self.sums[i.result] = base, distance + (constant + offset.constant) * i.element.bytes
            elif constant or distance:
                moved = self.register(base)
                self.sums[i.result] = moved, distance + constant * i.element.bytes
                return [replace(i, result=moved, operands=(base, offset)), i]
        return [i]
