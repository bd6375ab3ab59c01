"""Python arithmetic on sizes, in a graph or in the conditions that a trace relied on.

Integers and truth values are sizes. A float that depends on a size or on data is an f64 scalar.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

from planish import operators as ops
from planish import symbolic
from planish.base.dtypes import F64, DType
from planish.base.errors import UnsupportedError
from planish.ir.graph import Value
from planish.operators.library.arithmetic import round_to
from planish.symbolic import Expr, Size, is_equal, is_less


def typed(x: Any, dtype: DType) -> Value:
    """A tensor, a size or a number, as a tensor of this type."""
    if isinstance(x, Value):
        return ops.rounding_cast(x, dtype)
    return ops.as_value(x, dtype) if isinstance(x, Expr) else ops.constant(x, dtype)


def _real(function: str, *operands: Any) -> Value:
    return ops.elementwise(function, *(typed(x, F64) for x in operands))


def _either(function: str, on_sizes: Callable[..., Size]) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        if not any(isinstance(x, float | Value) for x in operands):
            return on_sizes(*operands)
        found = _real(function, *operands)
        return found if found.dtype is F64 else ops.read_size(found, at_least_zero=True)

    return apply


def _rounded(function: str) -> Callable[[Any], Size]:
    return lambda x: ops.read_size(_real(function, x)) if isinstance(x, float | Value) else x


def _round(x: Any, digits: int | None = None) -> Any:
    """Python's `round`, which gives a float if it is told the digits."""
    if digits is None:
        return _rounded("round")(x)
    return round_to(typed(x, F64), digits)


def _floor_divide(a: Any, b: Any) -> Any:
    if any(isinstance(x, float | Value) for x in (a, b)):
        return _real("floor", _real("div", a, b))
    if isinstance(b, int) and b < 0:
        a = -a
        b = -b
    ops.require(b - 1, "cannot divide a size by {}", b)
    return a // b


def _power(a: Any, b: Any) -> Any:
    is_whole = isinstance(b, int) and b >= 0 and not isinstance(a, float | Value)
    return math.prod([a] * b) if is_whole else _real("pow", a, b)


_REAL_FUNCTIONS = "sqrt log2 sin cos tan sinh cosh tanh asin acos atan"
_less = _either("lt", is_less)
_at_most = _either("le", lambda a, b: 1 - is_less(b, a))
_subtract = _either("sub", operator.sub)
_multiply = _either("mul", operator.mul)
_least = _either("min", symbolic.minimum)
_most = _either("max", symbolic.maximum)

ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": _either("add", operator.add),
    "sub": _subtract,
    "mul": _multiply,
    "neg": _either("neg", operator.neg),
    "pos": lambda a: a,
    "abs": _either("abs", lambda a: symbolic.maximum(a, -a)),
    "floordiv": _floor_divide,
    "mod": lambda a, b: _subtract(a, _multiply(_floor_divide(a, b), b)),
    "truediv": lambda a, b: _real("div", a, b),
    "pow": _power,
    **{name: partial(_real, name) for name in _REAL_FUNCTIONS.split()},
    "eq": _either("eq", is_equal),
    "ne": _either("ne", lambda a, b: 1 - is_equal(a, b)),
    "lt": _less,
    "le": _at_most,
    "gt": lambda a, b: _less(b, a),
    "ge": lambda a, b: _at_most(b, a),
    "not": lambda a: 1 - a,
    "and": _least,
    "or": _most,
    "min": lambda *many: reduce(_least, many),
    "max": lambda *many: reduce(_most, many),
    "sum": lambda *many: sum(many[0] if isinstance(many[0], list | tuple) else many),
    "ite": symbolic.select,
    "float": lambda a: typed(a, F64),
    "int": _rounded("trunc"),
    **{name: _rounded(name) for name in ("floor", "ceil", "trunc")},
    "round": _round,
    "is_integer": lambda a: ops.read_size(_real("eq", a, _real("floor", a)), at_least_zero=True),
    "lshift": lambda a, b: a * 2 ** ops.static_size(b, "a shift"),
    "rshift": lambda a, b: a // 2 ** ops.static_size(b, "a shift"),
}


def arithmetic_named(name: str) -> Callable[..., Any] | None:
    """For `operator.and_`, `math.floor`, `torch.sym_max` and their like."""
    return ARITHMETIC.get(name.strip("_").removeprefix("sym_"))


_SYNTAX = {"Mult": "mul", "Div": "truediv", "USub": "neg", "NotEq": "ne", "LtE": "le", "GtE": "ge"}


def evaluate(text: str, names: Mapping[str, Any]) -> Size:
    """A size, or 1 or 0 for a condition such as `L['x'].size()[1] % 2 == 0`. The text is parsed, and never run."""

    def operate(symbol: ast.AST, *operands: Any) -> Any:
        name = type(symbol).__name__
        return ARITHMETIC[_SYNTAX.get(name, name.lower())](*operands)

    def visit(part: ast.AST) -> Any:
        match part:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return names[name]
            case ast.Subscript(whole, key):
                return visit(whole)[visit(key)]
            case ast.Call(ast.Attribute(tensor, "size"), []):
                return visit(tensor).shape
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), operands) if function := arithmetic_named(name):
                return function(*map(visit, operands))
            case ast.UnaryOp(symbol, operand):
                return operate(symbol, visit(operand))
            case ast.BinOp(left, symbol, right):
                return operate(symbol, visit(left), visit(right))
            case ast.BoolOp(symbol, operands):
                return reduce(lambda a, b: operate(symbol, a, b), map(visit, operands))
            case ast.Compare(first, symbols, others):
                terms = [visit(term) for term in (first, *others)]
                return reduce(_least, map(operate, symbols, terms, terms[1:]))
        raise KeyError(part)

    try:
        return visit(ast.parse(text, mode="eval").body)
    except (SyntaxError, LookupError, TypeError, AttributeError):
        raise UnsupportedError(f"cannot work out what the trace relied on: {text}") from None
