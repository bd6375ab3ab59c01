"""Parses and verifies MLIR with xDSL."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from xdsl.context import Context
from xdsl.dialect_interfaces.op_asm import OpAsmDialectInterface
from xdsl.dialects import affine, arith, bufferization, builtin, func, linalg, math, memref, scf, tensor, ub
from xdsl.ir import Operation
from xdsl.ir.affine import AffineBinaryOpExpr, AffineBinaryOpKind, AffineExpr, AffineMap
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.parser.affine_parser import AffineParser
from xdsl.utils.exceptions import ParseError

from planish.base.errors import ModelError, PlanishError, UnsupportedError
from planish.base.text import decode_text
from planish.frontends.mlir.module import Module
from planish.frontends.mlir.syntax import SYNTAX, lenient_op, skip_to
from planish.frontends.mlir.unsupported import unsupported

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
    bufferization.Bufferization,
    ub.UB,
)
# xDSL refuses valid uses of the last of these, and wants its own classes for the parents of the others.
_NOT_VERIFIED = ("scf.reduce", "scf.condition", "scf.yield", "linalg.index", "tensor.yield", "tensor.pad")
_COMMENT_OR_STRING = re.compile(r'//.*|"(?:[^"\\\n\v\f]++|\\["nt\\]|\\[0-9A-Fa-f]{2})*+(?P<end>"?)')
_SEMI_AFFINE = {
    "*": AffineBinaryOpKind.Mul,
    "floordiv": AffineBinaryOpKind.FloorDiv,
    "ceildiv": AffineBinaryOpKind.CeilDiv,
    "mod": AffineBinaryOpKind.Mod,
}


class _AffineParser(AffineParser):
    """Adds `symbol(%n)`, and products and quotients of two variables."""

    def _parse_primary(self, parse_optional_bare_id: Callable[[], AffineExpr | None]) -> AffineExpr:
        self.parse_optional_keyword("symbol")
        return super()._parse_primary(parse_optional_bare_id)

    def _create_binop_expr(self, lhs: AffineExpr, rhs: AffineExpr, binop: Any) -> AffineExpr:
        try:
            return super()._create_binop_expr(lhs, rhs, binop)
        except NotImplementedError:
            return AffineBinaryOpExpr(_SEMI_AFFINE[binop.text], lhs, rhs)


class _Parser(Parser):
    """The attributes of other dialects, such as a linkage or a data layout, change no result and are kept as text."""

    def __init__(self, module: Module) -> None:
        context = Context(allow_unregistered=True)
        for dialect in _DIALECTS:
            context.load_dialect(dialect)
        super().__init__(context, module.text, module.name)
        self.module = module
        self.known = {op.name: op for op in context.loaded_ops} | SYNTAX

    def parse_affine_map(self) -> AffineMap:
        return _AffineParser(self._parser_state).parse_affine_map()

    def parse_affine_map_of_ssa_ids(self) -> tuple[AffineMap, Sequence[Any]]:
        map, spans = _AffineParser(self._parser_state).parse_affine_map_of_ssa_ids()
        return map, [self.resolve_operand(UnresolvedOperand(span, 0), builtin.IndexType()) for span in spans]

    def _parse_location(self) -> Any:
        """Locations may name aliases that are defined only at the end of the file, and none is needed."""
        skip_to(self, ")")
        return builtin.UnknownLoc()

    def _parse_dialect_resource_handle(self, dialect_name: str, interface: Any) -> str:
        return self.parse_optional_str_literal() or self.parse_identifier()

    def _parse_resource(self, dialect_name: str, interface: Any) -> None:
        """xDSL would keep the blob for as long as the process lives."""
        name = self._parse_dialect_resource_handle(dialect_name, interface)
        self.parse_punctuation(":")
        self.module.resources[name] = self.parse_str_literal()

    def parse_operation(self) -> Operation:
        start = self.pos
        op = super().parse_operation()
        self.module.positions[op] = start
        return op

    def _get_op_by_name(self, name: str) -> type[Operation]:
        for prefix in ("", *(f"{dialect}." for dialect in reversed(self._parser_state.dialect_stack))):
            if prefix + name in self.known:
                return self.known[prefix + name]
        position = self.module.text.rfind(name, 0, self.pos)
        if "." not in name or self.module.text[position - 1] != '"':
            raise unsupported(self.module, name, position)
        # In the generic form any op can be parsed, and it is an error only if the program runs it.
        self.known[name] = lenient_op(name, partial(self._refuse, name))
        return self.known[name]

    def _refuse(self, name: str, parser: Parser) -> NoReturn:
        raise unsupported(self.module, name, self.module.text.rfind(name, 0, self.pos))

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
    if not re.search(r"^[ \t]*+(?!//)\S", module.text, re.MULTILINE):
        raise ModelError(f"{module.name}: the file holds only comments")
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
        blobs: Any = builtin.Builtin.get_interface(OpAsmDialectInterface)
        module.resources = blobs.build_resources(module.missing_resources())
    else:
        module = Module(name, _decode(source, name))
        module.root = _parse(module)
    for op in module.root.walk(region_first=True):
        try:
            if op.name not in _NOT_VERIFIED:
                op.verify(verify_nested_ops=False)
        except Exception as error:  # xDSL's verifiers raise all kinds of exception too
            message = f"{op.name} is malformed: {reason_for(error)}"
            raise ModelError(module.locate(module.position(op), message)) from None
    return module
