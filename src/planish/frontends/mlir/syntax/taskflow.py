"""The syntax of Taskflow, as Synapse and Neura spell it, and of the kernels inside its tasks."""

from xdsl.ir import Region
from xdsl.parser import Parser

from planish.frontends.mlir.syntax.common import BARE, INDEX, Fields, group, result_types, segmented, syntax


def _isolated_region(p: Parser) -> Region:
    """A region that sees nothing but its own arguments, and so may use any name again."""
    outer = p.ssa_values
    p.ssa_values = {}
    region = p.parse_region()
    p.ssa_values = outer
    return region


def _attributes(p: Parser) -> Fields:
    return dict(p.parse_optional_attr_dict()) if p.parse_optional_keyword("attributes") else {}


@syntax("taskflow.task")
def _task(p: Parser) -> Fields:
    name = p.parse_symbol_name()
    reads = group(p, "will_reads", "dependency_read_in", "read_memrefs")
    writes = group(p, "will_writes", "dependency_write_in", "write_memrefs")
    values = group(p, "value_inputs")
    if p.parse_optional_punctuation("["):  # the allocations behind the operands, which change no value
        group(p, "original_read_memrefs")
        p.parse_optional_punctuation(",")
        group(p, "original_write_memrefs")
        p.parse_punctuation("]")
    p.parse_optional_keyword("attributes")
    attributes = p.parse_optional_attr_dict()
    p.parse_punctuation(":")
    results = p.parse_function_type().outputs.data
    found = segmented(reads, writes, values, task_name=name)
    return found | {"attributes": attributes, "result_types": results, "regions": [_isolated_region(p)]}


@syntax("taskflow.yield")
def _task_yield(p: Parser) -> Fields:
    reads = group(p, "done_reads", "reads")
    writes = group(p, "done_writes", "writes")
    values = group(p, "values")
    return segmented(reads, writes, values) | {"attributes": p.parse_optional_attr_dict()}


@syntax("taskflow.channel")
def _channel(p: Parser) -> Fields:
    name = p.parse_unresolved_operand()
    p.parse_optional_attr_dict()
    p.parse_punctuation(":")
    return {"operands": [p.resolve_operand(name, p.parse_type())], "result_types": result_types(p)}


@syntax("taskflow.counter")
def _counter(p: Parser) -> Fields:
    parent = group(p, "parent")
    bounds = [p.parse_operand(INDEX) for keyword in ("from", "to", "step") if p.parse_optional_keyword(keyword)]
    attributes = _attributes(p)
    p.parse_punctuation(":")
    return {"operands": parent + bounds, "attributes": attributes, "result_types": [p.parse_type()]}


@syntax("taskflow.hyperblock")
def _hyperblock(p: Parser) -> Fields:
    p.raise_error("taskflow.hyperblock has only the generic form, with its name in quotes")


@syntax("taskflow.hyperblock.yield", "neura.yield")
def _iteration_yield(p: Parser) -> Fields:
    following = group(p, "iter_args_next")
    results = group(p, "results")
    return segmented(following, results) | {"attributes": p.parse_optional_attr_dict()}


@syntax("neura.kernel")
def _kernel(p: Parser) -> Fields:
    inputs = group(p, "inputs")
    initial = group(p, "iter_args_init")
    attributes = _attributes(p)
    region = _isolated_region(p)
    results = p.parse_comma_separated_list(BARE, p.parse_type) if p.parse_optional_punctuation(":") else []
    return segmented(inputs, initial) | {"attributes": attributes, "result_types": results, "regions": [region]}


@syntax("neura.counter")
def _kernel_counter(p: Parser) -> Fields:
    bounds = []
    for keyword in ("from", "to", "step"):
        if p.parse_optional_keyword(keyword):
            name = p.parse_unresolved_operand()
            p.parse_punctuation(":")
            bounds.append(p.resolve_operand(name, p.parse_type()))
    return {"operands": bounds, "attributes": _attributes(p), "result_types": result_types(p)}
