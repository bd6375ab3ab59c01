"""Every register is defined once, in a block that encloses its uses, and operands have the types of their op."""

from planish.base.dtypes import BOOL
from planish.ir.kernel import POINTER, Block, Function, Instruction, Loop, Reg
from planish.ir.verify.common import expect

_UNIFORM = frozenset(
    ("add", "sub", "mul", "div", "rem", "and", "or", "xor", "shl", "shr", "min", "max", "mulhi", "fma", "neg", "abs")
) | {"sqrt", "floor", "ceil", "trunc", "round"}

_ATTRIBUTE_NEEDED = {
    "address": "element",
    "shared": "element",
    "shuffle": "order",
    "function": "callee",
    "atomic": "operation",
    "overflows": "operation",
}


def verify_function(function: Function) -> None:
    visible = set(function.parameters)

    def use(*registers: Reg) -> None:
        for register in registers:
            if register.constant is None and register not in visible:
                expect(False, function.name, f"uses {register} outside the block that defines it")

    def visit(block: Block, in_loop: bool, *given: Reg) -> None:
        own = list(given)
        visible.update(given)
        for s in block.statements:
            if isinstance(s, Instruction):
                use(*s.operands)
                if not _is_well_typed(s) or (s.op == "break" and not in_loop):
                    expect(False, function.name, f"has a malformed {s.op} of {list(s.operands)}")
                if s.op in _ATTRIBUTE_NEEDED and not getattr(s, _ATTRIBUTE_NEEDED[s.op]):
                    expect(False, function.name, f"has an instruction '{s.op}' without its {_ATTRIBUTE_NEEDED[s.op]}")
                if s.result is not None:
                    expect(s.result not in visible, function.name, "defines a register twice")
                    own.append(s.result)
                    visible.add(s.result)
            elif isinstance(s, Loop):
                if s.count is not None:
                    use(s.count)
                visit(s.body, True, s.counter)
            else:
                use(s.condition)
                expect(_form(s.condition) == (BOOL, 1), function.name, "branches on what is not one boolean")
                for body in s.bodies:
                    visit(body, in_loop)
        visible.difference_update(own)

    visit(function.body, False)


def _form(register: Reg) -> tuple[object, int]:
    return register.dtype, register.lanes


def _is_well_typed(i: Instruction) -> bool:
    forms = [_form(x) for x in i.operands]
    if i.op == "set":
        return forms[0] == forms[1]
    if i.op == "store":
        return _is_access(i.operands[0], i.operands[1], i.operands[2:])
    if i.result is None:
        return True
    result = _form(i.result)
    if i.op in _UNIFORM or i.op == "get":
        return all(form == result for form in forms)
    if i.op in ("eq", "ne", "lt", "le"):
        return forms[0] == forms[1] and result == (BOOL, forms[0][1])
    if i.op == "select":
        return forms[0] in ((BOOL, 1), (BOOL, result[1])) and forms[1] == forms[2] == result
    if i.op == "cast":
        return forms[0][1] == result[1]
    return i.op != "load" or _is_access(i.operands[0], i.result, i.operands[1:])


def _is_access(pointer: Reg, value: Reg, masks: tuple[Reg, ...]) -> bool:
    return _form(pointer) in ((POINTER, 1), (POINTER, value.lanes)) and all(
        _form(m) == (BOOL, value.lanes) for m in masks
    )
