"""The table of ops that Planish parses itself, and the phrases that many of them share."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects import affine, builtin
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.traits import IsTerminator
from xdsl.utils.mlir_lexer import MLIRTokenKind

Fields = dict[str, Any]
SYNTAX: dict[str, type[Operation]] = {}
INDEX = builtin.IndexType()
PARENS = Parser.Delimiter.PAREN
SQUARE = Parser.Delimiter.SQUARE
BARE = Parser.Delimiter.NONE
_BRACKETS = {"(": ")", "[": "]", "{": "}"}


class _Lenient(Operation):
    """The reader checks what it relies on."""

    traits = traits_def()

    def verify(self, verify_nested_ops: bool = True) -> None:
        pass


def lenient_op(name: str, read: Callable[[Parser], Fields]) -> type[Operation]:
    """The class of an op. `read` parses what follows its name, and gives the arguments of `create`."""

    def parse(cls: Any, parser: Parser) -> Operation:
        op = cls.create(**read(parser))
        for block in (block for region in op.regions for block in region.blocks):
            last = block.last_op
            if last is None or not (last.has_trait(IsTerminator) or last.name.endswith(".yield")):
                block.add_op(affine.YieldOp.get())  # the syntax leaves out a terminator with no operands
        return op

    return type(name, (_Lenient,), {"name": name, "parse": classmethod(parse)})


def syntax(*names: str) -> Callable[[Callable[[Parser], Fields]], Callable[[Parser], Fields]]:
    """Registers the function that reads these ops."""

    def register(read: Callable[[Parser], Fields]) -> Callable[[Parser], Fields]:
        SYNTAX.update({name: lenient_op(name, read) for name in names})
        return read

    return register


def indices(p: Parser, delimiter: Any = PARENS) -> list[SSAValue]:
    return p.parse_optional_comma_separated_list(delimiter, lambda: p.parse_operand(INDEX)) or []


def typed_operands(p: Parser) -> list[SSAValue]:
    """(%a, %b : type, type)"""
    p.parse_punctuation("(")
    if p.parse_optional_punctuation(")"):
        return []
    start = p.pos
    names = p.parse_comma_separated_list(BARE, p.parse_unresolved_operand)
    p.parse_punctuation(":")
    operands = p.resolve_operands(names, p.parse_comma_separated_list(BARE, p.parse_type), start)
    p.parse_punctuation(")")
    return list(operands)


def group(p: Parser, *keywords: str) -> list[SSAValue]:
    """An optional keyword(%a, %b : type, type), under any of its spellings."""
    return typed_operands(p) if p.parse_optional_keyword_in(set(keywords)) else []


def result_types(p: Parser) -> list[Any]:
    if not p.parse_optional_punctuation("->"):
        return []
    listed = p.parse_optional_comma_separated_list(PARENS, p.parse_type)
    return p.parse_comma_separated_list(BARE, p.parse_type) if listed is None else listed


def numbers(values: Sequence[int]) -> Any:
    return builtin.DenseArrayBase.from_list(builtin.i64, list(values))


def segmented(*groups: Sequence[SSAValue], **properties: Any) -> Fields:
    """The operands of an op that has several lists of them, and its properties."""
    sizes = numbers([len(each) for each in groups])
    return {"operands": [x for each in groups for x in each], "properties": properties | {"operandSegmentSizes": sizes}}


def skip_to(p: Parser, wanted: str) -> None:
    """Passes over tokens, and whole brackets, until `wanted` comes next."""
    closers: list[str] = []
    while closers or p._current_token.text != wanted:
        if p._current_token.kind is MLIRTokenKind.EOF:
            p.raise_error(f"expected '{closers[-1] if closers else wanted}'")
        text = p._consume_token().text
        if text in _BRACKETS:
            closers.append(_BRACKETS[text])
        elif closers and text == closers[-1]:
            closers.pop()
