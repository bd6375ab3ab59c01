"""onnxruntime's interface, so that code and libraries written for it run on Planish."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any

from planish.base.dtypes import Array
from planish.base.errors import InputError, PlanishError, UnsupportedError, suggestion
from planish.compilation.saving import SavedCode
from planish.ir.declared import Declared
from planish.program import Program, load
from planish.session_options import (
    ELEMENTS,
    ExecutionMode,  # noqa: F401 (stored pickles of sessions look for it here)
    GraphOptimizationLevel,  # noqa: F401 (and for this)
    RunOptions,
    SessionOptions,
    check_keywords,
    check_options,
    entry_of,
)

_CPU = "CPUExecutionProvider"
_TARGETS = {"CUDAExecutionProvider": "cuda", "WebGpuExecutionProvider": "webgpu", _CPU: "cpu"}
"""What each of onnxruntime's providers stands for, the fastest first."""
_PROVIDERS = {target: provider for provider, target in _TARGETS.items()}


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def get_available_providers() -> list[str]:
    """The fastest first, since callers pass this list on as it is. So a software GPU is not in it."""
    return [provider for provider in _TARGETS if obstacle(provider) is None and not _is_software(provider)]


@cache
def _is_software(provider: str) -> bool:
    from planish.targets import target_named

    return target_named(_TARGETS[provider]).is_emulated()


class InferenceSession:
    """Takes a path, bytes, or anything else that `planish.compile` or `planish.load` does."""

    program: Program

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self._model = path_or_bytes
        self._options = SessionOptions() if sess_options is None else sess_options
        if not hasattr(self._options, "get_session_config_entry"):
            raise InputError(f"sess_options must be a SessionOptions, not a {type(sess_options).__name__}")
        check_options(self._options)
        check_keywords(kwargs)
        self._open(providers)

    def _open(self, providers: Sequence[Any] | None) -> None:
        model = self._model
        threads = getattr(self._options, "intra_op_num_threads", 0) or None
        self._lenient: dict[tuple[frozenset[str], frozenset[str]], Program] = {}
        provider = _first_usable(providers)
        if provider == _CPU and entry_of(self._options, "session.disable_cpu_ep_fallback") == "1":
            raise UnsupportedError("only the CPU can run the model, and 'session.disable_cpu_ep_fallback' forbids that")
        added = {name: value.numpy() for name, value in getattr(self._options, "_initializers", {}).items()}
        # Only its name marks a file as machine code: callers treat the bytes of a model as mere data.
        if isinstance(model, str | os.PathLike) and os.fspath(model).endswith(".planish"):
            if added:
                raise UnsupportedError(
                    f"{os.fspath(model)} is compiled already, so its initializers cannot be replaced"
                )
            self.program = load(model, threads=threads)
            if providers and provider != (built_for := self.get_providers()[0]):
                warnings.warn(f"Planish skips {provider}: the file was built for {built_for}", stacklevel=3)
        else:
            from planish.api import compile

            weights = _initializers_of(model, added)
            inputs = self._fixed_sizes()
            self.program = compile(model, target=_TARGETS[provider], threads=threads, inputs=inputs, weights=weights)

    def _fixed_sizes(self) -> dict[str, Declared] | None:
        sizes = getattr(self._options, "_sizes", None)
        if not sizes:
            return None
        from planish.frontends.choose import frontend_for
        from planish.frontends.request import Request

        return {
            name: Declared(type.dtype, tuple(sizes.get(size, size) for size in type.shape))
            for name, type in frontend_for(self._model).declared(Request())[0].items()
            if type.shape
        }

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Array]:
        if run_options is not None:
            self._check_run_options(run_options)
        try:
            results = self.program.run(input_feed)
        except InputError:
            if not isinstance(input_feed, Mapping) or (program := self._lenient_program(input_feed)) is None:
                raise
            results = program.run(input_feed)
        try:
            return self.program.listed(results, output_names)
        except KeyError as error:
            if isinstance(output_names, str):
                raise InputError(f"output_names is a list of names, as in ['{output_names}']") from None
            name = str(error.args[0])
            raise InputError(f"there is no output '{name}'{suggestion(name, results)}") from None

    def _check_run_options(self, options: Any) -> None:
        if getattr(options, "terminate", False):
            raise InputError("the run was not started, since its options say to terminate")
        # An adapter works by feeding initializers, so only a model that lets them be fed can have one.
        if not isinstance(options, RunOptions) and self.program._metadata.get("overridable"):
            warnings.warn(
                "onnxruntime's RunOptions cannot be asked for its adapters, so any that were added are not used: "
                "feed their initializers instead",
                stacklevel=3,
            )

    def _lenient_program(self, feeds: Mapping[str, Any]) -> Program | None:
        """Another program, for feeds that onnxruntime takes and the first one does not.

        Those are a value for an initializer, which was compiled in as a weight, and sizes that share a name but differ.
        """
        overridable = self.program._metadata.get("overridable", {})
        inputs = self.program.inputs
        fed = frozenset(feeds.keys() & overridable.keys())
        clashing = _clashing_names(inputs, feeds)
        request = self.program._variants.request
        if not (fed or clashing) or isinstance(request, SavedCode):
            return None
        if (fed, clashing) not in self._lenient:
            stated = dict(inputs) | {name: _declared(*overridable[name]) for name in sorted(fed)}
            types = {
                name: Declared(type.dtype, tuple(None if size in clashing else size for size in type.shape))
                for name, type in stated.items()
                if type.shape is not None
            }
            self._lenient[fed, clashing] = Program(request.without_weights(fed).specialised({}, types))
        return self._lenient[fed, clashing]

    def get_inputs(self) -> list[NodeArg]:
        return [_argument(name, type) for name, type in self.program.inputs.items()]

    def get_outputs(self) -> list[NodeArg]:
        stated = self.program._metadata.get("outputs", {})
        types = self.program.outputs
        return [_argument(name, types[name], stated.get(name, (0, []))[1]) for name in self.program.output_list]

    def get_overridable_initializers(self) -> list[NodeArg]:
        stated = self.program._metadata.get("overridable", {})
        return [_argument(name, _declared(*type)) for name, type in stated.items()]

    def get_modelmeta(self) -> ModelMetadata:
        known = self.program._metadata
        return ModelMetadata(**{each.name: known[each.name] for each in fields(ModelMetadata) if each.name in known})

    def get_providers(self) -> list[str]:
        request = self.program._variants.request
        if isinstance(request, SavedCode):
            return [_CPU]
        return [_PROVIDERS.get(request.options.target, _CPU)]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {provider: {} for provider in self.get_providers()}

    def get_session_options(self) -> Any:
        return self._options

    def set_providers(self, providers: Sequence[Any] | None = None, provider_options: Any = None) -> None:
        self._open(providers)

    def disable_fallback(self) -> None:
        """A failed run is never tried again on another provider, so there is nothing to turn off."""


