"""The kernel IR's arithmetic as WGSL expressions. WGSL has only 32-bit numbers, and promises nothing about NaN."""

import math
from collections.abc import Sequence

import numpy as np

from planish.base.dtypes import BOOL, F16, F32, I64, U32, U64, DType
from planish.ir.kernel import Reg

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^"}
_COMPARE = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}


def type_of(dtype: DType) -> str:
    if dtype in (BOOL, F32):
        return dtype.name
    if dtype.bits == 64:
        return "vec2<u32>"
    return "i32" if dtype.is_signed else "u32"


def text(value: Reg) -> str:
    dtype = value.dtype
    number = value.constant
    if number is None:
        return f"v{value.number}"
    if dtype is BOOL:
        return "true" if number else "false"
    if dtype.is_float:
        with np.errstate(over="ignore"):
            rounded = np.array(number).astype(dtype.numpy)
        bits = int(rounded.view(f"u{dtype.bytes}"))
        if dtype is not F32:
            return f"{bits:#x}u"
        if bits == 0 or 1e-37 < abs(rounded) < 1e38:
            return f"({rounded[()]}f)" if rounded < 0 else f"{rounded[()]}f"
        return f"bitcast<f32>({bits:#x}u ^ zero())"  # browsers refuse a constant that is not finite
    bits = int(number) % (1 << dtype.bits)
    if dtype.bits == 64:
        return f"vec2({bits & 0xFFFFFFFF}u, {bits >> 32}u)"
    if not dtype.is_signed:
        return f"{bits}u"
    is_negative = bits >> (dtype.bits - 1)
    return f"i32({bits - (1 << dtype.bits)})" if is_negative else f"{bits}i"


def hidden(value: Reg) -> str:
    """The value, in a form that the shader compiler cannot fold."""
    code = text(value)
    kind = type_of(value.dtype)
    forms = {
        "bool": code,
        "f32": f"opaque({code})",
        "i32": f"({code} ^ i32(zero()))",
        "u32": f"({code} ^ zero())",
        "vec2<u32>": f"({code} ^ vec2(zero()))",
    }
    return forms[kind]


def wrapped(code: str, dtype: DType) -> str:
    """Cuts a 32-bit result to a narrower integer."""
    spare = 32 - dtype.bits
    if spare <= 0 or dtype is BOOL:
        return code
    return f"((({code}) << {spare}u) >> {spare}u)" if dtype.is_signed else f"(({code}) & {(1 << dtype.bits) - 1}u)"


def expression(op: str, dtype: DType, operands: Sequence[Reg]) -> str:
    """An arithmetic instruction whose result has this type."""
    codes = [*map(text, operands)]
    if all(operand.constant is not None for operand in operands):  # a constant expression may not overflow
        codes[-1] = hidden(operands[-1])
    if op == "select":
        return f"select({codes[2]}, {codes[1]}, {codes[0]})"
    source = operands[0].dtype
    if op == "cast":
        return _cast(codes[0], source, dtype)
    if op == "bitcast":
        return codes[0] if dtype.bits == 64 else wrapped(f"bitcast<{type_of(dtype)}>({codes[0]})", dtype)
    if source is F32:
        return _on_floats(op, operands, codes)
    if source is BOOL:
        return _on_bools(op, *codes)
    return _on_pairs(op, source, *codes) if source.bits == 64 else _on_words(op, source, *codes)


def _on_floats(op: str, operands: Sequence[Reg], codes: list[str]) -> str:
    if op in ("eq", "lt", "le"):
        return _ordered(_COMPARE[op], operands, codes)
    if op == "ne":
        return f"!({_ordered('==', operands, codes)})"
    if op in ("min", "max"):
        takes_first = _ordered("<" if op == "min" else ">", operands, codes)
        return f"select({codes[1]}, {codes[0]}, {takes_first})"
    if op in ("add", "sub", "mul", "div"):
        for n, x in enumerate(operands):
            if _invites_folding(op, operands, n):
                codes[n] = hidden(x)
        return f"{codes[0]} {_INFIX[op]} {codes[1]}"
    if op == "neg":
        return f"bitcast<f32>(bitcast<u32>({codes[0]}) ^ 0x80000000u)"
    if op == "fma":  # where a device has no such instruction, WGSL's fma may be far slower than this
        return f"{codes[0]} * {codes[1]} + {codes[2]}"
    return f"{op}({', '.join(codes)})"


