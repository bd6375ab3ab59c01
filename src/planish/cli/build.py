"""planish build"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from planish.base.errors import InputError, suggestion
from planish.cli.model import Model, takes_model
from planish.cli.terminal import note, showing_progress, writing

if TYPE_CHECKING:
    from planish.program import Program

_TARGET_OF = {"planish": None, "c": "cpu", "web": "webgpu", "config": "cgra"}


@takes_model
def command(
    model: Model,
    output: Annotated[
        Path,
        typer.Option(
            "-o", "--output", metavar="OUT", help="The .planish file to write; for the other formats, a folder."
        ),
    ],
    format: Annotated[
        str,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help="planish, for planish.load; c, for a C program; web, for a browser; config, for a CGRA.",
        ),
    ] = "planish",
    triple: Annotated[
        str | None, typer.Option("--triple", metavar="TRIPLE", help="Cross-compile, as for aarch64-linux-gnu.")
    ] = None,
    prefix: Annotated[str, typer.Option("--name", metavar="NAME", help="For c: names files and functions.")] = "model",
    static: Annotated[
        bool, typer.Option("--static", help="For c: fixed sizes, the caller's arena, no allocation and no threads.")
    ] = False,
) -> None:
    """Compile a model ahead of time."""
    if format not in _TARGET_OF:
        raise InputError(f"there is no format '{format}'{suggestion(format, _TARGET_OF)}")
    target = _TARGET_OF[format] or model.target
    if model.target not in ("cpu", target):
        raise InputError(f"--format {format} is for the target {target}, not {model.target}")
    if static and format != "c":
        raise InputError("--static is for --format c")
    if triple and target != "cpu":
        raise InputError("--triple is for the target cpu")
    if not model.is_saved and output.exists() and Path(model.name).exists() and output.samefile(model.name):
        raise InputError(f"{output} is the model itself: write to another file")
    program = _cross_compiled(model, triple) if triple else model.program(target=target)
    with showing_progress(), writing(output):
        written = [output]
        if format == "planish":
            program.save(output)
        elif format == "c":
            written = _write_c(program, output, prefix, static)
        else:
            program.whole().executable.export(format, output)
    note(f"Wrote {', '.join(map(str, written))}")


def _cross_compiled(model: Model, triple: str) -> "Program":
    from dataclasses import replace

    from planish.program import Program
    from planish.recipe import Model as Opened
    from planish.recipe import Recipe

    opened, request, options = model.opened()
    with showing_progress():
        return Program(Recipe(Opened(opened), request, replace(options, triple=triple), model.cache))


def _write_c(program: "Program", folder: Path, name: str, static: bool) -> list[Path]:
    from planish.runtime.native import NativeExecutable
    from planish.targets.cpu.c_output import write_c

    executable = program.whole().executable
    if not isinstance(executable, NativeExecutable):
        raise InputError("--format c needs a program for the target cpu")
    return write_c(executable.artifact, executable.signature, folder, name, static=static)
