"""What a `param` block declares, and how the arguments of a call are matched to it."""

import math
from dataclasses import dataclass
from typing import Any

from planish.frontends.powershell import constants
from planish.frontends.powershell.arguments import ONE_ARRAY, Argument, bind_flags
from planish.frontends.powershell.dag import holds_tensor, spell
from planish.frontends.powershell.script import Script, Syntax
from planish.frontends.powershell.values import Evaluator


@dataclass
class Parameter:
    name: str
    at: int
    spellings: list[str]
    type: str = ""
    default: Syntax | None = None
    mandatory: bool = False
    from_pipeline: bool = False
    position: float = math.inf
    choices: tuple[Any, ...] = ()
    bounds: tuple[Any, ...] = ()

    def accept(self, given: Any) -> Any:
        """The value in the parameter's type, if it passes the parameter's validation."""
        value = constants.convert(self.type, given)
        if given is None or holds_tensor(value):
            return value
        for item in value if isinstance(value, list) else (value,):
            refusal = f"${self.name} cannot be {spell(item)}"
            if self.choices and str(item).lower() not in (str(choice).lower() for choice in self.choices):
                raise constants.NotConstantError(refusal, f"it is one of {spell(self.choices)}")
            if self.bounds and not self.bounds[0] <= constants.number(item) <= self.bounds[-1]:
                raise constants.NotConstantError(refusal, f"it lies from {self.bounds[0]} to {self.bounds[-1]}")
        return value


def read_parameters(evaluator: Evaluator, body: Syntax) -> list[Parameter]:
    """The parameters of a script's or a function's body."""
    found = []
    for node in body.children[0].children:
        found.append(Parameter(node.value, node.at, [node.value.lower().replace("_", "")]))
        for part in node.children:
            try:
                _apply(evaluator, found[-1], part)
            except constants.NotConstantError as error:
                raise evaluator.script.error(part.at, *error.args) from None
    return found


def _apply(evaluator: Evaluator, parameter: Parameter, part: Syntax) -> None:
    if part.kind == "type":
        parameter.type = part.value.removeprefix("system.")
        return
    if part.kind == "default":
        parameter.default = part.children[0]
        return
    values = tuple(evaluator.value(child) for child in part.children if child.kind != "entry")
    entries = {c.value.lower(): evaluator.value(c.children[0]) for c in part.children if c.kind == "entry"}
    match part.value:
        case "parameter":
            parameter.mandatory = constants.truth(entries.get("mandatory"))
            parameter.from_pipeline = constants.truth(entries.get("valuefrompipeline"))
            parameter.position = constants.number(entries.get("position", math.inf))
        case "alias":
            parameter.spellings += [str(alias).lower() for alias in values]
        case "validateset":
            parameter.choices = values
        case "validaterange":
            parameter.bounds = tuple(map(constants.number, values))


def usage(function: str, parameters: list[Parameter]) -> str:
    return " ".join(["usage:", function, *(f"${parameter.name}" for parameter in parameters)])


def bind_function(
    script: Script,
    function: str,
    call: Syntax,
    parameters: list[Parameter],
    piped: list[Argument],
    arguments: list[Argument],
) -> dict[str, Argument]:
    """The argument of each parameter that gets one: by its flag, from the pipeline, or else by its position."""
    switches = {p.name for p in parameters if p.type == "switch"}
    named, rest = bind_flags(script, function, arguments, {p.name: p.spellings for p in parameters}, switches)
    receivers = [p.name for p in parameters if p.from_pipeline and p.name not in named]
    if piped and receivers:
        named[receivers[0]] = piped[0]
    else:
        rest = piped + rest
    free = [p for p in parameters if p.name not in named and p.name not in switches]
    free.sort(key=lambda p: p.position)
    if len(rest) > len(free):
        raise script.error(rest[len(free)].at, f"{function} is given too many arguments", usage(function, parameters))
    # To PowerShell, F($a, $b) passes one array.
    lacks_second = len(rest) == 1 and len(free) > 1 and not free[1].default
    if lacks_second and isinstance(rest[0].value, list) and script.text.startswith("(", call.at + len(function)):
        raise script.error(call.at, f"{function} is given one array, not {len(free)} arguments", ONE_ARRAY)
    return named | {parameter.name: argument for parameter, argument in zip(free, rest)}
