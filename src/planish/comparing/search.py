"""The search: first among the values that the real kernels store, and then inside the kernel at fault."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from planish.base.dtypes import Array
from planish.base.errors import InputError, UnsupportedError, suggestion
from planish.base.progress import announce
from planish.comparing.difference import difference, has_nan
from planish.comparing.findings import Comparison, Finding
from planish.comparing.limits import NOISE_TOLERANCE, Limit, NoiseLimit, default_limits, noise_limits, tolerance_for
from planish.comparing.taps import Rounding, StoredValues, Tapped, name_results
from planish.compilation.pipeline import Probe, compile_model
from planish.compilation.specialising import specialised
from planish.frontends.request import Frontend, Request
from planish.ir.checks import BroadcastOfOneError
from planish.runtime.signature import Signature
from planish.targets import TARGETS, target_named
from planish.targets.base import Options

_SEED = 0

IsBad = Callable[[str, Array], bool]


def compare(
    frontend: Frontend,
    request: Request,
    options: Options,
    feeds: Mapping[str, Any],
    against: str = "reference",
    tolerance: float | None = None,
) -> Comparison:
    """Runs the model on the target of `options` and on `against`. With no `tolerance`, each value's types set one."""
    choices = (*TARGETS, "onnxruntime")
    if against not in choices:
        raise InputError(f"there is nothing called '{against}' to compare against{suggestion(against, choices)}")
    if against == options.target:
        raise InputError(f"that would compare the {against} target with itself: change --against or --target")
    fixed = specialised(frontend, request, feeds)
    while True:
        try:
            return _Search(frontend, fixed, options, feeds, against).run(tolerance)
        except BroadcastOfOneError as error:
            if error.operations <= fixed.general_broadcasts:
                raise InputError(str(error)) from None
            fixed = replace(fixed, general_broadcasts=fixed.general_broadcasts | error.operations)


