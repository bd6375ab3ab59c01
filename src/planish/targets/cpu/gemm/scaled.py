"""Kernels for products with block-scaled weights. The weights stay packed, and each lies in memory once."""

from dataclasses import replace

from planish import operators as ops
from planish.base.dtypes import F32, U8
from planish.fusion.traits import exact_half
from planish.ir import loops, scalars
from planish.ir.formats import WeightFormat
from planish.ir.graph import Graph, Value
from planish.ir.loops import Block, Core, ScaledContraction, Stage
from planish.ir.scalars import Load, Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import volume
from planish.operators.primitives.scaled import ScaledProduct, ScaledRows
from planish.operators.primitives.sources import numbers
from planish.symbolic import ceil_div, product
from planish.targets.cpu.gemm.contraction import multiply
from planish.targets.cpu.gemm.microkernel import Microkernel
from planish.targets.cpu.gemm.operands import LeftOperand, own_pointer, pack_panels
from planish.targets.cpu.gemm.scaled_microkernel import VECTORS, ScaledMicrokernel
from planish.targets.cpu.gemm.task import emit_epilogues, epilogue_in_task, flatten_rows
from planish.targets.cpu.gemm.tiling import Dimension, Tiling
from planish.targets.cpu.gemm.winograd import Grid
from planish.targets.cpu.kernel import Kernel, KernelBuilder
from planish.targets.cpu.machine.instructions import FLOAT_MULTIPLY_ADD
from planish.targets.cpu.machine.processor import Processor

_CHUNK_BYTES = 2048  # of one row of results: a task of one row must dwarf its own overhead
_MOST_ROWS_UNWIDENED = 16  # in floats, more rows make up for widening each panel first


def has_packed_weights(core: Core | None) -> bool:
    """Whether this is a block-scaled contraction of constants, which its own microkernel takes."""
    if not isinstance(core, ScaledContraction) or not core.columns or not core.depth:
        return False
    return all(isinstance(part, Load) and part.tensor.constant is not None for part in core.parts)


def narrow_scales(graph: Graph) -> None:
    """Holds scales in 16 bits where that loses nothing. With 4-bit weights, it saves a tenth of the bytes."""
    if not graph.may_hold(ScaledProduct, ScaledRows):
        return
    for region in graph.with_regions():
        takers = [node for node in region.prune() if isinstance(node.op, ScaledProduct | ScaledRows)]
        narrowed: dict[Value, Value] = {}
        for node in takers:
            scales = node.inputs[2]
            if scales not in narrowed and scales.constant is not None and scales.dtype is F32:
                with ops.building(region, node.origins):
                    narrowed[scales] = ops.constant(scales.constant, exact_half(scales.constant))
            node.inputs[2] = narrowed.get(scales, scales)
        region.prune()


def interleave_weights(block: Block, cpu: Processor) -> None:
    """Lays out block-scaled weights in panels. Whatever else reads them, such as a tied embedding, reads those too."""
    groups = block.groups()
    cores = (stage.core for group in groups for stage in group.stages)
    planes = [
        scalars.as_load(part).tensor for core in cores if has_packed_weights(core) for part in _scaled(core).parts
    ]
    interleaved = {plane: replace(plane, panel=VECTORS * cpu.lanes(F32)) for plane in planes}

    def redirect(_: Scalar, part: Scalar) -> Scalar:
        if isinstance(part, Load) and part.tensor in interleaved:
            return scalars.load(interleaved[part.tensor], part.sizes)
        return part

    for group in groups if interleaved else ():
        for number, stage in enumerate(group.stages):
            if not interleaved.keys().isdisjoint(stage.reads()):
                group.stages[number] = stage.map(lambda e: scalars.transform(e, redirect))


def _scaled(core: loops.Core | None) -> ScaledContraction:
    assert isinstance(core, ScaledContraction)
    return core


def schedule_scaled(k: KernelBuilder, stages: list[Stage]) -> Kernel:
    """Several stages are fused horizontally: they differ only in their weights and their epilogues."""
    core = _scaled(stages[0].core)
    may_round = core.may_round_left and k.precision != "strict"
    zeros = core.zero.dtype if core.zero else None
    packed = ScaledMicrokernel.choose(k.cpu, core.format, core.scale.dtype, zeros, may_round=may_round)
    if packed.rounds_inputs:
        k.notes.append((f"weights of {core.format}, inputs rounded to 8 bits", "the model permits that rounding"))
    else:
        k.notes.append((f"weights of {core.format}, multiplied in f32", "the inputs are not to be rounded"))

    stages, dimensions = flatten_rows(stages)
    rows = min((k.cpu.registers - VECTORS - 1) // VECTORS, 8)
    widened = Microkernel(FLOAT_MULTIPLY_ADD, WeightFormat(F32), packed.lanes, VECTORS, rows)
    t = Tiling(k, _scaled(stages[0].core), dimensions, widened, len(stages), _CHUNK_BYTES, packed.rows)
    _emit_task(t, packed, stages)
    products = volume(stages[0].axes) * (volume(core.depth) // packed.dot.terms + 8) // packed.lanes
    streaming = volume(core.columns + core.depth) * core.format.bits // 64
    return k.finish("matmul", len(stages) * (products + streaming))


def _emit_task(t: Tiling, packed: ScaledMicrokernel, stages: list[Stage]) -> None:
    k = t.k
    b = k.b
    (depth,) = numbers([t.depth])
    left = LeftOperand(t)
    room = t.room(Dimension.products)
    sums = replace(Grid.allocate(k, F32, room, t.widest_chunk), shape=t.row_counts)
    prepared = k.pointer(k.scratch(U8, packed.prepared_bytes(product(room), depth)))
    rows = b.define(product(t.row_counts), 1)
    panels = b.define(ceil_div(t.chunk.count, packed.columns), 1)
    stays_packed = b.size(0 if packed.rounds_inputs else rows) <= _MOST_ROWS_UNWIDENED

    with b.when(k.is_new_tile(t.tasks_per_box)):
        left.prepare()
        with b.when(stays_packed):
            packed.prepare(b, k.pointer(left.grid.tensor), (left.rows, rows), depth, prepared)
    with b.when(stays_packed) as choice:
        planes = []
        for parts in zip(*(_scaled(stage.core).parts for stage in stages)):
            tensors: list[Tensor] = [scalars.as_load(part).tensor for part in parts]
            type = tensors[0].type
            planes.append(b.address(own_pointer(t, tensors), t.chunk.start * type.shape[1], type.dtype))
        packed.call(b, prepared, rows, depth, planes, panels, k.pointer(sums.tensor), sums.pitch)
    if not packed.rounds_inputs:
        with b.otherwise(choice):
            panel_elements = depth * packed.columns
            right = pack_panels(t, [_scaled(stage.core).right for stage in stages], panels, panel_elements)
            multiply(t, left, right, panel_elements, sums)
    emit_epilogues(t, [epilogue_in_task(t, stage) for stage in stages], sums)
