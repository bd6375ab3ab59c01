"""Mapped programs as text: the task graph, each tile's instructions, and pictures of the array."""

from __future__ import annotations

from collections.abc import Sequence

from planish.ir.imperative.tasks import dependences
from planish.targets.cgra.hardware.architecture import Architecture, Place
from planish.targets.cgra.hardware.configuration import Configuration, Instruction
from planish.targets.cgra.hardware.operands import is_port
from planish.targets.cgra.mapping.mapped import MappedTask

_ARROWS = {"NORTH": "^", "SOUTH": "v", "EAST": ">", "WEST": "<"}
_CELL = 11


def _sum(offset: int, strides: Sequence[int], operands: Sequence[str]) -> str:
    terms = [x if stride == 1 else f"{stride} * {x}" for stride, x in zip(strides, operands) if stride]
    if offset or not terms:
        terms.append(str(offset))
    return " + ".join(terms)


def _address(buffer: str, offset: int, strides: Sequence[int], operands: Sequence[str]) -> str:
    return f"{buffer}[{_sum(offset, strides, operands)}]"


def _instruction(each: Instruction, ii: int) -> str:
    def operands(names: Sequence[str]) -> list[str]:
        return [f"[{x}, RED]" if is_port(x) else f"[{x}]" for x in names]

    action = each.action
    text = ", ".join([action.opcode, *operands(each.sources)])
    if each.destinations:
        text += f" -> {', '.join(operands(each.destinations))}"
    return f"{text} (t={each.time}, inv_iters={each.time // ii})"


def assembly(config: Configuration) -> str:
    """A configuration in the notation of Zeonica's .asm files."""
    lines = [f"# Compiled II: {config.ii}"]
    for (x, y), slots in config.by_tile().items():
        lines += ["", f"PE({x},{y}):"]
        for slot, pairs in slots.items():
            lines += ["{", *(f"  {_instruction(each, config.ii)}" for _, each in pairs), f"}} (idx_per_ii={slot})"]
    return "\n".join(lines) + "\n"


def _repetition(config: Configuration) -> str:
    if config.returns:
        return "until it returns"
    if not config.loops:
        return "once"
    loops = []
    for depth, extent in enumerate(config.loops):
        prefix = "shared " if depth < config.shared else "launch " if depth < config.launches else ""
        loops.append(f"{prefix}i{depth} < {extent}")
    counters = [f"i{d}" for d in range(config.launches)]
    loops += [f"while i{x.loop} < {_sum(x.offset, x.strides, counters)}" for x in config.limits]
    return f"for {', '.join(loops)}"


def _operation_line(each: Instruction) -> str:
    action = each.action
    sources = list(each.sources)
    if action.buffer:
        first = 1 if action.is_store else 0  # a store's value comes before its indices
        sources[first:] = [_address(action.buffer, action.offset, action.strides, sources[first:])]
    line = f"t={each.time} {each.place} {action.opcode}.{action.type} {', '.join(sources)}"
    if action.to:
        line += f" to {action.to}"
    if action.period:
        line += f" every {action.period}"
    if each.destinations:
        line += f" -> {', '.join(each.destinations)}"
    return line


def _kernel_lines(config: Configuration) -> list[str]:
    lines = [f"kernel ii={config.ii} {_repetition(config)}:"]
    counters = [f"i{d}" for d in range(config.launches)]
    for preload in config.preloads:
        held = preload.held
        address = _address(held.buffer, held.offset, held.strides, counters)
        lines.append(f"  hold {preload.place} {preload.register} = {address}")
    for each in sorted(config.instructions, key=lambda each: (each.time, each.place)):
        lines.append(f"  {_operation_line(each)}")
    return lines


def describe(task: MappedTask) -> str:
    """The task's line in the report."""
    s = task.summary
    optimal = ", optimal" if s["optimal"] else ""
    bounds = f"II {s['ii']} (RecMII {s['rec_mii']}, ResMII {s['res_mii']}{optimal})"
    cycles = f"{'' if s['cycles_exact'] else 'at least '}{s['cycles']} cycles"
    return f"{s['name']}: {s['lowering']}, {s['strategy']}, {s['mode']}, {bounds}, {cycles}"


def mapped_text(tasks: Sequence[MappedTask]) -> str:
    """The whole mapped program: its buffers, and each task with what it waits for and its kernels."""
    lines = [f"buffer {buffer}" for buffer in dict.fromkeys(b for task in tasks for b in task.buffers.values())]
    order = dependences([(task.summary["reads"], task.summary["writes"]) for task in tasks])
    for n, task in enumerate(tasks):
        lines += ["", f"task {n} {describe(task)}"]
        lines += [f"  after task {i}: {kind} of {buffer}" for i, j, kind, buffer in order if j == n]
        lines += [f"  {line}" for config in task.configurations for line in _kernel_lines(config)]
    return "\n".join(lines) + "\n"


def _frame(config: Configuration, array: Architecture, slot: int) -> list[str]:
    active = [each for each in config.instructions if each.time % config.ii == slot]
    ops = {
        each.place: each.action.opcode.removesuffix("_INDEXED").removesuffix("_PREDICATE")
        for each in active
        if not each.is_move
    }
    sent = {(each.place, x) for each in active for x in each.destinations}

    def arrow(place: Place, direction: str) -> str:
        return _ARROWS[direction] if (place, direction) in sent else " "

    def cell(x: int, y: int) -> str:
        inside = ops.get((x, y), ".")[: _CELL - 2].center(_CELL - 2)
        box = f"[{inside}]" if (x, y) in array.tiles else " " * _CELL
        return box + arrow((x, y), "EAST") + arrow((x + 1, y), "WEST")

    lines = []
    for y in reversed(range(array.rows)):
        lines.append("".join(cell(x, y) for x in range(array.columns)))
        if y > 0:
            between = [arrow((x, y), "SOUTH") + arrow((x, y - 1), "NORTH") for x in range(array.columns)]
            lines.append("  ".join(arrows.center(_CELL) for arrows in between))
    return [f"  {line}".rstrip() for line in lines]


def drawing(task: MappedTask) -> str:
    """The array in each cycle of the repeating schedule, with north at the top. Arrows are the mesh links in use."""
    lines = []
    for k, config in enumerate(task.configurations):
        for slot in range(config.ii):
            title = f"cycle {slot} of {config.ii}"
            if len(task.configurations) > 1:
                title = f"kernel {k}, {title}"
            lines += [title, *_frame(config, task.architecture, slot), ""]
    return "\n".join(lines).rstrip()
