"""The text form of each IR. It is for reading, and may change."""

from collections import Counter
from collections.abc import Iterator
from itertools import count

from planish.ir import host, kernel, loops, scalars
from planish.ir.graph import Graph, Value
from planish.ir.imperative.routines import Routine
from planish.ir.loops import Block, Group, Stage
from planish.ir.scalars import Scalar
from planish.ir.types import Axis

_LONGEST_INLINE = 60


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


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
            body.append(f"{results}{' = ' * bool(results)}{node.op.name} {', '.join(operands)}")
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
            lines.append(f"v{(number := next(serials))} = {texts[part]}")
            texts[part] = f"v{number}"
    return lines + [f"{name} = {texts[expression]}" for name, expression in expressions.items()]


def _core_lines(core: loops.Core, serials: Iterator[int]) -> list[str]:
    title = type(core).__name__.lower()
    if isinstance(core, loops.Reduction | loops.Scan | loops.Scatter) and core.combine:
        title += f" {core.combine}"
    ranges = str(core.along) if isinstance(core, loops.Scan) else _ranges(core.inner_axes)
    windows = core.windows if isinstance(core, loops.Contraction) else ()
    positions = [f"{w.position} = {w.row * w.stride + w.tap * w.dilation}" for w in windows]
    header = f"result = {title} over {ranges or 'one term'}:"
    return [header, *_indented(positions + _assignments(core.operands(), serials))]


def _stage_lines(stage: Stage) -> list[str]:
    core = stage.core
    serials = count()
    lines = []
    if isinstance(core, Routine):
        start = f"{stage.target.name}[{', '.join(map(str, stage.index))}] starts as {stage.body}"
        return [start, *core.lines()]
    if core:
        lines = _core_lines(core, serials)
    lines += _assignments({f"{stage.target.name}[{', '.join(map(str, stage.index))}]": stage.body}, serials)
    return [f"for {_ranges(stage.axes)}:", *_indented(lines)] if stage.axes else lines


def format_group(group: Group) -> str:
    return "\n".join(line for stage in group.stages for line in _stage_lines(stage))


def format_block(block: Block) -> str:
    lines = []
    for step in block.steps:
        if isinstance(step, Group):
            names = ", ".join(stage.target.name for stage in step.stages if stage.target in step.local)
            local = f", with local {names}" * bool(names)
            lines += [f"group -> {', '.join(f'{t} order {list(t.dimensions)}' for t in step.writes())}{local}:"]
            lines += _indented(format_group(step).splitlines())
        elif isinstance(step, loops.ReadSize):
            lines.append(f"{step.symbol} = read {step.source.name}")
        else:
            test = (
                f"branch on {step.condition}"
                if isinstance(step, loops.Branch)
                else f"repeat {step.iteration} < {step.trips}"
            )
            lines.append(f"{test} with {step.operands} -> {step.results}:")
            lines += [line for body in loops.bodies_of(step) for line in _indented(format_block(body).splitlines())]
    return "\n".join([f"block {block.inputs} -> {block.outputs}:", *_indented(lines)])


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
            reads, writes = (", ".join(t.name for t in tensors) for tensors in (group.reads(), group.writes()))
            return [f"launch {number}: {reads} -> {writes}"]
        case host.ReadScalar(symbol, source):
            return [f"{symbol} = read_scalar {source.name}"]
        case host.Bind(values):
            return [f"size {symbol} = {value}" for symbol, value in values.items()]
        case host.If(condition, bodies):
            first, second = (_indented(format_host(body).splitlines()) for body in bodies)
            return [f"if {condition}:", *first, "else:", *second]
        case host.While(iteration, limit, flag, body):
            return [
                f"while {iteration} < {limit}{f' and {flag.name}' if flag else ''}:",
                *_indented(format_host(body).splitlines()),
            ]


def format_function(function: kernel.Function) -> str:
    header = f"function {function.name}({', '.join(f'{p}: {p.dtype}' for p in function.parameters)}):"
    return "\n".join([header, *_indented(_kernel_lines(function.body))])


def _kernel_lines(block: kernel.Block) -> list[str]:
    lines = []
    for s in block.statements:
        if isinstance(s, kernel.Instruction):
            result = (
                ""
                if s.result is None
                else f"{s.result}: {s.result.dtype}{f'x{s.result.lanes}' * (s.result.lanes > 1)} = "
            )
            attributes = "".join(f" [{name}={value}]" for name, value in s.attributes().items())
            lines.append(f"{result}{s.op} {', '.join(map(str, s.operands))}{attributes}")
        elif isinstance(s, kernel.Loop):
            lines += [
                f"for {s.counter}{'' if s.count is None else f' < {s.count}'}:",
                *_indented(_kernel_lines(s.body)),
            ]
        elif s.condition.constant:
            lines += _kernel_lines(s.bodies[0])
        else:
            for title, body in zip((f"if {s.condition}:", "else:"), s.bodies):
                lines += [title, *_indented(_kernel_lines(body))]
    return lines
