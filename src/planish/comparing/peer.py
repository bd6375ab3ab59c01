"""Inner values from onnxruntime."""

import os
from collections.abc import Mapping, Sequence

import onnx

from planish.base.dtypes import Array
from planish.base.errors import InputError, PlanishError
from planish.base.extras import import_optional
from planish.frontends.onnx.importer import OnnxModel
from planish.frontends.request import Frontend


class Onnxruntime:
    def __init__(self, frontend: Frontend, threads: int | None) -> None:
        if not isinstance(frontend, OnnxModel):
            raise InputError(f"onnxruntime takes only ONNX models, and {frontend.name} is not one")
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        self.runtime = import_optional("onnxruntime")
        self.runtime.disable_telemetry_events()
        self.file = frontend.file
        self.labels = frontend.labels
        self.threads = threads

    def values(self, names: Sequence[str], feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Those of the values that the main graph has, each computed by its node alone."""
        model = onnx.ModelProto()
        model.CopyFrom(self.file.proto)
        graph = model.graph
        known = {name for node in graph.node for name in node.output} | {value.name for value in graph.output}
        names = [name for name in dict.fromkeys(names) if name and name in known]
        if not names:
            return {}
        present = {value.name for value in graph.output}
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in present)
        for tensor in graph.initializer:  # the front end may have moved their bytes out of the proto
            if tensor.name in self.labels:
                continue
            tensor.CopyFrom(onnx.numpy_helper.from_array(self.file.array(tensor), tensor.name))
        options = self.runtime.SessionOptions()
        options.graph_optimization_level = self.runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = self.threads or 0
        options.log_severity_level = 4
        try:
            session = self.runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
            found = session.run(names, dict(feeds))
        except Exception as error:  # its errors share no other base
            raise PlanishError(f"onnxruntime cannot run {self.file.name}: {error}") from None
        return {name: self.labels.as_numbers(name, value) for name, value in zip(names, found)}
