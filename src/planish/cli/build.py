"""planish build"""

from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from planish.base.errors import InputError, suggestion
from planish.cli.model import Model, takes_model
from planish.cli.outputs import PROGRAM, Force
from planish.cli.terminal import note, showing_progress

if TYPE_CHECKING:
    from planish.program import Program
    from planish.targets.base import ExportFlags, OutputFormat

_SAVED_PROGRAM = "planish"
"""The format that every target has."""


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
            help="planish, for planish.load; c, for a C program; web, for a browser; config or mlir, for a CGRA.",
        ),
    ] = _SAVED_PROGRAM,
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
    from planish.targets import check_options, target_named
    from planish.targets.base import ExportFlags

    target_name, output_format = _choose_format(format, model.target)
    target = target_named(target_name)
    flags = ExportFlags(prefix, static)
    _check_flags(flags, output_format)
    if triple:
        check_options(replace(model.options(), target=target_name, triple=triple))
        target.check_triple(triple, output_format)
    outputs = model.outputs_beside(None, force)
    if output_format is None:
        outputs.check(output, PROGRAM)
    model = replace(model, target=target_name)
    program = _cross_compiled(model, triple) if triple else model.program()
    outputs.inputs += program.source_files()
    with showing_progress():
        if output_format is None:
            outputs.check(output, PROGRAM)
            program.save(output)
        else:
            compiled = program.whole()
            own = target_named(compiled.report.to_dict()["target"])  # a saved program has chosen already
            writer = own if output_format in own.formats else target
            export = partial(writer.export, compiled, output_format, flags=flags)
            if output.suffix in output_format.file_suffixes:
                outputs.folder(output.parent, lambda folder: export(folder / output.name))
            else:
                outputs.folder(output, export)
    note(f"Wrote {output}")
    if output_format and output_format.readers:
        note(output_format.readers)


def _formats() -> "list[tuple[str, OutputFormat]]":
    """Each format of each target, after that target's name."""
    from planish.targets import TARGETS, target_named

    return [(name, format) for name in TARGETS for format in target_named(name).formats]


def _choose_format(name: str, target: str) -> "tuple[str, OutputFormat | None]":
    """The target to compile for, and its format; None for a saved program. Without --target, the format chooses."""
    if name == _SAVED_PROGRAM:
        return target, None
    by_target = {owner: format for owner, format in _formats() if format.name == name}
    if not by_target:
        known = [_SAVED_PROGRAM, *(format.name for _, format in _formats())]
        raise InputError(f"there is no format '{name}'{suggestion(name, known)}")
    if target in by_target:
        return target, by_target[target]
    if target != Model.target:
        raise InputError(f"--format {name} is for the target {' or '.join(by_target)}, not {target}")
    return next(iter(by_target.items()))


def _check_flags(flags: "ExportFlags", format: "OutputFormat | None") -> None:
    """Refuses a flag that this format would not read."""
    taken = format.flags if format else ()
    for flag in fields(flags):
        if getattr(flags, flag.name) != flag.default and flag.name not in taken:
            readers = {other.name for _, other in _formats() if flag.name in other.flags}
            raise InputError(f"--{flag.name} is for --format {' or '.join(sorted(readers))}")


def _cross_compiled(model: Model, triple: str) -> "Program":
    from planish.compilation.request import CompileRequest
    from planish.program import Program

    opened, request, options = model.opened()
    with showing_progress():
        return Program(CompileRequest.of(opened, request, replace(options, triple=triple), model.cache))
