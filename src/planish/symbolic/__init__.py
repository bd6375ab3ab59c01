"""One integer algebra for sizes and indices.

A `Size` is an `int` or an interned polynomial over symbols, floor divisions, remainders, minima and maxima.
`a == b` compares normal forms, so it can be false for sizes that are always equal. Order is never guessed:
`proves_*` answers "is it certain?", and `hint` gives a typical value that may only steer speed.
"""

from planish.symbolic.bounds import interval, proves_at_most, proves_nonnegative
from planish.symbolic.caching import forget_arithmetic, remembering
from planish.symbolic.polynomial import (
    Atom,
    Expr,
    FloorDiv,
    Max,
    Min,
    Mod,
    Opaque,
    Size,
    Symbol,
    atoms_of,
    linear_in,
    product,
    sum_of,
    symbols_of,
    terms_of,
)
from planish.symbolic.simplify import (
    broadcast_extent,
    ceil_div,
    clamp,
    floor_div,
    is_equal,
    is_less,
    maximum,
    minimum,
    modulo,
    recombine,
    round_up,
    select,
)
from planish.symbolic.substitution import evaluate, hint, map_atoms, substitute

__all__ = [
    "Atom",
    "Expr",
    "FloorDiv",
    "Max",
    "Min",
    "Mod",
    "Opaque",
    "Size",
    "Symbol",
    "atoms_of",
    "broadcast_extent",
    "ceil_div",
    "clamp",
    "evaluate",
    "floor_div",
    "forget_arithmetic",
    "hint",
    "interval",
    "is_equal",
    "is_less",
    "linear_in",
    "map_atoms",
    "maximum",
    "minimum",
    "modulo",
    "product",
    "proves_at_most",
    "proves_nonnegative",
    "recombine",
    "remembering",
    "round_up",
    "select",
    "substitute",
    "sum_of",
    "symbols_of",
    "terms_of",
]
