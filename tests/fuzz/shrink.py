"""Makes a failing case as small as it can be while it still fails."""

from dataclasses import replace

from onnx import helper

import planish


def shrink(case, fails):
    while smaller := next(filter(fails, _candidates(case)), None):
        case = smaller
    return case


def _info(name, array, *, with_sizes=True):
    shape = array.shape if with_sizes else [None] * array.ndim
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


def _candidates(case):
    """One call only; an inner value as the one output, or as an input; fixed sizes; one thread; this processor."""
    graph = case.model.graph
    nodes, inputs, outputs = list(graph.node), list(graph.input), list(graph.output)
    if len(case.calls) > 1:
        yield from (replace(case, calls=[feeds]) for feeds in case.calls)
        return
    (feeds,) = case.calls
    if len(outputs) > 1:
        yield from (case.edited(nodes, inputs, [output], case.calls) for output in outputs)
        yield from (case.edited(nodes, inputs, [y for y in outputs if y is not gone], case.calls) for gone in outputs)
    returned = {output.name for output in outputs}
    inner = [name for node in nodes if returned.isdisjoint(node.output) for name in node.output]
    values = {name: array for name in inner if (array := _value(case, name)) is not None}
    for name in inner:
        output = (
            _info(name, values[name], with_sizes=False) if name in values else helper.make_empty_tensor_value_info(name)
        )
        yield case.edited(nodes, inputs, [output], case.calls)
    for node in reversed(nodes):
        if values.keys() >= set(node.output):
            cut, rest = {name: values[name] for name in node.output}, [other for other in nodes if other is not node]
            for with_sizes in (True, False):
                added = [_info(name, array, with_sizes=with_sizes) for name, array in cut.items()]
                yield case.edited(rest, inputs + added, outputs, [feeds | cut])
    if (exact := [_info(x.name, feeds[x.name]) for x in inputs]) != inputs:
        yield case.edited(nodes, exact, outputs, case.calls)
    if case.options["threads"] > 1:
        yield replace(case, options=case.options | {"threads": 1})
    if case.processor:
        yield replace(case, processor=None)


def _value(case, name):
    try:
        return planish.compile(case.model, target="reference", outputs=[name], cache=False).run(case.calls[0])[name]
    except Exception:  # the fault that is being shrunk may be the importer's or the interpreter's
        return None
