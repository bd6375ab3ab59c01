"""A processor as data. Every vector width, tile size and instruction of the CPU target follows from this."""

import re
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from planish.base.dtypes import I32, DType
from planish.base.errors import InputError, UnsupportedError
from planish.runtime.cpu.linker import host_features
from planish.system import HOST
from planish.targets.cpu.machine.instructions import AARCH64, DOT_PRODUCTS, X86_64, DotProduct, Family, multiply_add

_V3 = "avx avx2 fma f16c bmi bmi2"
_AVX512 = "avx512f avx512bw avx512dq avx512vl"
_V4 = f"{_V3} {_AVX512}"
_VNNI = f"{_V4} avx512vnni"
_NAMED = {
    **dict.fromkeys(["x86-64-v3", "haswell", "skylake", "znver2", "znver3"], _V3),
    "alderlake": f"{_V3} avxvnni",
    **dict.fromkeys(["x86-64-v4", "skylake-avx512"], _V4),
    **dict.fromkeys(["cascadelake", "icelake-server"], _VNNI),
    **dict.fromkeys(["sapphirerapids", "znver4", "znver5"], f"{_VNNI} avx512bf16"),
    **dict.fromkeys(["cortex-a53", "cortex-a72"], "neon"),
    **dict.fromkeys(["cortex-a76", "neoverse-n1", "apple-m1"], "neon dotprod"),
    **dict.fromkeys(["neoverse-v1", "apple-m2"], "neon dotprod i8mm bf16"),
}
_USED_FEATURES = frozenset(" ".join(_NAMED.values()).split())
_ICE_LAKE = "avx512vbmi avx512vbmi2 avx512bitalg avx512vpopcntdq avx512ifma gfni"
_IMPLIED = {  # what LLVM may also use, given only the name
    **dict.fromkeys(["znver2", "znver3"], "sse4a"),
    **dict.fromkeys(["znver4", "znver5"], f"{_ICE_LAKE} avx512bf16 sse4a"),
    "alderlake": "gfni",
    "icelake-server": _ICE_LAKE,
    "sapphirerapids": f"{_ICE_LAKE} avx512bf16 avx512fp16 avxvnni",
}
_ARITHMETIC = re.compile(
    r"avx|amx|s?sse|fma|bmi|gfni|tbm|xop|egpr|ndd|nf|ccmp|cf|zu|ppx|push2|sve|sme|lse|dotprod|i8mm"
)


