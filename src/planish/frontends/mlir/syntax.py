"""The custom syntax that xDSL lacks. Each op is parsed into the operands and properties of its generic form."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects import affine, builtin
from xdsl.ir import Operation, Region, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.traits import IsTerminator

from planish.frontends.mlir.named import ELEMENTWISE, NAMED

Fields = dict[str, Any]
SYNTAX: dict[str, type[Operation]] = {}
_INDEX = builtin.IndexType()
_PARENS = Parser.Delimiter.PAREN
_SQUARE = Parser.Delimiter.SQUARE
_BARE = Parser.Delimiter.NONE
_AFFINE_OPERATORS: dict[str, Callable[[AffineExpr, AffineExpr], AffineExpr]] = {
    "*": operator.mul,
    "floordiv": operator.floordiv,
    "ceildiv": AffineExpr.ceil_div,
    "mod": operator.mod,
}


class _Lenient(Operation):
    """The reader checks what it relies on."""

    traits = traits_def()

    def verify(self, verify_nested_ops: bool = True) -> None:
        pass


def _syntax(*names: str) -> Callable[[Callable[[Parser], Fields]], Callable[[Parser], Fields]]:
    """Registers a function that parses what follows the name of these ops, and gives the arguments of `create`."""

    def register(read: Callable[[Parser], Fields]) -> Callable[[Parser], Fields]:
        def parse(cls: Any, parser: Parser) -> Operation:
            op = cls.create(**read(parser))
            for block in (block for region in op.regions for block in region.blocks):
                if block.last_op is None or not block.last_op.has_trait(IsTerminator):
                    block.add_op(affine.YieldOp.get())  # the syntax leaves out a terminator with no operands
            return op

        for name in names:
            SYNTAX[name] = type(name, (_Lenient,), {"name": name, "parse": classmethod(parse)})
        return read

    return register


def _operands(p: Parser, delimiter: Any = _PARENS) -> list[SSAValue]:
    return p.parse_optional_comma_separated_list(delimiter, lambda: p.parse_operand(_INDEX)) or []


def _typed_operands(p: Parser) -> list[SSAValue]:
    """(%a, %b : type, type)"""
    p.parse_punctuation("(")
    if p.parse_optional_punctuation(")"):
        return []
    start = p.pos
    names = p.parse_comma_separated_list(_BARE, p.parse_unresolved_operand)
    p.parse_punctuation(":")
    operands = p.resolve_operands(names, p.parse_comma_separated_list(_BARE, p.parse_type), start)
    p.parse_punctuation(")")
    return list(operands)


def _result_types(p: Parser) -> list[Any]:
    if not p.parse_optional_punctuation("->"):
        return []
    listed = p.parse_optional_comma_separated_list(_PARENS, p.parse_type)
    return [p.parse_type()] if listed is None else listed


def _ins_and_outs(p: Parser) -> list[SSAValue]:
    ins = _typed_operands(p) if p.parse_optional_keyword("ins") else []
    p.parse_keyword("outs")
    return ins + _typed_operands(p)


def _numbers(values: Sequence[int]) -> Any:
    return builtin.DenseArrayBase.from_list(builtin.i64, list(values))


@_syntax(*(f"linalg.{name}" for name in (*NAMED, *ELEMENTWISE, "fill", "copy", "square")))
def _named(p: Parser) -> Fields:
    properties = p.parse_optional_properties_dict()
    if p.parse_optional_keyword("indexing_maps"):
        p.parse_punctuation("=")
        properties["indexing_maps"] = p.parse_attribute()
    properties |= p.parse_optional_attr_dict()
    operands = _ins_and_outs(p)
    properties |= p.parse_optional_attr_dict()
    return {"operands": operands, "properties": properties, "result_types": _result_types(p)}


def _with_payload(p: Parser, has_dimensions: bool) -> Fields:
    """linalg.reduce and linalg.map, whose body is a region or just the name of an op."""
    properties: Fields = {}
    if p.parse_optional_punctuation("{"):
        properties["payload"] = builtin.StringAttr(p.parse_identifier())
        p.parse_optional_attr_dict()
        p.parse_punctuation("}")
    operands = _ins_and_outs(p)
    if has_dimensions:
        p.parse_keyword("dimensions")
        p.parse_punctuation("=")
        properties["dimensions"] = _numbers(p.parse_comma_separated_list(_SQUARE, p.parse_integer))
    regions = []
    if "payload" not in properties:
        regions.append(p.parse_region(p.parse_comma_separated_list(_PARENS, p.parse_argument)))
    outs = operands[len(operands) // 2 :] if has_dimensions else operands[-1:]
    results = [x.type for x in outs if isinstance(x.type, builtin.TensorType)]
    return {"operands": operands, "properties": properties, "regions": regions, "result_types": results}


@_syntax("linalg.reduce")
def _reduce(p: Parser) -> Fields:
    return _with_payload(p, has_dimensions=True)


@_syntax("linalg.map")
def _map(p: Parser) -> Fields:
    return _with_payload(p, has_dimensions=False)


@_syntax("affine.min", "affine.max")
def _extreme(p: Parser) -> Fields:
    properties = {"map": p.parse_attribute()}
    return {"operands": _operands(p) + _operands(p, _SQUARE), "properties": properties, "result_types": [_INDEX]}


@_syntax("affine.if")
def _affine_if(p: Parser) -> Fields:
    properties = {"condition": p.parse_attribute()}
    operands = _operands(p) + _operands(p, _SQUARE)
    results = _result_types(p)
    regions = [p.parse_region(), p.parse_region() if p.parse_optional_keyword("else") else Region()]
    return {"operands": operands, "properties": properties, "regions": regions, "result_types": results}


def _counters(p: Parser) -> list[Parser.Argument]:
    counters = p.parse_comma_separated_list(_PARENS, lambda: p.parse_argument(expect_type=False).resolve(_INDEX))
    p.parse_punctuation("=")
    return counters


def _parallel_bounds(p: Parser, keyword: str, operands: list[SSAValue]) -> tuple[Any, Any]:
    """One bound for each loop, or several under `keyword`. Each name used becomes a dimension of the map."""
    first = len(operands)

    def factor() -> AffineExpr:
        if p.parse_optional_punctuation("-"):
            return factor() * -1
        p.parse_optional_keyword("symbol")
        if p.parse_optional_punctuation("("):
            inner = total()
            p.parse_punctuation(")")
            return inner
        number = p.parse_optional_integer()
        if number is not None:
            return AffineExpr.constant(number)
        operands.append(p.parse_operand(_INDEX))
        return AffineExpr.dimension(len(operands) - 1 - first)

    def term() -> AffineExpr:
        found = factor()
        while word := p.parse_optional_punctuation("*") or p.parse_optional_keyword_in({"floordiv", "ceildiv", "mod"}):
            found = _AFFINE_OPERATORS[word](found, factor())
        return found

    def total() -> AffineExpr:
        found = term()
        while sign := p.parse_optional_punctuation("+") or p.parse_optional_punctuation("-"):
            found = found + term() if sign == "+" else found - term()
        return found

    def group() -> list[AffineExpr]:
        return p.parse_comma_separated_list(_PARENS, total) if p.parse_optional_keyword(keyword) else [total()]

    groups = p.parse_comma_separated_list(_PARENS, group)
    bounds = AffineMap(len(operands) - first, 0, tuple(bound for each in groups for bound in each))
    return builtin.AffineMapAttr(bounds), _numbers([len(each) for each in groups])


@_syntax("affine.parallel")
def _affine_parallel(p: Parser) -> Fields:
    counters = _counters(p)
    operands: list[SSAValue] = []
    found: Fields = {}
    found["lowerBoundsMap"], found["lowerBoundsGroups"] = _parallel_bounds(p, "max", operands)
    p.parse_keyword("to")
    found["upperBoundsMap"], found["upperBoundsGroups"] = _parallel_bounds(p, "min", operands)
    has_steps = p.parse_optional_keyword("step")
    steps = p.parse_comma_separated_list(_PARENS, p.parse_integer) if has_steps else [1] * len(counters)
    kinds = p.parse_comma_separated_list(_PARENS, p.parse_attribute) if p.parse_optional_keyword("reduce") else []
    found |= {"steps": _numbers(steps), "reductions": builtin.ArrayAttr(kinds)}
    results = _result_types(p)
    return {"operands": operands, "properties": found, "result_types": results, "regions": [p.parse_region(counters)]}


@_syntax("scf.parallel")
def _scf_parallel(p: Parser) -> Fields:
    counters = _counters(p)
    operands = _operands(p)
    for keyword in ("to", "step"):
        p.parse_keyword(keyword)
        operands += _operands(p)
    start = p.pos
    has_initial = p.parse_optional_keyword("init")
    initial = p.parse_comma_separated_list(_PARENS, p.parse_unresolved_operand) if has_initial else []
    results = _result_types(p)
    operands += p.resolve_operands(initial, results, start)
    return {"operands": operands, "result_types": results, "regions": [p.parse_region(counters)]}


@_syntax("arith.remf")
def _binary(p: Parser) -> Fields:
    start = p.pos
    names = p.parse_comma_separated_list(_BARE, p.parse_unresolved_operand)
    p.parse_punctuation(":")
    type = p.parse_type()
    return {"operands": p.resolve_operands(names, [type] * 2, start), "result_types": [type]}


@_syntax("memref.cast", "arith.index_castui", "memref.copy")
def _conversion(p: Parser) -> Fields:
    """%a : type to type, or for a copy %a, %b : type to type"""
    start = p.pos
    names = p.parse_comma_separated_list(_BARE, p.parse_unresolved_operand)
    p.parse_optional_attr_dict()
    p.parse_punctuation(":")
    types = [p.parse_type()]
    p.parse_keyword("to")
    types.append(p.parse_type())
    return {"operands": p.resolve_operands(names, types[: len(names)], start), "result_types": types[len(names) :]}


@_syntax("memref.global")
def _global(p: Parser) -> Fields:
    p.parse_optional_str_literal()
    p.parse_optional_keyword("constant")
    found: Fields = {"sym_name": p.parse_symbol_name()}
    p.parse_punctuation(":")
    type: Any = p.parse_type()
    if p.parse_optional_punctuation("=") and not p.parse_optional_keyword("uninitialized"):
        p.parse_keyword("dense")
        tensor = builtin.TensorType(type.element_type, type.get_shape())
        found["initial_value"] = p.parse_dense_int_or_fp_elements_attr(tensor)
    return {"properties": found | {"type": type} | p.parse_optional_attr_dict()}
