"""The error for an operation that Planish lacks. It lists all the others too, so that one round of edits will do."""

import re
from bisect import bisect_left

from planish.base.errors import UnsupportedError, suggestion
from planish.frontends.mlir.arithmetic import CASTS, FUNCTIONS
from planish.frontends.mlir.emitter import HANDLERS
from planish.frontends.mlir.module import Module

_DECLARATIONS = ("builtin.module", "func.func", "memref.global", "ml_program.global")
_READ_DIRECTLY = ("func.call", "cf.assert", "arith.cmpi", "arith.cmpf")
TERMINATORS = ("yield", "return", "condition", "reduce")
# Unknown syntax cannot be parsed, so the ops are found by their look: a dotted name that starts a statement.
_STATEMENT = re.compile(
    r'^[ \t]*+(?:%[-\w$.:%, \t]++=[ \t]*+)?"?(?P<name>[A-Za-z_]\w*+(?:\.[\w$]++)++)"?(?![ \t]*+[=,}:])', re.MULTILINE
)


def unsupported(module: Module, name: str, position: int | None) -> UnsupportedError:
    """For the op of this name at this place in the text."""
    supported = {*HANDLERS, *FUNCTIONS, *CASTS, *_DECLARATIONS, *_READ_DIRECTLY}
    others: dict[str, int] = {}
    for match in _STATEMENT.finditer(module.text):
        other = match["name"]
        is_ignored = other.startswith("transform.") or other.rpartition(".")[2] in TERMINATORS
        if other != name and other not in supported and not is_ignored:
            others.setdefault(other, bisect_left(module.line_ends, match.start()) + 1)
    same_dialect = [known for known in sorted(supported) if known.split(".")[0] == name.split(".")[0]]
    hint = suggestion(name, same_dialect)
    message = module.locate(position, f"the operation {name} is not supported{hint if hint.endswith('?') else ''}")
    if others:
        message += "\nNor are these: " + ", ".join(f"{other} (line {line})" for other, line in others.items())
    return UnsupportedError(message)
