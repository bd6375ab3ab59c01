"""Chooses between the two attention kernels."""

from planish.ir.loops import Attention, Stage
from planish.symbolic import interval, is_less, select
from planish.targets.cpu.gemm.row_attention import RowAttention
from planish.targets.cpu.gemm.tiled_attention import TiledAttention
from planish.targets.cpu.kernel import Kernel, KernelBuilder, derived

_FEW_QUERIES = 8


def schedule_attention(k: KernelBuilder, stage: Stage) -> Kernel:
    """By rows for few queries, and by tiles for many. A decoder's kernel holds both, and chooses at each call."""
    core = stage.core
    assert isinstance(core, Attention)
    queries = core.queries.extent
    fewest, most = interval(queries)
    if most <= _FEW_QUERIES and not core.band:  # only the tiles give a band
        return k.finish("attention", RowAttention(k, stage).emit())
    # With no cache, few queries are little work anyway.
    if core.band or fewest > _FEW_QUERIES or core.keys.extent == queries:
        return k.finish("attention", TiledAttention(k, stage).emit())
    has_many = derived(is_less(_FEW_QUERIES, queries))
    with k.b.when(k.b.size(has_many).equals(0)) as choice:
        work_by_rows = derived(RowAttention(k, stage).emit())
    tasks_by_rows = derived(k.tasks)
    with k.b.otherwise(choice):
        work_by_tiles = derived(TiledAttention(k, stage).emit())
    k.tasks = select(has_many, derived(k.tasks), tasks_by_rows)
    return k.finish("attention", select(has_many, work_by_tiles, work_by_rows))
