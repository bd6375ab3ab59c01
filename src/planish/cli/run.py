"""planish run"""

import zipfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from planish.base.dtypes import Array
from planish.cli.feeds import FeedFiles, describe, feeds_for
from planish.cli.model import Model, takes_model
from planish.cli.terminal import note, showing_progress, writing


@takes_model
def command(
    model: Model,
    files: FeedFiles = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="Save the outputs as a .npz file.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Makes random ops repeat.")] = None,
) -> None:
    """Compile a model and run it."""
    program = model.program()
    feeds = feeds_for(program.inputs, files)
    with showing_progress():
        results = program.run(feeds, seed=seed)
    for name, array in results.items():
        print(describe(name, array))
        print(np.array2string(array, precision=5, threshold=24, edgeitems=3, max_line_width=120))
    if output:
        _save(results, output)
        note(f"Wrote {output}")


def _save(arrays: dict[str, Array], path: Path) -> None:
    """As np.savez, which would take an output named 'file' for its own argument."""
    with writing(path), zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)
