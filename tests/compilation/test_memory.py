import gc
import weakref

import numpy as np
from support.graphs import Built

import planish
from planish import operators as ops
from planish.base.dtypes import F32


def test_a_program_does_not_keep_its_graph():
    """An index from data is a size that holds a value of the graph, so a cache of sizes may hold the weights."""
    tables = []

    def model(ids):
        table = np.arange(8000, dtype=np.float32).reshape(1000, 8)
        tables.append(weakref.ref(table))
        rows = ops.constant(table) + ops.cast(ops.reduce("max", ids, 0), F32)
        return ops.gather(ops.reshape(rows, (-1,)), [ids])

    program = planish.compile(Built(model, ["i64[T]"]))
    for _ in range(5):  # interned sizes go a layer at a time
        gc.collect()
    assert [table() for table in tables] == [None]
    assert program([0, 9]).tolist() == [9, 18]
