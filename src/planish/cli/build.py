"""planish build"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from planish.base.errors import InputError, suggestion
from planish.cli.model import Model, takes_model
from planish.cli.outputs import PROGRAM, Force, Outputs
from planish.cli.terminal import note, showing_progress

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
    force: Force = False,
) -> None:
    """Compile a model ahead of time."""
    if format not in _TARGET_OF:
        raise InputError(f"there is no format '{format}'{suggestion(format, _TARGET_OF)}")
    target = _TARGET_OF[format] or model.target
    if model.target not in ("cpu", target):
        raise InputError(f"--format {format} is for the target {target}, not {model.target}")
    if (static or prefix != "model") and format != "c":
        raise InputError(f"{'--static' if static else '--name'} is for --format c")
    if triple and target != "cpu":
        raise InputError("--triple is for the target cpu")
    if triple:
        from planish.targets.cpu.machine.triples import check_triple

        check_triple(triple, needs_elf=format == "c")
    outputs = model.outputs_beside(None, force)
    if format == "planish":
        outputs.check(output, PROGRAM)
    program = _cross_compiled(model, triple) if triple else model.program(target=target)
    outputs.inputs += program.source_files()
    with showing_progress():
        if format == "planish":
            outputs.check(output, PROGRAM)
            program.save(output)
            written = [output]
        elif format == "c":
            written = outputs.folder(output, lambda folder: _write_c(program, folder, prefix, static))
        else:
            _export(program, format, output, outputs)
            written = [output]
    note(f"Wrote {', '.join(map(str, written))}")


def _cross_compiled(model: Model, triple: str) -> "Program":
    from dataclasses import replace

    from planish.compilation.recipe import Recipe
    from planish.program import Program

    opened, request, options = model.opened()
    options.check_all_are_read()
    with showing_progress():
        return Program(Recipe.of(opened, request, replace(options, triple=triple), model.cache))


def _export(program: "Program", format: str, output: Path, outputs: Outputs) -> None:
    export = program.whole().executable.export
    if format == "config" and output.suffix in (".yaml", ".yml"):  # one file, and two beside it
        outputs.folder(output.parent, lambda folder: export(format, folder / output.name))
    else:
        outputs.folder(output, lambda folder: export(format, folder))


def _write_c(program: "Program", folder: Path, name: str, static: bool) -> list[Path]:
    from planish.runtime.cpu.native import NativeExecutable
    from planish.targets.cpu.host.c_output import write_c

    executable = program.whole().executable
    if not isinstance(executable, NativeExecutable):
        raise InputError("--format c needs a program for the target cpu")
    return write_c(executable.artifact, executable.signature, folder, name, static=static)
