"""A model of HVX's float instructions in its integer ones, since QEMU cannot run them.

It follows v68 to v75. A qf32 has a signed significand in its top 24 bits, which a 1 is implied to follow, and an
exponent in its low 8. It is not kept normalised, and has no infinity or NaN: results saturate.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from planish.base.dtypes import Array
from planish.codegen.builder import Builder
from planish.ir.kernel import Function, Instruction, Reg
from planish.targets.cpu.hexagon import hvx
from planish.targets.cpu.hexagon.conversions import FRACTION, MAGNITUDE, SIGN, clamped, shifted_to_even

_GUARD = 4  # bits below a significand's last. The lowest is set if any beyond it would be
_TWO = 1 << (24 + _GUARD)


@dataclass(frozen=True)
class _Number:
    """significand * 2^(exponent - 150)"""

    significand: Reg
    exponent: Reg


def _magnitude(b: Builder, bits: Reg) -> _Number:
    exponent = b.op("max", (bits >> 23) & 0xFF, 1)
    return _Number((bits & MAGNITUDE) - ((exponent - 1) << 23), exponent)


def _single(b: Builder, bits: Reg) -> _Number:
    x = _magnitude(b, bits)
    return _Number(b.select(bits < 0, -x.significand, x.significand), x.exponent)


def _qfloat(b: Builder, bits: Reg) -> _Number:
    return _Number((bits >> 7) | 1, bits & 0xFF)


def _rounded(b: Builder, exact: Reg, exponent: Reg) -> Reg:
    """The qf32 nearest to a significand with guard bits. Only odd ones exist, but half of an even one may be odd."""
    is_halved = (exact >= _TWO) | (exact < -_TWO) | (exponent < 0)
    rest = exact & ((4 << _GUARD) - 1)
    is_between = (rest > 3 << (_GUARD - 1)) & (rest <= 5 << (_GUARD - 1)) & (exponent < 255)
    exact = b.select(is_halved, (exact >> 1) | (exact & 1), exact)
    # A tie between two odd numbers goes to the one that is 1 more than a multiple of 4.
    nearest = (exact - ((exact >> (_GUARD + 1)) & 1)) >> (_GUARD + 1)
    significand = b.select(is_between & ~is_halved, exact >> (_GUARD + 2), nearest)
    exponent = b.select(is_halved | is_between, exponent + 1, exponent)
    sign = exact >> 31
    found = b.select(exponent > 255, ((sign ^ FRACTION) << 8) | 255, (significand << 8) | exponent)
    return b.select((exponent < 0) | exact.equals(0), sign << 8, found)


def _negated_if(b: Builder, condition: Reg, qfloat: Reg) -> Reg:
    return b.select(condition, qfloat ^ -256, qfloat)


def _sum(b: Builder, x: _Number, y: _Number) -> Reg:
    """The operand with the greater exponent is normalised, but no further than to the other's exponent."""
    is_first = x.exponent > y.exponent
    larger = b.select(is_first, x.significand, y.significand)
    smaller = b.select(is_first, y.significand, x.significand) << _GUARD
    gap = abs(x.exponent - y.exponent)
    up = clamped(b, b.op("min", hvx.leading_zeros(b, abs(larger)) - 8, gap), 0, 24)
    down = b.op("min", gap - up, 31)
    aligned = smaller >> down
    aligned = b.select((aligned << down).equals(smaller), aligned, aligned | 1)
    return _rounded(b, (larger << (up + _GUARD)) + aligned, b.op("max", x.exponent, y.exponent) - up)


def _add_singles(b: Builder, x: Reg, y: Reg) -> Reg:
    """Two negative operands are added as magnitudes."""
    sign = x & y & SIGN
    return _negated_if(b, sign < 0, _sum(b, _single(b, x ^ sign), _single(b, y ^ sign)))


