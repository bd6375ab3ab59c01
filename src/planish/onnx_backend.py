"""ONNX's standard backend interface. The module itself is the backend, as `onnx.backend.test.BackendTest` takes it."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from planish.api import compile
from planish.base.errors import InputError, UnsupportedError, suggestion
from planish.program import Program
from planish.session.providers import obstacle

_KEYWORDS = inspect.signature(compile).parameters.keys()
_TOLERANCES = ("rtol", "atol")  # ONNX's test runner passes its own on


class PlanishRep(BackendRep):
    def __init__(self, program: Program) -> None:
        self.program = program
        self._results = namedtupledict("Outputs", program.output_list)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The inputs come by name, in order, or as one array. The outputs can be read by position or by name."""
        _check_keywords(kwargs, ["seed"])
        results = self.program.run(_by_name(list(self.program.inputs), inputs), **kwargs)
        return self._results(*self.program.listed(results))


class PlanishBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind = device.partition(":")[0].upper()
        return kind == "CPU" or (kind == "CUDA" and obstacle("CUDAExecutionProvider") is None)

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the device is there. What a model lacks is said by `prepare`."""
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PlanishRep:
        """Takes the keywords of `planish.compile`."""
        _check_keywords(kwargs, [*_KEYWORDS, *_TOLERANCES])
        if not cls.supports_device(device):
            raise UnsupportedError(f"there is no device '{device}' here")
        keywords = {name: value for name, value in kwargs.items() if name in _KEYWORDS}
        keywords.setdefault("target", device.partition(":")[0].lower())  # ONNX's devices are named as the targets are
        return PlanishRep(compile(model, **keywords))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """The keyword `opset_version` defaults to the newest."""
        feeds = {name: np.asarray(x) for name, x in _by_name([name for name in node.input if name], inputs).items()}
        helper = onnx.helper
        graph = helper.make_graph(
            [node],
            node.name or node.op_type,
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for n, x in feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opsets = {node.domain: 1} | {"": kwargs.pop("opset_version", onnx.defs.onnx_opset_version())}
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()])
        return cls.prepare(model, device, **kwargs).run(feeds)


def _check_keywords(given: Mapping[str, Any], known: list[str]) -> None:
    for name in given:
        if name not in known:
            raise InputError(f"there is no keyword '{name}'{suggestion(name, known)}")


def _by_name(names: list[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    arrays = inputs if isinstance(inputs, Sequence) else [inputs]
    if len(arrays) != len(names):
        raise InputError(f"the model takes {len(names)} inputs ({', '.join(names)}), not {len(arrays)}")
    return dict(zip(names, arrays))


is_compatible = PlanishBackend.is_compatible
prepare = PlanishBackend.prepare
run_model = PlanishBackend.run_model
run_node = PlanishBackend.run_node
supports_device = PlanishBackend.supports_device
