"""The kernel that decides, on the device, whether a region runs, and writes the geometry of its launches to match."""

from planish.base.dtypes import BOOL, I32, U8
from planish.ir.tensors import Tensor
from planish.ir.types import TensorType
from planish.symbolic import Symbol, ceil_div
from planish.targets.gpu.commands import MOST_LAUNCHES, Control, GateTest
from planish.targets.gpu.device import Device
from planish.targets.gpu.kernel import CONTROL, Kernel, KernelBuilder


def gate_kernel(device: Device) -> Kernel:
    """Its operands are the control buffer, the flag, the launches' workgroup counts, and their indirect arguments."""
    k = KernelBuilder(device, "gate", 2 * device.wave, 1)
    b = k.b
    flag = Tensor("flag", TensorType(U8, ()))
    counts, indirect = (Tensor(name, TensorType(I32, ())) for name in ("counts", "indirect"))
    for tensor in (CONTROL, flag, counts, indirect):
        k.pointer(tensor, write=tensor in (CONTROL, indirect))
    names = "test", "depth", "iteration", "flag_bytes", "first", "launches"
    arguments = {name: b.argument(Symbol(name)) for name in names}
    test = arguments["test"]
    iteration = arguments["iteration"]
    depth = b.name(arguments["depth"])
    flag_bytes = b.name(arguments["flag_bytes"])
    first = b.name(arguments["first"])
    launches = b.name(arguments["launches"])
    cell = Control.GATES + 2 * depth
    is_set = b.variable(False, BOOL)
    with b.loop(flag_bytes, most=8) as byte:
        is_set.set(is_set.get() | k.load(flag, byte).differs(0))
    outer, before, counted = (k.load(CONTROL, cell + n) for n in (-2, 0, 1))
    around = b.holds(-depth) | outer.differs(0)
    b.barrier(operands=True)
    by_flag = is_set.get() & (iteration.equals(0) | counted.equals(iteration))
    by_count = b.select(test.equals(GateTest.ODD.value), ((counted ^ iteration) & 1).differs(0), before.differs(0))
    runs = b.cast(around & b.select(test.equals(GateTest.FLAG.value), by_flag, by_count), I32)
    with b.when(b.holds(-k.thread)):
        k.store(CONTROL, cell, runs)
        with b.when(test.equals(GateTest.FLAG.value)):
            k.store(CONTROL, cell + 1, b.select(iteration.equals(0), 0, counted) + runs)
    with b.loop(ceil_div(launches, k.threads), most=MOST_LAUNCHES) as step:
        number = step * k.threads + k.thread
        with b.when(b.holds(launches - 1 - number)):
            for dimension, value in enumerate([k.load(counts, first + number) * runs, runs, runs]):
                k.store(indirect, 3 * (first + number) + dimension, value)
    return k.finish()