@dataclass(frozen=True)
class Processor:
    """`describe` makes one from a name and features. Tests change single fields, to reach every schedule anywhere."""

    triple: str
    name: str
    family: Family
    features: frozenset[str]
    """Those that Planish's choices depend on."""
    llvm_features: str
    vector_bytes: int
    registers: int
    l1_bytes: int
    l2_bytes: int
    has_slow_caches: bool
    """Whether products should fetch their operands ahead. That gains on Ice Lake, and nothing on Zen 3."""
    outruns_l2: bool
    """Whether a register tile uses weights faster than L2 gives them. Measured on Ice Lake."""

    @property
    def llvm_name(self) -> str:
        """An Arm name would let LLVM use extensions, such as SVE and SHA-3, that `required_features` does not list."""
        return "generic" if self.family is AARCH64 else self.name

    @property
    def required_features(self) -> list[str]:
        """All that the generated code may use, and so what a machine that loads it must have."""
        enabled = (flag[1:] for flag in self.llvm_features.split(",") if flag.startswith("+"))
        lists_all = "-" in self.llvm_features
        implied = () if lists_all else _IMPLIED.get(self.name, "").split()
        return sorted({*self.features, *implied, *filter(_ARITHMETIC.match, enabled)})

    @property
    def dot_products(self) -> list[DotProduct]:
        """Those that it has for whole vectors, the cheapest first."""
        own = (dot for dot in DOT_PRODUCTS if dot.vector_bytes == self.vector_bytes and dot.needs & self.features)
        return sorted(own, key=lambda dot: dot.cost)

    def lanes(self, dtype: DType) -> int:
        """Narrow types get as many lanes as f32, with which they are mixed."""
        return max(self.vector_bytes // max(dtype.bytes, 4), 1)

    def integer_dot(self, left: range, right: range) -> DotProduct:
        """The cheapest exact way to sum, in i32, products of integers from these ranges."""
        largest_product = _magnitude(left) * _magnitude(right)
        for dot in self.dot_products:
            for option in (dot, dot.swapped()):
                if _holds(option.left, left) and _holds(option.right, right) and option.is_exact(largest_product):
                    return option
        return multiply_add(I32)


def values_of(dtype: DType) -> range:
    return range(int(dtype.lowest), int(dtype.highest) + 1)


def _magnitude(values: range) -> int:
    return max(abs(values[0]), abs(values[-1]))


def _holds(dtype: DType, values: range) -> bool:
    return dtype.is_integer and dtype.lowest <= values[0] and values[-1] <= dtype.highest


def _family_of(triple: str) -> Family | None:
    return X86_64 if triple.startswith("x86_64") else AARCH64 if triple.startswith(("aarch64", "arm64")) else None


def describe(
    triple: str, name: str, features: frozenset[str], llvm_features: str = "", caches: tuple[int, int] = (0, 0)
) -> Processor:
    """`caches` are the bytes of L1 and L2, or 0 where they are not known."""
    family = _family_of(triple)
    assert family is not None
    has_avx512 = features >= set(_AVX512.split())
    vector_bytes = 64 if has_avx512 else 32 if family is X86_64 else 16
    has_slow_caches = family is X86_64 and not name.startswith("znver")
    return Processor(
        triple,
        name,
        family,
        features,
        llvm_features,
        vector_bytes,
        registers=16 if vector_bytes == 32 else 32,
        l1_bytes=caches[0] or 32 << 10,
        l2_bytes=caches[1] or 512 << 10,
        has_slow_caches=has_slow_caches,
        outruns_l2=has_slow_caches and has_avx512,
    )


@cache
def this_processor() -> Processor:
    triple = llvm.get_process_triple()
    flags = host_features()
    features = frozenset(name for name in _USED_FEATURES if flags.get(name))
    is_arm = _family_of(triple) is AARCH64
    if not is_arm and not {"avx2", "fma", "f16c"} <= features:
        raise UnsupportedError("the cpu target needs an x86-64 processor with AVX2 and FMA, or an AArch64 one")
    llvm_features = _enabling(features) if is_arm else flags.flatten()
    caches = HOST.cache_bytes(1), HOST.cache_bytes(2)
    return describe(triple, llvm.get_host_cpu_name(), features, llvm_features, caches)


def _enabling(features: frozenset[str]) -> str:
    return ",".join(f"+{feature}" for feature in sorted(features))


def processor_named(name: str | None, triple: str | None = None) -> Processor:
    """The processor for the options `cpu` and `triple`. With neither, it is this one."""
    if name in (None, "native") and triple is None:
        return this_processor()
    if triple and _family_of(triple) is None:
        raise InputError(f"the triple {triple} is not for x86_64 or aarch64, as aarch64-linux-gnu is")
    name = name or ("x86-64-v3" if _family_of(triple or "") is X86_64 else "cortex-a53")
    if name not in _NAMED:
        raise InputError(f"'{name}' is not a known processor; there are {', '.join(_NAMED)}")
    features = frozenset(_NAMED[name].split())
    family = AARCH64 if "neon" in features else X86_64
    if triple is None:
        host = llvm.get_process_triple()
        triple = host if _family_of(host) is family else f"{family.name}-unknown-linux-gnu"
    if _family_of(triple) is not family:
        raise InputError(f"{name} is an {family.name} processor, which does not fit the triple {triple}")
    return describe(triple, name, features, _enabling(features))
