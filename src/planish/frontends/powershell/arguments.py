"""Matches the arguments of a call to parameters, by PowerShell's rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from planish.base.errors import ModelError, suggestion
from planish.frontends.powershell.dag import Tensor, holds_tensor, spell
from planish.frontends.powershell.script import Script, Syntax
from planish.frontends.powershell.signatures import Command, Operand, as_attribute, flag_for, spellings

NO_VALUE: Any = object()
ONE_ARRAY = "commas make one array: separate arguments with spaces, as in Mul $a $b"


@dataclass(frozen=True)
class Argument:
    """A value, a flag, or a flag with its value after a colon."""

    at: int
    value: Any = NO_VALUE
    flag: str | None = None


def bind_flags(
    script: Script, callee: str, arguments: Sequence[Argument], names: Mapping[str, list[str]], switches: set[str]
) -> tuple[dict[str, Argument], list[Argument]]:
    """The named arguments by parameter, and the rest. `names` gives each parameter's spellings, the best first."""
    named: dict[str, Argument] = {}
    rest = []
    pending = list(reversed(arguments))
    while pending:
        argument = pending.pop()
        if argument.flag is None:
            rest.append(argument)
            continue
        name = _parameter_for(script, callee, argument, names)
        value = argument.value
        if value is NO_VALUE:
            if name in switches:
                value = True
            elif pending and pending[-1].flag is None:
                value = pending.pop().value
            else:
                raise script.error(argument.at, f"-{argument.flag} needs a value", f"as in -{argument.flag} 1")
        if name in named:
            raise script.error(argument.at, f"{flag_for(name)} is given twice", "remove one")
        named[name] = Argument(argument.at, value)
    return named, rest


def _parameter_for(script: Script, callee: str, argument: Argument, names: Mapping[str, list[str]]) -> str:
    """The parameter that a flag names: in full, by an alias, or else by its first letters."""
    flag = (argument.flag or "").lower().replace("_", "")
    found = (
        [name for name, spelt in names.items() if spelt[0] == flag]
        or [name for name, spelt in names.items() if flag in spelt]
        or [name for name, spelt in names.items() if any(one.startswith(flag) for one in spelt)]
    )
    if len(found) == 1:
        return found[0]
    if found:
        hint = "it may be " + " or ".join(map(flag_for, found))
        raise script.error(argument.at, f"-{argument.flag} is ambiguous", hint)
    hint = nearest(f"-{argument.flag}", [flag_for(name) for name in names]) or "see its parameters"
    raise script.error(argument.at, f"{callee} has no parameter -{argument.flag}", hint)


def nearest(name: str, known: Sequence[str]) -> str:
    """A hint for a name that does not exist, whatever its letter case."""
    spelt = {other.lower(): other for other in known}
    hint = suggestion(name.lower(), spelt).removeprefix("; ")
    if hint.startswith("did you mean"):
        closest = hint.removeprefix("did you mean '").removesuffix("'?")
        return f"did you mean '{spelt[closest]}'?"
    return f"there are {', '.join(known)}" if hint else ""


def bind_command(
    script: Script, at: int, command: Command, arguments: Sequence[Argument]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The operands in order, and the attributes."""
    names = {operand.name: spellings(operand.name) for operand in command.operands}
    names |= {attribute.name: spellings(attribute.name) for attribute in command.attributes}
    switches = {attribute.name for attribute in command.attributes if attribute.is_switch}
    named, rest = bind_flags(script, command.name, _with_switch_values(arguments, switches), names, switches)
    usage = f"usage: {command.usage()}"
    given = _take_operands(command, named, rest)
    for formal, argument in given:
        if argument is not None:
            _check_operand(script, command, formal, argument)
        elif formal.required:
            as_array = any(isinstance(other.value, tuple) and other.flag is None for other in arguments[:1])
            raise script.error(at, f"{command.name} lacks its operand {formal.name}", ONE_ARRAY if as_array else usage)
    if rest:
        raise script.error(rest[0].at, f"{command.name} is given too many arguments", usage)
    attributes = {}
    for attribute in command.attributes:
        if argument := named.get(attribute.name):
            try:
                attributes[attribute.name] = as_attribute(attribute, argument.value)
            except ModelError as error:
                raise script.error(argument.at, str(error), f"it is given {spell(argument.value)}") from None
        elif attribute.required:
            raise script.error(at, f"{command.name} needs {flag_for(attribute.name)}", usage)
    operands = [None if argument is None else argument.value for _, argument in given]
    while operands and operands[-1] is None:
        operands.pop()
    return tuple(operands), attributes


def _take_operands(
    command: Command, named: dict[str, Argument], rest: list[Argument]
) -> list[tuple[Operand, Argument | None]]:
    """Pairs each operand with its argument, which it removes from `named` or `rest`. A variadic one takes them all."""
    given: list[tuple[Operand, Argument | None]] = []
    for formal in command.operands:
        argument = named.pop(formal.name, None)
        if argument is None and rest:
            argument = rest.pop(0)
        if formal.variadic and argument:
            for each in (argument, *rest):
                items = each.value if isinstance(each.value, tuple) else (each.value,)
                given += [(formal, Argument(each.at, item)) for item in items]
            rest.clear()
        else:
            given.append((formal, argument))
    return given


def _check_operand(script: Script, command: Command, formal: Operand, argument: Argument) -> None:
    value = argument.value
    if holds_tensor(value) and not isinstance(value, Tensor):
        raise script.error(argument.at, f"{command.name} is given an array of tensors as one operand", ONE_ARRAY)
    if isinstance(value, str | dict | Syntax) or (value is None and formal.required):
        hint = f"did you mean ${value}?" if isinstance(value, str) else f"usage: {command.usage()}"
        raise script.error(argument.at, f"{command.name} needs a tensor, not {spell(value)}", hint)


def _with_switch_values(arguments: Sequence[Argument], switches: set[str]) -> list[Argument]:
    """ONNX writes `keepdims=0`, so `-KeepDims 0` means that, not a switch and a further operand."""

    def is_bare_switch(argument: Argument) -> bool:
        if argument.flag is None or argument.value is not NO_VALUE:
            return False
        flag = argument.flag.lower().replace("_", "")
        return any(spellings(name)[0].startswith(flag) for name in switches)

    found: list[Argument] = []
    for argument in arguments:
        is_bit = argument.flag is None and isinstance(argument.value, int) and argument.value in (0, 1)
        if is_bit and found and is_bare_switch(found[-1]):
            found[-1] = replace(found[-1], value=argument.value)
        else:
            found.append(argument)
    return found
