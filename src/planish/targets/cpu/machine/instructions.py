"""The instructions that differ between processors, as tables. A new one is a row here, and no schedule changes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from planish.base.dtypes import BF16, F32, I8, I16, I32, U8, DType
from planish.codegen.builder import Builder
from planish.ir.kernel import Reg
from planish.ir.loops import Stage


@dataclass(frozen=True)
class Family:
    """What all the processors of one architecture share."""

    name: str
    spin_hint: tuple[str, tuple[int, ...]]
    """The intrinsic that a thread calls while it spins, and its i32 arguments."""
    reorders_well: bool
    """Whether its processors run out of order well enough that LLVM need not schedule a vector loop."""
    suits_vectors: Callable[[Stage], bool] | None = None
    """For a vector unit that cannot take every stage: which it can."""
    gains_by_winograd: bool = True
    issues_packets: bool = False
    """Whether only the instructions that the compiler puts side by side overlap, and scratch memory is no cache."""


X86_64 = Family("x86_64", ("llvm.x86.sse2.pause", ()), reorders_well=True)
AARCH64 = Family("aarch64", ("llvm.aarch64.isb", (15,)), reorders_well=False)


@dataclass(frozen=True)
class DotProduct:
    """One step of a sum: each lane of a `total` gains `terms` products of neighbouring elements."""

    left: DType
    right: DType
    total: DType
    terms: int = 1
    intrinsic: str = ""
    """Without one, it is a plain multiply-add, which every processor has."""
    vector_bytes: int = 0
    needs: frozenset[str] = frozenset()
    """The processor must have one of these features."""
    accumulates: bool = True
    """Whether the intrinsic takes the running total. If not, an addition follows it."""
    pair_intrinsic: str = ""
    """Makes 16-bit sums of pairs, for `intrinsic` to add up. They saturate, so the operands must be small enough."""
    is_swapped: bool = False
    """Whether the intrinsic takes `right` before `left`."""
    takes_scalar: bool = False
    """Whether `left` is one word in a scalar register, which comes last. It must be aligned in memory."""

    @property
    def cost(self) -> float:
        """Instructions for each term."""
        return (1 + (not self.accumulates) + bool(self.pair_intrinsic)) / self.terms

    def swapped(self) -> "DotProduct":
        if self.takes_scalar:
            return self
        return replace(self, left=self.right, right=self.left, is_swapped=not self.is_swapped)

    def is_exact(self, largest_product: int) -> bool:
        """Whether no sum saturates, if no product has a greater magnitude than this."""
        return not self.pair_intrinsic or 2 * largest_product <= I16.highest

    def emit(self, b: Builder, total: Reg, left: Reg, right: Reg) -> Reg:
        """The new total. The operands have `terms` elements for each of its lanes."""
        if not self.intrinsic:
            return b.fma(left, right, total) if self.total.is_float else left * right + total
        if self.pair_intrinsic:
            return total + self.join_pairs(b, self.pairs(b, left, right))
        operands = (right, left) if self.is_swapped or self.takes_scalar else (left, right)
        if self.accumulates:
            return b.call(self.intrinsic, total, *operands, returns=self.total, lanes=total.lanes)
        return total + b.call(self.intrinsic, *operands, returns=self.total, lanes=total.lanes)

    def pairs(self, b: Builder, left: Reg, right: Reg) -> Reg:
        """The first half of a dot product with a `pair_intrinsic`. Small operands let a caller add up several."""
        operands = (right, left) if self.is_swapped else (left, right)
        return b.call(self.pair_intrinsic, *operands, returns=I16, lanes=left.lanes // 2)

    def join_pairs(self, b: Builder, pairs: Reg) -> Reg:
        ones = b.constant(1, I16, pairs.lanes)
        return b.call(self.intrinsic, pairs, ones, returns=self.total, lanes=pairs.lanes // 2)


def multiply_add(dtype: DType) -> DotProduct:
    return DotProduct(dtype, dtype, dtype)


FLOAT_MULTIPLY_ADD = multiply_add(F32)

_AVX2 = frozenset({"avx2"})
_AVX512 = frozenset({"avx512bw"})
_DOTPROD = frozenset({"dotprod"})
_WORDS_256 = "llvm.x86.avx2.pmadd.wd"
_WORDS_512 = "llvm.x86.avx512.pmaddw.d.512"

DOT_PRODUCTS = (
    DotProduct(U8, I8, I32, 4, "llvm.x86.avx512.vpdpbusd.512", 64, frozenset({"avx512vnni"})),
    DotProduct(U8, I8, I32, 4, "llvm.x86.avx512.vpdpbusd.256", 32, frozenset({"avx512vnni", "avxvnni"})),
    DotProduct(U8, I8, I32, 4, _WORDS_512, 64, _AVX512, False, "llvm.x86.avx512.pmaddubs.w.512"),
    DotProduct(U8, I8, I32, 4, _WORDS_256, 32, _AVX2, False, "llvm.x86.avx2.pmadd.ub.sw"),
    DotProduct(I16, I16, I32, 2, _WORDS_512, 64, _AVX512, False),
    DotProduct(I16, I16, I32, 2, _WORDS_256, 32, _AVX2, False),
    DotProduct(I8, I8, I32, 4, "llvm.aarch64.neon.sdot.v4i32.v16i8", 16, _DOTPROD),
    DotProduct(U8, U8, I32, 4, "llvm.aarch64.neon.udot.v4i32.v16i8", 16, _DOTPROD),
    DotProduct(U8, I8, I32, 4, "llvm.aarch64.neon.usdot.v4i32.v16i8", 16, frozenset({"i8mm"})),
    DotProduct(BF16, BF16, F32, 2, "llvm.x86.avx512bf16.dpbf16ps.512", 64, frozenset({"avx512bf16"})),
    DotProduct(BF16, BF16, F32, 2, "llvm.aarch64.neon.bfdot.v4f32.v8bf16", 16, frozenset({"bf16"})),
    # HVX's vector is always unsigned. Its microkernel adds 128 to signed weights, and corrects the sums.
    *(
        DotProduct(left, right, I32, 4, f"llvm.hexagon.V6.{name}.acc.128B", 128, frozenset({"hvx"}), takes_scalar=True)
        for right in (U8, I8)
        for left, name in ((I8, "vrmpybus"), (U8, "vrmpyub"))
    ),
)
