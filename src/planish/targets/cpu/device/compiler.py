"""From a host program to the image of a device."""

from collections.abc import Mapping

from planish.base.errors import UnsupportedError
from planish.base.origins import Provenance
from planish.base.progress import announce
from planish.ir.host import HostProgram
from planish.ir.kernel import Function
from planish.ir.tensors import Tensor
from planish.ir.text import format_function
from planish.operators.primitives.sources import numbers
from planish.report.records import LaunchRecord, llvm_functions
from planish.runtime.cpu.abi import ENTRY
from planish.runtime.signature import Signature
from planish.symbolic import Size, Symbol, substitute, symbols_of
from planish.targets.base import Built, Observer, Options
from planish.targets.cpu.device.arena import most_bytes, plan_arena
from planish.targets.cpu.device.device import Device, Image, Port
from planish.targets.cpu.device.driver import Caller, Code, Driver, Memory, launch_function
from planish.targets.cpu.device.executable import Emulated
from planish.targets.cpu.device.harness import harness
from planish.targets.cpu.device.kernel import DeviceScheduler
from planish.targets.cpu.host.weights import Weights
from planish.targets.cpu.kernel import Derived
from planish.targets.cpu.schedule import Scheduled


def build(
    device: Device,
    program: HostProgram,
    signature: Signature,
    provenance: Provenance,
    options: Options,
    observe: Observer,
) -> Built:
    announce("Scheduling kernels")
    schedule = DeviceScheduler(device, options.precision)
    scheduled = {launch.id: schedule(launch.group) for launch in program.launches}
    image = _image(device, program, scheduled, provenance)
    text = device.llvm_text(image.functions)
    observe("kernels", lambda: "\n".join(map(format_function, image.functions)))
    observe("llvm", lambda: text)
    observe("assembly", lambda: device.assembly(image.functions))
    announce("Generating code")
    listings = llvm_functions("\n" + text)
    records = []
    for launch in program.launches:
        kernel = scheduled[launch.id].kernel
        name = kernel.function.name
        records.append(LaunchRecord(launch, kernel.kind, name, {}, listings[name], "LLVM"))
        for choice, reason in kernel.notes:
            provenance.decide(launch.group.origins, choice, reason)
    return Built(Emulated(image, signature), records, provenance)


def _expanded(size: Size) -> Size:
    """With each derived size replaced by its definition."""
    definitions: dict[Symbol, Size] = {s: _expanded(s.definition) for s in symbols_of(size) if isinstance(s, Derived)}
    return substitute(size, definitions)


def _memory(device: Device, program: HostProgram, scheduled: Mapping[int, Scheduled], provenance: Provenance) -> Memory:
    scratch = {
        launch.id: most_bytes(_expanded(scheduled[launch.id].kernel.scratch_bytes), launch.origins, provenance)
        for launch in program.launches
    }
    arena = plan_arena(program, {} if device.has_local_memory else scratch, device.alignment, provenance)
    for buffer in {*arena.fixed.values(), *arena.swapped.values(), *arena.scratch.values()}:
        buffer.offset += device.slack_before
    arena.size += device.slack_before
    weights = Weights(device.alignment, size=device.slack_before)
    if not device.has_local_memory:
        return Memory(arena, weights, None)
    margins = device.slack_before + device.slack
    for launch in program.launches:
        if device.most_local_bytes is not None and (needed := scratch[launch.id] + margins) > device.most_local_bytes:
            place = provenance.describe(launch.origins)
            raise UnsupportedError(f"{place}: its tiles need {needed:,} bytes, which is more than local_memory")
    return Memory(arena, weights, max(scratch.values(), default=0) + margins, device.slack_before)


def _kernels_and_routines(
    program: HostProgram, scheduled: Mapping[int, Scheduled], provenance: Provenance
) -> tuple[list[Function], dict[str, str]]:
    """Each once, and by its name the first operation that needs it."""
    functions: list[Function] = []
    users: dict[str, str] = {}

    def add(function: Function, user: str) -> None:
        functions.append(function)
        users[function.name] = user
        for name, build_callee in function.callees.items():
            if name not in users:
                add(build_callee(), user)

    for launch in program.launches:
        kernel = scheduled[launch.id].kernel.function
        if kernel.name not in users:
            add(kernel, provenance.describe(launch.origins))
    return functions, users


def _image(device: Device, program: HostProgram, scheduled: Mapping[int, Scheduled], provenance: Provenance) -> Image:
    memory = _memory(device, program, scheduled, provenance)
    functions, users = _kernels_and_routines(program, scheduled, provenance)
    functions += [launch_function(id, each, memory) for id, each in scheduled.items()]
    driver = Driver(Code(ENTRY, memory), program, scheduled, provenance)

    def port(tensor: Tensor) -> Port:
        type = tensor.type
        if tensor in program.inputs or tensor in program.provided:
            return Port(type.dtype, memory.arena.fixed[tensor].offset, numbers(type.shape))
        extents = tuple(memory.cell(("extent", tensor, dimension)) for dimension in range(type.rank))
        return Port(type.dtype, memory.cell(("offset", tensor)), extents, is_fixed=False)

    def aligned(size: int) -> int:
        return size + -size % device.alignment

    def other_driver(name: str, call: Caller) -> Function:
        return Driver(Code(name, memory), program, scheduled, provenance, call).function

    local_offset = aligned(memory.arena.size + max(8 * len(memory.cells), device.slack, 1))
    arena_bytes = local_offset + aligned(memory.local_bytes or 0)
    return Image(
        device,
        [*functions, driver.function],
        users,
        harness(other_driver, local_offset, arena_bytes, device.units_per_tick),
        memory.weights.write().tobytes()[: memory.weights.size] + bytes(device.slack),
        inputs=[port(tensor) for tensor in program.inputs],
        outputs=[port(tensor) for tensor in program.outputs],
        faults=driver.faults,
        launches=len(program.launches),
        arena_bytes=arena_bytes,
        cells_offset=memory.arena.size,
        local_offset=local_offset,
        symbols={key.name: cell for key, cell in memory.cells.items() if isinstance(key, Symbol)},
    )
