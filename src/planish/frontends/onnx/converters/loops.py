"""Loop and Scan."""

from collections.abc import Callable, Sequence

import onnx

from planish import operators as ops
from planish.base.dtypes import BOOL
from planish.base.errors import ModelError
from planish.frontends.onnx.containers import Form, Item, Listed, Packed, as_sequence, as_tensor
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.frontends.onnx.scopes import Subgraph
from planish.frontends.onnx.structure import names_read
from planish.ir.graph import Value
from planish.operators.primitives.control import visible_symbols
from planish.symbolic import Size, Symbol, symbols_of

Body = Callable[[Symbol, list[Item]], list[Item]]


class _ReadAgain(Exception):
    """The body showed that what it carries is less regular than was assumed."""


def _repeat(
    limit: Size | None, start: Sequence[Item], body: Body, *, conditional: bool = False, listed: int = 0
) -> list[Item]:
    """As `ops.loop`, for any items. The body gives the next state and then the tensors to stack, and so does this.

    A tensor whose shape cannot be shown to stay the same is collected in a sequence, and checked at the end.
    The first `listed` of those tensors are wanted as sequences, and not stacked.
    """
    visible = visible_symbols()
    provenance = ops.current().provenance
    recorded = len(provenance.operations)
    carried = len(start)
    state = list(start)
    forms = [Form.of(x) for x in start]
    collected: list[int] = []

    def step(iteration: Symbol, parts: list[Value]) -> tuple[list[Value], list[Value]]:
        remaining = iter(parts)
        before = [form.put_together(remaining) for form in forms]
        results = body(iteration, before[:carried])
        if len(results) < carried:
            raise ModelError(f"its body gives {len(results)} values, but carries {carried}")
        after = results[:carried]
        items = [as_tensor(x) for x in results[carried:]]
        lists = [as_sequence(x) for x in before[carried:]]
        for number, item in enumerate(items):
            if number not in collected and not symbols_of(*item.shape) <= visible:
                collected.append(number)
                state.append(Listed(item.dtype))
                lists.append(Listed(item.dtype))
        after += [sequence.spliced(sequence.length, 0, [items[n]]) for sequence, n in zip(lists, collected)]
        assumed = list(forms)
        forms.extend(Form.of(x) for x in state[len(forms) :])
        forms[:] = [form.admitting(x, visible) for form, x in zip(forms, after)]
        if forms != assumed:
            raise _ReadAgain
        return _parts(forms, after), [item for number, item in enumerate(items) if number not in collected]

    while True:
        provenance.forget_from(recorded)
        try:
            last, stacked = ops.loop(limit, _parts(forms, state), step, conditional=conditional)
        except _ReadAgain:
            continue
        remaining = iter(last)
        results = [form.put_together(remaining) for form in forms]
        lists = dict(zip(collected, map(as_sequence, results[carried:])))
        rows = iter(stacked)
        del results[carried:]
        for number in range(len(lists) + len(stacked)):
            if number in lists:
                results.append(lists[number] if number < listed else lists[number].joined(0, stacked=True))
            else:
                results.append(Packed.of_rows(next(rows)) if number < listed else next(rows))
        return results


def _parts(forms: Sequence[Form], items: Sequence[Item]) -> list[Value]:
    return [part for form, x in zip(forms, items) for part in form.take_apart(x)]


@converter("Loop", containers=True)
def loop(node: OnnxNode, count: Item | None = None, condition: Item | None = None, *start: Item) -> list[Item]:
    body: Subgraph = node["body"]
    if len(body.proto.input) < 2 + len(start) or len(body.proto.output) < 1 + len(start):
        raise ModelError("its body must take the iteration and the condition, and give the condition, before its state")
    limit = None if count is None else ops.read_size(as_tensor(count), at_least_zero=True)
    going = ops.constant(True, BOOL) if condition is None else as_tensor(condition)

    # A list that only grows is written in place, as the stacked outputs are, and not copied in every iteration.
    grown = [i for i, x in enumerate(start) if isinstance(x, Listed) and not x.items and _only_appends(body.proto, i)]
    kept = [i for i in range(len(start)) if i not in grown]
    # The condition is carried only by a loop that may stop early.
    stops = [] if limit is not None and _is_true(going) and _never_stops(body) else [going]

    def step(iteration: Symbol, state: list[Item]) -> list[Item]:
        carried = dict(zip(kept, state[len(stops) :]))
        goes_on, *results = body(
            _as_declared(ops.sizes(iteration), body.proto.input[0]),
            _as_declared(ops.constant(True, BOOL), body.proto.input[1]),
            *(carried.get(i, x) for i, x in enumerate(start)),
        )
        appended = [as_sequence(results[i]).at(0) for i in grown]
        next_stops = [goes_on] if stops else []
        return [*next_stops, *(results[i] for i in kept), *appended, *results[len(start) :]]

    state = [*stops, *(start[i] for i in kept)]
    results = _repeat(limit, state, step, conditional=bool(stops), listed=len(grown))[len(stops) :]
    last = dict(zip(kept + grown, results))
    return [*(last[i] for i in range(len(start))), *results[len(start) :]]


