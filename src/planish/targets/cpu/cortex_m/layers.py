"""Chooses the kernel of a layer, or of a chain of them."""

from collections.abc import Callable
from functools import partial

from planish.ir.loops import Contraction, Group, Stage
from planish.targets.cpu.cortex_m.bands import STAGED_BYTES, Layer, extent_of
from planish.targets.cpu.cortex_m.depthwise import Depthwise, is_depthwise
from planish.targets.cpu.cortex_m.instructions import INNER_PRODUCTS
from planish.targets.cpu.cortex_m.products import Product
from planish.targets.cpu.cortex_m.stripes import Chain
from planish.targets.cpu.kernel import Kernel, KernelBuilder
from planish.targets.cpu.machine.processor import Processor


def emitter_of(stage: Stage, cpu: Processor) -> Callable[[KernelBuilder], None] | None:
    """What adds this stage to a kernel, or None if it is left to the shared schedules."""
    layer = Layer.of(stage) if isinstance(stage.core, Contraction) else None
    if layer is None:
        return None
    if is_depthwise(layer):
        return lambda k: Depthwise(k, layer).emit()
    core = layer.core
    must_be_frugal = extent_of(core.rows) == 1 or 2 * extent_of(core.inner_axes) > STAGED_BYTES
    for dot in INNER_PRODUCTS:
        if dot.is_frugal and not must_be_frugal:
            continue
        if dot.needs in cpu.features and dot.takes(core.left.dtype, core.right.dtype, core.dtype):
            return lambda k: Product(k, layer, dot).emit()
    return None


def _emit_layer(k: KernelBuilder, stage: Stage) -> None:
    emit = emitter_of(stage, k.cpu)
    assert emit is not None
    with k.sharing_scratch():
        emit(k)


def schedule_layers(k: KernelBuilder, group: Group) -> Kernel | None:
    stages = group.stages
    if not all(emitter_of(stage, k.cpu) for stage in stages):
        return None
    if len(stages) == 1:
        _emit_layer(k, stages[0])
    else:
        chain = Chain.of(stages)
        assert chain is not None, "only chains put two contractions in a group"
        chain.emit(k, partial(_emit_layer, k))
    has_windows = any(isinstance(stage.core, Contraction) and stage.core.windows for stage in stages)
    return k.finish("convolution" if has_windows else "matmul", 0)
