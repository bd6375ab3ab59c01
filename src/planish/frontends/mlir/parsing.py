"""Parses and verifies MLIR with xDSL."""

import re
from typing import Any

from xdsl.context import Context
from xdsl.dialects import affine, arith, builtin, func, linalg, math, memref, scf, tensor
from xdsl.ir import Operation
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError

from planish.base.errors import ModelError, PlanishError, UnsupportedError, suggestion
from planish.base.text import decode_text
from planish.frontends.mlir.module import Module
from planish.frontends.mlir.syntax import SYNTAX

_DIALECTS = (
    builtin.Builtin,
    func.Func,
    arith.Arith,
    math.Math,
    memref.MemRef,
    linalg.Linalg,
    affine.Affine,
    scf.Scf,
    tensor.Tensor,
)
_COMMENT_OR_STRING = re.compile(r'//.*|"(?:[^"\\\n\v\f]|\\["nt\\]|\\[0-9A-Fa-f]{2})*+(?P<end>"?)')


class _Parser(Parser):
    def __init__(self, module: Module) -> None:
        context = Context()
        for dialect in _DIALECTS:
            context.load_dialect(dialect)
        super().__init__(context, module.text, module.name)
        self.module = module

    def parse_operation(self) -> Operation:
        start = self.pos
        op = super().parse_operation()
        self.module.positions[op] = start
        return op

    def _get_op_by_name(self, name: str) -> type[Operation]:
        known = SYNTAX.get(name) or self.ctx.get_optional_op(name, dialect_stack=self._parser_state.dialect_stack)
        if known is None:
            position = self.module.text.rfind(name, 0, self.pos)
            close = suggestion(name, [*SYNTAX, *(op.name for op in self.ctx.loaded_ops)])
            raise UnsupportedError(self.module.locate(position, f"the operation {name} is not supported{close}"))
        return known

    def _register_ssa_definition(self, name: str, values: Any, span: Any) -> None:
        super()._register_ssa_definition(name, values, span)
        self.module.names.update(dict.fromkeys(values, name))


def _decode(data: bytes | str, name: str) -> str:
    if isinstance(data, bytes):
        if data.startswith(b"ML\xefR"):
            raise UnsupportedError(f"{name} is MLIR bytecode: print it as text with mlir-opt")
        data = decode_text(data, name)
    return data.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")


def reason_for(error: Exception) -> str:
    """What an exception that was not raised on purpose says about the file."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, MemoryError):
        return "it does not fit in memory"
    return str(error).strip().split("\n\n")[0]


def _check_strings(module: Module) -> None:
    """xDSL's lexer takes exponential time to give up on a string."""
    for match in _COMMENT_OR_STRING.finditer(module.text):
        if match["end"] == "":
            raise ModelError(module.locate(match.start(), "this string is never closed, or has an unknown escape"))


def _parse(module: Module) -> Operation:
    if not module.text.strip():
        raise ModelError(f"{module.name}: the file is empty")
    _check_strings(module)
    parser = None
    try:
        parser = _Parser(module)
        return parser.parse_module()
    except ParseError as error:
        raise ModelError(module.locate(error.span.start, error.msg)) from None
    except PlanishError:
        raise
    except Exception as error:  # xDSL's constructors refuse malformed operations with all kinds of exception
        position = parser.pos if parser else 0
        raise ModelError(module.locate(position, f"cannot be parsed: {reason_for(error)}")) from None


def read_module(source: Any, name: str) -> Module:
    """Parses text, or takes a module that xDSL has built, and verifies each operation."""
    if not isinstance(source, bytes | str):
        module = Module(name, root=source)
    else:
        module = Module(name, _decode(source, name))
        module.root = _parse(module)
    for op in module.root.walk(region_first=True):
        try:
            if op.name != "scf.reduce":  # it would insist on xDSL's own class for its parent
                op.verify(verify_nested_ops=False)
        except Exception as error:  # xDSL's verifiers raise all kinds of exception too
            message = f"{op.name} is malformed: {reason_for(error)}"
            raise ModelError(module.locate(module.position(op), message)) from None
    return module