def _as_declared(scalar: Value, declared: onnx.ValueInfoProto) -> Value:
    """Some bodies take the iteration and the condition as vectors."""
    return ops.with_rank(scalar, len(declared.type.tensor_type.shape.dim))


def _only_appends(body: onnx.GraphProto, number: int) -> bool:
    """Whether all that the body does with a carried sequence is to add one tensor at its end."""
    before = body.input[2 + number].name
    after = body.output[1 + number].name
    uses = [*(name for node in body.node for name in names_read(node)), *(value.name for value in body.output)]
    appends = any(
        node.op_type == "SequenceInsert"
        and node.input[:1] == [before]
        and not any(node.input[2:])
        and node.output == [after]
        for node in body.node
    )
    return appends and uses.count(before) == uses.count(after) == 1


def _is_true(x: Item | None) -> bool:
    return isinstance(x, Value) and x.constant is not None and bool(x.constant.all())


def _never_stops(body: Subgraph) -> bool:
    """Whether the condition is only handed on, as in a `for` loop. The number of iterations is then known ahead."""
    graph = body.proto
    producers = {name: node for node in graph.node for name in node.output}
    name = graph.output[0].name
    while name in producers and producers[name].op_type in ("Identity", "Cast") and producers[name].input:
        name = producers.pop(name).input[0]
    stored: list[onnx.TensorProto] = [tensor for tensor in graph.initializer if tensor.name == name]
    if name in producers:
        stored = [a.t for a in producers[name].attribute if producers[name].op_type == "Constant" and a.HasField("t")]
    elif name in (value.name for value in graph.input):
        return name == graph.input[1].name
    elif not stored:
        return _is_true(body.outer.find(name))
    return any(t.data_type == t.BOOL and body.context.reading.file.array(t).all() for t in stored)


@converter("Scan")
def scan(node: OnnxNode, *inputs: Value) -> list[Item]:
    if node.opset < 9:
        return _batched_scan(node, *inputs)
    state, scanned = _divided(node, inputs)
    axes = _one_each(node, "scan_input_axes", len(scanned))
    scanned = [ops.move_axis(x, axis, 0) for x, axis in zip(scanned, axes)]
    results = _scan(node["body"], state, scanned, _one_each(node, "scan_input_directions", len(scanned)))
    stacked = results[len(state) :]
    layouts = (_one_each(node, f"scan_output_{name}", len(stacked)) for name in ("axes", "directions"))
    return [
        *results[: len(state)],
        *(ops.move_axis(ops.flip(x, 0) if back else x, 0, axis) for x, axis, back in zip(stacked, *layouts)),
    ]


def _divided(node: OnnxNode, inputs: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    count = node["num_scan_inputs"]
    if not 1 <= count <= len(inputs):
        raise ModelError(f"it cannot scan {count} of its {len(inputs)} inputs")
    return list(inputs[:-count]), list(inputs[-count:])


def _one_each(node: OnnxNode, name: str, count: int) -> list[int]:
    values = node.get(name) or [0] * count
    if len(values) != count:
        raise ModelError(f"the attribute '{name}' has {len(values)} values, but must have {count}")
    return values


def _row(x: Value, at: Size) -> Value:
    return ops.squeeze(ops.narrow(x, 0, at, 1), 0)


def _scan(body: Subgraph, state: Sequence[Value], scanned: Sequence[Value], backward: Sequence[int]) -> list[Value]:
    length = scanned[0].shape[0]
    scanned = [ops.match_shape(x, (length, *x.shape[1:]), "a scanned input") for x in scanned]

    def step(at: Symbol, carried: list[Item]) -> list[Item]:
        return body(*carried, *(_row(x, length - 1 - at if back else at) for x, back in zip(scanned, backward)))

    return [as_tensor(x) for x in _repeat(length, state, step)]


def _batched_scan(node: OnnxNode, lengths: Value | None = None, *inputs: Value) -> list[Item]:
    """In opset 8 every tensor starts with a batch axis, and each sample has a length of its own."""
    state, scanned = _divided(node, inputs)
    batch, longest = scanned[0].shape[:2]

    def sample(at: Symbol, nothing: list[Item]) -> list[Item]:
        length = longest if lengths is None else ops.read_shape(_row(lengths, at))[0]
        rows = [ops.narrow(_row(x, at), 0, 0, length) for x in scanned]
        results = _scan(node["body"], [_row(x, at) for x in state], rows, _one_each(node, "directions", len(rows)))
        padded = (ops.pad(x, [0] * x.rank, [longest - length] + [0] * (x.rank - 1)) for x in results[len(state) :])
        return [*results[: len(state)], *padded]

    return _repeat(batch, [], sample)
