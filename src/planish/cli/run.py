"""planish run"""

import zipfile
from pathlib import Path
from typing import Annotated, BinaryIO

import numpy as np
import typer

from planish.base.dtypes import Array
from planish.cli.feeds import FeedFiles, describe, feeds_for
from planish.cli.model import Model, takes_model
from planish.cli.outputs import ARRAYS, Force
from planish.cli.terminal import note, showing_progress


@takes_model
def command(
    model: Model,
    files: FeedFiles = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="Save the outputs as a .npz file.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Makes random ops repeat.")] = None,
    force: Force = False,
) -> None:
    """Compile a model and run it."""
    outputs = model.outputs_beside(files, force)
    outputs.check(output, ARRAYS)
    program = model.program()
    outputs.inputs += program.source_files()
    feeds = feeds_for(program.inputs, files)
    with showing_progress():
        results = program.run(feeds, seed=seed)
    results = {name: array.astype(str) if array.dtype == object else array for name, array in results.items()}
    for name, array in results.items():
        print(f"{name} text{list(array.shape)}" if array.dtype.kind == "U" else describe(name, array))
        print(np.array2string(array, precision=5, threshold=24, edgeitems=3, max_line_width=120))
    if output:
        with outputs.file(output, ARRAYS) as stream:
            _save(results, stream)
        note(f"Wrote {output}")


def _save(arrays: dict[str, Array], stream: BinaryIO) -> None:
    """As np.savez, which would take an output named 'file' for its own argument."""
    with zipfile.ZipFile(stream, "w") as archive:
        archive.comment = ARRAYS.text
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)
