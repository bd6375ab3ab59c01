"""planish explain"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from planish.base.errors import InputError, NeedsValuesError, suggestion
from planish.cli.feeds import FeedFiles, feeds_for
from planish.cli.model import Model, takes_model
from planish.cli.outputs import INSPECTOR, Force, Outputs
from planish.cli.terminal import note, showing_progress

if TYPE_CHECKING:
    from planish.frontends.request import Request
    from planish.report.diff import ProfileDiff
    from planish.report.report import Report
    from planish.targets.base import Options

AsJson = Annotated[bool, typer.Option("--json", help="Print it as JSON.")]
HtmlFile = Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Write the inspector, one HTML file.")]


@takes_model
def command(
    model: Model,
    as_json: AsJson = False,
    html: HtmlFile = None,
    stage: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Print one stage: import, graph, loops, host, or one of the target's."),
    ] = None,
    files: FeedFiles = None,
    force: Force = False,
) -> None:
    """Show what became of each operation, and why."""
    if not model.is_saved:
        model.check_options()
    if stage is not None:
        if as_json or html:
            raise InputError("--stage prints one stage as text, so it cannot go with --json or --html")
        print(_stage_text(model, stage, files))
        return
    outputs = model.outputs_beside(files, force)
    outputs.check(html, INSPECTOR)
    script = model.parts() if model.name.lower().endswith(".ps1") and not as_json else None
    if script and not html and _shown_without_types(*script):
        return
    program = model.program()
    outputs.inputs += program.source_files()
    try:
        report = None if files else program.report
    except InputError:  # it is compiled on first use
        report = None
    if report is None:
        feeds = feeds_for(program.inputs, files)
        with showing_progress():
            report = program.compiled_for(feeds)[0].report
    if script:
        print(_partition(*script, report), end="\n\n")
    show(report, as_json, html, outputs)


def _shown_without_types(frontend: Any, request: "Request", options: "Options") -> bool:
    """A script's partition needs no types, though compiling it does."""
    if not frontend.untyped_inputs(request):
        return False
    print(_partition(frontend, request, options, None))
    note("Give each input a --type to see shapes, bytes and kernels.")
    return True


def _partition(frontend: Any, request: "Request", options: "Options", report: "Report | None") -> str:
    from planish.frontends.powershell import partition_report

    return _safe(partition_report(frontend, request, options.fusion, report.to_dict() if report else None))


def _safe(text: str) -> str:
    """With no control characters but tabs and the ends of lines."""
    from planish.report.text import printable

    lines = []
    for line in text.rstrip("\n").split("\n"):
        lines.append("\t".join(printable(column) for column in line.split("\t")))
    return "\n".join(lines)


def show(report: "Report | ProfileDiff", as_json: bool, html: Path | None, outputs: Outputs) -> None:
    if html:
        with outputs.file(html, INSPECTOR) as stream:
            stream.write(report.to_html().encode())
    print(json.dumps(report.to_dict(), indent=1) if as_json else report)
    if html:
        note(f"Wrote {html}")


class _Reached(BaseException):
    """Ends a compilation at the stage that was asked for, with its text."""


def _stage_text(model: Model, stage: str, files: list[str] | None) -> str:
    from planish.compilation.pipeline import compile_model
    from planish.compilation.specialising import specialised
    from planish.targets import target_named

    frontend, request, options = model.parts()
    known = target_named(options.target).stages
    if stage not in known:
        hint = suggestion(stage, known) or f"; there are {', '.join(known)}"
        raise InputError(f"the {options.target} target has no stage '{stage}'{hint}")
    reached = []

    def observe(name: str, text: Callable[[], str]) -> None:
        if name == stage:
            raise _Reached(text())
        reached.append(name)

    try:
        with showing_progress():
            try:
                compile_model(frontend, request, options, observe)
            except NeedsValuesError:
                feeds = feeds_for(frontend.declared(request)[0], files)
                compile_model(frontend, specialised(frontend, request, feeds), options, observe)
    except _Reached as found:
        return _safe(found.args[0])
    raise InputError(f"{frontend.name} does not pass through the stage '{stage}'; there are {', '.join(reached)}")
