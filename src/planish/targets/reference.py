"""The NumPy interpreter as a target. It runs the graph as imported, so that no pass can mislead it."""

from collections.abc import Sequence

import numpy as np

from planish.base.dtypes import Array
from planish.interpret.graphs import interpret
from planish.ir.graph import SEED, Graph
from planish.report.records import Command, LaunchRecord
from planish.runtime.executable import Executable, seed_value
from planish.runtime.signature import Signature
from planish.symbolic import symbols_of
from planish.targets.base import Built, Target


class Reference(Target):
    stages = ("import",)
    keeps_constants = True

    def status(self) -> str:
        return "ready: the NumPy interpreter, for checking"

    def compile_graph(self, graph: Graph, signature: Signature) -> Built:
        # The interpreter is one launch of all that is live; without it, every operation would be reported dead.
        live = graph.provenance.union(node.origins for region in graph.with_regions() for node in region.nodes())
        launches = [LaunchRecord(Command(0, live), "interpreted", "interpreter", {})] if live else []
        return Built(Interpreted(graph, signature), launches, graph.provenance)


class Interpreted(Executable):
    def __init__(self, graph: Graph, signature: Signature) -> None:
        self.graph = graph
        self.signature = signature

    def run(self, arrays: Sequence[Array], seed: int | None = None) -> list[Array]:
        sizes = self.signature.bind([array.shape for array in arrays])
        symbols = {symbol: sizes[symbol.name] for x in self.graph.inputs for symbol in symbols_of(*x.shape)}
        symbols[SEED] = seed_value(seed)
        return [np.array(result, order="C") for result in interpret(self.graph, arrays, symbols)]
