"""planish exec"""

import os
import shutil
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Annotated, Any

import typer

from planish.base.errors import InputError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

SETTINGS = {"allow_interspersed_args": False}  # whatever follows the program's name is the program's


def command(
    program: Annotated[str, typer.Argument(metavar="SCRIPT", help="A Python file, or a command that pip installed.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARGS]...", help="Passed on as they are.")] = None,
    is_module: Annotated[bool, typer.Option("-m", help="SCRIPT is a module, as in python -m.")] = False,
    no_fallback: Annotated[
        bool, typer.Option("--no-fallback", help="A model that Planish refuses is an error, and not onnxruntime's.")
    ] = False,
) -> None:
    """Run a Python program with Planish in onnxruntime's place."""
    from planish.session.children import install_with_children

    script, entry = (None, None) if is_module else _script(program)
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(script)) if script else os.getcwd()
    sys.argv = [script or "-m", *(arguments or [])]
    install_with_children(fallback=not no_fallback)
    # Unlike runpy's, this module stays in its place for threads and exit handlers that outlive its last line.
    main = ModuleType("__main__")
    try:
        if entry:
            sys.exit(entry.load()())
        if script:
            main.__file__ = os.path.abspath(script)
            main.__loader__ = SourceFileLoader("__main__", main.__file__)
            code = compile(main.__loader__.get_data(main.__file__), main.__file__, "exec", dont_inherit=True)
        else:
            code = _fill_from_module(main, program)
        sys.modules["__main__"] = main
        sys.modules["__mp_main__"] = main  # its name in what spawned workers send back
        exec(code, vars(main))
    except Exception as error:
        _show(error)
        sys.exit(1)


def _fill_from_module(main: ModuleType, name: str) -> CodeType:
    """As `python -m` does. Gives the code to run."""
    spec = find_spec(name)
    if spec and spec.submodule_search_locations is not None:
        name += ".__main__"
        spec = find_spec(name)
    loader: Any = spec and spec.loader
    if not spec or not loader or (code := loader.get_code(name)) is None:
        raise ModuleNotFoundError(f"there is no module '{name}' to run")
    vars(main).update(__spec__=spec, __loader__=loader, __package__=spec.parent, __file__=spec.origin)
    sys.argv[0] = spec.origin or name
    return code


def _script(name: str) -> tuple[str, "EntryPoint | None"]:
    """Its file; and, for one of the launchers that pip installs on Windows, the function that this would call."""
    found = name if os.path.isfile(name) else shutil.which(name)
    if found is None:
        raise InputError(f"there is no file or command '{name}'; for a module, give -m")
    if found.lower().endswith(".exe"):
        from importlib.metadata import entry_points

        for entry in entry_points(group="console_scripts", name=Path(found).stem):
            return found, entry
    elif found == name or _starts_like_a_script(found):
        return found, None
    raise InputError(f"{found} is not a Python script: give the script alone, as in `planish exec app.py`")


def _starts_like_a_script(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(2) == b"#!"


def _show(error: Exception) -> None:
    """As Python would have, without the frames that started the program."""
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__name__") == __name__:
        trace = trace.tb_next
    sys.excepthook(type(error), error.with_traceback(trace), trace)
