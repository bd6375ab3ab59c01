"""Refuses what a model cannot hold wherever it stands, even in a function or a branch that is never used."""

import re

from planish.frontends.powershell import constants
from planish.frontends.powershell.arguments import nearest
from planish.frontends.powershell.commands import commands
from planish.frontends.powershell.script import Script, Syntax

WRITE_OUTPUT = "write-output"
_ATTRIBUTES = [
    "parameter",
    "alias",
    "validaterange",
    "validateset",
    "validatenotnull",
    "validatenotnullorempty",
    "allownull",
]


def check(script: Script, tree: Syntax) -> None:
    """Raises for the first unknown command, attribute or method, or argument that is not what it seems."""
    functions = [node.value for node in tree.walk() if node.kind == "function"]
    known = {WRITE_OUTPUT, *commands(), *(name.lower() for name in functions)}
    for node in tree.walk():
        if node.kind == "command" and node.value.lower() not in known:
            hint = nearest(node.value, [*functions, *(command.name for command in commands().values())])
            if not hint or ("-" in node.value and "-" not in hint):
                hint = "a model is never run: it may use tensor commands and its own functions only"
            raise script.error(node.at, f"there is no command {node.value}", hint)
        if node.kind == "word" and not re.fullmatch(r"[^\W\d]\w*", node.value):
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
        elif node.kind == "method":
            raise script.error(node.at, f"the method .{node.value}() is not supported", "use a command, as in Abs $x")
