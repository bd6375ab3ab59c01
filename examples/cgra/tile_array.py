"""A hand-placed 3x3 systolic product: compiled alone, and then as the replacement for linalg.matmul."""

from pathlib import Path

import numpy as np

import planish
from planish.cgra import TileArray, register_template


def systolic() -> TileArray:
    array = TileArray("systolic_3x3", template="gemm")
    a = array.input("A", "i32[3,3]")
    b = array.input("B", "i32[3,3]")
    c = array.output("C", "i32[3,3]")
    row = array.loop(3)
    inputs = [array.load(a[row, k], tile=(0, 3 - k), time=k) for k in range(3)]
    for n in range(3):
        total = 0
        for k in range(3):
            total = array.op("MUL_ADD", inputs[k], array.hold(b[k, n]), total, tile=(1 + n, 3 - k))
        array.store(c[row, n], total, tile=(1 + n, 0))
    return array


if __name__ == "__main__":
    x = np.arange(9, dtype=np.int32).reshape(3, 3)
    print(planish.compile(systolic(), target="cgra")(x, x))
    with register_template(systolic()):
        program = planish.compile(Path(__file__).parents[1] / "mlir" / "four_tasks.mlir", target="cgra")
    for task in program.report.to_dict()["tasks"]:
        print(task["name"], task["lowering"], task["author"], task["cycles"])
