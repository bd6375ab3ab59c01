"""The classes that `planish.install` gives to onnxruntime. They hand a model that Planish refuses to the real one."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from planish.base.errors import InputError, ModelError, PlanishError, UnsupportedError
from planish.session import binding, errors, inference, values
from planish.session.callers import caller, warn
from planish.session.providers import CPU, provider_names
from planish.session.recording import theirs
from planish.system.forks import Lock


@dataclass
class Installation:
    fallback: bool = True
    real: SimpleNamespace | None = None
    """What onnxruntime's names stood for before, if it is installed."""
    exceptions: Any = None
    """The module that has onnxruntime's exception classes."""

    @property
    def last_resort(self) -> SimpleNamespace | None:
        return self.real if self.fallback else None

    def translated(self, error: PlanishError) -> Exception:
        return errors.also(error, *(getattr(self.exceptions, name) for name in errors.names_for(error)))


installation = Installation()


class InferenceSession(inference.InferenceSession):
    """`program` is None once the model has gone to onnxruntime."""

    _theirs: Any = None
    """onnxruntime's session, once that has the model."""
    _second_opinion: Any = None
    """Its session, if that was asked about a call that Planish refused, and refused it too."""

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self._model = path_or_bytes
        self._options = sess_options
        self._keywords = {"providers": providers, "provider_options": provider_options, **kwargs}
        self._lock = Lock()
        real = installation.real
        if real and caller()[0].f_globals.get("__name__", "").startswith("onnxruntime."):
            self._hand_over(self._their_session(path_or_bytes))  # its tools rewrite and calibrate models with it
            return
        if real and sess_options is None:
            sess_options = self._options = real.recording_options()
        self._attempt(lambda: inference.InferenceSession.__init__(self, path_or_bytes, sess_options, **self._keywords))
        if real and self._theirs is None and sess_options.optimized_model_filepath:
            self._their_session(path_or_bytes)  # writes that file, which the caller may go on to read

    def _open(self, providers: Sequence[Any] | None) -> None:
        if real := installation.last_resort:
            # A library that has one of onnxruntime's accelerators binds that device's memory, which we cannot read.
            first = next((name for name in provider_names(providers) if name in real.get_available_providers()), CPU)
            if first != CPU:
                raise UnsupportedError(f"it is to run on {first}")
            if getattr(self._options, "enable_profiling", False):
                raise UnsupportedError("its options ask for onnxruntime's profile")
        super()._open(providers)

    def set_providers(self, providers: Sequence[Any] | None = None, provider_options: Any = None) -> None:
        self._keywords |= {"providers": providers, "provider_options": provider_options}
        self._second_opinion = None
        if self._theirs is None:
            self._attempt(lambda: self._open(providers))
        else:
            self._theirs.set_providers(providers, provider_options)

    def _attempt(self, opening: Callable[[], None]) -> None:
        try:
            opening()
        except Exception as error:  # a fault of our own must not break the program either
            self._fall_back(error, lambda session: None)

    def _run(
        self, names: Sequence[str] | None, feeds: Mapping[str, Any], options: Any, donated: Sequence[str] = ()
    ) -> Any:
        def run(session: Any) -> Any:
            given = theirs(feeds, session_values())
            return session.run(names, given, options)

        if self._theirs is not None:
            return run(self._theirs)
        try:
            return super()._run(names, feeds, options, donated)
        except Exception as error:
            if self._theirs is not None:  # another thread has just handed the model over
                return run(self._theirs)
            return self._fall_back(error, run)

    def _fall_back(self, error: Exception, action: Callable[[Any], Any]) -> Any:
        """Lets onnxruntime try what failed. If that works, the model is its own from now on."""
        model = self._model_for_onnxruntime() if installation.last_resort else None
        if model is None:
            if isinstance(error, PlanishError):
                raise installation.translated(error) from None
            raise error
        try:
            with self._lock:
                session = self._second_opinion = self._second_opinion or self._their_session(model)
            result = action(session)
        except Exception as refusal:
            if isinstance(error, PlanishError) and not isinstance(error, UnsupportedError):
                raise errors.also(error, type(refusal)) from None
            raise refusal from None
        with self._lock:
            if self._theirs is None:
                self._hand_over(session)
                cause = str(error) if isinstance(error, PlanishError) else f"it met a fault of its own: {error!r}"
                warn(f"Planish leaves {self._model_path or 'a model'} to onnxruntime: {cause}")
        return result

    def _model_for_onnxruntime(self) -> str | bytes | None:
        """The model as it was when the session was made, or None if onnxruntime cannot be given that."""
        path = self._model_path
        if path is None:
            return self._model_bytes
        if path.endswith(".planish") or "://" in path:
            return None
        program = vars(self).get("program")
        contents = program and program._variants.request.model.contents
        if not contents:
            return path
        if contents.files.are_in_place():
            return str(contents.path)  # absolute, since the program may have changed its folder
        try:
            contents.files.check_unchanged()
        except ModelError:
            return None
        return None if contents.external else contents.data.tobytes()

    def _their_session(self, model: Any) -> Any:
        assert installation.real
        return installation.real.InferenceSession(model, self._options, **self._keywords)

    def _hand_over(self, session: Any) -> None:
        self._theirs = session
        self.program = None  # type: ignore[assignment]
        self._lenient = {}

    def io_binding(self) -> Any:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        if isinstance(iobinding, _TheirBinding):
            self._theirs.run_with_iobinding(iobinding.binding, run_options)
            return
        try:
            super().run_with_iobinding(iobinding, run_options)
        except InputError as error:
            raise error if type(error) is not InputError else installation.translated(error) from None

    def run_with_ort_values(self, output_names: Any, input_dict_ort_values: Any, run_options: Any = None) -> Any:
        if self._theirs is None:
            return super().run_with_ort_values(output_names, input_dict_ort_values, run_options)
        feeds = theirs(input_dict_ort_values, session_values())
        return self._theirs.run_with_ort_values(output_names, feeds, run_options)

    def __getattr__(self, name: str) -> Any:
        if self._theirs is not None:
            with contextlib.suppress(AttributeError):
                return getattr(self._theirs, name)
        real = installation.last_resort
        if real and not name.startswith("_") and callable(getattr(real.InferenceSession, name, None)):
            return functools.partial(self._call_what_we_lack, name)
        return super().__getattr__(name)

    def _call_what_we_lack(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        refusal = UnsupportedError(f"the session's method {name} is not supported")
        return self._fall_back(refusal, lambda session: getattr(session, name)(*arguments, **keywords))

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError("cannot pickle an onnxruntime session: pickle its `program`, or a planish.InferenceSession")


def session_values() -> Any:
    """onnxruntime's own class of values."""
    assert installation.real
    return installation.real.OrtValue


def _asking_whoever_has_the_model(name: str) -> Callable[..., Any]:
    ours = getattr(inference.InferenceSession, name)

    @functools.wraps(ours)
    def method(self: InferenceSession) -> Any:
        return ours(self) if self._theirs is None else getattr(self._theirs, name)()

    return method


for _name in dir(inference.InferenceSession):
    if _name.startswith("get_") or _name in ("end_profiling", "enable_fallback", "disable_fallback"):
        setattr(InferenceSession, _name, _asking_whoever_has_the_model(_name))


class IOBinding(binding.IOBinding):
    def __new__(cls, session: Any) -> Any:
        owner = getattr(session, "_theirs", session)  # which may also be older than the installation
        return (
            super().__new__(cls)
            if owner is None or isinstance(owner, inference.InferenceSession)
            else _TheirBinding(owner)
        )


class _TheirBinding:
    """onnxruntime's own binding, which may hold a device's memory. It takes our values too."""

    def __init__(self, session: Any) -> None:
        assert installation.real
        self.binding = installation.real.IOBinding(session)
        self._bound: dict[tuple[str, Any], Any] = {}  # onnxruntime does not keep values alive

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self._bound["input", name] = value = theirs(ortvalue, session_values())
        self.binding.bind_ortvalue_input(name, value)

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        self._bound["output", name] = value = theirs(ortvalue, session_values())
        self.binding.bind_ortvalue_output(name, value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.binding, name)


class _EitherValue(type):
    """Lets onnxruntime's own values count as instances, and leaves to it what Planish lacks, such as sparse tensors."""

    def __instancecheck__(cls, item: Any) -> bool:
        return isinstance(item, (values.OrtValue, getattr(installation.real, "OrtValue", values.OrtValue)))

    def __getattr__(cls, name: str) -> Any:
        return getattr(getattr(installation.real, "OrtValue", values.OrtValue), name)


def _or_theirs(name: str) -> Any:
    """The constructor of this name. A value on a device, or of a type that Planish lacks, is onnxruntime's."""

    def make(*arguments: Any, **keywords: Any) -> Any:
        try:
            return getattr(values.OrtValue, name)(*arguments, **keywords)
        except (PlanishError, TypeError, BufferError, RuntimeError):
            if not installation.real:
                raise
        return getattr(session_values(), name)(*arguments, **keywords)

    return staticmethod(make)


class OrtValue(metaclass=_EitherValue):
    ortvalue_from_numpy = _or_theirs("ortvalue_from_numpy")
    ortvalue_from_numpy_with_onnx_type = _or_theirs("ortvalue_from_numpy_with_onnx_type")
    ortvalue_from_shape_and_type = _or_theirs("ortvalue_from_shape_and_type")
    from_dlpack = _or_theirs("from_dlpack")

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        return getattr(installation.real, "OrtValue", values.OrtValue)(*arguments, **keywords)
