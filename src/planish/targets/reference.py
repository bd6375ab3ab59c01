"""The NumPy interpreter as a target. It runs the graph as imported, so that no pass can mislead it."""

from collections.abc import Sequence

import numpy as np

from planish.base.dtypes import Array
from planish.interpret.graphs import interpret
from planish.ir.graph import SEED, Graph
from planish.runtime.executable import Executable, seed_value
from planish.runtime.signature import Signature
from planish.symbolic import symbols_of

STAGES = ()


def status() -> str:
    return "ready: the NumPy interpreter, for checking"


class Interpreted(Executable):
    def __init__(self, graph: Graph, signature: Signature) -> None:
        self.graph = graph
        self.signature = signature

    def run(self, arrays: Sequence[Array], seed: int | None = None) -> list[Array]:
        sizes = self.signature.bind([array.shape for array in arrays])
        symbols = {symbol: sizes[symbol.name] for x in self.graph.inputs for symbol in symbols_of(*x.shape)}
        return [
            np.array(result, order="C") for result in interpret(self.graph, arrays, symbols | {SEED: seed_value(seed)})
        ]
