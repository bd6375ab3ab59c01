"""Recovers the DAG from the tree: functions are inlined, loops unrolled and branches chosen. Nothing is run."""

from typing import Any

import numpy as np

from planish.frontends.powershell import constants
from planish.frontends.powershell.calls import Caller
from planish.frontends.powershell.dag import Dag, Tensor, spell
from planish.frontends.powershell.entry import definitions, entry_function
from planish.frontends.powershell.parameters import Parameter, read_parameters
from planish.frontends.powershell.script import Script, Syntax
from planish.frontends.powershell.statements import Output, discard
from planish.frontends.powershell.values import Frame
from planish.frontends.request import Request


def unroll(script: Script, tree: Syntax, request: Request) -> Dag:
    """The request says which function is the model, and which parameters are constants."""
    try:
        return _Unroller(script, request).model(tree)
    except RecursionError:
        raise script.error(0, "calls and expressions are nested too deeply", "use a loop") from None


class _Unroller(Caller):
    def __init__(self, script: Script, request: Request) -> None:
        super().__init__(script)
        self.request = request

    def model(self, tree: Syntax) -> Dag:
        entry = entry_function(self.script, tree, self.request.entry)
        if entry is None:
            output = self._as_model(tree)
        else:
            self._set_up(tree)
            self.frames.append(Frame((entry.value,)))
            output = self._as_model(entry.children[0])
        end = len(self.script.text.rstrip())
        if not output and not self.request.outputs:
            raise self.script.error(end, "the script gives no tensor", "end it with a result, as in: return $y")
        for number, (name, value) in enumerate(output):
            if not isinstance(value, Tensor):
                hint = "whatever is not assigned to a variable is output"
                raise self.script.error(end, f"the script outputs {spell(value)[:60]}, which is not a tensor", hint)
            if not name or name in self.dag.outputs:
                name = f"output_{number}"
            if name in self.dag.outputs:
                name += "_"
            self.dag.outputs[name] = value
        return self.dag

    def _set_up(self, tree: Syntax) -> None:
        """For an entry: the script's functions and constants, without what the script itself computes."""
        self.declares_inputs = True
        for parameter in read_parameters(self, tree):
            if parameter.default:
                self.declare(parameter, self._given(parameter))
        for node in definitions(tree):
            self.run(node, discard)

    def _as_model(self, body: Syntax) -> Output:
        self.declares_inputs |= body.value.has_parameters
        for parameter in read_parameters(self, body):
            self.declare(parameter, self._given(parameter))
        output = self.output_of(body.at, lambda sink: self.run_body(body, sink))
        return [(name, value) for name, value in output if value is not None] or self.frames[-1].assigned

    def _given(self, parameter: Parameter) -> Any:
        """A parameter of the model is a constant if it has a default or is given a plain number, else an input."""
        name = parameter.name
        scalar = constants.SCALAR_TYPES.get(parameter.type)
        if name in self.request.weights:
            given = np.asarray(self.request.weights[name])
            is_array = isinstance(self.request.weights[name], np.ndarray | np.generic)
            is_plain = not is_array and name not in self.request.types
            is_setting = given.ndim == 0 and (is_plain or scalar or parameter.default)
            is_list_of_settings = given.ndim == 1 and given.dtype.kind in "iu" and (is_plain or parameter.default)
            if is_setting or is_list_of_settings:
                self.dag.constants.add(name)
                return given.tolist()
        elif name not in self.request.types and (parameter.default or parameter.type == "switch"):
            return self.value(parameter.default) if parameter.default else False
        return self.input(name, scalar)
