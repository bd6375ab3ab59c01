"""The text form of each IR. It is for reading, and may change."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count

from planish.ir import host, kernel, loops, scalars
from planish.ir.graph import Graph, Value
from planish.ir.imperative.routines import Routine
from planish.ir.imperative.text import format_routine
from planish.ir.loops import Block, Group, Stage
from planish.ir.scalars import Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import Axis

_LONGEST_INLINE = 60


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def _names(tensors: Iterable[Tensor]) -> str:
    return _listed(tensor.name for tensor in tensors)


def format_graph(graph: Graph) -> str:
    return "\n".join(_graph_lines(graph, count()))


def _graph_lines(graph: Graph, serials: Iterator[int]) -> list[str]:
    names: dict[Value, str] = {}

    def name(value: Value) -> str:
        array = value.constant
        if array is not None:
            return f"{value.type}({array.ravel().tolist()})" if array.size <= 8 else f"@{value.name}: {value.type}"
        if value not in names:
            names[value] = f"%{value.name or next(serials)}"
        return names[value]

    body = [f"require {check.condition} >= 0" for check in graph.requirements]
    for node in graph.nodes():
        if not node.outputs or node.output.constant is None:
            shown = {
                key: item for key, item in node.op.attributes().items() if key not in ("function", "body", "branches")
            }
            operands = [*map(name, node.inputs), *(f"{key}={item}" for key, item in shown.items())]
            results = ", ".join(f"{name(value)}: {value.type}" for value in node.outputs)
            application = f"{node.op.name} {_listed(operands)}"
            body.append(f"{results} = {application}" if results else application)
            body += [line for region in node.op.regions for line in _indented(_graph_lines(region, serials))]
    header = f"graph({', '.join(f'{name(value)}: {value.type}' for value in graph.inputs)}):"
    return [header, *_indented([*body, f"return {', '.join(map(name, graph.outputs))}"])]


def _ranges(axes: tuple[Axis, ...]) -> str:
    return ", ".join(f"{axis} < {axis.extent}" for axis in axes)


def _assignments(expressions: dict[str, Scalar], serials: Iterator[int]) -> list[str]:
    """Parts that are shared or long get names, so that the text grows no faster than the expressions."""
    parts = scalars.walk(*expressions.values())
    uses = Counter(argument for part in parts for argument in part.args)
    texts: dict[Scalar, str] = {}
    lines = []
    for part in parts:
        texts[part] = part.text([texts[argument] for argument in part.args])
        if part.args and uses[part] and (uses[part] > 1 or len(texts[part]) > _LONGEST_INLINE):
            name = f"v{next(serials)}"
            lines.append(f"{name} = {texts[part]}")
            texts[part] = name
    return lines + [f"{name} = {texts[expression]}" for name, expression in expressions.items()]


def _core_lines(core: loops.Core, serials: Iterator[int]) -> list[str]:
    title = type(core).__name__.lower()
    if isinstance(core, loops.ScaledContraction):
        title = f"contraction with weights of {core.format}"
    elif isinstance(core, loops.Reduction | loops.Scan | loops.Scatter | loops.Forest) and core.combine:
        title += f" {core.combine}"
    elif isinstance(core, loops.Attention) and core.band:
        title += f", and last its weights at the distances {core.band[0]} to {core.band[-1]},"
    ranges = str(core.along) if isinstance(core, loops.Scan) else _ranges(core.inner_axes)
    windows = core.windows if isinstance(core, loops.Contraction) else ()
    positions = [f"{w.position} = {w.row * w.stride + w.tap * w.dilation}" for w in windows]
    header = f"result = {title} over {ranges or 'one term'}:"
    return [header, *_indented(positions + _assignments(core.operands(), serials))]


def _stage_lines(stage: Stage) -> list[str]:
    core = stage.core
    serials = count()
    element = f"{stage.target.name}[{_listed(stage.index)}]"
    if isinstance(core, Routine):
        return [f"{element} starts as {stage.body}", *format_routine(core)]
    lines = _core_lines(core, serials) if core else []
    lines += _assignments({element: stage.body}, serials)
    if stage.axes:
        lines = [f"for {_ranges(stage.axes)}:", *_indented(lines)]
    if stage.is_in_place:
        lines.insert(0, f"{stage.target.name} overwrites {scalars.as_load(stage.body).tensor.name}")
    if stage.kept:
        dimension, places = stage.kept
        lines.insert(0, f"{stage.target.name} keeps its first {places} places along axis {dimension}")
    return lines


def format_group(group: Group) -> str:
    return "\n".join(line for stage in group.stages for line in _stage_lines(stage))


def format_block(block: Block) -> str:
    lines = [line for cache in block.caches for line in _cache_lines(cache)]
    for step in block.steps:
        if isinstance(step, Group):
            lines += _group_lines(step)
        elif isinstance(step, loops.ReadSize):
            lines.append(f"{step.symbol} = read {step.source.name}")
        else:
            lines += _control_lines(step)
    return "\n".join([f"block {block.inputs} -> {block.outputs}:", *_indented(lines)])


def _cache_lines(cache: loops.Cache) -> list[str]:
    pairs = [f"{_with_room(past)} -> {_with_room(present)}" for past, present in cache.pairs]
    return [f"cache along axis {cache.axis}, in place if {cache.is_in_place}:", *_indented(pairs)]


def _with_room(tensor: Tensor) -> str:
    return f"{tensor.name} in room for [{_listed(tensor.room or tensor.type.shape)}]"


def _group_lines(group: Group) -> list[str]:
    header = "group -> " + _listed(f"{tensor} order {list(tensor.dimensions)}" for tensor in group.writes())
    if group.local:
        header += ", with local " + _names(stage.target for stage in group.stages if stage.target in group.local)
    panels = [f"{tensor.name} lies in panels of {tensor.panel} rows" for tensor in group.reads() if tensor.panel > 1]
    return [f"{header}:", *_indented(panels + format_group(group).splitlines())]


def _control_lines(step: loops.Branch | loops.Repeat) -> list[str]:
    if isinstance(step, loops.Branch):
        header = f"branch on {step.condition}"
    else:
        header = f"repeat {step.iteration} < {step.trips}"
    bodies = [line for body in loops.bodies_of(step) for line in format_block(body).splitlines()]
    return [f"{header} with {step.operands} -> {step.results}:", *_indented(bodies)]


def format_host(steps: list[host.Step]) -> str:
    return "\n".join(line for step in steps for line in _host_lines(step))


def _host_lines(step: host.Step) -> list[str]:
    match step:
        case host.Check(requirement):
            return [f"check {requirement.condition} >= 0"]
        case host.Allocate(tensor, slot, size):
            return [f"{tensor.name} = alloc {size} bytes in slot {slot}"]
        case host.View(tensor, base, offset):
            return [f"{tensor.name} = view {base.name} + {offset}"]
        case host.Swap(slots):
            return [f"swap slots {slots}"]
        case host.Copy(target, source):
            return [f"copy {source.name} -> {target.name}"]
        case host.Launch(number, group):
            return [f"launch {number}: {_names(group.reads())} -> {_names(group.writes())}"]
        case host.ReadScalar(symbol, source):
            return [f"{symbol} = read_scalar {source.name}"]
        case host.Bind(values):
            return [f"size {symbol} = {value}" for symbol, value in values.items()]
        case host.If(condition, bodies):
            first, second = (_indented(format_host(body).splitlines()) for body in bodies)
            return [f"if {condition}:", *first, "else:", *second]
        case host.While(iteration, limit, flag, body):
            test = f"{iteration} < {limit}"
            if flag:
                test += f" and {flag.name}"
            return [f"while {test}:", *_indented(format_host(body).splitlines())]


def format_function(function: kernel.Function) -> str:
    header = f"function {function.name}({', '.join(f'{p}: {p.dtype}' for p in function.parameters)}):"
    return "\n".join([header, *_indented(_kernel_lines(function.body))])


def _kernel_lines(block: kernel.Block) -> list[str]:
    lines = []
    for s in block.statements:
        if isinstance(s, kernel.Instruction):
            lines.append(_instruction_line(s))
        elif isinstance(s, kernel.Loop):
            header = f"for {s.counter}:" if s.count is None else f"for {s.counter} < {s.count}:"
            lines += [header, *_indented(_kernel_lines(s.body))]
        elif s.condition.constant:
            lines += _kernel_lines(s.bodies[0])
        else:
            for title, body in zip((f"if {s.condition}:", "else:"), s.bodies):
                lines += [title, *_indented(_kernel_lines(body))]
    return lines


def _instruction_line(instruction: kernel.Instruction) -> str:
    line = f"{instruction.op} {_listed(instruction.operands)}"
    for name, value in instruction.attributes().items():
        line += f" [{name}={value}]"
    result = instruction.result
    if result is None:
        return line
    type = f"{result.dtype}x{result.lanes}" if result.lanes > 1 else result.dtype
    return f"{result}: {type} = {line}"
