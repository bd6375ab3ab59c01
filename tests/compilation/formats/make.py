"""Writes the samples of the current format, unless it has some."""

import pickle
from pathlib import Path

import numpy as np
from support.text_onnx import layer, lookup, summed_over_fed_axes

import planish
from planish.runtime.package import VERSION

SOURCE = """
def function(pair):
    return pair["a"] + pair["b"], (pair["a"] * pair["b"]).sum()
"""

folder = Path(__file__).parent / str(VERSION)
folder.mkdir()
program = planish.compile(layer(), cpu="x86-64-v3")
program.save(folder / "layer.planish")
(folder / "layer.pickle").write_bytes(pickle.dumps(program, 4))
planish.compile(lookup(), cpu="x86-64-v3").save(folder / "lookup.planish")
planish.compile(summed_over_fed_axes()).save(folder / "source.planish")
exec(compile(SOURCE, "sample.py", "exec"), names := {})  # so that its report holds no path of this machine
pair = {"a": np.zeros(2, np.float32), "b": np.zeros(2, np.float32)}
planish.jit(names["function"], cpu="x86-64-v3").compile(pair).save(folder / "function.planish")
