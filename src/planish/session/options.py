"""What is passed to a session, under onnxruntime's names. Nothing that would change a result is ignored."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from planish.base.errors import InputError, UnsupportedError
from planish.session.callers import warn
from planish.session.values import OrtValue

# Entries with which onnxruntime computes something else, and what they ask for.
_REFUSED_ENTRIES = {
    "session.model_external_initializers_file_folder_path": "external data from another folder",
    "session.set_denormal_as_zero": "subnormal numbers to count as 0",
    "session.enable_quant_qdq_cleanup": "the model's quantising to be dropped",
    "optimization.enable_cast_chain_elimination": "the model's casts to be dropped",
    "optimization.enable_gelu_approximation": "an approximate Gelu",
    "mlas.enable_gemm_fastmath_arm64_bfloat16": "products in bf16",
}
_HARMLESS_KEYWORDS = ("enable_fallback", "disabled_optimizers", "read_config_from_model")


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass
class SessionOptions:
    """`intra_op_num_threads`, initializers and overrides of sizes take effect. The rest only tune onnxruntime."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: Any = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: Any = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    execution_order: Any = ExecutionOrder.DEFAULT
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, repr=False)
    _initializers: dict[str, OrtValue] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise InputError(f"the session options have no entry '{key}'")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Replaces the weight of this name, in any model that has one."""
        if not hasattr(value, "numpy"):
            raise InputError(f"the initializer '{name}' must be an OrtValue: see OrtValue.ortvalue_from_numpy")
        if name in self._initializers:
            raise InputError(f"the initializer '{name}' has been added already")
        self._initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        if len(names) != len(values):
            raise InputError(f"there are {len(names)} names of initializers, but {len(values)} values")
        for name, value in zip(names, values):
            self.add_initializer(name, value)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        raise UnsupportedError("a size cannot be fixed by its denotation: use add_free_dimension_override_by_name")

    def register_custom_ops_library(self, path: str) -> None:
        raise UnsupportedError("libraries of custom ops are not supported")


@dataclass
class RunOptions:
    """`terminate` keeps a run from starting. The rest only tune onnxruntime."""

    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise InputError(f"the run options have no entry '{key}'")
        return self._entries[key]


def check_options(options: Any) -> None:
    """Takes onnxruntime's own object too."""
    for key, meaning in _REFUSED_ENTRIES.items():
        if entry_of(options, key) not in ("", "0"):
            raise UnsupportedError(f"the session option '{key}' asks for {meaning}, which is not supported: remove it")
    for name in getattr(options, "_not_implemented", ()):
        raise UnsupportedError(f"the session options' {name} is not supported")
    is_ours = isinstance(options, SessionOptions)
    is_recorded = not is_ours and hasattr(options, "_sizes")  # then onnxruntime is there, to see to these two
    for name in ("enable_profiling", "optimized_model_filepath"):
        if getattr(options, name, None) and not is_recorded:
            warn(f"Planish ignores {name}: see `planish profile` and `planish build`")
    if not is_ours and not is_recorded:
        warn(
            "onnxruntime's SessionOptions cannot be asked for its initializers or its overrides of sizes, "
            "so any that were added are not used: pass a planish.SessionOptions"
        )


def entry_of(options: Any, key: str) -> str:
    with suppress(InputError, RuntimeError):  # ours and onnxruntime's way to say that it is not set
        return options.get_session_config_entry(key)
    return ""


def check_keywords(keywords: Mapping[str, Any]) -> None:
    """onnxruntime takes any keyword, and reads only a few."""
    if keywords.get("read_config_from_model") not in (None, 0, "0"):
        raise UnsupportedError("read_config_from_model is not supported: pass the options in a SessionOptions")
    for name in sorted(keywords.keys() - _HARMLESS_KEYWORDS):
        from planish.api import compile

        if name in inspect.signature(compile).parameters:
            raise InputError(f"a session has no keyword '{name}': pass it to planish.compile")
        warn(f"a session has no keyword '{name}', so it is ignored, as in onnxruntime")
