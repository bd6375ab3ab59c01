"""A processor as data. Every vector width and tile size of the CPU target follows from this."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from planish.base.dtypes import DType
from planish.base.errors import InputError, UnsupportedError

_V3 = "avx avx2 fma f16c bmi bmi2"
_V4 = f"{_V3} avx512f avx512bw avx512dq avx512vl"
_VNNI = f"{_V4} avx512vnni"
_NAMED = {
    **dict.fromkeys(["x86-64-v3", "haswell", "skylake", "znver2", "znver3"], _V3),
    "alderlake": f"{_V3} avxvnni",
    **dict.fromkeys(["x86-64-v4", "skylake-avx512"], _V4),
    **dict.fromkeys(["cascadelake", "icelake-server", "sapphirerapids", "znver4", "znver5"], _VNNI),
    **dict.fromkeys(["cortex-a53", "cortex-a72"], "neon"),
    **dict.fromkeys(["cortex-a76", "neoverse-n1", "apple-m1"], "neon dotprod"),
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
    triple: str
    name: str
    features: frozenset[str]
    """Those that Planish's choices depend on."""
    llvm_features: str = ""
    first_cache: int = 32 << 10
    second_cache: int = 512 << 10

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def required_features(self) -> list[str]:
        """All that the generated code may use, and so what a machine that loads it must have."""
        enabled = (flag[1:] for flag in self.llvm_features.split(",") if flag.startswith("+"))
        implied = () if "-" in self.llvm_features else _IMPLIED.get(self.name, "").split()
        return sorted({*self.features, *implied, *filter(_ARITHMETIC.match, enabled)})

    @property
    def vector_bytes(self) -> int:
        return 64 if {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= self.features else 32 if self.is_x86 else 16

    @property
    def registers(self) -> int:
        return 16 if self.vector_bytes == 32 else 32

    @property
    def has_slow_caches(self) -> bool:
        """Whether products should fetch their operands ahead. That gains on Ice Lake, and nothing on Zen 3."""
        return self.is_x86 and not self.name.startswith("znver")

    @property
    def outruns_second_cache(self) -> bool:
        """Whether a register tile uses weights faster than the second cache gives them. Measured on Ice Lake."""
        return self.has_slow_caches and self.vector_bytes == 64

    def lanes(self, dtype: DType) -> int:
        """Narrow types get as many lanes as f32, with which they are mixed."""
        return self.vector_bytes // max(dtype.bytes, 4)


@cache
def this_processor() -> Processor:
    triple, flags = llvm.get_process_triple(), llvm.get_host_cpu_features()
    features = frozenset(name for name in _USED_FEATURES if flags.get(name))
    if not triple.startswith(("aarch64", "arm64")) and not {"avx2", "fma", "f16c"} <= features:
        raise UnsupportedError("the cpu target needs an x86-64 processor with AVX2 and FMA, or an AArch64 one")
    first, second = _cache_size(1, 32 << 10), _cache_size(2, 512 << 10)
    return Processor(triple, llvm.get_host_cpu_name(), features, flags.flatten(), first, second)


def processor_named(name: str | None, triple: str | None = None) -> Processor:
    if name in (None, "native") and triple is None:
        return this_processor()
    if triple and not triple.startswith(("x86_64", "aarch64", "arm64")):
        raise InputError(f"the triple {triple} is not for x86_64 or aarch64, as aarch64-linux-gnu is")
    name = name or ("x86-64-v3" if triple and triple.startswith("x86_64") else "cortex-a53")
    if name not in _NAMED:
        raise InputError(f"'{name}' is not a known processor; there are {', '.join(_NAMED)}")
    features = frozenset(_NAMED[name].split())
    family, host = "aarch64" if "neon" in features else "x86_64", llvm.get_process_triple()
    triple = triple or (host if host.replace("arm64", "aarch64").startswith(family) else f"{family}-unknown-linux-gnu")
    if not triple.replace("arm64", "aarch64").startswith(family):
        raise InputError(f"{name} is an {family} processor, which does not fit the triple {triple}")
    return Processor(triple, name, features, ",".join(f"+{feature}" for feature in sorted(features)))


def _cache_size(level: int, default: int) -> int:
    for folder in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        try:
            found, kind, size = ((folder / name).read_text().strip() for name in ("level", "type", "size"))
        except OSError:
            continue
        if found == str(level) and kind != "Instruction" and re.fullmatch(r"[1-9]\d*K", size):
            return int(size[:-1]) << 10
    return default