def _ordered(relation: str, operands: Sequence[Reg], codes: list[str]) -> str:
    """A comparison of floats that is false if either is NaN."""
    uncertain = [code for x, code in zip(operands, codes) if x.constant is None or math.isnan(x.constant)]
    tests = [f"is_number({code})" for code in dict.fromkeys(uncertain)]
    is_test_for_nan = relation == "==" and operands[0] is operands[1] and tests
    if not is_test_for_nan:
        tests.append(f"({codes[0]} {relation} {codes[1]})")
    return " & ".join(tests)


def _invites_folding(op: str, operands: Sequence[Reg], position: int) -> bool:
    """Whether a driver that sees this operand may simplify as if floats were real numbers."""
    x = operands[position]
    if x.constant == 0:  # x * 0 would lose a NaN
        return True
    if op == "sub":  # so would x - y, wherever the driver finds that y is x
        return position == 0
    if op == "add":  # x - c + c would not round
        return x.constant is not None
    if op == "div" and position == 1:  # x / x would be 1, and x / c an inexact product
        return x is operands[0] or (x.constant is not None and math.frexp(x.constant)[0] != 0.5)
    return False


def _on_bools(op: str, a: str, b: str) -> str:
    symbols = {"and": "&", "min": "&", "or": "|", "max": "|", "xor": "!=", "ne": "!=", "eq": "=="}
    if op in symbols:
        return f"{a} {symbols[op]} {b}"
    return f"!{a} & {b}" if op == "lt" else f"!{a} | {b}"


def _on_words(op: str, dtype: DType, a: str, b: str = "") -> str:
    if op in _COMPARE:
        return f"({a} {_COMPARE[op]} {b})"
    if op in ("min", "max"):
        return f"{op}({a}, {b})"
    if op in ("shl", "shr"):
        return wrapped(f"{a} {'<<' if op == 'shl' else '>>'} u32({b})", dtype)
    if op in ("neg", "abs"):
        return wrapped(f"{type_of(dtype)}() - {a}" if op == "neg" else f"abs({a})", dtype)
    if op == "rem":  # some drivers give % the sign of the divisor
        return f"{a} - {a} / {b} * {b}"
    return wrapped(f"{a} {_INFIX[op]} {b}", dtype)


def _on_pairs(op: str, dtype: DType, a: str, b: str = "") -> str:
    if op in ("and", "or", "xor"):
        return f"{a} {_INFIX[op]} {b}"
    forms = {
        "eq": f"all({a} == {b})",
        "ne": f"any({a} != {b})",
        "le": f"!lt_{dtype}({b}, {a})",
        "min": f"select({b}, {a}, lt_{dtype}({a}, {b}))",
        "max": f"select({a}, {b}, lt_{dtype}({a}, {b}))",
        "rem": f"sub64({a}, mul64(div_{dtype}({a}, {b}), {b}))",
    }
    function = f"{op}_{dtype}" if op in ("lt", "shr", "div") else f"{op}64"
    return forms.get(op, f"{function}({a}, {b})" if b else f"{function}({a})")


def _cast(code: str, source: DType, dtype: DType) -> str:
    if F16 in (source, dtype) or (source in (U32, I64, U64) and dtype is F32):
        return f"{dtype}_of_{source}({code})"
    if dtype.bits == 64:
        if source is F32 or source.bits == 64:
            return f"integer_of_f32({code})" if source is F32 else code
        return f"bitcast<vec2<u32>>(vec2({code}, {code} >> 31u))" if source.is_signed else f"vec2(u32({code}), 0u)"
    low_word = f"{code}.x" if source.bits == 64 else code
    converted = f"{type_of(dtype)}({low_word})"
    return converted if dtype is F32 else wrapped(converted, dtype)
