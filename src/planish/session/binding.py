"""`IOBinding`: the inputs and outputs of a session, named once for many runs."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from planish.base.dtypes import Array
from planish.base.errors import InputError, suggestion
from planish.session.values import OrtValue, array_at, check_on_host, contents_of


class IOBinding:
    """Bound memory is read at each run. A value that is bound to both an input and an output is donated."""

    def __init__(self, session: Any) -> None:
        self._input_names = {argument.name for argument in session.get_inputs()}
        self._input_names |= {argument.name for argument in session.get_overridable_initializers()}
        self._output_names = {argument.name for argument in session.get_outputs()}
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue | None] = {}  # None for those that each run allocates
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.bind_ortvalue_input(name, arr_on_cpu)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        check_on_host(device_type)
        self.bind_ortvalue_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        if name not in self._input_names:
            raise InputError(f"there is no input '{name}'{suggestion(name, sorted(self._input_names))}")
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        check_on_host(device_type)
        if buffer_ptr is None:
            self._bind(name, None)
        elif element_type is None or shape is None:
            raise InputError(f"the output '{name}' is given an address, so it needs element_type and shape too")
        else:
            self._bind(name, OrtValue(array_at(buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        if not isinstance(ortvalue, OrtValue):  # onnxruntime's own
            check_on_host(ortvalue.device_name())
            ortvalue = _Borrowed(ortvalue)
        self._bind(name, ortvalue)

    def _bind(self, name: str, value: OrtValue | None) -> None:
        if name not in self._output_names:
            raise InputError(f"there is no output '{name}'{suggestion(name, sorted(self._output_names))}")
        self._outputs[name] = value
        self._results.pop(name, None)

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        values = {name: self._results.get(name, bound) for name, bound in self._outputs.items()}
        if absent := [name for name, value in values.items() if value is None]:
            raise InputError(f"the output '{absent[0]}' has no value yet: call run_with_iobinding first")
        return [value for value in values.values() if value is not None]

    def copy_outputs_to_cpu(self) -> list[Array]:
        found = map(contents_of, self.get_outputs())
        return [array.copy() if isinstance(array, np.ndarray) else deepcopy(array) for array in found]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """The host's memory is never behind."""

    def synchronize_outputs(self) -> None:
        """Nor is a run ever unfinished when it returns."""

    def call(self) -> tuple[list[str], dict[str, Any], list[str]]:
        """Private: the outputs to compute, the feeds, and the names of those that are donated."""
        if not self._outputs:
            raise InputError("no output is bound: call bind_output first")
        written = {id(value) for value in self._outputs.values()}
        feeds = {name: contents_of(value) for name, value in self._inputs.items()}
        # Memory that the caller holds must get the result itself, and one that is read twice cannot grow.
        readers = [id(value) for value in self._inputs.values()]
        donated = [
            name
            for name, value in self._inputs.items()
            if id(value) in written and not value._is_exposed and readers.count(id(value)) == 1
        ]
        return list(self._outputs), feeds, donated

    def deliver(self, results: Sequence[Any]) -> None:
        """Private: takes the outputs of a run."""
        read = {id(value) for value in self._inputs.values()}
        for (name, bound), result in zip(self._outputs.items(), results):
            if bound is None:
                self._results[name] = OrtValue.owning(result)
            else:
                bound.receive(result, name, may_resize=id(bound) in read)


class _Borrowed(OrtValue):
    """The memory of one of onnxruntime's own values."""

    def __init__(self, value: Any) -> None:
        super().__init__(array_at(value.data_ptr(), value.element_type(), value.shape()))
        self._owner = value