class _Search:
    def __init__(
        self, frontend: Frontend, request: Request, options: Options, feeds: Mapping[str, Any], against: str
    ) -> None:
        self.frontend = frontend
        self.request = request
        self.options = options
        self.against = against
        graph = frontend.build(request)
        signature = Signature.of(graph)
        taken = {name: feeds[name] for name in signature.inputs}  # the others have become weights
        self.feeds = dict(zip(signature.inputs, signature.arrays(taken)))
        self.operations = graph.provenance.operations
        self.taps = {name: tap for name, (tap, _) in name_results(graph).items()}
        self.output_taps = {name: value.name for name, value in zip(graph.output_names, graph.outputs)}
        self.expected: dict[str, Array] = {}
        self.peer = None
        if against == "onnxruntime":
            from planish.comparing.peer import Onnxruntime

            self.peer = Onnxruntime(frontend, options.threads)

    def run(self, tolerance: float | None) -> Comparison:
        results = self._run(self.frontend, self.options)
        stored, probe = self._stored_values()
        names = list(results)
        wanted = self._from_peer(names) if self.peer else self._run(self.frontend, self._other)
        outputs = {name: difference(results[name], wanted[name]) for name in names if name in wanted}
        inner = len(stored.keys() - self.output_taps.values())
        for name, tap in self.output_taps.items():  # the real outputs outrank those of the probed program
            if tap in self.taps and name in outputs:
                stored[tap] = results[name]
                self.expected[tap] = wanted[name]
        # One step in these excuses what follows, so they are needed even where no kernel stores them.
        codes = [name for name, tap in self.taps.items() if tap.rounding is Rounding.QUANTISER and name not in stored]
        stored |= self._tap(codes, self.options)
        self._expect(list(stored))

        limits: dict[str, Limit | NoiseLimit] = {}
        if tolerance is None:
            is_fast = self.options.precision == "fast" or self.options.quantize is not None
            seen = {name: difference(x, self.expected[name]) for name, x in stored.items() if name in self.expected}
            errors = {name: found.error for name, found in seen.items()}
            noises = {name: found.noise for name, found in seen.items()}
            limits |= default_limits(self.taps.values(), errors, is_fast=is_fast)
            noisy = noise_limits(self.taps.values(), noises, self._roundings())
            limits |= noisy
            tolerance = tolerance_for((tap.dtype for tap in self.taps.values()), is_fast=is_fast)
            if noisy:
                tolerance = max(tolerance, NOISE_TOLERANCE)
        else:
            limits |= dict.fromkeys(self.taps, Limit(tolerance))

        def departs(name: str, array: Array) -> bool:
            return name in self.expected and limits[name].is_exceeded_by(difference(array, self.expected[name]))

        departure = self._locate(stored, probe, departs)
        untapped = [name for name in outputs if self.output_taps.get(name) not in self.taps]
        unplaced = (Finding(None, name, outputs[name]) for name in untapped if outputs[name].error > tolerance)
        return Comparison(
            self.options.target,
            self.against,
            tolerance,
            inner,
            outputs,
            departure or next(unplaced, None),
            self._locate(stored, probe, lambda _, array: has_nan(array)),
            tuple(name for name, array in self.feeds.items() if has_nan(array)),
        )

    def _roundings(self) -> set[Rounding]:
        """The kinds of operation that either side may round to about 8 bits."""
        roundings = {Rounding.QUANTISER}
        precision = self.options.precision
        if precision != "strict" or self.peer:
            roundings.add(Rounding.PERMITTED_PRODUCT)
        if precision == "fast" or (precision != "strict" and self.options.quantize in ("int8", "int4")):
            roundings.add(Rounding.PRODUCT)
        return roundings

    @property
    def _other(self) -> Options:
        return replace(self.options, target=self.against)

    def _run(self, frontend: Frontend, options: Options, probe: Probe | None = None) -> dict[str, Array]:
        executable = compile_model(frontend, self.request, options, probe=probe).executable
        announce(f"Running on {options.target}")
        return dict(zip(executable.signature.outputs, executable.run(executable.arrays(self.feeds), _SEED)))

    def _stored_values(self) -> tuple[dict[str, Array], StoredValues]:
        probe = StoredValues(self.taps)
        if not target_named(self.options.target).fuses:
            return self._tap(list(self.taps), self.options), probe
        with suppress(UnsupportedError):  # a target that compiles its source whole shows only its outputs
            values = self._run(Tapped(self.frontend), self.options, probe)
            return {name: values[name] for name in probe.fused}, probe
        return {}, probe

    def _tap(self, names: Sequence[str], options: Options) -> dict[str, Array]:
        with suppress(UnsupportedError):
            return self._run(Tapped(self.frontend, names), options) if names else {}
        return {}

    def _from_peer(self, names: Sequence[str]) -> dict[str, Array]:
        assert self.peer is not None
        announce("Running on onnxruntime")
        types = self.frontend.declared(replace(self.request, weights={}))[0]
        weights = {
            name: np.asarray(given, types[name].dtype.numpy if name in types else None)
            for name, given in self.request.weights.items()
        }
        return self.peer.values(names, weights | self.feeds)

    def _expect(self, names: Sequence[str]) -> None:
        names = [name for name in names if name not in self.expected]
        if self.peer is None:
            self.expected |= self._tap(names, self._other)
            return
        values = self._from_peer([self.taps[name].source_name for name in names])
        self.expected |= {name: values[source] for name in names if (source := self.taps[name].source_name) in values}

    def _locate(self, stored: dict[str, Array], probe: StoredValues, is_bad: IsBad) -> Finding | None:
        symptom = next((name for name in self.taps if name in stored and is_bad(name, stored[name])), None)
        if symptom is None:
            return None
        suspects = self._suspects(symptom, stored)
        self._expect(suspects)
        apart = self._tap(suspects, self.options)
        for name in apart:
            if is_bad(name, apart[name]):
                return self._finding(name, apart[name])

        # Returning every value undid the fusion, and the fault with it. Returning just one keeps all fusion before it.
        seen = {symptom: stored[symptom]}

        def fails_alone(name: str) -> bool:
            seen.update(self._tap([name], self.options))
            return name in seen and is_bad(name, seen[name])

        culprit = suspects[bisect_left(suspects, True, hi=len(suspects) - 1, key=fails_alone)]
        members = tuple(self.operations[id] for id in probe.fused.get(symptom, ()))
        return replace(self._finding(culprit, seen[culprit]), fused_with=members if apart else ())

    def _suspects(self, symptom: str, stored: Mapping[str, Array]) -> list[str]:
        """The taps between the stored values that are right and the one that is not, which comes last."""
        found: set[str] = set()
        pending = [symptom]
        while pending:
            fresh = self.taps[pending.pop()].needs - found - stored.keys()
            found |= fresh
            pending += fresh
        return [*(name for name in self.taps if name in found), symptom]

    def _finding(self, name: str, array: Array) -> Finding:
        tap = self.taps[name]
        found = difference(array, self.expected[name]) if name in self.expected else None
        return Finding(tap.operation, tap.source_name, found if found and found.error else None)