@cache
def obstacle(provider: str) -> str | None:
    """Why this provider cannot run here, if it cannot."""
    if provider == _CPU:
        return None
    if provider not in _TARGETS:
        return "it has no such target"
    from planish.targets import target_named

    try:
        status = target_named(_TARGETS[provider]).status()
    except PlanishError as error:
        return str(error)
    return None if status.startswith("ready") else status


def _first_usable(providers: Sequence[Any] | None) -> str:
    """As in onnxruntime, an entry is a name or a pair of a name and options, and the CPU is the last resort."""
    for entry in [providers] if isinstance(providers, str) else providers or ():
        provider = entry if isinstance(entry, str) else entry[0]
        if (reason := obstacle(provider)) is None:
            return provider
        warnings.warn(f"Planish skips {provider}: {reason}", stacklevel=4)
    return _CPU


def _initializers_of(model: Any, added: dict[str, Array]) -> dict[str, Array]:
    """Those that this model has. As in onnxruntime, one set of options may serve several models."""
    if not added:
        return {}
    from planish.frontends.choose import frontend_for
    from planish.frontends.onnx import OnnxModel

    frontend = frontend_for(model)
    names = frontend.initializer_names() if isinstance(frontend, OnnxModel) else added
    return {name: array for name, array in added.items() if name in names}


def _clashing_names(inputs: Mapping[str, Declared], feeds: Mapping[str, Any]) -> frozenset[str]:
    """The named sizes that have more than one value in these feeds."""
    seen: dict[str, set[int]] = {}
    for name, type in inputs.items():
        shape = getattr(feeds.get(name), "shape", ())
        if type.shape is None or len(shape) != len(type.shape):
            continue
        for label, size in zip(type.shape, shape):
            if isinstance(label, str):
                seen.setdefault(label, set()).add(size)
    return frozenset(label for label, sizes in seen.items() if len(sizes) > 1)


def _declared(element: int, shape: list[Any]) -> Declared:
    dtype = next((name for name, (number, _) in ELEMENTS.items() if number == element), None)
    if dtype is None:
        raise UnsupportedError(f"an initializer has ONNX's element type {element}, which is not supported")
    return Declared(Declared.parse(dtype).dtype, tuple(shape))


def _argument(name: str, type: Declared | None, stated: Sequence[Any] = ()) -> NodeArg:
    """A size that is not a number has the file's name for it. The compiler's own names and formulas become None."""
    if type is None:
        return NodeArg(name, "", list(stated))
    sizes = type.shape or ()
    labels = stated if len(stated) == len(sizes) else None
    shape: list[int | str | None] = []
    for axis, size in enumerate(sizes):
        if isinstance(size, int):
            shape.append(size)
        elif labels and labels[axis] is not None:
            shape.append(labels[axis])
        elif size is None or size == f"{name}.{axis}" or (labels and not size.isidentifier()):
            shape.append(None)
        else:
            shape.append(size)
    return NodeArg(name, f"tensor({ELEMENTS[type.dtype.name][1]})", shape)
