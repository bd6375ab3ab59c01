"""The matrix instructions as data, from "Warp-level matrix instructions" in the PTX ISA.

An operand's fragment is made of blocks of 8 rows by 4 words, where a word packs neighbours along the depth. Of each
block, lane L holds word L % 4 of row L // 4. The right operand's rows are the columns of the result.
"""

from dataclasses import dataclass

from planish.base.dtypes import BF16, F16, F32, I8, I32, U8, DType

WARP = 32
BLOCK_ROWS = 8
BLOCK_WORDS = 4

Places = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class MatrixInstruction:
    name: str
    """As LLVM spells it, after "llvm.nvvm.mma."."""
    title: str
    left: DType
    right: DType
    accumulator: DType
    rows: int
    columns: int
    depth: int
    left_blocks: Places = ((0, 0), (8, 0), (0, 4), (8, 4))
    """For each register, the first row and the first word of its block."""
    right_blocks: Places = ((0, 0), (0, 4))
    sums: Places = ((0, 0), (0, 1), (8, 0), (8, 1))
    """For each register, its row and column, counted from the lane's own: (L // 4, 2 * (L % 4))."""

    @property
    def packed(self) -> int:
        """Elements in a word."""
        return 4 // self.left.bytes

    @property
    def words(self) -> int:
        return self.depth // self.packed

    @property
    def loses_precision(self) -> bool:
        return self.left is F32


_BYTES = {I8: "s8", U8: "u8"}

INSTRUCTIONS = (
    MatrixInstruction("m16n8k16.row.col.f32.f32", "f16", F16, F16, F32, 16, 8, 16),
    MatrixInstruction("m16n8k16.row.col.bf16", "bf16", BF16, BF16, F32, 16, 8, 16),
    MatrixInstruction("m16n8k8.row.col.tf32", "TF32", F32, F32, F32, 16, 8, 8),
    *(
        MatrixInstruction(f"m16n8k32.row.col.{a if a == b else f'{a}.{b}'}", "int8", left, right, I32, 16, 8, 32)
        for left, a in _BYTES.items()
        for right, b in _BYTES.items()
    ),
)


def instruction_for(left: DType, right: DType, accumulator: DType, precision: str) -> MatrixInstruction | None:
    fitting = (i for i in INSTRUCTIONS if (i.left, i.right, i.accumulator) == (left, right, accumulator))
    return next((i for i in fitting if precision == "fast" or not i.loses_precision), None)