def _multiply_singles(b: Builder, x: Reg, y: Reg) -> Reg:
    left = _magnitude(b, x)
    right = _magnitude(b, y)
    rest, high = hvx.multiply_wide(b, left.significand << 7, right.significand << 6)
    product = _rounded(b, b.select(rest.equals(0), high, high | 1), left.exponent + right.exponent - 127)
    return _negated_if(b, (x ^ y) < 0, product)


def _to_single(b: Builder, bits: Reg) -> Reg:
    """To the nearest, ties to even. What is too great has the exponent of an infinity or a NaN."""
    x = _qfloat(b, bits)
    magnitude = abs(x.significand)
    up = b.op("min", hvx.leading_zeros(b, magnitude) - 7, x.exponent)
    exponent = x.exponent - up
    found = (b.op("min", exponent, 254) << 23) + shifted_to_even(b, magnitude << up, 1)
    return b.select(found < 0, MAGNITUDE, found) | (bits & SIGN)


def _extreme(name: str, b: Builder, x: Reg, y: Reg) -> Reg:
    other = "min" if name == "max" else "max"
    return b.select((x & y) < 0, b.op(other, x, y), b.op(name, x, y))


@dataclass(frozen=True)
class FloatInstruction:
    model: Callable[..., Reg]
    encoding: int
    """With no register and no end of packet."""
    operands: int = 2

    def matches(self, words: Array) -> Array:
        fixed = 0xFFE020E0 if self.operands == 2 else 0xFFFF20E0
        is_duplex = words & 0xC000 == 0
        return (words & fixed == self.encoding) & ~is_duplex


FLOAT_INSTRUCTIONS = {
    "vadd.sf": FloatInstruction(_add_singles, 0x1FA02020),
    "vadd.qf32": FloatInstruction(lambda b, x, y: _sum(b, _qfloat(b, x), _qfloat(b, y)), 0x1FA02000),
    "vadd.qf32.mix": FloatInstruction(lambda b, x, y: _sum(b, _qfloat(b, x), _single(b, y)), 0x1FA02040),
    "vsub.sf": FloatInstruction(lambda b, x, y: _add_singles(b, x, y ^ SIGN), 0x1FA02080),
    "vsub.qf32": FloatInstruction(lambda b, x, y: _sum(b, _qfloat(b, x), _qfloat(b, y ^ -256)), 0x1FA02060),
    "vsub.qf32.mix": FloatInstruction(lambda b, x, y: _sum(b, _qfloat(b, x), _single(b, y ^ SIGN)), 0x1FA020A0),
    "vmpy.qf32.sf": FloatInstruction(_multiply_singles, 0x1FE02020),
    "vconv.sf.qf32": FloatInstruction(_to_single, 0x1E042000, operands=1),
    "vmax.sf": FloatInstruction(partial(_extreme, "max"), 0x1FC02020),
    "vmin.sf": FloatInstruction(partial(_extreme, "min"), 0x1FC02040),
}
"""All that Planish emits, by LLVM's names."""


_BY_INTRINSIC = {hvx.intrinsic(name): name for name in FLOAT_INSTRUCTIONS}


def _model_name(name: str) -> str:
    return f"planish_model_{name.replace('.', '_')}"


def model_functions() -> list[Function]:
    return [hvx.register_function(_model_name(n), row.operands, row.model) for n, row in FLOAT_INSTRUCTIONS.items()]


class ModelledModule(hvx.HvxModule):
    """Calls one of `model_functions` in place of each float instruction."""

    def _call(self, i: Instruction, *operands: Reg) -> str:
        if i.callee in _BY_INTRINSIC:
            i = replace(i, callee=_model_name(_BY_INTRINSIC[i.callee]))
        return super()._call(i, *operands)


def without_floats(code: bytes) -> bytes:
    """Machine code with an integer addition in place of each float instruction, so that its packets can be counted."""
    words = np.frombuffer(code, "<u4").copy()
    is_float = np.any([row.matches(words) for row in FLOAT_INSTRUCTIONS.values()], axis=0)
    words[is_float] = words[is_float] & 0x001FDF1F | 0x1C400000
    return words.tobytes()
