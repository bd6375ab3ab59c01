"""What a `param` block declares."""

import math
from dataclasses import dataclass
from typing import Any

from planish.frontends.powershell import constants
from planish.frontends.powershell.dag import holds_tensor, spell
from planish.frontends.powershell.script import Syntax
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
        value = constants.convert(self.type, given)
        items = () if given is None or holds_tensor(value) else value if isinstance(value, tuple) else (value,)
        for item in items:
            refusal = f"${self.name} cannot be {spell(item)}"
            if self.choices and str(item).lower() not in (str(choice).lower() for choice in self.choices):
                raise constants.NotConstantError(refusal, f"it is one of {spell(self.choices)}")
            if self.bounds and not self.bounds[0] <= constants.number(item) <= self.bounds[-1]:
                raise constants.NotConstantError(refusal, f"it lies from {self.bounds[0]} to {self.bounds[-1]}")
        return value


def read_parameters(evaluator: Evaluator, body: Syntax) -> list[Parameter]:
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
