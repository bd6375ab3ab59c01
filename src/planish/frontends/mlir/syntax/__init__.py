"""The custom syntax that xDSL lacks. Each op is parsed into the operands and properties of its generic form."""

from planish.frontends.mlir.syntax import taskflow, upstream  # noqa: F401 (they register their ops)
from planish.frontends.mlir.syntax.common import SYNTAX, lenient_op, skip_to

__all__ = ["SYNTAX", "lenient_op", "skip_to"]
