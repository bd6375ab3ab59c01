"""planish profile"""

import json
from pathlib import Path
from typing import Annotated

import typer

from planish.base.errors import InputError
from planish.cli.explain import AsJson, HtmlFile, show
from planish.cli.feeds import FeedFiles, feeds_for
from planish.cli.model import Model, takes_model
from planish.cli.outputs import INSPECTOR, TRACE, Force
from planish.cli.terminal import note, showing_progress


@takes_model
def command(
    model: Model,
    files: FeedFiles = None,
    as_json: AsJson = False,
    html: HtmlFile = None,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a trace that Perfetto opens.")] = None,
    force: Force = False,
) -> None:
    """Measure a model's time by source operation."""
    if html and trace and html.resolve() == trace.resolve():
        raise InputError(f"--html and --trace both name {trace}")
    outputs = model.outputs_beside(files, force)
    outputs.check(html, INSPECTOR)
    outputs.check(trace, TRACE)
    program = model.program()
    outputs.inputs += program.source_files()
    feeds = feeds_for(program.inputs, files)
    with showing_progress():
        profile = program.profile(feeds)
    show(profile, as_json, html, outputs)
    if trace:
        with outputs.file(trace, TRACE) as stream:
            stream.write(json.dumps(profile.to_trace()).encode())
        note(f"Wrote {trace}")
