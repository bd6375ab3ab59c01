"""Every part of a scalar expression has the type that its operands give it."""

from planish.base.dtypes import BOOL, I64
from planish.ir import scalars
from planish.ir.scalars import Scalar
from planish.ir.verify.common import expect


def expect_well_typed(part: Scalar, subject: object) -> None:
    """Looks at this part alone. `subject` is what the error names."""
    kind = f"'{part.function}'" if isinstance(part, scalars.Apply) else type(part).__name__
    expect(_is_well_typed(part), subject, f"has a {kind} of the wrong type")


def _is_well_typed(part: Scalar) -> bool:
    if isinstance(part, scalars.Apply):
        return _fits_its_function(part)
    if isinstance(part, scalars.Load):
        return part.dtype is part.tensor.type.dtype and len(part.sizes) == part.tensor.type.rank
    if isinstance(part, scalars.Checked):
        return part.args[0].dtype is I64
    return all(argument.dtype is part.dtype for argument in part.args)


def _fits_its_function(part: scalars.Apply) -> bool:
    types = [argument.dtype for argument in part.args]
    if part.function == "cast":
        return len(types) == 1
    if part.function == "bitcast":
        return [dtype.bits for dtype in types] == [part.dtype.bits]
    if part.function == "after":
        return types[1:] == [part.dtype]
    if part.function == "select":
        return types == [BOOL, part.dtype, part.dtype]
    if part.function in scalars.PREDICATES:
        return part.dtype is BOOL and len(set(types)) == 1
    return set(types) == {part.dtype}
