"""PowerShell's meaning of operators and types, on values that are known at compile time."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from planish.base.errors import ModelError
from planish.frontends.powershell.dag import Tensor, holds_tensor, spell
from planish.ir.types import MAX_RANK

MAX_ITEMS = 100_000
MAX_NESTED_ITEMS = 1_000_000
ITEMS_PER_STEP = 50  # so that a loop that only grows an array ends soon too
AUTOMATIC = {"true": True, "false": False, "null": None}
SCALAR_TYPES = {
    **dict.fromkeys(("int", "long", "int16", "int32", "int64", "uint32", "uint64", "byte"), "i64"),
    **dict.fromkeys(("float", "single", "double", "decimal"), "f32"),
    **dict.fromkeys(("bool", "boolean", "switch"), "bool"),
}
_STATIC = {
    "math": {"pi": math.pi, "e": math.e},
    **{name: {"positiveinfinity": math.inf, "negativeinfinity": -math.inf} for name in ("double", "float", "single")},
}


def _round(x: float, digits: int = 0) -> float:
    if not 0 <= digits <= 15:  # as in .NET
        raise ValueError
    return round(x, digits) if digits else round(x)


_MATH: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in ("sqrt", "pow", "exp", "log", "log2", "log10", "sin", "cos", "floor")},
    "ceiling": math.ceil,
    "truncate": math.trunc,
    "abs": abs,
    "min": min,
    "max": max,
    "round": _round,
}
_LOGICAL = {"-and": operator.and_, "-or": operator.or_, "-xor": operator.xor}
_COMPARISONS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_BITWISE = {"-band": operator.and_, "-bor": operator.or_, "-bxor": operator.xor}
MEMBERSHIP = ("-in", "-notin", "-contains", "-notcontains")


class TypedArray(list[Any]):
    """As `[int[]]` makes: it converts what is put into it."""

    element_type: str


class NotConstantError(ModelError):
    """A message and a hint, to which the caller adds the place."""


def number(value: Any) -> int | float:
    if not isinstance(value, int | float):
        if isinstance(value, list):
            hint = "',' and '..' bind tighter than arithmetic: add parentheses"
        elif holds_tensor(value):
            hint = "only constants can stand here"
        else:
            hint = "a number is needed here"
        raise NotConstantError(f"{spell(value)[:60]} is not a constant number", hint)
    return int(value) if isinstance(value, bool) else value


def whole(value: Any) -> int:
    if not abs(number(value)) < 2**63:
        raise NotConstantError(f"{value} is not a whole number", "it must fit in 64 bits")
    return round(value)  # to even, as PowerShell does


def truth(value: Any) -> bool:
    if isinstance(value, list) and len(value) == 1:
        return truth(value[0])
    if isinstance(value, Tensor):
        raise NotConstantError("a condition cannot depend on a tensor", "choose by element with Where $test $a $b")
    return isinstance(value, dict) or bool(value)


def binary(symbol: str, a: Any, b: Any) -> Any:
    """The value of `a symbol b`, for two constants."""
    if symbol in _LOGICAL:
        return _LOGICAL[symbol](truth(a), truth(b))
    if symbol in _COMPARISONS:
        return _compare(symbol, a, b)
    if symbol in MEMBERSHIP:
        items, wanted = (a, b) if symbol.endswith("contains") else (b, a)
        is_member = any(_compare("-eq", item, wanted) for item in (items if isinstance(items, list) else [items]))
        return is_member != symbol.startswith("-not")
    if symbol in _BITWISE:
        return _BITWISE[symbol](whole(a), whole(b))
    if symbol in ("-shl", "-shr"):
        return _shift(symbol, whole(a), whole(b))
    if isinstance(a, str) and symbol == "+":
        return joined([a, text(b)])
    if symbol == "..":
        first = whole(a)
        last = whole(b)
        _check_length(abs(last - first))
        return list(range(first, last + 1) if first <= last else range(first, last - 1, -1))
    if isinstance(a, list) and symbol == "+":
        added = b if isinstance(b, list) else [b]
        _check_length(len(a) + len(added))
        return a + added
    if isinstance(a, list) and symbol == "*" and not holds_tensor(a):
        _check_length(max(len(a), 1) * abs(whole(b)))
        return a * whole(b)
    return _arithmetic(symbol, number(a), number(b))


def _arithmetic(symbol: str, a: int | float, b: int | float) -> int | float:
    if symbol in "/%" and b == 0:
        raise NotConstantError("division by zero", "the right side is 0")
    if symbol == "/":
        return a // b if isinstance(a, int) and isinstance(b, int) and a % b == 0 else a / b
    if symbol == "%":
        return abs(a) % abs(b) * (-1 if a < 0 else 1)
    found = {"+": operator.add, "-": operator.sub, "*": operator.mul}[symbol](a, b)
    return found if abs(found) < 2**63 else float(found)


def _shift(symbol: str, a: int, count: int) -> int:
    """PowerShell wraps at 32 bits or at 64, by a type that constants here do not keep. So only what fits is taken."""
    if 0 <= count < 32 and (symbol == "-shr" or -(2**31) <= a << count < 2**31):
        return a << count if symbol == "-shl" else a >> count
    raise NotConstantError(f"{a} {symbol} {count} does not fit in 32 bits", "use [math]::Pow(2, $n)")


def _compare(symbol: str, a: Any, b: Any) -> bool:
    if (a is None or b is None) and symbol in ("-eq", "-ne"):
        return (a is b) == (symbol == "-eq")
    if isinstance(a, str) and isinstance(b, str):
        return _COMPARISONS[symbol](a.lower(), b.lower())
    return _COMPARISONS[symbol](number(a), truth(b) if isinstance(a, bool) else number(b))


def _check_length(length: int) -> None:
    if length > MAX_ITEMS:
        raise NotConstantError(f"an array may have {MAX_ITEMS} items at most", "pass large constants as weights")


def bounded(value: Any) -> Any:
    """The value, unless it is too large to walk: nested arrays share their parts, so each level may double them."""
    level = [value]
    count = 0
    for _ in range(MAX_RANK + 1):
        arrays = [part for part in level if isinstance(part, list)]
        if not arrays:
            return value
        count += sum(map(len, arrays))
        if count > MAX_NESTED_ITEMS:
            message = f"nested arrays may have {MAX_NESTED_ITEMS} items at most"
            raise NotConstantError(message, "pass large constants as weights")
        level = [part for array in arrays for part in array]
    raise NotConstantError(f"arrays are nested more than {MAX_RANK} deep", "join arrays with +, not with ','")


def convert(type: str, value: Any) -> Any:
    """A constant as a variable of this type holds it. A type says nothing about a tensor."""
    type = type.removeprefix("system.")
    if isinstance(value, Tensor):
        return value
    if type.endswith("[]") or type == "array":
        return None if value is None else _as_array(type.removesuffix("[]"), value)
    if type == "string":
        return value if holds_tensor(value) else text(value)
    if type in SCALAR_TYPES:
        if SCALAR_TYPES[type] == "bool":
            return truth(value)
        value = 0 if value is None else value
        return whole(value) if SCALAR_TYPES[type] == "i64" else float(number(value))
    return value


def _as_array(element_type: str, value: Any) -> list[Any]:
    """An array that has the type already is itself, and not a copy."""
    items = value if isinstance(value, list) else [value]
    if element_type in ("array", "object") or getattr(items, "element_type", None) == element_type:
        return items
    found = TypedArray(convert(element_type, item) for item in items)
    found.element_type = element_type
    return found


def text(value: Any) -> str:
    """A constant as it reads inside double quotes."""
    if isinstance(value, list):
        return joined([text(item) for item in value], " ")
    if isinstance(value, float):
        return f"{value:.15g}".upper().replace("INF", "Infinity").replace("NAN", "NaN")
    if value is not None and not isinstance(value, str | int):
        raise NotConstantError(f"{spell(value)[:60]} has no text at compile time", "only constants can stand here")
    return "" if value is None else str(value)


def joined(parts: list[str], separator: str = "") -> str:
    if sum(map(len, parts)) > MAX_ITEMS:
        raise NotConstantError(f"text may have {MAX_ITEMS} characters at most", "check the loop that builds it")
    return separator.join(parts)


def static_member(type: str, name: str, *, called: bool) -> Any:
    """[type]::name, which is a function if it is `called`, and else a constant."""
    type = type.removeprefix("system.")
    known: Mapping[str, Any] = _STATIC.get(type, {})
    if called:
        known = _MATH if type == "math" else {}
    if name.lower() not in known:
        hint = f"it has {', '.join(known)}" if known else "only [math] can be used, on constants"
        raise NotConstantError(f"[{type}]::{name} is not supported", hint)
    return known[name.lower()]


def call_static(type: str, name: str, arguments: list[Any]) -> Any:
    function = static_member(type, name, called=True)
    numbers = [number(value) for value in arguments]
    try:
        found = function(*numbers)
    except (TypeError, ValueError, ArithmeticError):
        raise NotConstantError(f"[math]::{name} cannot take {spell(numbers)}", "check its arguments") from None
    return found if abs(found) < 2**63 else float(found)
