"""planish compare"""

from typing import Annotated

import typer

from planish.cli.feeds import FeedFiles, feeds_for
from planish.cli.model import Model, takes_model
from planish.cli.terminal import showing_progress


@takes_model
def command(
    model: Model,
    files: FeedFiles = None,
    against: Annotated[
        str, typer.Option(metavar="NAME", help="reference (the NumPy interpreter), onnxruntime, or another target.")
    ] = "reference",
    tolerance: Annotated[
        float | None,
        typer.Option(metavar="X", min=0, help="The relative error that counts. Default: by the types of each value."),
    ] = None,
) -> None:
    """Find the first source operation whose value differs. The exit status is 1 if there is one."""
    from planish.comparing import compare
    from planish.compilation.specialising import declared_inputs

    frontend, request, options = model.parts()
    feeds = feeds_for(declared_inputs(frontend, request), files)
    with showing_progress():
        comparison = compare(frontend, request, options, feeds, against, tolerance)
    print(comparison)
    if comparison.departure:
        raise typer.Exit(1)
