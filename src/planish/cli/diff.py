"""planish diff"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from planish.base.errors import InputError
from planish.cli.explain import AsJson, show
from planish.cli.outputs import INSPECTOR, Force, Outputs

_HOW = "write one with `planish profile MODEL --json > FILE`"


def command(
    before: Annotated[Path, typer.Argument(metavar="BEFORE", help="What `planish profile --json` printed.")],
    after: Annotated[Path, typer.Argument(metavar="AFTER", help="Another such file.")],
    as_json: AsJson = False,
    html: Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Write it as one HTML file.")] = None,
    force: Force = False,
) -> None:
    """Show two profiles side by side, by source operation."""
    from planish.report.diff import ProfileDiff

    outputs = Outputs(force, [before, after])
    outputs.check(html, INSPECTOR)
    profiles = _read(before), _read(after)
    try:
        diff = ProfileDiff(*profiles)
    except (LookupError, TypeError, AttributeError):
        raise InputError(f"{before} or {after} is not a whole profile: {_HOW}") from None
    show(diff, as_json, html, outputs)


def _read(path: Path) -> dict[str, Any]:
    try:
        profile = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from None
    except (ValueError, RecursionError):
        raise InputError(f"{path} is not JSON: {_HOW}") from None
    if not isinstance(profile, dict) or "total_ms" not in profile:
        raise InputError(f"{path} is not a profile: {_HOW}")
    return profile
