"""The compilations behind one program, and which of them serves a call.

Most programs have just one. There are two reasons for more. A model whose graph depends on the value or the shape of an
input is *specialised* for each that it is called with. And code that rests on a guess, such as that two sizes which
broadcast are equal, is *generalised* once a call proves the guess wrong.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from planish.base.dtypes import Array
from planish.base.errors import InputError, NeedsValuesError, UnsupportedError
from planish.compilation.saving import SavedCode
from planish.ir.checks import BroadcastOfOneError
from planish.ir.declared import Declared
from planish.runtime.compiled import Compiled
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
        self._needs: NeedsValuesError | None = None  # why there is no `_compiled`
        self._specialised: OrderedDict[Hashable, Variants] = OrderedDict()  # the last to be used comes last
        self._generalised: dict[frozenset[int], Variants] = {}  # by the operations whose guess was wrong
        try:
            compiled = request.build()
            self._compiled = compiled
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
        if compiled is None:
            variant, rest = self._specialise(feeds)
            return variant.serve(action, rest, argument)
        try:
            return action(compiled, feeds, argument)
        except BroadcastOfOneError as error:
            general = self._generalise(compiled, error)
        return general.serve(action, feeds, argument)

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
            return self.request.package(self._compiled)

    def _generalise(self, failed: Compiled, error: BroadcastOfOneError) -> Variants:
        """What serves a call that proved a guess of `failed` wrong."""
        with self._lock:
            if self._compiled is not failed:  # another thread has replaced it
                return self
            if error.operations in self._generalised:
                return self._generalised[error.operations]
            general = Variants(self.request.generalised(error))
            if general._compiled and not isinstance(self.request, SavedCode):
                self._compiled = general._compiled
                self.request = general.request
                self._generalised = {}
                return self
            # It would compile for each shape, or replace saved code, so it gets only the calls that need it.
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
