"""Refuses what a model cannot hold wherever it stands, even in a function or a branch that is never used."""

import re

from planish.base.errors import PlanishError
from planish.frontends.powershell import constants
from planish.frontends.powershell.arguments import nearest
from planish.frontends.powershell.commands import commands
from planish.frontends.powershell.script import Script, Syntax

WRITE_OUTPUT = "write-output"
FOR_EACH = ("foreach-object", "foreach", "%")
WHERE = ("where-object", "?")
SILENT = (
    "out-null",
    "set-strictmode",
    *(f"write-{kind}" for kind in ("host", "verbose", "debug", "information", "warning", "progress")),
)
"""Commands that output nothing, and whose own effect has no bearing on a model."""
_ATTRIBUTES = [
    "parameter",
    "alias",
    "validaterange",
    "validateset",
    "validatenotnull",
    "validatenotnullorempty",
    "allownull",
]


def unknown_command(script: Script, at: int, name: str, functions: list[str]) -> PlanishError:
    hint = nearest(name, [*functions, *(command.name for command in commands().values())])
    if not hint or ("-" in name and "-" not in hint):
        hint = "a model is never run: it may use tensor commands and its own functions only"
    return script.error(at, f"there is no command {name}", hint)


def check(script: Script, tree: Syntax) -> None:
    """Raises for the first unknown command, attribute or method, or argument that is not what it seems."""
    functions = [node.value for node in tree.walk() if node.kind == "function"]
    silent = (node for node in tree.walk() if node.kind == "command" and node.value.lower() in SILENT)
    names = {node.children[0] for node in tree.walk() if node.kind == "invoke"}
    labels = {label for node in tree.walk() if node.kind == "switch" for label in node.children}
    texts = {argument for node in silent for argument in node.children} | names | labels
    known = {WRITE_OUTPUT, *FOR_EACH, *WHERE, *SILENT, *commands(), *(name.lower() for name in functions)}
    for node in tree.walk():
        is_name = node.kind == "command" or (node in names and node.kind in ("word", "constant"))
        if is_name and str(node.value).lower() not in known:
            raise unknown_command(script, node.at, str(node.value), functions)
        if node.kind == "word" and node not in texts and not re.fullmatch(r"[^\W\d]\w*", node.value):
            hint = f"to compute it, write ({node.value})"
            if not re.search(r"[\w$]", node.value):
                hint = "put arithmetic in parentheses, as in Sin ($a * $b)"
            raise script.error(node.at, f"as an argument, PowerShell reads {node.value} as text", hint)
        if node.kind == "attribute" and node.value not in _ATTRIBUTES:
            raise script.error(node.at, f"the attribute [{node.value}()] is not supported", "remove it")
        if node.kind in ("method", "member") and node.children[0].kind == "type":
            try:
                constants.static_member(node.children[0].value, node.value, called=node.kind == "method")
            except constants.NotConstantError as error:
                raise script.error(node.children[0].at, *error.args) from None
        elif node.kind == "method" and node.value.lower() not in ("containskey", "contains"):
            raise script.error(node.at, f"the method .{node.value}() is not supported", "use a command, as in Abs $x")
