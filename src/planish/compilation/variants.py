"""The compilations behind one program, and which of them serves a call.

Most programs have just one. There are three reasons for more. A model whose graph depends on the value or the shape of
an input is *specialised* for each that it is called with. Code that rests on a guess, such as that two sizes which
broadcast are equal, is *generalised* once a call proves the guess wrong. And sizes that an ONNX file names alike are
*untied* for the calls in which they differ.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from planish.base.dtypes import Array
from planish.base.errors import InputError, ModelError, NeedsValuesError, UnsupportedError
from planish.compilation.loose_sizes import types_for, with_fitting_dummies
from planish.compilation.saving import SavedCode
from planish.ir.checks import BroadcastOfOneError, SizesDifferError
from planish.ir.declared import Declared
from planish.runtime.compiled import Compiled
from planish.runtime.executable import Executable
from planish.runtime.package import Package
from planish.runtime.signature import Signature
from planish.system.forks import Lock

if TYPE_CHECKING:
    from planish.compilation.request import CompileRequest

Feeds = Mapping[str, Any]
_Argument = TypeVar("_Argument")
_Result = TypeVar("_Result")

_MOST_VARIANTS = 64


class Variants:
    """Compiles a request at once if it can. `declared` is the signature to go by if it cannot."""

    def __init__(self, request: CompileRequest | SavedCode, declared: Signature | None = None) -> None:
        self.request = request
        self._lock = Lock()
        self._compiled: Compiled | None = None
        self.executable: Executable | None = None
        """That of the one compilation, if there is one."""
        self._needs: NeedsValuesError | None = None  # why there is no `_compiled`
        self._specialised: OrderedDict[Hashable, Variants] = OrderedDict()  # the last to be used comes last
        self._generalised: dict[frozenset[int], Variants] = {}  # by the operations whose guess was wrong
        self._untied: dict[Hashable, Variants] = {}  # by the types of the inputs
        self._saved_general: Variants | None = None
        try:
            compiled = request.build()
            self._compiled = compiled
            self.executable = compiled.executable
            self.signature = compiled.executable.signature
            self.convention = compiled.convention
            self.metadata = compiled.metadata
        except NeedsValuesError as needs:
            assert not isinstance(request, SavedCode)
            self._needs = needs.with_traceback(None)
            self.signature = declared or request.declared()
            self.convention, self.metadata = request.interface()
            if not (needs.values | needs.shapes).issubset(self.signature.inputs):
                raise UnsupportedError(str(needs)) from None

    def serve(
        self, action: Callable[[Compiled, Feeds, _Argument], _Result], feeds: Feeds, argument: _Argument
    ) -> _Result:
        """Calls `action` with the compilation for these feeds, those of them that it still takes, and `argument`.

        Every call of a program comes through here, and passing an argument costs less than making a closure.
        """
        compiled = self._compiled
        try:
            if compiled is not None:
                return action(compiled, feeds, argument)
            variant, feeds = self._specialise(feeds)
        except BroadcastOfOneError as error:
            assert compiled is not None
            variant = self._generalise(compiled, error, feeds)
        except SizesDifferError as error:
            if error.label not in self.metadata.get("loose_sizes", ()):
                raise
            try:
                variant, feeds = self._untie(feeds)
                return variant.serve(action, feeds, argument)
            except (InputError, ModelError) as refusal:  # the sizes had to be equal after all
                raise InputError(f"{error}; {refusal}") from None
        return variant.serve(action, feeds, argument)

    def latest(self) -> Compiled:
        """The one compilation; or, for a program that specialises, that of the variant which ran last."""
        if self._compiled:
            return self._compiled
        if not self._specialised:
            raise InputError(f"this program is compiled on first use, since {self._needs}: run it, or fix that input")
        return next(reversed(self._specialised.values())).latest()

    def whole(self) -> Compiled:
        """The one compilation that serves every call, which ahead-of-time formats need."""
        if self._needs is None:
            assert self._compiled is not None
            return self._compiled
        fixes = [f"the value of '{name}' with --weights" for name in sorted(self._needs.values)]
        fixes += [f"the shape of '{name}' with --type" for name in sorted(self._needs.shapes - self._needs.values)]
        raise UnsupportedError(f"this program is compiled on first use, since {self._needs}: fix {' and '.join(fixes)}")

    def package(self) -> Package:
        """The contents of its .planish file."""
        with self._lock:
            if isinstance(self.request, SavedCode):
                return self.request.contents
            return self.request.package(self._compiled)

    def _untie(self, feeds: Feeds) -> tuple[Variants, Feeds]:
        """What serves a call in which sizes of one name differ, and the feeds to give it."""
        inputs = self.signature.inputs
        if fitting := with_fitting_dummies(inputs, self.signature.outputs, self.metadata, feeds):
            return self, fitting
        with self._lock:
            if isinstance(self.request, SavedCode):
                if not self.request.has_general_code:
                    raise InputError(f"{self.request.name} holds no code for such a call")
                return self._general_code(self.request), feeds
            types = types_for(inputs, self.metadata["loose_sizes"], feeds)
            key = tuple(types.values())
            if key not in self._untied:
                if types.items() <= inputs.items():
                    raise InputError("no other code can serve such a call")
                self._untied[key] = Variants(self.request.specialised({}, types))
                if len(self._untied) > _MOST_VARIANTS:
                    del self._untied[next(iter(self._untied))]
            return self._untied[key], feeds

    def _general_code(self, saved: SavedCode) -> Variants:
        self._saved_general = self._saved_general or Variants(saved.general())
        return self._saved_general

    def _generalise(self, failed: Compiled, error: BroadcastOfOneError, feeds: Feeds) -> Variants:
        """What serves a call that proved a guess of `failed` wrong."""
        with self._lock:
            if isinstance(self.request, SavedCode):
                if not self.request.has_general_code:
                    raise self.request.refusal(error) from None
                return self._general_code(self.request)
            if self._compiled is not failed:  # another thread has replaced it
                return self
            if error.operations in self._generalised:
                return self._generalised[error.operations]
            sizes = self.signature.bind([array.shape for array in failed.executable.arrays(feeds)])
            general = Variants(self.request.generalised(error, sizes))
            if general._compiled:
                self._compiled = general._compiled
                self.executable = general.executable
                self.request = general.request
                self._generalised = {}
                return self
            # It would compile for each shape, so it gets only the calls that need it.
            self._generalised[error.operations] = general
            return general

    def _specialise(self, given: Feeds) -> tuple[Variants, dict[str, Array]]:
        """The variant for these feeds, and those of them that it still takes."""
        needs = self._needs
        assert needs is not None and not isinstance(self.request, SavedCode)
        inputs = self.signature.inputs
        feeds = dict(zip(inputs, self.signature.arrays(given)))
        self.signature.bind([array.shape for array in feeds.values()])
        values = {name: feeds.pop(name).copy() for name in sorted(needs.values)}
        types = {
            name: _narrowed(inputs[name], feeds[name].shape, needs.only_small)
            for name in sorted(needs.shapes - needs.values)
        }
        if needs.narrowed:
            types = needs.narrowed({name: feeds[name].shape for name in types})
        contents = [(array.shape, array.tobytes()) for array in values.values()]
        key = (*contents, *types.values())
        with self._lock:
            if key not in self._specialised:
                if not values and types.items() <= self.request.graph_request.types.items():  # nothing would change
                    raise UnsupportedError(str(needs))
                remaining = {name: types.get(name, inputs[name]) for name in feeds}
                signature = Signature(remaining, self.signature.outputs)
                self._specialised[key] = Variants(self.request.specialised(values, types), signature)
                if len(self._specialised) > _MOST_VARIANTS:
                    self._specialised.popitem(last=False)
            self._specialised.move_to_end(key)
            return self._specialised[key], feeds


def _narrowed(type: Declared, shape: tuple[int, ...], only_small: bool) -> Declared:
    """The type with this shape; with `only_small`, with just its sizes of 0 and 1."""
    if only_small and type.shape is not None:
        return Declared(type.dtype, tuple(size if size < 2 else stated for size, stated in zip(shape, type.shape)))
    return Declared(type.dtype, shape)
