"""planish profile"""

import json
from pathlib import Path
from typing import Annotated

import typer

from planish.cli.explain import AsJson, HtmlFile, show
from planish.cli.feeds import FeedFiles, feeds_for
from planish.cli.model import Model, takes_model
from planish.cli.terminal import note, showing_progress, writing


@takes_model
def command(
    model: Model,
    files: FeedFiles = None,
    as_json: AsJson = False,
    html: HtmlFile = None,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a trace that Perfetto opens.")] = None,
) -> None:
    """Measure a model's time by source operation."""
    program = model.program()
    feeds = feeds_for(program.inputs, files)
    with showing_progress():
        profile = program.profile(feeds)
    show(profile, as_json, html)
    if trace:
        with writing(trace):
            trace.write_text(json.dumps(profile.to_trace()), "utf-8")
        note(f"Wrote {trace}")
