"""The syntax of LLVM's own dialects, where xDSL lacks it or knows only one release's spelling."""

import operator
from collections.abc import Callable
from typing import Any

from xdsl.dialects import builtin
from xdsl.ir import Region, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.parser import Parser

from planish.frontends.mlir.attributes import DYNAMIC
from planish.frontends.mlir.named import CHOSEN_FUNCTION, ELEMENTWISE, NAMED
from planish.frontends.mlir.syntax.common import (
    BARE,
    INDEX,
    PARENS,
    SQUARE,
    Fields,
    group,
    indices,
    numbers,
    result_types,
    segmented,
    skip_to,
    syntax,
    typed_operands,
)

_AFFINE_OPERATORS: dict[str, Callable[[AffineExpr, AffineExpr], AffineExpr]] = {
    "*": operator.mul,
    "floordiv": operator.floordiv,
    "ceildiv": AffineExpr.ceil_div,
    "mod": operator.mod,
}


def _ins_and_outs(p: Parser) -> list[SSAValue]:
    ins = group(p, "ins")
    p.parse_keyword("outs")
    return ins + typed_operands(p)


@syntax(*(f"linalg.{name}" for name in (*NAMED, *ELEMENTWISE, "fill", "copy", "square", *CHOSEN_FUNCTION)))
def _named(p: Parser) -> Fields:
    properties = p.parse_optional_properties_dict()
    while name := p.parse_optional_keyword_in({"kind", "indexing_maps"}):
        p.parse_punctuation("=")
        properties[name] = p.parse_attribute()
    properties |= p.parse_optional_attr_dict()
    operands = _ins_and_outs(p)
    properties |= p.parse_optional_attr_dict()
    return {"operands": operands, "properties": properties, "result_types": result_types(p)}


