"""Parses MLIR with xDSL, and remembers where each operation and name stood."""

import re
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from xdsl.context import Context
from xdsl.dialects import affine, arith, builtin, func, linalg, math, memref, scf, tensor
from xdsl.ir import Operation, SSAValue
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError

from planish.base.dtypes import BOOL, DTYPES, I64, DType
from planish.base.errors import InputError, ModelError, PlanishError, UnsupportedError, suggestion
from planish.base.text import decode_text
from planish.frontends.mlir.syntax import SYNTAX
from planish.ir.declared import Declared
from planish.ir.types import MAX_RANK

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


def attribute(op: Operation, name: str) -> Any:
    return op.properties.get(name, op.attributes.get(name))


def integers(found: Any) -> list[int]:
    """The numbers in an integer attribute, or in any kind of array of them."""
    if isinstance(found, builtin.IntegerAttr):
        return [found.value.data]
    if isinstance(found, builtin.ArrayAttr):
        return [number for item in found.data for number in integers(item)]
    return [int(number) for number in found.get_values()]


def is_shaped(type: Any) -> bool:
    return isinstance(type, builtin.MemRefType | builtin.TensorType)


def dtype_of(type: Any) -> DType:
    """Signless integers are held as signed ones; each op says how it reads their bits."""
    if is_shaped(type) and len(type.get_shape()) > MAX_RANK:
        raise UnsupportedError(f"a type may have {MAX_RANK} dimensions at most")
    name = str(type.element_type if is_shaped(type) else type)
    found = {"index": I64, "i1": BOOL}.get(name) or DTYPES.get(name.replace("ui", "u").replace("si", "i"))
    if found is None:
        raise UnsupportedError(f"the type {type} is not supported")
    return found


@dataclass
class Module:
    name: str
    text: str = ""
    root: Any = None
    positions: dict[Operation, int] = field(default_factory=dict)
    names: dict[SSAValue, str] = field(default_factory=dict)
    _symbols: dict[str, dict[str, Operation]] = field(default_factory=dict)

    def name_of(self, value: SSAValue, default: str) -> str:
        return self.names.get(value) or value.name_hint or default

    def position(self, op: Operation | None) -> int | None:
        while op is not None and op not in self.positions:
            op = op.parent_op()
        return None if op is None else self.positions[op]

    @cached_property
    def _line_ends(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self.text)]

    def line(self, op: Operation) -> int | None:
        position = self.position(op)
        return None if position is None else bisect_left(self._line_ends, position) + 1

    def locate(self, position: int | None, message: str) -> str:
        if position is None:
            return f"{self.name}: {message}"
        position = min(position, len(self.text.rstrip()))
        before = self.text[:position].split("\n")
        shown = (before[-1] + self.text[position:].split("\n")[0]).replace("\t", " ")
        first = max(0, len(before[-1]) - 80)
        excerpt = f"\n  {shown[first : first + 160]}\n  {' ' * (len(before[-1]) - first)}^"
        return f"{self.name}:{len(before)}:{len(before[-1]) + 1}: {message}{excerpt}"

    def declared(self, op: Operation, type: Any) -> Declared:
        try:
            shape = tuple(None if n < 0 else n for n in type.get_shape()) if is_shaped(type) else ()
            return Declared(dtype_of(type), shape)
        except UnsupportedError as error:
            raise UnsupportedError(self.locate(self.position(op), str(error))) from None

    def symbols(self, kind: str) -> dict[str, Operation]:
        if kind not in self._symbols:
            self._symbols[kind] = {attribute(op, "sym_name").data: op for op in self.root.walk() if op.name == kind}
        return self._symbols[kind]

    def entry(self, wanted: str | None) -> Operation:
        """The function that is named, or else the only public one that no other calls."""
        functions = {name: op for name, op in self.symbols("func.func").items() if op.regions[0].blocks}
        if wanted is not None:
            if wanted.lstrip("@") not in functions:
                raise InputError(f"{self.name} has no function '{wanted}'{suggestion(wanted, functions)}")
            return functions[wanted.lstrip("@")]
        if not functions:
            raise ModelError(f"{self.name}: there is no func.func with a body")
        called = {attribute(op, "callee").string_value() for op in self.root.walk() if op.name == "func.call"}
        roots = [name for name in functions if name not in called] or list(functions)
        roots = [name for name in roots if "private" not in str(attribute(functions[name], "sym_visibility"))] or roots
        if len(roots) > 1:
            raise InputError(f"{self.name} has several functions: choose one of {', '.join(roots)} with `entry`")
        return functions[roots[0]]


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


def read_module(source: Any, name: str) -> Module:
    if not isinstance(source, bytes | str):
        module = Module(name, root=source)
    else:
        module = Module(name, _decode(source, name))
        if not module.text.strip():
            raise ModelError(f"{name}: the file is empty")
        _check_strings(module)
        parser = None
        try:
            parser = _Parser(module)
            module.root = parser.parse_module()
        except ParseError as error:
            raise ModelError(module.locate(error.span.start, error.msg)) from None
        except PlanishError:
            raise
        except Exception as error:  # xDSL's constructors refuse malformed operations with all kinds of exception
            raise ModelError(
                module.locate(parser.pos if parser else 0, f"cannot be parsed: {reason_for(error)}")
            ) from None
    for op in module.root.walk(region_first=True):
        try:
            if op.name != "scf.reduce":  # it would insist on xDSL's own class for its parent
                op.verify(verify_nested_ops=False)
        except Exception as error:  # and so do its verifiers
            message = f"{op.name} is malformed: {reason_for(error)}"
            raise ModelError(module.locate(module.position(op), message)) from None
    return module
