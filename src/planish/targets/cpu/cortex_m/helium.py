"""Renders the comparisons of float vectors as Helium's own instructions.

Helium's "less than" also holds for a NaN. LLVM 22 overlooks that when it swaps a comparison's operands to use a scalar.
"""

from planish.base.dtypes import F32
from planish.codegen.llvm import Module, name_of, type_of, typed
from planish.ir.kernel import Instruction, Reg

_LANES = 4


def _order(lanes: range | list[int]) -> str:
    return f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"


class HeliumModule(Module):
    def _arithmetic(self, i: Instruction, x: Reg, *others: Reg) -> str:
        if x.dtype is not F32 or x.lanes == 1 or i.op not in ("lt", "le", "min", "max"):
            return super()._arithmetic(i, x, *others)
        (y,) = others
        if i.op in ("lt", "le"):
            return self._compare("gt" if i.op == "lt" else "ge", y, x)
        takes_first = self.temporary(self._compare("gt", *((x, y) if i.op == "max" else (y, x))))
        return f"select <{x.lanes} x i1> {takes_first}, {typed(x)}, {typed(y)}"

    def _compare(self, relation: str, x: Reg, y: Reg) -> str:
        """One register at a time."""

        def register(value: Reg, start: int) -> str:
            lanes = [min(lane, x.lanes - 1) for lane in range(start, start + _LANES)]
            text = f"shufflevector {type_of(value)} {name_of(value)}, {type_of(value)} poison, {_order(lanes)}"
            return f"<4 x float> {self.temporary(text)}"

        name = f"llvm.arm.mve.cmp.{relation}.v4i1.v4f32"
        starts = range(0, x.lanes, _LANES)
        masks = [self.temporary(self.call("<4 x i1>", name, register(x, at), register(y, at))) for at in starts]
        width = _LANES
        while len(masks) > 1:
            kind = f"<{width} x i1>"
            width *= 2
            pairs = zip(masks[::2], [*masks[1::2], "poison"])
            masks = [self.temporary(f"shufflevector {kind} {a}, {kind} {b}, {_order(range(width))}") for a, b in pairs]
        return f"shufflevector <{width} x i1> {masks[0]}, <{width} x i1> poison, {_order(range(x.lanes))}"
