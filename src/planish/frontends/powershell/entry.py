"""Finds the function of a script that is the model, and the definitions that it may use."""

from planish.base.errors import InputError
from planish.frontends.powershell import constants
from planish.frontends.powershell.arguments import nearest
from planish.frontends.powershell.script import Script, Syntax


def entry_function(script: Script, tree: Syntax, wanted: str | None) -> Syntax | None:
    """The function that is asked for, or in a script that calls none, the one that no other calls.

    None means that the script itself is the model.
    """
    statements = tree.children[1].children
    functions = {node.value.lower(): node for node in statements if node.kind == "function"}
    if wanted is not None:
        if wanted.lower() not in functions:
            message = f"{script.name} has no function '{wanted}'"
            hint = nearest(wanted, [node.value for node in functions.values()])
            raise InputError(f"{message}; {hint}" if hint else message)
        return functions[wanted.lower()]
    if not functions or len(definitions(tree)) < len(statements):
        return None
    called: set[str] = set()
    for name, function in functions.items():
        called |= _names_of("command", function) - {name}
    roots = [node for name, node in functions.items() if name not in called] or list(functions.values())
    if len(roots) > 1:
        names = ", ".join(node.value for node in roots)
        raise InputError(f"{script.name} has several functions ({names}): choose one with entry= or --entry")
    return roots[0]


def definitions(tree: Syntax) -> list[Syntax]:
    """The statements of a script that define a function or a constant."""
    parameters, statements = tree.children
    known = set(constants.AUTOMATIC)
    for parameter in parameters.children:
        if any(part.kind == "default" for part in parameter.children):
            known.add(parameter.value.lower())
    found = []
    for node in statements.children:
        if node.kind == "function" or (node.kind == "command" and node.value.lower() == "set-strictmode"):
            found.append(node)
        elif node.kind == "assign" and not _is_calling(node):
            target, source = node.children
            assigned = _names_of("variable", target)
            used = _names_of("variable", source, without=("script",))
            if node.value != "=" or target.kind in ("index", "member"):  # such as +=
                used |= assigned
            if used <= known:
                known |= assigned
                found.append(node)
    return found


def _is_calling(tree: Syntax) -> bool:
    return any(node.kind in ("command", "invoke") for node in tree.walk(without=("script",)))


def _names_of(kind: str, tree: Syntax, without: tuple[str, ...] = ()) -> set[str]:
    return {node.value.lower().removeprefix("script:") for node in tree.walk(without) if node.kind == kind}