@syntax("linalg.generic")
def _generic(p: Parser) -> Fields:
    traits: Any = p.parse_attribute()
    ins = group(p, "ins")
    outs = group(p, "outs")
    if p.parse_optional_keyword("attrs"):
        p.parse_punctuation("=")
        p.parse_optional_attr_dict()
    region = p.parse_region()
    return segmented(ins, outs, **traits.data) | {"regions": [region], "result_types": result_types(p)}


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
        properties["dimensions"] = numbers(p.parse_comma_separated_list(SQUARE, p.parse_integer))
    regions = []
    if "payload" not in properties:
        regions.append(p.parse_region(p.parse_comma_separated_list(PARENS, p.parse_argument)))
    outs = operands[len(operands) // 2 :] if has_dimensions else operands[-1:]
    results = [x.type for x in outs if isinstance(x.type, builtin.TensorType)]
    return {"operands": operands, "properties": properties, "regions": regions, "result_types": results}


@syntax("linalg.reduce")
def _reduce(p: Parser) -> Fields:
    return _with_payload(p, has_dimensions=True)


@syntax("linalg.map")
def _map(p: Parser) -> Fields:
    return _with_payload(p, has_dimensions=False)


@syntax("affine.min", "affine.max")
def _extreme(p: Parser) -> Fields:
    properties = {"map": p.parse_attribute()}
    return {"operands": indices(p) + indices(p, SQUARE), "properties": properties, "result_types": [INDEX]}


@syntax("affine.if")
def _affine_if(p: Parser) -> Fields:
    properties = {"condition": p.parse_attribute()}
    operands = indices(p) + indices(p, SQUARE)
    results = result_types(p)
    regions = [p.parse_region(), p.parse_region() if p.parse_optional_keyword("else") else Region()]
    return {"operands": operands, "properties": properties, "regions": regions, "result_types": results}


def _counters(p: Parser) -> list[Parser.Argument]:
    counters = p.parse_comma_separated_list(PARENS, lambda: p.parse_argument(expect_type=False).resolve(INDEX))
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
        operands.append(p.parse_operand(INDEX))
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
        return p.parse_comma_separated_list(PARENS, total) if p.parse_optional_keyword(keyword) else [total()]

    groups = p.parse_comma_separated_list(PARENS, group)
    bounds = AffineMap(len(operands) - first, 0, tuple(bound for each in groups for bound in each))
    return builtin.AffineMapAttr(bounds), numbers([len(each) for each in groups])


@syntax("affine.parallel")
def _affine_parallel(p: Parser) -> Fields:
    counters = _counters(p)
    operands: list[SSAValue] = []
    found: Fields = {}
    found["lowerBoundsMap"], found["lowerBoundsGroups"] = _parallel_bounds(p, "max", operands)
    p.parse_keyword("to")
    found["upperBoundsMap"], found["upperBoundsGroups"] = _parallel_bounds(p, "min", operands)
    has_steps = p.parse_optional_keyword("step")
    steps = p.parse_comma_separated_list(PARENS, p.parse_integer) if has_steps else [1] * len(counters)
    kinds = p.parse_comma_separated_list(PARENS, p.parse_attribute) if p.parse_optional_keyword("reduce") else []
    found |= {"steps": numbers(steps), "reductions": builtin.ArrayAttr(kinds)}
    results = result_types(p)
    return {"operands": operands, "properties": found, "result_types": results, "regions": [p.parse_region(counters)]}


@syntax("scf.parallel")
def _scf_parallel(p: Parser) -> Fields:
    counters = _counters(p)
    operands = indices(p)
    for keyword in ("to", "step"):
        p.parse_keyword(keyword)
        operands += indices(p)
    start = p.pos
    has_initial = p.parse_optional_keyword("init")
    initial = p.parse_comma_separated_list(PARENS, p.parse_unresolved_operand) if has_initial else []
    results = result_types(p)
    operands += p.resolve_operands(initial, results, start)
    return {"operands": operands, "result_types": results, "regions": [p.parse_region(counters)]}


@syntax("scf.while")
def _scf_while(p: Parser) -> Fields:
    """xDSL's own needs the list of carried values, which is left out when there are none."""

    def assignment() -> tuple[Any, Any]:
        argument = p.parse_argument(expect_type=False)
        p.parse_punctuation("=")
        return argument, p.parse_unresolved_operand()

    start = p.pos
    carried = p.parse_optional_comma_separated_list(PARENS, assignment) or []
    p.parse_punctuation(":")
    type = p.parse_function_type()
    operands = p.resolve_operands([initial for _, initial in carried], type.inputs.data, start)
    before = p.parse_region([argument.resolve(x.type) for (argument, _), x in zip(carried, operands)])
    p.parse_keyword("do")
    regions = [before, p.parse_region()]
    p.parse_optional_attr_dict_with_keyword()
    return {"operands": operands, "regions": regions, "result_types": type.outputs.data}


@syntax("cf.assert")
def _assert(p: Parser) -> Fields:
    """xDSL's own refuses a message that is not ASCII."""
    condition = p.parse_operand(builtin.i1)
    p.parse_punctuation(",")
    return {"operands": [condition], "properties": {"msg": p.parse_attribute()} | p.parse_optional_attr_dict()}


@syntax("arith.remf", "arith.maxf", "arith.minf")
def _binary(p: Parser) -> Fields:
    start = p.pos
    names = p.parse_comma_separated_list(BARE, p.parse_unresolved_operand)
    skip_to(p, ":")
    p.parse_punctuation(":")
    type = p.parse_type()
    return {"operands": p.resolve_operands(names, [type] * 2, start), "result_types": [type]}


@syntax("memref.cast", "arith.index_castui", "memref.copy")
def _conversion(p: Parser) -> Fields:
    """%a : type to type, or for a copy %a, %b : type to type"""
    start = p.pos
    names = p.parse_comma_separated_list(BARE, p.parse_unresolved_operand)
    p.parse_optional_attr_dict()
    p.parse_punctuation(":")
    types = [p.parse_type()]
    p.parse_keyword("to")
    types.append(p.parse_type())
    return {"operands": p.resolve_operands(names, types[: len(names)], start), "result_types": types[len(names) :]}


@syntax("memref.global")
def _global(p: Parser) -> Fields:
    p.parse_optional_str_literal()
    p.parse_optional_keyword("constant")
    found: Fields = {"sym_name": p.parse_symbol_name()}
    p.parse_punctuation(":")
    type: Any = p.parse_type()
    if p.parse_optional_punctuation("=") and not p.parse_optional_keyword("uninitialized"):
        tensor = builtin.TensorType(type.element_type, type.get_shape())
        if p.parse_optional_keyword("dense_resource"):
            with p.in_angle_brackets():
                found["initial_value"] = builtin.DenseResourceAttr.from_params(p.parse_identifier(), tensor)
        else:
            p.parse_keyword("dense")
            found["initial_value"] = p.parse_dense_int_or_fp_elements_attr(tensor)
    return {"properties": found | {"type": type} | p.parse_optional_attr_dict()}


@syntax("ml_program.global")
def _program_global(p: Parser) -> Fields:
    """torch-mlir declares a seed even in a model that draws nothing. Only a use of it is refused."""
    skip_to(p, ":")
    p.parse_punctuation(":")
    p.parse_type()
    return {}


@syntax("transform.named_sequence", "transform.sequence")
def _schedule(p: Parser) -> Fields:
    """A script for mlir-opt, which changes no result."""
    skip_to(p, "{")
    p.parse_punctuation("{")
    skip_to(p, "}")
    p.parse_punctuation("}")
    return {}


@syntax("llvm.mlir.undef", "llvm.mlir.poison")
def _undefined(p: Parser) -> Fields:
    p.parse_optional_attr_dict()
    p.parse_punctuation(":")
    return {"result_types": [p.parse_type()]}


def _bufferization(p: Parser, *, is_from_memref: bool) -> Fields:
    """Up to LLVM 19 these give only the memref's type, and since then both."""
    name = p.parse_unresolved_operand()
    skip_to(p, ":")
    p.parse_punctuation(":")
    stated: Any = p.parse_type()
    if p.parse_optional_keyword("to"):
        types = [stated, p.parse_type()]
    else:
        types = [stated, builtin.TensorType(stated.element_type, stated.get_shape())]
    source, result = types if is_from_memref or isinstance(stated, builtin.TensorType) else types[::-1]
    return {"operands": [p.resolve_operand(name, source)], "result_types": [result]}


@syntax("bufferization.to_tensor")
def _to_tensor(p: Parser) -> Fields:
    return _bufferization(p, is_from_memref=True)


@syntax("bufferization.to_memref", "bufferization.to_buffer")
def _to_buffer(p: Parser) -> Fields:
    return _bufferization(p, is_from_memref=False)


@syntax("tensor.generate")
def _generate(p: Parser) -> Fields:
    sizes = []
    while name := p.parse_optional_unresolved_operand():
        sizes.append(p.resolve_operand(name, INDEX))
        p.parse_optional_punctuation(",")
    region = p.parse_region()
    p.parse_punctuation(":")
    return {"operands": sizes, "regions": [region], "result_types": [p.parse_type()]}


def _sizes(p: Parser, dynamic: list[SSAValue]) -> Any:
    """[4, %n], as numbers in which %n is left open. It is added to `dynamic`."""

    def entry() -> int:
        if name := p.parse_optional_unresolved_operand():
            dynamic.append(p.resolve_operand(name, INDEX))
            return DYNAMIC
        return p.parse_integer()

    return numbers(p.parse_comma_separated_list(SQUARE, entry))


@syntax("tensor.expand_shape", "memref.expand_shape")
def _expand_shape(p: Parser) -> Fields:
    """Up to LLVM 18 there is no output_shape."""
    name = p.parse_unresolved_operand()
    properties = {"reassociation": p.parse_attribute()}
    dynamic: list[SSAValue] = []
    if p.parse_optional_keyword("output_shape"):
        properties["static_output_shape"] = _sizes(p, dynamic)
    p.parse_optional_attr_dict()
    p.parse_punctuation(":")
    source = p.resolve_operand(name, p.parse_type())
    p.parse_keyword("into")
    return {"operands": [source, *dynamic], "properties": properties, "result_types": [p.parse_type()]}


@syntax("tensor.pack", "tensor.unpack", "linalg.pack", "linalg.unpack")
def _pack(p: Parser) -> Fields:
    source_name = p.parse_unresolved_operand()
    padding = group(p, "padding_value")
    dynamic: list[SSAValue] = []
    properties = {}
    while name := p.parse_optional_keyword_in({"outer_dims_perm", "inner_dims_pos", "inner_tiles"}):
        p.parse_punctuation("=")
        key = "static_inner_tiles" if name == "inner_tiles" else name
        properties[key] = _sizes(p, dynamic)
    p.parse_keyword("into")
    destination_name = p.parse_unresolved_operand()
    p.parse_optional_attr_dict()
    p.parse_punctuation(":")
    source = p.resolve_operand(source_name, p.parse_type())
    results = result_types(p)
    destination = p.resolve_operand(destination_name, results[0])
    return segmented([source], [destination], padding, dynamic, **properties) | {"result_types": results}
