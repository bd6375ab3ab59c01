"""A compiled model."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from planish.base.dtypes import Array
from planish.base.errors import InputError, NeedsValuesError, UnsupportedError
from planish.frontends.request import Request
from planish.ir.checks import BroadcastOfOneError
from planish.ir.declared import Declared
from planish.pipeline import Compiled
from planish.report.report import Report
from planish.runtime.signature import Signature

_MOST_VARIANTS = 64


class Program:
    """Made by `planish.compile`. One program serves every size of its inputs, and any number of threads at once."""

    def __init__(
        self, build: Callable[[Request], Compiled], request: Request, declared: Callable[[], Signature]
    ) -> None:
        self._build, self._request = build, request
        self._lock = threading.RLock()
        self._compiled: Compiled | None = None
        self._needs: NeedsValuesError | None = None
        self._variants: OrderedDict[Hashable, Program] = OrderedDict()
        try:
            self._compiled = build(request)
            self._signature = self._compiled.executable.signature
        except NeedsValuesError as needs:
            self._needs, self._signature = needs.with_traceback(None), declared()
            if not needs.values | needs.shapes <= self._signature.inputs.keys():
                raise UnsupportedError(str(needs)) from None

    @property
    def inputs(self) -> Mapping[str, Declared]:
        return MappingProxyType(self._signature.inputs)

    @property
    def outputs(self) -> Mapping[str, Declared | None]:
        return MappingProxyType(self._signature.outputs)

    @property
    def report(self) -> Report:
        """What became of each source operation. For a program that specialises, of the variant that ran last."""
        if self._compiled:
            return self._compiled.report
        if not self._variants:
            raise InputError(f"this program is compiled on first use, since {self._needs}: run it, or fix that input")
        return next(reversed(self._variants.values())).report

    def run(self, feeds: Mapping[str, Any], *, seed: int | None = None, on_device: bool = False) -> dict[str, Array]:
        """The outputs by name, in the model's order. They are the caller's, and the feeds are never changed."""
        compiled = self._compiled
        if compiled is None:
            arrays = self._signature.arrays(feeds)
            variant, rest = self._specialised(dict(zip(self._signature.inputs, arrays)))
            return variant.run(rest, seed=seed, on_device=on_device)
        try:
            executable = compiled.executable
            run = executable.run_on_device if on_device else executable.run
            return dict(zip(self._signature.outputs, run(executable.arrays(feeds), seed)))
        except BroadcastOfOneError as error:
            self._generalise(compiled, error)
        return self.run(feeds, seed=seed, on_device=on_device)

    def profile(self, feeds: Mapping[str, Any]) -> Any:
        """Measured time, on the report's tree."""
        from planish.profiling import profile

        return profile(*self.compiled_for(feeds))

    def compiled_for(self, feeds: Mapping[str, Any]) -> tuple[Compiled, list[Array]]:
        """Private: the compilation that serves these feeds, and what its executable is to be passed. Runs it once."""
        if self._compiled is None:
            variant, rest = self._specialised(dict(zip(self._signature.inputs, self._signature.arrays(feeds))))
            return variant.compiled_for(rest)
        self.run(feeds)
        return self._compiled, self._compiled.executable.arrays(feeds)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """As `run`, with the inputs in order or by name. Gives one array, or a tuple of them."""
        names = list(self._signature.inputs)
        if len(args) > len(names):
            raise InputError(f"the program takes {len(names)} inputs ({', '.join(names)}), not {len(args)}")
        for name in kwargs.keys() & names[: len(args)]:
            raise InputError(f"the input '{name}' is given twice")
        results = tuple(self.run(dict(zip(names, args), **kwargs)).values())
        return results[0] if len(results) == 1 else results

    def __repr__(self) -> str:
        sides = (", ".join(f"{name}: {type}" for name, type in side.items()) for side in (self.inputs, self.outputs))
        return "Program({}) -> ({})".format(*sides)

    def _generalise(self, failed: Compiled, error: BroadcastOfOneError) -> None:
        """Compiles again, for a size that was taken to equal another and turned out to be 1."""
        with self._lock:
            if self._compiled is failed:
                if error.operations <= self._request.general_broadcasts:
                    raise InputError(str(error)) from None
                self._request = replace(
                    self._request, general_broadcasts=self._request.general_broadcasts | error.operations
                )
                self._compiled = self._build(self._request)

    def _specialised(self, feeds: dict[str, Array]) -> tuple["Program", dict[str, Array]]:
        """The variant for these feeds, and those of them that it still takes."""
        assert self._needs is not None
        self._signature.bind([array.shape for array in feeds.values()])
        values = {name: feeds.pop(name).copy() for name in sorted(self._needs.values)}
        types = {
            name: Declared(self.inputs[name].dtype, feeds[name].shape)
            for name in sorted(self._needs.shapes - values.keys())
        }
        key = *((array.shape, array.tobytes()) for array in values.values()), *types.values()
        with self._lock:
            if key not in self._variants:
                request = replace(
                    self._request, weights={**self._request.weights, **values}, types={**self._request.types, **types}
                )
                if not values and request.types == self._request.types:
                    raise UnsupportedError(str(self._needs))
                inputs = {name: types.get(name, self.inputs[name]) for name in feeds}
                self._variants[key] = Program(self._build, request, lambda: Signature(inputs, self._signature.outputs))
                if len(self._variants) > _MOST_VARIANTS:
                    self._variants.popitem(last=False)
            self._variants.move_to_end(key)
            return self._variants[key], feeds
