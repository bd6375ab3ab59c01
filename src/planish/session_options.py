"""What is passed to a session, under onnxruntime's names. Nothing that would change a result is ignored."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from planish.base.dtypes import Array, dtype_of
from planish.base.errors import InputError, UnsupportedError

ELEMENTS = {  # ONNX's number and name for each type
    "f32": (1, "float"),
    "u8": (2, "uint8"),
    "i8": (3, "int8"),
    "u16": (4, "uint16"),
    "i16": (5, "int16"),
    "i32": (6, "int32"),
    "i64": (7, "int64"),
    "bool": (9, "bool"),
    "f16": (10, "float16"),
    "f64": (11, "double"),
    "u32": (12, "uint32"),
    "u64": (13, "uint64"),
    "bf16": (16, "bfloat16"),
}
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


class OrtValue:
    """A tensor in the host's memory. As in onnxruntime, it shares that memory with its array."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        if not isinstance(numpy_obj, np.ndarray):
            raise InputError(f"an OrtValue is made from a NumPy array, not from a {type(numpy_obj).__name__}")
        if device_type != "cpu":
            raise UnsupportedError(f"an OrtValue can be on the device 'cpu', but not on '{device_type}'")
        dtype_of(numpy_obj.dtype)  # refuses strings and the like
        return cls(numpy_obj)

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return f"tensor({ELEMENTS[dtype_of(self._array.dtype).name][1]})"

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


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


def check_options(options: Any) -> None:
    """Takes onnxruntime's own object too."""
    for key, meaning in _REFUSED_ENTRIES.items():
        if entry_of(options, key) not in ("", "0"):
            raise UnsupportedError(f"the session option '{key}' asks for {meaning}, which is not supported: remove it")
    for name in ("enable_profiling", "optimized_model_filepath"):
        if getattr(options, name, None):
            warnings.warn(f"Planish ignores {name}: see `planish profile` and `planish build`", stacklevel=3)
    if not isinstance(options, SessionOptions):
        warnings.warn(
            "onnxruntime's SessionOptions cannot be asked for its initializers or its overrides of sizes, "
            "so any that were added are not used: pass a planish.SessionOptions",
            stacklevel=3,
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
        warnings.warn(f"a session has no keyword '{name}', so it is ignored, as in onnxruntime", stacklevel=3)
