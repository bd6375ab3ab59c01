"""planish exec"""

import os
import runpy
import shutil
import sys
from typing import Annotated

import typer

from planish.base.errors import InputError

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
    from planish.session.installing import install

    if not is_module:
        program = _script(program)
    sys.argv = [program, *(arguments or [])]
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(program))
    install(fallback=not no_fallback)
    try:
        if is_module:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(program, run_name="__main__")
    except Exception as error:
        _show(error)
        sys.exit(1)


def _script(name: str) -> str:
    found = name if os.path.exists(name) else shutil.which(name)
    if found is None:
        raise InputError(f"there is no file or command '{name}'; for a module, give -m")
    if found != name:
        with open(found, "rb") as file:
            if not file.readline().startswith(b"#!"):
                raise InputError(f"{found} is not a Python script: give the script alone, as in `planish exec app.py`")
    return found


def _show(error: Exception) -> None:
    """As Python would have, without the frames that started the program."""
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        trace = trace.tb_next
    sys.excepthook(type(error), error.with_traceback(trace), trace)
