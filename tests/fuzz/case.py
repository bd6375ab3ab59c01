"""A model with the feeds of its calls and its options: all that it takes to repeat a failure."""

import json
import random
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper

from fuzz.draft import CALLS, Draft
from fuzz.layers import add_layer
from fuzz.processors import draw_processor
from fuzz.recipes import extend
from fuzz.recipes.quantised import MICROSOFT, QUANTISED


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    calls: list[dict[str, np.ndarray]]
    options: dict
    processor: dict | None = None
    """The traits of the processor to compile for, if not this one."""

    def edited(self, nodes, inputs, outputs, calls):
        """Another graph on the same weights, without what its outputs do not need."""
        kept, needed = [], {output.name for output in outputs}
        for node in reversed(nodes):
            if not needed.isdisjoint(node.output):
                kept.insert(0, node)
                needed |= names_read(node)
        inputs = [x for x in inputs if x.name in needed]
        weights = [tensor for tensor in self.model.graph.initializer if tensor.name in needed]
        graph = helper.make_graph(kept, "fuzzed", inputs, outputs, weights)
        model = helper.make_model(graph, opset_imports=self.model.opset_import, ir_version=10)
        return replace(self, model=model, calls=[{x.name: feeds[x.name] for x in inputs} for feeds in calls])

    def save(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(self.model, folder / "model.onnx")
        (folder / "options.json").write_text(json.dumps(self.options))
        (folder / "processor.json").write_text(json.dumps(self.processor))
        for number, feeds in enumerate(self.calls):
            np.savez(folder / f"inputs{number}.npz", **feeds)

    def __str__(self):
        lines = [line[:300] for line in onnx.printer.to_text(self.model.graph).splitlines()]
        for feeds in self.calls:
            lines.append(f"feeds: { {name: x.tolist() if 0 < x.size < 9 else x.shape for name, x in feeds.items()} }")
        return "\n".join([*lines, f"opset {self.model.opset_import[0].version}, {self.options}, {self.processor}"])


def names_read(node):
    inner = (names_read(part) for attribute in node.attribute for part in attribute.g.node)
    return set(node.input).union(*inner)


def generate(seed):
    rng = random.Random(seed)
    draft = Draft(rng, rng.choice((12, 13, 14, 17, 17, 18, 20, 21, 22, 23)))
    is_quantised = seed % 10 == 8
    if is_quantised:
        draft.opset = max(draft.opset, 21)  # which brought blocks and 4-bit integers
        extend(draft, 1, QUANTISED)
        extend(draft, rng.choice((0, 0, 1, 2)))
    if seed % 10 == 5:
        add_layer(draft)
        extend(draft, rng.choice((0, 1, 2)))
    while not any(x.name[0] == "v" for x in draft.values):
        extend(draft, rng.choice((1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 8)))
    read = set().union(*map(names_read, draft.nodes))
    made = [x for x in dict.fromkeys(draft.values) if x.name[0] == "v"]
    outputs = [x.info() for x in made if x.name not in read or x is made[-1] or rng.random() < 0.08]
    whole = helper.make_graph([], "fuzzed", [], [], draft.weights)
    opsets = [helper.make_opsetid("", draft.opset), helper.make_opsetid(MICROSOFT, 1)]
    model = helper.make_model(whole, opset_imports=opsets)
    options = {"threads": rng.choice((1, 1, 2, 3)), "precision": rng.choice(["default"] * 7 + ["strict"])}
    # Products of bytes use instructions that exist only at some widths.
    text = onnx.printer.to_text(helper.make_graph(draft.nodes, "nodes", [], []))
    any_width = not is_quantised and "Integer" not in text
    case = Case(model, [], options, draw_processor(rng, any_width=any_width) if rng.random() < 0.8 else None)
    calls = [{name: arrays[call] for name, (_, arrays) in draft.inputs.items()} for call in range(CALLS)]
    return case.edited(draft.nodes, [info for info, _ in draft.inputs.values()], outputs, calls)
