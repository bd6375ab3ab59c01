"""`InferenceSession`."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from planish.base.dtypes import Array
from planish.base.errors import InputError, UnsupportedError, suggestion
from planish.compilation.saving import SavedCode
from planish.ir.declared import Declared
from planish.program import Program, load
from planish.session import describing
from planish.session.binding import IOBinding
from planish.session.callers import warn
from planish.session.describing import ModelMetadata, NodeArg
from planish.session.options import RunOptions, SessionOptions, check_keywords, check_options, entry_of
from planish.session.providers import CPU, PROVIDERS, TARGETS, first_usable
from planish.session.values import OrtValue, contents_of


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
        self._lenient: dict[Any, Program] = {}  # by the initializers that are fed
        provider = first_usable(providers)
        if provider == CPU and entry_of(self._options, "session.disable_cpu_ep_fallback") == "1":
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
                warn(f"Planish skips {provider}: the file was built for {built_for}")
        else:
            from planish.api import compile

            weights = _initializers_of(model, added)
            inputs = self._fixed_sizes()
            self.program = compile(model, target=TARGETS[provider], threads=threads, inputs=inputs, weights=weights)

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
        return self._run(output_names, input_feed, run_options)

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Mapping[str, Any], run_options: Any = None
    ) -> list[OrtValue]:
        feeds = {name: contents_of(value) for name, value in input_dict_ort_values.items()}
        return [*map(OrtValue.owning, self._run(output_names, feeds, run_options))]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        names, feeds, donated = iobinding.call()
        iobinding.deliver(self._run(names, feeds, run_options, donated))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], None],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Returns at once. Another thread then calls `callback(results, user_data, error)`, where no error is ""."""
        feeds = dict(input_feed)  # the caller may fill its own again for the next call

        def work() -> None:
            try:
                with _ASYNC_RUNS:
                    results = self._run(output_names, feeds, run_options)
            except Exception as error:
                callback([], user_data, str(error) or type(error).__name__)
            else:
                callback(results, user_data, "")

        threading.Thread(target=work, name="planish run_async").start()

    def _run(
        self, names: Sequence[str] | None, feeds: Mapping[str, Any], options: Any, donated: Sequence[str] = ()
    ) -> list[Array]:
        if options is not None:
            self._check_run_options(options)
        if isinstance(names, str):
            raise InputError(f"output_names is a list of names, as in ['{names}']")
        try:
            return self._run_on(self.program, names, feeds, donated)
        except InputError:
            if not isinstance(feeds, Mapping) or (program := self._lenient_program(feeds)) is None:
                raise
        return self._run_on(program, names, feeds, donated)

    @staticmethod
    def _run_on(
        program: Program, names: Sequence[str] | None, feeds: Mapping[str, Any], donated: Sequence[str]
    ) -> list[Array]:
        try:
            if names and not donated:
                return program.listed(program.run_for(feeds, tuple(names)), names)
            return program.listed(program.run(feeds, donate=donated), names)
        except KeyError:
            known = program.output_list
            for name in names or ():
                if name not in known:
                    raise InputError(f"there is no output '{name}'{suggestion(str(name), known)}") from None
            raise

    def _check_run_options(self, options: Any) -> None:
        if getattr(options, "terminate", False):
            raise InputError("the run was not started, since its options say to terminate")
        if getattr(options, "_has_adapter", False):
            raise UnsupportedError("LoRA adapters are not supported: feed their initializers instead")
        # An adapter works by feeding initializers, so only a model that lets them be fed can have one.
        is_opaque = not isinstance(options, RunOptions) and not hasattr(options, "_has_adapter")
        if is_opaque and self.program._metadata.get("overridable"):
            warn(
                "onnxruntime's RunOptions cannot be asked for its adapters, so any that were added are not used: "
                "feed their initializers instead"
            )

    def _lenient_program(self, feeds: Mapping[str, Any]) -> Program | None:
        """Another program, for a call that feeds an initializer, which the first one has compiled in as a weight."""
        fed = frozenset(feeds.keys() & self.program._metadata.get("overridable", {}).keys())
        request = self.program._variants.request
        if not fed or isinstance(request, SavedCode):
            return None
        if fed not in self._lenient:
            overridable = describing.overridable_types(self.program)
            types = {name: overridable[name] for name in sorted(fed)}
            self._lenient[fed] = Program(request.without_weights(fed).specialised({}, types))
        return self._lenient[fed]

    def get_inputs(self) -> list[NodeArg]:
        return describing.inputs_of(self.program)

    def get_outputs(self) -> list[NodeArg]:
        return describing.outputs_of(self.program)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return describing.overridable_of(self.program)

    def get_modelmeta(self) -> ModelMetadata:
        return describing.metadata_of(self.program)

    def get_providers(self) -> list[str]:
        request = self.program._variants.request
        if isinstance(request, SavedCode):
            return [CPU]
        return [PROVIDERS.get(request.options.target, CPU)]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {provider: {} for provider in self.get_providers()}

    def get_session_options(self) -> Any:
        return self._options

    def set_providers(self, providers: Sequence[Any] | None = None, provider_options: Any = None) -> None:
        self._open(providers)

    def disable_fallback(self) -> None:
        """A failed run is never tried again on another provider, so there is nothing to turn off."""

    def enable_fallback(self) -> None:
        """Nor is there anything to turn on."""

    def end_profiling(self) -> str:
        """The name of the profile's file, which is empty since none is written: see `planish profile`."""
        return ""

    def get_profiling_start_time_ns(self) -> int:
        return 0

    # onnxruntime calls these private, but libraries read them.

    @property
    def _model_path(self) -> str | None:
        return os.fspath(self._model) if isinstance(self._model, str | os.PathLike) else None

    @property
    def _model_bytes(self) -> bytes | None:
        return self._model if isinstance(self._model, bytes) else None

    def __getattr__(self, name: str) -> Any:
        if name not in _GETTERS:
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        return getattr(self, _GETTERS[name])()


_GETTERS = {
    "_inputs_meta": "get_inputs",
    "_outputs_meta": "get_outputs",
    "_overridable_initializers": "get_overridable_initializers",
    "_model_meta": "get_modelmeta",
    "_providers": "get_providers",
    "_provider_options": "get_provider_options",
    "_sess_options": "get_session_options",
}
_ASYNC_RUNS = threading.BoundedSemaphore(os.cpu_count() or 1)  # each run at once has working memory of its own


def _initializers_of(model: Any, added: dict[str, Array]) -> dict[str, Array]:
    """Those that this model has. As in onnxruntime, one set of options may serve several models."""
    if not added:
        return {}
    from planish.frontends.choose import frontend_for
    from planish.frontends.onnx import OnnxModel

    frontend = frontend_for(model)
    names = frontend.initializer_names() if isinstance(frontend, OnnxModel) else added
    return {name: array for name, array in added.items() if name in names}
